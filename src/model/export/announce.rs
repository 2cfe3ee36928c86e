//! What this cluster announces of a service while it writes to it. Importers remove only what is
//! announced, so the announcement must name every removal, and no endpoint that is still wanted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::EndpointKey;
use crate::model::format::{Announcement, Content, Digest, Instance, Tag, Write};

/// A withdrawal is named in the announcements of this long, so that a reader can miss some.
const NAMED_FOR: Duration = Duration::from_secs(10);
/// The latest ones. They take under half of the room that one beacon has for new changes.
const MAX_NAMED: usize = 150;

/// What has been written of a service, and what has not.
pub(crate) struct Remaining<'a> {
    /// This cluster's instances, once the writes that were sent have landed.
    pub outcome: Vec<&'a Arc<Instance>>,
    pub has_pending: bool,
    /// Registrations that are planned and not yet sent.
    pub unsent: Vec<&'a Write>,
    /// Endpoints that the quotas leave no room for.
    pub unplaced: &'a [EndpointKey],
    /// Endpoints whose instances somebody has lately deleted, or whose registration may yet land.
    pub lost: BTreeSet<EndpointKey>,
    pub within_startup_lag: bool,
    /// Instances are taking over from pages, so importers may hold any endpoint that is wanted.
    pub replaces_pages: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Announcing {
    /// An earlier leader may have registered instances that our reads do not show.
    may_miss_earlier_writes: bool,
    /// Wanted endpoints that importers may hold, and that Cloud Map lacks.
    lost: BTreeSet<EndpointKey>,
    withdrawn: BTreeMap<EndpointKey, (Tag, Instant)>,
    last: Option<(Digest, bool, Vec<Tag>)>,
}

impl Announcing {
    pub(crate) fn new(within_startup_lag: bool) -> Self {
        Self {
            may_miss_earlier_writes: within_startup_lag,
            ..Self::default()
        }
    }

    /// A deregistration of an instance with these endpoints was accepted, or may have been.
    pub(crate) fn deregistered(&mut self, keys: impl Iterator<Item = EndpointKey>, now: Instant) {
        // Importers of release 0.1.0 would otherwise keep them for as long as anything is being added.
        self.may_miss_earlier_writes = false;
        keys.for_each(|key| self.withdraw(key, now));
    }

    fn withdraw(&mut self, key: EndpointKey, now: Instant) {
        let tag = Tag::of_endpoint(&key);
        self.withdrawn.insert(key, (tag, now));
    }

