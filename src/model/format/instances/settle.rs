//! Combines successive reads of a service, which may lag, go backwards or show outside damage, so
//! that no live endpoint is dropped.
//!
//! What a read adds, or shows with a newer stamp, counts at once. `absence` decides about the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::absence::{Evidence, Held, Verdict, is_blind_write, judge};
use crate::model::format::digest::{Announcement, Digest, Tag};
use crate::model::format::instance::Instance;
use crate::model::format::read_context::{FeedTrust, Outcome, ReadContext};
use crate::model::format::snapshot::{Snapshot, share_of};
use crate::model::{EndpointKey, MAX_LAG, REMOVAL_TIMEOUT, Share, Source};

/// What the reads of one service add up to.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settled {
    sources: Vec<(Source, SourceState)>,
    /// The last read's revision, and how many instances it had.
    last: Option<(Option<i64>, usize)>,
}

#[derive(Clone, Debug, Default)]
struct SourceState {
    /// The newest stamp that it is known to reflect, once a read has shown anything of it.
    max_stamp: Option<u64>,
    held: Vec<Held>,
    /// Fingerprints of instances that are gone, so that an old read does not bring them back.
    tombstones: Vec<(u64, Instant)>,
    /// This cluster's instances that are gone, whether it deregistered them, and when.
    own_gone: Vec<(Arc<Instance>, bool, Instant)>,
    /// The last announcement's digest and stamp, and when it came.
    announced: Option<(Digest, u64, Instant)>,
    /// No read has matched that digest yet.
    awaited: bool,
}

/// One read, for one source.
struct Reading<'a> {
    context: &'a ReadContext<'a>,
    read: &'a Snapshot,
    shown: &'a [Arc<Instance>],
    trust: FeedTrust,
    is_first: bool,
    in_order: bool,
}

impl Settled {
    fn state(&mut self, source: &Source) -> &mut SourceState {
        let index = self.sources.partition_point(|(other, _)| other < source);
        if self.sources.get(index).is_none_or(|(at, _)| at != source) {
            self.sources.reserve_exact(1);
            self.sources
                .insert(index, (source.clone(), SourceState::default()));
        }
        &mut self.sources[index].1
    }

    fn states(&self) -> impl Iterator<Item = &SourceState> {
        self.sources.iter().map(|(_, state)| state)
    }

    pub(crate) fn announce(&mut self, source: &Source, change: Announcement, now: Instant) {
        let state = self.state(source);
        (state.announced, state.awaited) = (Some((change.digest, change.stamp, now)), true);
        let rebuilding = change.stamp == 0;
        for held in &mut state.held {
            // A writer that is rebuilding the service will announce what becomes of each endpoint.
            held.confirmed = held.confirmed.max(rebuilding.then(|| now + MAX_LAG));
            held.withdrawn |= (rebuilding || held.instance.stamp <= change.stamp)
                && !change.withdrawn.is_empty()
                && (held.instance.keys())
                    .any(|key| change.withdrawn.contains(&Tag::of_endpoint(&key)));
        }
    }

    pub(crate) fn take_in(&mut self, read: &Snapshot, context: &ReadContext) -> Outcome {
        read.instances
            .keys()
            .for_each(|source| _ = self.state(source));
        let last = self.last.replace((read.revision, read.total));
        let (revision, total) = last.unwrap_or_default();
        let is_deleted = read.instances.is_empty() && read.revision < revision;
        let mut outcome = Outcome::default();
        let out_of_step = revision.is_some() && read.revision == revision && read.total != total;
        outcome.out_of_order = out_of_step;
        for (source, state) in &mut self.sources {
            // A service that was deleted counts from zero again, so no revision proves a removal.
            for held in state.held.iter_mut().filter(|_| is_deleted) {
                held.revision = Some(i64::MAX);
            }
            let reading = Reading {
                context,
                read,
                shown: read.instances.get(source).map_or(&[], Vec::as_slice),
                trust: (context.trust)(source),
                is_first: last.is_none(),
                in_order: !context.saw_reordered_reads && !out_of_step,
            };
            let before = state.summary();
            state.expire(context.now);
            state.take_in(&reading, &mut outcome);
            outcome.changed |= before != state.summary();
        }
        outcome
    }

