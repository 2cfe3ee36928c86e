//! One cluster's pages as reads have shown them, and how those compare with its beacon.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::cover::Cover;
use super::index::{GROUPS, Group, PageIndex, digest};
use super::page::Page;
use crate::model::ServiceKey;
use crate::model::format::attributes::{Flaw, fingerprint};
use crate::model::format::instance::{Instance, MAX_INSTANCES, RawInstance};

/// This many pages keep a reply under 256 KiB.
pub(crate) const PAGES_IN_A_REPLY: usize = 40;
/// From this many groups on, one read of everything is cheaper.
const MANY_GROUPS: usize = 3;

/// What one read asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    All,
    Group(Group),
}

#[derive(Debug, Default)]
pub(crate) struct StoredPages {
    cover: Cover,
    groups: [GroupRead; GROUPS],
    /// Instances that no group's query finds.
    ungrouped: Vec<Arc<Instance>>,
    flaws: BTreeMap<u64, Flaw>,
    /// How many pages there should be.
    expected: usize,
    /// With the time at which it came.
    index: Option<(PageIndex, Instant)>,
    /// The highest version that can be meant, by the last beacon.
    horizon: Option<u64>,
    /// Fingerprints of pages above the horizon that were known before that beacon.
    suspect: BTreeSet<u64>,
    /// Those that a matching read has replaced. An old read does not bring them back.
    dropped: BTreeSet<u64>,
}

#[derive(Debug, Default)]
pub(super) struct GroupRead {
    pub instances: Vec<Arc<Instance>>,
    /// When the read was sent.
    pub at: Option<Instant>,
    /// When the beacon's digest last changed.
    announced: Option<Instant>,
    /// Since when reads have neither matched the beacon nor brought anything new.
    behind_since: Option<Instant>,
}

impl StoredPages {
    /// For pages that are read without a beacon.
    pub(crate) fn expecting(pages: usize) -> Self {
        Self {
            expected: pages,
            ..Self::default()
        }
    }

    pub(crate) fn cover(&self) -> &Cover {
        &self.cover
    }

    pub(crate) fn index(&self) -> Option<&PageIndex> {
        self.index.as_ref().map(|(index, _)| index)
    }

    pub(crate) fn horizon(&self) -> u64 {
        self.horizon.unwrap_or(u64::MAX)
    }

    pub(super) fn group(&self, group: Group) -> &GroupRead {
        &self.groups[group.index()]
    }

    /// Of each group's last read.
    pub(crate) fn instances(&self) -> impl Iterator<Item = &Arc<Instance>> {
        let grouped = self.groups.iter().flat_map(|read| &read.instances);
        grouped.chain(&self.ungrouped)
    }

    pub(crate) fn read_at(&self, group: Group) -> Option<Instant> {
        self.group(group).at
    }

    /// The instances that cannot be read.
    pub(crate) fn skipped(&self) -> Vec<(String, Flaw)> {
        let flaw =
            |one: &Arc<Instance>| Some((one.id.to_string(), *self.flaws.get(&one.fingerprint)?));
        self.instances().filter_map(flaw).collect()
    }

    /// Takes in a beacon that is later than the last. `clock` is this cluster's, in Unix milliseconds.
    pub(crate) fn announce(
        &mut self,
        index: &PageIndex,
        now: Instant,
        clock: u64,
    ) -> BTreeSet<ServiceKey> {
        let old = self.index.replace((index.clone(), now));
        let old = old.map(|(old, _)| old).unwrap_or_default();
        self.expected = index.pages;
        self.horizon = Some(super::horizon(clock.max(index.as_of)));
        self.suspect = self.cover.newer_than(self.horizon());
        let mut changed = BTreeSet::new();
        for group in Group::all() {
            if old.digest(group) != index.digest(group) {
                self.groups[group.index()].announced = Some(now);
            }
            changed.extend(self.compare(group, now));
        }
        changed
    }

