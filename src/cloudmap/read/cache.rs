//! The moka cache in front of Cloud Map: what reads have shown of each service, keyed by namespace
//! and service name. A service that is not in it has no view, so an eviction means "unknown".

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use moka::sync::Cache;
use parking_lot::Mutex;

use crate::model::format::{Announcement, Instance, Outcome, ReadContext, Reader, Snapshot};
use crate::model::view::View;
use crate::model::{EndpointKey, MAX_LAG, PeerStatus, ServiceKey, Source};

/// A source's status, for a service that was last read at this time.
pub(crate) type StatusOf<'a> = &'a dyn Fn(&Source, Instant) -> Option<PeerStatus>;

/// moka's own expiry ignores tokio's clock, and would count the sweep's reads as use. So the reader
/// decides when to evict.
pub(crate) struct InstanceCache(Cache<ServiceKey, Arc<Mutex<Entry>>>);

#[derive(Default)]
struct Entry {
    reader: Reader,
    /// Absent while the service has only been announced.
    view: Option<Arc<View>>,
}

impl InstanceCache {
    pub(crate) fn new() -> Self {
        Self(Cache::builder().build())
    }

    fn get<T>(&self, key: &ServiceKey, read: impl FnOnce(&Entry) -> T) -> Option<T> {
        self.0.get(key).map(|entry| read(&entry.lock()))
    }

    fn upsert<T>(&self, key: &ServiceKey, change: impl FnOnce(&mut Entry) -> T) -> T {
        change(&mut self.0.get_with_by_ref(key, Arc::default).lock())
    }

    pub(crate) fn view(&self, key: &ServiceKey) -> Option<Arc<View>> {
        self.get(key, |entry| entry.view.clone())?
    }

    /// Every view, by key. moka's own order differs from run to run.
    pub(crate) fn views(&self) -> Vec<(ServiceKey, Arc<View>)> {
        let entries = self.0.iter();
        let mut views: Vec<_> = entries
            .filter_map(|(key, entry)| Some((ServiceKey::clone(&key), entry.lock().view.clone()?)))
            .collect();
        views.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        views
    }

    pub(crate) fn instances_of(&self, key: &ServiceKey, source: &Source) -> Vec<Arc<Instance>> {
        self.get(key, |entry| entry.reader.instances_of(source))
            .unwrap_or_default()
    }

    /// This cluster's endpoints whose instances somebody else has lately deleted.
    pub(crate) fn lost(&self, key: &ServiceKey) -> BTreeSet<EndpointKey> {
        self.get(key, |entry| entry.reader.lost())
            .unwrap_or_default()
    }

    /// The instance ids that may yet disappear.
    pub(crate) fn uncertain_ids(&self, key: &ServiceKey) -> BTreeSet<Arc<str>> {
        self.get(key, |entry| entry.reader.uncertain_ids())
            .unwrap_or_default()
    }

    /// Whether instances have been announced that no read has shown yet.
    pub(crate) fn is_expecting(&self, key: &ServiceKey) -> bool {
        self.get(key, |entry| entry.reader.is_expecting()) == Some(true)
    }

    pub(crate) fn announce(
        &self,
        key: &ServiceKey,
        source: &Source,
        change: Announcement,
        now: Instant,
    ) {
        self.upsert(key, |entry| entry.reader.announce(source, change, now));
    }

    pub(crate) fn take_in(
        &self,
        key: &ServiceKey,
        read: &Snapshot,
        namespace_missing: bool,
        context: &ReadContext,
        status_of: StatusOf,
    ) -> Outcome {
        self.upsert(key, |entry| {
            let mut outcome = entry.reader.take_in(read, context);
            let first_read = entry
                .view
                .as_ref()
                .map_or(context.began, |view| view.first_read);
            if context.began.duration_since(first_read) >= MAX_LAG {
                entry.reader.forget_departed();
            }
            let view = View {
                shares: entry.reader.shares(),
                total: read.total,
                foreign: read.foreign(),
                expecting: entry.reader.is_expecting(),
                namespace_missing,
                ..View::empty(first_read, context.began)
            };
            outcome.changed |= entry.set_view(view, status_of);
            outcome
        })
    }

    /// Returns whether any source's status has changed.
    pub(crate) fn update_statuses(&self, key: &ServiceKey, status_of: StatusOf) -> bool {
        self.0.get(key).is_some_and(|entry| {
            let mut entry = entry.lock();
            let view = entry.view.as_deref().cloned();
            view.is_some_and(|view| entry.set_view(view, status_of))
        })
    }

    pub(crate) fn evict(&self, key: &ServiceKey) {
        self.0.invalidate(key);
    }
}

impl Entry {
    /// Returns whether it is the first view, or any source's status differs from the last one's.
    fn set_view(&mut self, mut view: View, status_of: StatusOf) -> bool {
        for share in &mut view.shares {
            share.status = status_of(&share.source, view.last_read);
        }
        let statuses = |view: &View| Vec::from_iter(view.shares.iter().map(|share| share.status));
        let changed = self
            .view
            .as_ref()
            .is_none_or(|old| statuses(old) != statuses(&view));
        self.view = Some(Arc::new(view));
        changed
    }
}
