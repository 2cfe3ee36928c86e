//! Which clusters are live, judged from a short look at their beacons.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::deadline::Deadline;
use super::output::{progress, roughly, some_of};
use crate::cloudmap::{Access, Discovered, Error, Operation};
use crate::model::format::beacon;
use crate::model::format::beacon::Beacon;
use crate::model::format::snapshot::RawInstance;
use crate::model::{ClusterId, ClustersetId, Priority, Source};

const PERIOD: Duration = Duration::from_secs(1);
/// For a write to show. With two heartbeats, it also spans a change of leader.
const MARGIN: Duration = Duration::from_secs(5);
/// More than two clocks differ whose signatures AWS accepts.
const LONG_AGO: Duration = Duration::from_secs(30 * 60);
/// The same once another beacon has borne our own clock out, which is the likelier one to be wrong.
const A_WHILE_AGO: Duration = Duration::from_secs(90);
/// A wait that ends sooner needs no explanation.
const EXPLAIN_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Pulse {
    Live,
    Silent,
    /// It was not watched for long enough.
    Unknown,
}

/// What counts as proof of a pulse.
#[derive(Clone, Copy)]
pub enum Proof<'a> {
    /// The time in a beacon, where that is clear. It saves the wait.
    Clocks,
    /// Only seeing this cluster's beacon move or stand still.
    Watching(&'a ClusterId),
    /// One read will do.
    None,
}

#[derive(Clone, Debug)]
pub struct Heard {
    pub beacon: Beacon,
    pub pulse: Pulse,
    /// Since its last write, by its writer's clock and ours.
    pub age: Option<Duration>,
    first_seen: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Feed {
    pub namespace_missing: bool,
    /// As last read, damaged ones too.
    pub instances: Vec<RawInstance>,
    pub beacons: BTreeMap<Source, Heard>,
}

/// How long a beacon must stand still to be silent.
pub fn patience(beacon: &Beacon) -> Duration {
    2 * beacon.interval + MARGIN
}

impl Feed {
    /// Takes in a read that began `watched` after the first, at `now` in Unix milliseconds.
    pub fn observe(&mut self, read: Discovered, watched: Duration, now: u64, proof: Proof) {
        let mut beacons: Vec<_> = read
            .instances
            .iter()
            .filter_map(|raw| {
                Some((
                    Beacon::decode(&raw.attributes).ok()?,
                    beacon::written(&raw.attributes),
                ))
            })
            .collect();
        // Newest first, so that a copy which was left behind does not pass for a movement.
        beacons.sort_by_key(|(beacon, _)| std::cmp::Reverse(beacon.position()));
        let is_fresh = |beacon: &Beacon, written: Option<u64>| {
            written.is_some_and(|at| Duration::from_millis(now.abs_diff(at)) < patience(beacon))
        };
        let borne_out = beacons
            .iter()
            .any(|(beacon, written)| is_fresh(beacon, *written));
        let too_old = if borne_out { A_WHILE_AGO } else { LONG_AGO };
        for (beacon, written) in beacons {
            let heard = self
                .beacons
                .entry(beacon.source())
                .or_insert_with(|| Heard {
                    beacon: beacon.clone(),
                    pulse: Pulse::Unknown,
                    age: None,
                    first_seen: watched,
                });
            if beacon.position() < heard.beacon.position() {
                continue;
            }
            let since = |written: u64| Duration::from_millis(now.saturating_sub(written));
            let trusted = written.filter(|_| matches!(proof, Proof::Clocks));
            if beacon.position() > heard.beacon.position() || is_fresh(&beacon, trusted) {
                heard.pulse = Pulse::Live;
            } else if heard.pulse == Pulse::Unknown && trusted.is_some_and(|at| since(at) > too_old)
            {
                heard.pulse = Pulse::Silent;
            }
            (heard.beacon, heard.age) = (beacon, written.map(since));
        }
        for heard in self.beacons.values_mut() {
            if heard.pulse == Pulse::Unknown
                && watched >= heard.first_seen + patience(&heard.beacon)
            {
                heard.pulse = Pulse::Silent;
            }
        }
        (self.namespace_missing, self.instances) = (read.namespace_missing, read.instances);
    }

