//! The book: each range of this cluster's exports, its instance, and whether it must be written.

use std::collections::btree_map::RangeMut;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::cut::Exports;
use crate::model::format::instance::Instance;
use crate::model::format::pages::cover::Found;
use crate::model::format::pages::group::Group;
use crate::model::format::pages::index::{PageIndex, digest};
use crate::model::format::pages::key::{Key, Keys};
use crate::model::format::pages::listing::Listing;
use crate::model::format::pages::stored::StoredPages;
use crate::model::{Priority, ServiceKey};

#[derive(Debug, Default)]
pub(crate) struct Book {
    pub(super) id_prefix: String,
    pub(super) exports: Exports,
    /// By their first keys. Once the book is open, they cover all keys.
    pub(super) slots: BTreeMap<Key, Slot>,
    /// Instances that are no longer needed.
    pub(super) spare: BTreeMap<Arc<str>, Spare>,
    /// Instances that were lately deregistered, and when.
    pub(super) removed: BTreeMap<Arc<str>, (Spare, Instant)>,
    /// The version at which it was opened.
    pub(super) opened: u64,
    /// The quota has lately refused a page.
    pub(super) is_full: bool,
}

/// A range, and the instance that holds it.
#[derive(Clone, Debug)]
pub(super) struct Slot {
    pub end: Key,
    pub id: Arc<str>,
    pub group: Group,
    /// What was last written, and when.
    pub sent: Option<(Arc<Instance>, Instant)>,
    /// What it had before, in case that write is refused.
    pub before: Option<(Arc<Instance>, Instant)>,
    /// The range of the last page that Cloud Map accepted, and of the last that a read showed.
    pub stored: Option<Keys>,
    pub seen: Option<Keys>,
    /// The services that its last page cut short, and by how many endpoints.
    pub missing: BTreeMap<ServiceKey, usize>,
    /// How urgently it must be written, and since when.
    pub due: Option<(Priority, Instant)>,
    /// Reads have shown all changes up to this version.
    pub shown: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Spare {
    pub instance: Arc<Instance>,
    pub group: Option<Group>,
    /// It can go once reads show its range at this version, or as it is wanted.
    pub after: u64,
}

impl Slot {
    /// Whether a read has shown all that it should hold.
    fn is_settled(&self) -> bool {
        self.due.is_none() && self.sent_version().is_some_and(|sent| self.shown >= sent)
    }

    /// The version of what was last written.
    pub(super) fn sent_version(&self) -> Option<u64> {
        Some(self.sent.as_ref()?.0.stamp)
    }

    fn sent_keys(&self) -> Option<Keys> {
        Some(self.sent.as_ref()?.0.page()?.keys.clone())
    }

    pub(super) fn mark(&mut self, priority: Priority, now: Instant) {
        let (old, since) = self.due.unwrap_or((priority, now));
        self.due = Some((old.min(priority), since));
    }
}

impl Book {
    pub(crate) fn new(id_prefix: String) -> Self {
        Self {
            id_prefix,
            ..Self::default()
        }
    }

    pub(crate) fn has(&self, service: &ServiceKey) -> bool {
        self.exports.contains_key(service)
    }

    #[cfg(test)]
    pub(crate) fn listing(&self, service: &ServiceKey) -> &Arc<Listing> {
        &self.exports[service]
    }

    pub(crate) fn services(&self) -> impl Iterator<Item = &ServiceKey> {
        self.exports.keys()
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.slots.is_empty()
    }

    /// `keys`, from the start of the slot that has the first of them.
    fn widened(&self, keys: &Keys) -> Keys {
        let first = self.slots.range(..=&keys.start).next_back();
        let first = first.map_or(&keys.start, |(start, _)| start);
        first.clone()..keys.end.clone()
    }

    /// The slots that have any of `keys`, with their first keys.
    pub(super) fn overlapping(&self, keys: &Keys) -> impl Iterator<Item = (&Key, &Slot)> + use<'_> {
        self.slots.range(self.widened(keys))
    }

