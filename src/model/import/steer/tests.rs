mod properties;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::api::ServiceType;
use crate::model::fixtures::{binding, identity, spec, target};
use crate::model::health::{Heartbeat, Owner, Pods};
use crate::model::import::merge::merge;
use crate::model::import::routes::{self, EndpointGroup};
use crate::model::policy::{Clusters, Preference, RETURN_AFTER};
use crate::model::{LocalExport, ZoneMap};

/// As an importer with default flags and no history groups them.
pub(crate) fn groups(shape: &Shape, exports: &[Export], zones: &ZoneMap) -> Vec<EndpointGroup> {
    let importer = Importer::at("importer", "");
    let (history, now) = (History::default(), Instant::now());
    let (routes, _) = steer(shape, exports, &importer.viewpoint(), &history, now);
    routes::groups(shape, &routes, zones)
}

fn set_stale(export: &mut Export, stale: bool, heard: u64) {
    let heartbeat = if stale {
        Heartbeat::Stale
    } else {
        Heartbeat::Live
    };
    let owner = Arc::new(Owner {
        heard,
        ..Owner::named(&export.cluster, heartbeat)
    });
    (export.stale, export.lost) = (stale, stale);
    (export.members.iter_mut()).for_each(|member| member.owner = owner.clone());
}

struct Importer {
    cluster: ClusterId,
    min_share: f64,
    prefer: Option<Preference>,
    avoid: Clusters,
    steering: Steering,
    now: Instant,
}

impl Importer {
    /// `settings` are `--prefer=LIST` and `avoid=LIST`.
    fn at(cluster: &str, settings: &str) -> Self {
        let value = |key| settings.split(' ').find_map(|word| word.strip_prefix(key));
        Self {
            cluster: identity(cluster).cluster,
            min_share: 0.1,
            prefer: value("--prefer=").map(|list| list.parse().unwrap()),
            avoid: value("avoid=").unwrap_or_default().parse().unwrap(),
            steering: Steering::default(),
            now: Instant::now(),
        }
    }

    fn viewpoint(&self) -> Viewpoint<'_> {
        Viewpoint {
            cluster: &self.cluster,
            failover_min_share: self.min_share,
            prefer: self.prefer.as_ref(),
            avoid: &self.avoid,
        }
    }

    /// How many endpoints of each cluster are offered, as `a2 b1`.
    fn offers(&mut self, exports: &str) -> String {
        let exports = (0..).zip(exports.split("; "));
        let exports: Vec<_> = exports.map(|(age, text)| self.export(age, text)).collect();
        let (shape, history) = (merge(&exports).unwrap().shape, &self.steering.history);
        let (routes, steering) = steer(&shape, &exports, &self.viewpoint(), history, self.now);
        self.steering = steering;
        let mut counts: BTreeMap<_, usize> = BTreeMap::new();
        for route in routes.iter().filter(|route| route.is_offered()) {
            *counts.entry(&route.export.cluster).or_default() += 1;
        }
        let counts = counts
            .iter()
            .map(|(cluster, count)| format!("{cluster}{count}"));
        counts.collect::<Vec<_>>().join(" ")
    }

    fn after(&mut self, seconds: u64, exports: &str) -> String {
        self.now += Duration::from_secs(seconds);
        self.offers(exports)
    }

    /// From `<cluster> <ready>/<all>` and further words.
    fn export(&self, age: u8, text: &str) -> Export {
        let words: Vec<_> = text.split(' ').collect();
        let (has, value) = (
            |word| words.contains(&word),
            |key| words.iter().find_map(|word| word.strip_prefix(key)),
        );
        let (ready, all) = words[1].split_once('/').unwrap();
        let [ready, all]: [u8; 2] = [ready, all].map(|count| count.parse().unwrap());
        let mut spec = spec(age.into(), &[("http", 80)]);
        (spec.drained, spec.cluster_drained) = (has("drained"), has("cluster-drained"));
        spec.traffic.weight = value("weight=").unwrap_or("100").parse().unwrap();
        spec.traffic.cluster_weight = value("cluster-weight=").unwrap_or("100").parse().unwrap();
        spec.traffic.prefer = value("prefer=").map(|list| list.parse().unwrap());
        spec.routing.node_local = has("node-local");
        spec.mostly_unready = has("mostly-unready");
        if has("peers") {
            (spec.service_type, spec.publish_not_ready) = (ServiceType::Headless, true);
        }
        let targets = (0..all).map(|host| match has("one-address") {
            true => crate::model::Target {
                bindings: [binding(&spec.ports[0], 8000 + u16::from(host))].into(),
                ..target(50 * age, host < ready)
            },
            false => target(50 * age + host, host < ready),
        });
        let targets = crate::model::Target::group(targets);
        let local = LocalExport {
            spec: Arc::new(spec),
            targets,
            ..crate::model::fixtures::export(&[], &[])
        };
        let mut export = Export::local(&identity(words[0]).cluster, &local);
        export.local = export.cluster == self.cluster;
        let heard = value("heard=").map_or(0, |seconds| 1000 * seconds.parse::<u64>().unwrap());
        set_stale(&mut export, has("stale"), heard);
        for member in &mut export.members {
            let endpoint = &mut member.target.endpoint;
            endpoint.terminating = has("terminating") && !endpoint.ready;
            member.has_been_ready |= !has("starting");
            member.pods = Pods::ALL.into_iter().find(|pods| has(pods.as_str()));
        }
        export
    }
}

