use super::*;
use crate::model::fixtures::random::{self, for_seeds};
use crate::model::fixtures::{identity, port, spec, target};
use crate::model::format::tests::fixtures::{self as stored, Record, record};
use crate::model::import::steer::tests::groups;
use crate::model::{Liveness, PeerStatus, Writer, ZoneMap};

fn share(cluster: &str, records: impl IntoIterator<Item = Record>) -> Share {
    stored::share(&identity(cluster), records, 1)
}

fn described(cluster: &str, spec: &Spec) -> Share {
    share(cluster, [record(spec, 1, Some(target(1, true)))])
}

/// As the AWS controller writes it.
fn plain(cluster: &str, created: i64) -> Share {
    let full = record(&spec(created, &[]), 1, Some(target(1, true)));
    Share {
        source: identity(cluster).predecessor(),
        ..share(cluster, [Record { spec: None, ..full }])
    }
}

fn with_status(share: Share, liveness: Liveness, drained: bool) -> Share {
    Share {
        status: Some(PeerStatus {
            liveness,
            drained,
            ..PeerStatus::default()
        }),
        ..share
    }
}

fn inherited(was_stale: bool) -> Heartbeat {
    if was_stale {
        Heartbeat::Stale
    } else {
        Heartbeat::Unknown
    }
}

fn merged(shares: &[Share]) -> Merged {
    merge(&Export::remote(shares)).unwrap()
}

fn reasons(merged: &Merged) -> Vec<&str> {
    merged.conflicts.iter().map(|found| found.reason).collect()
}

#[test]
fn a_cluster_that_has_left_exports_nothing_but_one_with_a_placeholder_does() {
    assert_eq!(merge(&Export::remote(&[share("a", [])])), None);
    let idle = share("b", [record(&spec(1, &[("http", 80)]), 1, None)]);
    let merged = merged(&[share("a", []), idle]);
    assert_eq!(merged.clusters, [identity("b").cluster]);
    assert_eq!(merged.shape.ports, [port("http", 80)]);
}

#[test]
fn each_difference_is_one_conflict_that_the_oldest_export_wins() {
    let mut oldest = spec(1, &[("http", 80)]);
    oldest.routing.affinity_seconds = Some(60);
    type Edit = fn(&mut Spec);
    let differences: [(&str, Edit); 9] = [
        ("TypeConflict", |s| s.service_type = ServiceType::Headless),
        ("PortConflict", |s| s.ports[0].port = 81),
        ("PortConflict", |s| {
            s.ports[0].app_protocol = Some("h2".into())
        }),
        ("SessionAffinityConflict", |s| {
            s.routing.affinity_seconds = None
        }),
        ("SessionAffinityConfigConflict", |s| {
            s.routing.affinity_seconds = Some(5)
        }),
        ("InternalTrafficPolicyConflict", |s| {
            s.routing.node_local = true
        }),
        ("TrafficDistributionConflict", |s| {
            s.routing.traffic_distribution = Some("PreferClose".into())
        }),
        ("LabelsConflict", |s| {
            s.labels = [("a".into(), "b".into())].into()
        }),
        ("AnnotationsConflict", |s| {
            s.annotations = [("a".into(), "b".into())].into()
        }),
    ];
    let alone = merged(&[described("z", &oldest)]);
    for (reason, change) in differences {
        let mut newer = Spec {
            created: 2,
            ..oldest.clone()
        };
        change(&mut newer);
        let both = merged(&[described("a", &newer), described("z", &oldest)]);
        assert_eq!(reasons(&both), [reason]);
        let Conflict { winner, loser, .. } = &both.conflicts[0];
        assert_eq!((winner.as_str(), loser.as_str()), ("z", "a"));
        assert_eq!(both.shape, alone.shape, "{reason}");
        assert!(both.labels.is_empty() && both.annotations.is_empty());
    }
}

