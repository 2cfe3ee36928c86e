//! Reads services under the budget, puts the answers into the cache, and notifies listeners.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tracing::{Instrument, info_span, warn};

use super::cache::InstanceCache;
use super::index::ServiceIndex;
use crate::cloudmap::access::{Access, Discovered};
use crate::cloudmap::client::{Error, ErrorKind, Operation, Permit};
use crate::cloudmap::feed::{FeedListener, FeedReader};
use crate::cloudmap::settings::Settings;
use crate::model::format::beacon::ServiceHash;
use crate::model::format::{FeedTrust, ReadContext, Snapshot};
use crate::model::peers::News;
use crate::model::view::View;
use crate::model::{Liveness, MAX_LAG, Priority, ServiceKey, Source};
use crate::tasks::{Backoff, Job, Queue};

/// Each has a lane of the queue.
const PRIORITIES: [Priority; 3] = [Priority::Change, Priority::First, Priority::Background];
/// Reads under way at once, for each priority.
const READERS: usize = 48;
const RETRY: Backoff = Backoff::from_millis(500, 10_000);
/// How long one read that was out of order makes all reads suspect.
const REMEMBER_REORDERING: Duration = Duration::from_secs(1800);

pub(crate) type Listener = Box<dyn Fn(&ServiceKey) + Send + Sync>;

pub(crate) struct ServiceReader {
    access: Arc<Access>,
    settings: Arc<Settings>,
    feed: Arc<FeedReader>,
    cache: InstanceCache,
    index: ServiceIndex,
    /// It holds each key once, so concurrent misses share one call.
    queue: Arc<Queue<ServiceKey, { PRIORITIES.len() }>>,
    listeners: Mutex<Vec<Listener>>,
    history: Mutex<History>,
    missed_changes: Notify,
}

#[derive(Default)]
struct History {
    started: bool,
    first_success: Option<Instant>,
    last_reordered: Option<Instant>,
}

fn lane(priority: Priority) -> usize {
    PRIORITIES.partition_point(|lane| *lane < priority)
}

/// When to read again for something that has been awaited for `age`.
pub(crate) fn recheck_delay(age: Duration) -> Duration {
    (age / 3).clamp(Duration::from_millis(300), Duration::from_secs(8))
}

impl ServiceReader {
    pub(crate) fn new(access: Arc<Access>, settings: Arc<Settings>, feed: Arc<FeedReader>) -> Self {
        Self {
            access,
            settings,
            feed,
            cache: InstanceCache::new(),
            index: ServiceIndex::default(),
            queue: Queue::new(),
            listeners: Mutex::default(),
            history: Mutex::default(),
            missed_changes: Notify::new(),
        }
    }

    pub(crate) fn cache(&self) -> &InstanceCache {
        &self.cache
    }

    pub(crate) fn index(&self) -> &ServiceIndex {
        &self.index
    }

    pub(crate) fn backlog(&self) -> usize {
        self.queue.depth()
    }

    /// Lately, in any service or in the feed.
    pub(crate) fn saw_reordered_reads(&self) -> bool {
        let latest = self
            .history
            .lock()
            .last_reordered
            .max(self.feed.went_backwards());
        latest.is_some_and(|at| at.elapsed() < REMEMBER_REORDERING)
    }

    /// Why the service cannot be read, once that has lasted.
    pub(crate) fn read_error(&self, key: &ServiceKey) -> Option<Error> {
        let needed = match self.access.namespaces.listed() {
            Some(_) => Operation::DiscoverInstances,
            None => Operation::ListNamespaces,
        };
        self.index
            .lasting_failure(key)
            .or_else(|| self.access.gateway.lasting_outage(needed))
    }

    /// Completes when the feed has had a gap, or damage was found. For one waiter.
    pub(crate) async fn missed_changes(&self) {
        self.missed_changes.notified().await;
    }

    pub(crate) fn listen(&self, listener: Listener) {
        self.listeners.lock().push(listener);
    }

    pub(crate) fn notify(&self, key: &ServiceKey) {
        self.listeners
            .lock()
            .iter()
            .for_each(|listener| listener(key));
    }

