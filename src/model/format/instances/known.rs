//! What the reads of one service's instances add up to. Reads may lag, go backwards or show outside
//! damage, and no live endpoint may be dropped for that.
//!
//! What a read adds, or shows with a newer stamp, counts at once. [`Held::is_removed`] decides
//! about the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::record::Record;
use super::snapshot::{Counts, Snapshot, share_of};
use crate::model::format::instance::Instance;
use crate::model::{ABSENCE_TIMEOUT, MAX_LAG, Share, Source};

#[derive(Clone, Debug)]
pub(crate) struct KnownInstances {
    /// When the first read was sent, and when the last.
    pub first_read: Instant,
    pub last_read: Instant,
    /// Of the last read.
    pub counts: Counts,
    pub namespace_missing: bool,
    /// Sorted.
    sources: Vec<(Source, OfSource)>,
}

#[derive(Clone, Debug, Default)]
struct OfSource {
    /// The highest stamp that a read has shown.
    max_stamp: u64,
    /// Sorted by id.
    held: Vec<Held>,
    /// Instances that are gone, so that an old read does not bring them back.
    tombstones: Vec<(Arc<Instance>, Instant)>,
}

/// An instance that counts as present.
#[derive(Clone, Debug)]
struct Held {
    instance: Arc<Instance>,
    /// When a read first showed it, and that read's revision.
    since: Instant,
    revision: Option<i64>,
    /// Since when reads have lacked it.
    missing_since: Option<Instant>,
    /// When a read suggested that the service was deleted. Its revisions then count from zero again.
    emptied: Option<Instant>,
}

/// One read of the service.
pub(crate) struct Read<'a> {
    pub snapshot: &'a Snapshot,
    pub namespace_missing: bool,
    /// When it was sent. A slow answer is that much older than `now`.
    pub began: Instant,
    pub now: Instant,
    /// This cluster, if it exports, and the ids that it has deregistered.
    pub own: Option<&'a Source>,
    pub removing: &'a BTreeSet<Arc<str>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Outcome {
    pub changed: bool,
    /// Only instances of this cluster have.
    pub only_own: bool,
    /// An instance of this cluster has gone that it did not deregister.
    pub damaged: bool,
    /// Since when the newest unexplained difference has been there. The service must be read again.
    pub unsettled_since: Option<Instant>,
}

impl Held {
    /// The one rule for an instance that reads have lacked since `missing_since`: it goes once the
    /// read cannot be older than the instance and its removal looks meant, and else after a timeout.
    fn is_removed(&self, read: Instant, missing_since: Instant, looks_meant: bool) -> bool {
        looks_meant && read >= self.since + MAX_LAG || read >= missing_since + ABSENCE_TIMEOUT
    }

    /// Whether `shown`, which has the same id, is a later write. The AWS controller's have no stamp,
    /// so only one that takes no traffic away is believed at once.
    fn is_replaced_by(&self, shown: &Instance) -> bool {
        let is_ready = |instance: &Instance| instance.record().is_some_and(Record::is_ready);
        shown.stamp > self.instance.stamp
            || shown.stamp == self.instance.stamp && (is_ready(shown) || !is_ready(&self.instance))
    }
}

impl KnownInstances {
    pub(crate) fn new(first_read: Instant) -> Self {
        Self {
            first_read,
            last_read: first_read,
            counts: Counts::default(),
            namespace_missing: false,
            sources: Vec::new(),
        }
    }

    /// What one read shows, taken as it is.
    pub(crate) fn of(snapshot: &Snapshot, now: Instant) -> Self {
        let mut known = Self::new(now);
        known.take_in(&Read {
            snapshot,
            namespace_missing: false,
            began: now,
            now,
            own: None,
            removing: &BTreeSet::new(),
        });
        known
    }

    pub(crate) fn take_in(&mut self, read: &Read) -> Outcome {
        let snapshot = read.snapshot;
        for source in snapshot.instances.keys() {
            if let Err(index) = self.sources.binary_search_by(|(at, _)| at.cmp(source)) {
                self.sources.reserve_exact(1);
                (self.sources).insert(index, (source.clone(), OfSource::default()));
            }
        }
        let mut outcome = Outcome::default();
        let mut of_own = false;
        let mut of_others = self.counts.joinable() != snapshot.counts.joinable();
        (self.last_read, self.counts) = (read.began, snapshot.counts);
        self.namespace_missing = read.namespace_missing;
        for (source, state) in &mut self.sources {
            state.take_in(source, read, &mut outcome);
            match read.own == Some(source) {
                true => of_own |= std::mem::take(&mut outcome.changed),
                false => of_others |= std::mem::take(&mut outcome.changed),
            }
        }
        (outcome.changed, outcome.only_own) = (of_own || of_others, of_own && !of_others);
        if !self.within_startup_lag() {
            (self.sources).retain(|(_, state)| state.held.len() + state.tombstones.len() > 0);
        }
        outcome
    }

    /// Its pages count now.
    pub(crate) fn forget(&mut self, source: &Source) {
        self.sources.retain(|(at, _)| at != source);
    }

    /// Whether the reads so far may all predate what the previous leader saw or wrote.
    pub(crate) fn within_startup_lag(&self) -> bool {
        self.last_read.duration_since(self.first_read) < MAX_LAG
    }

    fn present(&self) -> impl Iterator<Item = &(Source, OfSource)> {
        (self.sources.iter()).filter(|(_, state)| !state.held.is_empty())
    }

