//! The table of peers, as the tasks share it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::cloudmap::access::Access;
use crate::cloudmap::settings::Settings;
use crate::cloudmap::skipped::Skipped;
use crate::model::export::{Claim, Replace};
use crate::model::format::beacon::Beacon;
use crate::model::format::pages::Scope;
use crate::model::format::{KnownInstances, RawInstance};
use crate::model::peers::{Changes, Peer, Peers, PollReason};
use crate::model::view::View;
use crate::model::{ClusterId, Liveness, ServiceKey, Source};

/// A peer, what its beacon calls for and since when, and what to poll if its beacon is silent.
type PageReads = (Source, Vec<(Scope, std::time::Instant)>, Option<Scope>);

pub(crate) struct PeerTable {
    access: Arc<Access>,
    settings: Arc<Settings>,
    peers: Mutex<Peers>,
    skipped_pages: Mutex<BTreeMap<Source, Skipped>>,
    /// By the imports' slices, which remember the previous leader's verdict.
    imported_as_stale: Mutex<BTreeSet<ClusterId>>,
}

impl PeerTable {
    pub(crate) fn new(access: Arc<Access>, settings: Arc<Settings>) -> Self {
        let peers = Peers::new(
            settings.own_source(),
            settings.cluster_ttl,
            settings.feed_interval(),
        );
        Self {
            access,
            settings,
            peers: Mutex::new(peers),
            skipped_pages: Mutex::default(),
            imported_as_stale: Mutex::default(),
        }
    }

    pub(super) fn observe(&self, beacons: &[Beacon]) -> Changes {
        let (clock, mut peers) = (self.settings.stamp_clock.now_millis(), self.peers.lock());
        let changes = peers.observe(beacons, Instant::now().into_std(), clock);
        let others =
            (changes.peers.iter()).filter(|source| **source != self.settings.identity.source());
        others
            .filter_map(|source| peers.get(source))
            .for_each(log_status);
        changes
    }

    pub(super) fn observe_outage(&self) -> Changes {
        self.peers.lock().observe_outage()
    }

    /// This cluster has used its id since `claimed`.
    pub(super) fn judge_claim(&self, claimed: Option<u64>, replace: Replace) -> Claim {
        let own = self.settings.own_source();
        Claim::judge(&self.peers.lock(), own.as_ref(), claimed, replace)
    }

    /// The newest of the other clusters' claims to this cluster's id.
    pub(super) fn last_rival_claim(&self) -> Option<u64> {
        let peers = self.peers.lock();
        let rivals = peers.older_claims(&self.settings.identity.source(), None);
        rivals.iter().map(|peer| peer.beacon.claimed).max()
    }

    /// When the feed was last read.
    pub(crate) fn last_read(&self) -> Option<std::time::Instant> {
        self.peers.lock().last_read()
    }

    pub(crate) fn last_stale(&self) -> Option<std::time::Instant> {
        self.peers.lock().last_stale()
    }

    pub(crate) fn cluster_count(&self) -> usize {
        self.peers.lock().iter().count()
    }

    pub(crate) fn clusters(&self) -> BTreeSet<ClusterId> {
        let peers = self.peers.lock();
        peers
            .iter()
            .map(|(source, _)| source.cluster.clone())
            .collect()
    }

    pub(crate) fn set_imported_as_stale(&self, clusters: BTreeSet<ClusterId>) {
        *self.imported_as_stale.lock() = clusters;
    }

    pub(crate) fn has_beacon(&self, source: &Source) -> bool {
        self.peers.lock().get(source).is_some()
    }

    /// The newest that was ever read.
    pub(crate) fn newest_beacon(&self, source: &Source) -> Option<Beacon> {
        Some(self.peers.lock().row(source)?.beacon.clone())
    }

    pub(crate) fn is_polled(&self, source: &Source) -> bool {
        self.peers.lock().why_polled(source).is_some()
    }

