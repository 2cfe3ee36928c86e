mod cluster;

use std::net::IpAddr;
use std::time::Duration;

use fastrand::Rng;

use self::cluster::Cluster;
use super::ports::UNNAMED_PORT;
use super::*;
use crate::api::{ServiceImportSpec, ServiceType};
use crate::model::conditions::{self, FROZEN};
use crate::model::fixtures::random::for_seeds;
use crate::model::fixtures::{export, identity, port, random};
use crate::model::import::assess::tests::plainly;
use crate::model::import::goal::Policy;
use crate::model::import::goal::{Goal, ImportInputs, goal};
use crate::model::import::merge::{Export, Shape, merge};
use crate::model::import::metadata::OwnMetadata;
use crate::model::import::objects::ImportedSlice;
use crate::model::import::steer::tests::groups;
use crate::model::{KeyFilter, LocalExport, Metadata, ZoneMap};

/// The exports are those of the clusters `c0`, `c1` and so on.
fn desired(exports: &[LocalExport]) -> DesiredImport {
    let exports: Vec<_> = (0..)
        .zip(exports)
        .map(|(number, export)| Export::local(&identity(&format!("c{number}")).cluster, export))
        .collect();
    let merged = merge(&exports).unwrap();
    DesiredImport {
        metadata: OwnMetadata::for_import(
            &merged.labels,
            &Metadata::new(),
            |_| true,
            "here".into(),
        ),
        groups: groups(&merged.shape, &exports, &ZoneMap::default()),
        shape: merged.shape,
        clusters: merged.clusters,
        unread_clusters: BTreeSet::new(),
        restated: Vec::new(),
        is_disputed: false,
        findings: Vec::new(),
        per_cluster: Vec::new(),
        steering: Default::default(),
        frozen: None,
    }
}

fn hosts(hosts: impl IntoIterator<Item = u8>) -> DesiredImport {
    desired(&[export(&Vec::from_iter(hosts), &[])])
}

fn importing(desired: &DesiredImport) -> Cluster {
    let mut cluster = Cluster::default();
    cluster.converge(desired);
    cluster
}

#[test]
fn a_new_import_is_ready_only_once_it_has_its_ip_and_its_endpoints() {
    let mut cluster = Cluster::default();
    assert_eq!(
        cluster.converge(&hosts([1])),
        ["import", "new service", "import", "slice", "status"]
    );
    assert_eq!(cluster.import().ips(), cluster.existing.services[0].ips);
    assert_eq!(cluster.reason(READY), Some("Ready"));
}

#[test]
fn one_change_writes_one_slice_however_large_the_service() {
    let mut cluster = importing(&hosts(1..=250));
    assert_eq!(cluster.existing.slices.len(), 3);
    assert_eq!(cluster.converge(&hosts(2..=250)), ["slice"]);
    assert_eq!(cluster.converge(&hosts(3..=251)), ["slice"]);
    assert_eq!(cluster.converge(&hosts(3..=252)), ["slice"]);
}

#[test]
fn the_slices_of_a_cluster_that_cannot_be_read_are_kept() {
    let mut cluster = importing(&desired(&[export(&[1], &[]), export(&[2], &[])]));
    let mut partial = hosts([3]);
    partial.unread_clusters.insert(identity("c1").cluster);
    cluster.converge(&partial);
    assert_eq!(cluster.ready_addresses(), ["10.0.0.2", "10.0.0.3"]);
    cluster.converge(&hosts([3]));
    assert_eq!(cluster.ready_addresses(), ["10.0.0.3"]);
}

#[test]
fn what_is_deleted_or_edited_is_restored_with_the_same_ip() {
    let mut cluster = importing(&hosts([1]));
    let ips = cluster.import().ips();
    cluster.existing.services.clear();
    assert_eq!(cluster.converge(&hosts([1])), ["new service"]);
    assert_eq!(cluster.existing.services[0].ips, ips);

    Arc::make_mut(&mut cluster.existing.services[0]).intact = false;
    Arc::make_mut(&mut cluster.existing.slices[0]).content.ports = vec![port("other", 1)];
    assert_eq!(cluster.converge(&hosts([1])), ["slice", "service"]);
    cluster.existing.import = None;
    cluster.converge(&hosts([1]));
    assert_eq!(cluster.import().ips(), ips);
}

