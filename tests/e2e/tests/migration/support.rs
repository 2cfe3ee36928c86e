//! What several topics need.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use mcs_lab::api::{elements, name_of, text};
use mcs_lab::{Change, Cluster, Endpoint, ImportedEndpoint, Kind, Lab, eventually, split_key};
use serde_json::Value;

use crate::fixtures::{self, MCS_SERVICE, SLICE_SERVICE};

pub const NAMESPACE: &str = "shop";
pub const WEB: &str = "shop/web";
pub const FEED: &str = "cloudmap-mcs.internal/lab";
pub const RETIRE_AT: &str = "cloudmap-mcs.internal/retire-at";
pub const A_WHILE: Duration = Duration::from_secs(3);

/// Clusters that have the namespace `shop`.
pub async fn shop(clusters: usize) -> Result<Lab> {
    let lab = Lab::start(clusters).await?;
    lab.create_namespace(NAMESPACE).await?;
    Ok(lab)
}

/// Exports a Service with `count` ready endpoints.
pub async fn export_endpoints(cluster: &Cluster, key: &str, count: usize) -> Result<Vec<Endpoint>> {
    let endpoints = cluster.new_endpoints(count);
    cluster
        .create_service_with_endpoints(key, &endpoints)
        .await?;
    cluster.export(key).await?;
    Ok(endpoints)
}

/// Waits until the AWS controller's query returns exactly `routes`. It must never mishandle one meanwhile.
pub async fn await_visible(lab: &Lab, key: &str, routes: &[String]) -> Result<()> {
    let mut routes = routes.to_vec();
    routes.sort();
    eventually(
        &format!("{key} to show {routes:?}"),
        async || match fixtures::visible(lab, key) {
            Ok(seen) if seen != routes => bail!("it shows {seen:?}"),
            seen => Ok(seen.map(drop)),
        },
    )
    .await?
}

pub fn http_routes(endpoints: &[Endpoint]) -> Vec<String> {
    let route = |endpoint: &Endpoint| format!("{} http:8080", endpoint.address);
    endpoints.iter().map(route).collect()
}

pub fn ips(import: &Value) -> Vec<String> {
    elements(&import["spec"]["ips"]).iter().map(text).collect()
}

/// The ready addresses behind each derived Service.
pub fn backends<'a>(
    slices: impl IntoIterator<Item = &'a Value>,
) -> BTreeMap<String, BTreeSet<String>> {
    let mut backends: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for slice in slices {
        let ready = ImportedEndpoint::all_in(slice)
            .into_iter()
            .filter(|endpoint| endpoint.ready);
        backends
            .entry(text(&slice["metadata"]["labels"][SLICE_SERVICE]))
            .or_default()
            .extend(ready.map(|endpoint| endpoint.address));
    }
    backends
}

/// A headless Service has no IP that clients could still hold.
fn may_go(service: &Value) -> bool {
    let retire_at = text(&service["metadata"]["annotations"][RETIRE_AT]).parse::<Timestamp>();
    service["spec"]["clusterIP"] == "None" || retire_at.is_ok_and(|at| at <= Timestamp::now())
}

/// Runs `work`, and fails if at any moment a derived Service lacks a ready endpoint that it began with.
///
/// A Service whose time is up may lose them, as long as the import keeps them.
pub async fn without_a_gap<T>(
    cluster: &Cluster,
    key: &str,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let (namespace, name) = split_key(key)?;
    let selector = format!("{MCS_SERVICE}={name}");
    let (slices, mut changes) = cluster.watch(Kind::SLICE, namespace, &selector).await?;
    let before = backends(&slices);
    ensure!(!before.is_empty(), "{key} has no slices to begin with");
    let mut slices: BTreeMap<_, _> = slices
        .into_iter()
        .map(|slice| (name_of(&slice).to_owned(), slice))
        .collect();
    let guard = async {
        while let Some(change) = changes.next().await {
            match change? {
                Change::Applied(slice) => slices.insert(name_of(&slice).to_owned(), slice),
                Change::Deleted(slice) => slices.remove(name_of(&slice)),
            };
            let now = backends(slices.values());
            let anywhere: BTreeSet<_> = now.values().flatten().cloned().collect();
            for (service, had) in &before {
                ensure!(had.is_subset(&anywhere), "{key} lacks some of {had:?}");
                if !now.get(service).is_some_and(|has| had.is_subset(has)) {
                    let found = cluster.find(Kind::SERVICE, namespace, service).await?;
                    ensure!(
                        found.as_ref().is_none_or(may_go),
                        "{service} lacks some of {had:?}: {now:?}"
                    );
                }
            }
        }
        bail!("the watch of slices ended")
    };
    tokio::select! {
        biased;
        failure = guard => failure,
        outcome = work => outcome,
    }
}

/// Waits until Cloud Map holds `count` instances of a service that a cloudmap-mcs wrote.
pub async fn await_ours(lab: &Lab, key: &str, count: usize) -> Result<()> {
    eventually(&format!("{count} instances of ours in {key}"), async || {
        let mut instances = lab.instances(key)?;
        instances.retain(|instance| instance.attributes.contains_key("MCS_SPEC"));
        ensure!(instances.len() == count, "there are {instances:#?}");
        Ok(())
    })
    .await
}

/// Waits until the export has failed with a message that has all these words.
pub async fn await_failure(cluster: &Cluster, key: &str, words: &[&str]) -> Result<()> {
    await_words(cluster, key, "Ready=False", words).await
}

/// The same for its mirror alone: other clusters can import it.
pub async fn await_mirror_failure(cluster: &Cluster, key: &str, words: &[&str]) -> Result<()> {
    await_words(cluster, key, "Registered=False/Failed", words).await?;
    cluster.await_condition(key, "Ready=True").await.map(drop)
}

async fn await_words(cluster: &Cluster, key: &str, condition: &str, words: &[&str]) -> Result<()> {
    eventually(
        &format!("{condition} on {key} with {words:?}"),
        async || {
            let export = cluster.service_export(key).await?;
            let message = mcs_lab::Condition::expect(&export, condition)?.message;
            ensure!(words.iter().all(|word| message.contains(word)), "{message}");
            Ok(())
        },
    )
    .await
}