    pub(super) fn overlapping_mut(&mut self, keys: &Keys) -> RangeMut<'_, Key, Slot> {
        self.slots.range_mut(self.widened(keys))
    }

    /// `None` withdraws the service. `version` is the least that the next page can have. Returns whether anything has changed.
    pub(crate) fn set(
        &mut self,
        service: &ServiceKey,
        mut new: Option<Listing>,
        version: u64,
        now: Instant,
    ) -> bool {
        if let Some(new) = new.as_mut().filter(|_| self.is_open()) {
            let old = self.exports.get(service);
            new.keep_served(old.into_iter().flat_map(|old| &old.entries));
        }
        let new = match (self.exports.get(service), new) {
            (None, None) => return false,
            (Some(old), Some(new)) if old.is_like(&new) => return false,
            (_, new) => new.map(|mut new| {
                new.changed = version;
                Arc::new(new)
            }),
        };
        let old = match &new {
            Some(new) => self.exports.insert(service.clone(), new.clone()),
            None => self.exports.remove(service),
        };
        for (start, slot) in self.overlapping_mut(&Key::all_of(service)) {
            let keys = start.clone()..slot.end.clone();
            let [old, new] = [&old, &new].map(|listing| {
                let part = listing.as_ref().and_then(|all| all.within(service, &keys));
                part.unwrap_or_default()
            });
            if !old.is_like(&new) {
                match old.ready_addresses().is_subset(&new.ready_addresses()) {
                    true => slot.mark(Priority::Change, now),
                    false => slot.mark(Priority::Urgent, now),
                }
            }
        }
        true
    }

    /// Takes these services over as they are stored.
    pub(crate) fn keep(&mut self, services: BTreeSet<ServiceKey>, stored: &StoredPages) {
        for service in services {
            let Found { spec, targets, .. } = stored.cover().find(&service, 0);
            let listing = spec.map(|spec| Arc::new(Listing::new(spec, &targets)));
            self.exports
                .extend(listing.map(|listing| (service, listing)));
        }
    }

    /// The ids of the pages that must be written, the most urgent first.
    pub(crate) fn due(&self) -> Vec<(Priority, Instant, &Arc<str>)> {
        let due = self.slots.values().filter_map(|slot| {
            let (priority, since) = slot.due?;
            (!self.awaits_others(slot)).then_some((priority, since, &slot.id))
        });
        let mut due = Vec::from_iter(due);
        due.sort();
        due
    }

    /// The ids that can be deregistered, since newer pages cover their ranges.
    pub(crate) fn removable(&self) -> impl Iterator<Item = &Arc<str>> {
        let removable = self.spare.iter().filter(|(_, spare)| {
            let keys = spare
                .instance
                .page()
                .map_or(Key::all(), |page| page.keys.clone());
            // It may reach into ranges that have no reason to be written again.
            let mut slots = self.overlapping(&keys);
            slots.all(|(_, slot)| slot.shown >= spare.after || slot.is_settled())
        });
        removable.map(|(id, _)| id)
    }

    /// The version up to which reads have shown the service's changes.
    pub(crate) fn shown_of(&self, service: &ServiceKey) -> u64 {
        let slots = self.overlapping(&Key::all_of(service));
        let shown = slots.map(|(_, slot)| match slot.is_settled() {
            // A change elsewhere in the service has left this page as it is.
            true => u64::MAX,
            false => slot.shown,
        });
        shown.min().unwrap_or(0)
    }

    /// Whether reads have shown a page of this leader's making, or choosing, for every key: its last,
    /// or one with at least this version.
    pub(crate) fn is_shown(&self, version: u64) -> bool {
        let is_shown = |slot: &Slot| slot.shown > 0 && (slot.shown >= version || slot.is_settled());
        self.is_open() && self.slots.values().all(is_shown)
    }

    pub(crate) fn is_empty_and_shown(&self) -> bool {
        self.exports.is_empty() && self.is_open() && self.slots.values().all(Slot::is_settled)
    }

    /// How many instances it has, or is about to have.
    pub(crate) fn pages(&self) -> usize {
        self.slots.len() + self.spare.len()
    }

    /// Whether a write to `id` takes up quota.
    pub(crate) fn is_new(&self, id: &str) -> bool {
        let mut slots = self.slots.values();
        slots.any(|slot| *slot.id == *id && slot.sent.is_none())
    }

    /// Gives the range the lowest free number, which keeps the groups even.
    pub(super) fn add_slot(&mut self, keys: Keys, due: Option<(Priority, Instant)>, shown: u64) {
        let used = self.slots.values().map(|slot| &slot.id);
        let used: BTreeSet<_> = used
            .chain(self.spare.keys())
            .chain(self.removed.keys())
            .collect();
        let id_of = |number: usize| Arc::from(format!("{}page-{number}", self.id_prefix));
        let number = (0..)
            .take_while(|number| used.contains(&id_of(*number)))
            .count();
        let slot = Slot {
            end: keys.end,
            id: id_of(number),
            group: Group::of_number(number),
            sent: None,
            before: None,
            stored: None,
            seen: None,
            missing: BTreeMap::new(),
            due,
            shown,
        };
        self.slots.insert(keys.start, slot);
    }

    pub(super) fn retire(&mut self, slot: Slot, after: u64) {
        if let Some((instance, _)) = slot.sent {
            let spare = Spare {
                instance,
                group: Some(slot.group),
                after,
            };
            self.spare.insert(slot.id, spare);
        }
    }

    fn slot_mut(&mut self, id: &str) -> Option<&mut Slot> {
        self.slots.values_mut().find(|slot| *slot.id == *id)
    }

    pub(crate) fn sent(&mut self, instance: Arc<Instance>, now: Instant) {
        if let Some(slot) = self.slot_mut(&instance.id) {
            slot.before = slot.sent.replace((instance, now));
            slot.due = None;
        }
    }

    /// Cloud Map has accepted the last write to `id`.
    pub(crate) fn accepted(&mut self, id: &str) {
        if let Some(slot) = self.slot_mut(id) {
            slot.stored = slot.sent_keys();
        }
    }

    pub(crate) fn deregistered(&mut self, id: &Arc<str>, now: Instant) {
        let spare = self.spare.remove(id);
        self.removed
            .extend(spare.map(|spare| (id.clone(), (spare, now))));
    }

    /// The last write to `id` has failed, or may have. It is due again.
    pub(crate) fn failed(
        &mut self,
        id: &Arc<str>,
        priority: Priority,
        may_land: bool,
        now: Instant,
    ) {
        if let Some(slot) = self.slot_mut(id) {
            slot.mark(priority, now);
            if !may_land {
                slot.sent = slot.before.take();
                slot.stored = slot.sent_keys();
            }
        } else if let Some((spare, _)) = self.removed.remove(id) {
            self.spare.insert(id.clone(), spare);
        }
    }

    /// From now on every page is spare.
    pub(crate) fn close(&mut self) {
        self.spare.values_mut().for_each(|spare| spare.after = 0);
        for slot in std::mem::take(&mut self.slots).into_values() {
            self.retire(slot, 0);
        }
    }

    /// Sets the digests to what Cloud Map holds once the writes that were sent have landed.
    pub(crate) fn describe(&self, index: &mut PageIndex) {
        for group in Group::all() {
            let slots = self.slots.values().filter(|slot| slot.group == group);
            let sent = slots.filter_map(|slot| Some((&slot.sent.as_ref()?.0, slot.due.is_none())));
            let spare = self.spare.values().filter(|old| old.group == Some(group));
            let spare = spare.map(|old| (&old.instance, false));
            let (pages, are_current): (Vec<_>, Vec<_>) = sent.chain(spare).unzip();
            index.set(group, digest(pages), !are_current.contains(&false));
        }
        index.pages = self.pages();
    }
}
