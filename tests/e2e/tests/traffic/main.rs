//! Real pods that talk across clusters. These tests need `LAB_NODES=1`, root and Go.

mod aws_controller;
mod balancer;
mod ecs;
mod gateway;
mod names;
mod network;
mod reachability;
mod rollout;
mod steering;
mod switching;
mod tls_front;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use mcs_lab::api::name_of;
use mcs_lab::nodes::ClientPod;
use mcs_lab::{Cluster, Kind, eventually, split_key};

/// What each pod behind a service in `cluster` answers.
async fn answers_of(cluster: &Cluster, key: &str) -> Result<BTreeSet<String>> {
    let (namespace, name) = split_key(key)?;
    let pods = cluster
        .list(Kind::POD, namespace, &format!("app={name}"))
        .await?;
    ensure!(
        !pods.is_empty(),
        "{key} has no pods in cluster {}",
        cluster.name()
    );
    Ok(pods
        .iter()
        .map(|pod| format!("{}/{}", cluster.name(), name_of(pod)))
        .collect())
}

/// Waits until a run of requests to `target` all succeed, and reach exactly the `expected` pods.
async fn await_answers(
    client: &ClientPod,
    target: &str,
    expected: &BTreeSet<String>,
) -> Result<()> {
    eventually(&format!("{target} to lead to {expected:?}"), async || {
        let answers = BTreeSet::from_iter(client.ask(target, 10 * expected.len()).await?);
        ensure!(answers == *expected, "it leads to {answers:?}");
        Ok(())
    })
    .await
}
