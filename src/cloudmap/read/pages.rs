//! Reads each cluster's pages: the groups that its beacon announces, or all in turn if that is silent.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::Instant;
use tracing::{Instrument, info_span, warn};

use super::reader::{ServiceReader, recheck_delay};
use crate::cloudmap::access::Access;
use crate::cloudmap::client::{Error, Operation, Permit, REPORT_FAILURE_AFTER};
use crate::cloudmap::feed::FeedReader;
use crate::cloudmap::settings::Settings;
use crate::cloudmap::skipped::Skipped;
use crate::model::format::RawInstance;
use crate::model::format::beacon::Beacon;
use crate::model::format::pages::{Group, Scope, StoredPages};
use crate::model::peers::PagedPeers;
use crate::model::{Location, Priority, ServiceKey, Source};
use crate::tasks::{Backoff, Job, Queue};

/// Reads under way at once.
const READERS: usize = 16;
const RETRY: Backoff = Backoff::from_millis(500, 10_000);
/// A longer pause between two reads of the feed is an outage, which no timer counts.
const READ_PAUSE: Duration = Duration::from_secs(8);

pub(crate) struct PageReader {
    access: Arc<Access>,
    settings: Arc<Settings>,
    feed: Arc<FeedReader>,
    /// It has the listeners.
    services: Arc<ServiceReader>,
    queue: Arc<Queue<(Source, Scope), 1>>,
    state: Mutex<PageState>,
    /// Notified after each read of `own`.
    pub on_own_read: Arc<Notify>,
}

#[derive(Default)]
pub(crate) struct PageState {
    pub peers: PagedPeers,
    /// This cluster's pages, for their writer: it needs them whatever any beacon says.
    pub own: Option<StoredPages>,
    /// When the feed was first read, and when last.
    pub feed_reads: Option<(Instant, Instant)>,
    sources: BTreeMap<Source, Reads>,
}

#[derive(Default)]
struct Reads {
    /// Since when they have failed, and how often.
    failure: Option<(Instant, u32, Error)>,
    paused_until: Option<Instant>,
    /// When the last one of each scope was sent.
    sent: BTreeMap<Scope, Instant>,
    skipped: Skipped,
}

impl PageState {
    /// Whether this cluster's pages have been read, if it writes any.
    pub(crate) fn has_read_own(&self) -> bool {
        let is_read = |own: &StoredPages| Group::all().all(|group| own.read_at(group).is_some());
        self.own.as_ref().is_none_or(is_read)
    }
}

impl Reads {
    fn last_sent(&self, group: Group) -> Option<Instant> {
        let scopes = [Scope::All, Scope::Group(group)];
        scopes
            .iter()
            .filter_map(|scope| self.sent.get(scope))
            .max()
            .copied()
    }
}

