//! Combines successive reads of a service, which may lag, go backwards or show outside damage, so
//! that no live endpoint is dropped.
//!
//! What a read adds, or shows with a newer stamp, counts at once. `absence` decides about the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::absence::{Absence, Held, Verdict, is_blind_write, judge};
use crate::model::format::digest::{Announcement, Digest, Tag};
use crate::model::format::instance::Instance;
use crate::model::format::read_context::{FeedTrust, Outcome, ReadContext};
use crate::model::format::snapshot::{Snapshot, share_of};
use crate::model::{EndpointKey, MAX_LAG, REMOVAL_TIMEOUT, Share, Source};

/// What the reads of one service add up to.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settled {
    sources: Vec<SourceState>,
    /// The last read's revision, and how many instances it had.
    last: Option<(i64, usize)>,
    /// When a read was last empty, with a revision that had fallen: the service had been deleted.
    wiped: Option<Instant>,
}

#[derive(Clone, Debug)]
struct SourceState {
    source: Source,
    /// The newest stamp that it is known to reflect, once a read has shown anything of it.
    max_stamp: Option<u64>,
    held: Vec<Held>,
    /// Fingerprints of instances that are gone, so that an old read does not bring them back.
    tombstones: Vec<(u64, Instant)>,
    /// What this cluster had, and did not deregister itself. Importers still hold it.
    lost: Vec<(EndpointKey, Instant)>,
    /// Ids that this cluster deregistered. The read without them may only have been an old one.
    deregistered: Vec<(Arc<str>, Instant)>,
    /// Endpoints announced as withdrawn, up to which stamp, and when.
    withdrawn: BTreeMap<Tag, (u64, Instant)>,
    /// The last announcement's digest and stamp, and when it came.
    announced: Option<(Digest, u64, Instant)>,
    /// No read has matched that digest yet.
    awaited: bool,
}

/// What one read says of the whole service.
struct Reading<'a> {
    context: &'a ReadContext<'a>,
    is_first: bool,
    in_order: bool,
    revision: Option<i64>,
    wiped: Option<Instant>,
    ids: BTreeSet<&'a str>,
}

impl Settled {
    fn state(&mut self, source: &Source) -> &mut SourceState {
        let found = self
            .sources
            .binary_search_by(|state| state.source.cmp(source));
        let index = found.unwrap_or_else(|index| {
            self.sources.reserve_exact(1);
            self.sources.insert(index, SourceState::new(source));
            index
        });
        &mut self.sources[index]
    }

    pub(crate) fn announce(&mut self, source: &Source, announcement: Announcement, now: Instant) {
        let (
            state,
            Announcement {
                digest,
                stamp,
                withdrawn,
            },
        ) = (self.state(source), announcement);
        (state.announced, state.awaited) = (Some((digest, stamp, now)), true);
        let mut up_to = stamp;
        if stamp == 0 {
            // The writer is rebuilding the service, and will announce what becomes of each endpoint.
            state
                .held
                .iter_mut()
                .for_each(|held| held.confirmed = Some(now + MAX_LAG));
            up_to = state.max_stamp.unwrap_or(0);
        }
        state
            .withdrawn
            .extend(withdrawn.into_iter().map(|tag| (tag, (up_to, now))));
    }

    pub(crate) fn take_in(&mut self, read: &Snapshot, context: &ReadContext) -> Outcome {
        for source in read.instances.keys() {
            self.state(source);
        }
        let this = (read.revision.unwrap_or(0), read.total);
        let last = self.last.replace(this);
        let out_of_order = read.revision.is_some()
            && last.is_some_and(|last| last.0 == this.0 && last.1 != this.1);
        if read.instances.is_empty() && last.is_some_and(|last| this.0 < last.0) {
            self.wiped = Some(context.began);
        }
        let instances = read.instances.values().flatten();
        let reading = Reading {
            context,
            is_first: last.is_none(),
            in_order: !context.saw_reordered_reads && !out_of_order,
            revision: read.revision,
            wiped: self.wiped,
            ids: instances.map(|instance| &*instance.id).collect(),
        };
        let mut outcome = Outcome {
            out_of_order,
            ..Outcome::default()
        };
        for state in &mut self.sources {
            let shown = read.instances.get(&state.source);
            state.take_in(shown.map_or(&[], Vec::as_slice), &reading, &mut outcome);
        }
        outcome
    }

    pub(crate) fn shares(&self) -> Vec<Share> {
        let share = |state: &SourceState| Share {
            max_stamp: state.max_stamp,
            has_shrunk: !state.tombstones.is_empty(),
            ..share_of(&state.source, state.instances())
        };
        self.sources.iter().map(share).collect()
    }

