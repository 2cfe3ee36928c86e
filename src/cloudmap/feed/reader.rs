//! Reads every cluster's beacon, once a second.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{error, warn};

use super::table::PeerTable;
use crate::cloudmap::access::{Access, Discovered};
use crate::cloudmap::client::{Error, Operation};
use crate::cloudmap::settings::Settings;
use crate::cloudmap::skipped::Skipped;
use crate::model::export::{Claim, Replace, explain_duplicate};
use crate::model::format::NamespaceFilter;
use crate::model::format::beacon::Beacon;
use crate::model::peers::{Changes, FeedRead, OwnBeacons};
use crate::model::policy::ClusterTraffic;
use crate::model::{Location, Priority};
use crate::tasks::{Backoff, Watched};

const RETRY: Backoff = Backoff::from_millis(1000, 4000);
/// After this long without a successful read, the feed counts as unavailable.
const UNAVAILABLE_AFTER: Duration = Duration::from_secs(8);
/// At the start, other reads wait no longer than this for the feed, nor views for the pages that it names.
pub(crate) const HEAD_START: Duration = Duration::from_secs(3);
const AFTER_DENIALS: Backoff = Backoff::from_millis(100, 600_000);

pub(crate) trait FeedListener: Sync {
    /// Called after each attempt to read the feed.
    fn on_read(&self, changes: Changes);
    fn on_claim_changed(&self);
    /// When a service was first read successfully.
    fn first_success(&self) -> Option<Instant>;
}

pub(crate) struct FeedReader {
    access: Arc<Access>,
    settings: Arc<Settings>,
    peers: Arc<PeerTable>,
    location: Location,
    claim: Watched<Claim>,
    /// `None` until a read has succeeded.
    own: Watched<Option<OwnBeacons>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Since when this cluster has used its id, in Unix milliseconds.
    claimed: Option<u64>,
    /// Why the feed cannot be used.
    unavailable: Option<String>,
    skipped: Skipped,
}

impl FeedReader {
    pub(crate) fn new(access: Arc<Access>, settings: Arc<Settings>, peers: Arc<PeerTable>) -> Self {
        Self {
            location: access.layout.feed(&settings.identity.clusterset),
            claim: Watched::new(if settings.change_feed {
                Claim::Unknown
            } else {
                Claim::Ours
            }),
            own: Watched::new(None),
            state: Mutex::default(),
            peers,
            access,
            settings,
        }
    }

    pub(crate) fn location(&self) -> &Location {
        &self.location
    }

    pub(crate) fn claim(&self) -> Claim {
        self.claim.borrow().clone()
    }

    pub(crate) fn claim_changed(&self) -> impl Future<Output = ()> {
        self.claim.changed()
    }

    /// Claims the id as of `now`, unless this cluster has before. Returns the time of its claim.
    pub(crate) fn claim_id(&self, now: u64) -> u64 {
        // A clock that is behind must not make this claim older than those that are there.
        let earliest = (self.peers.last_rival_claim()).map_or(0, |last| last.saturating_add(1));
        *self.state.lock().claimed.get_or_insert(now.max(earliest))
    }

    /// This cluster's instances in the last read.
    pub(crate) fn own_beacons(&self) -> OwnBeacons {
        self.own.borrow().clone().unwrap_or_default()
    }

    /// Where this cluster's beacon says that it exports into services that others created.
    pub(crate) fn own_joined(&self) -> NamespaceFilter {
        self.of_own_beacon(|beacon| beacon.joined)
            .unwrap_or_default()
    }

    /// Whether this cluster's beacon makes its pages count.
    pub(crate) fn names_own_pages(&self) -> bool {
        (self.of_own_beacon(|beacon| beacon.complete_pages().is_some())).unwrap_or(false)
    }

    fn of_own_beacon<T>(&self, part: impl FnOnce(&Beacon) -> T) -> Option<T> {
        Some(part(&self.own.borrow().as_ref()?.latest.as_ref()?.1))
    }

    /// The drain and the weight in this cluster's beacon.
    pub(crate) fn own_traffic(&self) -> Option<ClusterTraffic> {
        self.of_own_beacon(Beacon::traffic)
    }

