//! The namespaces of services that others created. A listing does not say which namespace a service
//! is in, and only our own descriptions do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Default)]
pub struct Placements {
    /// Namespace ids by service id; `None` for "in none of `searched`".
    by_service: BTreeMap<String, Option<Arc<str>>>,
    searched: BTreeSet<String>,
}

impl Placements {
    /// `Some(None)` if the service is in none of the searched namespaces.
    pub fn get(&self, service: &str) -> Option<Option<Arc<str>>> {
        self.by_service.get(service).cloned()
    }

    pub fn insert(&mut self, service: String, namespace: Arc<str>) {
        self.by_service.insert(service, Some(namespace));
    }

    pub fn mark_not_found(&mut self, service: String) {
        self.by_service.entry(service).or_insert(None);
    }

    pub fn retain(&mut self, listed: &BTreeSet<String>) {
        self.by_service.retain(|id, _| listed.contains(id));
    }

    /// A service that was in none of the namespaces may be in a new one.
    pub fn set_searched(&mut self, namespaces: BTreeSet<String>) {
        if !namespaces.is_subset(&self.searched) {
            self.by_service.retain(|_, namespace| namespace.is_some());
        }
        self.searched = namespaces;
    }
}
