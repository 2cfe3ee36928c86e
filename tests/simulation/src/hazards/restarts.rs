//! A new leader's first reads show the past, and an id changes hands.

use std::time::Duration;

use cloudmap_sim::{Config, Effect, Fault, Simulator};
use fastrand::Rng;
use k8s_openapi::jiff::SignedDuration;
use serde_json::json;
use tokio::time::sleep;

use super::driver::{asking, mirrored, pair, start, throughout, web, within};
use crate::api_server::{Author, Kind};
use crate::clusterset::cluster::{Cluster, INSTANCES, PACKED};
use crate::peer::{CLUSTERSET, FEED, key};
use crate::seeds;

#[test]
fn an_old_beacon_does_not_bring_back_a_drain_that_newer_pages_have_ended() {
    seeds::paused(0, async {
        let (simulator, mut east, mut west) = pair(INSTANCES).await;
        west.run(&web(), [2]);
        east.set_drained(true);
        within(60, || west.serves(&web(), [2])).await;
        sleep(Duration::from_secs(20)).await;
        let (id, drained) = east.beacon(&simulator).unwrap();
        east.set_drained(false);
        within(60, || west.serves(&web(), [1, 2])).await;
        sleep(Duration::from_secs(20)).await;

        east.stop(0, true);
        sleep(Duration::from_secs(3)).await;
        simulator
            .admin()
            .put_instance(FEED, CLUSTERSET, &id, drained);
        west.restart("");
        throughout(60, || west.serves(&web(), [1, 2])).await;
    });
}

#[test]
fn an_old_page_does_not_bring_back_a_slice_that_came_from_instances_and_was_deleted() {
    seeds::paused(0, async {
        let simulator = Simulator::new(Config::default());
        let denied = Fault::new(Effect::AccessDenied).namespace(FEED);
        simulator.inject(denied.caller("west"));
        let [mut east, mut west] = ["east", "west"].map(|name| start(name, PACKED, &simulator));
        west.run(&web(), [9]);
        east.run_as(&web(), [1], asking());
        sleep(Duration::from_secs(60)).await;
        let (pages, beacon) = (east.stored_pages(&simulator), east.beacon(&simulator));
        east.run_as(&web(), [1, 2], asking());
        within(30, || west.serves(&web(), [1, 2, 9])).await;
        assert!(!west.imports_by_pages(&web()));
        east.end_export(&web());
        within(90, || west.serves(&web(), [9])).await;

        east.stop(0, true);
        sleep(Duration::from_secs(3)).await;
        simulator.admin().seed(FEED, &east.pages_service(), pages);
        simulator.admin().seed(FEED, CLUSTERSET, beacon);
        simulator.clear_faults();
        west.restart("");
        throughout(60, || west.serves(&web(), [9])).await;
    });
}

#[test]
fn an_old_page_of_a_stale_cluster_brings_no_endpoint_back_and_its_traffic_still_leaves() {
    seeds::paused(0, async {
        let (simulator, mut east, mut west) = pair(PACKED).await;
        let pages = east.stored_pages(&simulator);
        east.run(&web(), [2]);
        within(30, || west.serves(&web(), [2])).await;

        east.stop(0, true);
        sleep(Duration::from_secs(3)).await;
        simulator.admin().seed(FEED, &east.pages_service(), pages);
        west.restart("");
        throughout(240, || west.serves(&web(), [2])).await;
        west.run(&web(), [9]);
        within(60, || west.serves(&web(), [9])).await;
    });
}

#[test]
fn a_stand_in_withdraws_when_the_owner_of_its_id_returns() {
    for flags in [INSTANCES, PACKED] {
        seeds::paused(0, async {
            let (simulator, mut east, west) = pair(flags).await;
            sleep(Duration::from_secs(30)).await;
            east.stop(0, true);
            let flags = format!("{flags} --cluster-id=east --replace-silent-cluster=true");
            let mut stand_in = Cluster::new("stand-in", &flags, &simulator, Rng::with_seed(0));
            stand_in.id = "east";
            stand_in.create_namespace("shop");
            stand_in.start(0, SignedDuration::ZERO);
            let only_its_own = key("shop", "api");
            stand_in.run(&web(), [2]);
            stand_in.run(&only_its_own, [3]);
            within(200, || {
                west.serves(&web(), [2]) && west.serves(&only_its_own, [3])
            })
            .await;

            east.start(0, SignedDuration::ZERO);
            within(20, || {
                west.serves(&web(), [1]) && west.serving(&only_its_own).is_empty()
            })
            .await;
            // The owner's next heartbeat confirms that it has no such export.
            within(25, || !west.has_import(&only_its_own)).await;
            within(90, || mirrored(&simulator, &only_its_own) == 0).await;
            let newcomer = start("north", "", &simulator);
            throughout(300, || {
                !west.has_import(&only_its_own) && !newcomer.has_import(&only_its_own)
            })
            .await;
            assert!(newcomer.serves(&web(), [1]));
        });
    }
}

#[test]
fn services_in_a_new_clusters_first_pages_are_imported_although_it_is_still_adding_others() {
    seeds::for_each(0..4, |seed| async move {
        let (simulator, _east, west) = pair(PACKED).await;
        sleep(Duration::from_millis(30_000 + seed % 4 * 250)).await;
        let north = start("north", PACKED, &simulator);
        let name = |number: u32| key("shop", format!("s{number}"));
        for number in 1..=40 {
            north.run(&name(number), [100 + number]);
            sleep(Duration::from_millis(300)).await;
        }
        within(6, || {
            (1..=40).all(|number| west.serves(&name(number), [100 + number]))
        })
        .await;
        Ok(())
    });
}

#[test]
fn an_import_lists_a_cluster_that_has_slices_also_while_it_cannot_be_read() {
    seeds::paused(0, async {
        let (simulator, _east, mut west) = pair("").await;
        let name = Kind::ServiceImport.named("shop", "web");
        sleep(Duration::from_secs(5)).await;
        west.stop(0, true);
        let unlisted = json!({"status": {"clusters": []}});
        (west.api.objects().patch(Author::Somebody, &name, &unlisted)).unwrap();
        simulator.inject(Fault::new(Effect::Outage));
        west.start(0, SignedDuration::ZERO);
        let clusters = || west.api.objects().get(&name).unwrap()["status"]["clusters"].clone();
        within(30, || clusters() == json!([{"cluster": "east"}])).await;
    });
}
