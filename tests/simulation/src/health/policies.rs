//! Preferences, weights and `avoid`, across restarts, changes of format and outages.

use cloudmap_mcs::api::marks;
use cloudmap_sim::{Effect, Fault};
use serde_json::json;

use super::{GREEN, Set, wait};
use crate::clusterset::cluster::{Cluster, FEED_OFF, INSTANCES, PACKED};
use crate::clusterset::workload::{Pod, Workload};
use crate::hazards::driver::{throughout, web, within};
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
