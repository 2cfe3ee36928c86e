//! What stays in the cache in front of Cloud Map, and what an eviction looks like.

use std::time::Duration;

use cloudmap_sim::{Config, Simulator};
use tokio::time::sleep;

use crate::peer::{Exports, Hosts, NOT_IMPORTED, Peer, key, until};
use crate::seeds;

const STEP: Duration = Duration::from_secs(1);

#[test]
fn a_service_that_nobody_asks_about_is_evicted_and_is_then_unknown_rather_than_empty() {
    seeds::paused(0, async {
        let simulator = Simulator::new(Config::default());
        let start = |name, exports| Peer::direct(name, &simulator, exports);
        let (used, unused, hosts) = (
            key("shop", "web"),
            key(NOT_IMPORTED, "web"),
            Hosts::from([1, 2]),
        );
        let east = start(
            "east",
            [&used, &unused]
                .map(|key| (key.clone(), hosts.clone()))
                .into(),
        );
        let west = start("west", Exports::new());
        let sees = |key| west.sees(&east, key).as_ref() == Some(&hosts);
        assert!(
            until(90, STEP, || sees(&used) && sees(&unused))
                .await
                .is_some()
        );

        sleep(Duration::from_secs(35 * 60)).await;
        assert!(sees(&used));
        assert!(
            east.cloud_map.view_or_request(&unused).is_some(),
            "its exporter needs it"
        );
        assert!(west.cloud_map.view_or_request(&unused).is_none());
        assert!(until(2, STEP, || sees(&unused)).await.is_some());
    });
}
