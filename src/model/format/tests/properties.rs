//! Whatever is written can be read, and whatever is read is safe to import.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::fixtures::{record, shares};
use crate::model::fixtures::identity;
use crate::model::fixtures::random::{self, for_seeds, pick};
use crate::model::format::attributes::{self, Attributes};
use crate::model::format::beacon::Beacon;
use crate::model::format::instances::record::{self, Decoder, Record};
use crate::model::format::pages::PageIndex;
use crate::model::format::{RawInstance, Snapshot, make_exportable};
use crate::model::import::merge::{Export, merge};
use crate::model::import::steer::tests::groups;
use crate::model::names::{is_label_value, is_qualified_name};
use crate::model::peers::Peers;
use crate::model::{Endpoint, Identity, Port, ZoneMap, is_dns_label};

fn noise(random: &mut Rng, length: usize) -> String {
    (0..length).map(|_| random.alphanumeric()).collect()
}

/// Every name is as long as it may be.
fn longest_identity() -> Identity {
    Identity {
        cluster: "c".repeat(63).parse().unwrap(),
        clusterset: "s".repeat(128).parse().unwrap(),
        uid: "u".repeat(36).into(),
    }
}

fn any_record(random: &mut Rng) -> Record {
    let mut spec = random::spec(random);
    if random.u8(..4) == 0 {
        let length = random.usize(..5000);
        spec.annotations
            .insert("long".into(), noise(random, length));
    }
    make_exportable(&mut spec);
    let target = random::export(random, spec.clone(), 2).targets.pop();
    record(&spec, random.u64(..), target)
}

fn any_beacon(random: &mut Rng, writer: &Identity) -> Beacon {
    let mut index = PageIndex::starting_at(random.u64(..));
    (index.as_of, index.pages, index.complete) = (random.u64(..), random.usize(..), random.bool());
    Beacon {
        written: u64::MAX,
        cluster: writer.cluster.clone(),
        uid: writer.uid.clone(),
        claimed: random.u64(..),
        epoch: random.u64(..),
        heartbeat: random.u64(..),
        interval: Duration::from_millis(random.u64(1000..=15000)),
        drained: random.bool(),
        weight: random.u8(..).try_into().ok(),
        pages: random.bool().then_some(index),
        replaces: random.bool(),
        joined: crate::model::format::NamespaceFilter::decode(&"f".repeat(32)).unwrap(),
        service: "arn:aws-us-gov:servicediscovery:us-gov-west-1:111122223333:service/srv-abcdefghijklmnop".into(),
        blind: true,
    }
}

fn assert_cloud_map_takes(attributes: &Attributes) {
    assert!(!attributes::is_oversized(attributes), "{attributes:?}");
    for value in attributes.values() {
        assert!(value.len() <= 1024, "{value}");
        assert!(value.chars().all(|c| matches!(c, ' '..='~')), "{value}");
        assert_eq!(value.trim(), value);
    }
}

#[test]
fn records_fit_cloud_map_and_survive_encoding_and_decoding() {
    for_seeds(300, |random| {
        let (writer, record) = (longest_identity(), any_record(random));
        let stamp = random.u64(..);
        let attributes = record::encode(&writer, &record, stamp);
        assert_cloud_map_takes(&attributes);
        assert!(attributes::belongs_to(&attributes, &writer.clusterset));
        assert_eq!(attributes::stamp(&attributes), stamp);
        assert_eq!(attributes::foreign(&attributes), []);
        let decoded = Decoder::default().decode(&attributes);
        assert_eq!(decoded, Ok((writer.source(), record)));
    });
}

#[test]
fn the_largest_spec_fits_beside_the_longest_other_attributes() {
    assert_largest_spec_fits(None);
    for (count, length) in [(0, 0), (1, 799), (3, 1), (4, 1), (5, 159)] {
        let random = &mut Rng::with_seed(2);
        let value = |key: u8| {
            (
                key.to_string(),
                (0..length).map(|_| random.alphanumeric()).collect(),
            )
        };
        assert_largest_spec_fits(Some((0..count).map(value).collect()));
    }
}

fn assert_largest_spec_fits(custom: Option<Attributes>) {
    let random = &mut Rng::with_seed(1);
    let label = || std::sync::Arc::<str>::from("l".repeat(63));
    let mut spec = crate::model::fixtures::spec(4_000_000_000_000, &[]);
    spec.offer.attributes = custom;
    let mut note = noise(random, 3700);
    while {
        spec.annotations.insert("note".into(), note.clone());
        make_exportable(&mut spec).is_some()
    } {
        note.truncate(note.len() - 8);
    }
    let mut target = crate::model::fixtures::target(1, false);
    target.endpoint = Endpoint {
        address: [0xfdff; 8].into(),
        place: crate::model::Place {
            hostname: Some(label()),
            node: Some("n".repeat(253).into()),
            zone: Some(label()),
            zone_id: Some(label()),
            hint: Some(crate::model::ZoneHint::new(&label(), Some(&"i".repeat(17))).unwrap()),
        }
        .interned(),
        ..target.endpoint
    };
    let binding = &mut std::sync::Arc::make_mut(&mut target.bindings)[0];
    (binding.name, binding.target_port) = (label(), "t".repeat(15).into());
    let record = record(&spec, 1_000_000, Some(target));
    assert_cloud_map_takes(&record::encode(
        &longest_identity(),
        &record,
        4_000_000_000_000,
    ));
}

