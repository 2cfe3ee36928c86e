//! Combines successive reads of a service, which may lag, go backwards or show outside damage, so
//! that no live endpoint is dropped.
//!
//! What a read adds, or shows with a newer stamp, counts at once. `absence` decides about the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::absence::{Evidence, Held, Reading, is_removed, supersedes};
use crate::model::format::digest::{Announcement, Digest};
use crate::model::format::instance::Instance;
use crate::model::format::read_context::{FeedTrust, Outcome, ReadContext};
use crate::model::format::snapshot::{Snapshot, share_of};
use crate::model::{EndpointKey, MAX_LAG, REMOVAL_TIMEOUT, Share, Source};

#[derive(Clone, Debug)]
struct SourceState {
    source: Source,
    /// The newest stamp that this state is known to reflect, once a read has shown anything of it.
    max_stamp: Option<u64>,
    held: Vec<Held>,
    /// Fingerprints of instances that are gone, so that an old read does not bring them back.
    tombstones: Vec<(u64, Instant)>,
    /// What this cluster had, and did not deregister itself. Importers still hold it.
    lost: Vec<(EndpointKey, Instant)>,
    /// Ids that this cluster deregistered. The read without them may only have been an old one.
    withdrawn: Vec<(Arc<str>, Instant)>,
    announced: Option<Announcement>,
    /// Since when `announced` has waited for a read that matches.
    awaited: Option<Instant>,
}

/// What the reads of one service add up to.
#[derive(Clone, Debug, Default)]
pub struct Settled {
    sources: Vec<SourceState>,
    revision: Option<i64>,
    /// The last read's revision, and how many instances it had.
    last: Option<(i64, usize)>,
}

impl Settled {
    fn state(&mut self, source: &Source) -> &mut SourceState {
        let index = self
            .sources
            .binary_search_by(|state| state.source.cmp(source))
            .unwrap_or_else(|index| {
                self.sources.reserve_exact(1);
                self.sources.insert(index, SourceState::new(source));
                index
            });
        &mut self.sources[index]
    }

    pub fn announce(&mut self, source: &Source, announcement: Announcement, now: Instant) {
        let state = self.state(source);
        state.announced = Some(announcement);
        state.awaited = Some(now);
    }

    /// After a gap in the feed, the last announcement that we have may not be the last one made.
    pub fn forget_announcement(&mut self, source: &Source) {
        for state in self
            .sources
            .iter_mut()
            .filter(|state| state.source == *source)
        {
            (state.announced, state.awaited) = (None, None);
            for held in &mut state.held {
                held.counted = false;
            }
        }
    }

    pub fn take_in(&mut self, read: &Snapshot, context: &ReadContext) -> Outcome {
        for source in read.instances.keys() {
            self.state(source);
        }
        let this = read.revision.map(|revision| (revision, read.total));
        let out_of_step = std::mem::replace(&mut self.last, this)
            .zip(this)
            .is_some_and(|(last, this)| last.0 == this.0 && last.1 != this.1);
        let reading = Reading {
            context,
            saw_reordered_reads: context.saw_reordered_reads || out_of_step,
            revision: read.revision,
            revision_fell: read
                .revision
                .zip(self.revision)
                .is_some_and(|(read, highest)| read < highest),
            ids: read
                .instances
                .values()
                .flatten()
                .map(|instance| &*instance.id)
                .collect(),
        };
        let mut outcome = Outcome {
            out_of_order: out_of_step,
            ..Outcome::default()
        };
        for state in &mut self.sources {
            let shown = read
                .instances
                .get(&state.source)
                .map_or(&[][..], Vec::as_slice);
            state.take_in(shown, &reading, &mut outcome);
        }
        // A recreated service counts from zero again, so the highest revision cannot be kept for good.
        let doubting = self
            .sources
            .iter()
            .flat_map(|state| &state.held)
            .any(|held| held.missing_since.is_some());
        self.revision = if doubting {
            self.revision.max(read.revision)
        } else {
            read.revision
        };
        outcome
    }

    pub fn shares(&self) -> Vec<Share> {
        let share = |state: &SourceState| Share {
            max_stamp: state.max_stamp,
            has_shrunk: !state.tombstones.is_empty(),
            ..share_of(&state.source, state.instances())
        };
        self.sources.iter().map(share).collect()
    }

