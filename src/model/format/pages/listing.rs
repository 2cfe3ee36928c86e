//! What a cluster's map holds of one service.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use super::key::Keys;
use crate::model::spec::Spec;
use crate::model::{
    Endpoint, LocalExport, ServiceKey, Share, Target, is_dns_label, is_label_value,
};

/// A whole service, or the part of it that one page has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Listing {
    pub(super) spec: Option<Arc<Spec>>,
    /// Sorted, and so by address.
    pub(super) entries: Vec<Target>,
    /// The least version that has the service's last change. It tells a reader of a change that was
    /// undone before the reader saw it, which an old read could still show.
    pub(super) changed: u64,
}

impl Target {
    /// Whether an API server would take it in a slice.
    pub(super) fn is_valid(&self) -> bool {
        let Self { endpoint, bindings } = self;
        let mut zones = endpoint.place.zone.iter().chain(&endpoint.place.zone_id);
        Endpoint::is_routable(endpoint.address)
            && endpoint.place.hostname.as_deref().is_none_or(is_dns_label)
            && zones.all(|zone| is_label_value(zone))
            && bindings.iter().all(|binding| {
                (binding.name.is_empty() || is_dns_label(&binding.name))
                    && binding.service_port != 0
                    && binding.endpoint_port != 0
            })
    }
}

impl Listing {
    pub(crate) fn of(export: &LocalExport) -> Self {
        Self::new(export.spec.clone(), &export.targets)
    }

    /// `None` if it has no spec.
    pub(crate) fn of_share(share: &Share) -> Option<Self> {
        Some(Self::new(Arc::new(share.spec()?.clone()), &share.targets))
    }

    pub(super) fn new(spec: Arc<Spec>, targets: &[Target]) -> Self {
        let mut entries = Target::group(targets.iter().cloned().map(|mut target| {
            // No other cluster has a use for a node's name.
            target.endpoint.change_place(|place| place.node = None);
            target
        }));
        entries.retain(Target::is_valid);
        entries.shrink_to_fit();
        Self {
            spec: Some(spec),
            entries,
            changed: 0,
        }
    }

    /// Whether the two hold the same, whenever they came to.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (&self.spec, &self.entries) == (&other.spec, &other.entries)
    }

    /// Leaves out the endpoints that have never served, as far as `earlier` tells. They would only
    /// cost writes, and importers count an endpoint that is not ready as one that has failed.
    pub(super) fn keep_served<'a>(&mut self, earlier: impl Iterator<Item = &'a Target>) {
        let earlier: BTreeSet<_> = earlier.flat_map(Target::sockets).collect();
        self.entries.retain(|target| {
            let Endpoint { ready, serving, .. } = target.endpoint;
            ready || serving || target.sockets().any(|socket| earlier.contains(&socket))
        });
    }

    /// The part that lies in `keys`, unless there is none.
    pub(super) fn within(self: &Arc<Self>, service: &ServiceKey, keys: &Keys) -> Option<Arc<Self>> {
        let has = |address: Option<IpAddr>| {
            (&keys.start.service, keys.start.address) <= (service, address)
                && (service, address) < (&keys.end.service, keys.end.address)
        };
        if has(None) && keys.end.service != *service {
            return Some(self.clone());
        }
        let entries = self.entries.iter();
        let entries = entries.filter(|entry| has(Some(entry.endpoint.address)));
        let part = Self {
            spec: self.spec.clone().filter(|_| has(None)),
            entries: entries.cloned().collect(),
            changed: self.changed,
        };
        (!part.is_like(&Self::default())).then(|| Arc::new(part))
    }

    /// One for the service, and one for each endpoint.
    pub(super) fn size(&self) -> usize {
        self.entries.len() + 1
    }

    pub(super) fn target_count(&self) -> usize {
        let counts = self.entries.iter().map(|entry| entry.bindings.len().max(1));
        counts.sum()
    }

    pub(super) fn ready_addresses(&self) -> BTreeSet<IpAddr> {
        let endpoints = self.entries.iter().map(|entry| &entry.endpoint);
        let ready = endpoints.filter(|endpoint| endpoint.ready);
        ready.map(|endpoint| endpoint.address).collect()
    }
}
