//! What several topics need.

use std::time::Duration;

use anyhow::{Result, ensure};
use cloudmap_sim::{Call, Calls, InstanceView};
use futures::future::try_join_all;
use mcs_lab::api::{elements, text};
use mcs_lab::{Cluster, Controller, Endpoint, ImportedEndpoint, Lab, eventually};
use serde_json::Value;
use tokio::time::sleep;

pub const NAMESPACE: &str = "shop";
pub const WEB: &str = "shop/web";
pub const FEED_NAMESPACE: &str = "cloudmap-mcs.internal";
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const MCS_SERVICE: &str = "multicluster.kubernetes.io/service-name";
pub const SOURCE_CLUSTER: &str = "multicluster.kubernetes.io/source-cluster";

/// Long enough for a change to cross the feed, which is read once a second.
pub const A_WHILE: Duration = Duration::from_secs(3);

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

/// Waits until nothing but beacons and leases has been written for a while. A write loop fails it.
pub async fn await_rest(lab: &Lab, controllers: &[Controller]) -> Result<()> {
    for controller in controllers {
        controller.await_synced().await?;
    }
    eventually("the controllers to come to rest", async || {
        ensure_no_writes(lab, sleep(A_WHILE)).await?;
        for controller in controllers {
            let metrics = controller.metrics().await?;
            for gauge in ["cloudmap_mcs_pending_writes", "cloudmap_mcs_queue_depth"] {
                let value = metrics.get(gauge, &[]).unwrap_or(0.0);
                ensure!(value == 0.0, "{gauge} is {value}");
            }
        }
        Ok(())
    })
    .await
}

/// Fails if a controller writes anything but a beacon or a lease while `period` runs.
pub async fn ensure_no_writes<T>(lab: &Lab, period: impl Future<Output = T>) -> Result<T> {
    let mark = lab.cloud_map.mark();
    let audit_marks = lab.clusters().iter().map(Cluster::audit_mark);
    let audit_marks = audit_marks.collect::<Result<Vec<_>>>()?;
    let outcome = period.await;
    let writes = record_writes(&lab.cloud_map.calls_since(mark));
    ensure!(writes.is_empty(), "Cloud Map was written to:\n{writes}");
    for (cluster, mark) in lab.clusters().iter().zip(audit_marks) {
        let writes = cluster.writes_since(mark)?;
        ensure!(
            writes.is_empty(),
            "cluster {} was written to: {writes:#?}",
            cluster.name()
        );
    }
    Ok(outcome)
}

/// The writes other than of a beacon.
pub fn record_writes(calls: &Calls) -> Calls {
    let is_beacon = |call: &Call| {
        call.operation == "RegisterInstance" && call.namespace.as_deref() == Some(FEED_NAMESPACE)
    };
    calls.writes().matching(|call| !is_beacon(call))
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
    eventually(&format!("beacons of {clusters:?}"), async || {
        let beacons = lab.instances(&format!("{FEED_NAMESPACE}/{}", mcs_lab::CLUSTERSET))?;
        let ids = cluster_ids(&beacons);
        ensure!(ids == clusters, "they are of {ids:?}");
        Ok(())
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
