//! The chart with real pods. This needs `LAB_NODES=1`, root and Go.

use anyhow::{Context, Result, ensure};
use mcs_lab::api::{elements, name_of, text};
use mcs_lab::nodes::{self, NodeLab};
use mcs_lab::{CLUSTERSET, Cluster, Crds, Kind, REGION, controller_binary, eventually};
use serde_json::json;

use crate::access::may;
use crate::support::{LEASE, MCS, NAME, documented, follow, install, shell};

async fn install_with_pods(lab: &NodeLab, cluster: &Cluster) -> Result<()> {
    let restricted = json!({"metadata": {"name": MCS, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    cluster.create(Kind::NAMESPACE, "", &restricted).await?;
    let environment = json!([
        {"name": "AWS_ENDPOINT_URL", "value": lab.cloud_map_url_for_pods()},
        {"name": "AWS_ACCESS_KEY_ID", "value": cluster.name()},
        {"name": "AWS_SECRET_ACCESS_KEY", "value": "dummy"},
        {"name": "AWS_EC2_METADATA_DISABLED", "value": "true"},
    ]);
    let values = [
        format!(
            "--set=clusterId={},clustersetId={CLUSTERSET},aws.region={REGION}",
            cluster.name()
        ),
        format!("--set-json=extraEnv={environment}"),
        // The assembled image has no CA bundle.
        format!(
            "--set-json=extraVolumes={}",
            json!([{"name": "ca", "configMap": {"name": "kube-root-ca.crt"}}])
        ),
        format!(
            "--set-json=extraVolumeMounts={}",
            json!([{"name": "ca", "mountPath": "/etc/ssl/certs"}])
        ),
    ];
    install(cluster, &values.each_ref().map(String::as_str)).await?;
    cluster
        .await_rollout(Kind::DEPLOYMENT, &format!("{MCS}/{NAME}"))
        .await
}

async fn leading_pod(cluster: &Cluster) -> Result<String> {
    let holder = text(&cluster.get(Kind::LEASE, MCS, LEASE).await?["spec"]["holderIdentity"]);
    let pods = cluster.list(Kind::POD, MCS, "").await?;
    let leader = pods
        .iter()
        .map(name_of)
        .find(|name| holder.starts_with(name));
    Ok(leader
        .with_context(|| format!("no pod is {holder:?}"))?
        .to_owned())
}

#[tokio::test]
async fn controllers_that_run_as_pods_carry_a_service_to_another_cluster() -> Result<()> {
    let Some(lab) = nodes::enter_test_with(Crds::None).await? else {
        return Ok(());
    };
    let image = concat!("localhost/cloudmap-mcs:", env!("CARGO_PKG_VERSION"));
    let config =
        json!({"Entrypoint": ["/bin/cloudmap-mcs"], "Env": ["PATH=/bin"], "User": "65532:65532"});
    lab.assemble_image(image, &config, &[&controller_binary()?])
        .await?;
    tokio::try_join!(
        install_with_pods(&lab, lab.a()),
        install_with_pods(&lab, lab.b())
    )?;
    lab.start_dns().await?;

    let (exporter, importer) = (lab.a(), lab.b());
    // This runs `doctor` in a pod, so with the chart's settings and rights alone.
    let check_dns = documented("install.md", "4. Set up DNS")?;
    println!(
        "{}",
        shell(exporter.kubeconfig(), &check_dns).await?.success()?
    );
    let first_export = documented("install.md", "5. Export a Service")?;
    let told = shell(exporter.kubeconfig(), &first_export).await?;
    println!("{}", told.success()?);
    exporter
        .deploy_servers(Kind::DEPLOYMENT, "shop/web", &json!({}), &json!({}))
        .await?;
    importer.create_namespace("shop").await?;
    let client = importer.start_client("shop").await?;
    let answer = eventually("an answer from the other cluster", async || {
        client.ask("web.shop.svc.clusterset.local:80", 1).await
    })
    .await?;
    assert!(answer[0].starts_with("a/web-"), "{answer:?}");

    let status = format!("kubectl -n {MCS} exec deployment/{NAME} -- cloudmap-mcs status");
    let told = shell(importer.kubeconfig(), &status).await?.success()?;
    assert!(told.contains("shop/web"), "{told}");

    // In a pod the name is looked up, so this fails as soon as DNS does.
    let check = async || shell(importer.kubeconfig(), &format!("{status} shop/web --check")).await;
    assert!(!check().await?.success()?.contains("Not checked"));
    let scale_dns = async |replicas: u8| {
        let patch = json!({"spec": {"replicas": replicas}});
        importer
            .patch(Kind::DEPLOYMENT, "kube-system", "coredns", &patch)
            .await?;
        importer
            .await_rollout(Kind::DEPLOYMENT, "kube-system/coredns")
            .await
    };
    scale_dns(0).await?;
    let told = check().await?;
    assert!(
        !told.status.success() && told.stdout.contains("does not resolve"),
        "{}",
        told.text()
    );
    scale_dns(1).await?;
    eventually("DNS to return", async || check().await?.success()).await?;

    let leader = leading_pod(exporter).await?;
    exporter.delete(Kind::POD, MCS, &leader).await?;
    exporter
        .patch(
            Kind::DEPLOYMENT,
            "shop",
            "web",
            &json!({"spec": {"replicas": 2}}),
        )
        .await?;
    eventually("another leader to export the second pod", async || {
        ensure!(leading_pod(exporter).await? != leader);
        ensure!(importer.imported_endpoints("shop/web").await?.len() == 2);
        Ok(())
    })
    .await?;
    for pod in importer.list(Kind::POD, MCS, "").await? {
        assert_eq!(
            elements(&pod["status"]["containerStatuses"])[0]["restartCount"],
            0
        );
    }

    // Here the built-in roles are really aggregated.
    importer
        .kubectl(&[
            "create",
            "rolebinding",
            "owner",
            "-n",
            "shop",
            "--clusterrole=admin",
            "--user=owner",
        ])
        .await?
        .success()?;
    eventually("a namespace's admin to have access", async || {
        ensure!(may(importer, "owner", "create", "serviceexports", "shop").await?);
        ensure!(may(importer, "owner", "list", "serviceimports", "shop").await?);
        Ok(())
    })
    .await?;
    assert!(!may(importer, "owner", "patch", "serviceimports", "shop").await?);

    follow(importer, "Uninstalling the controller")
        .await?
        .success()?;
    client
        .ask("web.shop.svc.clusterset.local:80", 3)
        .await
        .map(drop)
}
