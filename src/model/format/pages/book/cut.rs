//! Where to cut a range that is too large for one page.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::format::pages::key::{Key, Keys};
use crate::model::format::pages::listing::Listing;
use crate::model::format::pages::payload::{self, Services};
use crate::model::{LocalExport, ServiceKey, Target};

/// New pages are at most this full, so that the next change does not split them again.
const FRESH: f64 = 0.8;
/// A spec takes about as much room as this many endpoints.
const SPEC_WEIGHT: usize = 3;
/// Fewer ports than this always fit in a page.
const FEW_PORTS: usize = 16;

/// A cluster's map.
pub(super) type Exports = BTreeMap<ServiceKey, Arc<Listing>>;

/// What `exports` has in `keys`.
pub(super) fn select(exports: &Exports, keys: &Keys) -> Services {
    let services = exports.range(&keys.start.service..=&keys.end.service);
    services
        .filter_map(|(name, listing)| Some((name.clone(), listing.within(name, keys)?)))
        .collect()
}

/// How many pages these exports take, when they are all written at once.
pub fn count_pages<'a>(
    exports: impl IntoIterator<Item = (&'a ServiceKey, &'a LocalExport)>,
) -> usize {
    let listed = exports
        .into_iter()
        .map(|(name, export)| (name.clone(), Arc::new(Listing::of(export))));
    cut(&listed.collect(), Key::all()).len()
}

/// How much of a page the range takes.
pub(super) fn fill(exports: &Exports, keys: &Keys) -> f64 {
    payload::encode(&select(exports, keys)).1
}

/// Adjoining ranges that each fit in a page, and together are `keys`.
pub(super) fn cut(exports: &Exports, keys: Keys) -> Vec<Keys> {
    let services = select(exports, &keys);
    let fill = payload::encode(&services).1;
    if fill <= 1.0 {
        return vec![keys];
    }
    let weight = |listing: &Listing| listing.entries.len() + SPEC_WEIGHT;
    let total: usize = services.iter().map(|(_, listing)| weight(listing)).sum();
    let each = total.div_ceil((fill / FRESH).ceil() as usize);
    // A service stays in one page, and so changes all at once, unless it is large.
    let mut units: Vec<(Key, usize)> = Vec::new();
    for (name, listing) in &services {
        if weight(listing) * 2 <= each {
            units.push((Key::spec_of(name.clone()), weight(listing)));
            continue;
        }
        let is_small = services.len() > 1
            && payload::encode(&vec![(name.clone(), listing.clone())]).1 <= FRESH;
        let whole = if is_small {
            weight(listing)
        } else {
            SPEC_WEIGHT
        };
        units.push((Key::spec_of(name.clone()), whole));
        let entries = listing.entries.iter().filter(|_| !is_small);
        units.extend(entries.map(|entry| {
            let (service, address) = (name.clone(), Some(entry.endpoint.address));
            (Key { service, address }, 1)
        }));
    }
    let (mut bounds, mut taken) = (vec![keys.start.clone()], 0);
    let last = units.last().map(|(key, _)| key.clone());
    for (key, weight) in units {
        let is_due = taken >= each || bounds.len() == 1 && taken > 0 && Some(&key) == last.as_ref();
        if is_due && Some(&key) > bounds.last() {
            bounds.push(key);
            taken = 0;
        }
        taken += weight;
    }
    if bounds.len() == 1 {
        return vec![keys];
    }
    bounds.push(keys.end);
    let parts = bounds
        .array_windows()
        .map(|[start, end]| start.clone()..end.clone());
    parts.flat_map(|part| cut(exports, part)).collect()
}

/// Makes `services` fit in one page, at the cost of those that have grown since they were `stored`.
/// Returns how many endpoints each of those has lost.
pub(super) fn shorten(services: &mut Services, stored: &Exports) -> BTreeMap<ServiceKey, usize> {
    // Endpoints that were added go first. Then specs that have changed wait, and last the largest shrinks.
    let rank = |(name, listing): &(ServiceKey, Arc<Listing>)| {
        let old = stored.get(name);
        let added = listing
            .size()
            .saturating_sub(old.map_or(0, |old| old.size()));
        let has_new_spec = old.is_some_and(|old| old.spec.is_some() && old.spec != listing.spec);
        (added, has_new_spec, listing.size())
    };
    let (whole, mut missing) = (services.clone(), BTreeMap::new());
    while payload::encode(services).1 > 1.0
        && let Some(index) = (0..services.len()).max_by_key(|index| rank(&services[*index]))
    {
        let (added, has_new_spec, size) = rank(&services[index]);
        let (name, listing) = &mut services[index];
        let (old, lost) = (stored.get(name), missing.entry(name.clone()).or_default());
        if added == 0 && has_new_spec {
            Arc::make_mut(listing).spec = old.and_then(|old| old.spec.clone());
        } else if size == 1 {
            services.remove(index);
        } else {
            let count = if added > 0 { added } else { size }
                .div_ceil(16)
                .min(size - 1);
            let entries = &mut Arc::make_mut(listing).entries;
            entries.sort_by_key(|Target { endpoint, .. }| {
                let find = |old: &Arc<Listing>| {
                    (old.entries)
                        .binary_search_by_key(&endpoint.address, |one| one.endpoint.address)
                };
                Reverse((endpoint.ready, old.is_some_and(|old| find(old).is_ok())))
            });
            entries.truncate(size - 1 - count);
            entries.sort();
            *lost += count;
        }
    }
    // Readers refuse a part that has neither a spec nor an endpoint.
    services.retain(|(_, listing)| !listing.is_like(&Listing::default()));
    // A later cut may have freed more than an earlier one needed.
    for (name, listing) in whole {
        if missing.contains_key(&name) {
            let mut more = Exports::from_iter(services.iter().cloned());
            more.insert(name.clone(), listing);
            let more = Services::from_iter(more);
            if payload::encode(&more).1 <= 1.0 {
                *services = more;
                missing.remove(&name);
            }
        }
    }
    missing
}

impl Listing {
    /// Why no page can hold it. One that readers refuse would hold up other services too.
    pub(crate) fn obstacle(&self, service: &ServiceKey) -> Option<&'static str> {
        if self.spec.as_ref().is_some_and(|spec| !spec.is_valid()) {
            return Some(
                "The Service has ports or settings that no ServiceImport can hold. Correct them",
            );
        }
        let mut addresses =
            (self.entries).chunk_by(|a, b| a.endpoint.address == b.endpoint.address);
        // Lists of ports that leave ample room for any endpoint.
        let mut roomy = BTreeSet::new();
        let is_too_large = addresses.any(|entries| {
            let ports = Vec::from_iter(entries.iter().map(|entry| &entry.bindings));
            let count: usize = ports.iter().map(|list| list.len() + 1).sum();
            if count <= FEW_PORTS || roomy.contains(&ports) {
                return false;
            }
            let alone = Self {
                spec: None,
                entries: entries.to_vec(),
                changed: u64::MAX,
            };
            let fill = payload::encode(&vec![(service.clone(), Arc::new(alone))]).1;
            roomy.extend((fill <= FRESH).then_some(ports));
            fill > 1.0
        });
        is_too_large.then_some("One endpoint's ports do not fit in a page. Export fewer ports")
    }
}
