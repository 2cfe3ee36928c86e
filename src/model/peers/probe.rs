//! Liveness for a command that watches the feed for less than a minute.
//!
//! [`Peers`] decides whether a beacon has moved. The controller then waits for its TTL, and for
//! another beacon to move. A command has no time for that, and the last cluster has no other.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::liveness::{Peers, silence_limit};
use crate::model::Liveness;
use crate::model::Source;
use crate::model::format::beacon::Beacon;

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

#[derive(Clone, Debug)]
pub(crate) struct ProbedPeer {
    pub beacon: Beacon,
    pub liveness: Liveness,
    /// Since its last write, by its writer's clock and ours.
    pub age: Option<Duration>,
}

#[derive(Debug)]
pub(crate) struct Probe {
    peers: Peers,
    trust_clocks: bool,
    results: BTreeMap<Source, ProbedPeer>,
}

impl Probe {
    /// With `trust_clocks`, the time of a beacon's last write decides the clear cases at once.
    pub(crate) fn new(trust_clocks: bool) -> Self {
        Self {
            peers: Peers::new(Duration::ZERO),
            trust_clocks,
            results: BTreeMap::new(),
        }
    }

    pub(crate) fn results(&self) -> &BTreeMap<Source, ProbedPeer> {
        &self.results
    }

    /// Takes in one read: each beacon with the time of its write, in Unix milliseconds.
    pub(crate) fn observe(
        &mut self,
        mut read: Vec<(Beacon, Option<u64>)>,
        now: Instant,
        unix_millis: u64,
    ) {
        // Newest first, so that an old copy beside a beacon does not look like a heartbeat.
        read.sort_by_key(|(beacon, _)| Reverse(beacon.position()));
        let beacons = read.iter().map(|(beacon, _)| beacon.clone());
        self.peers.observe(beacons.collect(), now);

        let is_recent = |(beacon, written): &(Beacon, Option<u64>)| {
            written.is_some_and(|at| {
                Duration::from_millis(unix_millis.abs_diff(at)) < watch_time(beacon)
            })
        };
        let max_skew = if read.iter().any(is_recent) {
            MAX_SKEW_OF_PEER
        } else {
            MAX_SKEW
        };
        let mut earlier = std::mem::take(&mut self.results);
        for (source, peer) in self.peers.iter() {
            let earlier = earlier.remove(source);
            let current = read.iter().find(|(beacon, _)| *beacon == peer.beacon);
            let age = match current {
                Some((_, written)) => {
                    written.map(|at| Duration::from_millis(unix_millis.saturating_sub(at)))
                }
                None => earlier.as_ref().and_then(|earlier| earlier.age),
            };
            let has_moved = peer.status().liveness == Liveness::Live;
            let is_unchanged = now.duration_since(peer.moved_at) >= watch_time(&peer.beacon);
            let is_old = self.trust_clocks && age.is_some_and(|age| age > max_skew);
            let liveness = match earlier.map_or(Liveness::Unproven, |earlier| earlier.liveness) {
                _ if has_moved || self.trust_clocks && current.is_some_and(is_recent) => {
                    Liveness::Live
                }
                Liveness::Unproven if is_unchanged || is_old => Liveness::Stale,
                earlier => earlier,
            };
            let beacon = peer.beacon.clone();
            self.results.insert(
                source.clone(),
                ProbedPeer {
                    beacon,
                    liveness,
                    age,
                },
            );
        }
    }
}