    pub(crate) async fn first_read(&self) {
        self.own.wait_for(Option::is_some).await;
    }

    /// Waits briefly for the first read, which tells whose instances count.
    pub(crate) async fn head_start(&self) {
        let _ = timeout(HEAD_START, self.first_read()).await;
    }

    /// Why the feed cannot be used.
    pub(crate) fn unavailable(&self) -> Option<String> {
        self.state.lock().unavailable.clone()
    }

    /// Runs until dropped.
    pub(crate) async fn run(&self, listener: &impl FeedListener) {
        self.access.namespaces.first_listed().await;
        let (mut failures, mut last_success) = (0, Instant::now());
        loop {
            let permit = (self.access.gateway).admit(Operation::DiscoverInstances, Priority::Feed);
            let (permit, began) = (permit.await, Instant::now());
            let mut pause = self.settings.feed_interval();
            let read = self.access.discover_once(&self.location, None, permit);
            match read.await {
                Ok(discovered) => {
                    (failures, last_success) = (0, Instant::now());
                    self.take_in(&discovered, listener);
                }
                Err(error) => {
                    failures += 1;
                    // The feed may be off because this role is not allowed to read it.
                    pause = match !self.settings.change_feed && error.is_permission_denied() {
                        true => pause.max(AFTER_DENIALS.after(failures)),
                        false => RETRY.after(failures),
                    };
                    if !error.is_transient() || last_success.elapsed() >= UNAVAILABLE_AFTER {
                        self.mark_unavailable(&error, listener);
                    }
                }
            }
            sleep_until(began + pause).await;
        }
    }

    fn mark_unavailable(&self, error: &Error, listener: &impl FeedListener) {
        self.state.lock().unavailable = Some(error.to_string());
        listener.on_read(self.peers.observe_outage());
        // Exports wait for the feed, unless it is the only thing in Cloud Map that cannot be read.
        let others_work = listener
            .first_success()
            .is_some_and(|first| first.elapsed() >= UNAVAILABLE_AFTER);
        if others_work && self.claim() == Claim::Unknown {
            self.set_claim(Claim::Ours, listener);
        }
    }

    fn take_in(&self, discovered: &Discovered, listener: &impl FeedListener) {
        let (location, metrics) = (&self.location, self.access.metrics());
        let read = FeedRead::decode(&discovered.instances, &self.settings.identity);
        let latest = read.own.latest.as_ref().map(|(_, beacon)| beacon);
        let mut state = self.state.lock();
        (state.skipped).report(&location.to_string(), read.skipped, metrics);
        state.unavailable = discovered.namespace_missing.then(|| {
            let namespace = &location.namespace;
            format!("The feed's Cloud Map namespace \"{namespace}\" does not exist")
        });
        let stored_claim = latest.iter().map(|beacon| beacon.claimed);
        state.claimed = stored_claim.chain(state.claimed).min();
        let claimed = state.claimed;
        drop(state);
        let changes = self.peers.observe(&read.beacons);
        let replaced_before = latest.is_some_and(|beacon| beacon.replaces);
        let replace = if !self.settings.replace_silent_cluster {
            Replace::Never
        } else if replaced_before || self.claim() == Claim::Replacing {
            Replace::UntilLive
        } else {
            Replace::OnceStale
        };
        self.own.set(Some(read.own));
        if self.settings.change_feed {
            self.set_claim(self.peers.judge_claim(claimed, replace), listener);
        }
        listener.on_read(changes);
    }

    fn set_claim(&self, claim: Claim, listener: &impl FeedListener) {
        if self.claim() == claim {
            return;
        }
        let id = &self.settings.identity.cluster;
        if let Claim::Lost(uid) = &claim {
            error!("{}", explain_duplicate(id, uid));
        }
        if claim == Claim::Replacing {
            warn!(
                "exporting in place of a stale cluster with the same id. If that is gone for good, run `cloudmap-mcs prune --cluster {id} --yes`"
            );
        }
        let metrics = self.access.metrics();
        (metrics.duplicate_cluster_id).set(matches!(claim, Claim::Lost(_)).into());
        (metrics.replacing_cluster).set((claim == Claim::Replacing).into());
        self.claim.set(claim);
        listener.on_claim_changed();
    }
}
