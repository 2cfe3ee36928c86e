//! Preferences, weights and `avoid`, across restarts, changes of format and outages.

use cloudmap_mcs::api::marks;
use cloudmap_sim::{Effect, Fault};
use k8s_openapi::jiff::SignedDuration;
use serde_json::{Value, json};

use super::{GREEN, Set, wait};
use crate::api_server::Kind;
use crate::clusterset::cluster::{Cluster, FEED_OFF, INSTANCES, PACKED};
use crate::clusterset::workload::{Pod, Workload};
use crate::hazards::driver::{throughout, web, within};
use crate::peer::address;
use crate::seeds;

/// `web` has the `ready` hosts, and the others of `all` are not ready.
fn run(cluster: &Cluster, all: &[u32], ready: &[u32]) {
    let pod = |host: &u32| match ready.contains(host) {
        true => (*host, Pod::Ready),
        false => (*host, Pod::Unready),
    };
    let workload = Workload {
        has_service: true,
        exported: true,
        pods: all.iter().map(pod).collect(),
        ..Workload::default()
    };
    workload.apply(&web(), &mut cluster.api.objects());
}

#[test]
fn a_fallback_outlasts_pods_that_never_become_ready_and_restarts_and_formats() {
    for is_weighted in [false, true] {
        seeds::paused(0, async {
            let (set, mut blue, mut green) = Set::with(10, "").await;
            match is_weighted {
                true => green.annotate_export(&web(), marks::WEIGHT, json!("10")),
                false => blue.annotate_export(&web(), marks::PREFER, json!("blue")),
            }
            let spill = |one: &Cluster| {
                GREEN
                    .filter(|host| one.serving(&web()).contains(host))
                    .count()
            };
            let spills = |clusters: [&Cluster; 2], count| clusters.map(spill) == [count; 2];
            let at_rest = usize::from(is_weighted);
            within(10, || spills([&blue, &green], at_rest)).await;

            run(&blue, &Vec::from_iter(1..=30), &Vec::from_iter(1..=10));
            throughout(40, || spills([&blue, &green], at_rest)).await;
            run(&blue, &Vec::from_iter(1..=30), &[1]);
            within(10, || spills([&blue, &green], 2)).await;

            run(&blue, &[1], &[1]);
            throughout(10, || spills([&blue, &green], 2)).await;
            green.restart("");
            throughout(10, || spills([&blue, &green], 2)).await;
            let replaced = Vec::from_iter([1].into_iter().chain(41..=49));
            run(&blue, &replaced, &[1]);
            for flags in [PACKED, FEED_OFF, INSTANCES] {
                throughout(150, || spills([&blue, &green], 2)).await;
                blue.restart(flags);
            }
            throughout(100, || spills([&blue, &green], 2)).await;
            let outage = set.simulator.inject(Fault::new(Effect::Outage));
            green.restart("");
            throughout(60, || spills([&blue, &green], 2)).await;
            set.simulator.clear_fault(outage);
            green.annotate(marks::AVOID, Some("another"));
            throughout(100, || spills([&blue, &green], 2)).await;

            run(&blue, &replaced, &replaced[..5]);
            throughout(25, || spills([&blue, &green], 2)).await;
            within(20, || spills([&blue, &green], at_rest)).await;
        });
    }
}

#[test]
fn a_fallback_that_began_in_an_outage_outlasts_it_and_a_change_of_policy() {
    for (key, values) in [
        (marks::PREFER, ["blue", "x,blue"]),
        (marks::WEIGHT, ["100", "90"]),
    ] {
        seeds::paused(0, async {
            let (set, mut blue, green) = Set::with(10, "").await;
            blue.annotate_export(&web(), key, json!(values[0]));
            green.annotate_export(&web(), marks::WEIGHT, json!("10"));
            let spills = |blue: &Cluster| blue.serves(&web(), [1].into_iter().chain(GREEN));
            wait(10).await;
            let outage = set.simulator.inject(Fault::new(Effect::Outage));
            blue.restart("");
            wait(60).await;
            run(&blue, &Vec::from_iter(1..=10), &[1]);
            within(2, || spills(&blue)).await;
            run(&blue, &Vec::from_iter([1].into_iter().chain(41..=49)), &[1]);
            throughout(10, || spills(&blue)).await;
            set.simulator.clear_fault(outage);
            throughout(150, || spills(&blue)).await;

            blue.annotate_export(&web(), key, json!(values[1]));
            throughout(60, || spills(&blue)).await;
            green.run(&web(), []);
            wait(10).await;
            green.run(&web(), GREEN);
            wait(10).await;
            throughout(60, || spills(&blue)).await;
        });
    }
}

