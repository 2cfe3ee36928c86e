//! How one service's writes have failed, and when each may be tried again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::cloudmap::access::Access;
use crate::cloudmap::client::{Error, ErrorKind, Operation, REPORT_FAILURE_AFTER};
use crate::model::EndpointKey;
use crate::model::export::Progress;
use crate::model::export::pending::Cleared;
use crate::model::format::{Content, Write};
use crate::tasks::{Backoff, jitter};

const RETRY: Backoff = Backoff::from_millis(400, 15_000);
/// While an earlier operation on the same instance is running.
const BUSY_RETRY: Backoff = Backoff::from_millis(200, 8000);
const AFTER_A_REFUSAL: Duration = Duration::from_secs(60);
/// How often one service tries whether a quota has room again.
const QUOTA_RETRY: Duration = Duration::from_secs(20);
/// A write that discovery does not show after this long is reported.
const TOO_SLOW: Duration = Duration::from_secs(90);

/// The progress of writes that have waited since then. In an outage most only wait their
/// turn, and have no error of their own.
pub(crate) fn underway(access: &Access, since: Instant) -> Progress {
    let outage = |operation| access.gateway.lasting_outage(operation);
    let writes = [Operation::RegisterInstance, Operation::DeregisterInstance];
    // A denial may be about another service.
    let error = (writes.into_iter().filter_map(outage)).find(|error| !error.is_permission_denied());
    match error.filter(|_| since.elapsed() >= REPORT_FAILURE_AFTER) {
        Some(error) => Progress::Failed(error.to_string()),
        None => Progress::Underway,
    }
}

/// Registrations and deregistrations have separate rate limits, so neither waits for the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Register,
    Deregister,
}

impl Lane {
    pub(crate) const BOTH: [Self; 2] = [Self::Register, Self::Deregister];

    pub(crate) fn of(write: &Write) -> Self {
        match write.content {
            Some(_) => Self::Register,
            None => Self::Deregister,
        }
    }

    pub(crate) fn operation(self) -> Operation {
        match self {
            Self::Register => Operation::RegisterInstance,
            Self::Deregister => Operation::DeregisterInstance,
        }
    }
}

#[derive(Default)]
pub(crate) struct RetryState {
    /// Failures in a row, and the pause that they earn: for each lane.
    lanes: [Pause; 2],
    instances: BTreeMap<Arc<str>, Pause>,
    refused: BTreeMap<EndpointKey, (Instant, Error)>,
    quota: Option<Quota>,
    /// The latest failure, and since when writes have failed.
    failure: Option<(Instant, Error)>,
    /// Why the last `GetOperation` failed.
    poll_error: Option<Error>,
    had_uncertain_write: bool,
}

#[derive(Default)]
struct Pause {
    failures: u32,
    until: Option<Instant>,
}

impl Pause {
    /// Calls that were under way together and fail together count once.
    fn lengthen(&mut self, backoff: Backoff) {
        if self.until.is_none() {
            self.failures += 1;
            self.until = Some(Instant::now() + backoff.after(self.failures));
        }
    }
}

struct Quota {
    error: Error,
    /// `None` while one new instance may be tried.
    closed_until: Option<Instant>,
}

impl RetryState {
    /// Whether any write may or may not have been applied.
    pub(crate) fn had_uncertain_write(&self) -> bool {
        self.had_uncertain_write
    }

    pub(crate) fn is_paused(&self, lane: Lane) -> bool {
        self.lanes[lane as usize].until.is_some()
    }

    pub(crate) fn is_probing(&self, lane: Lane) -> bool {
        self.lanes[lane as usize].failures > 1
    }

    pub(crate) fn blocks(&self, id: &str) -> bool {
        self.instances
            .get(id)
            .is_some_and(|pause| pause.until.is_some())
    }

    pub(crate) fn refused_keys(&self) -> BTreeSet<EndpointKey> {
        self.refused.keys().cloned().collect()
    }

    pub(crate) fn room(&self) -> usize {
        self.quota.as_ref().map_or(usize::MAX, |quota| {
            usize::from(quota.closed_until.is_none())
        })
    }

    pub(crate) fn next_expiry(&self) -> Option<Instant> {
        let pauses = self
            .lanes
            .iter()
            .chain(self.instances.values())
            .filter_map(|pause| pause.until);
        let refusals = self.refused.values().map(|(until, _)| *until);
        pauses
            .chain(refusals)
            .chain(self.quota.as_ref().and_then(|quota| quota.closed_until))
            .min()
    }

    /// Ends the waits that are over. `namespace_full_until` is another service's latest finding.
    pub(crate) fn expire(&mut self, cleared: &Cleared, namespace_full_until: Option<Instant>) {
        let now = Instant::now();
        for pause in self.lanes.iter_mut().chain(self.instances.values_mut()) {
            pause.until.take_if(|until| *until <= now);
        }
        self.refused.retain(|_, (until, _)| *until > now);
        if let Some(Quota { closed_until, .. }) = &mut self.quota {
            if closed_until.is_some_and(|until| until <= now) {
                let is_full = namespace_full_until.is_some_and(|until| until > now);
                *closed_until = is_full.then(|| now + jitter(QUOTA_RETRY));
            }
            closed_until.take_if(|_| cleared.freed > 0);
        }
        self.had_uncertain_write |= cleared.expired > 0;
        if !cleared.confirmed.is_empty() && self.lanes.iter().all(|lane| lane.failures == 0) {
            self.failure = None;
        }
    }

