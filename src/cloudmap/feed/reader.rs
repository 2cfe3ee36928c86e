//! Reads every cluster's beacon, once a second.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{error, info, warn};

use crate::cloudmap::access::{Access, Discovered};
use crate::cloudmap::client::{Error, Operation};
use crate::cloudmap::settings::Settings;
use crate::cloudmap::skipped::Skipped;
use crate::model::export::{Claim, Replace, explain_duplicate};
use crate::model::format::beacon::Beacon;
use crate::model::format::{FeedTrust, NamespaceFilter, Tag};
use crate::model::peers::{FeedRead, News, OwnBeacons, Peers};
use crate::model::policy::ClusterTraffic;
use crate::model::{Liveness, Location, PeerStatus, Priority, Source};
use crate::tasks::Backoff;

const PERIOD: Duration = Duration::from_secs(1);
const RETRY: Backoff = Backoff::from_millis(1000, 4000);
/// After this long without a successful read, the feed counts as unavailable.
const UNAVAILABLE_AFTER: Duration = Duration::from_secs(8);
/// Other reads wait no longer than this for the feed's first.
const HEAD_START: Duration = Duration::from_secs(3);
const AFTER_DENIALS: Backoff = Backoff::from_millis(100, 600_000);

type OnBeacons<'a> = &'a (dyn Fn(&[Beacon]) + Sync);

/// The reader of services, as the feed sees it.
pub(crate) trait FeedListener: Sync {
    fn on_news(&self, news: Vec<News>);
    fn on_claim_changed(&self);
    /// When a service was first read successfully.
    fn first_success(&self) -> Option<Instant>;
}

pub(crate) struct FeedReader {
    access: Arc<Access>,
    settings: Arc<Settings>,
    location: Location,
    claim: watch::Sender<Claim>,
    /// `None` until a read has succeeded.
    own: watch::Sender<Option<OwnBeacons>>,
    state: Mutex<State>,
}

struct State {
    peers: Peers,
    /// Since when this cluster has used its id, in Unix milliseconds.
    claimed: Option<u64>,
    /// Why the feed cannot be used.
    unavailable: Option<String>,
    skipped: Skipped,
}

