//! Carries out the directory's reads, and takes in their answers and failures.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::Instant;
use tracing::warn;

use super::{Directory, Failing, PRIORITIES, patience};
use crate::cloudmap::access::Discovered;
use crate::cloudmap::client::Permit;
use crate::cloudmap::{Error, ErrorKind, Operation};
use crate::model::format::attributes::Flaw;
use crate::model::format::instances::settle::{Circumstances, FeedTrust};
use crate::model::format::snapshot::Snapshot;
use crate::model::{MAX_LAG, Priority, ServiceKey, Source};
use crate::tasks::{Backoff, Job};

/// Reads under way at once, for each priority.
const READERS: usize = 48;
const RETRY: Backoff = Backoff::from_millis(500, 10_000);

impl Directory {
    pub async fn run(self: &Arc<Self>) {
        self.access.namespaces.first_listed().await;
        let _ = self.open.subscribe().wait_for(|open| *open).await;
        let lanes = PRIORITIES.map(|priority| {
            let admit = move || {
                self.access
                    .gateway
                    .admit(Operation::DiscoverInstances, priority)
            };
            self.reads
                .serve(priority as usize, READERS, admit, move |job, permit| {
                    self.clone().read(job, permit, priority)
                })
        });
        futures::future::join_all(lanes).await;
    }

    async fn read(
        self: Arc<Self>,
        job: Job<ServiceKey, { PRIORITIES.len() }>,
        permit: Permit,
        priority: Priority,
    ) {
        let (key, began) = (&job.key, Instant::now());
        self.state.lock().track(key).last_attempt = Some(began);
        let notable = match self
            .access
            .discover_once(&self.access.layout.locate(key), permit)
            .await
        {
            Ok(discovered) => self.take_in(key, &discovered, began),
            Err(error) => self.fail(key, error, priority),
        };
        if notable {
            self.notify(key);
        }
    }

    fn fail(&self, key: &ServiceKey, error: Error, priority: Priority) -> bool {
        let (now, wanted) = (Instant::now(), (self.settings.interest)(key));
        let mut state = self.state.lock();
        let tracked = state.track(key);
        let (since, count) = tracked
            .failing
            .take()
            .map_or((now, 1), |failing| (failing.since, failing.count + 1));
        if error.kind == ErrorKind::Invalid {
            if count == 1 {
                warn!(service = %key, "{error}");
            }
            // One of two namesakes may be gone by now.
            self.access.namespaces.refresh();
        }
        if wanted || error.is_transient() || tracked.writer.is_some() {
            let priority = if count > 3 {
                Priority::Background
            } else {
                priority
            };
            self.read_at(key, priority, now + RETRY.after(count));
        }
        tracked.failing = Some(Box::new(Failing {
            since,
            count,
            error,
        }));
        count == 1
    }

    fn take_in(&self, key: &ServiceKey, discovered: &Discovered, began: Instant) -> bool {
        let (now, identity, own) = (
            Instant::now(),
            &self.settings.identity,
            self.settings.own_source(),
        );
        let snapshot = Snapshot::decode(
            &discovered.instances,
            discovered.revision,
            &identity.clusterset,
            own.as_ref().map(|_| identity),
        );
        let state = &mut *self.state.lock();
        let wary = state.is_wary();
        state.first_success.get_or_insert(now);
        let Some(tracked) = state.services.get_mut(key) else {
            return false;
        };

        let voice = |source: &Source| {
            if Some(source) == own.as_ref() {
                FeedTrust::Own
            } else {
                state.peers.voice(source, now.into_std())
            }
        };
        let nothing = BTreeSet::new();
        let removing = tracked
            .writer
            .as_ref()
            .map_or(&nothing, |writer| &writer.removing);
        let outcome = tracked.settled.take_in(
            &snapshot,
            &Circumstances {
                began: began.into_std(),
                now: now.into_std(),
                wary,
                voice: &voice,
                removing,
            },
        );
        let first_read = tracked.read.map_or(began, |(first, _)| first);
        if began - first_read >= MAX_LAG {
            tracked.settled.tidy();
        }
        if outcome.out_of_order {
            state.out_of_order = Some(now);
        }
        if let Some(since) = outcome.unsettled_since {
            let age = now.into_std().duration_since(since);
            self.read_at(
                key,
                if age < MAX_LAG {
                    Priority::Change
                } else {
                    Priority::Background
                },
                now + patience(age),
            );
            if discovered.namespace_missing {
                self.access.namespaces.refresh();
            }
        }

        tracked.read = Some((first_read, began));
        tracked.recheck.take_if(|due| *due <= began);
        tracked.total = snapshot.total;
        tracked.empty_since = (snapshot.total == 0).then(|| tracked.empty_since.unwrap_or(now));
        tracked.namespace_missing = discovered.namespace_missing;
        self.report_skipped(key.as_str(), &mut tracked.skipped, snapshot.skipped);
        let recovered = tracked.failing.take().is_some();
        if let Some(writer) = &tracked.writer {
            writer.wake.notify_one();
        }
        self.show(key, tracked, &state.peers) || outcome.changed || recovered
    }

    /// Counts and logs each skipped record once, for as long as it stays.
    pub fn report_skipped(
        &self,
        service: &str,
        reported: &mut Vec<(String, Flaw)>,
        mut skipped: Vec<(String, Flaw)>,
    ) {
        skipped.sort();
        for (id, flaw) in skipped
            .iter()
            .filter(|record| reported.binary_search(record).is_err())
        {
            self.access
                .gateway
                .metrics()
                .skipped_records_total
                .with_label_values(&[flaw.as_str()])
                .inc();
            let what = match flaw {
                Flaw::Spec => {
                    "a record's MCS_SPEC is damaged or of a later format, so only its plain attributes count"
                }
                _ => "skipped a Cloud Map record that is not valid. Correct or deregister it",
            };
            warn!(service, instance = id, reason = flaw.as_str(), "{what}");
        }
        *reported = skipped;
    }
}