/// Each case has the settings of the importer `a`, the exports from the oldest, and what is offered.
#[track_caller]
fn check(cases: &[(&str, &str, &str)]) {
    for (settings, exports, offered) in cases {
        assert_eq!(
            Importer::at("a", settings).offers(exports),
            *offered,
            "{settings}: {exports}"
        );
    }
}

#[test]
fn a_tier_serves_alone_while_half_of_it_is_ready_and_else_the_next_is_added() {
    check(&[
        ("", "a 2/2; b 3/3", "a2 b3"),
        ("", "a 2/4 prefer=SameCluster; b 3/3", "a2"),
        ("", "a 2/5 prefer=SameCluster; b 3/3", "a2 b3"),
        ("", "a 0/0 prefer=SameCluster; b 3/3", "b3"),
        ("", "a 1/5 starting prefer=SameCluster; b 3/3", "a1"),
        ("", "a 1/5 terminating prefer=SameCluster; b 3/3", "a1"),
        ("", "a 2/2; b 3/3 prefer=c,b; c 1/1", "c1"),
        ("", "a 2/2; b 3/3 prefer=c,b; c 1/9", "b3 c1"),
        ("", "a 2/2; b 1/3 prefer=c,b; c 1/9", "a2 b1 c1"),
        ("", "b 3/3 prefer=SameCluster,gone,c; c 1/1", "c1"),
    ]);
}

#[test]
fn the_oldest_export_that_states_a_preference_wins_and_the_flag_is_a_default() {
    check(&[
        ("--prefer=SameCluster", "a 2/2; b 3/3", "a2"),
        ("--prefer=SameCluster", "a 2/2; b 3/3 prefer=b", "b3"),
        ("--prefer=SameCluster", "a 2/2; b 3/3 prefer=", "a2 b3"),
        ("", "c 1/1; b 3/3 prefer=c; a 2/2 prefer=a", "c1"),
    ]);
    let conflicts = |texts: [&str; 3]| {
        let importer = Importer::at("a", "");
        let exports: Vec<_> = (0..)
            .zip(texts)
            .map(|(age, text)| importer.export(age, text))
            .collect();
        let conflicts = merge(&exports).unwrap().conflicts.into_iter();
        Vec::from_iter(conflicts.map(|one| format!("{} {} {}", one.reason, one.winner, one.loser)))
    };
    assert!(conflicts(["c 1/1 weight=5", "b 1/1 prefer=c", "a 1/1 prefer=C"]).is_empty());
    assert_eq!(
        conflicts(["c 1/1", "b 1/1 prefer=c", "a 1/1 prefer=a"]),
        ["PreferConflict b a"]
    );
}

#[test]
fn the_lower_weight_counts_and_zero_is_obeyed_while_another_cluster_serves() {
    check(&[
        ("", "a 10/10 weight=25; b 3/3", "a3 b3"),
        ("", "a 10/10 weight=50 cluster-weight=1; b 3/3", "a1 b3"),
        ("", "a 10/10 weight=10 cluster-weight=50; b 1/1", "a1 b1"),
        ("", "a 40/40 weight=0; b 1/1", "b1"),
        ("", "a 40/40 drained; b 1/1", "a40 b1"),
        ("", "a 40/40 drained weight=0; b 1/1", "b1"),
        ("", "a 4/4 weight=0; b 0/1", "a4"),
        ("", "a 4/4 weight=0; b 2/2 cluster-weight=0", "a4 b2"),
        ("avoid=b", "a 1/1; b 40/40", "a1"),
        ("avoid=b", "a 0/1; b 40/40", "b40"),
        ("avoid=b", "a 1/1; b 40/40 stale", "a1"),
    ]);
}