#[test]
fn avoid_works_in_an_outage_beside_an_annotation_that_does_not_parse() {
    seeds::paused(0, async {
        let (set, _blue, mut green) = Set::with(2, "").await;
        let pod = |host| json!({"addresses": [address(host)], "targetRef": {"kind": "Pod"}});
        let pods = json!({
            "metadata": {"labels": {marks::SLICE_MANAGED_BY: "endpointslice-controller.k8s.io"}},
            "endpoints": GREEN.map(pod).collect::<Value>(),
        });
        green.edit(&Kind::EndpointSlice.named("shop", "web"), &pods);
        green.annotate_export(&web(), marks::WEIGHT, json!("ten"));
        set.simulator.inject(Fault::new(Effect::Outage));
        green.restart("");
        throughout(60, || green.serving(&web()).len() == 4).await;
        green.annotate(marks::AVOID, Some("blue"));
        within(2, || green.serves(&web(), GREEN)).await;
    });
}

#[test]
fn a_canary_takes_all_traffic_when_the_rest_fails_also_while_cloud_map_is_down() {
    for is_down in [false, true] {
        seeds::paused(0, async {
            let (set, blue, mut green) = Set::with(10, "").await;
            blue.annotate_export(&web(), marks::WEIGHT, json!("10"));
            within(10, || green.serving(&web()).len() == 3).await;
            if is_down {
                set.simulator.inject(Fault::new(Effect::Outage));
                green.restart("");
                throughout(60, || green.serving(&web()).len() == 3).await;
            }
            run(&green, &[101, 102], &[]);
            within(2, || green.serves(&web(), 1..=10)).await;
        });
    }
}

#[test]
fn avoid_works_on_a_frozen_import_and_in_an_outage_and_an_override_is_reported() {
    for (is_frozen, headless) in [(true, false), (true, true), (false, true)] {
        seeds::paused(0, async {
            let set = Set::new();
            let (blue, mut green) = (set.start("blue", ""), set.start("green", ""));
            let shape = || Workload {
                headless,
                ..Workload::default()
            };
            blue.run_as(&web(), [1], shape());
            green.run_as(&web(), GREEN, shape());
            within(60, || green.serving(&web()).len() == 3).await;
            if is_frozen {
                green.restart("--clusterset-id=typo");
            } else {
                set.simulator.inject(Fault::new(Effect::Outage));
                green.restart("");
            }
            wait(60).await;
            green.annotate(marks::AVOID, Some("blue"));
            within(2, || green.serves(&web(), GREEN)).await;
            green.run_as(&web(), [], shape());
            within(2, || green.serves(&web(), [1])).await;
            let overridden =
                r#"unhealthy_objects{kind="ServiceImport",reason="TrafficOverridden"}"#;
            within(5, || green.metric(overridden) == Some(1.0)).await;
        });
    }
}

#[test]
fn partial_weights_on_all_sides_hold_across_a_restart_in_an_outage() {
    for (weight, serving) in [("10", 11), ("90", 20)] {
        seeds::paused(0, async {
            let (set, blue, mut green) = Set::with(10, "").await;
            green.run(&web(), 101..=110);
            blue.annotate_export(&web(), marks::WEIGHT, json!("90"));
            green.annotate_export(&web(), marks::WEIGHT, json!(weight));
            wait(10).await;
            set.simulator.inject(Fault::new(Effect::Outage));
            green.restart("");
            throughout(60, || {
                (serving..=serving + 1).contains(&green.serving(&web()).len())
            })
            .await;
        });
    }
}