    /// Returns whether this ends a shortage of quota.
    pub(crate) fn accepted(&mut self, write: &Write) -> bool {
        let lane = Lane::of(write);
        self.lanes[lane as usize].failures = 0;
        self.instances.remove(&write.id);
        self.quota
            .take_if(|quota| write.adds && quota.closed_until.is_none())
            .is_some()
    }

    /// The service or its namespace could not be found or created.
    pub(crate) fn pause_all(&mut self, error: Error) {
        self.lanes.iter_mut().for_each(|lane| lane.lengthen(RETRY));
        self.record_failure(error);
    }

    /// `write` is absent if it was accepted, and its operation failed.
    pub(crate) fn record_error(&mut self, lane: Lane, write: Option<&Write>, error: Error) {
        let now = Instant::now();
        self.had_uncertain_write |= error.uncertain || write.is_none();
        match (error.kind, write) {
            // The budget has slowed down already.
            (ErrorKind::Throttled, Some(_)) => {}
            (ErrorKind::Quota, Some(write)) if write.adds => {
                // A change to an instance that is not there yet is planned whatever the room.
                self.pause_instance(write, RETRY);
                self.quota = Some(Quota {
                    error,
                    closed_until: Some(now + jitter(QUOTA_RETRY)),
                });
            }
            // One instance that Cloud Map refuses must not hold up the others.
            (ErrorKind::Invalid, Some(write)) => {
                self.pause_instance(write, RETRY);
                let key = write.content.as_ref().and_then(Content::key);
                self.refused.insert(key, (now + AFTER_A_REFUSAL, error));
            }
            (ErrorKind::Conflict, Some(write)) => self.pause_instance(write, BUSY_RETRY),
            (_, Some(write)) if error.code == "InstanceNotFound" => {
                self.pause_instance(write, Backoff::from_millis(2000, 15_000))
            }
            _ => {
                self.lanes[lane as usize].lengthen(RETRY);
                self.record_failure(error);
            }
        }
    }

    fn pause_instance(&mut self, write: &Write, backoff: Backoff) {
        let pause = self.instances.entry(write.id.clone()).or_default();
        pause.lengthen(backoff);
    }

    fn record_failure(&mut self, error: Error) {
        let since = self.failure.take().map(|(since, _)| since);
        self.failure = Some((since.unwrap_or_else(Instant::now), error));
    }

    /// An operation that Cloud Map no longer knows is no failure.
    pub(crate) fn record_poll(&mut self, error: Option<&Error>) {
        self.poll_error = error.filter(|error| error.is_outage()).cloned();
    }

    /// What the export's owner should be told.
    pub(crate) fn failure(
        &self,
        unplaced: usize,
        oldest_write: Option<std::time::Instant>,
    ) -> Option<String> {
        let lasting = self.failure.as_ref().filter(|(since, error)| {
            !error.is_transient() || since.elapsed() >= REPORT_FAILURE_AFTER
        });
        let refusal = self.refused.values().next();
        if let Some((_, error)) = lasting.or(refusal) {
            return Some(error.to_string());
        }
        match &self.quota {
            Some(quota) if unplaced > 0 || quota.closed_until.is_none() => Some(quota.error.to_string()),
            None if unplaced > 0 => Some(
                "The Cloud Map quota \"Instances per service\" (1000, fixed) is used up, so some endpoints are not registered. \
                 Each address takes one instance for each port: use --cloud-map-format=packed, export fewer ports, \
                 or split the Service"
                    .into(),
            ),
            _ => oldest_write.filter(|sent| Instant::from_std(*sent).elapsed() >= TOO_SLOW).map(|_| {
                match &self.poll_error {
                    Some(error) => format!("Cloud Map has accepted a write but does not show it, and its operation cannot be checked. {error}"),
                    None => "Cloud Map has accepted a write but does not show it. Check AWS's status; the controller keeps trying".into(),
                }
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Priority;

    #[tokio::test(start_paused = true)]
    async fn a_write_that_the_quota_refuses_is_not_repeated_at_once() {
        let write = Write {
            priority: Priority::Urgent,
            id: "unseen".into(),
            content: None,
            adds: true,
        };
        let full = Error::answered(Operation::RegisterInstance, "ResourceLimitExceeded", "");
        let mut retries = RetryState::default();
        retries.record_error(Lane::Register, Some(&write), full);
        assert!(retries.blocks(&write.id));
        tokio::time::sleep_until(retries.next_expiry().unwrap()).await;
        retries.expire(&Cleared::default(), None);
        assert!(!retries.blocks(&write.id));
        assert_eq!(retries.room(), 0);
    }
}
