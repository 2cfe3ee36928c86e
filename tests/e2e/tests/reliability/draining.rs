//! Taking a cluster, or one of its exports, out of traffic on purpose.

use anyhow::Result;
use mcs_lab::{Cluster, Kind, Lab, within};
use serde_json::{Value, json};

use crate::support::{Exported, Sentry, await_converged, seconds};

const WEB: &str = "shop/web";

#[tokio::test]
async fn an_export_or_a_whole_cluster_is_drained_and_restored_without_a_restart() -> Result<()> {
    let lab = Lab::start(2).await?;
    let (a, b) = (lab.a(), lab.b());
    let controllers = lab.start_controllers().await?;
    let web_a = Exported::create(&lab, a, WEB, 2).await?;
    let web_b = Exported::create(&lab, b, WEB, 2).await?;
    let cart_a = Exported::create(&lab, a, "shop/cart", 2).await?;
    let cart_b = Exported::create(&lab, b, "shop/cart", 2).await?;
    let alone = Exported::create(&lab, a, "shop/alone", 2).await?;
    let large = Exported::create(&lab, a, "shop/large", 20).await?;
    let small = Exported::create(&lab, b, "shop/large", 1).await?;
    let all = [&web_a, &web_b, &cart_a, &cart_b, &alone, &large, &small];
    await_converged(&lab, all).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&web_b, &cart_b, &alone, &large, &small]).await?;

    let undrained = Sentry::keeping(lab.clusters(), [&cart_a]).await?;
    for name in ["web", "alone", "large"] {
        a.patch(Kind::EXPORT, "shop", name, &drain(json!("true")))
            .await?;
    }
    await_serving(&lab, &[&web_b]).await?;
    assert_eq!(b.imported_endpoints(WEB).await?.len(), 4);
    for name in ["web", "alone", "large"] {
        a.patch(Kind::EXPORT, "shop", name, &drain(Value::Null))
            .await?;
    }
    await_serving(&lab, &[&web_a, &web_b]).await?;
    undrained.finish().await?;

    drain_cluster(a, json!("true")).await?;
    await_serving(&lab, &[&web_b]).await?;
    await_serving(&lab, &[&cart_b]).await?;
    controllers[0]
        .await_metric("cloudmap_mcs_drained", &[], |on| on == 1.0)
        .await?;
    controllers[1]
        .await_metric("cloudmap_mcs_peer_drained", &[("peer", "a")], |on| {
            on == 1.0
        })
        .await?;
    drain_cluster(a, Value::Null).await?;
    await_serving(&lab, &[&web_a, &web_b]).await?;
    await_converged(&lab, all).await?;
    sentry.finish().await
}

#[tokio::test]
async fn a_cluster_installed_drained_gets_no_traffic_until_it_is_let_in() -> Result<()> {
    let lab = Lab::start(2).await?;
    let _blue = lab.controller(lab.a()).start().await?;
    let blue = Exported::create(&lab, lab.a(), WEB, 2).await?;
    lab.a().await_condition(WEB, "Ready=True").await?;
    let green = Exported::create(&lab, lab.b(), WEB, 2).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&blue]).await?;
    let barred = Sentry::barring(lab.clusters(), WEB, &green.endpoints).await?;

    let _green = lab.controller(lab.b()).flag("--drained").start().await?;
    lab.b().await_condition(WEB, "Ready=True").await?;
    for cluster in lab.clusters() {
        cluster
            .await_endpoints_where(WEB, |endpoints| endpoints.len() == 4)
            .await?;
    }
    barred.finish().await?;

    drain_cluster(lab.b(), json!("false")).await?;
    await_serving(&lab, &[&blue, &green]).await?;
    sentry.finish().await
}

fn drain(value: Value) -> Value {
    json!({"metadata": {"annotations": {"cloudmap-mcs.internal/drain": value}}})
}

async fn drain_cluster(cluster: &Cluster, value: Value) -> Result<()> {
    cluster
        .patch(Kind::NAMESPACE, "", "kube-system", &drain(value))
        .await
        .map(drop)
}

/// Waits, for seconds only, until every cluster sends a service's traffic to just these exports.
async fn await_serving(lab: &Lab, exports: &[&Exported]) -> Result<()> {
    within(seconds(15), "traffic to move", async || {
        for cluster in lab.clusters() {
            let endpoints = exports.iter().flat_map(|export| &export.endpoints);
            cluster
                .ensure_ready(&exports[0].key, endpoints, seconds(0))
                .await?;
        }
        Ok(())
    })
    .await
}