    /// Takes in a read that was sent at `began`. Returns the services that have changed.
    pub(crate) fn take_in(
        &mut self,
        scope: Scope,
        raw: &[RawInstance],
        began: Instant,
    ) -> BTreeSet<ServiceKey> {
        let known = self.instances().map(|one| (one.fingerprint, one.clone()));
        let known: BTreeMap<_, _> = known.collect();
        let mut changed = BTreeSet::new();
        let mut shown: BTreeMap<Option<Group>, Vec<_>> = BTreeMap::new();
        for raw in raw.iter().take(MAX_INSTANCES) {
            let group = Group::of(&raw.attributes);
            let instance = match known.get(&fingerprint(&raw.id, &raw.attributes)) {
                Some(instance) => instance.clone(),
                None => self.decode(raw, group),
            };
            if !self.dropped.contains(&instance.fingerprint) {
                changed.extend(self.cover.merge(&instance));
            }
            shown.entry(group).or_default().push(instance);
        }
        for group in Group::all() {
            let read = &mut self.groups[group.index()];
            if (scope == Scope::All || scope == Scope::Group(group)) && read.at <= Some(began) {
                read.instances = shown.remove(&Some(group)).unwrap_or_default();
                read.at = Some(began);
                changed.extend(self.compare(group, began));
            }
        }
        if scope == Scope::All {
            self.ungrouped = shown.remove(&None).unwrap_or_default();
        }
        let present: BTreeSet<_> = self.instances().map(|one| one.fingerprint).collect();
        self.flaws.retain(|print, _| present.contains(print));
        changed
    }

    fn decode(&mut self, raw: &RawInstance, group: Option<Group>) -> Arc<Instance> {
        let (instance, flaw) = Page::read(raw);
        self.flaws
            .extend(flaw.map(|flaw| (instance.fingerprint, flaw)));
        if let Some(read) = group.map(|group| &mut self.groups[group.index()])
            && read.instances.iter().all(|old| old.stamp < instance.stamp)
        {
            read.behind_since = None;
        }
        Arc::new(instance)
    }

    /// A read that matches the beacon counts as of the beacon's version. So a page that a reader
    /// saw, and that was then lost, gives way to the older one that its writer is content with.
    fn compare(&mut self, group: Group, now: Instant) -> BTreeSet<ServiceKey> {
        let (read, mut changed) = (&mut self.groups[group.index()], BTreeSet::new());
        let Some((index, _)) = &self.index else {
            return changed;
        };
        if digest(&read.instances) != index.digest(group) {
            read.behind_since.get_or_insert(now);
            return changed;
        }
        read.behind_since = None;
        for instance in read.instances.iter().filter(|_| index.is_current(group)) {
            changed.extend((self.cover).merge_as_of(instance, index.as_of, &self.suspect));
        }
        if !self.suspect.is_empty() {
            let left = self.cover.newer_than(self.horizon());
            self.dropped.extend(self.suspect.difference(&left));
        }
        changed
    }

    /// The groups that differ from the beacon, each with the time at which it was announced.
    pub(crate) fn outdated(&self) -> Vec<(Group, Instant)> {
        let Some((index, came)) = &self.index else {
            return Vec::new();
        };
        let outdated = |group: Group| {
            let read = self.group(group);
            // The next beacon will tell whether a read that is ahead of this one lacks anything.
            let is_ahead =
                read.at >= Some(*came) && read.instances.iter().any(|one| one.stamp > index.as_of);
            let differs = digest(&read.instances) != index.digest(group);
            (differs && !is_ahead).then_some((group, read.announced.unwrap_or(*came)))
        };
        Group::all().filter_map(outdated).collect()
    }

    pub(crate) fn behind_since(&self) -> impl Iterator<Item = Instant> {
        self.groups.iter().filter_map(|read| read.behind_since)
    }

    /// The reads that fetch these groups.
    pub(crate) fn scopes(&self, groups: Vec<Group>) -> Vec<Scope> {
        if groups.len() >= MANY_GROUPS && self.is_small() {
            vec![Scope::All]
        } else {
            groups.into_iter().map(Scope::Group).collect()
        }
    }

    /// The next read of a round through all pages.
    pub(crate) fn least_recent(&self) -> Scope {
        let oldest = Group::all().min_by_key(|group| self.group(*group).at);
        oldest
            .filter(|_| !self.is_small())
            .map_or(Scope::All, Scope::Group)
    }

    fn is_small(&self) -> bool {
        self.expected.max(self.instances().count()) <= PAGES_IN_A_REPLY
    }
}
