//! Which format counts for each cluster, and what its pages add to a service's view.
//!
//! The newest beacon that was ever read decides, however old the last read is. Only a cluster that
//! is missing from the feed is timed, on a clock that runs while the feed can be read.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::model::format::beacon::Beacon;
use crate::model::format::pages::{Found, StoredPages};
use crate::model::view::{PagesOf, View};
use crate::model::{
    ClusterId, EndpointKey, Liveness, PeerStatus, REMOVAL_TIMEOUT, ServiceKey, Share, Source,
    Target,
};

/// Pages whose beacon has been missing for this long are stale.
const STALE_AFTER: Duration = REMOVAL_TIMEOUT;
/// How long pages outlast the last beacon that named them.
pub const PAGES_TIMEOUT: Duration = Duration::from_secs(240);
/// A beacon that is this much later than its interval no longer tells when to read.
const LATE: Duration = Duration::from_secs(10);
/// Pages that have been awaited for this long are more than an ordinary change on its way.
const EXPECTED_AFTER: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(crate) struct PagedPeers {
    peers: BTreeMap<Source, Peer>,
    clock: Duration,
}

#[derive(Debug)]
struct Peer {
    beacon: Beacon,
    /// The clock when a read last had a new beacon, and when one last had any.
    moved: Duration,
    seen: Duration,
    status: Option<PeerStatus>,
    pages: Option<Box<Pages>>,
}

#[derive(Debug, Default)]
struct Pages {
    stored: StoredPages,
    /// The version at which they replaced the cluster's instances: 0 if that was before our time.
    complete: Option<u64>,
    /// The clock when the beacon stopped naming them.
    unnamed: Option<Duration>,
    /// Services that have gone back to instances since.
    moved: BTreeSet<ServiceKey>,
    /// Services whose instances were passed over for the pages, which may lack them.
    hidden: BTreeSet<ServiceKey>,
}

impl PagedPeers {
    /// Takes in one read of the feed, `elapsed` after the last. `clock` is in Unix milliseconds.
    /// Returns the services whose views have changed.
    pub(crate) fn observe(
        &mut self,
        beacons: &[Beacon],
        status_of: impl Fn(&Source) -> Option<PeerStatus>,
        elapsed: Duration,
        (now, clock): (Instant, u64),
    ) -> BTreeSet<ServiceKey> {
        let before: BTreeMap<_, _> = self
            .peers
            .iter()
            .map(|(source, peer)| (source.clone(), peer.summary()))
            .collect();
        self.clock += elapsed;
        let mut changed = BTreeSet::new();
        for beacon in beacons {
            changed.extend(self.follow(beacon, now, clock));
        }
        for (source, peer) in &mut self.peers {
            let missing = self.clock - peer.seen;
            peer.status = match status_of(source) {
                _ if missing >= STALE_AFTER => Some(peer.beacon.status(Liveness::Stale)),
                None if !missing.is_zero() => peer.status,
                // An old read does not bring back an old drain.
                status => status.map(|status| peer.beacon.status(status.liveness)),
            };
            let is_over = |pages: &mut Box<Pages>| {
                let unnamed = pages.unnamed.map(|since| self.clock - since);
                unnamed.unwrap_or(missing) >= PAGES_TIMEOUT
            };
            if let Some(gone) = peer.pages.take_if(is_over) {
                changed.extend(gone.services());
                // Of a cluster that has left, an old read must not bring back what it once had.
                let is_empty = gone.stored.cover().services().is_empty();
                peer.pages = (is_empty && gone.unnamed.is_none()).then_some(gone);
            } else if let Some(pages) = &peer.pages
                && before.get(source) != Some(&peer.summary())
            {
                changed.extend(pages.services());
            }
        }
        changed
    }