/// Of `c0`, which exports the host 1 and has not read Cloud Map.
fn unread_goal(existing: &Existing) -> Goal {
    let inputs = ImportInputs {
        cluster: &identity("c0").cluster,
        local: Some(&export(&[1], &[])),
        own_sources: &[],
        id_is_taken: false,
        view: None,
        reads_failing: false,
        origin: None,
        frozen: None,
    };
    let filter = KeyFilter {
        allow: Vec::new(),
        deny: Vec::new(),
    };
    let policy = Policy {
        viewpoint: crate::model::import::steer::Viewpoint {
            cluster: inputs.cluster,
            failover_min_share: 0.1,
            prefer: None,
            avoid: &Default::default(),
        },
        zones: &ZoneMap::default(),
        history: &Default::default(),
        now: std::time::Instant::now(),
    };
    plainly(|assessor| {
        goal(
            &inputs,
            existing,
            &Default::default(),
            &filter,
            (&policy, assessor),
        )
    })
}

#[test]
fn a_service_that_is_replaced_without_a_read_gets_the_families_of_the_slices() {
    let mut dual = export(&[2], &[]);
    Arc::make_mut(&mut dual.spec).ip_families.push(IpFamily::V6);
    let mut second = dual.targets[0].clone();
    second.endpoint.address = "fd00::2".parse().unwrap();
    dual.targets.push(second);
    let mut cluster = importing(&desired(&[export(&[1], &[]), dual]));
    cluster.existing.services.clear();
    let import = Arc::make_mut(cluster.existing.import.as_mut().unwrap());
    let spec = import.spec.as_mut().unwrap();
    (spec.ips, spec.ip_families) = (Vec::new(), Vec::new());

    let Goal::Import(desired) = unread_goal(&cluster.existing) else {
        panic!("it waits");
    };
    cluster.converge(&desired);
    assert_eq!(cluster.import().ips().len(), 2);
}

#[test]
fn before_the_first_read_an_edited_import_is_not_copied_to_its_service() {
    let waits_after = |edit: fn(&mut ServiceImportSpec)| {
        let mut existing = importing(&hosts([1])).existing;
        let import = Arc::make_mut(existing.import.as_mut().unwrap());
        edit(import.spec.as_mut().unwrap());
        matches!(unread_goal(&existing), Goal::Wait)
    };
    assert!(!waits_after(|_| {}));
    assert!(waits_after(|spec| spec.ports[0].port = 1));
    assert!(waits_after(|spec| spec.service_type = ServiceType::Headless));

    let mut both_edited = importing(&hosts([1])).existing;
    let import = Arc::make_mut(both_edited.import.as_mut().unwrap());
    import.spec.as_mut().unwrap().ports[0].port = 1;
    Arc::make_mut(&mut both_edited.services[0]).content.ports = vec![port("wrong", 1)];
    let goal = unread_goal(&both_edited);
    assert!(matches!(goal, Goal::Wait), "{goal:?}");
}

#[test]
fn a_change_of_type_replaces_the_service_and_keeps_the_import() {
    let mut cluster = importing(&hosts([1]));
    let uid = cluster.import().uid.clone();
    let mut headless = hosts([1]);
    headless.shape.service_type = ServiceType::Headless;
    cluster.converge(&headless);
    assert_eq!(cluster.import().uid, uid);
    assert!(cluster.import().ips().is_empty() && cluster.existing.services[0].ips.is_empty());
    assert!(cluster.existing.slices[0].content.headless);
}

#[test]
fn an_unnamed_port_among_others_gets_a_name_that_its_slices_have_too() {
    let mut unnamed = export(&[1], &[]);
    Arc::make_mut(&mut unnamed.spec).ports = vec![port("", 81)];
    let binding = &mut Arc::make_mut(&mut unnamed.targets[0].bindings)[0];
    (binding.name, binding.service_port) = ("".into(), 81);
    let cluster = importing(&desired(&[unnamed, export(&[2], &[])]));
    assert_eq!(
        cluster.existing.services[0].content.ports,
        [port(UNNAMED_PORT, 81), port("http", 80)]
    );
    let ports = Vec::from_iter(cluster.routes().into_iter().map(|(_, port, _)| port));
    assert_eq!(ports, [80, 81]);
}

#[test]
fn a_family_that_the_cluster_lacks_and_a_freeze_show_in_the_status() {
    let mut cluster = Cluster::default();
    cluster.unsupported.insert(IpFamily::V4);
    let mut frozen = hosts([1]);
    frozen.frozen = Some("moved".into());
    assert_eq!(cluster.converge(&frozen), ["import", "status"]);
    assert_eq!(cluster.reason(READY), Some(FAMILY_NOT_SUPPORTED));
    assert_eq!(cluster.reason(FROZEN), Some("OriginChanged"));
    assert_eq!(cluster.converge(&hosts([1])), ["status"]);
    assert_eq!(cluster.reason(FROZEN), None);
}

