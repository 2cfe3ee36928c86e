//! Reads the change feed until it shows which clusters are live.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::deadline::Deadline;
use super::output::{progress, roughly, some_of};
use crate::cloudmap::{Access, Discovered, Error, Operation};
use crate::model::format::beacon::Beacon;
use crate::model::format::{RawInstance, beacon};
use crate::model::peers::{Probe, ProbedPeer, watch_time};
use crate::model::{ClusterId, ClustersetId, Liveness, Priority, Source};

const READ_INTERVAL: Duration = Duration::from_secs(1);
/// A wait that ends sooner needs no explanation.
const EXPLAIN_AFTER: Duration = Duration::from_secs(2);

/// Whose liveness a command needs.
#[derive(Clone, Copy)]
pub(crate) enum WaitFor<'a> {
    /// Every cluster's. Clocks decide the clear cases, which saves the wait.
    All,
    /// One cluster's, without trusting clocks.
    Cluster(&'a ClusterId),
    /// One read will do.
    Nobody,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Feed {
    pub namespace_missing: bool,
    /// As last read, damaged ones too.
    pub instances: Vec<RawInstance>,
    pub beacons: BTreeMap<Source, ProbedPeer>,
}

impl Feed {
    /// The feed after one more read, which began at `now`.
    pub(crate) fn after(
        read: Discovered,
        probe: &mut Probe,
        now: Instant,
        unix_millis: u64,
    ) -> Self {
        let decode = |raw: &RawInstance| {
            Some((
                Beacon::decode(&raw.attributes).ok()?,
                beacon::written(&raw.attributes),
            ))
        };
        let beacons = read.instances.iter().filter_map(decode).collect();
        probe.observe(beacons, now.into_std(), unix_millis);
        Self {
            namespace_missing: read.namespace_missing,
            instances: read.instances,
            beacons: probe.results().clone(),
        }
    }

    fn undecided(&self, wait_for: WaitFor) -> Vec<&Beacon> {
        let matters = |beacon: &&Beacon| match wait_for {
            WaitFor::All => true,
            WaitFor::Cluster(cluster) => beacon.cluster == *cluster,
            WaitFor::Nobody => false,
        };
        let unproven = self
            .beacons
            .values()
            .filter(|peer| peer.liveness == Liveness::Unproven);
        unproven.map(|peer| &peer.beacon).filter(matters).collect()
    }
}

pub(crate) fn unix_millis() -> u64 {
    Timestamp::now().as_millisecond().unsigned_abs()
}

/// Reads the feed until the liveness asked for is known, or until the deadline.
pub(crate) async fn watch_feed(
    access: &Access,
    clusterset: &ClustersetId,
    wait_for: WaitFor<'_>,
    deadline: Deadline,
) -> Result<Feed, Error> {
    let location = access.layout.feed(clusterset);
    let read = || access.discover(&location, Priority::Urgent);
    let first = deadline
        .call(access, Operation::DiscoverInstances, read())
        .await?;

    let (began, mut explained) = (Instant::now(), false);
    let mut probe = Probe::new(matches!(wait_for, WaitFor::All));
    let mut feed = Feed::after(first, &mut probe, began, unix_millis());
    let watching = async {
        loop {
            let undecided = feed.undecided(wait_for);
            let Some(longest) = undecided.iter().map(|beacon| watch_time(beacon)).max() else {
                return Ok(());
            };
            if began.elapsed() >= EXPLAIN_AFTER && !std::mem::replace(&mut explained, true) {
                progress(&format!(
                    "Waiting up to {} for a heartbeat of {}",
                    roughly(longest),
                    some_of(undecided.iter().map(|beacon| &beacon.cluster))
                ));
            }
            sleep(READ_INTERVAL).await;
            let now = Instant::now();
            feed = Feed::after(read().await?, &mut probe, now, unix_millis());
        }
    };
    deadline.run(watching).await.unwrap_or(Ok::<_, Error>(()))?;
    Ok(feed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::fixtures::{NOW, beacon, source};

    const TRUST_CLOCKS: bool = true;

    /// The liveness after reads of these heartbeats at these seconds, of a beacon written at `written`.
    fn liveness_after(trust_clocks: bool, written: u64, reads: &[(u64, &[u64])]) -> Liveness {
        let began = Instant::now();
        let mut probe = Probe::new(trust_clocks);
        for (second, heartbeats) in reads {
            let beacons = heartbeats
                .iter()
                .map(|beat| beacon("a", "u", *beat, written));
            let read = Discovered {
                instances: beacons.collect(),
                ..Discovered::default()
            };
            let now = began + Duration::from_secs(*second);
            Feed::after(read, &mut probe, now, NOW + second * 1000);
        }
        probe.results()[&source("a", "u")].liveness
    }

    #[test]
    fn watching_ignores_clocks_and_waits_for_two_heartbeats() {
        for written in [NOW, 0] {
            assert_eq!(
                liveness_after(!TRUST_CLOCKS, written, &[(0, &[1]), (34, &[1])]),
                Liveness::Unproven
            );
            assert_eq!(
                liveness_after(!TRUST_CLOCKS, written, &[(0, &[1]), (35, &[1])]),
                Liveness::Stale
            );
            assert_eq!(
                liveness_after(!TRUST_CLOCKS, written, &[(0, &[1]), (9, &[2]), (50, &[2])]),
                Liveness::Live
            );
        }
    }

    #[test]
    fn neither_an_old_copy_nor_a_read_that_goes_back_is_a_heartbeat() {
        let reads: [(u64, &[u64]); 3] = [(0, &[3, 7]), (1, &[3]), (35, &[3, 7])];
        assert_eq!(liveness_after(!TRUST_CLOCKS, NOW, &reads), Liveness::Stale);
    }

    #[test]
    fn clocks_decide_only_clear_cases() {
        let at_once = |written| liveness_after(TRUST_CLOCKS, written, &[(0, &[1])]);
        assert_eq!(at_once(NOW - 20_000), Liveness::Live);
        assert_eq!(at_once(NOW - 3_600_000), Liveness::Stale);
        assert_eq!(at_once(NOW - 240_000), Liveness::Unproven);
        assert_eq!(at_once(NOW + 240_000), Liveness::Unproven);
    }

    #[test]
    fn a_cluster_that_was_lost_minutes_ago_is_silent_at_once_beside_a_live_one() {
        let read = Discovered {
            instances: vec![beacon("a", "u", 1, NOW - 240_000), beacon("b", "v", 1, NOW)],
            ..Discovered::default()
        };
        let now = Instant::now();
        let feed = Feed::after(read, &mut Probe::new(TRUST_CLOCKS), now, NOW);
        assert_eq!(feed.beacons[&source("a", "u")].liveness, Liveness::Stale);
    }
}
