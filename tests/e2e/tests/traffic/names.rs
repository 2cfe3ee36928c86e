//! `clusterset.local` names lead to the right pods.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use mcs_lab::api::{elements, name_of, text};
use mcs_lab::nodes::{self, ClientPod, CorefileForm, NodeLab, SERVER_PORT, STATEFUL_SET};
use mcs_lab::{Cluster, Kind, eventually};
use serde_json::json;

use crate::{answers_of, await_answers};

#[tokio::test]
async fn a_pod_reaches_both_clusters_by_one_name_and_a_headless_pod_by_its_own() -> Result<()> {
    let Some(lab) = nodes::enter_test().await? else {
        return Ok(());
    };
    let _controllers = lab.start_controllers().await?;
    lab.create_namespace("shop").await?;
    tokio::try_join!(
        export_web_and_db(lab.a()),
        export_web_and_db(lab.b()),
        lab.b().use_corefile(CorefileForm::OneBlock)
    )?;

    for (cluster, has_second_name) in [(lab.a(), false), (lab.b(), true)] {
        let client = cluster.start_client("shop").await?;
        check_web(&lab, cluster, &client).await?;
        check_db(&lab, &client).await?;
        check_reverse_names(cluster, &client, has_second_name).await?;
    }
    Ok(())
}

async fn export_web_and_db(cluster: &Cluster) -> Result<()> {
    cluster
        .create_service_with("shop/web", json!({"ipFamilyPolicy": "RequireDualStack"}))
        .await?;
    cluster
        .create_service_with(
            "shop/db",
            json!({"ipFamilyPolicy": "RequireDualStack", "clusterIP": "None"}),
        )
        .await?;
    cluster.export("shop/web").await?;
    cluster.export("shop/db").await?;
    cluster
        .deploy_servers(Kind::DEPLOYMENT, "shop/web", &json!({}), &json!({}))
        .await?;
    let two_named_pods =
        json!({"replicas": 2, "serviceName": "db", "podManagementPolicy": "Parallel"});
    cluster
        .deploy_servers(STATEFUL_SET, "shop/db", &two_named_pods, &json!({}))
        .await
}

async fn check_web(lab: &NodeLab, cluster: &Cluster, client: &ClientPod) -> Result<()> {
    let name = "web.shop.svc.clusterset.local";
    let everywhere =
        &answers_of(lab.a(), "shop/web").await? | &answers_of(lab.b(), "shop/web").await?;
    await_answers(client, &format!("{name}:80"), &everywhere).await?;

    let ips = &cluster.await_import("shop/web").await?["spec"]["ips"];
    let (ipv4, ipv6) = (text(&ips[0]), text(&ips[1]));
    assert_eq!(client.resolve(name, "A").await?, [ipv4.as_str()]);
    assert_eq!(client.resolve(name, "AAAA").await?, [ipv6.as_str()]);
    let services = client.resolve(&format!("_http._tcp.{name}"), "SRV").await?;
    assert!(
        matches!(&services[..], [one] if one.ends_with(&format!(" 80 {name}."))),
        "{services:?}"
    );
    await_answers(client, &format!("[{ipv6}]:80"), &everywhere).await?;

    await_answers(
        client,
        "web.shop.svc.cluster.local:80",
        &answers_of(cluster, "shop/web").await?,
    )
    .await
}

async fn check_db(lab: &NodeLab, client: &ClientPod) -> Result<()> {
    let name = "db.shop.svc.clusterset.local";
    let mut addresses = BTreeSet::new();
    for source in lab.clusters() {
        // Both clusters have pods of these names, so only the cluster id tells them apart.
        for pod in ["db-0", "db-1"] {
            let target = format!("{pod}.{}.{name}:{SERVER_PORT}", source.name());
            await_answers(
                client,
                &target,
                &BTreeSet::from([format!("{}/{pod}", source.name())]),
            )
            .await?;
            let pod = source.get(Kind::POD, "shop", pod).await?;
            addresses.extend(
                elements(&pod["status"]["podIPs"])
                    .iter()
                    .map(|entry| text(&entry["ip"])),
            );
        }
    }
    eventually(&format!("{name} to resolve to {addresses:?}"), async || {
        let found = [
            client.resolve(name, "A").await?,
            client.resolve(name, "AAAA").await?,
        ]
        .concat();
        ensure!(
            BTreeSet::from_iter(found.clone()) == addresses,
            "it resolves to {found:?}"
        );
        Ok(())
    })
    .await
}

/// Programs such as ZooKeeper check a peer's reverse name, and expect one.
async fn check_reverse_names(
    cluster: &Cluster,
    client: &ClientPod,
    has_second: bool,
) -> Result<()> {
    let mut expected = vec!["db-0.db.shop.svc.cluster.local.".to_owned()];
    if has_second {
        let derived = cluster.derived_service("shop/db").await?;
        expected.push(format!(
            "db-0.{}.shop.svc.cluster.local.",
            name_of(&derived)
        ));
    }
    let address = text(&cluster.get(Kind::POD, "shop", "db-0").await?["status"]["podIP"]);
    assert_eq!(client.resolve("-x", &address).await?, expected);
    Ok(())
}
