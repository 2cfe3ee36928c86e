//! Installing and removing, on a real API server.

use std::time::Duration;

use anyhow::{Result, ensure};
use mcs_lab::api::{elements, merge, name_of};
use mcs_lab::{Cluster, ClusterSpec, Crds, Kind, Lab, eventually, quick_cloud_map, throughout};
use serde_json::{Value, json};

use crate::support::{
    CHART, EVERY_VALUE, MCS, NAME, as_installed, container, documented, documents,
    ensure_nothing_forbidden, follow, install, render, shell, variables,
};

const VALUES: &str = "--set=clusterId=123456789012,clustersetId=prod,aws.region=us-east-1";

pub async fn lab_without_crds() -> Result<Lab> {
    Lab::start_with(&[ClusterSpec::with_crds(Crds::None)], quick_cloud_map()).await
}

pub async fn apply_samples(cluster: &Cluster) -> Result<()> {
    eventually("the samples to be accepted", async || {
        cluster
            .kubectl(&["apply", "-f", "config/samples"])
            .await?
            .success()
            .map(drop)
    })
    .await
}

/// No controller makes pods at this level, so this asks whether one would be admitted.
async fn admit_pod(cluster: &Cluster, changes: &Value) -> Result<()> {
    let mut pod = cluster.get(Kind::DEPLOYMENT, MCS, NAME).await?["spec"]["template"].take();
    merge(
        &mut pod,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}}),
    );
    merge(&mut pod, changes);
    cluster
        .post(&format!("/api/v1/namespaces/{MCS}/pods?dryRun=All"), &pod)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_release_works_outlives_an_uninstall_and_can_be_removed_without_a_trace() -> Result<()> {
    let lab = lab_without_crds().await?;
    let cluster = lab.a();
    install(cluster, &[VALUES]).await?;
    let installed = cluster
        .helm(&["get", "manifest", MCS, "-n", MCS])
        .await?
        .success()?;
    assert_eq!(
        documents(&installed)?,
        render(&[VALUES]).await?,
        "helm template must give the same"
    );

    // Helm stores values as JSON, so the id comes back as a floating-point number.
    follow(cluster, "Upgrading").await?.success()?;
    let deployment = cluster.get(Kind::DEPLOYMENT, MCS, NAME).await?;
    assert_eq!(
        variables(&deployment)["CLOUDMAP_MCS_CLUSTER_ID"],
        "123456789012"
    );

    apply_samples(cluster).await?;
    let controller = as_installed(lab.controller(cluster), cluster)
        .await?
        .start()
        .await?;
    let pods = cluster.add_pods("shop/web", 1).await?;
    cluster.await_ready("shop/web", &pods).await?;
    cluster.await_condition("data/db", "Ready=True").await?;
    let import = cluster.await_import("data/db").await?;
    assert_eq!(import["metadata"]["labels"]["team"], "storage");
    controller.terminate().await?;
    ensure_nothing_forbidden(cluster)?;

    follow(cluster, "Uninstalling the controller")
        .await?
        .success()?;
    cluster.await_gone(Kind::DEPLOYMENT, MCS, NAME).await?;
    throughout(Duration::from_secs(1), "the exports to stay", async || {
        ensure!(cluster.list(Kind::CRD, "", "").await?.len() == 3);
        ensure!(
            cluster.service_export("shop/web").await?["metadata"]["deletionTimestamp"].is_null()
        );
        cluster.import("shop/web").await.map(drop)
    })
    .await?;
    cluster.unexport("shop/web").await?;
    cluster.service_export("shop/web").await?;
    follow(cluster, "An export that will not go")
        .await?
        .success()?;
    cluster.await_no_export("shop/web").await?;
    cluster.export("shop/web").await?;

    install(cluster, &[VALUES]).await?;
    let controller = as_installed(lab.controller(cluster), cluster)
        .await?
        .start()
        .await?;
    cluster.await_condition("shop/web", "Ready=True").await?;
    // The controller is no pod here, so the test stops it where Helm would.
    let removal = documented(
        "upgrade-and-removal.md",
        "Removing everything from a cluster",
    )?;
    let removal = removal.replace("kubectl -n mcs rollout status", "# ");
    let (first, rest) = removal.split_at(removal.find("helm uninstall").unwrap_or_default());
    shell(cluster.kubeconfig(), first).await?.success()?;
    controller.terminate().await?;
    shell(cluster.kubeconfig(), rest).await?.success()?;

    assert_eq!(lab.instances("shop/web")?, []);
    assert!(cluster.list(Kind::CRD, "", "").await?.is_empty());
    let kinds = "clusterroles,clusterrolebindings,services,endpointslices,leases";
    let left = cluster
        .kubectl(&["get", kinds, "-A", "--show-labels"])
        .await?
        .success()?;
    assert!(!left.contains("mcs"), "{left}");
    Ok(())
}

