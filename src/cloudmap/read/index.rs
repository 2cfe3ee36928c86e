//! Every Cloud Map service that is known to exist, and what its last read showed. The instances are
//! in the cache.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::cloudmap::skipped::Skipped;
use crate::model::format::KnownInstances;
use crate::model::format::attributes::Flaw;
use crate::model::{ServiceKey, Source};
use crate::telemetry::Metrics;

#[derive(Default)]
pub(crate) struct ServiceIndex(Mutex<BTreeMap<ServiceKey, Entry>>);

/// What scheduling needs to know of a service.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadState {
    pub known_since: Instant,
    /// When a listing or a local object last named it.
    pub last_named: Instant,
    /// Somebody waits for its first read, or has.
    pub is_requested: bool,
    pub was_read: bool,
    /// From this time on, the sweep takes it first.
    pub recheck_at: Option<Instant>,
    /// The instances in the last read, other systems' too.
    pub total: usize,
    /// Those that this cluster wrote.
    pub own: usize,
    pub empty_since: Option<Instant>,
    pub namespace_missing: bool,
    /// This cluster is writing to it.
    pub writing: bool,
}

impl ReadState {
    /// Somebody waits for its first read.
    pub(crate) fn is_awaited(&self) -> bool {
        self.is_requested && !self.was_read
    }

    pub(crate) fn is_empty_for(&self, time: Duration) -> bool {
        self.empty_since
            .is_some_and(|since| since.elapsed() >= time)
    }
}

struct Entry {
    state: ReadState,
    /// The other sources whose instances count.
    peers: Vec<Source>,
    writes: Option<Box<Writes>>,
    skipped: Skipped,
}

struct Writes {
    on_read: Arc<Notify>,
    removing: BTreeSet<Arc<str>>,
}

impl Entry {
    fn new(now: Instant) -> Self {
        let state = ReadState {
            known_since: now,
            last_named: now,
            is_requested: false,
            was_read: false,
            recheck_at: None,
            total: 0,
            own: 0,
            empty_since: None,
            namespace_missing: false,
            writing: false,
        };
        Self {
            state,
            peers: Vec::new(),
            writes: None,
            skipped: Skipped::default(),
        }
    }
}

impl ServiceIndex {
    /// Adds the service if it is new.
    fn upsert<T>(&self, key: &ServiceKey, change: impl FnOnce(&mut Entry) -> T) -> T {
        let (now, mut entries) = (Instant::now(), self.0.lock());
        let entry = entries
            .entry(key.clone())
            .or_insert_with(|| Entry::new(now));
        change(entry)
    }

    pub(crate) fn get(&self, key: &ServiceKey) -> Option<ReadState> {
        self.0.lock().get(key).map(|entry| entry.state)
    }

    pub(crate) fn all(&self) -> Vec<(ServiceKey, ReadState)> {
        let entries = self.0.lock();
        Vec::from_iter(
            entries
                .iter()
                .map(|(key, entry)| (key.clone(), entry.state)),
        )
    }

    pub(crate) fn keys(&self) -> Vec<ServiceKey> {
        self.0.lock().keys().cloned().collect()
    }

    /// The instances in all services, other systems' too.
    pub(crate) fn total(&self) -> usize {
        self.0.lock().values().map(|entry| entry.state.total).sum()
    }

    /// Each other source whose instances count, with the services in which it has some.
    pub(crate) fn peers(&self) -> BTreeMap<Source, Vec<ServiceKey>> {
        let mut peers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (key, entry) in self.0.lock().iter() {
            for source in &entry.peers {
                peers.entry(source.clone()).or_default().push(key.clone());
            }
        }
        peers
    }

    /// The instance ids that this cluster is deregistering.
    pub(crate) fn removing(&self, key: &ServiceKey) -> BTreeSet<Arc<str>> {
        let entries = self.0.lock();
        let writes = entries.get(key).and_then(|entry| entry.writes.as_ref());
        writes.map_or_else(BTreeSet::new, |writes| writes.removing.clone())
    }

    pub(crate) fn add(&self, key: &ServiceKey) -> ReadState {
        self.upsert(key, |entry| {
            entry.state.last_named = Instant::now();
            entry.state
        })
    }

    /// Like [`Self::add`], for a service that is to be read. Returns the state before.
    pub(crate) fn request(&self, key: &ServiceKey) -> ReadState {
        let before = self.add(key);
        self.upsert(key, |entry| entry.state.is_requested = true);
        before
    }

    pub(crate) fn remove(&self, key: &ServiceKey) {
        self.0.lock().remove(key);
    }

    pub(crate) fn forget_peer(&self, key: &ServiceKey, source: &Source) {
        self.upsert(key, |entry| entry.peers.retain(|peer| peer != source));
    }

    /// Wakes whoever writes to the service.
    pub(crate) fn record_read(
        &self,
        key: &ServiceKey,
        known: &KnownInstances,
        own: Option<&Source>,
    ) {
        self.upsert(key, |entry| {
            let (state, total) = (&mut entry.state, known.counts.total);
            (state.was_read, state.total) = (true, total);
            state.namespace_missing = known.namespace_missing;
            state.own = own.map_or(0, |own| known.instances_of(own).count());
            (state.recheck_at).take_if(|due| due.into_std() <= known.last_read);
            let is_empty = total == 0 && known.count() == 0;
            state.empty_since = is_empty.then(|| state.empty_since.unwrap_or_else(Instant::now));
            let peers = known.sources().filter(|source| Some(*source) != own);
            entry.peers = peers.cloned().collect();
            if let Some(writes) = &entry.writes {
                writes.on_read.notify_one();
            }
        });
    }

    pub(crate) fn report_skipped(
        &self,
        key: &ServiceKey,
        skipped: Vec<(String, Flaw)>,
        metrics: &Metrics,
    ) {
        self.upsert(key, |entry| {
            entry.skipped.report(key.as_str(), skipped, metrics)
        });
    }

    /// Has the sweep read the service at `at`, or later if it was to already.
    pub(crate) fn recheck_at(&self, key: &ServiceKey, at: Instant) {
        self.upsert(key, |entry| {
            entry.state.recheck_at = entry.state.recheck_at.max(Some(at))
        });
    }

    /// The service counts as empty again only from the next read that shows it so.
    pub(crate) fn reset_empty_since(&self, key: &ServiceKey) {
        self.upsert(key, |entry| entry.state.empty_since = None);
    }

    /// `on_read` is notified after each read. `None` ends the writing.
    pub(crate) fn set_writing(&self, key: &ServiceKey, on_read: Option<Arc<Notify>>) {
        self.upsert(key, |entry| {
            (entry.state.writing, entry.state.last_named) = (on_read.is_some(), Instant::now());
            let removing = BTreeSet::new();
            entry.writes = on_read.map(|on_read| Box::new(Writes { on_read, removing }));
        });
    }

    pub(crate) fn set_removing(&self, key: &ServiceKey, ids: BTreeSet<Arc<str>>) {
        self.upsert(key, |entry| {
            if let Some(writes) = &mut entry.writes {
                writes.removing = ids;
            }
        });
    }
}