    pub fn instances_of(&self, source: &Source) -> impl Iterator<Item = &Arc<Instance>> {
        let states = self
            .sources
            .iter()
            .filter(move |state| state.source == *source);
        states.flat_map(SourceState::instances)
    }

    /// Whether instances have been announced that no read has shown yet.
    pub fn is_expecting(&self) -> bool {
        self.sources.iter().any(SourceState::is_expected)
    }

    /// This cluster's endpoints whose instances somebody else has lately deleted.
    pub fn lost(&self) -> BTreeSet<&EndpointKey> {
        let lost = self.sources.iter().flat_map(|state| &state.lost);
        lost.map(|(slot, _)| slot).collect()
    }

    /// The ids that may yet go: this cluster has lately deregistered them, or the last read differed.
    pub fn uncertain_ids(&self) -> BTreeSet<Arc<str>> {
        let withdrawn = self.sources.iter().flat_map(|state| &state.withdrawn);
        let held = self.sources.iter().flat_map(|state| &state.held);
        held.filter(|held| held.missing_since.is_some())
            .map(|held| held.instance.id.clone())
            .chain(withdrawn.map(|(id, _)| id.clone()))
            .collect()
    }

    /// Forgets clusters that left long enough ago.
    pub fn forget_departed(&mut self) {
        self.sources.retain(|state| {
            !state.held.is_empty()
                || !state.tombstones.is_empty()
                || !state.lost.is_empty()
                || !state.withdrawn.is_empty()
                || state.awaited.is_some()
        });
    }
}

impl SourceState {
    fn new(source: &Source) -> Self {
        let source = source.clone();
        Self {
            source,
            max_stamp: None,
            held: Vec::new(),
            tombstones: Vec::new(),
            lost: Vec::new(),
            withdrawn: Vec::new(),
            announced: None,
            awaited: None,
        }
    }

    fn instances(&self) -> impl Iterator<Item = &Arc<Instance>> {
        self.held.iter().map(|held| &held.instance)
    }

    /// Whether instances have been announced that no read has shown yet.
    fn is_expected(&self) -> bool {
        self.awaited.is_some()
            && self
                .announced
                .is_some_and(|announced| announced.digest.count > 0)
    }

    fn evidence(&self, shown: &[Arc<Instance>], reading: &Reading) -> Evidence {
        let digest = Digest::of(shown);
        let stamp_if = |holds: &dyn Fn(Digest) -> bool| {
            self.announced
                .filter(|announced| holds(announced.digest))
                .map(|announced| announced.stamp)
        };
        let stamps = shown.iter().map(|instance| instance.stamp);
        let first_seen = shown.iter().map(|instance| {
            self.find(&instance.id)
                .map_or(reading.context.now, |held| held.since)
        });
        Evidence {
            trust: match (reading.context.trust)(&self.source) {
                FeedTrust::Recent if self.announced.is_some() => FeedTrust::Followed,
                trust => trust,
            },
            digest_confirmed: stamp_if(&|announced| announced == digest),
            awaited: self.awaited.is_some(),
            overtaken: stamp_if(&|announced| {
                self.awaited.is_some() && digest.count >= announced.count
            }),
            advanced: shown
                .iter()
                .any(|instance| instance.stamp > self.max_stamp.unwrap_or(0)),
            old: shown.iter().any(|instance| self.is_outdated(instance)),
            newest: first_seen.max().zip(stamps.max()),
        }
    }

    fn find(&self, id: &str) -> Option<&Held> {
        let found = self
            .held
            .binary_search_by(|held| (*held.instance.id).cmp(id));
        self.held.get(found.ok()?)
    }

    fn is_outdated(&self, instance: &Instance) -> bool {
        let is_newer = |held: &Held| held.instance.stamp > instance.stamp;
        self.find(&instance.id).is_some_and(is_newer) || self.tombstone_of(instance).is_some()
    }

    fn tombstone_of(&self, instance: &Instance) -> Option<Instant> {
        let mut tombstones = self.tombstones.iter();
        tombstones.find_map(|(print, since)| (*print == instance.fingerprint).then_some(*since))
    }

