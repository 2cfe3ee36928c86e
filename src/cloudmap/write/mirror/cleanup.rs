//! Deletes the Cloud Map services that a controller created, once they have been empty for long.
//!
//! That is safe: Cloud Map refuses while a service has instances, and an exporter that loses the
//! race creates it again.

use std::time::Duration;

use tokio::time::sleep;
use tracing::{debug, info};

use crate::cloudmap::client::wire::DeleteService;
use crate::cloudmap::client::{ErrorKind, Operation};
use crate::cloudmap::read::Context;
use crate::model::{Priority, ServiceKey};
use crate::tasks::jitter;

/// Runs until dropped, unless the time to live is zero.
pub(super) async fn delete_empty_services(context: &Context) {
    let ttl = context.settings.empty_service_ttl;
    let period = (ttl / 4).clamp(Duration::from_secs(1), Duration::from_secs(30));
    while !ttl.is_zero() {
        sleep(jitter(period)).await;
        for key in context.instances.index.keys() {
            delete_if_due(context, &key, ttl).await;
        }
    }
}

async fn delete_if_due(context: &Context, key: &ServiceKey, ttl: Duration) {
    let (access, instances) = (&context.access, &context.instances);
    let is_due = || {
        let state = instances.index.get(key);
        state.is_some_and(|state| {
            !state.writing && !state.namespace_missing && state.is_empty_for(ttl)
        })
    };
    if !is_due() {
        return;
    }
    let Some(service) = access.service(key).filter(|service| service.ours) else {
        return;
    };
    let permit = access
        .gateway
        .admit(Operation::DeleteService, Priority::Background)
        .await;
    if !is_due() {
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
            instances.index.reset_empty_since(key);
            return instances.read_now(key, Priority::Background);
        }
    }
    access.services.evict(&access.layout.locate(key));
}
