//! Puts a load balancer in place of the pods, for the exports that ask for it.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;

use super::resolver::{Resolver, look_up};
use crate::cluster::ExportState;
use crate::model::ServiceKey;
use crate::model::export::balancer::{Balancer, Resolved, in_place_of_pods, published};
use crate::model::export::local::ServiceObject;
use crate::worker::Context;

/// The resolvers of the exports whose balancer has a host name.
#[derive(Default)]
pub(super) struct Balancers(Mutex<BTreeMap<ServiceKey, Resolver>>);

impl Balancers {
    /// What Cloud Map is to hold. This cluster's own import does not come through here, and keeps the pods.
    pub(super) fn export_state(&self, context: &Context, key: &ServiceKey) -> ExportState {
        // It is put back only while it is needed.
        let resolver = self.0.lock().remove(key);
        let export = match context.export_state(key) {
            ExportState::Valid(export) if export.spec.offer.via_load_balancer => export,
            state => return state,
        };
        let service = context.local.caches.export.services.get(key);
        let balancer = match service.as_deref() {
            Some(ServiceObject::Exportable(service)) => service.balancer.as_deref(),
            _ => None,
        };
        let resolved = match balancer.filter(|balancer| !balancer.hosts.is_empty()) {
            Some(balancer) => self.resolve(context, key, balancer, resolver.unwrap_or_default()),
            None => Some(Resolved::default()),
        };
        resolved.map_or(ExportState::Unknown, |resolved| {
            ExportState::Valid(in_place_of_pods(export, balancer, &resolved))
        })
    }

    /// When the export must be reconciled again for its balancer's sake.
    pub(super) fn next_check(&self, key: &ServiceKey) -> Option<Duration> {
        self.0.lock().get(key).map(Resolver::next_poll)
    }

    /// `None` while the addresses are unknown.
    fn resolve(
        &self,
        context: &Context,
        key: &ServiceKey,
        balancer: &Balancer,
        mut resolver: Resolver,
    ) -> Option<Resolved> {
        let resolved = resolver.poll(&balancer.hosts, look_up);
        self.0.lock().insert(key.clone(), resolver);
        let mut resolved = resolved?;
        if resolved.addresses.is_none() {
            resolved.addresses = context.cloud_map.stored_share(key)?.as_ref().map(published);
        }
        Some(resolved)
    }
}
