//! Compares the book with what reads show. There is no conditional write, so an earlier leader's
//! late write can replace a page, and anybody can damage or delete one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::cut::{Exports, select};
use super::slots::{Book, Slot, Spare};
use crate::model::format::instance::Instance;
use crate::model::format::pages::group::Group;
use crate::model::format::pages::key::Key;
use crate::model::format::pages::listing::Listing;
use crate::model::format::pages::page::Page;
use crate::model::format::pages::stored::StoredPages;
use crate::model::{MAX_LAG, Priority};

impl Book {
    /// Starts from the pages that a read has shown, which may be old: one is kept only as long as it
    /// holds what is wanted. `version` is above theirs. Those below `since` are written again.
    pub(crate) fn open(&mut self, stored: &StoredPages, since: u64, version: u64, now: Instant) {
        self.opened = version;
        for (service, listing) in &mut self.exports {
            let (found, listing) = (stored.cover().find(service, 0), Arc::make_mut(listing));
            listing.keep_served(found.targets.iter());
            let was_so = (found.spec)
                .is_some_and(|spec| listing.is_like(&Listing::new(spec, &found.targets)));
            listing.changed = if was_so {
                found.changed.min(version)
            } else {
                version
            };
        }
        let (mut at, mut gaps) = (Key::all().start, Vec::new());
        let present: BTreeSet<_> = stored.instances().map(|one| one.fingerprint).collect();
        for (keys, instance) in stored.cover().pieces() {
            let usable = instance.stamp < version && present.contains(&instance.fingerprint);
            // One that was being split still reaches into the ranges of the new pages.
            let Some(page) =
                (instance.page()).filter(|page| usable && page.keys.start == keys.start)
            else {
                continue;
            };
            let wanted = select(&self.exports, &keys);
            let mut pairs = page.services.iter().zip(&wanted);
            let is_right = instance.stamp >= since
                && page.keys == keys
                && page.services.len() == wanted.len()
                && pairs
                    .all(|((name, has), (wanted, should))| name == wanted && has.is_like(should));
            let slot = Slot {
                end: keys.end.clone(),
                id: instance.id.clone(),
                group: page.group,
                sent: Some((instance.clone(), now)),
                before: None,
                stored: Some(page.keys.clone()),
                seen: Some(page.keys.clone()),
                missing: BTreeMap::new(),
                due: (!is_right).then_some((Priority::Change, now)),
                shown: if is_right { version } else { 0 },
            };
            self.slots.insert(keys.start.clone(), slot);
            share_listings(&mut self.exports, instance);
            gaps.push(std::mem::replace(&mut at, keys.end)..keys.start);
        }
        gaps.push(at..Key::all().end);
        for gap in gaps.into_iter().filter(|gap| gap.start < gap.end) {
            self.add_slot(gap, Some((Priority::Change, now)), 0);
        }
    }

    /// Takes in the latest reads. Returns the groups that must be read again, each with the time of
    /// the write that it lacks. Versions above `max_version` are ignored: readers drop those.
    pub(crate) fn check(
        &mut self,
        stored: &StoredPages,
        is_pending: impl Fn(&str) -> bool,
        max_version: u64,
        now: Instant,
    ) -> Vec<(Group, Instant)> {
        self.removed
            .retain(|id, (_, at)| now < *at + MAX_LAG * 2 || is_pending(id));
        let mut shown: BTreeMap<&str, &Arc<Instance>> =
            stored.instances().map(|one| (&*one.id, one)).collect();
        let (mut awaited, mut others) = (Vec::new(), Vec::new());
        for (start, slot) in &mut self.slots {
            let found = shown.remove(&*slot.id);
            // An older write of this leader is progress too: a busy page may never show its last.
            if let (Some(found), Some(sent)) = (found, slot.sent_version())
                && (self.opened..=sent.min(max_version)).contains(&found.stamp)
                && let Some(page) = found.page()
                && page.keys.start <= *start
                && slot.end <= page.keys.end
            {
                slot.shown = slot.shown.max(found.stamp);
                slot.seen = Some(start.clone()..slot.end.clone());
            }
            let Some((sent, at)) = &slot.sent else {
                others.extend(found);
                continue;
            };
            if let Some(found) = found.filter(|found| found.fingerprint == sent.fingerprint) {
                if !Arc::ptr_eq(found, sent) {
                    share_listings(&mut self.exports, found);
                    slot.sent = Some((found.clone(), *at));
                    slot.before = slot.sent.clone();
                }
                continue;
            }
            others.extend(found);
            let read = stored.read_at(slot.group).filter(|_| !is_pending(&slot.id));
            let is_no_lag =
                found.is_some_and(|found| found.stamp >= sent.stamp || found.content.is_none());
            if read >= Some(*at + MAX_LAG) || is_no_lag && read > Some(*at) {
                slot.mark(Priority::Change, now);
            } else {
                awaited.push((slot.group, *at));
            }
        }
        for instance in others.into_iter().chain(shown.values().copied()) {
            if let Some(page) = instance.page().filter(|_| instance.stamp <= max_version) {
                self.rewrite_hidden(page, instance.stamp, now);
            }
        }
        for stray in shown.into_values() {
            self.add_stray(stray, stored, max_version);
        }
        let removed = self.removed.iter().filter(|(id, _)| is_pending(id));
        awaited.extend(removed.filter_map(|(_, (spare, at))| Some((spare.group?, *at))));
        let spare = self.spare.iter().filter(|(id, _)| is_pending(id));
        awaited
            .extend(spare.filter_map(|(_, spare)| Some((spare.group?, now.checked_sub(MAX_LAG)?))));
        awaited
    }

    /// Has those pages written again that `other`, at this version, hides from readers.
    fn rewrite_hidden(&mut self, other: &Page, version: u64, now: Instant) {
        // Readers may yet see what it says of a service, so undoing that is a change.
        for (service, wanted) in select(&self.exports, &other.keys) {
            let keys = Key::all_of(&service);
            if wanted.changed <= version
                && other
                    .select(&keys)
                    .next()
                    .is_none_or(|(_, has)| !has.is_like(&wanted))
                && let Some(listing) = self.exports.get_mut(&service)
            {
                Arc::make_mut(listing).changed = self.opened.max(version + 1);
                // This leader did not know of it, so even its newer pages deny that change.
                if version < self.opened {
                    (self.overlapping_mut(&keys))
                        .for_each(|(_, slot)| slot.mark(Priority::Change, now));
                }
            }
        }
        for (_, slot) in self.overlapping_mut(&other.keys) {
            if slot.sent_version().is_some_and(|sent| sent <= version) {
                slot.mark(Priority::Change, now);
            }
        }
    }

    fn add_stray(&mut self, instance: &Arc<Instance>, stored: &StoredPages, max_version: u64) {
        if self.removed.contains_key(&instance.id) {
            return;
        }
        let has_it = |group: &Group| stored.group(*group).instances.contains(instance);
        let is_meant = instance.content.is_some() && instance.stamp <= max_version;
        let spare = || Spare {
            instance: instance.clone(),
            group: Group::all().find(has_it),
            after: if is_meant { instance.stamp.max(1) } else { 1 },
        };
        self.spare.entry(instance.id.clone()).or_insert_with(spare);
    }
}

/// Saves memory: a service that a read page has as it is wanted is kept only once.
fn share_listings(exports: &mut Exports, read: &Instance) {
    for (service, listing) in read.page().into_iter().flat_map(|page| &page.services) {
        if let Some(wanted) = exports.get_mut(service).filter(|wanted| *wanted == listing) {
            *wanted = listing.clone();
        }
    }
}
