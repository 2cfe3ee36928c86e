//! The loop around a reconciler: coalescing, lanes, retries, logs and metrics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{debug, warn};

use super::Failure;
use crate::model::ServiceKey;
use crate::tasks::{Backoff, Queue};
use crate::telemetry::Metrics;

/// Changes to services that carry traffic never wait behind new services, nor behind failing ones.
const LIVE: usize = 0;
const NEW: usize = 1;
const FAILING: usize = 2;
const WORKERS: usize = 16;

/// Long enough for the events of one change to arrive together.
const COALESCE: Duration = Duration::from_millis(10);
const CATCH_UP: Backoff = Backoff::from_millis(100, 30_000);
const RETRY: Backoff = Backoff::from_millis(1400, 30_000);
/// A run of races this long is no race.
const RACES: u32 = 6;
/// An outage fails every service alike, so it is told for one.
const RETELL_OUTAGE: Duration = Duration::from_secs(60);

pub struct Work {
    name: &'static str,
    queue: Arc<Queue<ServiceKey, 3>>,
    metrics: Arc<Metrics>,
    failures: Mutex<BTreeMap<ServiceKey, (u32, Failure)>>,
    outage_told: Mutex<Option<Instant>>,
    worked: AtomicBool,
}

impl Work {
    pub fn new(name: &'static str, metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self {
            name,
            queue: Queue::new(),
            metrics,
            failures: Mutex::default(),
            outage_told: Mutex::default(),
            worked: AtomicBool::new(true),
        })
    }

    pub fn request(&self, key: &ServiceKey, live: bool) {
        let (lane, delay) = match self.failures.lock().get(key) {
            Some((_, Failure::Rejected(_) | Failure::Unavailable(_))) => (FAILING, RETRY.after(1)),
            _ if live => (LIVE, COALESCE),
            _ => (NEW, COALESCE),
        };
        self.queue.schedule(key, lane, Instant::now() + delay);
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_idle()
    }

    /// The services whose last reconcile was refused.
    pub fn rejected(&self) -> Vec<ServiceKey> {
        let failures = self.failures.lock();
        let rejected = failures
            .iter()
            .filter(|(_, (_, why))| matches!(why, Failure::Rejected(_)));
        rejected.map(|(key, _)| key.clone()).collect()
    }

    /// Runs until dropped. `reconcile` returns when to look again unasked. `count` sets the gauges,
    /// and is spared at rest.
    pub async fn run<Reconcile>(
        self: &Arc<Self>,
        reconcile: impl Fn(ServiceKey) -> Reconcile,
        mut count: impl FnMut(),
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
                    async move {
                        let started = Instant::now();
                        let outcome = reconcile.await;
                        work.finish(&job.key, outcome, started.elapsed());
                        drop(job);
                    }
                },
            )
        };
        let gauges = async {
            loop {
                let depth = self.metrics.queue_depth.with_label_values(&[self.name]);
                depth.set(self.queue.depth() as i64);
                if self.worked.swap(false, Ordering::Relaxed) {
                    count();
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::join!(biased; lane(LIVE), lane(NEW), lane(FAILING), gauges);
    }

    fn finish(&self, key: &ServiceKey, outcome: Result<Option<Duration>, Failure>, took: Duration) {
        self.worked.store(true, Ordering::Relaxed);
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
        let (is_news, backoff) = match &failure {
            Failure::Outdated(_) => (count == RACES, CATCH_UP),
            Failure::Rejected(_) => (!matches!(earlier, Some((_, Failure::Rejected(_)))), RETRY),
            Failure::Unavailable(_) => {
                let mut told = self.outage_told.lock();
                told.take_if(|at| at.elapsed() > RETELL_OUTAGE);
                let is_news = told.is_none();
                told.get_or_insert_with(Instant::now);
                (is_news, RETRY)
            }
        };
        if is_news {
            warn!(service = %key, error = %failure, "the {} of {key} failed, and will be tried again", self.name);
        } else {
            debug!(service = %key, error = %failure, "the {} failed", self.name);
        }
        if count >= RACES || !matches!(failure, Failure::Outdated(_)) {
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
