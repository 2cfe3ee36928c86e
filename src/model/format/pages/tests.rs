//! Seeded properties of pages.

mod hazards;
mod limits;
mod splits;
mod story;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use fastrand::Rng;

use super::key::Key;
use super::*;
use crate::model::fixtures::random::{self, for_seeds, pick};
use crate::model::fixtures::{export, identity, target};
use crate::model::format::attributes::{Attributes, Flaw, is_oversized};
use crate::model::format::{Instance, RawInstance, make_exportable};
use crate::model::{Identity, LocalExport, ServiceKey, Target, Versions};

type Exports = BTreeMap<ServiceKey, Arc<Listing>>;

const EVERYTHING: InScope = &|_| true;

fn name(number: usize) -> ServiceKey {
    format!("ns-{}/web-{number}", number % 3).parse().unwrap()
}

/// With host names that do not compress, so that about 70 endpoints fill a page.
fn bulky(random: &mut Rng, endpoints: usize) -> LocalExport {
    let mut one = || {
        let mut target = target(1, true);
        target.endpoint.address = Ipv4Addr::from_bits(10 << 24 | random.u32(..1 << 24)).into();
        let hostname: String = (0..63).map(|_| random.lowercase()).collect();
        (target.endpoint).change_place(|place| place.hostname = Some(hostname.into()));
        target
    };
    let targets = (0..endpoints).map(|_| one()).collect();
    LocalExport {
        targets,
        ..export(&[], &[])
    }
}

fn any_exports(random: &mut Rng) -> Exports {
    let one = |number| {
        let mut spec = random::spec(random);
        make_exportable(&mut spec);
        (
            name(number),
            Arc::new(Listing::of(&random::export(random, spec, 6))),
        )
    };
    (0..6).map(one).collect()
}

fn raw(id: &str, page: &Page, version: u64) -> RawInstance {
    RawInstance {
        id: id.into(),
        attributes: page.encode(&identity("a"), version),
    }
}

fn instance(raw: &RawInstance) -> Arc<Instance> {
    Arc::new(Instance::of_page(raw, Page::decode(&raw.attributes)))
}

/// Of `exports`, in a range whose bounds may lie inside services.
fn any_page(random: &mut Rng, exports: &Exports) -> Page {
    let mut bounds = BTreeSet::from([Key::all().start, Key::all().end]);
    for (service, listing) in exports {
        let addresses = listing
            .entries
            .iter()
            .map(|entry| Some(entry.endpoint.address));
        bounds.extend(addresses.chain([None]).map(|address| Key {
            service: service.clone(),
            address,
        }));
    }
    let mut bounds = random.choose_multiple(bounds, 2);
    bounds.sort();
    let keys = bounds[0].clone()..bounds[1].clone();
    let part =
        |(name, all): (&ServiceKey, &Arc<Listing>)| Some((name.clone(), all.within(name, &keys)?));
    let services = exports.iter().filter_map(part).collect();
    Page::new(Group::of_number(random.usize(..)), keys, services)
}

fn contents(cover: &Cover) -> BTreeMap<ServiceKey, (bool, Vec<Target>, Versions)> {
    let find = |name: ServiceKey| {
        let found = cover.find(&name, 0);
        (name, (found.spec.is_some(), found.targets, found.known))
    };
    cover.services().into_iter().map(find).collect()
}

#[test]
fn a_page_is_read_as_it_was_written() {
    for_seeds(100, |random| {
        let exports = any_exports(random);
        let page = any_page(random, &exports);
        assert_eq!(Page::decode(&raw("id", &page, 7).attributes), Ok(page));
    });
}

#[test]
fn the_merge_gives_one_result_in_any_order_and_with_any_repetition() {
    for_seeds(60, |random| {
        let mut one = || {
            let exports = any_exports(random);
            instance(&raw("id", &any_page(random, &exports), random.u64(1..6)))
        };
        let pages: Vec<_> = (0..8).map(|_| one()).collect();
        let merged = |order: &[Arc<Instance>]| {
            let mut cover = Cover::default();
            for page in order {
                let before = contents(&cover);
                let (changed, after) = (cover.merge(page), contents(&cover));
                for name in before
                    .keys()
                    .chain(after.keys())
                    .filter(|name| !changed.contains(name))
                {
                    let [old, new] =
                        [&before, &after].map(|all| all.get(name).map(|found| (found.0, &found.1)));
                    assert_eq!(old, new, "{name} has changed in silence");
                }
            }
            cover
        };
        let mut order = pages.clone();
        order.extend((0..6).map(|_| pick(random, &pages)));
        random.shuffle(&mut order);
        let cover = merged(&pages);
        assert_eq!(contents(&cover), contents(&merged(&order)));

        for service in (0..6).map(name) {
            let spec = Key::spec_of(service.clone());
            let covering = pages
                .iter()
                .filter(|one| one.page().unwrap().keys.contains(&spec));
            let newest = covering.map(|one| one.stamp).max();
            assert_eq!(cover.find(&service, 0).known.of_spec(), newest.unwrap_or(0));
        }
    });
}

