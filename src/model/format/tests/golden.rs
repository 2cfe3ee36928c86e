//! Version 1, to the byte. Other releases read and write these values, so none may ever change:
//! a new field is added beside them, and anything else needs a new version.

use std::sync::Arc;
use std::time::Duration;

use super::fixtures::{instance, record};
use crate::api::ServiceType;
use crate::model::IpFamily;
use crate::model::fixtures::{export, identity, spec, target};
use crate::model::format::attributes::{self, Attributes};
use crate::model::format::beacon::Beacon;
use crate::model::format::instances::diff;
use crate::model::format::instances::record::{self, Decoder, Record};
use crate::model::format::pages::PageIndex;
use crate::model::format::{Limits, spec_text};
use crate::model::import::plan::derived_name;
use crate::model::spec::{Published, Routing, Spec};

const ENDPOINT_ID: &str = "mcs-5171340d81af-f58dbdd9e984";
const ENDPOINT: &str = r#"
AWS_INSTANCE_IPV4=10.0.0.7
AWS_INSTANCE_PORT=8080
CLUSTERSET_ID=prod
CLUSTER_ID=east
ENDPOINT_PORT_NAME=http
ENDPOINT_PROTOCOL=TCP
HOSTNAME=web-0
MCS_SERVING=true
MCS_SPEC=1;uid-east;1;{"type":"ClusterSetIP","created":1700000000000,"ports":[{"name":"http","protocol":"TCP","port":80}],"ipFamilies":["IPv4"]}
MCS_STAMP=1700000060000
MCS_TERMINATING=false
MCS_ZONE=us-west-2a
MCS_ZONE_ID=usw2-az1
NODENAME=node-1
READY=true
SERVICE_EXPORT_CREATION_TIMESTAMP=1700000000000
SERVICE_PORT=80
SERVICE_PORT_NAME=http
SERVICE_PROTOCOL=TCP
SERVICE_TARGET_PORT=8080
SERVICE_TYPE=ClusterSetIP
"#;

const PLACEHOLDER: &str = r#"
CLUSTER_ID=east
MCS_CLUSTERSET_ID=prod
MCS_PLACEHOLDER=true
MCS_SPEC=1;uid-east;1;{"type":"ClusterSetIP","created":1700000000000,"ports":[{"name":"http","protocol":"TCP","port":80}],"ipFamilies":["IPv4"]}
MCS_STAMP=1700000060000
SERVICE_EXPORT_CREATION_TIMESTAMP=1700000000000
SERVICE_TYPE=ClusterSetIP
"#;

const BEACON: &str = "
CLUSTER_ID=east
MCS_BEACON=1
MCS_CLAIMED=1600000000000
MCS_CLUSTERSET_ID=prod
MCS_DRAINED=false
MCS_EPOCH=1700000000000
MCS_FORGOTTEN=0
MCS_HEARTBEAT=12
MCS_INTERVAL=15000
MCS_READS=pages
MCS_SEQUENCE=0
MCS_SERVICE=srv-abcdefghijklmnop
MCS_UID=uid-east
";

/// As earlier releases wrote it.
const BEACON_WITH_CHANGES: &str = "
CLUSTER_ID=east
MCS_BEACON=1
MCS_CHANGES=shop/cart=0.0.18bcfe5dd30,shop/web=9646be96.1.18bcfe65261
MCS_CLAIMED=1600000000000
MCS_CLUSTERSET_ID=prod
MCS_DRAINED=false
MCS_EPOCH=1700000000000
MCS_FORGOTTEN=0
MCS_HEARTBEAT=12
MCS_INTERVAL=15000
MCS_SEQUENCE=5
MCS_SERVICE=srv-abcdefghijklmnop
MCS_UID=uid-east
";

const FULL_SPEC: &str = concat!(
    r#"1;uid-east;7;{"type":"Headless","created":5,"ports":[{"name":"http","protocol":"TCP","#,
    r#""port":80,"appProtocol":"http"}],"ipFamilies":["IPv6","IPv4"],"affinitySeconds":60,"#,
    r#""nodeLocal":true,"trafficDistribution":"PreferClose","labels":{"team":"a"},"#,
    r#""annotations":{"note":"b"},"drained":true,"clusterDrained":true}"#,
);

/// Made by zlib, since the choices of a compressor are no part of the format.
const PACKED_SPEC: &str = "1;uid-east;2;q1YqqSxIVbJS8khNTMlJLS5W0lFKLkpNLElNUbIy1VFKzMvLL0ksyczPK1ayqlYCckCK04sObzs8P1XBSKm2FgA";

