//! A failed read is no read. These outages outlast the doubt that would hide an empty one.

use std::sync::Arc;
use std::time::Duration;

use cloudmap_mcs::testing::REMOVAL_TIMEOUT;
use cloudmap_sim::{Config, Effect, Fault, Simulator};

use crate::line::Line;
use crate::peer::{Exports, Hosts, Peer, key, until};
use crate::seeds;

const STEP: Duration = Duration::from_secs(1);
const OUTAGE_SECONDS: u64 = 4 * REMOVAL_TIMEOUT.as_secs();

fn start(name: &str, simulator: &Simulator, exports: Exports) -> Peer {
    let line = Arc::new(Line::new(simulator, name));
    Peer::start(name, simulator, line, exports)
}

#[test]
fn reads_that_fail_for_minutes_neither_empty_a_view_nor_make_one() {
    for effect in [
        Effect::Throttle,
        Effect::ServerError,
        Effect::Outage,
        Effect::AccessDenied,
        Effect::Disconnect,
        Effect::Hang,
    ] {
        seeds::paused(0, async {
            let simulator = Simulator::new(Config::default());
            let (web, hosts) = (key("shop", "web"), Hosts::from([1, 2]));
            let east = start("east", &simulator, [(web.clone(), hosts.clone())].into());
            let sees_all = |peer: &Peer| peer.sees(&east, &web).as_ref() == Some(&hosts);
            let west = start("west", &simulator, Exports::new());
            assert!(until(90, STEP, || sees_all(&west)).await.is_some());

            for caller in ["west", "north"] {
                simulator.inject(Fault::new(effect.clone()).caller(caller));
            }
            let north = start("north", &simulator, Exports::new());
            let misled = until(OUTAGE_SECONDS, STEP, || {
                !sees_all(&west) || north.cloud_map.view_or_request(&web).is_some()
            });
            assert_eq!(misled.await, None, "{effect:?}");

            simulator.clear_faults();
            let caught_up = until(120, STEP, || sees_all(&west) && sees_all(&north));
            assert!(caught_up.await.is_some(), "{effect:?}");
        });
    }
}
