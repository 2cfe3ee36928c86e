//! One cluster's pages as reads have shown them, and how those compare with its beacon.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::cover::Cover;
use super::group::{GROUPS, Group};
use super::index::{PageIndex, digest};
use super::page::{InScope, Page};
use crate::model::ServiceKey;
use crate::model::format::attributes::{Flaw, RawInstance, fingerprint};
use crate::model::format::instance::{Instance, MAX_INSTANCES};

/// This many pages keep a reply under 256 KiB.
pub(crate) const PAGES_IN_A_REPLY: usize = 40;
/// From this many groups on, one read of everything is cheaper.
const MANY_GROUPS: usize = 3;
/// How many services and endpoints of one peer are held. Pages beyond that are refused.
const MAX_SIZE: usize = 250_000;
/// A version this many milliseconds ahead of every clock is taken for a mistake.
const FAR_FUTURE_MILLIS: u64 = 600_000;

/// The highest version that can be meant at the Unix time `now`, in milliseconds.
pub(crate) fn max_version(now: u64) -> u64 {
    now.saturating_add(FAR_FUTURE_MILLIS)
}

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
    /// By fingerprint, as is the next.
    flaws: BTreeMap<u64, Flaw>,
    /// The pages that were decoded in part, for when another namespace comes into scope.
    undecoded: BTreeMap<u64, RawInstance>,
    /// They are this cluster's own, or a command's to inspect.
    is_unlimited: bool,
    /// How many pages there should be.
    expected: usize,
    /// With the time at which it came.
    index: Option<(PageIndex, Instant)>,
    /// The highest version that can be meant, by the last beacon.
    max_version: Option<u64>,
    /// Fingerprints of pages above that that were known before that beacon.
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
    /// For about this many pages, which are held whatever their size.
    pub(crate) fn unlimited(pages: usize) -> Self {
        Self {
            is_unlimited: true,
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

    pub(crate) fn max_version(&self) -> u64 {
        self.max_version.unwrap_or(u64::MAX)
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

    /// Whether every group has been read, apart from those that the beacon says are empty.
    pub(crate) fn is_read(&self) -> bool {
        let is_empty = |group| self.index().is_some_and(|index| index.digest(group) == 0);
        Group::all().all(|group| self.read_at(group).is_some() || is_empty(group))
    }

    /// Whether reads show no page at all.
    pub(crate) fn is_absent(&self) -> bool {
        self.is_read() && self.instances().next().is_none()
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
        self.max_version = Some(max_version(clock.max(index.as_of)));
        self.suspect = self.cover.newer_than(self.max_version());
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
        in_scope: InScope,
    ) -> BTreeSet<ServiceKey> {
        let known = self.instances().map(|one| (one.fingerprint, one.clone()));
        let mut known: BTreeMap<_, _> = known.collect();
        // There may be room for them by now.
        known.retain(|print, _| self.flaws.get(print) != Some(&Flaw::PageLimit));
        let mut sizes = self.sizes();
        let mut changed = BTreeSet::new();
        let mut shown: BTreeMap<Option<Group>, Vec<_>> = BTreeMap::new();
        for raw in raw.iter().take(MAX_INSTANCES) {
            let group = Group::of(&raw.attributes);
            let print = fingerprint(&raw.id, &raw.attributes);
            let instance = match known.get(&print) {
                Some(instance) => instance.clone(),
                None => {
                    let was_refused = self.flaws.contains_key(&print);
                    let instance = self.decode(raw, &mut sizes, in_scope);
                    if was_refused {
                        changed.extend(self.cover.replace(&instance));
                    }
                    self.note_progress(group, instance.stamp);
                    instance
                }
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
        let covering = self.cover.newer_than(0);
        (self.undecoded).retain(|print, _| present.contains(print) || covering.contains(print));
        changed
    }

    /// Decodes the pages again that were left without this namespace. Returns the services that appear.
    pub(crate) fn add_namespace(&mut self, name: &str, in_scope: InScope) -> Vec<ServiceKey> {
        let all = (self.cover.pieces().map(|(_, one)| one)).chain(self.instances());
        let partial = all.filter(|one| one.page().is_some_and(|page| page.omits(name)));
        let partial: BTreeSet<_> = partial.map(|one| one.fingerprint).collect();
        let (mut sizes, mut services) = (self.sizes(), Vec::new());
        for print in partial {
            let Some(raw) = self.undecoded.remove(&print) else {
                continue;
            };
            let instance = self.decode(&raw, &mut sizes, in_scope);
            services.extend(self.cover.replace(&instance));
            let held = self.groups.iter_mut().flat_map(|read| &mut read.instances);
            for old in held.filter(|old| old.fingerprint == print) {
                *old = instance.clone();
            }
        }
        services
    }

    /// Of each page, by id.
    fn sizes(&self) -> BTreeMap<Arc<str>, usize> {
        let size = |one: &Arc<Instance>| Some((one.id.clone(), one.page()?.size()));
        self.instances().filter_map(size).collect()
    }

    fn decode(
        &mut self,
        raw: &RawInstance,
        sizes: &mut BTreeMap<Arc<str>, usize>,
        in_scope: InScope,
    ) -> Arc<Instance> {
        let others = sizes.iter().filter(|(id, _)| ***id != raw.id);
        let used: usize = others.map(|(_, size)| size).sum();
        let page = Page::decode(&raw.attributes).and_then(|page| {
            let page = page.restrict(in_scope);
            let fits = self.is_unlimited || used + page.size() <= MAX_SIZE;
            fits.then_some(page).ok_or(Flaw::PageLimit)
        });
        let print = fingerprint(&raw.id, &raw.attributes);
        self.flaws.remove(&print);
        match &page {
            Ok(page) => _ = sizes.insert(raw.id.as_str().into(), page.size()),
            Err(flaw) => _ = self.flaws.insert(print, *flaw),
        }
        if page.as_ref().is_ok_and(|page| !page.is_whole()) {
            self.undecoded.insert(print, raw.clone());
        }
        Arc::new(Instance::of_page(raw, page))
    }

    fn note_progress(&mut self, group: Option<Group>, version: u64) {
        if let Some(read) = group.map(|group| &mut self.groups[group.index()])
            && read.instances.iter().all(|old| old.stamp < version)
        {
            read.behind_since = None;
        }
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
            let left = self.cover.newer_than(self.max_version());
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

    /// The reads that fetch these groups, each with its group's time.
    pub(crate) fn reads_of(&self, groups: Vec<(Group, Instant)>) -> Vec<(Scope, Instant)> {
        let distinct = BTreeSet::from_iter(groups.iter().map(|(group, _)| *group));
        let is_all = distinct.len() >= MANY_GROUPS && self.is_small();
        let read = |(group, since)| match is_all {
            true => (Scope::All, since),
            false => (Scope::Group(group), since),
        };
        groups.into_iter().map(read).collect()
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
