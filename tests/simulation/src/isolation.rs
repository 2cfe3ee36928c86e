//! One service's failures do not hurt another.

use std::sync::Arc;
use std::time::Duration;

use cloudmap_sim::{Config, Effect, Fault, Plane, Simulator};
use tokio::time::{sleep, timeout};

use crate::line::Line;
use crate::peer::{CLUSTERSET, Hosts, Peer, key, until};
use crate::seeds;

const STEP: Duration = Duration::from_millis(100);
const SECOND: Duration = Duration::from_secs(1);
const BROKEN: u32 = 8;

#[test]
fn services_that_are_denied_or_fail_do_not_slow_the_operation_for_others() {
    for effect in seeds::cases([Effect::AccessDenied, Effect::ServerError]) {
        for operation in seeds::cases(["RegisterInstance", "DeregisterInstance"]) {
            seeds::paused(0, async {
                let (simulator, web) = (Simulator::new(Config::default()), key("shop", "web"));
                let broken = || (0..BROKEN).map(|n| key("shop", format!("broken-{n}")));
                let exports = broken()
                    .chain([web.clone()])
                    .map(|key| (key, Hosts::from([1, 2])));
                let line = Arc::new(Line::new(&simulator, "east"));
                let east = Peer::start("east", &simulator, line, exports.collect());
                assert!(until(120, STEP, || east.is_done()).await.is_some());

                for key in broken() {
                    simulator.inject(
                        Fault::new(effect.clone())
                            .operation(operation)
                            .service(key.name()),
                    );
                    east.export(&key, Some(Hosts::from([3])));
                }
                let mut slowest = Duration::ZERO;
                for round in 0..4 {
                    sleep(Duration::from_secs(70)).await;
                    for count in [40, 1] {
                        let hosts: Hosts = (1..=count).collect();
                        east.export(&web, Some(hosts.clone()));
                        let arrived = || east.sees(&east, &web).as_ref() == Some(&hosts);
                        let took = until(120, STEP, arrived).await.unwrap();
                        // Until another service succeeds, server errors look like an outage.
                        if round > 0 || matches!(effect, Effect::AccessDenied) {
                            slowest = slowest.max(took);
                        }
                    }
                }
                println!("{effect:?} of {operation}: a change took {slowest:?}");
                assert!(
                    slowest < Duration::from_secs(3),
                    "{effect:?} of {operation}: {slowest:?}"
                );
            });
        }
    }
}

/// It exports `shop/web`, and `shop/broken` if asked. Somebody else has created that one.
async fn exporting(simulator: &Simulator, names: &[&str]) -> Peer {
    simulator.admin().create_service("shop", "broken");
    let exports = names
        .iter()
        .map(|name| (key("shop", name), Hosts::from([1])));
    let east = Peer::start(
        "east",
        simulator,
        Arc::new(Line::new(simulator, "east")),
        exports.collect(),
    );
    assert!(until(120, STEP, || east.is_done()).await.is_some());
    east
}

/// Returns whether it has left within `seconds`.
async fn leave(peer: &Peer, seconds: u32) -> bool {
    let exports = peer.exports();
    exports.keys().for_each(|key| peer.export(key, None));
    let leaving = peer.cloud_map.leave(|key| exports.contains_key(key));
    timeout(SECOND * seconds, leaving).await.is_ok()
}

fn beacons(simulator: &Simulator) -> usize {
    simulator
        .admin()
        .instances("cloudmap-mcs.internal", CLUSTERSET)
        .len()
}

#[test]
fn a_change_of_cluster_id_does_not_wait_for_a_service_that_cannot_be_read() {
    for effect in [Effect::AccessDenied, Effect::ServerError] {
        seeds::paused(0, async {
            let simulator = Simulator::new(Config::default());
            simulator.inject(Fault::new(effect).service("broken"));
            let east = exporting(&simulator, &["web"]).await;
            assert!(leave(&east, 60).await);
            assert!(simulator.admin().instances("shop", "web").is_empty());
            assert_eq!(beacons(&simulator), 0);
        });
    }
}

#[test]
fn the_old_beacon_stays_while_instances_could_not_be_withdrawn() {
    seeds::paused(0, async {
        let simulator = Simulator::new(Config::default());
        let east = exporting(&simulator, &["web", "broken"]).await;
        simulator.inject(Fault::new(Effect::AccessDenied).service("broken"));
        assert!(leave(&east, 60).await);
        assert!(simulator.admin().instances("shop", "web").is_empty());
        assert_eq!(beacons(&simulator), 1);
    });
}

#[test]
fn a_change_of_cluster_id_waits_out_an_outage_of_either_plane() {
    for plane in [Plane::Control, Plane::Discovery] {
        seeds::paused(0, async {
            let simulator = Simulator::new(Config::default());
            let east = exporting(&simulator, &["web"]).await;
            simulator.inject(Fault::new(Effect::Outage).plane(plane));
            assert!(!leave(&east, 300).await, "{plane:?}");
            simulator.clear_faults();
            assert!(leave(&east, 120).await);
            assert!(simulator.admin().instances("shop", "web").is_empty());
            assert_eq!(beacons(&simulator), 0);
        });
    }
}
