//! A rolling deploy in one cluster, as a client in the other sees it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use mcs_lab::nodes::{self, SteadyRequests};
use mcs_lab::{Kind, eventually};
use serde_json::json;

use crate::{answers_of, await_answers};

const WEB: &str = "shop/web";
const TARGET: &str = "web.shop.svc.clusterset.local:80";

/// Both must exceed the time that a change takes to reach the other cluster's kube-proxy.
const PRE_STOP_SECONDS: u32 = 15;
const MIN_READY_SECONDS: u32 = 10;

#[tokio::test]
async fn a_rolling_deploy_drops_no_request_from_another_cluster() -> Result<()> {
    let Some(lab) = nodes::enter_test().await? else {
        return Ok(());
    };
    let _controllers = lab.start_controllers().await?;
    lab.create_namespace("shop").await?;
    lab.a().create_service(WEB).await?;
    lab.a().export(WEB).await?;
    let deployment = json!({
        "replicas": 3,
        "minReadySeconds": MIN_READY_SECONDS,
        "strategy": {"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 0}},
    });
    let container = json!({"lifecycle": {"preStop": {"sleep": {"seconds": PRE_STOP_SECONDS}}}});
    lab.a()
        .deploy_servers(Kind::DEPLOYMENT, WEB, &deployment, &container)
        .await?;
    let old = answers_of(lab.a(), WEB).await?;
    await_answers(&lab.b().start_client("shop").await?, TARGET, &old).await?;

    let requests = SteadyRequests::start(lab.b(), "shop", TARGET).await?;
    requests.await_more(60).await?;
    lab.a()
        .kubectl(&["rollout", "restart", "-n", "shop", "deployment/web"])
        .await?
        .success()?;
    lab.a().await_rollout(Kind::DEPLOYMENT, WEB).await?;
    requests.await_more(60).await?;
    let tally = requests.stop().await?;

    tally.ensure_none_failed()?;
    let new = answers_of(lab.a(), WEB).await?;
    assert!(
        new.is_disjoint(&old),
        "not every pod was replaced: {old:?} became {new:?}"
    );
    assert_eq!(
        BTreeSet::from_iter(tally.answers.keys().cloned()),
        &old | &new
    );
    println!("{} requests, none failed", tally.sent());

    // The client would have noticed: with no pod left, it reports failures.
    let requests = SteadyRequests::start(lab.b(), "shop", TARGET).await?;
    lab.a()
        .patch(
            Kind::DEPLOYMENT,
            "shop",
            "web",
            &json!({"spec": {"replicas": 0}}),
        )
        .await?;
    eventually("a request to fail", async || {
        ensure!(!requests.tally().await?.failures.is_empty(), "all succeed");
        Ok(())
    })
    .await
}
