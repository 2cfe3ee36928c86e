//! The book: each range of this cluster's exports, its instance, and whether it must be written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::cut::Exports;
use crate::model::format::instance::Instance;
use crate::model::format::pages::cover::Found;
use crate::model::format::pages::group::{GROUPS, Group};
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
        self.due.is_none() && (self.sent.as_ref()).is_some_and(|(sent, _)| self.shown >= sent.stamp)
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

    /// The slots that have any of `keys`, with their first keys.
    pub(super) fn overlapping(&self, keys: &Keys) -> impl Iterator<Item = (&Key, &Slot)> + use<'_> {
        let first = self.slots.range(..=&keys.start).next_back();
        let first = first.map_or(&keys.start, |(start, _)| start);
        self.slots.range(first.clone()..keys.end.clone())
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
            let earlier = self
                .exports
                .get(service)
                .into_iter()
                .flat_map(|old| &old.entries);
            new.keep_served(earlier);
        }
        let new = match (self.exports.get(service), new) {
            (None, None) => return false,
            (Some(old), Some(new)) if old.is_like(&new) => return false,
            (_, new) => new.map(|new| {
                Arc::new(Listing {
                    changed: version,
                    ..new
                })
            }),
        };
        let old = match &new {
            Some(new) => self.exports.insert(service.clone(), new.clone()),
            None => self.exports.remove(service),
        };
        let slots = self.overlapping(&Key::all_of(service));
        let ranges: Vec<_> = slots
            .map(|(start, slot)| start.clone()..slot.end.clone())
            .collect();
        for keys in ranges {
            let [old, new] = [&old, &new].map(|listing| {
                let part = listing.as_ref().and_then(|all| all.within(service, &keys));
                part.unwrap_or_default()
            });
            if let Some(slot) = self
                .slots
                .get_mut(&keys.start)
                .filter(|_| !old.is_like(&new))
            {
                let withdraws = !old.ready_addresses().is_subset(&new.ready_addresses());
                slot.mark(
                    if withdraws {
                        Priority::Urgent
                    } else {
                        Priority::Change
                    },
                    now,
                );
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
        let slots = self.slots.values();
        let slots = slots.filter(|slot| slot.due.is_some() && !self.awaits_others(slot));
        let mut due: Vec<_> = slots
            .filter_map(|slot| {
                slot.due
                    .map(|(priority, since)| (priority, since, &slot.id))
            })
            .collect();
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

    fn shown(&self, keys: &Keys) -> u64 {
        let shown = self.overlapping(keys).map(|(_, slot)| slot.shown);
        shown.min().unwrap_or(u64::MAX)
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
        let is_shown = |slot: &Slot| slot.shown >= version || slot.is_settled();
        self.is_open() && self.shown(&Key::all()) > 0 && self.slots.values().all(is_shown)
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
        let mut ids = (0..).map(|number| {
            (
                number,
                Arc::from(format!("{}page-{number}", self.id_prefix)),
            )
        });
        if let Some((number, id)) = ids.find(|(_, id)| !used.contains(id)) {
            let (end, group) = (keys.end, Group::of_number(number));
            let slot = Slot {
                end,
                id,
                group,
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
    }

    pub(super) fn retire(&mut self, slot: Slot, after: u64) {
        if let Some((instance, _)) = slot.sent {
            let group = Some(slot.group);
            self.spare.insert(
                slot.id,
                Spare {
                    instance,
                    group,
                    after,
                },
            );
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
        let mut groups: [(Vec<&Arc<Instance>>, bool); GROUPS] =
            std::array::from_fn(|_| (Vec::new(), true));
        for slot in self.slots.values() {
            if let Some((instance, _)) = &slot.sent {
                let (pages, is_current) = &mut groups[slot.group.index()];
                pages.push(instance);
                *is_current &= slot.due.is_none();
            }
        }
        for spare in self.spare.values() {
            if let Some((pages, is_current)) = spare.group.map(|group| &mut groups[group.index()]) {
                pages.push(&spare.instance);
                *is_current = false;
            }
        }
        for (group, (pages, is_current)) in Group::all().zip(groups) {
            index.set(group, digest(pages), is_current);
        }
        index.pages = self.pages();
    }
}
