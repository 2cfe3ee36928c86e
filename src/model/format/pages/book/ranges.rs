//! How the book's ranges change: they split, join, and move to other instances.
//!
//! A page never gives up a part of its range before another has it. Where the quota refuses that
//! other page, the range is joined again, and the service that has grown is cut short.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::cut::{Exports, cut, fill, select, shorten};
use super::slots::{Book, Slot};
use crate::model::format::pages::key::{Key, Keys};
use crate::model::format::pages::page::Page;
use crate::model::{Priority, ServiceKey};

/// Neighbours are joined if together they take no more of a page than this.
const SPARSE: f64 = 0.6;

impl Book {
    /// The page to write under `id`, at `version`. It takes in its neighbours if they are sparse. If it
    /// is too full it is split, and `None` says that the new pages must be written first.
    pub(crate) fn take(&mut self, id: &str, version: u64) -> Option<Page> {
        let (start, slot) = self.slots.iter().find(|(_, slot)| *slot.id == *id)?;
        let (mut keys, mut slot) = (start.clone()..slot.end.clone(), slot.clone());
        let mut parts = cut(&self.exports, keys.clone());
        let fits = parts.len() == 1;
        let may_split = !self.is_full || !self.is_stored(&keys.start);
        if !fits && may_split {
            for part in parts.split_off(1) {
                self.add_slot(part, slot.due, slot.shown);
            }
            keys = parts.pop()?;
            slot.end = keys.end.clone();
            self.slots.insert(keys.start.clone(), slot.clone());
            if self.awaits_others(&slot) {
                return None;
            }
        }
        self.slots.remove(&keys.start);
        while fits && let Some((first, neighbour)) = self.sparse_neighbour(&keys, &slot) {
            self.slots.remove(&first);
            keys = keys.start.min(first)..keys.end.max(neighbour.end.clone());
            slot.shown = slot.shown.min(neighbour.shown);
            self.retire(neighbour, version);
        }
        let (group, mut services) = (slot.group, select(&self.exports, &keys));
        slot.end = keys.end.clone();
        self.slots.insert(keys.start.clone(), slot);
        let missing = match fits {
            true => BTreeMap::new(),
            false => shorten(&mut services, &self.sent_listings(&keys)),
        };
        self.slots.get_mut(&keys.start)?.missing = missing;
        Some(Page::new(group, keys, services))
    }

    /// Whether a page that was accepted has the key.
    fn is_stored(&self, key: &Key) -> bool {
        let mut stored = self.slots.values().flat_map(|slot| &slot.stored);
        stored.any(|keys| keys.contains(key))
    }

    /// Whether its stored page has keys that now belong to a page that no read has shown with them.
    /// Those pages are sent from the last to the first, so a refused one rejoins the page that has its keys.
    pub(super) fn awaits_others(&self, slot: &Slot) -> bool {
        if slot.sent.is_none() {
            let next = self.slots.get(&slot.end);
            return next.is_some_and(|next| next.stored.is_none()) && self.is_stored(&slot.end);
        }
        let given_up = slot.stored.iter().filter(|keys| keys.end > slot.end);
        let mut heirs = given_up.flat_map(|keys| self.slots.range(&slot.end..&keys.end));
        heirs.any(|(start, heir)| {
            (heir.seen.as_ref()).is_none_or(|has| has.start > *start || has.end < heir.end)
        })
    }

    /// Each service's part of `keys`, by the pages that were last sent.
    fn sent_listings(&self, keys: &Keys) -> Exports {
        let sent = self.slots.values().flat_map(|slot| &slot.sent);
        let pages = sent.filter_map(|(instance, _)| instance.page());
        let mut all = Exports::new();
        for (name, part) in pages.flat_map(|page| page.select(keys)) {
            let whole = Arc::make_mut(all.entry(name.clone()).or_default());
            whole.spec = whole.spec.take().or(part.spec.clone());
            whole.entries.extend_from_slice(&part.entries);
            whole.entries.sort();
        }
        all
    }

