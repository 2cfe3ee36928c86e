//! A reconciler's work queue: coalescing, lanes, retries, logs and metrics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{Instrument, debug, info_span, warn};

use crate::cluster::Failure;
use crate::model::ServiceKey;
use crate::tasks::{Backoff, Queue, pause_after_pass};
use crate::telemetry::Metrics;
use crate::telemetry::logs::WarningLimit;

/// Changes to services that carry traffic never wait behind new services, nor behind failing ones.
const LIVE: usize = 0;
const NEW: usize = 1;
const FAILING: usize = 2;
const WORKERS: usize = 16;

/// Long enough for the events of one change to arrive together.
const COALESCE: Duration = Duration::from_millis(10);
const CONFLICT_RETRY: Backoff = Backoff::from_millis(100, 30_000);
const RETRY: Backoff = Backoff::from_millis(1400, 30_000);
/// This many conflicts in a row count as an error.
const MAX_CONFLICTS: u32 = 6;

pub(crate) struct WorkQueue {
    name: &'static str,
    queue: Arc<Queue<ServiceKey, 3>>,
    metrics: Arc<Metrics>,
    failures: Mutex<BTreeMap<ServiceKey, (u32, Failure)>>,
    /// An outage fails every service alike, so it is logged for one.
    outage_warnings: Mutex<WarningLimit>,
    gauges_outdated: AtomicBool,
}

impl WorkQueue {
    pub(crate) fn new(name: &'static str, metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self {
            name,
            queue: Queue::new(),
            metrics,
            failures: Mutex::default(),
            outage_warnings: Mutex::default(),
            gauges_outdated: AtomicBool::new(true),
        })
    }

    pub(crate) fn request(&self, key: &ServiceKey, live: bool) {
        let (lane, delay) = match self.failures.lock().get(key) {
            Some((_, Failure::Rejected(_) | Failure::Unavailable(_))) => (FAILING, RETRY.after(1)),
            _ if live => (LIVE, COALESCE),
            _ => (NEW, COALESCE),
        };
        self.queue.schedule(key, lane, Instant::now() + delay);
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.queue.is_idle()
    }

    /// The services whose last reconcile was refused.
    pub(crate) fn rejected(&self) -> Vec<ServiceKey> {
        let failures = self.failures.lock();
        let rejected = failures
            .iter()
            .filter(|(_, (_, why))| matches!(why, Failure::Rejected(_)));
        rejected.map(|(key, _)| key.clone()).collect()
    }

    /// Runs until dropped. `reconcile` returns when to requeue. `update_gauges` returns how many
    /// objects it went through, and is not called at rest.
    pub(crate) async fn run<Reconcile>(
        self: &Arc<Self>,
        reconcile: impl Fn(ServiceKey) -> Reconcile,
        mut update_gauges: impl FnMut() -> usize,
    ) where
        Reconcile: Future<Output = Result<Option<Duration>, Failure>> + Send + 'static,
    {
        let lane = |lane| {
            self.queue.serve(
                lane,
                WORKERS,
                || std::future::ready(()),
                |job, ()| {
                    let (work, reconcile) = (self.clone(), reconcile(job.key.clone()));
                    let span = info_span!("reconcile", controller = self.name, service = %job.key);
                    async move {
                        let started = Instant::now();
                        let outcome = reconcile.await;
                        work.finish(&job.key, outcome, started.elapsed());
                        drop(job);
                    }
                    .instrument(span)
                },
            )
        };
        let gauges = async {
            loop {
                let depth = self.metrics.queue_depth.with_label_values(&[self.name]);
                depth.set(self.queue.depth() as i64);
                let is_outdated = self.gauges_outdated.swap(false, Ordering::Relaxed);
                let counted = if is_outdated { update_gauges() } else { 0 };
                tokio::time::sleep(pause_after_pass(counted)).await;
            }
        };
        tokio::join!(biased; lane(LIVE), lane(NEW), lane(FAILING), gauges);
    }

    fn finish(&self, key: &ServiceKey, outcome: Result<Option<Duration>, Failure>, took: Duration) {
        self.gauges_outdated.store(true, Ordering::Relaxed);
        let durations = &self.metrics.reconcile_duration_seconds;
        durations
            .with_label_values(&[self.name])
            .observe(took.as_secs_f64());
        let earlier = self.failures.lock().remove(key);
        let failure = match outcome {
            Ok(None) => return,
            Ok(Some(delay)) => return self.queue.schedule(key, NEW, Instant::now() + delay),
            Err(failure) => failure,
        };
        let count = earlier
            .as_ref()
            .map_or(0, |(count, _)| *count)
            .saturating_add(1);
        let (is_new, backoff) = match &failure {
            Failure::Outdated(_) => (count == MAX_CONFLICTS, CONFLICT_RETRY),
            Failure::Rejected(_) => (!matches!(earlier, Some((_, Failure::Rejected(_)))), RETRY),
            Failure::Unavailable(_) => (self.outage_warnings.lock().take_turn(), RETRY),
        };
        if is_new {
            warn!(service = %key, error = %failure, "the {} of {key} failed, and will be tried again", self.name);
        } else {
            debug!(service = %key, error = %failure, "the {} failed", self.name);
        }
        if count >= MAX_CONFLICTS || !matches!(failure, Failure::Outdated(_)) {
            self.metrics
                .reconcile_errors_total
                .with_label_values(&[self.name])
                .inc();
        }
        self.failures.lock().insert(key.clone(), (count, failure));
        self.queue
            .schedule(key, FAILING, Instant::now() + backoff.after(count));
    }
}
