//! `--check-reachability`, with real connections.

use std::time::Duration;

use anyhow::{Result, ensure};
use mcs_e2e::manual::shell;
use mcs_lab::nodes::{self, LossStage};
use mcs_lab::{Kind, eventually};
use serde_json::json;

#[tokio::test]
async fn traffic_leaves_a_broken_route_and_every_report_names_the_way_back() -> Result<()> {
    let Some(lab) = nodes::enter_test().await? else {
        return Ok(());
    };
    let (stage, b) = (LossStage::start(&lab).await?, lab.b());
    stage.cut_route(true).await?;
    let condition = b
        .await_import_condition("shop/web", "Unreachable=True/NoAnswer")
        .await?;
    eventually("requests to succeed", async || {
        let outcome = stage.watch(Duration::from_secs(3)).await?;
        ensure!(
            outcome.traffic_left.is_some() && outcome.failures == 0 && outcome.answers >= 15,
            "{outcome:?}"
        );
        Ok(())
    })
    .await?;

    let is_unreachable = |value| value == 1.0;
    (stage.controllers[1].await_metric(
        "cloudmap_mcs_peer_unreachable",
        &[("peer", "a")],
        is_unreachable,
    ))
    .await?;
    let status = lab.controller(b).run(&["status", "shop/web"]).await?.text();
    assert!(
        status.contains("is unreachable") && status.contains("assume-reachable=a"),
        "{status}"
    );
    let events = json!(b.list(Kind::EVENT, "kube-system", "").await?).to_string();
    assert!(events.contains("have all stopped answering"), "{events}");

    let remedy = &condition.message[condition.message.find("kubectl").unwrap()..];
    shell(b.kubeconfig(), remedy).await?.success()?;
    stage.await_health().await
}
