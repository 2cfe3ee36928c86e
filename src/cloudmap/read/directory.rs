//! Every service that is known, what reads have shown of it, and when to read it next.

mod reading;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::cloudmap::client::REPORT_FAILURE_AFTER;
use crate::cloudmap::{Access, Error, Operation, Settings};
use crate::model::format::attributes::Flaw;
use crate::model::format::instances::settle::{Settled, Share};
use crate::model::peers::{Liveness, News, PeerStatus, Peers};
use crate::model::view::{ShareView, View};
use crate::model::{MAX_LAG, Priority, ServiceKey, Source};
use crate::tasks::Queue;

const PRIORITIES: [Priority; 4] = [
    Priority::Urgent,
    Priority::Change,
    Priority::First,
    Priority::Background,
];
/// How long one read that was out of order makes all reads suspect.
const WARINESS: Duration = Duration::from_secs(1800);

pub type Listener = Box<dyn Fn(&ServiceKey) + Send + Sync>;

pub struct Directory {
    access: Arc<Access>,
    settings: Arc<Settings>,
    /// Concurrent misses share one call, since the queue holds each key once.
    views: Cache<ServiceKey, Arc<View>>,
    reads: Arc<Queue<ServiceKey, { PRIORITIES.len() }>>,
    pub state: Mutex<State>,
    pub listeners: Mutex<Vec<Listener>>,
    /// Reading waits for the feed's first answer, which tells what to expect.
    pub open: watch::Sender<bool>,
}

pub struct State {
    pub services: BTreeMap<ServiceKey, Tracked>,
    pub peers: Peers,
    pub first_success: Option<Instant>,
    out_of_order: Option<Instant>,
}

pub struct Tracked {
    pub settled: Settled,
    /// When a listing, the feed or a local object last named it.
    pub named: Instant,
    pub known_since: Instant,
    pub last_attempt: Option<Instant>,
    /// When the first and the last successful read began.
    pub read: Option<(Instant, Instant)>,
    /// The sweep takes it first from this time on.
    pub recheck: Option<Instant>,
    pub total: usize,
    pub empty_since: Option<Instant>,
    pub namespace_missing: bool,
    /// Present while this cluster is writing to it.
    pub writer: Option<Box<Writer>>,
    failing: Option<Box<Failing>>,
    skipped: Vec<(String, Flaw)>,
}

pub struct Writer {
    pub wake: Arc<Notify>,
    pub removing: BTreeSet<Arc<str>>,
}

struct Failing {
    since: Instant,
    count: u32,
    error: Error,
}

impl State {
    pub fn track(&mut self, key: &ServiceKey) -> &mut Tracked {
        let now = Instant::now();
        let tracked = self.services.entry(key.clone()).or_insert_with(|| Tracked {
            settled: Settled::default(),
            named: now,
            known_since: now,
            last_attempt: None,
            read: None,
            recheck: None,
            total: 0,
            empty_since: None,
            namespace_missing: false,
            writer: None,
            failing: None,
            skipped: Vec::new(),
        });
        tracked.named = now;
        tracked
    }

    pub fn is_wary(&self) -> bool {
        let in_the_feed = self.peers.went_backwards().map(Instant::from_std);
        self.out_of_order
            .max(in_the_feed)
            .is_some_and(|at| at.elapsed() < WARINESS)
    }
}

impl Tracked {
    pub fn is_failing(&self) -> bool {
        self.failing.is_some()
    }
}

/// When to ask again about something that has been open for `age`.
pub fn patience(age: Duration) -> Duration {
    (age / 3).clamp(Duration::from_millis(300), Duration::from_secs(8))
}

impl Directory {
    pub fn new(access: Arc<Access>, settings: Arc<Settings>) -> Self {
        let peers = Peers::new(settings.cluster_ttl, Instant::now().into_std());
        Self {
            access,
            settings,
            views: Cache::builder().build(),
            reads: Queue::new(),
            state: Mutex::new(State {
                services: BTreeMap::new(),
                peers,
                first_success: None,
                out_of_order: None,
            }),
            listeners: Mutex::default(),
            open: watch::Sender::new(false),
        }
    }

    /// On a miss the service is read, and listeners hear of it.
    pub fn view(&self, key: &ServiceKey) -> Option<Arc<View>> {
        let view = self.views.get(key);
        let result = if view.is_some() { "hit" } else { "miss" };
        self.access
            .gateway
            .metrics()
            .cache_requests_total
            .with_label_values(&["instances", result])
            .inc();
        if view.is_none() {
            self.learn(key);
        }
        view
    }

    pub fn learn(&self, key: &ServiceKey) {
        if self.state.lock().track(key).last_attempt.is_none() {
            self.read_at(key, Priority::First, Instant::now());
        }
    }

