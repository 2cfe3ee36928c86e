//! All that earlier releases stored in Cloud Map is read whole.

use std::collections::BTreeMap;
use std::time::Instant;

use serde_json::Value;

use super::fixtures::shares;
use crate::model::format::beacon::Beacon;
use crate::model::format::pages::{Page, Scope, StoredPages};
use crate::model::format::{RawInstance, Snapshot};

/// The instances of each Cloud Map service that has some with this attribute.
fn stored(release: &str, name: &str, attribute: &str) -> Vec<Vec<RawInstance>> {
    let root = env!("CARGO_MANIFEST_DIR");
    let text = std::fs::read(format!(
        "{root}/tests/releases/{release}/stored/{name}.json"
    ));
    let all: Value = serde_json::from_slice(&text.unwrap()).unwrap();
    let instances = |service: &Value| {
        let by_id: BTreeMap<_, _> = serde_json::from_value(service["instances"].clone()).unwrap();
        Vec::from_iter(
            by_id
                .into_iter()
                .map(|(id, attributes)| RawInstance { id, attributes }),
        )
    };
    let services = all["cloudMap"]["services"].as_array().unwrap().iter();
    let mut found = Vec::from_iter(services.map(instances));
    found.retain(|all| all.iter().any(|one| one.attributes.contains_key(attribute)));
    assert!(!found.is_empty(), "{release} {name} has no {attribute}");
    found
}

fn beacons(release: &str, name: &str) -> Vec<Beacon> {
    let all = stored(release, name, "MCS_BEACON").into_iter().flatten();
    all.map(|raw| Beacon::decode(&raw.attributes).unwrap())
        .collect()
}

#[test]
fn instances_and_their_beacons() {
    for release in ["0.1.0", "0.2.0"] {
        for name in ["per-namespace", "single-namespace"] {
            let sources = Vec::from_iter(beacons(release, name).iter().map(Beacon::source));
            for raw in stored(release, name, "MCS_SPEC") {
                let read = Snapshot::decode(&raw, None, &"lab".parse().unwrap(), None);
                assert_eq!(
                    (read.counts.of_clusterset, &read.skipped[..]),
                    (raw.len(), &[][..])
                );
                for share in shares(&read) {
                    assert!(share.spec().is_some() && sources.contains(&share.source));
                }
            }
        }
    }
}

#[test]
fn pages_and_the_digests_in_their_beacons() {
    let (beacons, now) = (beacons("0.2.0", "packed"), Instant::now());
    for raw in stored("0.2.0", "packed", "MCS_PAGE") {
        let source = Page::claimed_source(&raw[0].attributes).unwrap();
        let beacon = beacons.iter().find(|beacon| beacon.source() == source);
        let index = beacon.unwrap().complete_pages().unwrap();
        let mut pages = StoredPages::default();
        pages.announce(index, now, 0);
        pages.take_in(Scope::All, &raw, now, &|_| true);
        assert_eq!((pages.skipped(), pages.behind_since().count()), (vec![], 0));
        let web = pages
            .cover()
            .find(&"shop/web".parse().unwrap(), index.since);
        assert_eq!(web.known.of_spec(), index.as_of);
        assert_eq!(web.spec.unwrap().ports.len(), 2);
        assert!(web.targets.iter().any(|target| target.bindings.len() == 2));
    }
}