#[test]
fn the_rules_apply_in_order_and_thresholds_count_before_weighting() {
    check(&[
        ("", "a 4/4 weight=0; b 4/4 stale", "a4"),
        ("", "a 1/1 weight=0; b 40/40 stale", "a1 b40"),
        ("", "a 4/4 weight=0; b 4/4 drained", "a4"),
        ("", "a 4/4 drained weight=0; b 4/4 stale", "a4"),
        ("", "a 4/4 drained prefer=SameCluster; b 4/4", "b4"),
        ("", "a 1/1 prefer=b; b 40/40 stale", "a1 b40"),
        ("", "a 4/4 weight=0 prefer=SameCluster; b 4/4", "b4"),
        ("avoid=b", "a 4/4 prefer=b,c; b 4/4; c 1/1", "c1"),
        ("", "a 10/10 weight=10 prefer=SameCluster; b 4/4", "a10"),
        ("", "a 10/10 weight=1; b 40/40 drained", "a10"),
    ]);
}

#[test]
fn a_cluster_that_has_lost_its_traffic_has_no_say_and_the_last_one_heard_serves_first() {
    check(&[
        ("", "a 2/2; b 18/18 stale heard=900; c 10/10 stale", "a2"),
        (
            "",
            "a 2/2; b 19/19 stale heard=900; c 10/10 stale",
            "a2 b19",
        ),
        ("", "b 1/1 stale heard=900; c 5/5 stale", "b1"),
        ("", "a 2/2; b 2/2 drained; c 30/30 stale", "a2"),
        (
            "",
            "a 1/1; b 9/9 stale heard=20; c 9/9 stale; d 9/9 stale heard=40",
            "a1 b9 c9 d9",
        ),
        ("", "b 2/2 stale prefer=b; a 2/2 prefer=c; c 1/1", "c1"),
    ]);
}

#[test]
fn an_unreachable_cluster_goes_as_in_a_drain_and_one_that_is_down_whatever_its_share() {
    check(&[
        ("", "a 2/2; b 18/18 unreachable", "a2"),
        ("", "a 2/2; b 19/19 unreachable; c 5/5 stale", "a2 b19"),
        ("", "a 1/1 drained; b 2/2 unreachable", "a1"),
        ("", "a 1/1; b 40/40 stale stopped", "a1"),
        ("", "a 0/1; b 40/40 stale stopped", "b40"),
        (
            "",
            "a 1/1; b 18/18 stale stopped heard=900; c 10/10 stale",
            "a1",
        ),
        ("", "a 2/2; b 18/18 stale accepting", "a2 b18"),
        ("", "a 2/2 peers; b 2/2 peers stale stopped", "a2 b2"),
    ]);
}

#[test]
fn only_annotations_of_exports_cost_a_database_its_peers() {
    check(&[
        ("", "a 2/2 peers; b 2/2 peers cluster-weight=0", "a2 b2"),
        (
            "",
            "a 2/2 peers; b 2/2 peers cluster-weight=1 cluster-drained",
            "a2 b2",
        ),
        (
            "avoid=b --prefer=SameCluster",
            "a 2/2 peers; b 2/2 peers",
            "a2 b2",
        ),
        ("", "a 2/2 peers; b 2/2 peers weight=0", "a2"),
        ("", "a 2/2 peers; b 2/2 peers weight=50", "a2 b1"),
        ("", "a 2/2 peers prefer=SameCluster; b 2/2 peers", "a2"),
    ]);
}

#[test]
fn node_local_traffic_keeps_the_only_endpoints_that_it_can_use() {
    check(&[
        ("", "a 4/4 node-local weight=25; b 2/2", "a4 b2"),
        (
            "",
            "a 4/4 node-local drained weight=0 prefer=b; b 2/2",
            "a4 b2",
        ),
    ]);
}

#[test]
fn an_overridden_request_is_reported() {
    for (exports, overridden) in [
        ("b 20/20 drained; c 2/2", &[("b", Reason::Drained)][..]),
        ("b 2/2 drained; c 2/2", &[]),
        ("b 20/20 stale; c 2/2 weight=1", &[]),
        (
            "b 2/2 weight=0; d 2/2",
            &[("b", Reason::ZeroWeight), ("d", Reason::Avoided)],
        ),
        ("b 0/2 weight=0; c 0/2", &[]),
    ] {
        let mut importer = Importer::at("a", "avoid=d");
        importer.offers(exports);
        let found = importer.steering.overridden.iter();
        assert_eq!(
            Vec::from_iter(found.map(|(id, why)| (id.as_str(), *why))),
            overridden,
            "{exports}"
        );
    }
}