    fn awaited(&self, proof: Proof) -> Vec<&Beacon> {
        let matters = |heard: &&Heard| match proof {
            Proof::Clocks => true,
            Proof::Watching(cluster) => heard.beacon.cluster == *cluster,
            Proof::None => false,
        };
        let unknown = self
            .beacons
            .values()
            .filter(|heard| heard.pulse == Pulse::Unknown);
        unknown.filter(matters).map(|heard| &heard.beacon).collect()
    }
}

/// Reads the feed until each beacon that matters has a pulse, or the deadline has come.
pub async fn watch(
    access: &Access,
    clusterset: &ClustersetId,
    proof: Proof<'_>,
    deadline: Deadline,
) -> Result<Feed, Error> {
    let (location, mut feed) = (access.layout.feed(clusterset), Feed::default());
    let read = || access.discover(&location, Priority::Urgent);
    let now = || Timestamp::now().as_millisecond().unsigned_abs();
    let first = deadline.call(Operation::DiscoverInstances, read()).await?;
    feed.observe(first, Duration::ZERO, now(), proof);

    let (began, mut explained) = (Instant::now(), false);
    let watching = async {
        loop {
            let awaited = feed.awaited(proof);
            let Some(longest) = awaited.iter().map(|beacon| patience(beacon)).max() else {
                return Ok(());
            };
            if began.elapsed() >= EXPLAIN_AFTER && !std::mem::replace(&mut explained, true) {
                progress(&format!(
                    "Waiting up to {} for a heartbeat of {}",
                    roughly(longest),
                    some_of(awaited.iter().map(|beacon| &beacon.cluster))
                ));
            }
            sleep(PERIOD).await;
            let watched = began.elapsed();
            feed.observe(read().await?, watched, now(), proof);
        }
    };
    deadline.run(watching).await.unwrap_or(Ok::<_, Error>(()))?;
    Ok(feed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::fixtures::{NOW, beacon, source};

    /// The pulse after reads of these heartbeats at these seconds, of a beacon written at `written`.
    fn pulse_after(proof: Proof, written: u64, reads: &[(u64, &[u64])]) -> Pulse {
        let mut feed = Feed::default();
        for (second, heartbeats) in reads {
            let read = Discovered {
                instances: heartbeats
                    .iter()
                    .map(|beat| beacon("a", "u", *beat, written))
                    .collect(),
                ..Discovered::default()
            };
            feed.observe(
                read,
                Duration::from_secs(*second),
                NOW + second * 1000,
                proof,
            );
        }
        feed.beacons[&source("a", "u")].pulse
    }

    #[test]
    fn watching_ignores_clocks_and_waits_for_two_heartbeats() {
        let cluster = "a".parse().unwrap();
        let proof = Proof::Watching(&cluster);
        for written in [NOW, 0] {
            assert_eq!(
                pulse_after(proof, written, &[(0, &[1]), (34, &[1])]),
                Pulse::Unknown
            );
            assert_eq!(
                pulse_after(proof, written, &[(0, &[1]), (35, &[1])]),
                Pulse::Silent
            );
            assert_eq!(
                pulse_after(proof, written, &[(0, &[1]), (9, &[2]), (50, &[2])]),
                Pulse::Live
            );
        }
    }

    #[test]
    fn neither_an_old_copy_nor_a_read_that_goes_back_is_a_heartbeat() {
        let reads: [(u64, &[u64]); 3] = [(0, &[3, 7]), (1, &[3]), (35, &[3, 7])];
        assert_eq!(pulse_after(Proof::None, NOW, &reads), Pulse::Silent);
    }

    #[test]
    fn clocks_decide_only_clear_cases() {
        let at_once = |written| pulse_after(Proof::Clocks, written, &[(0, &[1])]);
        assert_eq!(at_once(NOW - 20_000), Pulse::Live);
        assert_eq!(at_once(NOW - 3_600_000), Pulse::Silent);
        assert_eq!(at_once(NOW - 240_000), Pulse::Unknown);
        assert_eq!(at_once(NOW + 240_000), Pulse::Unknown);
    }

    #[test]
    fn a_cluster_that_was_lost_minutes_ago_is_silent_at_once_beside_a_live_one() {
        let read = Discovered {
            instances: vec![beacon("a", "u", 1, NOW - 240_000), beacon("b", "v", 1, NOW)],
            ..Discovered::default()
        };
        let mut feed = Feed::default();
        feed.observe(read, Duration::ZERO, NOW, Proof::Clocks);
        assert_eq!(feed.beacons[&source("a", "u")].pulse, Pulse::Silent);
    }
}