#[test]
fn ports_and_families_are_united_and_the_cluster_id_breaks_a_tie() {
    let mut second = spec(1, &[("http", 81), ("web", 80), ("grpc", 90)]);
    second.ip_families = vec![IpFamily::V6];
    let first = spec(1, &[("http", 80)]);
    let both = merged(&[described("b", &second), described("a", &first)]);
    assert_eq!(both.shape.ports, [port("http", 80), port("grpc", 90)]);
    assert_eq!(both.shape.families, [IpFamily::V4, IpFamily::V6]);
    assert_eq!(reasons(&both), ["PortConflict", "IPFamilyConflict"]);
}

#[test]
fn what_plain_attributes_cannot_say_neither_wins_nor_conflicts() {
    let mut rich = spec(2, &[("http", 80)]);
    rich.ports[0].app_protocol = Some("http".into());
    rich.routing.affinity_seconds = Some(60);
    rich.labels.insert("team".into(), "a".into());
    let both = merged(&[plain("old", 1), described("new", &rich)]);
    assert_eq!(both.conflicts, []);
    assert_eq!(
        (both.shape.routing, both.labels),
        (rich.routing, rich.labels)
    );
}

#[test]
fn of_specs_with_one_stamp_the_highest_counter_counts() {
    let (old, new) = (spec(1, &[("http", 80)]), spec(1, &[("http", 70)]));
    let records = [(&old, 1), (&new, 2), (&old, 1)];
    let mixed = share(
        "a",
        records.map(|(spec, counter)| record(spec, counter, None)),
    );
    assert_eq!(merged(&[mixed]).shape.ports, new.ports);
}

#[test]
fn endpoints_are_withheld_for_staleness_or_a_drain() {
    use Liveness::{Live, Stale, Unproven};
    // The beacon, the last leader's verdict of stale, the export's drain and the cluster's in the spec.
    for (beacon, was_stale, drained, cluster_drained, stale_or_drained) in [
        (Some((Live, false)), true, false, false, false),
        (Some((Stale, false)), false, false, false, true),
        (Some((Unproven, false)), false, false, false, false),
        (Some((Unproven, false)), true, false, false, true),
        (None, false, false, false, false),
        (Some((Live, true)), false, false, false, true),
        (Some((Live, false)), false, true, false, true),
        (Some((Live, false)), false, false, true, false),
        (None, false, false, true, true),
    ] {
        let spec = Spec {
            drained,
            cluster_drained,
            ..spec(1, &[("http", 80)])
        };
        let mut share = described("a", &spec);
        share.status = beacon.map(|(liveness, drained)| PeerStatus {
            liveness,
            drained,
            ..PeerStatus::default()
        });
        let exports = Export::inheriting([&share], |_| inherited(was_stale));
        assert_eq!(
            exports[0].members[0].verdict().is_some() || exports[0].members[0].drained,
            stale_or_drained,
            "{beacon:?} {was_stale} {drained} {cluster_drained}"
        );
    }
}

#[test]
fn a_rebuilt_cluster_is_described_by_its_live_share() {
    let mut lost = share(
        "a",
        [record(&spec(1, &[("old", 70)]), 9, Some(target(2, true)))],
    );
    lost.source.writer = Writer::Uid("lost".into());
    let rebuilt = described("a", &spec(2, &[("http", 80)]));
    let shares = [
        with_status(lost, Liveness::Stale, false),
        with_status(rebuilt, Liveness::Live, false),
    ];
    let [export] = &Export::remote(&shares)[..] else {
        panic!("one cluster id makes one export");
    };
    assert_eq!(export.spec.ports, [port("http", 80)]);
    let stale_or_drained = Vec::from_iter(
        export
            .members
            .iter()
            .map(|member| member.verdict().is_some()),
    );
    assert_eq!(stale_or_drained, [true, false]);
}