impl FeedReader {
    pub(crate) fn new(access: Arc<Access>, settings: Arc<Settings>) -> Self {
        Self {
            location: access.layout.feed(&settings.identity.clusterset),
            claim: watch::Sender::new(if settings.change_feed {
                Claim::Unknown
            } else {
                Claim::Ours
            }),
            own: watch::Sender::new(None),
            state: Mutex::new(State {
                peers: Peers::new(settings.cluster_ttl),
                claimed: None,
                unavailable: None,
                skipped: Skipped::default(),
            }),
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

    pub(crate) fn watch_claim(&self) -> watch::Receiver<Claim> {
        self.claim.subscribe()
    }

    /// Claims the id as of `now`, unless this cluster has before. Returns the time of its claim.
    pub(crate) fn claim_id(&self, now: u64) -> u64 {
        let mut state = self.state.lock();
        // A clock that is behind must not make this claim older than those that are there.
        let others = state
            .peers
            .older_claims(&self.settings.identity.source(), None);
        let earliest = others
            .iter()
            .map(|peer| peer.beacon.claimed.saturating_add(1));
        let now = earliest.fold(now, u64::max);
        *state.claimed.get_or_insert(now)
    }

    /// This cluster's instances in the last read.
    pub(crate) fn own_beacons(&self) -> OwnBeacons {
        self.own.borrow().clone().unwrap_or_default()
    }

    /// Where this cluster's beacon says that it exports into services that others created.
    pub(crate) fn own_joined(&self) -> NamespaceFilter {
        let own = self.own.borrow();
        let latest = own.as_ref().and_then(|own| own.latest.as_ref());
        latest.map(|(_, beacon)| beacon.joined).unwrap_or_default()
    }

    /// The drain and the weight in this cluster's beacon.
    pub(crate) fn own_traffic(&self) -> Option<ClusterTraffic> {
        Some(self.own.borrow().as_ref()?.latest.as_ref()?.1.traffic())
    }

    pub(crate) async fn first_read(&self) {
        let _ = self.own.subscribe().wait_for(Option::is_some).await;
    }

    /// Waits briefly for the first read, which tells the reader of services what to expect.
    pub(crate) async fn head_start(&self) {
        let mut claim = self.watch_claim();
        let _ = timeout(HEAD_START, claim.wait_for(|claim| *claim != Claim::Unknown)).await;
    }

    /// Why the feed cannot be used.
    pub(crate) fn unavailable(&self) -> Option<String> {
        self.state.lock().unavailable.clone()
    }

    pub(crate) fn has_beacon(&self, source: &Source) -> bool {
        self.state.lock().peers.get(source).is_some()
    }

    pub(crate) fn has_current_beacon(&self, source: &Source) -> bool {
        let peers = &self.state.lock().peers;
        peers
            .get(source)
            .is_some_and(|peer| !peers.is_overdue(peer))
    }

    /// Whether some cluster's beacon says that the Cloud Map namespace is full.
    pub(crate) fn is_full(&self, namespace: Tag) -> bool {
        self.state.lock().peers.is_full(namespace)
    }

    pub(crate) fn cluster_count(&self) -> usize {
        self.state.lock().peers.iter().count()
    }

    /// For a service that was last read at `read`.
    pub(crate) fn status(&self, source: &Source, read: Instant) -> Option<PeerStatus> {
        let state = self.state.lock();
        Some(state.peers.get(source)?.status_as_of(read.into_std()))
    }

    pub(crate) fn trust(&self, source: &Source) -> FeedTrust {
        self.state
            .lock()
            .peers
            .trust(source, Instant::now().into_std())
    }

    /// When a read last showed an older beacon than an earlier read had.
    pub(crate) fn went_backwards(&self) -> Option<Instant> {
        self.state
            .lock()
            .peers
            .went_backwards()
            .map(Instant::from_std)
    }

    pub(crate) fn update_gauges(&self) {
        let metrics = self.access.gateway.metrics();
        metrics.peer_beacon_age_seconds.reset();
        metrics.peer_stale.reset();
        metrics.peer_drained.reset();
        metrics.peer_blind.reset();
        metrics.peer_weight.reset();
        let (own, state) = (self.settings.own_source(), self.state.lock());
        let mut peers = Vec::from_iter(
            state
                .peers
                .iter()
                .filter(|(source, _)| Some(*source) != own.as_ref()),
        );
        // Of two clusters with one id, the one that has been silent for longer sets the gauges.
        peers.sort_by_key(|(_, peer)| std::cmp::Reverse(peer.moved_at));
        for (source, peer) in peers {
            let labels = [source.cluster.as_str()];
            let age = Instant::from_std(peer.moved_at).elapsed().as_secs_f64();
            metrics
                .peer_beacon_age_seconds
                .with_label_values(&labels)
                .set(age);
            metrics
                .peer_stale
                .with_label_values(&labels)
                .set(peer.stale_since.is_some().into());
            metrics
                .peer_drained
                .with_label_values(&labels)
                .set(peer.beacon.drained.into());
            metrics
                .peer_blind
                .with_label_values(&labels)
                .set(peer.beacon.blind.into());
            let weight = peer
                .beacon
                .weight
                .map_or(0, |weight| weight.percent().into());
            metrics.peer_weight.with_label_values(&labels).set(weight);
        }
    }

    /// Runs until dropped. `on_beacons` is called with each read, also while the feed is off.
    pub(crate) async fn run(&self, listener: &impl FeedListener, on_beacons: OnBeacons<'_>) {
        self.access.namespaces.first_listed().await;
        if !self.settings.change_feed {
            return self.poll_beacons(on_beacons).await;
        }
        let (mut failures, mut last_success) = (0, Instant::now());
        loop {
            let gateway = &self.access.gateway;
            let permit = gateway
                .admit(Operation::DiscoverInstances, Priority::Feed)
                .await;
            let began = Instant::now();
            match self
                .access
                .discover_once(&self.location, None, permit)
                .await
            {
                Ok(discovered) => {
                    (failures, last_success) = (0, Instant::now());
                    self.take_in(&discovered, listener, on_beacons);
                }
                Err(error) => {
                    failures += 1;
                    if !error.is_transient() || last_success.elapsed() >= UNAVAILABLE_AFTER {
                        self.mark_unavailable(&error, listener);
                    }
                }
            }
            sleep_until(began + PERIOD.max(RETRY.after(failures))).await;
        }
    }

    /// Without the feed, beacons still lead to their clusters' pages.
    async fn poll_beacons(&self, on_beacons: OnBeacons<'_>) {
        let mut denials = 0;
        loop {
            match self.access.discover(&self.location, Priority::Feed).await {
                Ok(found) => {
                    denials = 0;
                    on_beacons(
                        &FeedRead::decode(&found.instances, &self.settings.identity).beacons,
                    );
                }
                // The feed may be off because this role is not allowed to read it.
                Err(error) => denials += u32::from(error.is_permission_denied()),
            }
            sleep(
                self.settings
                    .poll_interval
                    .max(AFTER_DENIALS.after(denials)),
            )
            .await;
        }
    }

    fn mark_unavailable(&self, error: &Error, listener: &impl FeedListener) {
        self.state.lock().unavailable = Some(error.to_string());
        // Exports wait for the feed, unless it is the only thing in Cloud Map that cannot be read.
        let others_work = listener
            .first_success()
            .is_some_and(|first| first.elapsed() >= UNAVAILABLE_AFTER);
        if others_work && self.claim() == Claim::Unknown {
            self.set_claim(Claim::Ours, listener);
        }
    }

    fn take_in(
        &self,
        discovered: &Discovered,
        listener: &impl FeedListener,
        on_beacons: OnBeacons,
    ) {
        let identity = &self.settings.identity;
        let FeedRead {
            own,
            beacons,
            skipped,
        } = FeedRead::decode(&discovered.instances, identity);
        let mut state = self.state.lock();
        state.skipped.report(
            &self.location.to_string(),
            skipped,
            self.access.gateway.metrics(),
        );
        state.unavailable = discovered.namespace_missing.then(|| {
            format!(
                "The feed's Cloud Map namespace \"{}\" does not exist",
                self.location.namespace
            )
        });
        let stored_claim = own.latest.iter().map(|(_, beacon)| beacon.claimed);
        state.claimed = stored_claim.chain(state.claimed).min();
        let news = state
            .peers
            .observe(beacons.clone(), Instant::now().into_std());
        let replaced_before = own
            .latest
            .as_ref()
            .is_some_and(|(_, beacon)| beacon.replaces);
        let replace = if !self.settings.replace_silent_cluster {
            Replace::Never
        } else if replaced_before || self.claim() == Claim::Replacing {
            Replace::UntilLive
        } else {
            Replace::OnceStale
        };
        let claim = Claim::judge(
            &state.peers,
            self.settings.own_source().as_ref(),
            state.claimed,
            replace,
        );
        for item in &news {
            if let News::Status(source) = item
                && *source != identity.source()
                && let Some(peer) = state.peers.get(source)
            {
                log_status(source, peer.status(), peer.beacon.blind);
            }
        }
        drop(state);
        listener.on_news(news);
        on_beacons(&beacons);
        self.own.send_replace(Some(own));
        self.set_claim(claim, listener);
    }

    fn set_claim(&self, claim: Claim, listener: &impl FeedListener) {
        if self.claim() == claim {
            return;
        }
        if let Claim::Lost(uid) = &claim {
            error!(
                "{}",
                explain_duplicate(&self.settings.identity.cluster, uid)
            );
        }
        if claim == Claim::Replacing {
            let id = &self.settings.identity.cluster;
            warn!(
                "exporting in place of a stale cluster with the same id. If that is gone for good, run `cloudmap-mcs prune --cluster {id}`"
            );
        }
        let duplicate = &self.access.gateway.metrics().duplicate_cluster_id;
        duplicate.set(matches!(claim, Claim::Lost(_)).into());
        self.claim.send_replace(claim);
        listener.on_claim_changed();
    }
}

fn log_status(source: &Source, status: PeerStatus, blind: bool) {
    let peer = source.cluster.as_str();
    match status.liveness {
        Liveness::Stale => warn!(
            peer,
            "a cluster is stale: its beacon has not moved for --cluster-ttl"
        ),
        Liveness::Live if blind => warn!(
            peer,
            "a cluster cannot see its API server. It keeps its traffic, but its endpoints may be out of date"
        ),
        Liveness::Live => info!(peer, drained = status.drained, "a cluster is live"),
        Liveness::Unproven => {}
    }
}
