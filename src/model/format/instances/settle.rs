//! Turns reads that lag, go backwards or follow outside damage into a view that drops no live endpoint.
//!
//! What a read adds, or shows with a newer stamp, is taken at once. What it takes away is doubted
//! until its writer vouches for it, it cannot be lag, or it has lasted.

mod belief;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::belief::{Evidence, believes, supersedes};
use crate::model::format::snapshot::{Announcement, Digest, Instance, Snapshot};
use crate::model::{EndpointKey, MAX_LAG, REMOVAL_TIMEOUT, Source};

/// Enough for a few reads. It serves until reads have been seen out of order.
const RECHECK_DELAY: Duration = Duration::from_secs(1);

/// How far a source's announcements can be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeedTrust {
    /// This cluster: mending is harmless, so it is quick to believe in damage.
    Own,
    /// Its beacon has been followed for a while, so an unannounced change is suspect.
    Followed,
    /// Its beacon is new to us: only what it has announced is known.
    Recent,
    /// No live beacon speaks for it.
    Silent,
}

pub struct Circumstances<'a> {
    /// When the read was sent. A slow answer is that much older than `now`.
    pub began: Instant,
    pub now: Instant,
    /// Reads have been out of order lately, in any service or in the feed.
    pub wary: bool,
    pub voice: &'a dyn Fn(&Source) -> FeedTrust,
    /// Ids that this cluster has deregistered.
    pub removing: &'a BTreeSet<Arc<str>>,
}

#[derive(Clone, Debug)]
struct Held {
    instance: Arc<Instance>,
    since: Instant,
    /// Of the read that first showed it.
    revision: Option<i64>,
    doubted: Option<Instant>,
    /// It went with its whole service, whose revisions may count from zero again.
    wiped: bool,
    /// An announcement has counted it, so the next ones were made after it was written.
    counted: bool,
}

#[derive(Clone, Debug)]
pub struct Share {
    pub source: Source,
    /// The newest stamp that this share is known to reflect, once a read has shown anything of it.
    pub horizon: Option<u64>,
    held: Vec<Held>,
    /// Fingerprints of instances that are gone, lest an old read bring them back.
    buried: Vec<(u64, Instant)>,
    /// What this cluster had, and did not deregister itself. Importers still hold it.
    lost: Vec<(EndpointKey, Instant)>,
    /// Ids that this cluster deregistered. The read without them may only have been an old one.
    withdrawn: Vec<(Arc<str>, Instant)>,
    announced: Option<Announcement>,
    /// Since when `announced` has waited for a read that matches.
    awaited: Option<Instant>,
}

/// One service, as far as reads have settled.
#[derive(Clone, Debug, Default)]
pub struct Settled {
    pub shares: Vec<Share>,
    revision: Option<i64>,
    /// The last read's revision, and how many instances it had.
    last: Option<(i64, usize)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub changed: bool,
    /// It went backwards, or its revision is not that of its list.
    pub out_of_order: bool,
    /// Since when the youngest open question has waited. The service must be read again.
    pub unsettled_since: Option<Instant>,
}

impl Settled {
    fn share(&mut self, source: &Source) -> &mut Share {
        let index = self
            .shares
            .binary_search_by(|share| share.source.cmp(source))
            .unwrap_or_else(|index| {
                self.shares.reserve_exact(1);
                self.shares.insert(index, Share::new(source));
                index
            });
        &mut self.shares[index]
    }

    pub fn announce(&mut self, source: &Source, announcement: Announcement, now: Instant) {
        let share = self.share(source);
        share.announced = Some(announcement);
        share.awaited = Some(now);
    }

    /// After a gap in the feed, the last announcement that we have may not be the last one made.
    pub fn forget_announcement(&mut self, source: &Source) {
        for share in self
            .shares
            .iter_mut()
            .filter(|share| share.source == *source)
        {
            (share.announced, share.awaited) = (None, None);
            for held in &mut share.held {
                held.counted = false;
            }
        }
    }