#[test]
fn beacons_fit_cloud_map_and_survive_encoding_and_decoding() {
    for_seeds(200, |random| {
        let writer = longest_identity();
        let beacon = any_beacon(random, &writer);
        let attributes = beacon.encode(&writer.clusterset);
        assert_cloud_map_takes(&attributes);
        assert_eq!(Beacon::decode(&attributes), Ok(beacon));
    });
}

/// Values near the edge of some attribute's rule.
const AWKWARD: &[&str] = &[
    "",
    "0",
    "-1",
    "65536",
    "18446744073709551615",
    "18446744073709551616",
    "true",
    "127.0.0.1",
    "169.254.7.7",
    "::",
    "::ffff:10.0.0.1",
    "Headless",
    "A.b",
    "é\u{1b}\0",
    ";",
    ",",
    "=",
    "/",
    "\"",
    "{",
];

fn garble(random: &mut Rng, attributes: &mut Attributes) {
    for _ in 0..random.usize(1..4) {
        let keys: Vec<String> = attributes.keys().cloned().collect();
        let long = keys.iter().filter(|key| attributes[*key].len() > 40);
        let key = match random.choice(long.collect::<Vec<_>>()) {
            Some(key) if random.bool() => key.clone(),
            _ => pick(random, &keys),
        };
        let mut value: Vec<char> = attributes.remove(&key).unwrap().chars().collect();
        let start = random.usize(..=value.len());
        let end = value.len().min(start + random.usize(..4));
        match random.u8(..7) {
            0 => continue,
            1 => value = pick(random, AWKWARD).chars().collect(),
            2 => value.truncate(start),
            3 => value = value.repeat(random.usize(2..40)),
            4 => drop(value.splice(start..end, [random.char(' '..='~')])),
            5 => drop(value.splice(start..end, pick(random, AWKWARD).chars())),
            _ => drop(attributes.insert(format!("{key}_1"), pick(random, AWKWARD).into())),
        }
        attributes.insert(key, value.into_iter().collect());
    }
}

fn assert_valid_ports(ports: &[Port]) {
    let names: BTreeSet<_> = ports.iter().map(|port| &port.name).collect();
    assert_eq!(names.len(), ports.len(), "{ports:?}");
    assert!(ports.iter().all(Port::is_valid), "{ports:?}");
}

#[test]
fn garbled_records_spoil_no_other_and_give_only_what_kubernetes_accepts() {
    for_seeds(300, |random| {
        let (east, west) = (identity("east"), identity("west"));
        let sound = any_record(random);
        let mut raw = vec![RawInstance {
            id: "sound".into(),
            attributes: record::encode(&west, &sound, 1),
        }];
        let original = record::encode(&east, &any_record(random), 1);
        raw.extend((0..10).map(|number| {
            let mut attributes = original.clone();
            garble(random, &mut attributes);
            let id = number.to_string();
            RawInstance { id, attributes }
        }));

        let snapshot = Snapshot::decode(&raw, None, &east.clusterset, None);
        assert_eq!(snapshot.instances[&west.source()][0].record(), Some(&sound));
        let shares = shares(&snapshot);
        let exports = Export::remote(&shares);
        let merged = merge(&exports).unwrap();
        assert_valid_ports(&merged.shape.ports);
        for (key, value) in &merged.labels {
            assert!(is_qualified_name(key) && is_label_value(value));
        }
        for group in groups(&merged.shape, &exports, &ZoneMap::default()) {
            assert!(is_dns_label(group.cluster.as_str()));
            assert_valid_ports(&group.ports);
            for endpoint in group.endpoints.values().map(|held| &held.endpoint) {
                assert!(Endpoint::is_routable(endpoint.address));
                assert!(endpoint.place.hostname.as_deref().is_none_or(is_dns_label));
                assert!(endpoint.place.zone.as_deref().is_none_or(is_label_value));
                assert_eq!(endpoint.place.node, None);
            }
        }
    });
}

#[test]
fn a_garbled_beacon_is_refused_or_is_one_that_could_have_been_written() {
    for_seeds(300, |random| {
        let writer = identity("east");
        let original = any_beacon(random, &writer).encode(&writer.clusterset);
        let mut now = Instant::now();
        let mut peers = Peers::new(None, Duration::from_secs(2), Duration::from_secs(1));
        for _ in 0..20 {
            let mut attributes = original.clone();
            garble(random, &mut attributes);
            let Ok(beacon) = Beacon::decode(&attributes) else {
                continue;
            };
            let written = beacon.encode(&writer.clusterset);
            if !attributes::is_oversized(&written) {
                assert_eq!(Beacon::decode(&written).as_ref(), Ok(&beacon));
            }
            // Its numbers must not overflow the follower's sums.
            now += Duration::from_secs(1);
            peers.observe(&[beacon], now, 0);
            peers.resolve(&"shop/web".parse().unwrap(), None, (now, now));
        }
    });
}
