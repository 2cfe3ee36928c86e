//! The metrics that describe a state rather than count events.

use std::collections::BTreeMap;

use tokio::time::sleep;

use super::client::Operation;
use super::write::{Publisher, WriteContext};
use crate::model::Layout;
use crate::tasks::pause_after_pass;

/// Runs until dropped.
pub(crate) async fn keep_current(context: &WriteContext, publisher: &Publisher) {
    loop {
        let services = update(context);
        context.feed.update_gauges();
        let pending = &context.access.gateway.metrics().pending_writes;
        pending.set(publisher.pending_writes() as i64);
        sleep(pause_after_pass(services)).await;
    }
}

/// Returns the number of services.
fn update(
    WriteContext {
        access,
        reader,
        pages,
        feed,
        ..
    }: &WriteContext,
) -> usize {
    let metrics = access.gateway.metrics();
    for operation in Operation::ALL {
        let limit = metrics
            .cloud_map_rate_limit
            .with_label_values(&[operation.name()]);
        limit.set(access.gateway.rate(*operation));
    }
    metrics
        .queue_depth
        .with_label_values(&["read"])
        .set(reader.backlog() as i64);

    let services = reader.index().all();
    let mut instances: BTreeMap<&str, usize> = BTreeMap::new();
    for (key, state) in services.iter().filter(|(_, state)| state.total > 0) {
        let namespace = match &access.layout {
            Layout::PerNamespace => key.namespace(),
            Layout::Single(namespace) => namespace,
        };
        *instances.entry(namespace).or_default() += state.total;
    }
    if let paged @ 1.. = pages.update_gauges() {
        *instances.entry(&feed.location().namespace).or_default() += paged;
    }
    metrics.cloud_map_instances.reset();
    for (namespace, count) in instances {
        metrics
            .cloud_map_instances
            .with_label_values(&[namespace])
            .set(count as i64);
    }
    let largest = services.iter().map(|(_, state)| state.total).max();
    metrics
        .cloud_map_largest_service_instances
        .set(largest.unwrap_or(0) as i64);
    services.len()
}