    /// Why instances must be polled. `with_instances` have some in a service of interest.
    pub(crate) fn polling<'a>(
        &self,
        with_instances: impl IntoIterator<Item = &'a Source>,
    ) -> Option<(PollReason, String)> {
        self.peers.lock().polling(with_instances)
    }

    pub(crate) fn resolve(
        &self,
        key: &ServiceKey,
        instances: Option<&KnownInstances>,
        times: (std::time::Instant, std::time::Instant),
    ) -> View {
        self.peers.lock().resolve(key, instances, times)
    }

    /// Whether any peer's pages have the service.
    pub(crate) fn has_service(&self, key: &ServiceKey) -> bool {
        let now = Instant::now().into_std();
        !self.resolve(key, None, (now, now)).shares.is_empty()
    }

    /// The services in any peer's pages.
    pub(crate) fn services(&self) -> Vec<ServiceKey> {
        self.peers.lock().services().collect()
    }

    /// Whether the feed has been read, and the pages that it names.
    pub(crate) fn has_read_pages(&self) -> bool {
        let peers = self.peers.lock();
        peers.last_read().is_some() && peers.followed().all(|(_, stored, _)| stored.is_read())
    }

    pub(crate) fn page_reads(&self) -> Vec<PageReads> {
        let peers = self.peers.lock();
        let reads = peers.followed().map(|(source, stored, is_silent)| {
            let polled = is_silent.then(|| stored.least_recent());
            (source.clone(), stored.reads_of(stored.outdated()), polled)
        });
        reads.collect()
    }

    /// Returns the services that have changed.
    pub(crate) fn take_in_pages(
        &self,
        (source, scope): (&Source, Scope),
        raw: &[RawInstance],
        began: Instant,
    ) -> BTreeSet<ServiceKey> {
        let (settings, mut peers) = (&self.settings, self.peers.lock());
        let changed =
            peers.take_in_pages((source, scope), raw, began.into_std(), &settings.in_scope);
        if let Some(stored) = peers.row(source).and_then(Peer::pages) {
            let place = (self.access.layout).pages(&settings.identity.clusterset, source);
            let mut skipped = self.skipped_pages.lock();
            let skipped = skipped.entry(source.clone()).or_default();
            skipped.report(&place.to_string(), stored.skipped(), self.access.metrics());
        }
        changed
    }

    pub(crate) fn deny_pages(&self, source: &Source) {
        self.peers.lock().deny_pages(source);
    }

    /// Returns the services of the namespace that the pages had been decoded without.
    pub(crate) fn add_namespace(&self, name: &str) -> Vec<ServiceKey> {
        self.peers
            .lock()
            .add_namespace(name, &self.settings.in_scope)
    }

    /// How many instances the beacons and the other clusters' pages take.
    pub(crate) fn instance_count(&self) -> usize {
        let peers = self.peers.lock();
        let pages = peers
            .followed()
            .flat_map(|(_, stored, _)| stored.instances());
        pages.count() + peers.iter().count()
    }

    pub(crate) fn update_gauges(&self) {
        let metrics = self.access.metrics();
        let flags = [
            &metrics.peer_stale,
            &metrics.peer_drained,
            &metrics.peer_blind,
            &metrics.peer_weight,
        ];
        flags.iter().for_each(|gauge| gauge.reset());
        metrics.peer_beacon_age_seconds.reset();
        metrics.peer_pages_behind_seconds.reset();
        metrics.peer_pages_unreadable.reset();
        let age = |time: std::time::Instant| Instant::from_std(time).elapsed().as_secs_f64();
        let (own, peers) = (self.settings.own_source(), self.peers.lock());
        let mut others = Vec::from_iter(peers.iter());
        others.retain(|(source, _)| Some(*source) != own.as_ref());
        // Of two clusters with one id, the one that has been silent for longer sets the gauges.
        others.sort_by_key(|(_, peer)| std::cmp::Reverse(peer.moved_at));
        for (source, peer) in others {
            let (labels, beacon) = ([source.cluster.as_str()], &peer.beacon);
            let values = [
                peer.stale_since.is_some().into(),
                beacon.drained.into(),
                beacon.blind.into(),
                beacon.weight.map_or(0, |weight| weight.percent().into()),
            ];
            for (gauge, value) in flags.iter().zip(values) {
                gauge.with_label_values(&labels).set(value);
            }
            (metrics.peer_beacon_age_seconds.with_label_values(&labels)).set(age(peer.moved_at));
        }
        for cluster in self.imported_as_stale.lock().iter() {
            metrics
                .peer_stale
                .with_label_values(&[cluster.as_str()])
                .set(1);
        }
        for (source, stored, _) in peers.followed() {
            let labels = [source.cluster.as_str()];
            let behind = metrics.peer_pages_behind_seconds.with_label_values(&labels);
            behind.set(stored.behind_since().map(age).fold(behind.get(), f64::max));
            let unreadable = metrics.peer_pages_unreadable.with_label_values(&labels);
            unreadable.add(stored.skipped().len() as i64);
        }
    }
}

fn log_status(of: &Peer) {
    let (peer, drained) = (of.beacon.cluster.as_str(), of.beacon.drained);
    match of.status().liveness {
        Liveness::Stale => warn!(
            peer,
            "a cluster is stale: its beacon has not moved for --cluster-ttl"
        ),
        _ if of.status().silent => info!(peer, "a cluster is silent: its heartbeat is overdue"),
        Liveness::Live if of.beacon.blind => warn!(
            peer,
            "a cluster cannot see its API server. It keeps its traffic, but its endpoints may be out of date"
        ),
        Liveness::Live => info!(peer, drained, "a cluster is live"),
        Liveness::Unproven => {}
    }
}
