//! A stale cluster stays stale, and decides nothing. These run without checks.

use cloudmap_mcs::api::marks;
use k8s_openapi::jiff::SignedDuration;
use serde_json::json;

use super::{GREEN, Set, wait};
use crate::api_server::{Author, Kind};
use crate::clusterset::cluster::{Cluster, FEED_OFF};
use crate::clusterset::routes::items;
use crate::hazards::driver::{throughout, web, within};
use crate::peer::{CLUSTERSET, FEED};
use crate::seeds;

const STALE: &str = r#"peer_stale{peer="blue"}"#;

/// `green` has found `blue` stale.
async fn after_a_loss() -> (Set, Cluster, Cluster) {
    let (set, mut blue, green) = Set::with(2, "").await;
    blue.stop(0, true);
    within(160, || green.serves(&web(), GREEN)).await;
    wait(2).await;
    (set, blue, green)
}

#[test]
fn its_beacon_is_deleted_and_it_stays_out_until_it_shows_life() {
    for flags in ["", FEED_OFF] {
        seeds::paused(0, async {
            let (set, mut blue, mut green) = after_a_loss().await;
            let (id, _) = blue.beacon(&set.simulator).unwrap();
            assert!(set.simulator.admin().remove_instance(FEED, CLUSTERSET, &id));
            throughout(500, || green.serves(&web(), GREEN)).await;
            green.restart("");
            throughout(400, || green.serves(&web(), GREEN)).await;
            assert_eq!(green.metric(STALE), Some(1.0));
            blue.restart(flags);
            within(90, || green.serves(&web(), [1, 2, 101, 102])).await;
        });
    }
}

#[test]
fn it_turns_the_feed_off_while_the_importer_is_away_and_gets_its_traffic_back() {
    seeds::paused(0, async {
        let (_set, mut blue, mut green) = after_a_loss().await;
        green.stop(0, true);
        blue.restart(FEED_OFF);
        wait(200).await;
        green.restart("");
        within(300, || green.serves(&web(), [1, 2, 101, 102])).await;
        throughout(300, || green.serves(&web(), [1, 2, 101, 102])).await;
    });
}

#[test]
fn without_a_beacon_it_stays_stale_across_a_restart_where_it_must_serve_too() {
    seeds::paused(0, async {
        let (set, blue, mut green) = after_a_loss().await;
        green.run(&web(), []);
        let (id, _) = blue.beacon(&set.simulator).unwrap();
        assert!(set.simulator.admin().remove_instance(FEED, CLUSTERSET, &id));
        wait(400).await;
        green.restart("");
        throughout(300, || green.serves(&web(), [1, 2])).await;
        green.run(&web(), GREEN);
        within(40, || green.serves(&web(), GREEN)).await;
    });
}

#[test]
fn the_metric_outlasts_a_restart() {
    seeds::paused(0, async {
        let (_set, _blue, mut green) = after_a_loss().await;
        green.restart("");
        wait(3).await;
        throughout(200, || green.metric(STALE) == Some(1.0)).await;
    });
}

#[test]
fn it_does_not_return_when_another_falls_silent() {
    for (pods, serve) in [(18, false), (19, true)] {
        seeds::paused(0, async {
            let (set, mut blue, mut green) = Set::with(pods, "").await;
            let mut old = set.start("old", "");
            old.run(&web(), 51..=60);
            within(30, || green.serving(&web()).contains(&51)).await;
            old.stop(0, true);
            within(160, || !green.serving(&web()).contains(&51)).await;
            blue.stop(0, true);
            throughout(200, || !green.serving(&web()).contains(&51)).await;
            green.restart("");
            throughout(200, || {
                green.serves(&web(), (1..=pods).filter(|_| serve).chain(GREEN))
            })
            .await;
        });
    }
}

#[test]
fn a_new_cluster_gives_it_up_within_40_s_and_a_wrong_clock_makes_nobody_stale() {
    seeds::paused(0, async {
        let (set, _blue, mut green) = after_a_loss().await;
        green.stop(0, true);
        green.start(0, SignedDuration::from_secs(-280));
        wait(600).await;
        let new = set.start("new", "");
        within(10, || new.serving(&web()).contains(&101)).await;
        within(35, || new.serves(&web(), GREEN)).await;
        throughout(200, || new.serves(&web(), GREEN)).await;
        assert_eq!(new.metric(r#"peer_stale{peer="green"}"#), Some(0.0));
    });
}

#[test]
fn it_wins_no_conflict_against_a_live_cluster() {
    seeds::paused(0, async {
        let (_set, _blue, green) = after_a_loss().await;
        let port = json!({"name": "http", "protocol": "TCP", "port": 81, "targetPort": 8080});
        let name = |kind: Kind| kind.named("shop", "web");
        let patch = json!({"spec": {"ports": [port]}});
        (green
            .api
            .objects()
            .patch(Author::Somebody, &name(Kind::Service), &patch))
        .unwrap();
        wait(5).await;
        let import = green.api.objects().get(&name(Kind::ServiceImport)).unwrap();
        assert_eq!(import["spec"]["ports"][0]["port"], 81);
        assert!(green.serves(&web(), GREEN));
    });
}

#[test]
fn its_own_service_loses_its_endpoints_with_the_import() {
    seeds::paused(0, async {
        let (_set, mut blue, green) = Set::with(2, "").await;
        green.annotate_export(&web(), marks::PER_CLUSTER_SERVICES, json!("true"));
        let ready = || {
            let objects = green.api.objects();
            let slices = objects.all(Kind::EndpointSlice).map(|(_, slice)| slice);
            let own =
                slices.filter(|one| one["metadata"]["labels"][marks::SLICE_SERVICE] == "web-blue");
            let endpoints = own.flat_map(|slice| items(&slice["endpoints"]));
            endpoints
                .filter(|one| one["conditions"]["ready"] == true)
                .count()
        };
        green.annotate(marks::AVOID, Some("blue"));
        within(10, || ready() == 2).await;
        blue.stop(0, true);
        within(160, || ready() == 0).await;
        green.annotate(marks::AVOID, None);
        green.run(&web(), []);
        within(5, || ready() == 2 && green.serves(&web(), [1, 2])).await;
    });
}
