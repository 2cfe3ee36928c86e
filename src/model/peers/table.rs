//! The table of peers. It follows every cluster's beacon, this one's included, and the pages that
//! the beacons name.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::peer::{Clocks, EXPIRY, PAGES_TIMEOUT, Peer};
use super::polling::PollReason;
use crate::model::format::RawInstance;
use crate::model::format::beacon::{Beacon, HEARTBEAT, OVERDUE};
use crate::model::format::pages::{InScope, Scope, StoredPages};
use crate::model::{Liveness, REMOVAL_TIMEOUT, ServiceKey, Source};

/// One read that lacks a beacon may just be an old one.
const GONE_AFTER: Duration = Duration::from_secs(3);
/// A successful read that comes this much later than it was due ends an outage.
const READ_PAUSE: Duration = Duration::from_secs(7);

/// What one read of the feed has changed.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Changes {
    /// Those whose pages say something else, or no longer count.
    pub services: BTreeSet<ServiceKey>,
    /// Those with another liveness, drain, weight, blindness or claim, or whose other form counts now.
    pub peers: BTreeSet<Source>,
}

#[derive(Debug, Default)]
pub(crate) struct Peers {
    /// This cluster, if it exports. Its pages are their writer's to read.
    pub(super) own: Option<Source>,
    ttl: Duration,
    read_interval: Duration,
    peers: BTreeMap<Source, Peer>,
    last_read: Option<Instant>,
    pub(super) clocks: Clocks,
    /// On the reading clock.
    last_movement: Duration,
    /// Reads of the feed have failed for some time.
    is_unreadable: bool,
    /// The peers whose pages have been denied, or allowed again, since the last read of the feed.
    access_changed: BTreeSet<Source>,
}

impl Peers {
    /// The feed is read every `read_interval`.
    pub(crate) fn new(own: Option<Source>, ttl: Duration, read_interval: Duration) -> Self {
        Self {
            own,
            ttl,
            read_interval,
            ..Self::default()
        }
    }

    pub(crate) fn last_read(&self) -> Option<Instant> {
        self.last_read
    }

    /// A cluster whose beacon is in the feed.
    pub(crate) fn get(&self, source: &Source) -> Option<&Peer> {
        self.row(source).filter(|peer| !self.is_gone(peer))
    }