    pub fn read_at(&self, key: &ServiceKey, priority: Priority, at: Instant) {
        self.reads.schedule(key, priority as usize, at);
    }

    pub fn backlog(&self) -> usize {
        self.reads.depth()
    }

    pub fn forget(&self, state: &mut State, key: &ServiceKey) {
        state.services.remove(key);
        self.views.invalidate(key);
    }

    /// Why the service cannot be read, once that has lasted.
    pub fn trouble(&self, key: &ServiceKey) -> Option<Error> {
        let own = self.state.lock().services.get(key).and_then(|tracked| {
            let failing = tracked.failing.as_ref()?;
            (!failing.error.is_transient() || failing.since.elapsed() >= REPORT_FAILURE_AFTER)
                .then(|| failing.error.clone())
        });
        let needed = if self.access.namespaces.listed().is_some() {
            Operation::DiscoverInstances
        } else {
            Operation::ListNamespaces
        };
        own.or_else(|| self.access.gateway.lasting_outage(needed))
    }

    pub fn notify(&self, key: &ServiceKey) {
        self.listeners
            .lock()
            .iter()
            .for_each(|listener| listener(key));
    }

    pub fn keys(&self) -> Vec<ServiceKey> {
        self.state.lock().services.keys().cloned().collect()
    }

    /// Takes in the feed's news, and returns whether changes may have been missed.
    pub fn hear(&self, news: Vec<News>) -> bool {
        let (now, own) = (Instant::now(), self.settings.own_source());
        let (mut gap, mut changed) = (false, Vec::new());
        let mut guard = self.state.lock();
        let state = &mut *guard;
        for item in news {
            match item {
                News::Change(source, key, _) if Some(&source) == own.as_ref() => {
                    // An earlier leader's last writes may not show in our first read.
                    if let Some(tracked) = state
                        .services
                        .get_mut(&key)
                        .filter(|tracked| tracked.read.is_none())
                    {
                        tracked.recheck = Some(now + MAX_LAG);
                    }
                }
                News::Gap(source) | News::PeerStatus(source) if Some(&source) == own.as_ref() => {}
                News::Change(source, key, announcement) => {
                    state
                        .track(&key)
                        .settled
                        .announce(&source, announcement, now.into_std());
                    self.read_at(&key, Priority::Change, now);
                }
                News::Gap(source) => {
                    gap = true;
                    state
                        .services
                        .values_mut()
                        .for_each(|tracked| tracked.settled.forget_announcement(&source));
                }
                News::PeerStatus(source) => {
                    let stale = state
                        .peers
                        .get(&source)
                        .is_some_and(|peer| peer.stale_since.is_some());
                    for (key, tracked) in &state.services {
                        if tracked
                            .settled
                            .shares
                            .iter()
                            .any(|share| share.source == source)
                        {
                            if stale {
                                self.read_at(key, Priority::First, now);
                            }
                            changed
                                .extend(self.show(key, tracked, &state.peers).then(|| key.clone()));
                        }
                    }
                }
            }
        }
        drop(guard);
        changed.iter().for_each(|key| self.notify(key));
        gap
    }

    /// Publishes the view, and returns whether any source's standing has changed.
    fn show(&self, key: &ServiceKey, tracked: &Tracked, peers: &Peers) -> bool {
        let Some((first_read, last_read)) = tracked.read else {
            return false;
        };
        let standing = |source: &Source| {
            let peer = peers.get(source)?;
            // It may have gone back to the AWS controller, which only a new read can tell.
            let unread = peer
                .stale_since
                .is_some_and(|since| since > last_read.into_std());
            Some(if unread {
                PeerStatus {
                    liveness: Liveness::Unproven,
                    ..peer.standing()
                }
            } else {
                peer.standing()
            })
        };
        let share = |share: &Share| ShareView {
            source: share.source.clone(),
            instances: share.instances().cloned().collect(),
            horizon: share.horizon,
            has_shrunk: share.has_shrunk(),
            standing: standing(&share.source),
        };
        let view = View {
            shares: tracked.settled.shares.iter().map(share).collect(),
            total: tracked.total,
            expecting: tracked.settled.shares.iter().any(Share::is_expected),
            namespace_missing: tracked.namespace_missing,
            first_read: first_read.into_std(),
            last_read: last_read.into_std(),
        };
        let standings = |view: &View| {
            view.shares
                .iter()
                .map(|share| share.standing)
                .collect::<Vec<_>>()
        };
        let changed = self
            .views
            .get(key)
            .is_none_or(|old| standings(&old) != standings(&view));
        self.views.insert(key.clone(), Arc::new(view));
        changed
    }
}