#[test]
fn the_fullest_page_fits_in_an_instance() {
    let longest = Identity {
        cluster: "c".repeat(63).parse().unwrap(),
        clusterset: "s".repeat(128).parse().unwrap(),
        uid: "u".repeat(63).into(),
    };
    let bound = |letter: &str| Key {
        service: format!("{0}/{0}", letter.repeat(63)).parse().unwrap(),
        address: "fdff:ffff:ffff:ffff:ffff:ffff:ffff:ffff".parse().ok(),
    };
    let page = Page::new(Group::of_number(31), bound("a")..bound("z"), Vec::new());
    let mut attributes = page.encode(&longest, u64::MAX);
    crate::model::format::attributes::put_long(
        &mut attributes,
        "MCS_DATA",
        &"x".repeat(payload::MAX_ENCODED),
    );
    assert!(!is_oversized(&attributes));
}

#[test]
fn any_damage_is_noticed() {
    for_seeds(200, |random| {
        let exports = any_exports(random);
        let intact = raw("id", &any_page(random, &exports), 7).attributes;
        let mut damaged: Attributes = intact.clone();
        let key = pick(
            random,
            &Vec::from_iter(intact.keys().filter(|key| *key != "K8S_CONTROLLER")),
        );
        let mut value = damaged.remove(key).unwrap();
        value.insert(random.usize(..=value.len()), random.char(..));
        damaged.extend(random.bool().then(|| (key.clone(), value)));
        assert!(Page::decode(&damaged).is_err(), "{key}");
    });
    let mut later = raw("id", &Page::empty(), 1).attributes;
    later.insert("MCS_PAGE".into(), "2".into());
    assert_eq!(Page::decode(&later), Err(Flaw::PageVersion));
}

#[test]
fn decoding_survives_any_bytes_and_keeps_to_its_limits() {
    let pack = |json: &[u8]| BASE64.encode(miniz_oxide::deflate::compress_to_vec(json, 1));
    for_seeds(300, |random| {
        let text = payload::encode(&any_exports(random).into_iter().collect()).0;
        let mut json =
            miniz_oxide::inflate::decompress_to_vec(&BASE64.decode(text).unwrap()).unwrap();
        let at = random.usize(..json.len());
        json[at] = pick(random, b"0129.:=/\",[]{}aZ-\xff");
        for (_, listing) in payload::decode(&pack(&json)).unwrap_or_default() {
            assert!(listing.spec.as_ref().is_none_or(|spec| spec.is_valid()));
            assert!(listing.entries.iter().all(|entry| entry.is_valid()));
        }
        random.fill(&mut json);
        assert_eq!(payload::decode(&BASE64.encode(&json)), None);
        PageIndex::decode(&String::from_utf8_lossy(&json));
        assert_eq!(Versions::parse(&String::from_utf8_lossy(&json)), None);
    });
    let service = |addresses: usize, ports: usize, address: &str| {
        let set = serde_json::json!({
            "addresses": vec![address; addresses], "ports": vec![("", "TCP", 80, "80", 80); ports],
            "ready": true, "serving": true, "terminating": false,
        });
        serde_json::json!([{"name": "shop/web", "sets": [set]}]).to_string()
    };
    let decodes = |json: String| payload::decode(&pack(json.as_bytes())).is_some();
    assert!(decodes(service(200, 100, "10.0.0.1")));
    assert!(!decodes(service(201, 100, "10.0.0.1")));
    assert!(!decodes(service(1, 1, "169.254.169.254")));
    assert!(!decodes(
        service(1, 1, "10.0.0.1") + &" ".repeat(256 * 1024)
    ));
}

#[test]
fn versions_are_compared_range_by_range() {
    let versions = |text| Versions::parse(text).unwrap();
    let recorded = versions("5,10.0.0.100=9");
    assert_eq!(recorded.to_string(), "5,10.0.0.100=9");
    for (read, max_version, reaches) in [
        ("5,10.0.0.100=9", 99, true),
        ("9", 99, true),
        ("20,10.0.0.100=8", 99, false),
        ("5,10.0.0.101=9", 99, false),
        ("4,10.0.0.100=20", 99, false),
        ("5", 8, true),
    ] {
        assert_eq!(
            versions(read).reaches(&recorded, max_version),
            reaches,
            "{read}"
        );
    }
}

#[test]
fn an_endpoint_is_listed_once_it_has_served() {
    let (mut book, now) = (Book::new("p-".into()), Instant::now());
    book.open(&StoredPages::default(), 0, 1, now);
    let mut set = |ready: &[u8], unready: &[u8]| {
        let changed = book.set(&name(0), Some(Listing::of(&export(ready, unready))), 1, now);
        let listed = book
            .listing(&name(0))
            .entries
            .iter()
            .map(|entry| entry.endpoint.address);
        (changed, listed.collect::<Vec<IpAddr>>().len())
    };
    assert_eq!(
        [
            set(&[1], &[]),
            set(&[1], &[2]),
            set(&[1, 2], &[]),
            set(&[1], &[2])
        ],
        [(true, 1), (false, 1), (true, 2), (true, 2)]
    );
}