fn parse(lines: &str) -> Attributes {
    let pairs = lines.lines().filter_map(|line| line.split_once('='));
    pairs
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

fn assert_written_as(mut written: Attributes, lines: &str) {
    let release = written.remove(attributes::CONTROLLER).unwrap();
    assert!(release.starts_with("cloudmap-mcs "), "{release}");
    assert_eq!(written, parse(lines));
}

fn web() -> Spec {
    spec(1_700_000_000_000, &[("http", 80)])
}

fn endpoint_record() -> Record {
    let mut target = target(7, true);
    target.endpoint.change_place(|place| {
        place.hostname = Some("web-0".into());
        place.node = Some("node-1".into());
        place.zone = Some("us-west-2a".into());
        place.zone_id = Some("usw2-az1".into());
    });
    record(&web(), 1, Some(target))
}

#[test]
fn an_endpoint_and_a_placeholder() {
    let east = identity("east");
    for (record, lines) in [
        (endpoint_record(), ENDPOINT),
        (record(&web(), 1, None), PLACEHOLDER),
    ] {
        assert_written_as(record::encode(&east, &record, 1_700_000_060_000), lines);
        let decoded = Decoder::default().decode(&parse(lines));
        assert_eq!(decoded, Ok((east.source(), record)));
    }
}

#[test]
fn a_spec_with_every_field() {
    let mut full = Spec {
        service_type: ServiceType::Headless,
        ip_families: vec![IpFamily::V6, IpFamily::V4],
        routing: Routing {
            affinity_seconds: Some(60),
            node_local: true,
            traffic_distribution: Some("PreferClose".into()),
        },
        labels: [("team".into(), "a".into())].into(),
        annotations: [("note".into(), "b".into())].into(),
        drained: true,
        cluster_drained: true,
        ..spec(5, &[("http", 80)])
    };
    full.ports[0].app_protocol = Some("http".into());
    let published = Published {
        counter: 7,
        spec: Arc::new(full),
    };
    assert_eq!(spec_text::encode("uid-east", &published), FULL_SPEC);
    assert_eq!(
        spec_text::decode(FULL_SPEC),
        (Some("uid-east"), Some(published))
    );
}

#[test]
fn a_packed_spec_over_several_attributes() {
    let mut attributes = parse(ENDPOINT);
    let (first, rest) = PACKED_SPEC.split_at(30);
    attributes.insert("MCS_SPEC".into(), first.into());
    attributes.insert("MCS_SPEC_1".into(), rest.into());
    let (_, record) = Decoder::default().decode(&attributes).unwrap();
    let published = record.spec.unwrap();
    assert_eq!(published.counter, 2);
    assert_eq!(published.spec.annotations["note"], "größe 2");
}

#[test]
fn a_fingerprint() {
    let stored = instance(
        &identity("east"),
        ENDPOINT_ID,
        endpoint_record(),
        1_700_000_060_000,
    );
    assert_eq!(stored.fingerprint, 0x7ffd_36c2_9646_be96);
}

#[test]
fn a_fingerprint_covers_later_fields_but_not_the_release_or_what_others_add() {
    let fingerprint_with = |key: &str| {
        let mut attributes = parse(ENDPOINT);
        attributes.insert(key.into(), "new".into());
        attributes::fingerprint(ENDPOINT_ID, &attributes)
    };
    let plain = attributes::fingerprint(ENDPOINT_ID, &parse(ENDPOINT));
    assert_eq!(fingerprint_with("K8S_CONTROLLER"), plain);
    assert_eq!(fingerprint_with("AWS_INIT_HEALTH_STATUS"), plain);
    assert_ne!(fingerprint_with("MCS_LATER"), plain);
}

#[test]
fn a_beacon_with_the_constants_that_version_1_requires() {
    let east = identity("east");
    let beacon = Beacon {
        written: 0,
        cluster: east.cluster.clone(),
        uid: east.uid.clone(),
        claimed: 1_600_000_000_000,
        epoch: 1_700_000_000_000,
        heartbeat: 12,
        interval: Duration::from_secs(15),
        drained: false,
        weight: Some(Default::default()),
        pages: None,
        replaces: false,
        joined: Default::default(),
        service: "srv-abcdefghijklmnop".into(),
        blind: false,
    };
    assert_written_as(beacon.encode(&east.clusterset), BEACON);
    let later = format!("{BEACON}MCS_LATER=x");
    for lines in [BEACON, BEACON_WITH_CHANGES, &later] {
        assert_eq!(Beacon::decode(&parse(lines)).as_ref(), Ok(&beacon));
    }
}

#[test]
fn an_index_of_pages() {
    let text = format!("1;5;9;2;true;kpEUPw{}", "A".repeat(165));
    let index = PageIndex::decode(&text);
    assert_eq!(
        (index.since, index.as_of, index.pages, index.complete),
        (5, 9, 2, true)
    );
    assert_eq!(index.encode(), text);
    // The pages of a later version still count in place of the instances.
    assert!(PageIndex::decode("2;later").complete);
}

#[test]
fn stored_names() {
    let east = identity("east");
    assert_eq!(east.beacon_id(), "mcs-5171340d81af-beacon");
    let limits = Limits {
        first_counter: 1,
        id_prefix: &east.id_prefix(),
        room: 1,
        namespace_full: false,
        gives_one_up: false,
        is_in_dns: false,
        least_stamp: 0,
        unusable: &Default::default(),
        refused: &Default::default(),
    };
    let plan = diff::plan(Some(&export(&[7], &[])), &[], &limits);
    assert_eq!(&*plan.writes[0].id, ENDPOINT_ID);
    let key = "shop/web".parse().unwrap();
    assert_eq!(derived_name(&key, 0), "derived-5ffb13098798");
}

#[test]
fn the_examples_of_the_specification_are_these() {
    let specification = include_str!("../../../../docs/formats.md");
    for example in [ENDPOINT, BEACON, ENDPOINT_ID] {
        assert!(specification.contains(example), "it lacks {example}");
    }
}
