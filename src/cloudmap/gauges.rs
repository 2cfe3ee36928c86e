//! The metrics that describe a state rather than count events.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::{CloudMap, Operation};
use crate::model::Layout;

pub(super) fn update(cloud_map: &CloudMap) {
    let gateway = &cloud_map.access.gateway;
    let metrics = gateway.metrics();
    for operation in Operation::ALL {
        metrics
            .cloud_map_rate_limit
            .with_label_values(&[operation.name()])
            .set(gateway.rate(*operation));
    }
    metrics
        .queue_depth
        .with_label_values(&["read"])
        .set(cloud_map.directory.backlog() as i64);
    let pending: usize = cloud_map
        .publisher
        .orders
        .lock()
        .values()
        .map(|order| order.pending_writes)
        .sum();
    metrics.pending_writes.set(pending as i64);

    let state = cloud_map.directory.state.lock();
    let mut instances: BTreeMap<&str, usize> = BTreeMap::new();
    for (key, tracked) in state
        .services
        .iter()
        .filter(|(_, tracked)| tracked.total > 0)
    {
        let namespace = match &cloud_map.access.layout {
            Layout::PerNamespace => key.namespace(),
            Layout::Single(namespace) => Arc::as_ref(namespace),
        };
        *instances.entry(namespace).or_default() += tracked.total;
    }
    metrics.cloud_map_instances.reset();
    for (namespace, count) in instances {
        metrics
            .cloud_map_instances
            .with_label_values(&[namespace])
            .set(count as i64);
    }
    let largest = state.services.values().map(|tracked| tracked.total).max();
    metrics
        .cloud_map_largest_service_instances
        .set(largest.unwrap_or(0) as i64);

    metrics.peer_beacon_age_seconds.reset();
    metrics.peer_stale.reset();
    metrics.peer_drained.reset();
    let own = cloud_map.settings.own_source();
    for (source, peer) in state
        .peers
        .iter()
        .filter(|(source, _)| Some(*source) != own.as_ref())
    {
        let labels = [source.cluster.as_str()];
        metrics
            .peer_beacon_age_seconds
            .with_label_values(&labels)
            .set(Instant::from_std(peer.moved_at).elapsed().as_secs_f64());
        metrics
            .peer_stale
            .with_label_values(&labels)
            .set(peer.stale_since.is_some().into());
        metrics
            .peer_drained
            .with_label_values(&labels)
            .set(peer.beacon.drained.into());
    }
}