    pub(crate) fn shares(&self) -> Vec<Share> {
        let share = |(source, state): &(Source, SourceState)| Share {
            max_stamp: state.max_stamp,
            has_shrunk: !state.tombstones.is_empty(),
            ..share_of(source, state.instances())
        };
        self.sources.iter().map(share).collect()
    }

    pub(crate) fn instances_of(&self, source: &Source) -> impl Iterator<Item = &Arc<Instance>> {
        let found = self.sources.iter().filter(move |(at, _)| at == source);
        found.flat_map(|(_, state)| state.instances())
    }

    /// Whether instances have been announced that no read has shown yet.
    pub(crate) fn is_expecting(&self) -> bool {
        self.states().any(SourceState::is_expected)
    }

    fn own_gone(&self, by_us: bool) -> impl Iterator<Item = &Arc<Instance>> {
        let all = self.states().flat_map(|state| &state.own_gone);
        all.filter_map(move |(gone, ours, _)| (*ours == by_us).then_some(gone))
    }

    /// This cluster's endpoints whose instances somebody else has lately deleted.
    pub(crate) fn lost(&self) -> BTreeSet<EndpointKey> {
        self.own_gone(false).flat_map(|gone| gone.keys()).collect()
    }

    /// The ids that may yet go: this cluster has lately deregistered them, or the last read differed.
    pub(crate) fn uncertain_ids(&self) -> BTreeSet<Arc<str>> {
        let held = self.states().flat_map(|state| &state.held);
        let missing = held.filter_map(|held| held.missing_since.map(|_| &held.instance));
        let all = missing.chain(self.own_gone(true));
        all.map(|instance| instance.id.clone()).collect()
    }

    /// Forgets clusters that left long enough ago.
    pub(crate) fn forget_departed(&mut self) {
        self.sources.retain(|(_, state)| {
            state.awaited || state.held.len() + state.tombstones.len() + state.own_gone.len() > 0
        });
    }
}

impl SourceState {
    fn instances(&self) -> impl Iterator<Item = &Arc<Instance>> {
        self.held.iter().map(|held| &held.instance)
    }

    fn is_expected(&self) -> bool {
        self.awaited && self.announced.is_some_and(|(digest, ..)| digest.count > 0)
    }

    /// It changes whenever listeners have something to do.
    fn summary(&self) -> (Digest, Option<u64>, bool) {
        let digest = Digest::of(self.instances());
        (digest, self.max_stamp, self.is_expected())
    }

    fn tombstone_of(&self, instance: &Instance) -> Option<Instant> {
        let mut tombstones = self.tombstones.iter();
        tombstones.find_map(|(print, since)| (*print == instance.fingerprint).then_some(*since))
    }

    /// When the read's newest instance was first shown, and its highest stamp. `None` if the read
    /// has something that was replaced or removed.
    fn newest(&self, reading: &Reading) -> Option<(Instant, u64)> {
        let now = reading.context.now;
        // Registering our own instance again does no harm, and the AWS controller has no stamps.
        if reading.trust == FeedTrust::Own || self.max_stamp == Some(0) {
            return Some((now, u64::MAX));
        }
        let (mut since, mut stamp) = (None, 0);
        for shown in reading.shown {
            let found = (self.held).binary_search_by(|held| held.instance.id.cmp(&shown.id));
            let held = found.ok().and_then(|index| self.held.get(index));
            let is_replaced = held.is_some_and(|held| held.instance.stamp > shown.stamp);
            if is_replaced || self.tombstone_of(shown).is_some() {
                return None;
            }
            since = since.max(Some(held.map_or(now, |held| held.since)));
            stamp = stamp.max(shown.stamp);
        }
        Some((since?, stamp))
    }

    fn expire(&mut self, now: Instant) {
        self.tombstones.retain(|(_, at)| now < *at + MAX_LAG);
        self.own_gone.retain(|(.., at)| now < *at + REMOVAL_TIMEOUT);
        if let Some((_, stamp, at)) = self.announced
            && now >= at + REMOVAL_TIMEOUT
            && std::mem::take(&mut self.awaited)
        {
            // No read has matched the announcement, so what it meant to remove is unknown.
            for held in &mut self.held {
                (held.confirmed).take_if(|_| held.missing_since.is_some() && stamp > 0);
            }
        }
    }