    fn record_removal(&mut self, instance: &Instance, trust: FeedTrust, context: &ReadContext) {
        let now = context.now;
        if instance.stamp > 0 {
            self.tombstones.push((instance.fingerprint, now));
        }
        if trust != FeedTrust::Own {
            return;
        }
        if context.removing.contains(&instance.id) {
            self.withdrawn.push((instance.id.clone(), now));
        } else {
            self.lost.extend(instance.keys().map(|key| (key, now)));
        }
    }

    fn expire_removals(&mut self, now: Instant) {
        self.tombstones
            .retain(|(_, since)| now.duration_since(*since) < MAX_LAG);
        self.lost
            .retain(|(_, since)| now.duration_since(*since) < REMOVAL_TIMEOUT);
        self.withdrawn
            .retain(|(_, since)| now.duration_since(*since) < REMOVAL_TIMEOUT);
    }

    fn take_in(&mut self, shown: &[Arc<Instance>], reading: &Reading, outcome: &mut Outcome) {
        let now = reading.context.now;
        let before = (
            Digest::of(self.instances()),
            self.max_stamp,
            self.is_expected(),
        );
        self.expire_removals(now);
        let evidence = self.evidence(shown, reading);
        let fresh = |instance: &Arc<Instance>| Held {
            instance: instance.clone(),
            since: now,
            revision: reading.revision,
            missing_since: None,
            wiped: false,
            counted: evidence.digest_confirmed.is_some(),
        };

        let mut unclaimed: BTreeMap<&str, &Arc<Instance>> =
            shown.iter().map(|i| (&*i.id, i)).collect();
        let mut kept = Vec::with_capacity(shown.len());
        for mut held in std::mem::take(&mut self.held) {
            let seen = unclaimed.remove(&*held.instance.id);
            match seen {
                Some(seen) if seen.fingerprint == held.instance.fingerprint => {
                    outcome.out_of_order |= held.missing_since.take().is_some();
                    outcome.changed |= seen.foreign != held.instance.foreign;
                    kept.push(Held {
                        instance: seen.clone(),
                        wiped: false,
                        counted: held.counted || evidence.digest_confirmed.is_some(),
                        ..held
                    });
                }
                Some(seen) if supersedes(seen, &held, evidence.trust) => kept.push(fresh(seen)),
                // A takeover or a rollback has moved the id to another writer.
                None if reading.ids.contains(&*held.instance.id) => {}
                _ => {
                    outcome.out_of_order |=
                        seen.is_some_and(|seen| seen.stamp < held.instance.stamp);
                    let missing_since = *held.missing_since.get_or_insert(now);
                    held.wiped |= reading.revision_fell && reading.ids.is_empty();
                    if !is_removed(&held, seen.map(Arc::as_ref), &evidence, reading) {
                        outcome.unsettled_since = outcome.unsettled_since.max(Some(missing_since));
                        kept.push(held);
                    } else if let Some(seen) = seen {
                        kept.push(fresh(seen));
                    } else {
                        self.record_removal(&held.instance, evidence.trust, reading.context);
                    }
                }
            }
        }
        for instance in unclaimed.into_values() {
            match self.tombstone_of(instance) {
                Some(since) if evidence.digest_confirmed.is_none() || self.awaited.is_none() => {
                    outcome.out_of_order = true;
                    outcome.unsettled_since = outcome.unsettled_since.max(Some(since));
                }
                _ => kept.push(fresh(instance)),
            }
        }
        kept.sort_by(|a, b| a.instance.id.cmp(&b.instance.id));
        self.held = kept;

        self.max_stamp = shown
            .iter()
            .map(|instance| instance.stamp)
            .chain(evidence.digest_confirmed)
            .chain(self.max_stamp)
            .max();
        self.awaited = self.awaited.filter(|since| {
            evidence.digest_confirmed.is_none() && now.duration_since(*since) < REMOVAL_TIMEOUT
        });
        outcome.unsettled_since = outcome.unsettled_since.max(self.awaited);
        outcome.changed |= before
            != (
                Digest::of(self.instances()),
                self.max_stamp,
                self.is_expected(),
            );
    }
}

#[cfg(test)]
mod tests;