#[tokio::test]
async fn the_pod_is_admitted_under_the_restricted_profile() -> Result<()> {
    let lab = Lab::start(1).await?;
    let cluster = lab.a();
    let restricted = json!({"metadata": {"name": MCS, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    cluster.create(Kind::NAMESPACE, "", &restricted).await?;
    install(cluster, &[VALUES, "--set=crds.install=false"]).await?;

    admit_pod(cluster, &json!({})).await?;
    let refusal = admit_pod(cluster, &json!({"spec": {"securityContext": null}}))
        .await
        .unwrap_err();
    assert!(
        refusal.to_string().contains("violates PodSecurity"),
        "{refusal}"
    );
    Ok(())
}

#[tokio::test]
async fn an_upgrade_to_every_value_and_back_is_accepted() -> Result<()> {
    let lab = Lab::start(1).await?;
    let cluster = lab.a();
    // The Prometheus Operator's CRDs are not here.
    let without_crds = "--set=crds.install=false,serviceMonitor.enabled=false,alerts.enabled=false";
    install(cluster, &[without_crds]).await?;
    let upgrade = ["upgrade", MCS, CHART, "-n", MCS, without_crds];
    cluster
        .helm(&[&upgrade[..], &[EVERY_VALUE]].concat())
        .await?
        .success()?;
    cluster
        .get(Kind::CONFIG_MAP, "default", "cloudmap-mcs-dashboard")
        .await?;
    admit_pod(cluster, &json!({})).await?;

    cluster.helm(&upgrade).await?.success()?;
    assert_eq!(
        cluster.get(Kind::DEPLOYMENT, MCS, NAME).await?["spec"]["replicas"],
        2
    );
    Ok(())
}

#[tokio::test]
async fn the_kustomize_overlay_installs_and_deleting_the_controller_keeps_the_exports() -> Result<()>
{
    let lab = lab_without_crds().await?;
    let cluster = lab.a();
    let output = shell(
        cluster.kubeconfig(),
        &documented("install.md", "With kustomize")?,
    )
    .await?;
    assert_eq!(output.stderr, "", "not even a warning");
    output.success()?;
    admit_pod(cluster, &json!({})).await?;
    let deployment = cluster.get(Kind::DEPLOYMENT, MCS, NAME).await?;
    assert_eq!(
        elements(&deployment["spec"]["template"]["spec"]["containers"]).len(),
        1
    );
    assert!(
        container(&deployment)["image"]
            .to_string()
            .contains(".dkr.ecr.")
    );

    apply_samples(cluster).await?;
    let controller = as_installed(lab.controller(cluster), cluster)
        .await?
        .start()
        .await?;
    cluster.await_condition("shop/web", "Ready=True").await?;
    controller.terminate().await?;
    ensure_nothing_forbidden(cluster)?;

    cluster
        .kubectl(&["delete", "-k", "config/controller"])
        .await?
        .success()?;
    cluster.await_gone(Kind::DEPLOYMENT, MCS, NAME).await?;
    for crd in cluster.list(Kind::CRD, "", "").await? {
        assert!(
            crd["metadata"]["deletionTimestamp"].is_null(),
            "{}",
            name_of(&crd)
        );
    }
    cluster.service_export("shop/web").await.map(drop)
}