#[test]
fn traffic_spills_over_at_once_and_returns_after_unbroken_health() {
    for (healthy, ill, alone, spilled) in [
        (
            "a 1/2 prefer=SameCluster; b 3/3",
            "a 0/2 prefer=SameCluster; b 3/3",
            "a1",
            "a1 b3",
        ),
        (
            "a 3/3; b 20/20 drained",
            "a 2/3; b 20/20 drained",
            "a3",
            "a3 b20",
        ),
        (
            "a 3/3; b 20/20 stale",
            "a 2/3; b 20/20 stale",
            "a3",
            "a3 b20",
        ),
        (
            "a 1/1; b 3/3 weight=0",
            "a 0/1; b 3/3 weight=0",
            "a1",
            "a1 b3",
        ),
        (
            "c 1/1 prefer=c; b 3/3",
            "c 1/1 stale prefer=c; b 3/3",
            "c1",
            "b3 c1",
        ),
    ] {
        let mut importer = Importer::at("a", "");
        assert_eq!(importer.offers(healthy), alone);
        assert!(importer.after(1, ill).contains('b'), "{ill}");
        assert_eq!(importer.steering.history.next_return(), None);
        assert_eq!(importer.after(100, healthy), spilled);
        assert_eq!(importer.after(29, healthy), spilled);
        importer.offers(ill);
        assert_eq!(importer.after(1, healthy), spilled);
        assert_eq!(
            importer.steering.history.next_return(),
            Some(importer.now + RETURN_AFTER)
        );
        assert_eq!(importer.after(29, healthy), spilled);
        assert_eq!(importer.after(1, healthy), alone);
        assert_eq!(importer.steering.history.next_return(), None);
    }
}

#[test]
fn a_change_of_policy_a_drain_and_a_first_stale_verdict_do_not_wait() {
    for (before, after, offered) in [
        ("a 2/2; b 3/3", "a 2/2 prefer=SameCluster; b 3/3", "a2"),
        ("a 2/2; b 3/3", "a 2/2; b 3/3 drained", "a2"),
        ("a 2/2; b 3/3", "a 2/2; b 3/3 stale", "a2"),
        (
            "a 0/2 prefer=a; b 3/3; c 1/1",
            "a 0/2 prefer=c; b 3/3; c 1/1",
            "c1",
        ),
        (
            "a 2/2 drained prefer=a; b 3/3",
            "a 2/2 prefer=a; b 3/3",
            "a2",
        ),
        (
            "a 2/2 weight=0; b 3/3 weight=0",
            "a 2/2 weight=50; b 3/3 weight=0",
            "a2",
        ),
        (
            "a 2/3; b 20/20 drained; c 0/1",
            "a 3/3; b 20/20 drained; c 1/1 stale",
            "a3",
        ),
        ("b 3/3 prefer=a", "b 3/3 prefer=a; a 1/1", "a1"),
        // Nothing was there to fall back on.
        ("a 0/2 prefer=a; b 0/3", "a 2/2 prefer=a; b 3/3", "a2"),
    ] {
        let mut importer = Importer::at("a", "");
        importer.offers(before);
        assert_eq!(importer.offers(after), offered, "{before} to {after}");
    }
}

#[test]
fn a_local_endpoint_counts_once_it_has_been_seen_ready() {
    let mut importer = Importer::at("a", "--prefer=SameCluster");
    assert_eq!(importer.offers("a 1/3 starting; b 1/1"), "a1");
    assert_eq!(importer.offers("a 3/3 starting; b 1/1"), "a3");
    assert_eq!(importer.offers("a 1/3 starting; b 1/1"), "a1 b1");
}

