//! The namespaces of services that others created. A listing does not say which namespace a service
//! is in, and only our own descriptions do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

#[derive(Default)]
pub(crate) struct Placements {
    /// By service id.
    services: BTreeMap<String, Placement>,
    /// When the last complete listing of each namespace began.
    searched: BTreeMap<String, Instant>,
}

enum Placement {
    In(Arc<str>),
    UnknownSince(Instant),
}

impl Placements {
    /// The id of the service's namespace.
    pub(crate) fn get(&self, service: &str) -> Option<Arc<str>> {
        match self.services.get(service)? {
            Placement::In(namespace) => Some(namespace.clone()),
            Placement::UnknownSince(_) => None,
        }
    }

    pub(crate) fn contains(&self, service: &str) -> bool {
        self.services.contains_key(service)
    }

    /// Whether the service is unplaced, and no listing of the namespace has ruled it out.
    pub(crate) fn may_be_in(&self, service: &str, namespace: &str) -> bool {
        matches!(self.services.get(service), Some(Placement::UnknownSince(since))
            if self.searched.get(namespace).is_none_or(|searched| searched < since))
    }

    pub(crate) fn insert(&mut self, service: String, namespace: Arc<str>) {
        self.services.insert(service, Placement::In(namespace));
    }

    pub(crate) fn add_unplaced(&mut self, service: String) {
        self.services
            .entry(service)
            .or_insert_with(|| Placement::UnknownSince(Instant::now()));
    }

    pub(crate) fn record_search(&mut self, namespace: String, began: Instant) {
        self.searched.insert(namespace, began);
    }

    pub(crate) fn retain(
        &mut self,
        services: &BTreeSet<String>,
        has_namespace: impl Fn(&str) -> bool,
    ) {
        self.services.retain(|id, _| services.contains(id));
        self.searched.retain(|id, _| has_namespace(id));
    }
}
