//! Deletes the Cloud Map services that a controller created, once they have been empty for long.
//!
//! That is safe: Cloud Map refuses while a service has instances, and an exporter that loses the
//! race creates it again.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::{debug, info};

use crate::cloudmap::access::Access;
use crate::cloudmap::client::wire::DeleteService;
use crate::cloudmap::client::{ErrorKind, Operation};
use crate::cloudmap::read::Instances;
use crate::model::{Priority, ServiceKey};
use crate::tasks::jitter;

/// Runs until dropped, unless `ttl` is zero.
pub(super) async fn delete_empty_services(access: &Access, instances: &Instances, ttl: Duration) {
    while !ttl.is_zero() {
        sleep(jitter(
            (ttl / 4).clamp(Duration::from_secs(1), Duration::from_secs(30)),
        ))
        .await;
        for key in instances.index().keys() {
            delete_if_due(access, instances, &key, ttl).await;
        }
    }
}

fn is_due(instances: &Instances, key: &ServiceKey, ttl: Duration) -> bool {
    instances.index().get(key).is_some_and(|state| {
        !state.writing
            && !state.namespace_missing
            && state
                .empty_since
                .is_some_and(|since| since.elapsed() >= ttl)
    })
}

async fn delete_if_due(access: &Access, instances: &Instances, key: &ServiceKey, ttl: Duration) {
    if !is_due(instances, key, ttl) {
        return;
    }
    let location = access.layout.locate(key);
    let Some(service) = access
        .services
        .get(&location)
        .filter(|service| service.ours)
    else {
        return;
    };
    let permit = access
        .gateway
        .admit(Operation::DeleteService, Priority::Background)
        .await;
    if !is_due(instances, key, ttl) {
        return;
    }
    let call = DeleteService {
        service: service.handle.to_string(),
    };
    match access.gateway.attempt(permit, &call).await {
        Ok(()) => info!(service = %key, "deleted an empty Cloud Map service"),
        Err(error) if error.kind == ErrorKind::NotFound => {}
        Err(error) => {
            debug!(service = %key, "an empty service stays: {error}");
            instances.index().reset_empty_since(key);
            return instances.read_at(key, Priority::Background, Instant::now());
        }
    }
    access.services.evict(&location);
}