    pub(crate) fn instances_of(&self, source: &Source) -> impl Iterator<Item = &Arc<Instance>> {
        let states = self
            .sources
            .iter()
            .filter(move |state| state.source == *source);
        states.flat_map(SourceState::instances)
    }

    /// Whether instances have been announced that no read has shown yet.
    pub(crate) fn is_expecting(&self) -> bool {
        self.sources.iter().any(SourceState::is_expected)
    }

    /// This cluster's endpoints whose instances somebody else has lately deleted.
    pub(crate) fn lost(&self) -> BTreeSet<&EndpointKey> {
        let lost = self.sources.iter().flat_map(|state| &state.lost);
        lost.map(|(slot, _)| slot).collect()
    }

    /// The ids that may yet go: this cluster has lately deregistered them, or the last read differed.
    pub(crate) fn uncertain_ids(&self) -> BTreeSet<Arc<str>> {
        let deregistered = self.sources.iter().flat_map(|state| &state.deregistered);
        let held = self.sources.iter().flat_map(|state| &state.held);
        held.filter(|held| held.missing_since.is_some())
            .map(|held| held.instance.id.clone())
            .chain(deregistered.map(|(id, _)| id.clone()))
            .collect()
    }

    /// Forgets clusters that left long enough ago.
    pub(crate) fn forget_departed(&mut self) {
        self.sources.retain(|state| {
            !state.held.is_empty()
                || !state.tombstones.is_empty()
                || !state.lost.is_empty()
                || !state.deregistered.is_empty()
                || state.awaited
        });
    }
}

impl SourceState {
    fn new(source: &Source) -> Self {
        Self {
            source: source.clone(),
            max_stamp: None,
            held: Vec::new(),
            tombstones: Vec::new(),
            lost: Vec::new(),
            deregistered: Vec::new(),
            withdrawn: BTreeMap::new(),
            announced: None,
            awaited: false,
        }
    }

    fn instances(&self) -> impl Iterator<Item = &Arc<Instance>> {
        self.held.iter().map(|held| &held.instance)
    }

    /// Whether instances have been announced that no read has shown yet.
    fn is_expected(&self) -> bool {
        self.awaited && self.announced.is_some_and(|(digest, ..)| digest.count > 0)
    }

    fn find(&self, id: &str) -> Option<&Held> {
        let found = self
            .held
            .binary_search_by(|held| (*held.instance.id).cmp(id));
        self.held.get(found.ok()?)
    }

    fn tombstone_of(&self, instance: &Instance) -> Option<Instant> {
        let mut tombstones = self.tombstones.iter();
        tombstones.find_map(|(print, since)| (*print == instance.fingerprint).then_some(*since))
    }

    fn is_withdrawn(&self, instance: &Instance) -> bool {
        let up_to = |key| {
            self.withdrawn
                .get(&Tag::of_endpoint(&key))
                .map(|(stamp, _)| *stamp)
        };
        !self.withdrawn.is_empty()
            && instance
                .keys()
                .any(|key| up_to(key) >= Some(instance.stamp))
    }

    /// When the newest of `shown` was first shown, and their highest stamp. `None` if the read is
    /// provably old: it has something that was replaced or removed.
    fn newest(&self, shown: &[Arc<Instance>], now: Instant) -> Option<(Instant, u64)> {
        let mut newest = (None, 0);
        for instance in shown {
            let held = self.find(&instance.id);
            if held.is_some_and(|held| held.instance.stamp > instance.stamp)
                || self.tombstone_of(instance).is_some()
            {
                return None;
            }
            newest = (
                newest.0.max(Some(held.map_or(now, |held| held.since))),
                newest.1.max(instance.stamp),
            );
        }
        // The AWS controller has no stamps, and no placeholder: its last instance goes like any other.
        if self.max_stamp == Some(0) {
            return Some((now, 0));
        }
        Some((newest.0?, newest.1))
    }

    fn expire(&mut self, now: Instant) {
        let is_recent = |since: &Instant| now.duration_since(*since) < REMOVAL_TIMEOUT;
        self.tombstones
            .retain(|(_, since)| now.duration_since(*since) < MAX_LAG);
        self.lost.retain(|(_, since)| is_recent(since));
        self.deregistered.retain(|(_, since)| is_recent(since));
        self.withdrawn.retain(|_, (_, since)| is_recent(since));
        if let Some((_, stamp, _)) = self
            .announced
            .filter(|(.., heard)| self.awaited && !is_recent(heard))
        {
            // No read has matched the announcement, so what it meant to remove is unknown.
            self.awaited = false;
            let missing = self
                .held
                .iter_mut()
                .filter(|held| held.missing_since.is_some() && stamp > 0);
            missing.for_each(|held| held.confirmed = None);
        }
    }

