//! Follows every cluster's beacon: what is new, what was missed, and who has fallen silent.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::model::format::beacon::Beacon;
use crate::model::format::{Announcement, FeedTrust};
use crate::model::{Liveness, MAX_LAG, PeerStatus, ServiceKey, Source};

/// One read that lacks a beacon may just be an old one.
const GONE_AFTER: Duration = Duration::from_secs(3);
/// A longer pause between successful reads is an outage.
const READ_PAUSE: Duration = Duration::from_secs(8);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum News {
    Change(Source, ServiceKey, Announcement),
    /// Changes of this source may have been missed.
    Gap(Source),
    /// Its liveness or drain may have changed.
    Status(Source),
}

#[derive(Debug)]
pub struct Peer {
    pub beacon: Beacon,
    pub moved_at: Instant,
    pub stale_since: Option<Instant>,
    proven: bool,
    followed_since: Instant,
    missing_since: Option<Instant>,
    behind_since: Option<Instant>,
}

impl Peer {
    fn new(beacon: Beacon, now: Instant) -> Self {
        Self {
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
        PeerStatus {
            liveness,
            drained: self.beacon.drained,
        }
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
    last_movement: Instant,
    /// Since when reads have succeeded and some beacon has kept moving.
    working_since: Instant,
    went_backwards: Option<Instant>,
}

impl Peers {
    pub fn new(ttl: Duration, now: Instant) -> Self {
        Self {
            ttl,
            peers: BTreeMap::new(),
            last_read: None,
            last_movement: now,
            working_since: now,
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
        match self
            .peers
            .get(source)
            .filter(|peer| reading && peer.stale_since.is_none())
        {
            Some(peer) if now.duration_since(peer.followed_since) >= 2 * MAX_LAG => {
                FeedTrust::Followed
            }
            Some(_) => FeedTrust::Recent,
            None => FeedTrust::Silent,
        }
    }

    /// The cluster with an older claim to `own`'s id. Without a claim of ours, any is older.
    pub fn older_claim(&self, own: &Source, claimed: Option<u64>) -> Option<&Beacon> {
        let duplicates = self
            .peers
            .iter()
            .filter(|(source, _)| source.cluster == own.cluster && *source != own);
        duplicates
            .filter(|(source, peer)| {
                claimed.is_none_or(|ours| (peer.beacon.claimed, *source) < (ours, own))
            })
            .map(|(_, peer)| &peer.beacon)
            .next()
    }

    /// Takes in one successful read of the feed.
    pub fn observe(&mut self, beacons: Vec<Beacon>, now: Instant) -> Vec<News> {
        if self
            .last_read
            .replace(now)
            .is_none_or(|read| now.duration_since(read) > READ_PAUSE)
        {
            self.working_since = now;
        }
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
        let change = |(key, change): &(ServiceKey, Announcement)| {
            News::Change(source.clone(), key.clone(), *change)
        };
        let Some(peer) = self.peers.get_mut(&source) else {
            news.extend([News::Gap(source.clone()), News::Status(source.clone())]);
            news.extend(beacon.changes.iter().map(change));
            self.peers.insert(source, Peer::new(beacon, now));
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
        news.extend(
            new.changes
                .iter()
                .filter(|entry| gap || !old.changes.contains(entry))
                .map(change),
        );
        (
            peer.moved_at,
            peer.proven,
            peer.stale_since,
            peer.behind_since,
        ) = (now, true, None, None);
        if peer.status() != before {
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
        if now.duration_since(std::mem::replace(&mut self.last_movement, now)) > longest_pause {
            self.working_since = now;
        }
        for (source, peer) in &mut self.peers {
            let silent = now.duration_since(peer.moved_at.max(self.working_since));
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

/// How long a beacon may stay unchanged. A cluster with a longer TTL than `ttl` writes it less often.
pub fn silence_limit(beacon: &Beacon, ttl: Duration) -> Duration {
    ttl.max(2 * beacon.interval)
}

#[cfg(test)]
mod tests;
