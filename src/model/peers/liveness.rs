//! Follows every cluster's beacon: what is new, what was missed, and who has fallen silent.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::model::format::Tag;
use crate::model::format::beacon::{Beacon, HEARTBEAT, ServiceHash};
use crate::model::format::{Announcement, FeedTrust};
use crate::model::{Liveness, MAX_LAG, PeerStatus, ServiceKey, Source};

/// One read that lacks a beacon may just be an old one.
const GONE_AFTER: Duration = Duration::from_secs(3);
/// A longer pause between successful reads is an outage.
const READ_PAUSE: Duration = Duration::from_secs(8);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum News {
    Change(Source, ServiceKey, Announcement),
    BriefChange(Source, ServiceHash, Announcement),
    /// A cluster has found another namespace full.
    Full,
    /// Changes of this source may have been missed.
    Gap(Source),
    /// Its liveness, drain, weight or blindness may have changed.
    Status(Source),
}

/// Silence is timed on clocks that pause in an outage, and go on afterwards.
#[derive(Clone, Copy, Debug, Default)]
struct Clocks {
    /// Runs while reads of the feed succeed.
    reading: Duration,
    /// Runs while some beacon keeps moving too, which shows that writes succeed.
    writing: Duration,
}

#[derive(Debug)]
pub struct Peer {
    pub beacon: Beacon,
    pub moved_at: Instant,
    pub stale_since: Option<Instant>,
    proven: bool,
    /// The clocks' readings when its beacon last moved.
    moved: Clocks,
    followed_since: Instant,
    missing_since: Option<Instant>,
    behind_since: Option<Instant>,
}

impl Peer {
    fn new(beacon: Beacon, now: Instant, moved: Clocks) -> Self {
        Self {
            moved,
            beacon,
            moved_at: now,
            stale_since: None,
            proven: false,
            followed_since: now,
            missing_since: None,
            behind_since: None,
        }
    }

    pub fn status(&self) -> PeerStatus {
        let liveness = match (self.stale_since, self.proven) {
            (Some(_), _) => Liveness::Stale,
            (None, true) => Liveness::Live,
            (None, false) => Liveness::Unproven,
        };
        self.beacon.status(liveness)
    }

    /// For a service that was last read at `read`. A cluster that fell silent after that may have
    /// gone back to the AWS controller, which only a new read can tell.
    pub fn status_as_of(&self, read: Instant) -> PeerStatus {
        let mut status = self.status();
        if self.stale_since.is_some_and(|since| since > read) {
            status.liveness = Liveness::Unproven;
        }
        status
    }

    /// Whether `beacon` replaces the one that we have. An older one does once it cannot be lag.
    fn is_replaced_by(&mut self, beacon: &Beacon, now: Instant) -> bool {
        if beacon.position() < self.beacon.position() {
            return now.duration_since(*self.behind_since.get_or_insert(now)) >= MAX_LAG;
        }
        self.behind_since = None;
        beacon.position() > self.beacon.position()
    }
}

/// Every beacon of the clusterset, this cluster's included.
#[derive(Debug)]
pub struct Peers {
    ttl: Duration,
    peers: BTreeMap<Source, Peer>,
    last_read: Option<Instant>,
    clocks: Clocks,
    /// On the reading clock.
    last_movement: Duration,
    went_backwards: Option<Instant>,
}

impl Peers {
    pub fn new(ttl: Duration) -> Self {
        Self {
            ttl,
            peers: BTreeMap::new(),
            last_read: None,
            clocks: Clocks::default(),
            last_movement: Duration::ZERO,
            went_backwards: None,
        }
    }

    /// When a read last showed a beacon older than an earlier read had.
    pub fn went_backwards(&self) -> Option<Instant> {
        self.went_backwards
    }

    pub fn get(&self, source: &Source) -> Option<&Peer> {
        self.peers.get(source)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Source, &Peer)> {
        self.peers.iter()
    }

    pub fn trust(&self, source: &Source, now: Instant) -> FeedTrust {
        let reading = self
            .last_read
            .is_some_and(|read| now.duration_since(read) < READ_PAUSE);
        match self.peers.get(source) {
            Some(peer) if reading && !self.is_overdue(peer) => {
                FeedTrust::Followed(peer.followed_since)
            }
            _ => FeedTrust::Silent,
        }
    }

    /// Whether its beacon has stood still for so long that its changes may go unannounced. Unlike
    /// staleness, this needs no other beacon to move, and holds with a TTL of zero too.
    pub fn is_overdue(&self, peer: &Peer) -> bool {
        let ttl = if self.ttl.is_zero() {
            8 * HEARTBEAT
        } else {
            self.ttl
        };
        self.clocks.reading - peer.moved.reading >= silence_limit(&peer.beacon, ttl)
    }

    /// Whether a cluster that is still writing lacks room in the namespace.
    pub fn is_full(&self, namespace: Tag) -> bool {
        self.peers
            .values()
            .any(|peer| peer.beacon.full.contains(&namespace) && !self.is_overdue(peer))
    }