    pub(crate) fn notify_all(&self) {
        self.index.keys().iter().for_each(|key| self.notify(key));
    }

    /// On a miss the service is read, and listeners are notified then.
    pub(crate) fn view_or_request(&self, key: &ServiceKey) -> Option<Arc<View>> {
        let view = self.cache.view(key);
        let result = if view.is_some() { "hit" } else { "miss" };
        let requests = &self.access.gateway.metrics().cache_requests_total;
        requests.with_label_values(&["instances", result]).inc();
        if view.is_none() && self.index.mark_used(key) {
            self.read_at(key, Priority::First, Instant::now());
        }
        view
    }

    /// Takes in a service that a listing has shown.
    pub(crate) fn learn(&self, key: &ServiceKey) {
        if self.index.add(key).last_attempt.is_none() {
            self.read_at(key, Priority::First, Instant::now());
        }
    }

    /// Nobody here needs the service, so only a request for its view has it read.
    pub(crate) fn is_unused(&self, key: &ServiceKey) -> bool {
        self.index.is_dormant(key) && !(self.settings.interest)(key)
    }

    pub(crate) fn forget(&self, key: &ServiceKey) {
        self.index.remove(key);
        self.cache.evict(key);
    }

    pub(crate) fn read_at(&self, key: &ServiceKey, priority: Priority, at: Instant) {
        self.queue.schedule(key, lane(priority), at);
    }

    /// Leaves a service whose reads are failing to its backoff.
    pub(crate) fn read_unless_failing(&self, key: &ServiceKey, priority: Priority, at: Instant) {
        if !self.index.add(key).failing {
            self.read_at(key, priority, at);
        }
    }

    /// Runs until dropped.
    pub(crate) async fn run(self: &Arc<Self>) {
        self.access.namespaces.first_listed().await;
        self.feed.head_start().await;
        self.history.lock().started = true;
        let lanes = PRIORITIES.map(|priority| {
            let admit = move || {
                self.access
                    .gateway
                    .admit(Operation::DiscoverInstances, priority)
            };
            self.queue
                .serve(lane(priority), READERS, admit, move |job, permit| {
                    let span = info_span!("read", service = %job.key);
                    self.clone().read(job, permit, priority).instrument(span)
                })
        });
        futures::future::join_all(lanes).await;
    }

    async fn read(
        self: Arc<Self>,
        job: Job<ServiceKey, { PRIORITIES.len() }>,
        permit: Permit,
        priority: Priority,
    ) {
        let (key, began) = (&job.key, Instant::now());
        self.index.record_attempt(key);
        let location = self.access.layout.locate(key);
        let is_news = match self.access.discover_once(&location, None, permit).await {
            Ok(discovered) => self.take_in(key, &discovered, began),
            Err(error) => self.fail(key, &error, priority),
        };
        if is_news {
            self.notify(key);
        }
    }

    /// Returns whether it is the first failure.
    fn fail(&self, key: &ServiceKey, error: &Error, priority: Priority) -> bool {
        let count = self.index.record_failure(key, error.clone());
        if error.kind == ErrorKind::Invalid {
            if count == 1 {
                warn!(service = %key, "{error}");
            }
            // Of two namespaces with one name, one may be gone by now.
            self.access.namespaces.refresh();
        }
        let writing = self.index.get(key).is_some_and(|state| state.writing);
        if writing || error.is_transient() || (self.settings.interest)(key) {
            let priority = if count > 3 {
                Priority::Background
            } else {
                priority
            };
            self.read_at(key, priority, Instant::now() + RETRY.after(count));
        }
        count == 1
    }