    fn take_in(&mut self, shown: &[Arc<Instance>], reading: &Reading, outcome: &mut Outcome) {
        let ReadContext {
            began,
            now,
            removing,
            ..
        } = *reading.context;
        let summary = |state: &Self| {
            (
                Digest::of(state.instances()),
                state.max_stamp,
                state.is_expected(),
            )
        };
        let before = summary(self);
        self.expire(now);
        let trust = (reading.context.trust)(&self.source);
        let is_own = trust == FeedTrust::Own;
        let newest = self.newest(shown, now).filter(|_| reading.in_order);
        let matched = self
            .announced
            .filter(|(digest, ..)| *digest == Digest::of(shown));
        let matched_stamp = matched.map(|(_, stamp, _)| stamp);
        // A first read is taken as the writer's. Later, only a digest shows that an instance is.
        let confirmed = |earlier: Option<Instant>| {
            let by_read = (reading.is_first || earlier.is_some()).then_some(began);
            earlier
                .max(by_read)
                .max(matched.map(|(.., heard)| heard + MAX_LAG))
        };
        let hold = |instance: &Arc<Instance>| Held {
            instance: instance.clone(),
            since: now,
            revision: reading.revision,
            missing_since: None,
            confirmed: confirmed(None),
        };

        let mut unmatched: BTreeMap<&str, _> = shown.iter().map(|one| (&*one.id, one)).collect();
        let mut kept = Vec::with_capacity(shown.len());
        for mut held in std::mem::take(&mut self.held) {
            let (old, new) = (&*held.instance, unmatched.remove(&*held.instance.id));
            match new {
                Some(new) if new.fingerprint == old.fingerprint => {
                    outcome.out_of_order |= held.missing_since.take().is_some();
                    outcome.changed |= new.foreign != old.foreign;
                    (held.instance, held.confirmed) = (new.clone(), confirmed(held.confirmed));
                    kept.push(held);
                    continue;
                }
                Some(new) if new.stamp > old.stamp && (is_own || !is_blind_write(new, old)) => {
                    kept.push(hold(new));
                    continue;
                }
                // A takeover or a rollback has moved the id to another writer.
                None if reading.ids.contains(&*old.id) => continue,
                _ => outcome.out_of_order |= new.is_some_and(|new| new.stamp < old.stamp),
            }
            let is_deregistered = new.is_none() && removing.contains(&old.id);
            let absence = Absence {
                trust,
                read: began,
                announced: matched_stamp >= Some(old.stamp.max(1))
                    || is_deregistered
                    || new.is_none() && self.is_withdrawn(old),
                plausible: is_own
                    || match new {
                        // A deregistration raises the revision.
                        None => {
                            reading.wiped < Some(held.since)
                                && (reading.revision.is_none() || reading.revision > held.revision)
                        }
                        // The AWS controller's writes have no stamps.
                        Some(new) => new.stamp == 0 || new.stamp == old.stamp,
                    },
                // Registering our own instance again does no harm, so we need less proof.
                newest: if is_own && reading.in_order {
                    Some((now, u64::MAX))
                } else {
                    newest
                },
            };
            let since = *held.missing_since.get_or_insert(began);
            match (judge(&held, &absence), new) {
                (Verdict::Removed, Some(new)) => kept.push(hold(new)),
                (Verdict::Removed, None) => {
                    let gone = held.instance;
                    self.tombstones
                        .extend((gone.stamp > 0).then_some((gone.fingerprint, now)));
                    if is_deregistered {
                        self.deregistered.push((gone.id.clone(), now));
                    } else if is_own {
                        self.lost.extend(gone.keys().map(|key| (key, now)));
                        outcome.damaged = true;
                    }
                }
                (verdict, _) => {
                    let undecided = (verdict == Verdict::Undecided).then_some(since);
                    outcome.unsettled_since = outcome.unsettled_since.max(undecided);
                    kept.push(held);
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

        let stamps = shown.iter().map(|instance| instance.stamp);
        self.max_stamp = stamps.chain(matched_stamp).chain(self.max_stamp).max();
        self.awaited &= matched.is_none();
        let awaited = self
            .announced
            .filter(|_| self.awaited)
            .map(|(.., heard)| heard);
        outcome.unsettled_since = outcome.unsettled_since.max(awaited);
        outcome.changed |= before != summary(self);
    }
}

#[cfg(test)]
mod tests;
