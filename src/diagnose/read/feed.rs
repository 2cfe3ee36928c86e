//! Reads the change feed, and watches it until it shows which clusters are live.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use super::Reader;
use crate::cloudmap::{Discovered, Error, Operation};
use crate::diagnose::output::{progress, roughly, some_of};
use crate::model::format::beacon::Beacon;
use crate::model::peers::{Probe, watch_time};
use crate::model::{ClusterId, Priority};

pub(crate) const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Whose liveness a command needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WaitFor<'a> {
    /// Every cluster's. Clocks decide the clear cases, which saves the wait.
    All,
    /// One cluster's, without trusting clocks.
    Cluster(&'a ClusterId),
    /// One read will do.
    Nobody,
}

pub(crate) fn unix_millis() -> u64 {
    Timestamp::now().as_millisecond().unsigned_abs()
}

impl Reader<'_> {
    pub(super) async fn read_feed(&self, probe: &mut Probe) -> Result<Discovered, Error> {
        let (location, began) = (self.access.layout.feed(self.clusterset), Instant::now());
        let read = self.access.discover(&location, Priority::Urgent).await?;
        probe.observe(&read.instances, began, unix_millis());
        Ok(read)
    }

    /// Reads on until the liveness asked for is known, or until the deadline.
    pub(super) async fn watch_feed(&self, probe: &mut Probe) -> Result<(), Error> {
        let matters = |beacon: &&Beacon| match self.wait_for {
            WaitFor::All => true,
            WaitFor::Cluster(cluster) => beacon.cluster == *cluster,
            WaitFor::Nobody => false,
        };
        let watching = async {
            for round in 0.. {
                let undecided = Vec::from_iter(probe.undecided().filter(matters));
                let Some(longest) = undecided.iter().map(|one| watch_time(one)).max() else {
                    break;
                };
                // A wait that ends sooner needs no explanation.
                if round == 2 {
                    let longest = roughly(longest);
                    let ids = some_of(undecided.iter().map(|one| &one.cluster));
                    progress(&format!("Waiting up to {longest} for a heartbeat of {ids}"));
                }
                tokio::time::sleep(POLL_INTERVAL).await;
                self.read_feed(probe).await?;
            }
            Ok(())
        };
        self.deadline.run(watching).await.unwrap_or_else(|| {
            let retried = (self.access.gateway).latest_failure(Operation::DiscoverInstances);
            retried.map_or(Ok(()), Err)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::fixtures::{NOW, beacon, read_feed, source};
    use crate::model::Liveness;

    const TRUST_CLOCKS: bool = true;

    /// The liveness after reads of these heartbeats at these seconds, of a beacon written at `written`.
    fn liveness_after(trust_clocks: bool, written: u64, reads: &[(u64, &[u64])]) -> Liveness {
        let began = Instant::now();
        let mut probe = Probe::new(trust_clocks);
        for (second, heartbeats) in reads {
            let beacons = heartbeats
                .iter()
                .map(|beat| beacon("a", "u", *beat, written));
            let now = began + Duration::from_secs(*second);
            probe.observe(&Vec::from_iter(beacons), now, NOW + second * 1000);
        }
        let peer = probe.peers().get(&source("a", "u"));
        peer.unwrap().status().liveness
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
        let set = read_feed(vec![
            beacon("a", "u", 1, NOW - 240_000),
            beacon("b", "v", 1, NOW),
        ]);
        let lost = set.peers.get(&source("a", "u")).unwrap();
        assert_eq!(lost.status().liveness, Liveness::Stale);
    }
}
