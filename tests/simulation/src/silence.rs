//! What becomes of a cluster whose beacon stops.

use std::time::Duration;

use cloudmap_sim::{Config, Effect, Fault, Simulator};
use tokio::time::sleep;

use crate::peer::{CLUSTERSET, key, numbered_exports, pair, until};
use crate::seeds;

const STEP: Duration = Duration::from_secs(1);
const A_IS_STALE: &str = "peer_stale{peer=\"a\"}";

#[test]
fn a_dead_cluster_becomes_stale_although_some_reads_of_the_feed_hang() {
    seeds::for_each(0..3, |seed| async move {
        let simulator = Simulator::new(Config {
            seed,
            ..Config::default()
        });
        let (a, b) = pair(&simulator, numbered_exports(1, 1, |_| key("shop", "web"))).await;
        let hangs = Fault::new(Effect::Hang)
            .operation("DiscoverInstances")
            .service(CLUSTERSET);
        simulator.inject(hangs.probability(1.0 / 40.0));
        a.kill();
        // The TTL is 120 s, and a fifth of the time goes to reads that hang.
        let stale = until(220, STEP, || b.metric(A_IS_STALE) == Some(1.0)).await;
        anyhow::ensure!(stale.is_some(), "there was no failover");
        Ok(())
    });
}

#[test]
fn a_cluster_that_can_write_instances_but_not_its_beacon_is_polled() {
    seeds::paused(0, async {
        let simulator = Simulator::new(Config::default());
        let mut exports = numbered_exports(60, 1, |n| key("shop", format!("s{n}")));
        let (a, b) = pair(&simulator, exports.clone()).await;
        let polling = || b.metric("polling{reason=\"peer_stale\"}");
        simulator.inject(
            Fault::new(Effect::AccessDenied)
                .writes()
                .service(CLUSTERSET)
                .caller("a"),
        );
        sleep(Duration::from_secs(140)).await;
        assert_eq!((b.metric(A_IS_STALE), polling()), (Some(1.0), Some(1.0)));
        for ((key, hosts), new) in exports.iter_mut().zip(1 << 20..) {
            *hosts = [new].into();
            a.export(key, Some(hosts.clone()));
        }
        assert!(
            until(10, STEP, || b.sees_all(&a) == exports)
                .await
                .is_some()
        );
        simulator.clear_faults();
        assert!(until(30, STEP, || polling() == Some(0.0)).await.is_some());
    });
}