    fn follow(&mut self, beacon: &Beacon, now: Instant, clock: u64) -> BTreeSet<ServiceKey> {
        let is_first = !self.peers.contains_key(&beacon.source());
        let peer = self.peers.entry(beacon.source()).or_insert_with(|| Peer {
            beacon: beacon.clone(),
            moved: self.clock,
            seen: self.clock,
            status: None,
            pages: None,
        });
        peer.seen = self.clock;
        // A leader whose clock is behind may have replaced a beacon that it never saw.
        let is_later = beacon.position() > peer.beacon.position()
            || beacon.position() != peer.beacon.position()
                && self.clock - peer.moved >= PAGES_TIMEOUT
                && beacon.pages.is_some() == peer.beacon.pages.is_some();
        if is_later {
            (peer.beacon, peer.moved) = (beacon.clone(), self.clock);
        }
        let is_back = beacon.position() == peer.beacon.position() && peer.pages.is_none();
        if !(is_later || is_back) {
            return BTreeSet::new();
        }
        let Some(index) = &beacon.pages else {
            if let Some(pages) = &mut peer.pages {
                pages.unnamed.get_or_insert(self.clock);
            }
            return BTreeSet::new();
        };
        let pages = peer.pages.get_or_insert_default();
        if pages.unnamed.take().is_some() {
            (pages.complete, pages.moved) = (None, BTreeSet::new());
        }
        if index.complete {
            pages
                .complete
                .get_or_insert(if is_first { 0 } else { index.as_of });
        }
        pages.stored.announce(index, now, clock)
    }

    pub(crate) fn stored_mut(&mut self, source: &Source) -> Option<&mut StoredPages> {
        Some(&mut self.peers.get_mut(source)?.pages.as_mut()?.stored)
    }

    /// The clusters whose pages count, and whether each must be polled for want of a moving beacon.
    pub(crate) fn named(&self) -> impl Iterator<Item = (&Source, &StoredPages, bool)> {
        self.peers.iter().filter_map(|(source, peer)| {
            let pages = peer
                .pages
                .as_ref()
                .filter(|pages| pages.unnamed.is_none())?;
            let is_silent =
                peer.seen < self.clock || self.clock - peer.moved > peer.beacon.interval + LATE;
            (self.clock - peer.seen < PAGES_TIMEOUT).then_some((source, &pages.stored, is_silent))
        })
    }

    /// Whether any cluster has pages, or has lately had.
    pub(crate) fn has_pages(&self) -> bool {
        self.peers.values().any(|peer| peer.pages.is_some())
    }

    pub(crate) fn services(&self) -> impl Iterator<Item = ServiceKey> {
        let all = self.peers.values().filter_map(|peer| peer.pages.as_ref());
        all.flat_map(|pages| pages.stored.cover().services())
    }

    pub(crate) fn newest_beacon(&self, source: &Source) -> Option<&Beacon> {
        self.peers.get(source).map(|peer| &peer.beacon)
    }

    /// Whether the feed has lately had a beacon of the source.
    pub(crate) fn has_beacon(&self, source: &Source) -> bool {
        let peer = self.peers.get(source);
        peer.is_some_and(|peer| self.clock - peer.seen < STALE_AFTER)
    }

    /// The clusters whose beacons are those of a release that cannot read pages.
    pub(crate) fn old_releases(&self) -> impl Iterator<Item = &ClusterId> {
        let old = self
            .peers
            .iter()
            .filter(|(source, peer)| !peer.beacon.reads_pages && self.has_beacon(source));
        old.map(|(source, _)| &source.cluster)
    }

    /// Whether the feed has been read for too short a time to say that a cluster has no pages.
    pub(crate) fn is_early(&self) -> bool {
        self.clock < PAGES_TIMEOUT
    }

