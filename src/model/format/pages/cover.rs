//! The merge: for each key, the newest page that covers it. Pages may come in any order and any
//! number of times. One that does not come says nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::key::{Key, Keys};
use super::listing::Listing;
use super::page::Page;
use crate::model::format::instance::Instance;
use crate::model::spec::{Published, Spec};
use crate::model::{Description, ServiceKey, Share, Source, Target, Version, Versions};

/// By the first key of each piece. A range between two pieces is unknown.
#[derive(Clone, Debug, Default)]
pub struct Cover(BTreeMap<Key, Piece>);

/// A range in which one page is the newest.
#[derive(Clone, Debug)]
struct Piece {
    end: Key,
    instance: Arc<Instance>,
    page: Arc<Page>,
    /// The range is known to have held this at that version.
    known: u64,
    /// A reader that knows the range at this version has the same, or something newer.
    written: u64,
}

impl Piece {
    fn rank(&self) -> (u64, u64, u64) {
        (self.known, self.instance.stamp, self.instance.fingerprint)
    }

    fn has_page_of(&self, other: &Self) -> bool {
        self.instance.fingerprint == other.instance.fingerprint
    }
}

/// What pages have shown of one service.
#[derive(Clone, Debug, Default)]
pub struct Found {
    pub spec: Option<Arc<Spec>>,
    pub targets: Vec<Target>,
    /// How many of them hold a part of it.
    pub pages: usize,
    pub known: Versions,
    /// What an import records, to tell after a restart whether reads have caught up.
    pub written: Versions,
    /// The least version that has its last change.
    pub changed: u64,
}

impl Found {
    /// `None` unless the source exports the service.
    pub fn share(self, source: &Source) -> Option<Share> {
        let (spec, counter) = (self.spec?, self.written.of_spec());
        Some(Share {
            source: source.clone(),
            description: Some(Description::Full(Arc::new(Published { counter, spec }))),
            targets: self.targets,
            instances: self.pages,
            version: Version {
                stamp: self.written.newest(),
                pages: Some(self.written),
            },
            status: None,
        })
    }
}

impl Cover {
    /// Takes in a page, and returns the services that this changes.
    pub fn merge(&mut self, instance: &Arc<Instance>) -> BTreeSet<ServiceKey> {
        self.merge_as_of(instance, 0, &BTreeSet::new())
    }

    /// The same for a page that was still current at `as_of`. It replaces pages with the
    /// fingerprints `overruled`, whatever their versions.
    pub(super) fn merge_as_of(
        &mut self,
        instance: &Arc<Instance>,
        as_of: u64,
        overruled: &BTreeSet<u64>,
    ) -> BTreeSet<ServiceKey> {
        let mut changed = BTreeSet::new();
        let Some(page) = instance.page() else {
            return changed;
        };
        let Keys { start, end } = &page.keys;
        self.split_at(start);
        self.split_at(end);
        let mut at = start.clone();
        while at < *end {
            let old = self.0.remove(&at);
            let next = || self.0.range(&at..end).next().map_or(end, |(next, _)| next);
            let mut new = Piece {
                end: old.as_ref().map_or_else(next, |old| &old.end).clone(),
                instance: instance.clone(),
                page: page.clone(),
                known: instance.stamp.max(as_of),
                written: instance.stamp,
            };
            let keys = at.clone()..new.end.clone();
            match old {
                Some(old)
                    if old.rank() >= new.rank()
                        && !overruled.contains(&old.instance.fingerprint) =>
                {
                    new = old
                }
                Some(old) if old.has_page_of(&new) => new.written = old.written.min(new.known),
                Some(old) => {
                    changed.extend(differences(&old.page, page, &keys));
                    if old.written > new.written {
                        new.written = new.known;
                    }
                }
                None => changed.extend(page.select(&keys).map(|(name, _)| name.clone())),
            }
            self.0.insert(at, new);
            self.join_at(&keys.start);
            at = keys.end;
        }
        self.join_at(end);
        changed
    }

    /// Puts in another decoding of a page. Returns the services that this changes.
    pub(super) fn replace(&mut self, instance: &Arc<Instance>) -> Vec<ServiceKey> {
        let mut changed = Vec::new();
        for (start, piece) in &mut self.0 {
            if let Some(page) = instance.page()
                && piece.instance.fingerprint == instance.fingerprint
            {
                let keys = start.clone()..piece.end.clone();
                changed.extend(differences(&piece.page, page, &keys));
                (piece.instance, piece.page) = (instance.clone(), page.clone());
            }
        }
        changed
    }