#[test]
fn the_result_does_not_depend_on_the_order_of_clusters_or_instances() {
    for_seeds(150, |random| {
        let mut shares = Vec::new();
        for _ in 0..random.usize(1..5) {
            // Some records of an earlier spec remain, and some have none that can be read.
            let mut records = Vec::new();
            for _ in 0..2 {
                let (spec, counter) = (random::spec(random), random.u64(1..3));
                let targets = random::export(random, spec.clone(), 2).targets;
                let targets = targets.iter().flat_map(Target::by_port);
                let targets = targets.map(|one| Some(one.into())).chain([None]);
                records.extend(targets.map(|target| record(&spec, counter, target)));
            }
            if random.u8(..3) == 0 {
                records.iter_mut().for_each(|record| record.spec = None);
            }
            let share = share(random::pick(random, &["a", "b", "c"]), records);
            let liveness = random::pick(random, &[Liveness::Live, Liveness::Stale]);
            shares.push(with_status(share, liveness, false));
        }
        let mut outcome = || {
            random.shuffle(&mut shares);
            for share in &mut shares {
                random.shuffle(&mut share.targets);
            }
            let mut exports = Export::remote(&shares);
            random.shuffle(&mut exports);
            let merged = merge(&exports).unwrap();
            (groups(&merged.shape, &exports, &ZoneMap::default()), merged)
        };
        let first = outcome();
        for _ in 0..3 {
            assert_eq!(outcome(), first);
        }
    });
}

/// The last byte of each ready address.
fn ready_hosts(shares: &[Share], was_stale: bool) -> Vec<String> {
    let exports = Export::inheriting(shares, |share| {
        inherited(was_stale && share.source.cluster.as_str() == "a")
    });
    let groups = groups(
        &merge(&exports).unwrap().shape,
        &exports,
        &ZoneMap::default(),
    );
    let endpoints = groups.iter().flat_map(|group| group.endpoints.values());
    let ready = endpoints.filter(|entry| entry.endpoint.ready);
    ready
        .map(|entry| entry.endpoint.address.to_string().replace("10.0.0.", ""))
        .collect()
}

fn quorum_member(cluster: &str, host: u8, drained: bool) -> Share {
    let spec = Spec {
        service_type: ServiceType::Headless,
        publish_not_ready: true,
        drained,
        ..spec(5, &[("http", 80)])
    };
    share(cluster, [record(&spec, 1, Some(target(host, true)))])
}

#[test]
fn members_that_publish_unready_addresses_lose_their_names_only_to_a_drain_of_their_export() {
    for (liveness, cluster_drained, export_drained, ready) in [
        (Liveness::Stale, false, false, vec!["1", "2"]),
        (Liveness::Live, true, false, vec!["1", "2"]),
        (Liveness::Live, false, true, vec!["2"]),
    ] {
        let a = with_status(
            quorum_member("a", 1, export_drained),
            liveness,
            cluster_drained,
        );
        assert_eq!(
            ready_hosts(&[a, quorum_member("b", 2, false)], false),
            ready
        );
    }
    // An older export makes the import a ClusterSetIP, which must not lead to dead pods.
    let older = share(
        "b",
        [record(&spec(1, &[("http", 80)]), 1, Some(target(2, true)))],
    );
    let stale = with_status(quorum_member("a", 1, false), Liveness::Stale, false);
    assert_eq!(ready_hosts(&[stale, older], false), ["2"]);
}

#[test]
fn a_rebuilt_cluster_takes_over_from_the_old_one_also_after_a_restart_of_the_importer() {
    let mut new = quorum_member("a", 2, false);
    (new.source.writer, new.version.stamp) = (Writer::Uid("new".into()), 9);
    for (old_is, new_is) in [
        (Liveness::Stale, Liveness::Live),
        (Liveness::Unproven, Liveness::Unproven),
    ] {
        let old = with_status(quorum_member("a", 1, false), old_is, false);
        assert_eq!(
            ready_hosts(&[old, with_status(new.clone(), new_is, false)], true),
            ["2"]
        );
    }
}