    fn held_of(&self, source: &Source) -> impl Iterator<Item = &Held> {
        let found = self.sources.iter().filter(move |(at, _)| at == source);
        found.flat_map(|(_, state)| &state.held)
    }

    /// Those that have instances.
    pub(crate) fn sources(&self) -> impl Iterator<Item = &Source> {
        self.present().map(|(source, _)| source)
    }

    pub(crate) fn count(&self) -> usize {
        self.present().map(|(_, state)| state.held.len()).sum()
    }

    pub(crate) fn shares(&self) -> impl Iterator<Item = Share> {
        (self.sources()).map(|source| share_of(source, self.instances_of(source)))
    }

    pub(crate) fn instances_of(&self, source: &Source) -> impl Iterator<Item = &Arc<Instance>> {
        self.held_of(source).map(|held| &held.instance)
    }

    /// Since when reads have shown an instance of the source with at least this stamp.
    pub(crate) fn shown_since(&self, source: &Source, stamp: u64) -> Option<Instant> {
        let held = self.held_of(source);
        let later = held.filter(|held| held.instance.stamp >= stamp);
        later.map(|held| held.since).min()
    }

    /// Each source's highest stamp, and whether it has lately lost an instance.
    pub(crate) fn progress(&self) -> impl Iterator<Item = (&Source, u64, bool)> {
        let sources = self.sources.iter();
        sources.map(|(source, state)| (source, state.max_stamp, !state.tombstones.is_empty()))
    }

    /// The ids that may yet go: they have lately been removed, or the last read differed.
    pub(crate) fn uncertain_ids(&self) -> BTreeSet<&str> {
        let states = || self.sources.iter().map(|(_, state)| state);
        let held = states().flat_map(|state| &state.held);
        let missing = held.filter_map(|held| held.missing_since.map(|_| &held.instance));
        let removed = states().flat_map(|state| &state.tombstones);
        let all = missing.chain(removed.map(|(gone, _)| gone));
        all.map(|instance| &*instance.id).collect()
    }
}

impl OfSource {
    fn take_in(&mut self, source: &Source, read: &Read, outcome: &mut Outcome) {
        let (snapshot, is_own) = (read.snapshot, read.own == Some(source));
        let shown = snapshot.instances.get(source).into_iter().flatten();
        let mut unmatched: BTreeMap<&str, _> = shown.map(|one| (&*one.id, one)).collect();
        let newest = unmatched.values().map(|instance| instance.stamp).max();
        // With a lower revision, either suggests a new service, since no old read has a later write.
        let may_be_new = snapshot.counts.total == 0 || newest > Some(self.max_stamp);
        self.max_stamp = self.max_stamp.max(newest.unwrap_or(0));
        self.tombstones.retain(|(_, at)| read.now < *at + MAX_LAG);

        let hold = |instance: &Arc<Instance>| Held {
            instance: instance.clone(),
            since: read.now,
            revision: snapshot.revision,
            missing_since: None,
            emptied: None,
        };
        let mut kept = Vec::with_capacity(unmatched.len());
        for mut held in std::mem::take(&mut self.held) {
            let old = held.instance.clone();
            let shown = unmatched.remove(&*old.id);
            if let Some(same) = shown.filter(|shown| shown.fingerprint == old.fingerprint) {
                outcome.changed |= same.foreign != old.foreign;
                (held.instance, held.missing_since) = (same.clone(), None);
                held.emptied.take_if(|at| read.began >= *at + MAX_LAG);
                kept.push(held);
                continue;
            }
            if may_be_new && snapshot.revision < held.revision {
                held.emptied = Some(read.now);
            }
            let has_risen = held.emptied.is_none()
                && (snapshot.revision.is_none() || snapshot.revision > held.revision);
            // Registering our own instance again does no harm.
            let looks_meant = is_own || shown.map_or(has_risen, |new| new.stamp == old.stamp);
            let since = *held.missing_since.get_or_insert(read.began);
            let is_removed = held.is_removed(read.began, since, looks_meant);
            let is_ours_to_remove = read.removing.contains(&old.id);
            match shown {
                Some(new) if is_removed || held.is_replaced_by(new) => kept.push(hold(new)),
                // A takeover or a rollback has moved the id to another writer.
                None if snapshot.has_id(&old.id) => {}
                None if is_removed || is_ours_to_remove => {
                    outcome.damaged |= is_own && !is_ours_to_remove;
                    // Without a stamp, it would look the same if it were registered again.
                    self.tombstones
                        .extend((old.stamp > 0).then_some((old, read.now)));
                }
                _ => {
                    outcome.unsettled_since = outcome.unsettled_since.max(Some(since));
                    kept.push(held);
                    continue;
                }
            }
            outcome.changed = true;
        }
        for instance in unmatched.into_values() {
            let mut tombstones = self.tombstones.iter();
            match tombstones
                .find(|(gone, _)| gone.id == instance.id && gone.stamp >= instance.stamp)
            {
                Some((_, at)) => outcome.unsettled_since = outcome.unsettled_since.max(Some(*at)),
                None => {
                    outcome.changed = true;
                    kept.push(hold(instance));
                }
            }
        }
        kept.sort_by(|a, b| a.instance.id.cmp(&b.instance.id));
        self.held = kept;
    }
}

#[cfg(test)]
mod tests;