impl PageReader {
    pub(crate) fn new(
        access: Arc<Access>,
        settings: Arc<Settings>,
        feed: Arc<FeedReader>,
        services: Arc<ServiceReader>,
    ) -> Self {
        Self {
            access,
            settings,
            feed,
            services,
            queue: Queue::new(),
            state: Mutex::default(),
            on_own_read: Arc::default(),
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, PageState> {
        self.state.lock()
    }

    pub(crate) fn location(&self, source: &Source) -> Location {
        self.access
            .layout
            .pages(&self.settings.identity.clusterset, source)
    }

    /// Why the source's pages cannot be read, once that has lasted or cannot pass by itself.
    pub(crate) fn lasting_failure(&self, source: &Source) -> Option<Error> {
        let (since, _, error) = self.lock().sources.get(source)?.failure.clone()?;
        (!error.is_transient() || since.elapsed() >= REPORT_FAILURE_AFTER).then_some(error)
    }

    /// Takes in one read of the feed.
    pub(crate) fn on_beacons(&self, beacons: &[Beacon]) {
        let (now, mut state) = (Instant::now(), self.lock());
        let (first, last) = state.feed_reads.unwrap_or((now, now));
        state.feed_reads = Some((first, now));
        let elapsed =
            Some(now - last).filter(|pause| *pause <= READ_PAUSE + self.settings.poll_interval);
        let changed = state.peers.observe(
            beacons,
            |source| self.feed.status(source, now),
            elapsed.unwrap_or_default(),
            (now.into_std(), self.settings.stamp_clock.now_millis()),
        );
        self.schedule(&state);
        drop(state);
        self.notify(changed);
    }

    fn notify(&self, services: BTreeSet<ServiceKey>) {
        services.iter().for_each(|key| self.services.notify(key));
    }

    /// Queues the reads that other clusters' beacons call for.
    fn schedule(&self, state: &PageState) {
        let own = self.settings.own_source().filter(|_| state.own.is_some());
        for (source, stored, is_silent) in state.peers.named() {
            if Some(source) != own.as_ref() {
                self.await_groups(state, source, stored, stored.outdated());
            }
            if is_silent {
                let reads = state.sources.get(source);
                let last = reads.and_then(|reads| reads.sent.values().max());
                let at = last.map_or_else(Instant::now, |last| *last + self.settings.poll_interval);
                self.read_at(state, source, stored.least_recent(), at);
            }
        }
    }

    /// Has each group read from its time on, and again with growing pauses while it is asked for.
    pub(crate) fn await_groups(
        &self,
        state: &PageState,
        source: &Source,
        stored: &StoredPages,
        groups: Vec<(Group, std::time::Instant)>,
    ) {
        let mut due: BTreeMap<Group, Instant> = BTreeMap::new();
        for (group, since) in groups {
            let since = Instant::from_std(since);
            let last = state
                .sources
                .get(source)
                .and_then(|reads| reads.last_sent(group));
            let at = last
                .filter(|last| *last >= since)
                .map_or(since, |last| last + recheck_delay(last - since));
            due.entry(group)
                .and_modify(|old| *old = at.min(*old))
                .or_insert(at);
        }
        let first = due.values().min().copied();
        for scope in stored.scopes(due.keys().copied().collect()) {
            let at = match scope {
                Scope::All => first,
                Scope::Group(group) => due.get(&group).copied(),
            };
            self.read_at(state, source, scope, at.unwrap_or_else(Instant::now));
        }
    }

    pub(crate) fn read_at(&self, state: &PageState, source: &Source, scope: Scope, at: Instant) {
        let paused = state
            .sources
            .get(source)
            .and_then(|reads| reads.paused_until);
        self.queue.schedule(
            &(source.clone(), scope),
            0,
            paused.map_or(at, |until| until.max(at)),
        );
    }

    /// Runs until dropped.
    pub(crate) async fn run(self: &Arc<Self>) {
        let admit = || (self.access.gateway).admit(Operation::DiscoverInstances, Priority::Change);
        let read = |job: Job<(Source, Scope), 1>, permit| {
            let span = info_span!("read", peer = %job.key.0.cluster);
            self.clone().read(job, permit).instrument(span)
        };
        self.queue.serve(0, READERS, admit, read).await;
    }

    async fn read(self: Arc<Self>, job: Job<(Source, Scope), 1>, permit: Permit) {
        let ((source, scope), began) = (&job.key, Instant::now());
        let group = match scope {
            Scope::All => None,
            Scope::Group(group) => Some(*group),
        };
        self.lock()
            .sources
            .entry(source.clone())
            .or_default()
            .sent
            .insert(*scope, began);
        match self
            .access
            .discover_once(&self.location(source), group, permit)
            .await
        {
            Ok(found) => self.notify(self.take_in(source, *scope, &found.instances, began)),
            Err(error) => self.fail(source, error),
        }
        if Some(source) == self.settings.own_source().as_ref() {
            self.on_own_read.notify_one();
        }
        self.schedule(&self.lock());
    }

    fn fail(&self, source: &Source, error: Error) {
        let (now, mut state) = (Instant::now(), self.lock());
        let reads = state.sources.entry(source.clone()).or_default();
        if reads.failure.is_none() && !error.is_transient() {
            warn!(cause = %error, "a cluster's pages cannot be read, so its endpoints stay as they are");
        }
        let (since, count) = reads
            .failure
            .take()
            .map_or((now, 1), |(since, count, _)| (since, count + 1));
        reads.failure = Some((since, count, error));
        reads.paused_until = Some(now + RETRY.after(count));
    }

    fn take_in(
        &self,
        source: &Source,
        scope: Scope,
        raw: &[RawInstance],
        began: Instant,
    ) -> BTreeSet<ServiceKey> {
        let PageState {
            peers,
            own,
            sources,
            ..
        } = &mut *self.lock();
        let reads = sources.entry(source.clone()).or_default();
        (reads.failure, reads.paused_until) = (None, None);
        let own = own
            .as_mut()
            .filter(|_| Some(source) == self.settings.own_source().as_ref());
        let Some(stored) = own.or_else(|| peers.stored_mut(source)) else {
            return BTreeSet::new();
        };
        let changed = stored.take_in(scope, raw, began.into_std());
        let place = self.location(source).to_string();
        reads
            .skipped
            .report(&place, stored.skipped(), self.access.gateway.metrics());
        changed
    }

    /// Returns how many instances the pages of all clusters take.
    pub(crate) fn update_gauges(&self) -> usize {
        let (metrics, state) = (self.access.gateway.metrics(), self.lock());
        metrics.peer_pages_behind_seconds.reset();
        metrics.peer_pages_unreadable.reset();
        let own = self.settings.own_source().filter(|_| state.own.is_some());
        let mut total = state.own.as_ref().map_or(0, |own| own.instances().count());
        for (source, stored, _) in state
            .peers
            .named()
            .filter(|(source, ..)| Some(*source) != own.as_ref())
        {
            let labels = [source.cluster.as_str()];
            let behind = stored.behind_since().min().map(Instant::from_std);
            let behind = behind.map_or(0.0, |since| since.elapsed().as_secs_f64());
            let gauge = metrics.peer_pages_behind_seconds.with_label_values(&labels);
            gauge.set(behind.max(gauge.get()));
            metrics
                .peer_pages_unreadable
                .with_label_values(&labels)
                .add(stored.skipped().len() as i64);
            total += stored.instances().count();
        }
        total
    }
}