/// Starts `importer` again, which then cannot read Cloud Map.
async fn restart_in_an_outage(set: &Set, importer: &mut Cluster) {
    wait(10).await;
    set.simulator.inject(Fault::new(Effect::Outage));
    importer.restart("");
    wait(60).await;
}

#[test]
fn a_leader_without_cloud_map_follows_new_weights_and_preferences() {
    seeds::paused(0, async {
        let (set, blue, mut green) = Set::with(10, "").await;
        green.run(&web(), 101..=110);
        blue.annotate_export(&web(), marks::WEIGHT, json!("50"));
        restart_in_an_outage(&set, &mut green).await;
        let serves = |green: &Cluster, counts: [usize; 2]| {
            let (of_blue, of_green): (Vec<u32>, _) =
                green.serving(&web()).iter().partition(|host| **host < 100);
            [of_blue.len(), of_green.len()] == counts
        };
        assert!(serves(&green, [5, 10]));
        for (key, value, counts) in [
            (marks::WEIGHT, "10", [10, 2]),
            (marks::WEIGHT, "100", [5, 10]),
            (marks::PREFER, "SameCluster", [0, 10]),
            (marks::PREFER, "blue", [10, 0]),
            (marks::PREFER, "", [5, 10]),
        ] {
            green.annotate_export(&web(), key, json!(value));
            within(2, || serves(&green, counts)).await;
            green.restart("");
            throughout(60, || serves(&green, counts)).await;
        }
    });
}

#[test]
fn without_cloud_map_starting_pods_begin_no_fallback_and_a_drain_outlasts_one() {
    for (key, value) in [
        (marks::PREFER, "green"),
        (marks::WEIGHT, "0"),
        (marks::DRAIN, "true"),
    ] {
        seeds::paused(0, async {
            let (set, blue, mut green) = Set::with(2, "").await;
            blue.annotate_export(&web(), key, json!(value));
            restart_in_an_outage(&set, &mut green).await;
            run(&green, &Vec::from_iter(101..=110), &[101, 102]);
            throughout(40, || green.serves(&web(), GREEN)).await;
            run(&green, &[101, 102], &[]);
            within(2, || green.serves(&web(), [1, 2])).await;
            run(&green, &[101, 102], &[101, 102]);
            within(35, || green.serves(&web(), GREEN)).await;
        });
    }
}

#[test]
fn a_restart_leaves_the_weights_of_a_headless_service_as_they_are() {
    seeds::paused(0, async {
        let set = Set::new();
        let (blue, mut green) = (set.start("blue", ""), set.start("green", ""));
        let headless = || Workload {
            headless: true,
            ..Workload::default()
        };
        blue.run_as(&web(), 1..=10, headless());
        green.run_as(&web(), GREEN, headless());
        blue.annotate_export(&web(), marks::WEIGHT, json!("10"));
        within(60, || green.serving(&web()).len() == 3).await;
        wait(30).await;
        let before = green.serving(&web());
        set.simulator.inject(Fault::new(Effect::Outage));
        green.restart("");
        throughout(60, || green.serving(&web()) == before).await;
    });
}

/// Starts `importer` again without Cloud Map, on the import as release 0.2.0 leaves it.
fn upgrade_in_an_outage(set: &Set, importer: &mut Cluster) {
    set.simulator.inject(Fault::new(Effect::Outage));
    importer.stop(0, true);
    let unknown = json!({marks::POLICIES: null, marks::FALLBACK: null});
    let without = json!({"metadata": {"annotations": unknown}});
    importer.edit(&Kind::ServiceImport.named("shop", "web"), &without);
    importer.start(0, SignedDuration::ZERO);
}

