//! Writes that have been sent and not yet seen in discovery. Holding them keeps a stale read from
//! causing a second write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::MAX_LAG;
use crate::model::format::{Instance, Owned};

/// A write that discovery does not show after this long has its operation polled.
pub(crate) const OVERDUE: Duration = Duration::from_secs(6);
/// What an operation is given beyond the lag of reads.
const MARGIN: Duration = Duration::from_secs(10);
/// An operation that is still running after this is given up.
pub(crate) const LONGEST_OPERATION: Duration = Duration::from_secs(180);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum State {
    InFlight,
    /// With its operation's id, until that is known to have succeeded.
    Accepted(Option<String>),
    /// The answer was lost: it may land or not.
    Uncertain,
}

#[derive(Clone, Debug)]
pub(crate) struct Pending {
    /// Absent for a deregistration.
    pub instance: Option<Arc<Instance>>,
    /// Its `CreatorRequestId`, for repeating it.
    pub token: String,
    pub state: State,
    /// When the local change was made.
    pub changed: Instant,
    pub sent: Instant,
    ask_at: Instant,
    expires: Instant,
    /// The write that it replaces, which counts again if this one fails.
    replaces: Option<Box<Pending>>,
}

#[derive(Debug, Default)]
pub(crate) struct PendingWrites {
    pending: BTreeMap<Arc<str>, Pending>,
    /// Ids that an operation has blocked for too long.
    abandoned: BTreeSet<Arc<str>>,
}

#[derive(Debug, Default)]
pub(crate) struct Cleared {
    /// The times of the local changes that discovery now shows.
    pub confirmed: Vec<Instant>,
    /// How many of those are deregistrations.
    pub freed: usize,
    pub expired: usize,
}

