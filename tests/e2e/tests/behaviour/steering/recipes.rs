//! Each policy moves traffic, and never leaves a service with nothing.

use std::time::{Duration, Instant};

use anyhow::Result;
use cloudmap_sim::{Effect, Fault};
use mcs_lab::{Endpoint, Lab};

use super::*;
use crate::support::{NAMESPACE, WEB, clusterset, next_second};

const OVERRIDDEN: &str = "cloudmap_mcs_overridden_imports";

/// Leaves the first `ready` endpoints ready.
async fn set_ready(cluster: &Cluster, key: &str, all: &[Endpoint], ready: usize) -> Result<()> {
    let unready = all[ready..]
        .iter()
        .map(|one| Endpoint::unready(&one.address));
    let endpoints: Vec<_> = all[..ready].iter().cloned().chain(unready).collect();
    cluster.write_slice(key, 0, &endpoints).await.map(drop)
}

#[tokio::test]
async fn traffic_prefers_a_tier_spills_over_at_once_and_returns_after_a_wait() -> Result<()> {
    let (lab, controllers) = clusterset(2).await?;
    let (a, b) = (lab.a(), lab.b());
    let in_a = export(a, WEB, 4, &[]).await?;
    next_second().await;
    export(b, WEB, 2, &[]).await?;
    await_traffic(a, WEB, "a 4/4, b 2/2").await?;

    follow(b, "Local first").await?;
    await_traffic(a, WEB, "a 4/4, b 0/2").await?;
    await_traffic(b, WEB, "a 0/4, b 2/2").await?;

    // The older export wins.
    follow(a, "Active and passive").await?;
    await_traffic(b, WEB, "a 4/4, b 0/2").await?;
    b.await_condition(WEB, "Conflict=True/PreferConflict")
        .await?;
    follow(b, "Active and passive").await?;
    b.await_condition(WEB, "Conflict=False").await?;

    set_ready(a, WEB, &in_a, 2).await?;
    await_traffic(b, WEB, "a 2/4, b 0/2").await?;
    set_ready(a, WEB, &in_a, 1).await?;
    for cluster in lab.clusters() {
        await_traffic(cluster, WEB, "a 1/4, b 2/2").await?;
    }
    let recovered = Instant::now();
    set_ready(a, WEB, &in_a, 4).await?;
    for cluster in lab.clusters() {
        await_traffic(cluster, WEB, "a 4/4, b 0/2").await?;
        assert!(recovered.elapsed() >= Duration::from_secs(30));
    }

    // Without Cloud Map a new leader still gives way, and still finds endpoints to fall back on.
    lab.cloud_map.inject(Fault::new(Effect::Outage));
    for controller in &controllers {
        controller.restart().await?;
    }
    mcs_lab::throughout(Duration::from_secs(3), "the same traffic", async || {
        check_traffic(a, WEB, "a 4/4, b 0/2").await?;
        check_traffic(b, WEB, "a 4/4, b 0/2").await
    })
    .await?;
    set_ready(a, WEB, &in_a, 0).await?;
    await_traffic(a, WEB, "a 0/4, b 2/2").await
}

#[tokio::test]
async fn weights_avoid_and_import_clusters_move_traffic_and_an_override_is_reported() -> Result<()>
{
    let lab = Lab::start(2).await?;
    let (a, b) = (lab.a(), lab.b());
    lab.create_namespace(NAMESPACE).await?;
    let blue = lab.controller(a).start().await?;
    let in_a = export(a, WEB, 10, &[]).await?;
    export(b, WEB, 10, &[]).await?;
    let green = lab
        .controller(b)
        .flags(["--weight=0", "--prefer=SameCluster"])
        .start()
        .await?;
    for cluster in lab.clusters() {
        await_traffic(cluster, WEB, "a 10/10, b 0/10").await?;
    }

    follow(b, "A canary").await?;
    annotate(b, "kube-system", "weight", Some("50 %")).await?;
    await_traffic(a, WEB, "a 10/10, b 1/10").await?;
    await_traffic(b, WEB, "a 0/10, b 10/10").await?;
    green.await_log("overrides --weight=0").await?;
    blue.await_metric("cloudmap_mcs_peer_weight", &[("peer", "b")], |weight| {
        weight == 50.0
    })
    .await?;
    annotate(b, WEB, "weight", None).await?;
    await_traffic(a, WEB, "a 10/10, b 5/10").await?;

    follow(a, "Avoiding a cluster").await?;
    await_traffic(a, WEB, "a 10/10, b 0/10").await?;
    set_ready(a, WEB, &in_a, 0).await?;
    await_traffic(a, WEB, "a 0/10, b 10/10").await?;
    let labels = [("source_cluster", "b"), ("request", "avoided")];
    blue.await_metric(OVERRIDDEN, &labels, |imports| imports == 1.0)
        .await?;
    await_event(
        a,
        WEB,
        "TrafficOverridden",
        "cluster \"b\", which is avoided",
    )
    .await?;
    annotate(a, "kube-system", "avoid", None).await?;
    blue.await_metric(
        "cloudmap_mcs_unhealthy_objects",
        &[("reason", "TrafficOverridden")],
        |imports| imports == 0.0,
    )
    .await?;

    annotate(b, WEB, "import-clusters", Some("c")).await?;
    await_traffic(a, WEB, "a 0/10").await?;
    check_traffic(b, WEB, "a 0/10, b 10/10").await?;
    a.unexport(WEB).await?;
    a.await_no_import(WEB).await?;
    annotate(b, WEB, "import-clusters", Some("c, A")).await?;
    await_traffic(a, WEB, "b 10/10").await
}