    /// The clusters with an older claim to `own`'s id. Without a claim of ours, every one is older.
    pub fn older_claims(&self, own: &Source, claimed: Option<u64>) -> Vec<&Peer> {
        let peers = self.peers.iter();
        let duplicates =
            peers.filter(|(source, _)| source.cluster == own.cluster && *source != own);
        let older = duplicates.filter(|(source, peer)| {
            claimed.is_none_or(|ours| (peer.beacon.claimed, *source) < (ours, own))
        });
        older.map(|(_, peer)| peer).collect()
    }

    /// Takes in one successful read of the feed.
    pub fn observe(&mut self, beacons: Vec<Beacon>, now: Instant) -> Vec<News> {
        let pause = self
            .last_read
            .replace(now)
            .map(|read| now.duration_since(read));
        self.clocks.reading += pause
            .filter(|pause| *pause <= READ_PAUSE)
            .unwrap_or_default();
        let mut news = Vec::new();
        let present: BTreeSet<_> = beacons.iter().map(Beacon::source).collect();
        let mut moved = false;
        for beacon in beacons {
            moved |= self.follow(beacon, now, &mut news);
        }
        self.peers.retain(|source, peer| {
            peer.missing_since =
                (!present.contains(source)).then(|| peer.missing_since.unwrap_or(now));
            let vanished = peer
                .missing_since
                .is_some_and(|since| now.duration_since(since) >= GONE_AFTER);
            if vanished {
                news.extend([News::Gap(source.clone()), News::Status(source.clone())]);
            }
            !vanished
        });
        if moved {
            self.mark_stale(now, &mut news);
        }
        news
    }

    /// Returns whether a known beacon moved.
    fn follow(&mut self, beacon: Beacon, now: Instant, news: &mut Vec<News>) -> bool {
        let source = beacon.source();
        let Some(peer) = self.peers.get_mut(&source) else {
            news.extend([News::Gap(source.clone()), News::Status(source.clone())]);
            news.extend(changes_since(None, &beacon));
            self.peers
                .insert(source, Peer::new(beacon, now, self.clocks));
            return false;
        };
        if beacon.position() < peer.beacon.position() {
            self.went_backwards = Some(now);
        }
        if !peer.is_replaced_by(&beacon, now) {
            return false;
        }
        let before = peer.status();
        let old = std::mem::replace(&mut peer.beacon, beacon);
        let new = &peer.beacon;
        let gap =
            new.epoch != old.epoch || new.forgotten > old.sequence || new.sequence < old.sequence;
        if gap {
            peer.followed_since = now;
            news.push(News::Gap(source.clone()));
        }
        news.extend(changes_since(Some(&old).filter(|_| !gap), new));
        let blindness_changed = new.blind != old.blind;
        peer.moved = self.clocks;
        (
            peer.moved_at,
            peer.proven,
            peer.stale_since,
            peer.behind_since,
        ) = (now, true, None, None);
        if peer.status() != before || blindness_changed {
            news.push(News::Status(source));
        }
        true
    }

    /// Runs only when a beacon has moved: that shows that a live cluster's would have too.
    fn mark_stale(&mut self, now: Instant, news: &mut Vec<News>) {
        let slowest = self
            .peers
            .values()
            .filter(|peer| peer.moved_at == now)
            .map(|peer| peer.beacon.interval)
            .max();
        let longest_pause =
            (self.ttl / 2).max(slowest.unwrap_or_default() + Duration::from_secs(3));
        let pause =
            self.clocks.reading - std::mem::replace(&mut self.last_movement, self.clocks.reading);
        if pause <= longest_pause {
            self.clocks.writing += pause;
        }
        for (source, peer) in &mut self.peers {
            if peer.moved_at == now {
                peer.moved = self.clocks;
            }
            let silent = (self.clocks.writing - peer.moved.writing)
                .min(self.clocks.reading - peer.moved.reading);
            if !self.ttl.is_zero()
                && peer.stale_since.is_none()
                && silent >= silence_limit(&peer.beacon, self.ttl)
            {
                peer.stale_since = Some(now);
                news.push(News::Status(source.clone()));
            }
        }
    }
}

fn changes_since(old: Option<&Beacon>, new: &Beacon) -> Vec<News> {
    let brief = |beacon: &Beacon| {
        beacon
            .brief
            .clone()
            .map_or_else(Vec::new, |brief| brief.changes)
    };
    let (old_brief, mut news) = (old.map(brief).unwrap_or_default(), Vec::new());
    for entry in &new.changes {
        if old.is_none_or(|old| !old.changes.contains(entry)) {
            news.push(News::Change(new.source(), entry.0.clone(), entry.1.clone()));
        }
    }
    for (service, change) in brief(new)
        .into_iter()
        .filter(|entry| !old_brief.contains(entry))
    {
        news.push(News::BriefChange(new.source(), service, change));
    }
    let is_new = |namespace| old.is_none_or(|old| !old.full.contains(namespace));
    news.extend(new.full.iter().any(is_new).then_some(News::Full));
    news
}

/// How long a beacon may stay unchanged. A cluster with a longer TTL than `ttl` writes it less often.
pub(crate) fn silence_limit(beacon: &Beacon, ttl: Duration) -> Duration {
    ttl.max(2 * beacon.interval)
}

#[cfg(test)]
pub(super) mod tests;