#[test]
fn an_import_of_release_0_2_keeps_its_preference_where_families_differ() {
    seeds::paused(0, async {
        let set = Set::new();
        let (blue, mut green) = (set.start("blue", ""), set.start("green", ""));
        let dual_stack = Workload {
            dual_stack: true,
            ..Workload::default()
        };
        blue.run_as(&web(), [1, 2], dual_stack);
        green.run(&web(), GREEN);
        blue.annotate_export(&web(), marks::PREFER, json!("green"));
        wait(60).await;
        // Only blue can serve IPv6.
        let before = green.serving_addresses(&web());
        let of_v6 = before.iter().filter(|address| address.contains(':'));
        assert_eq!((before.len(), of_v6.count()), (4, 2), "{before:?}");
        upgrade_in_an_outage(&set, &mut green);
        throughout(90, || green.serving_addresses(&web()) == before).await;
    });
}

#[test]
fn an_import_of_release_0_2_withholds_the_same_in_an_outage() {
    for (key, value, ready, serving) in [
        (marks::PREFER, "green", 4, 4),
        (marks::PREFER, "green", 1, 11),
        (marks::PREFER, "blue", 4, 10),
        (marks::WEIGHT, "30", 4, 7),
    ] {
        seeds::paused(0, async {
            let (set, blue, mut green) = Set::with(10, "").await;
            let pods = [101, 102, 103, 104];
            run(&green, &pods, &pods);
            let stating = if ready == 1 { &green } else { &blue };
            stating.annotate_export(&web(), key, json!(value));
            wait(10).await;
            run(&green, &pods, &pods[..ready]);
            wait(10).await;
            let before = green.serving(&web());
            assert_eq!(before.len(), serving);
            upgrade_in_an_outage(&set, &mut green);
            throughout(90, || green.serving(&web()) == before).await;
        });
    }
}

#[test]
fn avoid_works_in_an_outage_on_an_import_that_somebody_has_edited() {
    for (weight, serving) in [("100", 4), ("0", 2)] {
        seeds::paused(0, async {
            let (set, blue, mut green) = Set::with(2, "").await;
            blue.annotate_export(&web(), marks::WEIGHT, json!(weight));
            restart_in_an_outage(&set, &mut green).await;
            let edit = json!({"spec": {"ports": [{"name": "other", "port": 81}]}});
            green.edit(&Kind::ServiceImport.named("shop", "web"), &edit);
            throughout(10, || green.serving(&web()).len() == serving).await;
            green.annotate(marks::AVOID, Some("green"));
            within(2, || green.serving(&web()).len() == 6 - serving).await;
            green.annotate(marks::AVOID, None);
            within(2, || green.serving(&web()).len() == serving).await;
            green.annotate(marks::AVOID, Some("blue"));
            within(2, || green.serves(&web(), GREEN)).await;
        });
    }
}

#[test]
fn a_fallback_ends_in_an_outage_on_an_import_that_somebody_has_edited() {
    seeds::paused(0, async {
        let (set, blue, mut green) = Set::with(2, "").await;
        blue.annotate_export(&web(), marks::PREFER, json!("green"));
        wait(10).await;
        run(&green, &[101, 102], &[]);
        restart_in_an_outage(&set, &mut green).await;
        run(&green, &[101, 102], &[101, 102]);
        within(2, || green.serving(&web()).len() == 4).await;
        let import = Kind::ServiceImport.named("shop", "web");
        green.edit(
            &import,
            &json!({"spec": {"ports": [{"name": "other", "port": 81}]}}),
        );
        within(35, || green.serves(&web(), GREEN)).await;
        // The import no longer records the fallback, so the next leader does not resume it.
        green.restart("");
        throughout(60, || green.serves(&web(), GREEN)).await;
    });
}

#[test]
fn pods_that_are_starting_cost_the_mirror_no_write() {
    seeds::paused(0, async {
        let (set, blue, _green) = Set::with(2, "").await;
        let before = set.simulator.admin().instances("shop", "web");
        run(&blue, &[1, 2, 3, 4, 5], &[1, 2]);
        throughout(30, || {
            set.simulator.admin().instances("shop", "web") == before
        })
        .await;
    });
}
