//! How much of a peer's pages is held.

use super::*;

/// With its service, each page has 10,000 of the 250,000 that a peer may have.
fn dense(namespace: &str, number: u8, endpoints: usize, version: u64) -> RawInstance {
    let service = ServiceKey::new(namespace, &format!("web-{number}")).unwrap();
    let mut listing = Listing::of(&export(&[1], &[]));
    listing.entries = vec![target(1, true); endpoints];
    let keys = Key::spec_of(service.clone())..Key::parse(&format!("{service}@11.0.0.0")).unwrap();
    let page = Page::new(
        Group::of_number(0),
        keys,
        vec![(service, Arc::new(listing))],
    );
    raw(&format!("{namespace}-{number}"), &page, version)
}

fn at_the_limit() -> Vec<RawInstance> {
    let full = (0..24).map(|number| dense("shop", number, 9999, 1));
    full.chain([dense("shop", 24, 9998, 1)]).collect()
}

fn endpoints(stored: &StoredPages, service: &str) -> Option<usize> {
    let found = stored.cover().find(&service.parse().unwrap(), 0);
    (found.known.of_spec() > 0).then_some(found.targets.len())
}

#[test]
fn a_page_past_the_limit_is_refused_and_reported_until_there_is_room() {
    let (mut stored, now) = (StoredPages::default(), Instant::now());
    let mut pages = at_the_limit();
    pages.extend([dense("bank", 0, 0, 1), dense("bank", 1, 0, 1)]);
    stored.take_in(Scope::All, &pages, now, EVERYTHING);
    assert_eq!(stored.skipped(), [("bank-1".into(), Flaw::PageLimit)]);
    assert_eq!(endpoints(&stored, "bank/web-0"), Some(0));
    assert_eq!(endpoints(&stored, "bank/web-1"), None);

    // A page does not count against its own successor.
    pages[0] = dense("shop", 0, 9998, 2);
    stored.take_in(Scope::All, &pages, now, EVERYTHING);
    assert_eq!(stored.skipped(), []);
    assert_eq!(endpoints(&stored, "shop/web-0"), Some(9998));
    assert_eq!(endpoints(&stored, "bank/web-1"), Some(0));
}

#[test]
fn a_namespace_counts_against_the_limit_only_once_it_is_added() {
    let (mut stored, now) = (StoredPages::default(), Instant::now());
    let mut pages = at_the_limit();
    pages.push(dense("bank", 0, 5, 1));
    stored.take_in(Scope::All, &pages, now, &|name| name == "shop");
    assert_eq!(stored.skipped(), []);
    assert_eq!(stored.add_namespace("bank", EVERYTHING), []);
    assert_eq!(stored.skipped(), [("bank-0".into(), Flaw::PageLimit)]);
    assert_eq!(endpoints(&stored, "bank/web-0"), None);

    pages[0] = dense("shop", 0, 1, 2);
    let changed = stored.take_in(Scope::All, &pages, now, EVERYTHING);
    assert!(changed.contains(&"bank/web-0".parse().unwrap()));
    assert_eq!(endpoints(&stored, "bank/web-0"), Some(5));
}

#[test]
fn each_namespace_of_a_page_is_unknown_until_it_is_added() {
    let listing = Arc::new(Listing::of(&export(&[1], &[])));
    let services = (0..3).map(|number| (name(number), listing.clone()));
    let page = Page::new(Group::of_number(0), Key::all(), services.collect());
    let (mut stored, now) = (StoredPages::default(), Instant::now());
    let first: InScope = &|name| name == "ns-0";
    stored.take_in(Scope::All, &[raw("id", &page, 1)], now, first);
    // A read that lags loses nothing.
    stored.take_in(Scope::All, &[], now, first);
    let all = |stored: &StoredPages| {
        ["ns-0/web-0", "ns-1/web-1", "ns-2/web-2", "other/web"].map(|key| endpoints(stored, key))
    };
    assert_eq!(all(&stored), [Some(1), None, None, Some(0)]);
    assert_eq!(
        stored.add_namespace("ns-1", &|name| name != "ns-2"),
        [name(1)]
    );
    assert_eq!(all(&stored), [Some(1), Some(1), None, Some(0)]);
    assert_eq!(stored.add_namespace("ns-2", EVERYTHING), [name(2)]);
    assert_eq!(all(&stored), [Some(1), Some(1), Some(1), Some(0)]);
}
