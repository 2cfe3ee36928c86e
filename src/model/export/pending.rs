//! Writes that have been sent and not yet seen in discovery. Holding them keeps a stale read from
//! causing a second write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::format::{Instance, Owned};
use crate::model::{EndpointKey, MAX_LAG};

/// A write that discovery does not show after this long has its operation polled.
const OVERDUE: Duration = Duration::from_secs(6);
/// What an operation is given beyond the lag of reads.
const MARGIN: Duration = Duration::from_secs(10);
/// An operation that is still running after this is given up.
const STUCK: Duration = Duration::from_secs(180);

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
    sent: Instant,
    ask_at: Instant,
    expires: Instant,
    /// The write that it replaces, which counts again if this one fails.
    replaces: Option<Box<Pending>>,
}

#[derive(Debug, Default)]
pub(crate) struct PendingWrites {
    pending: BTreeMap<Arc<str>, Pending>,
    /// Ids whose operation never ended.
    abandoned: BTreeSet<Arc<str>>,
    /// The endpoints of registrations that may yet land unawaited, and when that was found.
    given_up: BTreeMap<EndpointKey, Instant>,
}

#[derive(Debug, Default)]
pub(crate) struct Cleared {
    /// The times of the local changes that discovery now shows.
    pub confirmed: Vec<Instant>,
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

    pub(crate) fn first_sent(&self) -> Option<Instant> {
        self.pending.values().map(|pending| pending.sent).min()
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

    /// A registration was refused since an operation runs on its id. Unless that is a write of
    /// ours, it may be an earlier leader's registration of the same endpoints.
    pub(crate) fn blocked(
        &mut self,
        id: &str,
        keys: impl Iterator<Item = EndpointKey>,
        now: Instant,
    ) {
        if !self.pending.contains_key(id) {
            self.given_up.extend(keys.map(|key| (key, now)));
        }
    }

    /// Drops what `shown`, the instances of a read made at `read`, confirm or prove lost.
    pub(crate) fn clear(&mut self, shown: &[Arc<Instance>], read: Instant) -> Cleared {
        let stamps: BTreeMap<&str, u64> = shown
            .iter()
            .map(|instance| (&*instance.id, instance.stamp))
            .collect();
        let mut cleared = Cleared::default();
        self.given_up
            .retain(|_, since| read.duration_since(*since) < STUCK);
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
            } else {
                cleared.expired += 1;
                let keys = pending.instance.iter().flat_map(|sent| sent.keys());
                self.given_up.extend(keys.map(|key| (key, read)));
                if read.duration_since(pending.sent) >= STUCK {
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
            pending.expires = (now + MAX_LAG + MARGIN).min(pending.sent + STUCK);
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

    /// Endpoints whose registration may yet land, although it is no longer waited for.
    pub(crate) fn given_up(&self) -> impl Iterator<Item = &EndpointKey> {
        self.given_up.keys()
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
    pub(crate) fn outcome<'a>(
        &'a self,
        shown: &'a [Arc<Instance>],
    ) -> impl Iterator<Item = &'a Arc<Instance>> {
        let untouched = shown
            .iter()
            .filter(|instance| !self.pending.contains_key(&instance.id));
        untouched.chain(
            self.pending
                .values()
                .filter_map(|pending| pending.instance.as_ref()),
        )
    }

    pub(crate) fn owned<'a>(
        &'a self,
        shown: &'a [Arc<Instance>],
        suspect: impl Fn(&Instance) -> bool,
    ) -> Vec<Owned<'a>> {
        let seen: BTreeSet<&str> = shown.iter().map(|instance| &*instance.id).collect();
        let own = |instance: &'a Arc<Instance>| Owned {
            id: &instance.id,
            content: instance.content.as_ref(),
            seen: seen.contains(&*instance.id),
            pending: self.pending.contains_key(&instance.id),
            uncertain: self
                .get(&instance.id)
                .is_some_and(|pending| pending.state == State::Uncertain),
            suspect: suspect(instance),
        };
        self.outcome(shown).map(own).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::target;

    #[test]
    fn an_endpoint_may_yet_land_if_an_operation_that_is_not_ours_blocks_its_id() {
        let (mut writes, now) = (PendingWrites::default(), Instant::now());
        let [ours, theirs] = [1, 2].map(|host| target(host, true).key());
        writes.send(&"ours".into(), None, String::new(), now, now);
        writes.blocked("ours", [ours].into_iter(), now);
        writes.blocked("theirs", [theirs.clone()].into_iter(), now);
        assert!(writes.given_up().eq([&theirs]));
        writes.clear(&[], now + STUCK);
        assert_eq!(writes.given_up().count(), 0);
    }
}
