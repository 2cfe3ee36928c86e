//! What has gone wrong with one service's writes, and how long each kind of trouble is waited out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::cloudmap::client::REPORT_FAILURE_AFTER;
use crate::cloudmap::{Error, ErrorKind};
use crate::model::EndpointKey;
use crate::model::export::pending::Cleared;
use crate::model::format::instances::diff::Write;
use crate::tasks::{Backoff, jitter};

const RETRY: Backoff = Backoff::from_millis(400, 15_000);
/// While an earlier operation on the same instance is running.
const BUSY_RETRY: Backoff = Backoff::from_millis(200, 8000);
const AFTER_A_REFUSAL: Duration = Duration::from_secs(60);
/// How often one service tries whether a quota has room again.
const QUOTA_RETRY: Duration = Duration::from_secs(20);
/// How often all the services of one namespace together do.
pub const BETWEEN_QUOTA_PROBES: Duration = Duration::from_secs(2);
/// A write that discovery does not show after this long is reported.
const TOO_SLOW: Duration = Duration::from_secs(90);

#[derive(Default)]
pub struct Setbacks {
    /// Failures in a row, and the pause that they earn: for registrations, then deregistrations.
    lanes: [Pause; 2],
    instances: BTreeMap<Arc<str>, Pause>,
    refused: BTreeMap<EndpointKey, (Instant, Error)>,
    quota: Option<Quota>,
    /// The latest failure, and since when writes have failed.
    failure: Option<(Instant, Error)>,
    /// The service has DNS records, which need an address and a port of every instance.
    padding: bool,
    any: bool,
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

impl Setbacks {
    /// Whether a write's fate has ever been in doubt.
    pub fn any(&self) -> bool {
        self.any
    }

    pub fn needs_padding(&self) -> bool {
        self.padding
    }

    pub fn is_paused(&self, lane: usize) -> bool {
        self.lanes[lane].until.is_some()
    }

    pub fn is_probing(&self, lane: usize) -> bool {
        self.lanes[lane].failures > 1
    }

    pub fn blocks(&self, write: &Write) -> bool {
        self.instances
            .get(&write.id)
            .is_some_and(|pause| pause.until.is_some())
    }

    pub fn refused_slots(&self) -> BTreeSet<EndpointKey> {
        self.refused.keys().cloned().collect()
    }

    pub fn room(&self) -> usize {
        self.quota.as_ref().map_or(usize::MAX, |quota| {
            usize::from(quota.closed_until.is_none())
        })
    }

    pub fn next_expiry(&self) -> Option<Instant> {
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
    pub fn review(&mut self, cleared: &Cleared, namespace_full_until: Option<Instant>) {
        let now = Instant::now();
        for pause in self.lanes.iter_mut().chain(self.instances.values_mut()) {
            pause.until.take_if(|until| *until <= now);
        }
        self.refused.retain(|_, (until, _)| *until > now);
        if let Some(quota) = self
            .quota
            .as_mut()
            .filter(|quota| quota.closed_until.is_some_and(|until| until <= now))
        {
            quota.closed_until = namespace_full_until
                .filter(|until| *until > now)
                .map(|_| now + jitter(QUOTA_RETRY));
        }
        self.any |= cleared.expired > 0;
        if !cleared.confirmed.is_empty() && self.lanes.iter().all(|lane| lane.failures == 0) {
            self.failure = None;
        }
    }

    /// Returns whether this ends a shortage of quota.
    pub fn accepted(&mut self, lane: usize, write: &Write) -> bool {
        self.lanes[lane].failures = 0;
        self.instances.remove(&write.id);
        self.quota
            .take_if(|quota| write.adds && quota.closed_until.is_none())
            .is_some()
    }

    /// The service or its namespace could not be had.
    pub fn pause_all(&mut self, error: Error) {
        self.lanes.iter_mut().for_each(|lane| lane.lengthen(RETRY));
        self.note(error);
    }

    /// `write` is absent if it was accepted, and its operation failed.
    pub fn record(&mut self, lane: usize, write: Option<&Write>, error: Error) {
        let now = Instant::now();
        self.any |= error.uncertain || write.is_none();
        let record = write.and_then(|write| write.record.as_ref());
        let lacks_dns_fields = record.is_some_and(|record| {
            record
                .target
                .as_ref()
                .is_none_or(|target| target.binding.is_none())
        });
        match (error.kind, write) {
            // The budget has slowed down already.
            (ErrorKind::Throttled, Some(_)) => {}
            (ErrorKind::Quota, Some(write)) if write.adds => {
                // A change to an instance that is not there yet is planned whatever the room.
                let pause = self.instances.entry(write.id.clone()).or_default();
                pause.lengthen(RETRY);
                self.quota = Some(Quota {
                    error,
                    closed_until: Some(now + jitter(QUOTA_RETRY)),
                });
            }
            (ErrorKind::Invalid, _) if lacks_dns_fields && !self.padding => self.padding = true,
            // One record that cannot be registered must not keep the others, or a placeholder, from it.
            (ErrorKind::Invalid, Some(write)) => {
                self.instances
                    .entry(write.id.clone())
                    .or_default()
                    .lengthen(RETRY);
                self.refused.insert(
                    record.and_then(|record| record.key()),
                    (now + AFTER_A_REFUSAL, error),
                );
            }
            (_, Some(write))
                if error.kind == ErrorKind::Conflict || error.code == "InstanceNotFound" =>
            {
                let backoff = if error.kind == ErrorKind::Conflict {
                    BUSY_RETRY
                } else {
                    Backoff::from_millis(2000, 15_000)
                };
                self.instances
                    .entry(write.id.clone())
                    .or_default()
                    .lengthen(backoff);
            }
            _ => {
                self.lanes[lane].lengthen(RETRY);
                self.note(error);
            }
        }
    }

    fn note(&mut self, error: Error) {
        self.failure = Some((
            self.failure
                .take()
                .map_or_else(Instant::now, |(since, _)| since),
            error,
        ));
    }

    /// What the export's owner should be told.
    pub fn failure(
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
                "The Cloud Map quota \"Instances per service\" (1000, fixed) is used up, so some endpoints are not exported. \
                 Each address takes one instance for each port: export fewer ports, or split the Service"
                    .into(),
            ),
            _ => oldest_write.filter(|sent| Instant::from_std(*sent).elapsed() >= TOO_SLOW).map(|_| {
                "Cloud Map has accepted a write but does not show it. Check AWS's status; the controller keeps trying".into()
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloudmap::Operation;
    use crate::model::Priority;

    #[tokio::test(start_paused = true)]
    async fn a_write_that_the_quota_refuses_is_not_repeated_at_once() {
        let write = Write {
            priority: Priority::Urgent,
            id: "unseen".into(),
            record: None,
            adds: true,
        };
        let full = Error::answered(Operation::RegisterInstance, "ResourceLimitExceeded", "");
        let mut setbacks = Setbacks::default();
        setbacks.record(0, Some(&write), full);
        assert!(setbacks.blocks(&write));
        tokio::time::sleep_until(setbacks.next_expiry().unwrap()).await;
        setbacks.review(&Cleared::default(), None);
        assert!(!setbacks.blocks(&write));
        assert_eq!(setbacks.room(), 0);
    }
}