    fn split_at(&mut self, key: &Key) {
        if let Some((_, piece)) = self.0.range_mut(..key).next_back()
            && piece.end > *key
        {
            let rest = piece.clone();
            piece.end = key.clone();
            self.0.insert(key.clone(), rest);
        }
    }

    fn join_at(&mut self, key: &Key) {
        if let Some(next) = self.0.get(key).cloned()
            && let Some((_, piece)) = self.0.range_mut(..key).next_back()
            && piece.end == *key
            && piece.has_page_of(&next)
            && (piece.known, piece.written) == (next.known, next.written)
        {
            piece.end = next.end;
            self.0.remove(key);
        }
    }

    /// Each known range, with the page that has it.
    pub(super) fn pieces(&self) -> impl Iterator<Item = (Keys, &Arc<Instance>)> {
        let pieces = self.0.iter();
        pieces.map(|(start, piece)| (start.clone()..piece.end.clone(), &piece.instance))
    }

    /// The fingerprints of the pages that count as newer than `version`.
    pub(super) fn newer_than(&self, version: u64) -> BTreeSet<u64> {
        let newer = self.0.values().filter(|piece| piece.known > version);
        newer.map(|piece| piece.instance.fingerprint).collect()
    }

    pub fn services(&self) -> BTreeSet<ServiceKey> {
        self.services_in(|_| true)
    }

    /// Those with a part that is known only before the version `since`.
    pub(crate) fn services_before(&self, since: u64) -> BTreeSet<ServiceKey> {
        self.services_in(|piece| piece.known < since)
    }

    fn services_in(&self, is_wanted: impl Fn(&Piece) -> bool) -> BTreeSet<ServiceKey> {
        let mut services = BTreeSet::new();
        for (start, piece) in self.0.iter().filter(|(_, piece)| is_wanted(piece)) {
            let keys = start.clone()..piece.end.clone();
            services.extend(piece.page.select(&keys).map(|(name, _)| name.clone()));
        }
        services
    }

    /// Ranges that are known only before the version `since` count as unknown, as do those whose
    /// page was decoded without the service's namespace.
    pub fn find(&self, service: &ServiceKey, since: u64) -> Found {
        let mut found = Found::default();
        let mut mark = |key: &Key, known: u64, written: u64| {
            if key.service == *service {
                found.known.push(key.address, known);
                found.written.push(key.address, written);
            }
        };
        let (all, mut parts) = (Key::all_of(service), Vec::new());
        mark(&all.start, 0, 0);
        let first = self.0.range(..=&all.start).next_back();
        let first = first.map_or(&all.start, |(start, _)| start);
        for (start, piece) in self.0.range(first..&all.end) {
            if piece.end > all.start
                && piece.known >= since
                && !piece.page.omits(service.namespace())
            {
                let keys = start.max(&all.start).clone()..(&piece.end).min(&all.end).clone();
                mark(&keys.start, piece.known, piece.written);
                mark(&keys.end, 0, 0);
                parts.extend(piece.page.select(&keys).map(|(_, part)| part));
            }
        }
        found.spec = parts.first().and_then(|part| part.spec.clone());
        found.targets = Vec::from_iter(parts.iter().flat_map(|part| &part.entries).cloned());
        found.pages = parts.len();
        let changed = parts.iter().map(|part| part.changed).max();
        found.changed = changed.unwrap_or(0).min(found.written.newest());
        found
    }
}

/// The services of which two pages say different things in `keys`.
fn differences(old: &Page, new: &Page, keys: &Keys) -> Vec<ServiceKey> {
    let mut old: BTreeMap<&ServiceKey, Arc<Listing>> = old.select(keys).collect();
    let differs =
        |(name, part): &(&ServiceKey, Arc<Listing>)| old.remove(*name).as_ref() != Some(part);
    let mut changed: Vec<_> = new
        .select(keys)
        .filter(differs)
        .map(|(name, _)| name.clone())
        .collect();
    changed.extend(old.into_keys().cloned());
    changed
}