    pub fn take_in(&mut self, read: &Snapshot, circumstances: &Circumstances) -> Outcome {
        for source in read.shares.keys() {
            self.share(source);
        }
        let this = read.revision.map(|revision| (revision, read.total));
        let out_of_step = std::mem::replace(&mut self.last, this)
            .zip(this)
            .is_some_and(|(last, this)| last.0 == this.0 && last.1 != this.1);
        let reading = Reading {
            circumstances,
            wary: circumstances.wary || out_of_step,
            revision: read.revision,
            fell: read
                .revision
                .zip(self.revision)
                .is_some_and(|(read, highest)| read < highest),
            ids: read
                .shares
                .values()
                .flatten()
                .map(|instance| &*instance.id)
                .collect(),
        };
        let mut outcome = Outcome {
            out_of_order: out_of_step,
            ..Outcome::default()
        };
        for share in &mut self.shares {
            let shown = read
                .shares
                .get(&share.source)
                .map_or(&[][..], Vec::as_slice);
            share.take_in(shown, &reading, &mut outcome);
        }
        // A recreated service counts from zero again, so the highest revision cannot be kept for good.
        let doubting = self
            .shares
            .iter()
            .flat_map(|share| &share.held)
            .any(|held| held.doubted.is_some());
        self.revision = if doubting {
            self.revision.max(read.revision)
        } else {
            read.revision
        };
        outcome
    }

    /// The slots whose instances this cluster has lately lost behind its back.
    pub fn lost(&self) -> BTreeSet<&EndpointKey> {
        let lost = self.shares.iter().flat_map(|share| &share.lost);
        lost.map(|(slot, _)| slot).collect()
    }

    /// The ids that may yet go: this cluster has lately deregistered them, or the last read differed.
    pub fn unsure(&self) -> BTreeSet<Arc<str>> {
        let withdrawn = self.shares.iter().flat_map(|share| &share.withdrawn);
        let held = self.shares.iter().flat_map(|share| &share.held);
        held.filter(|held| held.doubted.is_some())
            .map(|held| held.instance.id.clone())
            .chain(withdrawn.map(|(id, _)| id.clone()))
            .collect()
    }

    /// Forgets clusters that left long enough ago.
    pub fn tidy(&mut self) {
        self.shares.retain(|share| {
            !share.held.is_empty()
                || !share.buried.is_empty()
                || !share.lost.is_empty()
                || !share.withdrawn.is_empty()
                || share.awaited.is_some()
        });
    }
}

struct Reading<'a> {
    circumstances: &'a Circumstances<'a>,
    wary: bool,
    revision: Option<i64>,
    /// The revision is below an earlier one.
    fell: bool,
    ids: BTreeSet<&'a str>,
}

impl Share {
    fn new(source: &Source) -> Self {
        let source = source.clone();
        Self {
            source,
            horizon: None,
            held: Vec::new(),
            buried: Vec::new(),
            lost: Vec::new(),
            withdrawn: Vec::new(),
            announced: None,
            awaited: None,
        }
    }