#[test]
fn ports_share_a_route_only_while_their_endpoints_and_their_history_agree() {
    let importer = Importer::at("a", "--prefer=SameCluster");
    let spec = Arc::new(spec(1, &[("grpc", 81), ("http", 80)]));
    let serving = |cluster, ports: usize| {
        let mut export = importer.export(u8::from(cluster == "b"), &format!("{cluster} 1/1"));
        let bindings = spec.ports[..ports]
            .iter()
            .map(|port| binding(port, port.port));
        (export.spec, export.members[0].target.bindings) = (spec.clone(), bindings.collect());
        export
    };
    let mut history = History::default();
    let mut decide = |ports_of_a, ready: bool, now| {
        let mut exports = [serving("a", ports_of_a), serving("b", 2)];
        if !ready {
            let mut unready = serving("a", 2).members.remove(0);
            unready.target.bindings = unready.target.bindings[1..].into();
            unready.target.endpoint.ready = false;
            exports[0].members.push(unready);
        }
        let shape = merge(&exports).unwrap().shape;
        let (routes, steering) = steer(&shape, &exports, &importer.viewpoint(), &history, now);
        history = steering.history;
        let offered = routes.iter().filter(|route| route.is_offered());
        let offered = offered.map(|route| {
            let names = Vec::from_iter(route.ports.iter().map(|port| &*port.name));
            format!("{}:{}", route.export.cluster, names.join("+"))
        });
        Vec::from_iter(BTreeSet::from_iter(offered)).join(" ")
    };
    let now = importer.now;
    assert_eq!(decide(2, true, now), "a:grpc+http");
    assert_eq!(decide(1, false, now), "a:grpc b:http");
    assert_eq!(decide(2, true, now), "a:grpc a:http b:http");
    assert_eq!(decide(2, true, now + RETURN_AFTER), "a:grpc a:http");
    assert_eq!(decide(2, true, now + RETURN_AFTER), "a:grpc+http");
}

#[test]
fn weights_are_relative_to_the_highest_healthy_one() {
    check(&[
        ("", "a 10/10 weight=10; b 10/10", "a1 b10"),
        ("", "a 10/10 weight=10; b 5/10", "a1 b5"),
        ("", "a 10/10 weight=10; b 4/10", "a10 b4"),
        ("", "a 10/10 weight=10; b 0/10", "a10"),
        ("", "a 10/10 weight=10", "a10"),
        ("", "a 10/10 weight=10; b 10/10 weight=10", "a10 b10"),
        ("", "a 10/10 weight=10; b 10/10 weight=50; c 0/1", "a2 b10"),
        ("", "a 4/10 weight=10; b 10/10", "a1 b10"),
        ("", "a 4/10 weight=10; b 4/10", "a4 b4"),
        ("", "a 10/10 weight=10; b 10/10 stale", "a10"),
        ("avoid=b", "a 10/10 weight=10; b 10/10", "a10"),
    ]);
}

#[test]
fn pods_that_share_an_address_count_one_by_one() {
    check(&[
        ("", "a 10/10 weight=20 one-address; b 1/1", "a2 b1"),
        ("", "a 4/10 prefer=a one-address; b 1/1", "a4 b1"),
        ("", "a 4/10 prefer=a one-address starting; b 1/1", "a4"),
    ]);
}

#[test]
fn pods_that_were_never_ready_neither_start_a_fallback_nor_end_one() {
    for (policy, alone) in [("prefer=b", "b1"), ("weight=10", "a1 b1")] {
        let mut importer = Importer::at("c", "");
        let mut after =
            |seconds, b: &str| importer.after(seconds, &format!("a 4/4 {policy}; b {b}"));
        assert_eq!(after(0, "1/1 mostly-unready"), alone);
        assert_eq!(after(1, "1/10 mostly-unready"), "a4 b1");
        for (seconds, b) in [
            (1, "1/1 mostly-unready"),
            (100, "1/1 mostly-unready; d 0/0"),
            (1, "1/1; d 0/0"),
        ] {
            assert_eq!(after(seconds, b), "a4 b1", "{policy} {b}");
        }
        assert_eq!(after(30, "1/1; d 0/0"), alone);
    }
}

#[test]
fn nothing_is_hinted_while_a_weight_or_an_added_tier_divides_the_traffic() {
    for (exports, is_hinted) in [
        (["a 2/2", "b 2/2"], true),
        (["a 2/2 weight=50", "b 2/2 weight=50"], true),
        (["a 2/2 weight=0", "b 2/2"], true),
        (["a 2/2 prefer=a", "b 2/2"], true),
        (["a 1/1 weight=10", "b 2/2"], false),
        (["a 1/3 prefer=a", "b 2/2"], false),
    ] {
        let importer = Importer::at("a", "");
        let mut all = Vec::from_iter(
            (0..)
                .zip(exports)
                .map(|(age, text)| importer.export(age, text)),
        );
        for member in all.iter_mut().flat_map(|export| &mut export.members) {
            (member.target.endpoint).change_place(|place| place.zone = Some("zone".into()));
        }
        let mut shape = merge(&all).unwrap().shape;
        shape.routing.traffic_distribution = Some("PreferClose".into());
        for group in groups(&shape, &all, &ZoneMap::default()) {
            assert!(
                group
                    .endpoints
                    .values()
                    .all(|one| one.hint.is_some() == is_hinted),
                "{exports:?}"
            );
        }
    }
}
