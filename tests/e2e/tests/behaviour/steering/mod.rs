//! Traffic policy, as docs/traffic.md gives it. The tests run that page's commands.

mod mistakes;
mod per_cluster;
mod recipes;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use mcs_e2e::manual::{documented, shell};
use mcs_lab::{Cluster, Endpoint, Kind, eventually, split_key};
use serde_json::json;

const PREFIX: &str = "cloudmap-mcs.internal/";

/// Sets one of our annotations on an export, or on `kube-system`. `None` removes it.
async fn annotate(cluster: &Cluster, key: &str, name: &str, value: Option<&str>) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {format!("{PREFIX}{name}"): value}}});
    match split_key(key) {
        Ok((namespace, name)) => cluster.patch(Kind::EXPORT, namespace, name, &patch).await?,
        Err(_) => cluster.patch(Kind::NAMESPACE, "", key, &patch).await?,
    };
    Ok(())
}

async fn export(
    cluster: &Cluster,
    key: &str,
    count: usize,
    settings: &[(&str, &str)],
) -> Result<Vec<Endpoint>> {
    let endpoints = cluster.new_endpoints(count);
    cluster
        .create_service_with_endpoints(key, &endpoints)
        .await?;
    let annotations = settings
        .iter()
        .map(|(name, value)| (format!("{PREFIX}{name}"), value));
    let annotations: BTreeMap<_, _> = annotations.collect();
    cluster
        .export_with(key, json!({"metadata": {"annotations": annotations}}))
        .await?;
    Ok(endpoints)
}

/// Runs the commands under a heading of the manual, in which the clusters are `blue` and `green`.
async fn follow(cluster: &Cluster, heading: &str) -> Result<()> {
    let script = documented("traffic.md", heading)?
        .replace("blue", "a")
        .replace("green", "b");
    shell(cluster.kubeconfig(), &script)
        .await?
        .success()
        .map(drop)
}

/// The ready and all endpoints of each source cluster, as `a 1/2, b 0/2`.
async fn traffic(cluster: &Cluster, key: &str) -> Result<String> {
    let mut counts: BTreeMap<_, (usize, usize)> = BTreeMap::new();
    for endpoint in cluster.imported_endpoints(key).await? {
        let (ready, all) = counts.entry(endpoint.cluster).or_default();
        (*ready, *all) = (*ready + usize::from(endpoint.ready), *all + 1);
    }
    let counts = counts
        .iter()
        .map(|(id, (ready, all))| format!("{id} {ready}/{all}"));
    Ok(counts.collect::<Vec<_>>().join(", "))
}

async fn check_traffic(cluster: &Cluster, key: &str, expected: &str) -> Result<()> {
    let found = traffic(cluster, key).await?;
    ensure!(
        found == expected,
        "{key} in {} has {found:?}, not {expected:?}",
        cluster.name()
    );
    Ok(())
}

async fn await_traffic(cluster: &Cluster, key: &str, expected: &str) -> Result<()> {
    eventually("traffic to move", async || {
        check_traffic(cluster, key, expected).await
    })
    .await
}

async fn await_event(cluster: &Cluster, key: &str, reason: &str, words: &str) -> Result<()> {
    eventually(&format!("the Event {reason} of {key}"), async || {
        let events = cluster.events(key).await?;
        let says = |note: &str| note.contains(words);
        let mut found = events.iter().filter(|event| event["reason"] == reason);
        ensure!(
            found.any(|event| event["note"].as_str().is_some_and(says)),
            "there are {events:#?}"
        );
        Ok(())
    })
    .await
}