    pub fn instances(&self) -> impl Iterator<Item = &Arc<Instance>> {
        self.held.iter().map(|held| &held.instance)
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Whether an instance has lately been believed gone.
    pub fn has_shrunk(&self) -> bool {
        !self.buried.is_empty()
    }

    /// Whether instances have been announced that no read has shown yet.
    pub fn is_expected(&self) -> bool {
        self.awaited.is_some()
            && self
                .announced
                .is_some_and(|announced| announced.digest.count > 0)
    }

    fn weigh(&self, shown: &[Arc<Instance>], reading: &Reading) -> Evidence {
        let digest = Digest::of(shown);
        let stamp_if = |holds: &dyn Fn(Digest) -> bool| {
            self.announced
                .filter(|announced| holds(announced.digest))
                .map(|announced| announced.stamp)
        };
        let stamps = shown.iter().map(|instance| instance.stamp);
        let first_seen = shown.iter().map(|instance| {
            self.find(&instance.id)
                .map_or(reading.circumstances.now, |held| held.since)
        });
        Evidence {
            voice: match (reading.circumstances.voice)(&self.source) {
                FeedTrust::Recent if self.announced.is_some() => FeedTrust::Followed,
                voice => voice,
            },
            vouched: stamp_if(&|announced| announced == digest),
            awaited: self.awaited.is_some(),
            overtaken: stamp_if(&|announced| {
                self.awaited.is_some() && digest.count >= announced.count
            }),
            advanced: shown
                .iter()
                .any(|instance| instance.stamp > self.horizon.unwrap_or(0)),
            old: shown.iter().any(|instance| self.is_past(instance)),
            newest: first_seen.max().zip(stamps.max()),
        }
    }

    fn find(&self, id: &str) -> Option<&Held> {
        let found = self
            .held
            .binary_search_by(|held| (*held.instance.id).cmp(id));
        self.held.get(found.ok()?)
    }

    fn is_past(&self, instance: &Instance) -> bool {
        let is_newer = |held: &Held| held.instance.stamp > instance.stamp;
        self.find(&instance.id).is_some_and(is_newer) || self.burial_of(instance).is_some()
    }

    fn burial_of(&self, instance: &Instance) -> Option<Instant> {
        let mut buried = self.buried.iter();
        buried.find_map(|(print, since)| (*print == instance.fingerprint).then_some(*since))
    }

    fn bury(&mut self, instance: &Instance, voice: FeedTrust, circumstances: &Circumstances) {
        let now = circumstances.now;
        if instance.stamp > 0 {
            self.buried.push((instance.fingerprint, now));
        }
        if voice != FeedTrust::Own {
            return;
        }
        if circumstances.removing.contains(&instance.id) {
            self.withdrawn.push((instance.id.clone(), now));
        } else if let Some(record) = &instance.record {
            self.lost.push((record.key(), now));
        }
    }

    fn forget_the_past(&mut self, now: Instant) {
        self.buried
            .retain(|(_, since)| now.duration_since(*since) < MAX_LAG);
        self.lost
            .retain(|(_, since)| now.duration_since(*since) < REMOVAL_TIMEOUT);
        self.withdrawn
            .retain(|(_, since)| now.duration_since(*since) < REMOVAL_TIMEOUT);
    }

    fn take_in(&mut self, shown: &[Arc<Instance>], reading: &Reading, outcome: &mut Outcome) {
        let now = reading.circumstances.now;
        let before = (
            Digest::of(self.instances()),
            self.horizon,
            self.is_expected(),
        );
        self.forget_the_past(now);
        let evidence = self.weigh(shown, reading);
        let fresh = |instance: &Arc<Instance>| Held {
            instance: instance.clone(),
            since: now,
            revision: reading.revision,
            doubted: None,
            wiped: false,
            counted: evidence.vouched.is_some(),
        };

        let mut unclaimed: BTreeMap<&str, &Arc<Instance>> =
            shown.iter().map(|i| (&*i.id, i)).collect();
        let mut kept = Vec::with_capacity(shown.len());
        for mut held in std::mem::take(&mut self.held) {
            let seen = unclaimed.remove(&*held.instance.id);
            match seen {
                Some(seen) if seen.fingerprint == held.instance.fingerprint => {
                    outcome.out_of_order |= held.doubted.take().is_some();
                    outcome.changed |= seen.foreign != held.instance.foreign;
                    kept.push(Held {
                        instance: seen.clone(),
                        wiped: false,
                        counted: held.counted || evidence.vouched.is_some(),
                        ..held
                    });
                }
                Some(seen) if supersedes(seen, &held, evidence.voice) => kept.push(fresh(seen)),
                // A takeover or a rollback has moved the id to another writer.
                None if reading.ids.contains(&*held.instance.id) => {}
                _ => {
                    outcome.out_of_order |=
                        seen.is_some_and(|seen| seen.stamp < held.instance.stamp);
                    let doubted = *held.doubted.get_or_insert(now);
                    held.wiped |= reading.fell && reading.ids.is_empty();
                    if !believes(&held, seen.map(Arc::as_ref), &evidence, reading) {
                        outcome.unsettled_since = outcome.unsettled_since.max(Some(doubted));
                        kept.push(held);
                    } else if let Some(seen) = seen {
                        kept.push(fresh(seen));
                    } else {
                        self.bury(&held.instance, evidence.voice, reading.circumstances);
                    }
                }
            }
        }
        for instance in unclaimed.into_values() {
            match self.burial_of(instance) {
                Some(since) if evidence.vouched.is_none() || self.awaited.is_none() => {
                    outcome.out_of_order = true;
                    outcome.unsettled_since = outcome.unsettled_since.max(Some(since));
                }
                _ => kept.push(fresh(instance)),
            }
        }
        kept.sort_by(|a, b| a.instance.id.cmp(&b.instance.id));
        self.held = kept;

        self.horizon = shown
            .iter()
            .map(|instance| instance.stamp)
            .chain(evidence.vouched)
            .chain(self.horizon)
            .max();
        self.awaited = self.awaited.filter(|since| {
            evidence.vouched.is_none() && now.duration_since(*since) < REMOVAL_TIMEOUT
        });
        outcome.unsettled_since = outcome.unsettled_since.max(self.awaited);
        outcome.changed |= before
            != (
                Digest::of(self.instances()),
                self.horizon,
                self.is_expected(),
            );
    }
}

#[cfg(test)]
mod tests;
