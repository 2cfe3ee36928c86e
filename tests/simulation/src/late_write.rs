//! A registration that its writer no longer waits for may still land, and importers may hold it.

use std::sync::Arc;
use std::time::Duration;

use cloudmap_mcs::testing::{Announcement, Beacon};
use cloudmap_sim::{Config, Effect, Fault, Simulator};
use tokio::time::sleep;

use crate::line::Line;
use crate::peer::{CLUSTERSET, Peer, key, until};
use crate::seeds;

const STEP: Duration = Duration::from_millis(250);

fn last_announcement(simulator: &Simulator) -> Announcement {
    let beacons = simulator
        .admin()
        .instances("cloudmap-mcs.internal", CLUSTERSET);
    let beacon = Beacon::decode(beacons.values().next().unwrap()).unwrap();
    beacon.changes.last().unwrap().1.clone()
}

#[test]
fn a_digest_without_a_registration_that_was_given_up_vouches_for_nothing() {
    seeds::paused(0, async {
        let simulator = Simulator::new(Config::default());
        let web = key("shop", "web");
        let line = Arc::new(Line::new(&simulator, "east"));
        let east = Peer::start("east", &simulator, line, [(web.clone(), [1].into())].into());
        sleep(Duration::from_secs(90)).await;
        let before = last_announcement(&simulator);

        simulator.inject(Fault::new(Effect::ServerError).operation("GetOperation"));
        simulator.inject(Fault::new(Effect::StallOperation).service("web"));
        east.export(&web, Some([1, 2].into()));
        let gave_up = until(300, STEP, || {
            let now = last_announcement(&simulator);
            now != before && now.digest.count == 1
        });
        assert!(gave_up.await.is_some());
        assert_eq!(last_announcement(&simulator).stamp, 0);

        simulator.clear_faults();
        let vouches = until(300, STEP, || {
            let now = last_announcement(&simulator);
            now.digest.count == 2 && now.stamp > before.stamp
        });
        assert!(vouches.await.is_some());
    });
}
