//! Leaving a clusterset and uninstalling, by the commands of docs/upgrade-and-removal.md.

use anyhow::{Context, Result};
use mcs_e2e::manual::{documented, shell};
use mcs_lab::{CLUSTERSET, ClusterSpec, Crds, Kind, Lab, Launch, eventually, quick_cloud_map};
use serde_json::json;

use crate::support::*;

const PAGE: &str = "upgrade-and-removal.md";

/// Runs the manual's commands with nothing but AWS credentials.
async fn clean_up(lab: &Lab, cluster: &str, flags: &[&str]) -> Result<()> {
    let launch = Launch::without_cluster("operator", &lab.cloud_map_server().url());
    let launch = launch.without_identity_flags().flags(flags);
    let script = documented(PAGE, "Cleaning up Cloud Map")?;
    for line in script
        .lines()
        .filter_map(|line| line.strip_prefix("cloudmap-mcs "))
    {
        let line = line
            .replace("\"$CLUSTERSET\"", CLUSTERSET)
            .replace("\"$CLUSTER\"", cluster);
        run(&launch, &line).await?.success()?;
    }
    Ok(())
}

#[tokio::test]
async fn one_cluster_leaves_and_the_last_is_lost_and_nothing_is_left_to_be_billed() -> Result<()> {
    let specs = [ClusterSpec::with_crds(Crds::None), ClusterSpec::default()];
    let lab = Lab::start_with(&specs, quick_cloud_map()).await?;
    let (a, b, admin) = (lab.a(), lab.b(), lab.cloud_map.admin());
    restrict_operator(&lab, "prune")?;
    let features = "replicas=2,autoExportSelector=mesh,externalNamespaces={ecs.local}";
    let launch = install(&lab, a, features).await?;
    let leaving = launch.clone().start().await?;
    let staying = lab
        .controller(b)
        .flag(format!("--cluster-ttl={SHORT_TTL}"))
        .start()
        .await?;
    let (here, there) = (
        a.export_service(WEB, 1).await?,
        b.export_service(WEB, 2).await?,
    );
    a.export_service("pay/api", 1).await?;
    lab.await_ready(WEB, here.iter().chain(&there)).await?;
    a.await_condition("pay/api", "Registered=True").await?;
    admin.put_ecs_task("ecs.local", "orders", "one", "10.9.0.1", Some(80));
    a.create_service_with("shop/orders", json!({"selector": null}))
        .await?;
    let annotations = json!({
        "cloudmap-mcs.internal/endpoints-from": "ecs.local/orders",
        "cloudmap-mcs.internal/per-cluster-services": "true",
    });
    let metadata = json!({"metadata": {"labels": {"mesh": "on"}, "annotations": annotations}});
    a.patch(Kind::SERVICE, "shop", "orders", &metadata).await?;
    a.await_object(Kind::SERVICE, "shop", "orders-a", |_| true)
        .await?;
    a.await_endpoints_where("shop/orders", |found| found.len() == 1)
        .await?;

    // The controller is no pod here, so the test replaces and stops it where Kubernetes would.
    let removal = documented(PAGE, "Removing everything from a cluster")?;
    let (upgrade, rest) = removal
        .split_once("kubectl -n mcs rollout status")
        .context("no rollout")?;
    let (_, rest) = rest.split_once('\n').context("nothing follows")?;
    let (first, rest) = rest.split_at(rest.find("helm uninstall").context("no uninstall")?);
    shell(a.kubeconfig(), upgrade).await?.success()?;
    leaving.terminate().await?;
    let deployment = a.get(Kind::DEPLOYMENT, "mcs", "cloudmap-mcs").await?;
    let selector = "CLOUDMAP_MCS_AUTO_EXPORT_SELECTOR";
    assert!(!deployment["spec"].to_string().contains(selector));
    let leaving = launch.without_env(selector).start().await?;
    shell(a.kubeconfig(), first).await?.success()?;
    leaving.terminate().await?;
    shell(a.kubeconfig(), rest).await?.success()?;
    let ours = "endpointslice.kubernetes.io/managed-by!=endpointslice-controller.k8s.io";
    assert_eq!(a.list(Kind::SLICE, "shop", ours).await?, [json!(null); 0]);
    assert_eq!(a.list(Kind::SERVICE, "shop", "").await?.len(), 2);
    admin.delete_namespace("ecs.local");
    assert!(
        a.list(Kind::CRD, "", "").await?.is_empty(),
        "a finalizer holds a CRD"
    );
    a.delete_namespace("pay").await?;

    // A name that no export could have, in a namespace that is ours and otherwise empty.
    admin.create_service("pay", "Orders_v2");
    clean_up(&lab, "a", &[]).await?;
    assert!(
        admin
            .all_instances()
            .iter()
            .all(|instance| instance.attributes["CLUSTER_ID"] == "b")
    );
    assert_eq!(admin.services("pay").len(), 1);
    b.await_ready(WEB, &there).await?;
    admin.delete_service("pay", "Orders_v2");

    staying.kill();
    // A write that was under way at the end shows as one last heartbeat.
    eventually("the removal", async || clean_up(&lab, "b", &[]).await).await?;
    assert_eq!(admin.instance_count(), 0);
    assert!(admin.namespaces().is_empty(), "{:?}", admin.namespaces());
    Ok(())
}

#[tokio::test]
async fn a_clusterset_in_one_namespace_is_removed_with_that_flag() -> Result<()> {
    let lab = Lab::start(1).await?;
    let (a, admin, layout) = (lab.a(), lab.cloud_map.admin(), "--cloud-map-namespace=mesh");
    let ttl = format!("--cluster-ttl={SHORT_TTL}");
    let controller = lab.controller(a).flags([layout, &ttl]).start().await?;
    a.export_service(WEB, 2).await?;
    a.await_condition(WEB, "Ready=True").await?;
    lab.await_instances(&format!("mesh/_feed.{CLUSTERSET}"), 1)
        .await?;
    lab.await_instances("mesh/web.shop", 2).await?;
    controller.terminate().await?;

    // Two instances, a page and the beacon.
    let stored = 4;
    clean_up(&lab, "a", &[]).await?;
    assert_eq!(
        admin.instance_count(),
        stored,
        "another layout is another clusterset"
    );
    // A write that was under way at the end shows as one last heartbeat.
    eventually("the removal", async || clean_up(&lab, "a", &[layout]).await).await?;
    assert!(admin.namespaces().is_empty(), "{:?}", admin.namespaces());
    Ok(())
}