    /// The quota has refused a new page, so all that were split off and not yet sent join their
    /// neighbours again. Until [`Self::try_more_room`], ranges do not split.
    pub(crate) fn refused(&mut self, now: Instant) {
        self.is_full = true;
        self.move_back();
        let unsent = self.slots.iter().filter(|(_, slot)| slot.sent.is_none());
        let split_off = unsent.filter(|(start, _)| self.is_stored(start));
        for (start, slot) in
            Vec::from_iter(split_off.map(|(start, slot)| (start.clone(), slot.clone())))
        {
            if let Some((_, previous)) = self.slots.range_mut(..&start).next_back() {
                (previous.end, previous.shown) = (slot.end, previous.shown.min(slot.shown));
                previous.mark(Priority::Change, now);
                self.slots.remove(&start);
            }
        }
    }

    /// A range that was moving to a new instance returns to its old one.
    fn move_back(&mut self) {
        let slots = self.slots.iter_mut();
        for (start, slot) in slots.filter(|(_, slot)| slot.sent.is_none()) {
            let mut pages =
                (self.spare.values()).filter_map(|old| Some((old, old.instance.page()?)));
            if let Some((old, page)) = pages.find(|(_, page)| page.keys.start == *start) {
                (slot.id, slot.group) = (old.instance.id.clone(), page.group);
                slot.stored = Some(page.keys.clone());
                slot.sent = slot.due.map(|(_, since)| (old.instance.clone(), since));
                self.spare.remove(&slot.id);
            }
        }
    }

    /// Whether some keys have no page, not even a former one.
    pub(crate) fn has_unsent_range(&self) -> bool {
        (self.slots.iter()).any(|(start, slot)| slot.sent.is_none() && !self.is_stored(start))
    }

    pub(crate) fn try_more_room(&mut self, now: Instant) {
        self.is_full = false;
        for slot in self.slots.values_mut() {
            if !slot.missing.is_empty() {
                slot.mark(Priority::Change, now);
            }
        }
    }

    /// How many of the service's endpoints its pages had no room for, if it was cut short.
    pub(crate) fn missing(&self, service: &ServiceKey) -> Option<usize> {
        let slots = self.overlapping(&Key::all_of(service));
        let counts = slots.filter_map(|(_, slot)| slot.missing.get(service).copied());
        counts.reduce(usize::saturating_add)
    }

    pub(crate) fn cut_short(&self) -> impl Iterator<Item = (&ServiceKey, &usize)> {
        self.slots.values().flat_map(|slot| &slot.missing)
    }

    /// The quota may refuse a new instance, so a page that needs one takes in none that has one.
    fn sparse_neighbour(&self, keys: &Keys, taker: &Slot) -> Option<(Key, Slot)> {
        let next = self.slots.get_key_value(&keys.end);
        let previous = self.slots.range(..&keys.start).next_back();
        let may_go = |(_, slot): &(&Key, &Slot)| taker.sent.is_some() || slot.sent.is_none();
        let mut neighbours = next.into_iter().chain(previous).filter(may_go).peekable();
        neighbours
            .peek()
            .filter(|_| fill(&self.exports, keys) <= SPARSE)?;
        let found = neighbours.find(|(start, slot)| {
            let both = (*start).min(&keys.start).clone()..(&slot.end).max(&keys.end).clone();
            fill(&self.exports, &both) <= SPARSE
        });
        found.map(|(start, slot)| (start.clone(), slot.clone()))
    }

    /// An operation blocks the instance, so its range moves to another id.
    pub(crate) fn move_away(&mut self, id: &str, version: u64, now: Instant) {
        let Some((start, slot)) = self.slots.iter().find(|(_, slot)| *slot.id == *id) else {
            return;
        };
        let (keys, mut slot) = (start.clone()..slot.end.clone(), slot.clone());
        slot.mark(Priority::Change, now);
        self.add_slot(keys, slot.due, slot.shown);
        self.retire(slot, version);
    }
}
