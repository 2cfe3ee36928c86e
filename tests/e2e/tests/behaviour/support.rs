//! What several topics need.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cloudmap_sim::{Call, InstanceView};
use futures::future::try_join_all;
pub use mcs_e2e::rest::*;
use mcs_lab::api::{elements, text};
use mcs_lab::{
    Cluster, Controller, Endpoint, ImportedEndpoint, LONGEST_SWITCH, Lab, eventually, holds_pages,
    within,
};
pub use mcs_lab::{Format, only_in_instances};
use serde_json::Value;
use tokio::time::sleep;

pub const NAMESPACE: &str = "shop";
pub const WEB: &str = "shop/web";
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const MCS_SERVICE: &str = "multicluster.kubernetes.io/service-name";
pub const SOURCE_CLUSTER: &str = "multicluster.kubernetes.io/source-cluster";

/// Clusters that have the namespace `shop`, and a controller in each.
pub async fn clusterset(clusters: usize) -> Result<(Lab, Vec<Controller>)> {
    let lab = Lab::start(clusters).await?;
    lab.create_namespace(NAMESPACE).await?;
    let controllers = lab.start_controllers().await?;
    Ok((lab, controllers))
}

/// Exports a Service with these changes to its spec, and one ready Pod.
pub async fn export_one_pod(cluster: &Cluster, key: &str, spec: Value) -> Result<mcs_lab::Pod> {
    cluster.create_service_with(key, spec).await?;
    let pod = cluster.add_pod(key).await?;
    cluster.export(key).await?;
    Ok(pod)
}

/// Exports `count` Services of one endpoint each.
pub async fn export_many(cluster: &Cluster, count: usize) -> Result<Vec<(String, Vec<Endpoint>)>> {
    try_join_all((0..count).map(async |number| {
        let key = format!("{NAMESPACE}/service-{number}");
        let endpoints = cluster.new_endpoints(1);
        cluster
            .create_service_with_endpoints(&key, &endpoints)
            .await?;
        cluster.export(&key).await?;
        Ok((key, endpoints))
    }))
    .await
}

pub async fn await_many(cluster: &Cluster, services: &[(String, Vec<Endpoint>)]) -> Result<()> {
    for (key, endpoints) in services {
        cluster.await_ready(key, endpoints).await?;
    }
    Ok(())
}

/// Creation times are in whole seconds, so what is created after this is younger.
pub async fn next_second() {
    sleep(Duration::from_millis(1100)).await;
}

/// The cluster ids that these instances carry, sorted.
pub fn cluster_ids(instances: &[InstanceView]) -> Vec<String> {
    let ids = instances
        .iter()
        .filter_map(|instance| instance.attributes.get("CLUSTER_ID"));
    sorted(ids.cloned())
}

/// Waits until exactly these clusters have a beacon.
pub async fn await_beacons(lab: &Lab, clusters: &[&str]) -> Result<()> {
    within(
        LONGEST_SWITCH,
        &format!("beacons of {clusters:?}"),
        async || {
            let beacons = lab.instances(&format!("{FEED_NAMESPACE}/{}", mcs_lab::CLUSTERSET))?;
            let ids = cluster_ids(&beacons);
            ensure!(ids == clusters, "they are of {ids:?}");
            Ok(())
        },
    )
    .await
}

/// Whether a call is about pages, or about the mirror of `shop/web`.
pub fn is_about_web(call: &Call) -> bool {
    let service = call.service.as_deref();
    service.is_some_and(|name| name == "web" || holds_pages(name))
}

/// Waits for a cluster's first page.
pub async fn await_page(lab: &Lab, cluster: &str) -> Result<InstanceView> {
    eventually(&format!("a page of {cluster}"), async || {
        let mut all = lab.cloud_map.admin().all_instances().into_iter();
        all.find(|one| holds_pages(&one.service) && one.written_by == cluster)
            .context("there is none")
    })
    .await
}

/// The warnings and errors in a controller's log.
pub fn complaints(controller: &Controller) -> Vec<String> {
    let levels = [r#""level":"WARN""#, r#""level":"ERROR""#];
    levels
        .iter()
        .flat_map(|level| controller.log_lines_with(level))
        .collect()
}

/// An import's or a Service's ports, sorted, each as `http:80/TCP`.
pub fn ports(object: &Value) -> Vec<String> {
    let describe = |port: &Value| {
        format!(
            "{}:{}/{}",
            text(&port["name"]),
            port["port"],
            text(&port["protocol"])
        )
    };
    sorted(elements(&object["spec"]["ports"]).iter().map(describe))
}

/// The import's `status.clusters`.
pub fn sources(import: &Value) -> Vec<String> {
    let clusters = elements(&import["status"]["clusters"]);
    sorted(clusters.iter().map(|entry| text(&entry["cluster"])))
}

/// Waits until the import's slices hold exactly these addresses, each with exactly these ports.
pub async fn await_routes(
    cluster: &Cluster,
    key: &str,
    expected: &[(&str, &[&str])],
) -> Result<()> {
    let route = |address: &str, ports: String| format!("{address} {ports}");
    let expected = sorted(
        expected
            .iter()
            .map(|(address, ports)| route(address, ports.join(" "))),
    );
    let matches = |endpoints: &[ImportedEndpoint]| {
        let routes = endpoints
            .iter()
            .map(|found| route(&found.address, found.ports.join(" ")));
        sorted(routes) == expected
    };
    let found = cluster.await_endpoints_where(key, matches).await;
    found
        .map(drop)
        .map_err(|error| error.context(format!("expected {expected:?}")))
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort();
    items
}

/// Each kind's watch is renewed every 30 s, and nothing else may be asked.
pub fn ensure_only_renewed_watches(requests: &[mcs_lab::AuditedRequest]) -> Result<()> {
    let mut renewed = std::collections::BTreeMap::new();
    let is_renewal = |request: &mcs_lab::AuditedRequest| {
        let last = renewed.insert(request.resource.clone(), request.received);
        let is_due = last.is_none_or(|last| request.received.duration_since(last).as_secs() >= 28);
        request.is_watch() && is_due
    };
    anyhow::ensure!(requests.iter().all(is_renewal), "{requests:#?}");
    Ok(())
}
