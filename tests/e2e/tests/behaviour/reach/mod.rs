//! What lies beyond a flat Kubernetes network: ECS, load balancers, meshes, and exports by label.

mod attributes;
mod automatic;
mod balancer;
mod derived;
mod external;

use anyhow::{Context, Result, ensure};
use mcs_lab::api::text;
use mcs_lab::{Cluster, Condition, Kind, eventually, split_key};
use serde_json::{Value, json};

const FORMATS: [&str; 2] = ["--cloud-map-format=instances", "--cloud-map-format=packed"];

/// Sets one of our annotations, or with `null` removes it.
async fn annotate(
    cluster: &Cluster,
    kind: Kind,
    key: &str,
    annotation: &str,
    value: impl Into<Value>,
) -> Result<()> {
    let (namespace, name) = split_key(key)?;
    let annotations = json!({format!("cloudmap-mcs.internal/{annotation}"): value.into()});
    let patch = json!({"metadata": {"annotations": annotations}});
    cluster.patch(kind, namespace, name, &patch).await.map(drop)
}

async fn await_event(cluster: &Cluster, key: &str, words: &str) -> Result<()> {
    eventually(&format!("an Event on {key} with {words:?}"), async || {
        let events = cluster.events(key).await?;
        let notes: Vec<_> = events.iter().map(|event| text(&event["note"])).collect();
        let found = notes.iter().find(|note| note.contains(words));
        found
            .map(drop)
            .with_context(|| format!("there are {notes:?}"))
    })
    .await
}

/// Waits for a condition of the export whose message has these words.
async fn await_message(cluster: &Cluster, key: &str, condition: &str, words: &str) -> Result<()> {
    eventually(&format!("{condition} with {words:?}"), async || {
        let found = Condition::expect(&cluster.service_export(key).await?, condition)?;
        ensure!(found.message.contains(words), "{found:?}");
        Ok(())
    })
    .await
}