    /// Turns a view of the service's instances into one of both formats. The writer of
    /// `own` has its pages.
    pub(crate) fn add_to(
        &mut self,
        service: &ServiceKey,
        view: &mut View,
        own: Option<&Source>,
        now: Instant,
    ) {
        view.pages_unknown = self.is_early();
        let are_arriving = view.expecting;
        for (source, peer) in &mut self.peers {
            let Some(pages) = peer.pages.as_mut().filter(|_| Some(source) != own) else {
                continue;
            };
            let since = pages.stored.index().map_or(0, |index| index.since);
            let instances = view.shares.iter().find(|share| share.source == *source);
            // The instances may have shown a removal that older pages lack.
            let since = since.max(instances.and(pages.complete).unwrap_or(0));
            let is_stale = peer
                .status
                .is_some_and(|status| status.liveness == Liveness::Stale);
            let mut found = pages.stored.cover().find(service, since);
            // It may never write the range again, so its older pages are its last word.
            if is_stale && found.known.of_spec() == 0 {
                found = pages.stored.cover().find(service, 0);
            }
            let uses_instances = pages.uses_instances(
                service,
                &found,
                instances,
                peer.seen < self.clock,
                are_arriving,
            );
            view.pages.push(PagesOf {
                cluster: source.cluster.clone(),
                known: found.known.clone(),
                written: (!uses_instances).then(|| found.written.clone()),
                changed: found.changed,
                horizon: pages.stored.horizon(),
                is_final: is_stale
                    || pages.moved.contains(service)
                    || pages.unnamed.is_some() && uses_instances && instances.is_none(),
            });
            if instances.is_some() && !uses_instances {
                pages.hidden.insert(service.clone());
            } else {
                pages.hidden.remove(service);
            }
            if uses_instances {
                continue;
            }
            let is_awaited =
                |since: Instant| (since + EXPECTED_AFTER..since + REMOVAL_TIMEOUT).contains(&now);
            // What the beacon announces cannot be newer than this, as after a `prune`.
            let is_ahead =
                (pages.stored.index()).is_some_and(|index| found.known.of_spec() > index.as_of);
            view.expecting |= found.spec.is_none() && !found.targets.is_empty() && !is_stale
                || pages.unnamed.is_none()
                    && !is_ahead
                    && pages.stored.behind_since().any(is_awaited);
            view.shares.retain(|share| share.source != *source);
            let status = peer.status;
            view.shares
                .extend(found.share(source).map(|share| Share { status, ..share }));
        }
    }
}

impl Peer {
    /// What every view of its pages depends on.
    fn summary(&self) -> impl PartialEq + use<> {
        let pages = self.pages.as_ref();
        let since = pages
            .and_then(|pages| pages.stored.index())
            .map(|index| index.since);
        (
            self.status,
            since,
            pages.map(|pages| (pages.complete, pages.unnamed)),
        )
    }
}

impl Pages {
    /// Those whose views depend on whether the pages count.
    fn services(&self) -> impl Iterator<Item = ServiceKey> {
        let paged = self.stored.cover().services().into_iter();
        paged.chain(self.hidden.iter().cloned())
    }

