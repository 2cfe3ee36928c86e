//! Every service that is known to exist, and when it was read. The instances are in the cache.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::cloudmap::client::{Error, REPORT_FAILURE_AFTER};
use crate::cloudmap::skipped::Skipped;
use crate::model::ServiceKey;
use crate::model::format::attributes::Flaw;
use crate::telemetry::Metrics;

/// A service that nobody here has asked about for this long leaves the cache.
const EVICT_AFTER: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub(crate) struct ServiceIndex(Mutex<BTreeMap<ServiceKey, Entry>>);

/// What scheduling needs to know of a service.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadState {
    pub known_since: Instant,
    /// When a listing, the feed or a local object last named it.
    pub last_named: Instant,
    pub last_attempt: Option<Instant>,
    pub was_read: bool,
    pub failing: bool,
    /// From this time on, the sweep takes it first.
    pub recheck_at: Option<Instant>,
    /// The instances in the last read, other systems' too.
    pub total: usize,
    pub empty_since: Option<Instant>,
    pub namespace_missing: bool,
    /// This cluster is writing to it.
    pub writing: bool,
}

struct Entry {
    state: ReadState,
    /// When this cluster last had a use for its instances.
    last_used: Instant,
    evicted: bool,
    writer: Option<Box<Writer>>,
    failure: Option<Box<Failure>>,
    skipped: Skipped,
}

struct Writer {
    on_read: Arc<Notify>,
    removing: BTreeSet<Arc<str>>,
}

struct Failure {
    since: Instant,
    count: u32,
    error: Error,
}

impl Entry {
    fn new(now: Instant) -> Self {
        let state = ReadState {
            known_since: now,
            last_named: now,
            last_attempt: None,
            was_read: false,
            failing: false,
            recheck_at: None,
            total: 0,
            empty_since: None,
            namespace_missing: false,
            writing: false,
        };
        Self {
            state,
            last_used: now,
            evicted: false,
            writer: None,
            failure: None,
            skipped: Skipped::default(),
        }
    }

    fn state(&self) -> ReadState {
        ReadState {
            failing: self.failure.is_some(),
            writing: self.writer.is_some(),
            ..self.state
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
        entry.state.last_named = now;
        change(entry)
    }

    pub(crate) fn get(&self, key: &ServiceKey) -> Option<ReadState> {
        self.0.lock().get(key).map(Entry::state)
    }

    pub(crate) fn all(&self) -> Vec<(ServiceKey, ReadState)> {
        let entries = self.0.lock();
        entries
            .iter()
            .map(|(key, entry)| (key.clone(), entry.state()))
            .collect()
    }

    /// Whether it has been evicted, or has never been read.
    pub(crate) fn is_dormant(&self, key: &ServiceKey) -> bool {
        let entries = self.0.lock();
        entries
            .get(key)
            .is_none_or(|entry| entry.evicted || entry.state.last_attempt.is_none())
    }

    pub(crate) fn keys(&self) -> Vec<ServiceKey> {
        self.0.lock().keys().cloned().collect()
    }

    /// Why the service cannot be read, once that has lasted or cannot pass by itself.
    pub(crate) fn lasting_failure(&self, key: &ServiceKey) -> Option<Error> {
        let entries = self.0.lock();
        let Failure { since, error, .. } = entries.get(key)?.failure.as_deref()?;
        (!error.is_transient() || since.elapsed() >= REPORT_FAILURE_AFTER).then(|| error.clone())
    }

    /// The instance ids that this cluster is deregistering.
    pub(crate) fn removing(&self, key: &ServiceKey) -> BTreeSet<Arc<str>> {
        let entries = self.0.lock();
        let writer = entries.get(key).and_then(|entry| entry.writer.as_ref());
        writer
            .map(|writer| writer.removing.clone())
            .unwrap_or_default()
    }

    pub(crate) fn add(&self, key: &ServiceKey) -> ReadState {
        self.upsert(key, |entry| entry.state())
    }

    pub(crate) fn remove(&self, key: &ServiceKey) {
        self.0.lock().remove(key);
    }

    /// Notes that somebody here needs the service's instances. Returns whether that takes a read.
    pub(crate) fn mark_used(&self, key: &ServiceKey) -> bool {
        self.upsert(key, |entry| {
            entry.last_used = Instant::now();
            std::mem::take(&mut entry.evicted) || entry.state.last_attempt.is_none()
        })
    }

    /// Returns whether the service has gone unused for so long that it must leave the cache. An
    /// empty one stays: it takes no room, and may be due for deletion.
    pub(crate) fn evict_if_unused(&self, key: &ServiceKey) -> bool {
        self.upsert(key, |entry| {
            entry.evicted = entry.writer.is_none()
                && entry.state.total > 0
                && entry.last_used.elapsed() >= EVICT_AFTER;
            entry.evicted
        })
    }

    pub(crate) fn record_attempt(&self, key: &ServiceKey) {
        self.upsert(key, |entry| entry.state.last_attempt = Some(Instant::now()));
    }

    /// Returns how many reads in a row have failed.
    pub(crate) fn record_failure(&self, key: &ServiceKey, error: Error) -> u32 {
        self.upsert(key, |entry| {
            let earlier = entry.failure.take();
            let (since, count) =
                earlier.map_or((Instant::now(), 1), |old| (old.since, old.count + 1));
            entry.failure = Some(Box::new(Failure {
                since,
                count,
                error,
            }));
            count
        })
    }

    /// Wakes the service's writer. Returns whether the read ends a run of failures.
    pub(crate) fn record_read(
        &self,
        key: &ServiceKey,
        began: Instant,
        total: usize,
        namespace_missing: bool,
    ) -> bool {
        self.upsert(
            key,
            |Entry {
                 state,
                 writer,
                 failure,
                 ..
             }| {
                (state.was_read, state.total, state.namespace_missing) =
                    (true, total, namespace_missing);
                state.recheck_at.take_if(|due| *due <= began);
                state.empty_since =
                    (total == 0).then(|| state.empty_since.unwrap_or_else(Instant::now));
                if let Some(writer) = writer {
                    writer.on_read.notify_one();
                }
                failure.take().is_some()
            },
        )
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

    /// `on_read` is notified after each read, until [`Self::end_writing`].
    pub(crate) fn begin_writing(&self, key: &ServiceKey, on_read: Arc<Notify>) {
        let writer = Writer {
            on_read,
            removing: BTreeSet::new(),
        };
        self.upsert(key, |entry| entry.writer = Some(Box::new(writer)));
    }

    pub(crate) fn set_removing(&self, key: &ServiceKey, ids: BTreeSet<Arc<str>>) {
        self.upsert(key, |entry| {
            if let Some(writer) = &mut entry.writer {
                writer.removing = ids;
            }
        });
    }

    pub(crate) fn end_writing(&self, key: &ServiceKey) {
        self.upsert(key, |entry| entry.writer = None);
    }
}
