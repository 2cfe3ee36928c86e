//! Beacons and pages for tests.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::fixtures::identity;
use crate::model::format::beacon::Beacon;
use crate::model::format::pages::{Book, Listing, PageIndex, StoredPages};
use crate::model::format::{Instance, RawInstance};
use crate::model::{LocalExport, ServiceKey};

pub(super) fn web() -> ServiceKey {
    "shop/web".parse().unwrap()
}

/// It names no pages.
pub(super) fn beacon(cluster: &str) -> Beacon {
    let identity = identity(cluster);
    Beacon {
        cluster: identity.cluster,
        uid: identity.uid,
        claimed: 100,
        epoch: 2,
        heartbeat: 0,
        written: 0,
        interval: Duration::from_secs(5),
        drained: false,
        weight: None,
        pages: None,
        replaces: false,
        joined: Default::default(),
        service: String::new(),
        blind: false,
    }
}

/// The one page of the cluster `a`, whose [`web`] changed at `version`, and the index that names it.
pub(super) fn page(export: Option<&LocalExport>, version: u64) -> (RawInstance, PageIndex) {
    let (mut book, now) = (Book::new("p-".into()), Instant::now());
    book.set(&web(), export.map(Listing::of), version, now);
    book.open(&StoredPages::default(), 0, version, now);
    let id = Arc::clone(book.due()[0].2);
    let page = book.take(&id, version).unwrap();
    let raw = RawInstance {
        id: id.to_string(),
        attributes: page.encode(&identity("a"), version),
    };
    book.sent(Arc::new(Instance::of_page(&raw, Ok(page))), now);
    let mut index = PageIndex::starting_at(1);
    book.describe(&mut index);
    (index.as_of, index.complete) = (version, true);
    (raw, index)
}
