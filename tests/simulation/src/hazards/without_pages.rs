//! Pages cannot be written or read, so the mirror must carry the traffic.

use std::time::Duration;

use cloudmap_sim::{Config, Effect, Fault, Quotas, Simulator};
use tokio::time::sleep;

use super::driver::{pair, start, throughout, web, within};
use crate::clusterset::cluster::{INSTANCES, PACKED};
use crate::peer::{FEED, key};
use crate::seeds;

const POLLS: &str = r#"polling{reason="peer_without_pages"}"#;

#[test]
fn a_cluster_that_can_no_longer_write_the_feeds_namespace_is_followed_by_its_mirror() {
    seeds::paused(0, async {
        let (simulator, east, west) = pair(INSTANCES).await;
        let (shrinking, steady, new) = (key("shop", "api"), key("shop", "db"), key("shop", "new"));
        east.run(&shrinking, [11, 12]);
        east.run(&steady, [21]);
        sleep(Duration::from_secs(60)).await;

        let denied = Fault::new(Effect::AccessDenied).writes().namespace(FEED);
        simulator.inject(denied.caller("east"));
        // Just after the last page, so their stamps alone do not show that they are later.
        east.run(&web(), [2]);
        east.run(&shrinking, [11]);
        east.run(&new, [31]);
        let follows = || {
            assert!(west.serves(&steady, [21]) && west.serving(&shrinking).contains(&11));
            west.serves(&web(), [2]) && west.serves(&shrinking, [11]) && west.serves(&new, [31])
        };
        within(200, follows).await;
        assert_eq!(west.metric(r#"polling{reason="peer_stale"}"#), Some(1.0));
        throughout(120, follows).await;

        simulator.clear_faults();
        throughout(90, follows).await;
        assert_eq!(west.metric(r#"polling{reason="peer_stale"}"#), Some(0.0));
        east.run(&web(), [3]);
        within(5, || west.serves(&web(), [3])).await;
        assert!(west.imports_by_pages(&web()));
    });
}

#[test]
fn a_cluster_whose_first_pages_cannot_be_written_is_polled_in_spite_of_its_beacon() {
    for by_quota in [true, false] {
        seeds::paused(0, async {
            let simulator = Simulator::new(Config::default());
            let west = start("west", "", &simulator);
            sleep(Duration::from_secs(30)).await;
            let east = start("east", "", &simulator);
            if by_quota {
                // For one more beacon.
                let room = simulator.admin().instance_count() + 1;
                simulator.configure(|config| config.quotas.instances_per_namespace = room);
            }
            let denied = Fault::new(Effect::AccessDenied).operation("CreateService");
            let denied = simulator.inject(denied.service(&east.pages_service()));
            east.run(&web(), [1]);
            if by_quota {
                within(30, || east.beacon(&simulator).is_some()).await;
                simulator.clear_fault(denied);
            }
            within(40, || west.serves(&web(), [1])).await;
            throughout(60, || west.serves(&web(), [1])).await;
            assert!(east.beacon(&simulator).is_some() && east.stored_pages(&simulator).is_empty());
            assert_eq!(west.metric(POLLS), Some(1.0));
            assert!(east.is(&web(), "Ready"), "others can import it");
            east.run(&web(), [2]);
            within(15, || west.serves(&web(), [2])).await;

            simulator.clear_faults();
            simulator.configure(|config| config.quotas = Quotas::default());
            throughout(120, || west.serves(&web(), [2])).await;
            assert_eq!(west.metric(POLLS), Some(0.0));
        });
    }
}

#[test]
fn an_importer_that_is_denied_the_feeds_namespace_follows_the_mirror() {
    seeds::paused(0, async {
        let (simulator, east, west) = pair(INSTANCES).await;
        sleep(Duration::from_secs(60)).await;
        let denied = Fault::new(Effect::AccessDenied).namespace(FEED);
        simulator.inject(denied.caller("west"));
        throughout(30, || west.serves(&web(), [1])).await;
        east.run(&web(), [2]);
        within(90, || west.serves(&web(), [2])).await;
    });
}

#[test]
fn an_importer_that_is_denied_one_peers_pages_follows_that_mirror_among_many_services() {
    seeds::paused(0, async {
        let (simulator, east, west) = pair(INSTANCES).await;
        (0..60).for_each(|n| west.run(&key("shop", format!("s{n}")), [100 + n]));
        sleep(Duration::from_secs(60)).await;
        let denied = Fault::new(Effect::AccessDenied).service(&east.pages_service());
        simulator.inject(denied.caller("west"));
        east.run(&web(), [1, 2]);
        within(20, || west.serves(&web(), [1, 2])).await;
    });
}

#[test]
fn a_leader_that_cannot_read_the_feed_leaves_the_last_ones_pages_standing() {
    seeds::paused(0, async {
        let (simulator, mut east, west) = pair(PACKED).await;
        let asked = key("shop", "api");
        east.run_as(&asked, [5], super::driver::asking());
        sleep(Duration::from_secs(60)).await;
        let unreadable = Fault::new(Effect::ServerError).operation("DiscoverInstances");
        simulator.inject(unreadable.namespace(FEED).caller("east"));
        east.restart("");
        throughout(300, || west.serves(&web(), [1])).await;
    });
}
