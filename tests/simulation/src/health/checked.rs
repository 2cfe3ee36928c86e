//! With `--check-reachability`: each row of the table in docs/reliability.md.

use cloudmap_mcs::api::marks;
use cloudmap_sim::{Effect, Fault};
use k8s_openapi::jiff::SignedDuration;

use super::{CHECKS, GREEN, Set, wait};
use crate::clusterset::cluster::{Cluster, FEED_OFF};
use crate::hazards::driver::{throughout, web, within};
use crate::peer::{address, key};
use crate::seeds;

const UNREACHABLE: &str = r#"peer_unreachable{peer="blue"}"#;

#[test]
fn traffic_leaves_a_broken_route_in_15_s_stays_away_across_a_restart_and_returns_after_30_s() {
    seeds::paused(0, async {
        let (set, _blue, mut green) = Set::with(2, CHECKS).await;
        set.network.state().cut.insert(("green", "blue"));
        within(15, || green.serves(&web(), GREEN)).await;
        wait(1).await;
        assert_eq!(green.finding(&web(), "Unreachable"), "NoAnswer");
        green.restart("");
        throughout(200, || green.serves(&web(), GREEN)).await;
        assert_eq!(green.metric(UNREACHABLE), Some(1.0));

        set.network.state().cut.clear();
        throughout(29, || green.serves(&web(), GREEN)).await;
        within(6, || green.serves(&web(), [1, 2, 101, 102])).await;
        wait(1).await;
        assert_eq!(green.finding(&web(), "Unreachable"), "");
        assert_eq!(green.metric(UNREACHABLE), Some(0.0));
    });
}

#[test]
fn an_annotation_overrules_the_verdict_at_once() {
    seeds::paused(0, async {
        let (set, _blue, green) = Set::with(2, CHECKS).await;
        set.network.state().cut.insert(("green", "blue"));
        within(15, || green.serves(&web(), GREEN)).await;
        green.annotate(marks::ASSUME_REACHABLE, Some(" Blue"));
        within(1, || green.serves(&web(), [1, 2, 101, 102])).await;
        throughout(60, || green.serves(&web(), [1, 2, 101, 102])).await;
        green.annotate(marks::ASSUME_REACHABLE, None);
        within(15, || green.serves(&web(), GREEN)).await;
    });
}

#[test]
fn a_large_cluster_keeps_its_traffic_while_it_is_heard_and_loses_it_once_it_is_not() {
    for with_cloud_map in [false, true] {
        seeds::paused(0, async {
            let (set, mut blue, mut green) = Set::with(40, CHECKS).await;
            let only_there = key("shop", "db");
            blue.run(&only_there, [50]);
            within(10, || green.serves(&only_there, [50])).await;
            set.network.state().dead.insert("blue");
            throughout(60, || green.serving(&web()).len() == 42).await;
            assert_eq!(green.metric(UNREACHABLE), Some(1.0));

            blue.stop(0, true);
            if with_cloud_map {
                set.simulator.inject(Fault::new(Effect::Outage));
            }
            within(if with_cloud_map { 15 } else { 28 }, || {
                green.serves(&web(), GREEN)
            })
            .await;
            let holds =
                |green: &Cluster| green.serves(&web(), GREEN) && green.serves(&only_there, [50]);
            green.restart("");
            throughout(300, || holds(&green)).await;
            assert_eq!(green.finding(&web(), "Unreachable"), "Down");
        });
    }
}

#[test]
fn a_leader_that_starts_while_cloud_map_is_down_notices_a_death_and_obeys_avoid() {
    seeds::paused(0, async {
        let (set, mut blue, mut green) = Set::with(40, CHECKS).await;
        set.simulator.inject(Fault::new(Effect::Outage));
        green.restart("");
        throughout(60, || green.serving(&web()).len() == 42).await;
        green.annotate(marks::AVOID, Some("blue"));
        within(2, || green.serves(&web(), GREEN)).await;
        green.annotate(marks::AVOID, None);
        within(2, || green.serving(&web()).len() == 42).await;

        set.kill(&mut blue);
        within(15, || green.serves(&web(), GREEN)).await;
        green.run(&web(), []);
        within(2, || green.serves(&web(), 1..=40)).await;
    });
}