impl PendingWrites {
    pub(crate) fn len(&self) -> usize {
        self.pending.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub(crate) fn get(&self, id: &str) -> Option<&Pending> {
        self.pending.get(id)
    }

    /// Of the writes that no other has taken the place of.
    pub(crate) fn first_sent(&self) -> Option<Instant> {
        let awaited = self.pending.iter().filter(|(id, _)| !self.is_abandoned(id));
        awaited.map(|(_, pending)| pending.sent).min()
    }

    pub(crate) fn send(
        &mut self,
        id: &Arc<str>,
        instance: Option<Arc<Instance>>,
        token: String,
        changed: Instant,
        now: Instant,
    ) {
        let replaces = self.pending.remove(id).map(|old| {
            Box::new(Pending {
                replaces: None,
                ..old
            })
        });
        let (ask_at, expires) = (now + OVERDUE, now + MAX_LAG + MARGIN);
        let pending = Pending {
            instance,
            token,
            state: State::InFlight,
            changed,
            sent: now,
            ask_at,
            expires,
            replaces,
        };
        self.pending.insert(id.clone(), pending);
    }

    pub(crate) fn answered(&mut self, id: &str, state: State) {
        if let Some(pending) = self.pending.get_mut(id) {
            pending.state = state;
        }
    }

    /// The write was refused, or its operation failed.
    pub(crate) fn failed(&mut self, id: &Arc<str>) {
        if let Some(failed) = self.pending.remove(id)
            && let Some(earlier) = failed.replaces
        {
            self.pending.insert(id.clone(), *earlier);
        }
    }

    /// What the id was to hold goes to another.
    pub(crate) fn abandon(&mut self, id: &Arc<str>) {
        self.abandoned.insert(id.clone());
    }

    pub(crate) fn is_abandoned(&self, id: &str) -> bool {
        self.abandoned.contains(id)
    }

    /// Drops what `shown`, the instances of a read made at `read`, confirm or prove lost.
    pub(crate) fn clear(&mut self, shown: &[Arc<Instance>], read: Instant) -> Cleared {
        let stamps: BTreeMap<&str, u64> = shown
            .iter()
            .map(|instance| (&*instance.id, instance.stamp))
            .collect();
        let mut cleared = Cleared::default();
        self.pending.retain(|id, pending| {
            let landed = match (&pending.instance, stamps.get(&**id)) {
                (Some(sent), Some(stamp)) => *stamp >= sent.stamp,
                (sent, stamp) => sent.is_none() && stamp.is_none(),
            };
            if pending.state == State::InFlight || !landed && read < pending.expires {
                return true;
            }
            if landed {
                cleared.confirmed.push(pending.changed);
                cleared.freed += usize::from(pending.instance.is_none());
            } else {
                cleared.expired += 1;
                if read.duration_since(pending.sent) >= LONGEST_OPERATION {
                    self.abandoned.insert(id.clone());
                }
            }
            false
        });
        cleared
    }

    /// The write whose operation should be asked about next, and when.
    pub(crate) fn next_to_ask(&self) -> Option<(Instant, &Arc<str>, &str)> {
        let running = self
            .pending
            .iter()
            .filter_map(|(id, pending)| match &pending.state {
                State::Accepted(Some(operation)) => Some((pending.ask_at, id, operation.as_str())),
                _ => None,
            });
        running.min()
    }

    pub(crate) fn is_operation(&self, id: &str, operation: &str) -> bool {
        self.get(id).is_some_and(
            |pending| matches!(&pending.state, State::Accepted(Some(own)) if own == operation),
        )
    }

    /// `succeeded` is `None` if Cloud Map could not tell.
    pub(crate) fn asked(&mut self, id: &str, succeeded: Option<bool>, now: Instant) {
        let Some(pending) = self.pending.get_mut(id) else {
            return;
        };
        pending.ask_at = now + now.duration_since(pending.sent).min(MAX_LAG);
        if succeeded.is_some() {
            pending.expires = (now + MAX_LAG + MARGIN).min(pending.sent + LONGEST_OPERATION);
        }
        if succeeded == Some(true) {
            pending.state = State::Accepted(None);
        }
    }

    fn deregistrations(&self) -> impl Iterator<Item = (&Arc<str>, &State)> {
        self.pending
            .iter()
            .filter(|(_, pending)| pending.instance.is_none())
            .map(|(id, pending)| (id, &pending.state))
    }

    /// Ids that no new instance may take.
    pub(crate) fn unusable_ids(&self) -> BTreeSet<Arc<str>> {
        self.deregistrations()
            .map(|(id, _)| id)
            .chain(&self.abandoned)
            .cloned()
            .collect()
    }

    pub(crate) fn accepted_deregistrations(&self) -> BTreeSet<Arc<str>> {
        self.deregistrations()
            .filter(|(_, state)| matches!(state, State::Accepted(_)))
            .map(|(id, _)| id.clone())
            .collect()
    }

    pub(crate) fn uncertain_deregistrations(&self) -> impl Iterator<Item = &Arc<str>> {
        self.deregistrations()
            .filter(|(_, state)| **state == State::Uncertain)
            .map(|(id, _)| id)
    }

    /// The instances that there will be once every write has landed.
    pub(crate) fn owned<'a>(&'a self, shown: &'a [Arc<Instance>]) -> Vec<Owned<'a>> {
        let seen: BTreeSet<&str> = shown.iter().map(|instance| &*instance.id).collect();
        let own = |instance: &'a Arc<Instance>| Owned {
            instance,
            seen: seen.contains(&*instance.id),
            pending: self.pending.contains_key(&instance.id),
            uncertain: self
                .get(&instance.id)
                .is_some_and(|pending| pending.state == State::Uncertain),
        };
        let untouched = shown.iter().filter(|one| self.get(&one.id).is_none());
        let sent = self.pending.values().flat_map(|pending| &pending.instance);
        untouched.chain(sent).map(own).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{identity, spec, target};
    use crate::model::format::tests::fixtures::{instance, record};

    fn stamped(stamp: u64) -> Arc<Instance> {
        let record = record(&spec(1, &[("http", 80)]), 1, Some(target(1, true)));
        instance(&identity("a"), "id", record, stamp)
    }

    fn accepted(instance: Option<Arc<Instance>>, now: Instant) -> PendingWrites {
        let mut writes = PendingWrites::default();
        writes.send(&"id".into(), instance, String::new(), now, now);
        writes.answered("id", State::Accepted(Some("operation".into())));
        writes
    }

    #[test]
    fn a_write_counts_in_place_of_what_old_reads_show_until_one_confirms_it() {
        let now = Instant::now();
        let (mut writes, old) = (accepted(Some(stamped(2)), now), [stamped(1)]);
        assert!(writes.clear(&old, now + MAX_LAG).confirmed.is_empty());
        assert_eq!(writes.owned(&old)[0].instance.stamp, 2);
        assert_eq!(writes.clear(&[stamped(2)], now + MAX_LAG).confirmed, [now]);
        assert!(writes.is_empty());
    }

    #[test]
    fn an_id_takes_no_registration_while_it_is_deregistered() {
        let now = Instant::now();
        let mut writes = accepted(None, now);
        assert!(writes.unusable_ids().contains("id"));
        assert_eq!(writes.clear(&[], now).freed, 1);
        assert!(writes.unusable_ids().is_empty());
    }

    #[test]
    fn a_lost_write_frees_its_id_and_one_whose_operation_never_ends_does_not() {
        let now = Instant::now();
        let mut lost = accepted(Some(stamped(1)), now);
        assert_eq!(lost.clear(&[], now + MAX_LAG + MARGIN).expired, 1);
        assert!(!lost.is_abandoned("id"));

        let mut stuck = accepted(Some(stamped(1)), now);
        stuck.asked("id", Some(false), now + LONGEST_OPERATION - MARGIN);
        assert_eq!(
            stuck.clear(&[], now + LONGEST_OPERATION - MARGIN).expired,
            0
        );
        assert_eq!(stuck.clear(&[], now + LONGEST_OPERATION).expired, 1);
        assert!(stuck.unusable_ids().contains("id"));
    }
}