    /// The announcement to make, if there is news.
    pub(crate) fn next(
        &mut self,
        remaining: Remaining,
        now: Instant,
        take_stamp: impl FnOnce() -> u64,
    ) -> Option<Announcement> {
        let contents = remaining.unsent.iter().flat_map(|write| &write.content);
        let missing: BTreeSet<_> = contents
            .flat_map(Content::keys)
            .chain(remaining.unplaced.iter().cloned())
            .collect();
        self.lost.extend(remaining.lost);
        // Before our first write, only damage is worth announcing.
        if self.last.is_none() && !remaining.has_pending && self.lost.is_empty() {
            return None;
        }
        for key in Vec::from_iter(self.lost.extract_if(.., |key| !missing.contains(key))) {
            self.withdraw(key, now);
        }
        let adding = remaining.unsent.iter().any(|write| write.adds)
            || remaining.within_startup_lag && !remaining.unplaced.is_empty();
        let stored = remaining
            .outcome
            .iter()
            .flat_map(|instance| instance.keys());
        let stored: BTreeSet<_> = stored.collect();
        let rebuilding = !self.lost.is_empty()
            || self.may_miss_earlier_writes && adding
            || remaining.replaces_pages && !missing.is_subset(&stored);

        self.withdrawn.retain(|key, (_, since)| {
            now.duration_since(*since) < NAMED_FOR && !missing.contains(key)
        });
        // An endpoint that has lost a duplicate, or has been registered again, is not withdrawn.
        let named = self
            .withdrawn
            .iter()
            .filter(|(key, _)| !stored.contains(key));
        let mut named: Vec<_> = named.map(|(_, named)| *named).collect();
        named.sort_by_key(|(_, since)| std::cmp::Reverse(*since));
        let withdrawn: Vec<_> = named
            .into_iter()
            .take(MAX_NAMED)
            .map(|(tag, _)| tag)
            .collect();

        let digest = Digest::of(remaining.outcome);
        let is_known = self
            .last
            .as_ref()
            .is_some_and(|(old, was_rebuilding, named)| {
                (*old, *was_rebuilding) == (digest, rebuilding)
                    && withdrawn.iter().all(|tag| named.contains(tag))
            });
        if is_known {
            return None;
        }
        self.last = Some((digest, rebuilding, withdrawn.clone()));
        let stamp = if rebuilding { 0 } else { take_stamp() };
        Some(Announcement {
            digest,
            stamp,
            withdrawn,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Priority;
    use crate::model::fixtures::{identity, spec, target};
    use crate::model::format::tests::fixtures::{instance, record};

    fn keys(hosts: &[u8]) -> Vec<EndpointKey> {
        hosts.iter().map(|host| target(*host, true).key()).collect()
    }

    fn next(
        announcing: &mut Announcing,
        state: [&[u8]; 4],
        now: Instant,
    ) -> Option<(u64, Vec<u8>)> {
        next_in_handover(announcing, state, false, now)
    }

    /// The stamp, and the hosts that are named as withdrawn.
    fn next_in_handover(
        announcing: &mut Announcing,
        [stored, unsent, unplaced, lost]: [&[u8]; 4],
        replaces_pages: bool,
        now: Instant,
    ) -> Option<(u64, Vec<u8>)> {
        let record = |host: &u8| record(&spec(1, &[]), 1, Some(target(*host, true)));
        let add = |host| Write {
            priority: Priority::Change,
            id: "new".into(),
            content: Some(Content::Record(record(host))),
            adds: true,
        };
        let stored = Vec::from_iter(
            stored
                .iter()
                .map(|host| instance(&identity("a"), "id", record(host), 1)),
        );
        let unsent = Vec::from_iter(unsent.iter().map(add));
        let remaining = Remaining {
            outcome: stored.iter().collect(),
            has_pending: true,
            unsent: unsent.iter().collect(),
            unplaced: &keys(unplaced),
            lost: keys(lost).into_iter().collect(),
            within_startup_lag: true,
            replaces_pages,
        };
        let Announcement {
            stamp, withdrawn, ..
        } = announcing.next(remaining, now, || 7)?;
        let is_named =
            |host: &u8| withdrawn.contains(&Tag::of_endpoint(&target(*host, true).key()));
        Some((stamp, (1..5).filter(is_named).collect()))
    }

    #[test]
    fn only_a_missing_endpoint_that_importers_may_hold_makes_a_rebuild() {
        let cases: [([&[u8]; 4], bool, u64); 6] = [
            ([&[], &[1], &[], &[2]], false, 7),
            ([&[], &[1], &[], &[1]], false, 0),
            ([&[], &[], &[2], &[2]], false, 0),
            ([&[], &[1], &[], &[]], true, 0),
            ([&[], &[], &[2], &[]], true, 0),
            ([&[], &[], &[], &[1]], true, 7),
        ];
        for (state, new_leader, stamp) in cases {
            let found = next(&mut Announcing::new(new_leader), state, Instant::now());
            assert_eq!(found.unwrap().0, stamp, "{state:?} {new_leader}");
        }
    }

    #[test]
    fn importers_may_hold_every_endpoint_while_instances_replace_pages() {
        let cases: [([&[u8]; 4], u64); 4] = [
            ([&[1], &[2], &[], &[]], 0),
            ([&[1], &[], &[2], &[]], 0),
            ([&[1], &[1], &[], &[]], 7),
            ([&[1, 2], &[], &[], &[]], 7),
        ];
        for (state, stamp) in cases {
            let found = next_in_handover(&mut Announcing::new(false), state, true, Instant::now());
            assert_eq!(found.unwrap().0, stamp, "{state:?}");
        }
    }

    #[test]
    fn a_rebuild_lasts_as_long_as_it_takes_and_names_what_dies_meanwhile() {
        let (announcing, now) = (&mut Announcing::new(false), Instant::now());
        assert_eq!(
            next(announcing, [&[], &[1, 2, 3], &[], &[1, 2, 3]], now),
            Some((0, vec![]))
        );
        let later = now + Duration::from_secs(600);
        assert_eq!(next(announcing, [&[], &[1, 2, 3], &[], &[]], later), None);
        assert_eq!(
            next(announcing, [&[1], &[2], &[], &[]], later),
            Some((0, vec![3]))
        );
        assert_eq!(
            next(announcing, [&[1, 2], &[], &[], &[]], later),
            Some((7, vec![3]))
        );
    }

    #[test]
    fn a_withdrawal_is_named_for_a_while_unless_the_endpoint_is_stored_or_wanted() {
        let (announcing, now) = (&mut Announcing::new(false), Instant::now());
        announcing.deregistered(keys(&[1, 2, 3]).into_iter(), now);
        assert_eq!(
            next(announcing, [&[1], &[2], &[], &[]], now),
            Some((7, vec![3]))
        );
        assert_eq!(
            next(announcing, [&[1, 2], &[], &[], &[]], now + NAMED_FOR),
            Some((7, vec![]))
        );
    }
}
