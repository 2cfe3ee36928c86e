//! The metrics that describe a state rather than count events.

use std::collections::BTreeMap;

use tokio::time::sleep;

use super::client::Operation;
use super::read::Context;
use super::write::Publisher;
use crate::model::{Layout, Priority};
use crate::tasks::pause_after_pass;

/// Runs until dropped.
pub(crate) async fn keep_current(context: &Context, publisher: &Publisher) {
    let (access, metrics) = (&context.access, context.access.metrics());
    loop {
        for operation in Operation::ALL {
            let limit = (metrics.cloud_map_rate_limit).with_label_values(&[operation.name()]);
            limit.set(access.gateway.rate(*operation, Priority::Background));
        }
        let reads = metrics.queue_depth.with_label_values(&["read"]);
        reads.set(context.scheduler.backlog() as i64);
        let of_mirror = publisher.mirror.pending_writes();
        let awaited = of_mirror * usize::from(publisher.mirror.is_read());
        metrics.mirror_pending_writes.set(of_mirror as i64);
        (metrics.pending_writes).set((publisher.pages.pending_writes() + awaited) as i64);
        context.peers.update_gauges();

        let services = context.instances.index.all();
        let of_feed = context.peers.instance_count() + publisher.pages.instance_count();
        let mut instances = BTreeMap::from([(&*context.feed.location().namespace, of_feed)]);
        for (key, state) in &services {
            let namespace = match &access.layout {
                Layout::PerNamespace => key.namespace(),
                Layout::Single(namespace) => namespace,
            };
            *instances.entry(namespace).or_default() += state.total;
        }
        metrics.cloud_map_instances.reset();
        for (namespace, count) in instances.into_iter().filter(|(_, count)| *count > 0) {
            (metrics.cloud_map_instances.with_label_values(&[namespace])).set(count as i64);
        }
        let largest = services.iter().map(|(_, state)| state.total).max();
        (metrics.cloud_map_largest_service_instances).set(largest.unwrap_or(0) as i64);
        sleep(pause_after_pass(services.len())).await;
    }
}