    /// The clusters whose beacons are in the feed.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Source, &Peer)> {
        self.rows().filter(|(_, peer)| !self.is_gone(peer))
    }

    /// A cluster whose beacon has ever been read. An old read must not make it a new one.
    pub(crate) fn row(&self, source: &Source) -> Option<&Peer> {
        self.peers.get(source)
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = (&Source, &Peer)> {
        self.peers.iter()
    }

    pub(super) fn rows_mut(&mut self) -> impl Iterator<Item = (&Source, &mut Peer)> {
        self.peers.iter_mut()
    }

    /// For how long the feed has lacked its beacon.
    fn missing_for(&self, peer: &Peer) -> Duration {
        self.clocks.reading - peer.seen
    }

    pub(super) fn is_gone(&self, peer: &Peer) -> bool {
        self.missing_for(peer) > GONE_AFTER
    }

    fn silent_for(&self, peer: &Peer) -> Duration {
        self.clocks.reading - peer.moved.reading
    }

    /// Whether it is stale, or its beacon has stood still for the TTL. That needs no other beacon to
    /// move, and holds with a TTL of zero too.
    fn has_stopped(&self, peer: &Peer) -> bool {
        let ttl = if self.ttl.is_zero() {
            8 * HEARTBEAT
        } else {
            self.ttl
        };
        peer.stale_since.is_some() || self.silent_for(peer) >= silence_limit(&peer.beacon, ttl)
    }

    /// Why the source's instances are polled. `None` while its pages and its beacon tell everything.
    pub(crate) fn why_polled(&self, source: &Source) -> Option<PollReason> {
        let Some(peer) = self.get(source) else {
            return Some(PollReason::PeerWithoutBeacon);
        };
        match &peer.pages {
            _ if self.has_stopped(peer) => Some(PollReason::PeerStale),
            None => Some(PollReason::PeerWithoutPages),
            Some(pages) if pages.denied.is_some() || self.is_unreadable => {
                Some(PollReason::FeedUnavailable)
            }
            Some(_) => None,
        }
    }

    /// Why instances must be polled, if they must. `with_instances` have some in a service of
    /// interest. A live peer without pages may add a service at any time, so it counts without any.
    pub(crate) fn polling<'a>(
        &self,
        with_instances: impl IntoIterator<Item = &'a Source>,
    ) -> Option<(PollReason, String)> {
        let reason = |source: &Source| {
            let reason = self.why_polled(source)?;
            (Some(source) != self.own.as_ref()).then(|| (reason, source.cluster.clone()))
        };
        let live = self.iter().filter_map(|(source, _)| reason(source));
        let all: BTreeSet<_> = live
            .filter(|(reason, _)| *reason == PollReason::PeerWithoutPages)
            .chain(with_instances.into_iter().filter_map(reason))
            .collect();
        let (first, _) = all.first()?;
        let peers = all.iter().filter(|(reason, _)| reason == first);
        Some(first.explained(&Vec::from_iter(peers.map(|(_, id)| id.as_str())).join(", ")))
    }

    /// The pages to keep current, and whether each must be polled: for want of a moving beacon, or to
    /// see a denial end.
    pub(crate) fn followed(&self) -> impl Iterator<Item = (&Source, &StoredPages, bool)> {
        let recent = self.rows();
        let recent = recent.filter(|(_, peer)| self.missing_for(peer) < PAGES_TIMEOUT);
        recent.filter_map(|(source, peer)| {
            let is_polled = self.is_unreadable
                || peer.pages.as_ref()?.denied.is_some()
                || !self.missing_for(peer).is_zero()
                || self.silent_for(peer) > OVERDUE;
            Some((source, peer.pages()?, is_polled))
        })
    }

    /// The clusters with an older claim to `own`'s id. Without a claim of ours, every one is older.
    pub(crate) fn older_claims(&self, own: &Source, claimed: Option<u64>) -> Vec<&Peer> {
        let peers = self.iter();
        let duplicates =
            peers.filter(|(source, _)| source.cluster == own.cluster && *source != own);
        let older = duplicates.filter(|(source, peer)| {
            claimed.is_none_or(|ours| (peer.beacon.claimed, *source) < (ours, own))
        });
        older.map(|(_, peer)| peer).collect()
    }

    /// Whether a live cluster had the source's id first. What the source still has stored counts for
    /// nothing then, since its spec would replace the owner's.
    pub(super) fn has_lost_its_id(&self, source: &Source) -> bool {
        let peer = self.row(source);
        let peer = peer.filter(|_| self.own.as_ref() != Some(source));
        let older = peer.map(|peer| self.older_claims(source, Some(peer.beacon.claimed)));
        let is_live = |owner: &Peer| owner.proven && !self.has_stopped(owner);
        older.into_iter().flatten().any(is_live)
    }

    /// Whether another cluster uses the peer's id now. An import records one version for an id, and
    /// that is then the other's.
    pub(super) fn has_given_way(&self, peer: &Peer) -> bool {
        let own = &peer.beacon;
        let others = self.iter().map(|(_, other)| &other.beacon);
        let mut rivals =
            others.filter(|other| other.cluster == own.cluster && other.uid != own.uid);
        rivals.any(
            |rival| match (rival.claimed, &rival.uid) < (own.claimed, &own.uid) {
                true => self.is_gone(peer) || !own.replaces,
                false => {
                    self.is_gone(peer) || rival.replaces && peer.status().liveness != Liveness::Live
                }
            },
        )
    }

    /// When a peer last became stale.
    pub(crate) fn last_stale(&self) -> Option<Instant> {
        self.peers
            .values()
            .filter_map(|peer| peer.stale_since)
            .max()
    }

    /// The services in any peer's pages.
    pub(crate) fn services(&self) -> impl Iterator<Item = ServiceKey> {
        self.peers.values().flat_map(Peer::services)
    }

    /// Takes in one successful read of the feed. `clock` is this cluster's, in Unix milliseconds.
    pub(crate) fn observe(&mut self, beacons: &[Beacon], now: Instant, clock: u64) -> Changes {
        self.track_changes(|table| table.take_in_feed(beacons, now, clock))
    }

    fn take_in_feed(
        &mut self,
        beacons: &[Beacon],
        now: Instant,
        clock: u64,
    ) -> BTreeSet<ServiceKey> {
        let pause = self.last_read.replace(now).map(|read| now - read);
        let pause = pause.filter(|pause| *pause <= self.read_interval + READ_PAUSE);
        self.clocks.reading += pause.unwrap_or_default();
        self.is_unreadable = false;

        let (mut changed, mut has_moved) = (BTreeSet::new(), false);
        for beacon in beacons {
            let (source, clocks) = (beacon.source(), self.clocks);
            let is_own = self.own.as_ref() == Some(&source);
            let new = || Peer::new(beacon.clone(), now, clocks);
            let peer = self.peers.entry(source).or_insert_with(new);
            has_moved |= peer.take_heartbeat(beacon, now, clocks);
            let is_later = peer.take_beacon(beacon, clocks);
            let is_unfollowed = peer.pages.is_none() && peer.beacon == *beacon;
            if !is_own && (is_later || is_unfollowed) {
                changed.extend(peer.follow_pages(now, clock));
            }
        }
        if has_moved {
            self.mark_stale(now);
        }
        self.mark_silent(now);
        changed.extend(self.expire_pages(now));
        changed
    }

    /// `change` returns the services that it changes. This adds the peers that it changes, and their services.
    fn track_changes(&mut self, change: impl FnOnce(&mut Self) -> BTreeSet<ServiceKey>) -> Changes {
        let before = self.summaries();
        let mut changes = Changes {
            services: change(self),
            peers: BTreeSet::new(),
        };
        for (source, summary) in self.summaries() {
            if self.access_changed.remove(&source) || before.get(&source) != Some(&summary) {
                let services = self.row(&source).into_iter().flat_map(Peer::services);
                changes.services.extend(services);
                changes.peers.insert(source);
            }
        }
        changes
    }

    /// Reads of the feed have failed for some time.
    pub(crate) fn observe_outage(&mut self) -> Changes {
        self.track_changes(|table| {
            table.is_unreadable = true;
            table.rows_mut().for_each(|(_, peer)| peer.is_silent = true);
            BTreeSet::new()
        })
    }

    /// Takes in a read of a peer's pages that was sent at `began`. Returns the services that have changed.
    pub(crate) fn take_in_pages(
        &mut self,
        (source, scope): (&Source, Scope),
        raw: &[RawInstance],
        began: Instant,
        in_scope: InScope,
    ) -> BTreeSet<ServiceKey> {
        let Some(pages) = (self.peers.get_mut(source)).and_then(|peer| peer.pages.as_mut()) else {
            return BTreeSet::new();
        };
        let before = (pages.denied.is_some(), pages.stored.is_absent());
        let mut changed = pages.update(|stored| stored.take_in(scope, raw, began, in_scope));
        if pages.denied.take().is_some() {
            self.access_changed.insert(source.clone());
        }
        if before != (false, pages.stored.is_absent()) {
            changed.extend(pages.stored.cover().services());
        }
        changed
    }

    /// Cloud Map has refused a read of the peer's pages.
    pub(crate) fn deny_pages(&mut self, source: &Source) {
        if let Some(pages) = (self.peers.get_mut(source)).and_then(|peer| peer.pages.as_mut())
            && pages.denied.is_none()
        {
            pages.denied = self.last_read;
            self.access_changed.insert(source.clone());
        }
    }

    /// Decodes what the pages hold of a namespace that is now in scope. Returns its services.
    pub(crate) fn add_namespace(&mut self, name: &str, in_scope: InScope) -> Vec<ServiceKey> {
        let all = self.peers.values_mut().flat_map(|peer| &mut peer.pages);
        all.flat_map(|pages| pages.stored.add_namespace(name, in_scope))
            .collect()
    }

    /// What the views of each peer's services depend on, apart from its pages.
    fn summaries(&self) -> BTreeMap<Source, impl PartialEq + use<>> {
        let summary = |(source, peer): (&Source, &Peer)| {
            let form = (peer.pages.is_some(), self.why_polled(source));
            let claim = (self.has_lost_its_id(source), self.has_given_way(peer));
            let state = (peer.status(), peer.beacon.blind, peer.has_left);
            (source.clone(), (state, form, claim))
        };
        self.rows().map(summary).collect()
    }

    /// Runs only when a beacon has moved: that shows that a live cluster's would have too.
    fn mark_stale(&mut self, now: Instant) {
        let moving = self.peers.values().filter(|peer| peer.moved_at == now);
        let slowest = moving.map(|peer| peer.beacon.interval).max();
        let longest_pause = (self.ttl / 2).max(slowest.unwrap_or_default() + GONE_AFTER);
        let pause =
            self.clocks.reading - std::mem::replace(&mut self.last_movement, self.clocks.reading);
        if pause <= longest_pause {
            self.clocks.writing += pause;
        }
        for peer in self.peers.values_mut() {
            if peer.moved_at == now {
                peer.moved = self.clocks;
            }
            let silent = (self.clocks.writing - peer.moved.writing)
                .min(self.clocks.reading - peer.moved.reading);
            if !self.ttl.is_zero() && silent >= silence_limit(&peer.beacon, self.ttl) {
                peer.stale_since.get_or_insert(now);
            }
        }
    }

    /// A beacon that has never been seen to move has been silent for as long as it is older than the
    /// newest. Clocks may be wrong, so that counts only once it has also missed two heartbeats.
    fn mark_silent(&mut self, now: Instant) {
        let newest = self.peers.values().map(|peer| peer.beacon.written).max();
        let reading = self.clocks.reading;
        for peer in self.peers.values_mut() {
            let (watched, beacon) = (reading - peer.moved.reading, &peer.beacon);
            let older_by = newest.filter(|_| !peer.proven && beacon.written > 0);
            let older_by = Duration::from_millis(older_by.map_or(0, |at| at - beacon.written));
            let is_outdated = !self.ttl.is_zero() && older_by >= silence_limit(beacon, self.ttl);
            peer.outdated = is_outdated.then(|| peer.outdated.unwrap_or(reading));
            if (peer.outdated)
                .is_some_and(|since| reading >= since + 2 * beacon.interval + GONE_AFTER)
            {
                peer.stale_since.get_or_insert(now);
            }
            peer.is_silent |= watched > OVERDUE;
            peer.is_expired = watched.max(older_by) >= EXPIRY;
            let has_no_pages = beacon.complete_pages().is_none()
                || peer.pages().is_some_and(StoredPages::is_absent);
            peer.has_left |= has_no_pages && reading - peer.seen > GONE_AFTER;
        }
    }

    /// Pages without a beacon become stale, and later stop counting. Empty ones stay, so that an old
    /// read cannot bring back what a cluster had before it left.
    fn expire_pages(&mut self, now: Instant) -> BTreeSet<ServiceKey> {
        let mut changed = BTreeSet::new();
        for peer in self.peers.values_mut().filter(|peer| peer.pages.is_some()) {
            let missing = self.clocks.reading - peer.seen;
            if missing >= REMOVAL_TIMEOUT {
                peer.stale_since.get_or_insert(now);
            }
            if missing >= PAGES_TIMEOUT && !peer.services().is_empty() {
                changed.extend(peer.end_pages(now));
            }
        }
        changed
    }
}

/// How long a beacon may stay unchanged. A cluster with a longer TTL than `ttl` writes it less often.
pub(crate) fn silence_limit(beacon: &Beacon, ttl: Duration) -> Duration {
    ttl.max(2 * beacon.interval)
}

#[cfg(test)]
mod tests;