#[test]
fn pods_that_accept_keep_their_traffic_for_an_hour_without_a_heartbeat() {
    seeds::paused(0, async {
        let (set, mut blue, mut green) = Set::with(18, CHECKS).await;
        let closed = key("shop", "closed");
        set.network.state().closed.insert(address(50).to_string());
        blue.run(&closed, [50]);
        green.run(&closed, [150]);
        within(10, || green.serves(&closed, [50, 150])).await;

        blue.stop(0, true);
        throughout(100, || {
            green.serving(&web()).len() == 20 && green.serves(&closed, [50, 150])
        })
        .await;
        throughout(200, || green.serving(&web()).len() == 20).await;
        assert!(green.serves(&closed, [150]), "it never accepted");

        set.network.state().closed.insert(address(1).to_string());
        within(15, || green.serves(&web(), (2..=18).chain(GREEN))).await;
        set.network.state().closed.remove(&address(1).to_string());
        green.restart("");
        throughout(3200, || green.serves(&web(), (2..=18).chain(GREEN))).await;
        within(150, || green.serves(&web(), GREEN)).await;
        green.restart("");
        throughout(100, || green.serves(&web(), GREEN)).await;

        blue.start(0, SignedDuration::ZERO);
        within(15, || green.serving(&web()).len() == 20).await;
    });
}

#[test]
fn a_cluster_that_was_never_reached_keeps_its_traffic_and_is_reported() {
    seeds::paused(0, async {
        let (set, _blue, mut green) = Set::with(2, CHECKS).await;
        green.stop(0, true);
        set.network.state().cut.insert(("green", "blue"));
        green.restart("");
        throughout(120, || green.serves(&web(), [1, 2, 101, 102])).await;
        assert_eq!(green.finding(&web(), "Unreachable"), "NeverReached");
        assert_eq!(
            green.metric(r#"peer_never_reached{peer="blue"}"#),
            Some(1.0)
        );
    });
}

#[test]
fn a_cluster_that_was_down_gets_its_traffic_back_without_a_beacon_too() {
    seeds::paused(0, async {
        let (set, mut blue, mut green) = Set::with(2, CHECKS).await;
        set.kill(&mut blue);
        within(15, || green.serves(&web(), GREEN)).await;
        wait(200).await;
        green.stop(0, true);
        set.network.state().dead.clear();
        blue.restart(FEED_OFF);
        wait(200).await;
        green.restart("");
        within(300, || green.serves(&web(), [1, 2, 101, 102])).await;
    });
}

#[test]
fn the_feeds_return_is_no_heartbeat() {
    seeds::paused(0, async {
        let (set, mut blue, green) = Set::with(40, CHECKS).await;
        set.simulator.inject(Fault::new(Effect::Outage));
        set.kill(&mut blue);
        within(15, || green.serves(&web(), GREEN)).await;
        wait(60).await;
        set.simulator.clear_faults();
        throughout(200, || green.serves(&web(), GREEN)).await;
    });
}

#[test]
fn an_overruled_cluster_that_dies_leaves_as_it_would_without_checks() {
    seeds::paused(0, async {
        let (set, mut blue, green) = Set::with(2, CHECKS).await;
        green.annotate(marks::ASSUME_REACHABLE, Some("blue"));
        set.kill(&mut blue);
        throughout(100, || green.serving(&web()).len() == 4).await;
        within(60, || green.serves(&web(), GREEN)).await;
    });
}

#[test]
fn without_the_flag_nothing_is_dialled() {
    seeds::paused(0, async {
        let (set, _blue, _green) = Set::with(2, "").await;
        assert!(set.network.state().dialled.is_empty());
    });
}

#[test]
fn a_rebuilt_cluster_takes_over_by_itself_and_one_with_a_copied_id_does_not() {
    for is_rebuilt in [true, false] {
        seeds::paused(0, async {
            let (set, mut blue, mut green) = Set::with(2, CHECKS).await;
            let new = key("shop", "new");
            match is_rebuilt {
                true => set.kill(&mut blue),
                false => blue.stop(0, true),
            }
            let pages = blue.stored_pages(&set.simulator);
            let heir = set.start("heir", "--cluster-id=blue");
            heir.run(&web(), [201]);
            heir.run(&new, [202]);
            let is_ignored =
                |green: &Cluster| green.serves(&web(), [1, 2, 101, 102]) && green.serves(&new, []);
            if !is_rebuilt {
                throughout(300, || is_ignored(&green)).await;
                assert_eq!(
                    green.finding(&web(), "EndpointsRefused"),
                    "DuplicateClusterId"
                );
                green.restart("");
                throughout(100, || is_ignored(&green)).await;
                set.kill(&mut blue);
            }
            within(160, || {
                green.serves(&web(), [101, 102, 201]) && green.serves(&new, [202])
            })
            .await;
            green.restart("");
            throughout(100, || green.serves(&web(), [101, 102, 201])).await;
            assert_eq!(heir.metric("replacing_cluster"), Some(1.0));
            assert_eq!(blue.stored_pages(&set.simulator), pages);
        });
    }
}