    /// Once the beacon no longer names the pages, a service leaves them when its instances have caught up.
    fn uses_instances(
        &mut self,
        service: &ServiceKey,
        found: &Found,
        instances: Option<&Share>,
        lacks_beacon: bool,
        are_arriving: bool,
    ) -> bool {
        let is_unnamed = self.unnamed.is_some();
        let Some(instances) = instances else {
            return self.moved.contains(service)
                || is_unnamed && found.known.of_spec() > 0 && found.spec.is_none();
        };
        if self.moved.contains(service) {
            return true;
        }
        let keeps_instances = self.complete.is_none() && instances.instances > 0;
        let ready = |targets: &[Target]| -> BTreeSet<EndpointKey> {
            let ready = targets.iter().filter(|target| target.endpoint.ready);
            ready
                .flat_map(Target::by_port)
                .map(|one| one.key())
                .collect()
        };
        if !is_unnamed && !lacks_beacon {
            return keeps_instances;
        }
        let (paged, registered) = (ready(&found.targets), ready(&instances.targets));
        let is_same = paged == registered && found.spec.as_deref() == instances.spec();
        let is_newer = instances.max_stamp > Some(found.known.newest());
        let has_caught_up = is_unnamed && (is_same || found.spec.is_none() && !are_arriving)
            || is_newer
                && (is_unnamed && instances.is_announced() && !are_arriving
                    || instances.instances > 0 && registered.is_superset(&paged));
        if has_caught_up && is_unnamed {
            self.moved.insert(service.clone());
        }
        has_caught_up || keeps_instances
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::LocalExport;
    use crate::model::fixtures::{export, identity, target};
    use crate::model::format::RawInstance;
    use crate::model::format::pages::{Book, Listing, PageIndex, Scope};
    use crate::model::format::tests::fixtures::through_cloud_map;
    use crate::model::peers::liveness::tests::beacon;

    fn with_hosts(hosts: &[u8]) -> LocalExport {
        LocalExport {
            targets: hosts.iter().map(|host| target(*host, true)).collect(),
            ..export(&[], &[])
        }
    }

    /// At version 2.
    fn page(service: &ServiceKey, hosts: &[u8]) -> [RawInstance; 1] {
        let (mut book, now) = (Book::new("p-".into()), Instant::now());
        book.set(service, Some(Listing::of(&with_hosts(hosts))), 1, now);
        book.open(&StoredPages::default(), 0, 1, now);
        let id = Arc::clone(book.due()[0].2);
        [RawInstance {
            id: id.to_string(),
            attributes: book.take(&id, 2).unwrap().encode(&identity("a"), 2),
        }]
    }

    #[test]
    fn pages_that_were_never_complete_are_awaited_until_the_instances_have_caught_up() {
        let (service, now) = ("shop/web".parse().unwrap(), Instant::now());
        let mut peers = PagedPeers::default();
        for (heartbeat, pages) in [(1, Some(PageIndex::starting_at(1))), (2, None)] {
            let beacon = Beacon {
                heartbeat,
                pages,
                ..beacon("a")
            };
            peers.observe(&[beacon], |_| None, Duration::ZERO, (now, 3));
        }
        let stored = peers.stored_mut(&beacon("a").source()).unwrap();
        stored.take_in(Scope::All, &page(&service, &[1, 2]), now);
        for (hosts, is_final) in [(&[1][..], false), (&[1, 2], true)] {
            let mut view = View::empty(now, now);
            view.shares = through_cloud_map(&identity("a"), &with_hosts(hosts)).shares();
            peers.add_to(&service, &mut view, None, now);
            assert_eq!(view.pages[0].is_final, is_final, "{hosts:?}");
        }
    }

    #[test]
    fn pages_from_before_a_new_start_count_only_once_their_cluster_is_stale() {
        let (service, now) = ("shop/web".parse().unwrap(), Instant::now());
        let beacons = [Beacon {
            pages: Some(PageIndex::starting_at(3)),
            ..beacon("a")
        }];

        for (liveness, shares) in [(Liveness::Live, 0), (Liveness::Stale, 1)] {
            let (mut peers, mut view) = (PagedPeers::default(), View::empty(now, now));
            let status = |_: &Source| Some(beacons[0].status(liveness));
            peers.observe(&beacons, status, Duration::ZERO, (now, 3));
            let stored = peers.stored_mut(&beacons[0].source()).unwrap();
            stored.take_in(Scope::All, &page(&service, &[1]), now);
            peers.add_to(&service, &mut view, None, now);
            assert_eq!(view.shares.len(), shares, "{liveness:?}");
        }
    }

    #[test]
    fn a_service_that_only_instances_show_changes_when_they_count_again() {
        let (service, now) = ("shop/web".parse().unwrap(), Instant::now());
        let mut peers = PagedPeers::default();
        let observe = |peers: &mut PagedPeers, heartbeat, pages| {
            let beacon = Beacon {
                heartbeat,
                pages,
                ..beacon("a")
            };
            peers.observe(&[beacon], |_| None, Duration::ZERO, (now, 3))
        };
        let shares = |peers: &mut PagedPeers| {
            let mut view = View::empty(now, now);
            view.shares = through_cloud_map(&identity("a"), &export(&[], &[])).shares();
            peers.add_to(&service, &mut view, None, now);
            view.shares.len()
        };
        let mut index = PageIndex::starting_at(1);
        index.complete = true;
        observe(&mut peers, 1, Some(index));
        assert_eq!(shares(&mut peers), 0);
        assert!(observe(&mut peers, 2, None).contains(&service));
        assert_eq!(shares(&mut peers), 1);
    }
}