    fn take_in(&mut self, reading: &Reading, outcome: &mut Outcome) {
        let (context, shown) = (reading.context, reading.shown);
        let is_own = reading.trust == FeedTrust::Own;
        let matched = (self.announced).filter(|(digest, ..)| *digest == Digest::of(shown));
        let evidence = Evidence {
            trust: reading.trust,
            read: context.began,
            revision: reading.read.revision,
            matched_stamp: matched.map(|(_, stamp, _)| stamp),
            newest: self.newest(reading).filter(|_| reading.in_order),
        };
        // A first read is taken as the writer's. Later, only a digest shows that an instance is.
        let confirm = |earlier: Option<Instant>| {
            let by_read = (reading.is_first || earlier.is_some()).then_some(context.began);
            let by_digest = matched.map(|(.., at)| at + MAX_LAG);
            earlier.max(by_read).max(by_digest)
        };
        let hold = |instance: &Arc<Instance>| Held {
            instance: instance.clone(),
            since: context.now,
            revision: evidence.revision,
            missing_since: None,
            confirmed: confirm(None),
            withdrawn: false,
        };
        let mut unmatched: BTreeMap<&str, _> = shown.iter().map(|one| (&*one.id, one)).collect();
        let mut kept = Vec::with_capacity(shown.len());
        for mut held in std::mem::take(&mut self.held) {
            let old = held.instance.clone();
            match unmatched.remove(&*old.id) {
                Some(new) if new.fingerprint == old.fingerprint => {
                    outcome.out_of_order |= held.missing_since.take().is_some();
                    outcome.changed |= new.foreign != old.foreign;
                    (held.instance, held.confirmed) = (new.clone(), confirm(held.confirmed));
                    kept.push(held);
                }
                Some(new) if new.stamp > old.stamp && (is_own || !is_blind_write(new, &old)) => {
                    kept.push(hold(new));
                }
                // A takeover or a rollback has moved the id to another writer.
                None if reading.read.has_id(&old.id) => {}
                None if context.removing.contains(&old.id) => self.remove(old, reading),
                new => {
                    outcome.out_of_order |= new.is_some_and(|new| new.stamp < old.stamp);
                    let since = *held.missing_since.get_or_insert(context.began);
                    match (judge(&held, new.map(Arc::as_ref), &evidence), new) {
                        (Verdict::Removed, Some(new)) => kept.push(hold(new)),
                        (Verdict::Removed, None) => {
                            outcome.damaged |= is_own;
                            self.remove(old, reading);
                        }
                        (Verdict::Kept, _) => kept.push(held),
                        (Verdict::Undecided, _) => {
                            outcome.unsettled_since = outcome.unsettled_since.max(Some(since));
                            kept.push(held);
                        }
                    }
                }
            }
        }
        for instance in unmatched.into_values() {
            match self.tombstone_of(instance) {
                Some(since) if matched.is_none() || !self.awaited => {
                    outcome.out_of_order = true;
                    outcome.unsettled_since = outcome.unsettled_since.max(Some(since));
                }
                _ => kept.push(hold(instance)),
            }
        }
        kept.sort_by(|a, b| a.instance.id.cmp(&b.instance.id));
        self.held = kept;
        let newest_stamp = shown.iter().map(|instance| instance.stamp).max();
        self.max_stamp = self.max_stamp.max(newest_stamp).max(evidence.matched_stamp);
        self.awaited &= matched.is_none();
        let awaited = self.announced.filter(|_| self.awaited).map(|(.., at)| at);
        outcome.unsettled_since = outcome.unsettled_since.max(awaited);
    }

    fn remove(&mut self, gone: Arc<Instance>, Reading { context, trust, .. }: &Reading) {
        if gone.stamp > 0 {
            self.tombstones.push((gone.fingerprint, context.now));
        }
        let by_us = context.removing.contains(&gone.id);
        if by_us || *trust == FeedTrust::Own {
            self.own_gone.push((gone, by_us, context.now));
        }
    }
}

#[cfg(test)]
mod tests;