#[test]
fn a_spare_service_of_the_aws_controller_keeps_its_endpoints_until_its_grace_ends() {
    let mut cluster = importing(&hosts([1]));
    cluster.existing.services.push(Arc::new(DerivedService {
        name: "imported-spare".into(),
        uid: "spare".into(),
        manager: Manager::AwsController,
        ips: vec!["172.20.9.9".parse().unwrap()],
        intact: false,
        ..DerivedService::clone(&cluster.existing.services[0])
    }));
    assert_eq!(cluster.converge(&hosts([1])), ["slice", "service"]);
    assert_eq!(cluster.converge(&hosts([2])), ["slice", "slice"]);
    cluster.now += cluster::GRACE;
    assert_eq!(cluster.converge(&hosts([2])), ["no slice", "no service"]);
    assert_eq!(cluster.import().ips(), cluster.existing.services[0].ips);
}

#[test]
fn an_endpoint_that_is_not_ready_leaves_its_slice_only_once_it_is_in_the_next() {
    let mut unready = export(&[], &[1]);
    let mut cluster = importing(&desired(std::slice::from_ref(&unready)));
    Arc::make_mut(&mut unready.targets[0].bindings)[0].endpoint_port += 1;
    let moved = desired(&[unready]);
    for expected in ["slice", "no slice"] {
        let steps = cluster.plan(&moved).into_iter();
        assert_eq!(
            Vec::from_iter(steps.map(|step| cluster.apply(step))),
            [expected]
        );
    }
}

#[test]
fn the_import_is_removed_last() {
    let mut cluster = importing(&hosts([1]));
    let steps = remove_all(&cluster.existing).into_iter();
    let done = Vec::from_iter(steps.map(|step| cluster.apply(step)));
    assert_eq!(done, ["no slice", "no service", "no import"]);
}

fn any_export(random: &mut Rng) -> LocalExport {
    let spec = random::spec(random);
    random::export(random, spec, 4)
}

#[test]
fn applying_plans_ends_in_an_empty_one_and_in_what_a_fresh_import_would_be() {
    for_seeds(150, |random| {
        let mut cluster = Cluster::default();
        let mut exports = Vec::from_iter((0..random.usize(1..4)).map(|_| any_export(random)));
        for _ in 0..5 {
            let changed = random.usize(..exports.len());
            exports[changed] = any_export(random);
            let desired = desired(&exports);
            // A leader that was killed after some of its writes.
            let mut steps = cluster.plan(&desired);
            steps.retain(|_| random.bool());
            steps.into_iter().for_each(|step| _ = cluster.apply(step));

            cluster.converge(&desired);
            assert_eq!(cluster.plan(&desired), []);
            assert_eq!(cluster.existing.services.len(), 1);
            assert_eq!(cluster.reason(READY), Some("Ready"));
            assert_eq!(cluster.routes(), importing(&desired).routes());
        }
    });
}

#[test]
fn whichever_writes_fail_an_endpoint_that_stays_ready_keeps_its_traffic() {
    for_seeds(100, |random| {
        let mut spec = random::spec(random);
        spec.service_type = ServiceType::ClusterSetIp;
        spec.ports = vec![port("http", 80), port("grpc", 90)];
        let size = random::pick(random, &[4, 4, 4, 180]);
        let mut cluster = Cluster::default();
        for _ in 0..3 {
            let desired = desired(&[random::export(random, spec.clone(), size)]);
            let addresses = |cluster: &Cluster| BTreeSet::from_iter(cluster.ready_addresses());
            let staying = &addresses(&cluster) & &addresses(&importing(&desired));
            for _ in 0..3 {
                let mut steps = cluster.plan(&desired);
                random.shuffle(&mut steps);
                steps.retain(|_| random.bool());
                steps.into_iter().for_each(|step| _ = cluster.apply(step));
                assert!(addresses(&cluster).is_superset(&staying));
            }
            cluster.converge(&desired);
        }
    });
}

#[test]
fn a_swap_offers_the_new_endpoints_before_it_withholds_the_old() {
    let weighted = |weights: [&str; 2]| {
        let mut exports = [export(&[1], &[]), export(&[2], &[])];
        for (export, weight) in exports.iter_mut().zip(weights) {
            Arc::make_mut(&mut export.spec).traffic.weight = weight.parse().unwrap();
        }
        desired(&exports)
    };
    let mut cluster = importing(&weighted(["100", "0"]));
    for (weights, ready) in [(["0", "100"], "10.0.0.2"), (["100", "0"], "10.0.0.1")] {
        for step in cluster.plan(&weighted(weights)) {
            cluster.apply(step);
            assert!(!cluster.ready_addresses().is_empty());
        }
        assert_eq!(cluster.ready_addresses(), [ready]);
    }
}
