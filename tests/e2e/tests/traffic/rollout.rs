//! Plain Deployments change in one cluster, as clients in the other see it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use mcs_lab::api::name_of;
use mcs_lab::nodes::{self, SteadyRequests};
use mcs_lab::{Cluster, Kind, eventually};
use serde_json::json;

use crate::{answers_of, await_answers};

const ONE: &str = "shop/one";
const TEN: &str = "shop/ten";
const BUDGET: Kind = Kind::new("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
const SLOW_WRITE: Duration = Duration::from_secs(5);

fn target(key: &str) -> String {
    key.replace("shop/", "") + ".shop.svc.clusterset.local:80"
}

async fn scale(cluster: &Cluster, name: &str, replicas: usize) -> Result<()> {
    let patch = json!({"spec": {"replicas": replicas}});
    cluster
        .patch(Kind::DEPLOYMENT, "shop", name, &patch)
        .await?;
    cluster
        .await_rollout(Kind::DEPLOYMENT, &format!("shop/{name}"))
        .await
}

async fn roll(cluster: &Cluster, key: &str) -> Result<()> {
    let old = answers_of(cluster, key).await?;
    let deployment = key.replace("shop/", "deployment/");
    let restart = ["rollout", "restart", "-n", "shop", &deployment];
    cluster.kubectl(&restart).await?.success()?;
    cluster.await_rollout(Kind::DEPLOYMENT, key).await?;
    ensure!(answers_of(cluster, key).await?.is_disjoint(&old));
    Ok(())
}

/// Each pod goes as soon as the budget lets it, as when a node is drained.
async fn evict_all(cluster: &Cluster) -> Result<()> {
    for pod in cluster.list(Kind::POD, "shop", "app=ten").await? {
        let path = format!("/api/v1/namespaces/shop/pods/{}/eviction", name_of(&pod));
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(&pod)}});
        eventually("an eviction", async || cluster.post(&path, &eviction).await).await?;
    }
    cluster.await_rollout(Kind::DEPLOYMENT, TEN).await
}

#[tokio::test]
async fn plain_deployments_roll_shrink_and_are_evicted_without_a_failed_request() -> Result<()> {
    let Some(lab) = nodes::enter_test().await? else {
        return Ok(());
    };
    let (a, b) = (lab.a(), lab.b());
    a.install_pre_stop_policy().await?;
    let exporter = lab.controller(a).flag("--write-selectors");
    let _controllers = tokio::try_join!(exporter.start(), lab.controller(b).start())?;
    lab.create_namespace("shop").await?;
    let client = b.start_client("shop").await?;
    let deploy = async |key: &str, replicas: usize| {
        a.create_service(key).await?;
        a.export(key).await?;
        a.await_pre_stop(key, true).await?;
        let size = json!({"replicas": replicas});
        a.deploy_servers(Kind::DEPLOYMENT, key, &size, &json!({}))
            .await?;
        await_answers(&client, &target(key), &answers_of(a, key).await?).await?;
        SteadyRequests::start(b, "shop", &target(key)).await
    };
    let (to_one, to_ten) = tokio::try_join!(deploy(ONE, 1), deploy(TEN, 10))?;
    let budget = json!({"metadata": {"name": "ten"},
        "spec": {"maxUnavailable": 3, "selector": {"matchLabels": {"app": "ten"}}}});
    a.create(BUDGET, "shop", &budget).await?;

    let mut served = BTreeSet::new();
    for is_slow in [false, true] {
        if is_slow {
            scale(a, "ten", 10).await?;
            lab.cloud_map.configure(|config| {
                config.latency.discovery_lag = SLOW_WRITE - config.latency.instance_operation;
            });
        }
        served.extend(answers_of(a, ONE).await?);
        tokio::try_join!(roll(a, ONE), roll(a, TEN))?;
        evict_all(a).await?;
        scale(a, "ten", 2).await?;
    }
    served.extend(answers_of(a, ONE).await?);
    to_ten.await_more(60).await?;
    let (one, ten) = (to_one.tally().await?, to_ten.stop().await?);
    println!("{} and {} requests", one.sent(), ten.sent());
    one.ensure_none_failed()?;
    ten.ensure_none_failed()?;
    assert_eq!(BTreeSet::from_iter(one.answers.into_keys()), served);

    // The client would have noticed: with no pod left, it reports failures.
    let none = json!({"spec": {"replicas": 0}});
    a.patch(Kind::DEPLOYMENT, "shop", "one", &none).await?;
    eventually("a request to fail", async || {
        ensure!(!to_one.tally().await?.failures.is_empty(), "all succeed");
        Ok(())
    })
    .await
}