    /// Returns whether listeners must hear of it.
    fn take_in(&self, key: &ServiceKey, discovered: &Discovered, began: Instant) -> bool {
        let (now, identity, own) = (
            Instant::now(),
            &self.settings.identity,
            self.settings.own_source(),
        );
        let Discovered {
            instances,
            revision,
            namespace_missing,
        } = discovered;
        let mut read = Snapshot::decode(
            instances,
            *revision,
            &identity.clusterset,
            own.as_ref().map(|_| identity),
        );
        self.history.lock().first_success.get_or_insert(now);
        let recovered = self
            .index
            .record_read(key, began, read.total, *namespace_missing);
        let skipped = std::mem::take(&mut read.skipped);
        self.index
            .report_skipped(key, skipped, self.access.gateway.metrics());
        if (self.settings.interest)(key)
            || read
                .instances
                .keys()
                .any(|source| source.cluster == identity.cluster)
        {
            self.index.mark_used(key);
        }
        if self.index.evict_if_unused(key) {
            self.cache.evict(key);
            return false;
        }
        let context = ReadContext {
            began: began.into_std(),
            now: now.into_std(),
            saw_reordered_reads: self.saw_reordered_reads(),
            trust: &|source| {
                if Some(source) == own.as_ref() {
                    FeedTrust::Own
                } else {
                    self.feed.trust(source)
                }
            },
            removing: &self.index.removing(key),
        };
        let status_of = |source: &Source, read| self.feed.status(source, Instant::from_std(read));
        let outcome = self
            .cache
            .take_in(key, &read, *namespace_missing, &context, &status_of);
        if outcome.damaged {
            // Whoever deleted it has probably deleted more, and the sweep would take long to find that.
            self.missed_changes.notify_one();
        }
        if outcome.out_of_order {
            self.history.lock().last_reordered = Some(now);
        }
        if let Some(since) = outcome.unsettled_since {
            let age = now.into_std().duration_since(since);
            let priority = if age < MAX_LAG {
                Priority::Change
            } else {
                Priority::Background
            };
            self.read_at(key, priority, now + recheck_delay(age));
            if *namespace_missing {
                self.access.namespaces.refresh();
            }
        }
        outcome.changed || recovered
    }

    /// Updates the services that `source` exports, and reads them again if it has become stale.
    fn on_status(&self, source: &Source) {
        let status_of = |source: &Source, read| self.feed.status(source, Instant::from_std(read));
        let status = self.feed.status(source, Instant::now());
        for (key, view) in self.cache.views() {
            if view.shares.iter().all(|share| share.source != *source) {
                continue;
            }
            if status.is_some_and(|status| status.liveness == Liveness::Stale) {
                self.read_at(&key, Priority::First, Instant::now());
            }
            if self.cache.update_statuses(&key, &status_of) {
                self.notify(&key);
            }
        }
    }
}

impl FeedListener for ServiceReader {
    fn on_news(&self, news: Vec<News>) {
        let (now, own) = (Instant::now(), self.settings.own_source());
        let mut by_hash: Option<BTreeMap<ServiceHash, ServiceKey>> = None;
        let with_names = news.into_iter().filter_map(|item| match item {
            // A service that we do not know is of no interest here: a new one is announced by name.
            News::BriefChange(source, service, change) => {
                let hashes = || {
                    self.index
                        .keys()
                        .into_iter()
                        .map(|key| (ServiceHash::of(&key), key))
                        .collect()
                };
                let key = by_hash.get_or_insert_with(hashes).get(&service)?;
                Some(News::Change(source, key.clone(), change))
            }
            item => Some(item),
        });
        for item in with_names {
            match item {
                News::BriefChange(..) => {}
                News::Full => self.notify_all(),
                News::Change(source, key, _) if Some(&source) == own.as_ref() => {
                    // An earlier leader's last writes may not show in our first read.
                    if self.index.get(&key).is_some_and(|state| !state.was_read) {
                        self.index.recheck_at(&key, now + MAX_LAG);
                    }
                }
                News::Gap(source) | News::Status(source) if Some(&source) == own.as_ref() => {}
                News::Change(_, key, _) if self.is_unused(&key) => _ = self.index.add(&key),
                News::Change(source, key, change) => {
                    self.index.add(&key);
                    self.cache.announce(&key, &source, change, now.into_std());
                    self.read_at(&key, Priority::Change, now);
                }
                News::Gap(_) => {
                    // Before the start, every service is about to be read anyway.
                    if self.history.lock().started {
                        self.missed_changes.notify_one();
                    }
                }
                News::Status(source) => self.on_status(&source),
            }
        }
    }

    fn on_claim_changed(&self) {
        self.notify_all();
    }

    fn first_success(&self) -> Option<Instant> {
        self.history.lock().first_success
    }
}
