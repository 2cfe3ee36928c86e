//! Fills the table of peers for a command that watches the feed for less than a minute.
//!
//! The controller waits for its TTL, and for another beacon to move. A command has no time for that,
//! and the last cluster has no other.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::peer::{EXPIRY, Peer};
use super::table::{Peers, silence_limit};
use crate::model::format::RawInstance;
use crate::model::format::beacon::{Beacon, OVERDUE};
use crate::model::{Liveness, Source};

/// Time for a write to show. With two heartbeats, it also covers a change of leader.
const MARGIN: Duration = Duration::from_secs(5);
/// Two clocks whose signatures AWS accepts differ by less than this.
const MAX_SKEW: Duration = Duration::from_secs(30 * 60);
/// The limit once a recent beacon shows that our own clock is right.
const MAX_SKEW_OF_PEER: Duration = Duration::from_secs(90);

/// How long a beacon must be seen unchanged to count as stale.
pub(crate) fn watch_time(beacon: &Beacon) -> Duration {
    silence_limit(beacon, Duration::ZERO) + MARGIN
}

/// The first read of the feed gives the beacons. Later ones only tell which are live.
#[derive(Debug)]
pub(crate) struct Probe {
    peers: Peers,
    trust_clocks: bool,
    /// Since each beacon's last write, by its writer's clock and ours.
    ages: BTreeMap<Source, Duration>,
}

impl Probe {
    /// With `trust_clocks`, the time of a beacon's last write decides the clear cases at once.
    pub(crate) fn new(trust_clocks: bool) -> Self {
        Self {
            peers: Peers::new(None, Duration::ZERO, Duration::ZERO),
            trust_clocks,
            ages: BTreeMap::new(),
        }
    }

    /// Takes in one read. `clock` is in Unix milliseconds.
    pub(crate) fn observe(&mut self, read: &[RawInstance], now: Instant, clock: u64) {
        let decode = |raw: &RawInstance| {
            let beacon = Beacon::decode(&raw.attributes).ok()?;
            Some((beacon.source(), beacon))
        };
        let mut read = Vec::from_iter(read.iter().filter_map(decode));
        read.sort_by_key(|(_, beacon)| beacon.position());
        let newest = BTreeMap::from_iter(read);
        if self.peers.last_read().is_none() {
            let beacons = Vec::from_iter(newest.values().cloned());
            self.peers.observe(&beacons, now, clock);
        }

        let is_recent = |beacon: &Beacon| {
            Duration::from_millis(clock.abs_diff(beacon.written)) < watch_time(beacon)
        };
        let max_skew = match newest.values().any(is_recent) {
            true => MAX_SKEW_OF_PEER,
            false => MAX_SKEW,
        };
        let clocks = self.peers.clocks;
        for (source, peer) in self.peers.rows_mut() {
            if let Some(beacon) = newest.get(source) {
                let has_moved = peer.take_heartbeat(beacon, now, clocks);
                if beacon.written > 0 && (has_moved || *beacon == peer.beacon) {
                    let age = Duration::from_millis(clock.saturating_sub(beacon.written));
                    self.ages.insert(source.clone(), age);
                }
                peer.proven |= self.trust_clocks && is_recent(beacon);
            }
            let is_old = self.trust_clocks && self.ages.get(source) > Some(&max_skew);
            if !peer.proven && (is_old || now >= peer.moved_at + watch_time(&peer.beacon)) {
                peer.stale_since.get_or_insert(now);
            }
            peer.is_expired = self.ages.get(source) >= Some(&EXPIRY);
        }
    }

    pub(crate) fn peers(&self) -> &Peers {
        &self.peers
    }

    /// Those whose beacons name pages, and are so recent that no instance can count in their place.
    pub(crate) fn with_current_pages(&self) -> impl Iterator<Item = &Source> {
        let recent = self.ages.iter().filter(|(_, age)| **age < OVERDUE);
        let has_pages = |source: &&Source| self.peers.get(source).and_then(Peer::pages).is_some();
        recent.map(|(source, _)| source).filter(has_pages)
    }

    /// The beacons that are not yet known to be live or stale.
    pub(crate) fn undecided(&self) -> impl Iterator<Item = &Beacon> {
        let all = self.peers.iter().map(|(_, peer)| peer);
        let unproven = all.filter(|peer| peer.status().liveness == Liveness::Unproven);
        unproven.map(|peer| &peer.beacon)
    }

    /// The table as the cluster `own` would have it, but with its own pages, and each beacon's age.
    pub(crate) fn finish(mut self, own: Option<Source>) -> (Peers, BTreeMap<Source, Duration>) {
        self.peers.own = own;
        (self.peers, self.ages)
    }
}
