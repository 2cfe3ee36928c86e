//! The one way to Cloud Map: it charges the budget, calls, counts, and tells of outages.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info, warn};

use super::budget::{Budget, Feedback, Permit};
use super::error::{Error, ErrorKind};
use super::operation::{Operation, RateOverride};
use super::wire::{Call, Request, Response, Transport};
use crate::model::Priority;
use crate::tasks::{Backoff, Fence};
use crate::telemetry::Metrics;

const RETRY: Backoff = Backoff::from_millis(300, 5000);
const ATTEMPTS_WHEN_THROTTLED: u32 = 8;
const ATTEMPTS_WHEN_UNAVAILABLE: u32 = 3;
/// Failures that pass sooner are not worth a word in a condition.
pub const REPORT_FAILURE_AFTER: Duration = Duration::from_secs(5);
const QUIET_BETWEEN_WARNINGS: Duration = Duration::from_secs(120);

#[derive(Clone, Debug)]
pub struct Limits {
    pub qps: f64,
    pub rates: Vec<RateOverride>,
    pub timeout: Duration,
}

pub struct Gateway {
    transport: Arc<dyn Transport>,
    budget: Budget,
    timeout: Duration,
    fence: Fence,
    metrics: Arc<Metrics>,
    health: Mutex<BTreeMap<Operation, Health>>,
}

#[derive(Default)]
struct Health {
    /// Since when nothing has succeeded, and the latest error.
    failing: Option<(Instant, Error)>,
    warned: Option<Instant>,
    owes_good_news: bool,
}

/// Counts an attempt when it ends, also if it is cancelled: Cloud Map has seen it all the same.
struct Tally<'a> {
    metrics: &'a Metrics,
    operation: Operation,
    sent: Instant,
    outcome: &'static str,
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        let name = self.operation.name();
        self.metrics
            .cloud_map_requests_total
            .with_label_values(&[name, self.outcome])
            .inc();
        let duration = self.sent.elapsed().as_secs_f64();
        self.metrics
            .cloud_map_request_duration_seconds
            .with_label_values(&[name])
            .observe(duration);
    }
}

impl Gateway {
    pub fn new(
        transport: Arc<dyn Transport>,
        limits: &Limits,
        fence: Fence,
        metrics: Arc<Metrics>,
    ) -> Self {
        let budget = Budget::new(limits.qps, &limits.rates);
        Self {
            transport,
            budget,
            timeout: limits.timeout,
            fence,
            metrics,
            health: Mutex::default(),
        }
    }

    /// Waits for a token. Choose what to send afterwards: much can change meanwhile.
    pub async fn admit(&self, operation: Operation, priority: Priority) -> Permit {
        let asked = Instant::now();
        let permit = self.budget.acquire(operation, priority).await;
        let waits = self
            .metrics
            .cloud_map_budget_wait_seconds
            .with_label_values(&[operation.name()]);
        waits.observe(asked.elapsed().as_secs_f64());
        permit
    }

    /// Makes one attempt.
    pub async fn attempt<C: Call>(&self, permit: Permit, call: &C) -> Result<C::Output, Error> {
        let request = call.request();
        let response = self.send(permit, request).await?;
        C::output(response).ok_or_else(|| Error::incomplete(request.operation(), "output"))
    }

    async fn send(&self, permit: Permit, request: Request<'_>) -> Result<Response, Error> {
        let operation = request.operation();
        debug_assert_eq!(operation, permit.operation);
        self.fence.pass().await;
        permit.spend();
        let mut tally = Tally {
            metrics: &self.metrics,
            operation,
            sent: Instant::now(),
            outcome: ErrorKind::Timeout.as_str(),
        };
        let result = timeout(self.timeout, self.transport.send(request))
            .await
            .unwrap_or_else(|_| Err(Error::unanswered(operation, ErrorKind::Timeout, "")));
        tally.outcome = result
            .as_ref()
            .map_or_else(|error| error.kind.as_str(), |_| "success");
        debug!(%operation, subject = ?request.subject(), outcome = tally.outcome, "called Cloud Map");

        let error = result.as_ref().err();
        let feedback = match error {
            Some(error) if error.kind == ErrorKind::Throttled => Feedback::Throttled,
            Some(error) if error.is_outage() => Feedback::Failed {
                subject: request.subject(),
            },
            _ => Feedback::Answered,
        };
        self.note(
            operation,
            error.filter(|_| !matches!(feedback, Feedback::Answered)),
        );
        self.budget.report(operation, tally.sent, feedback);
        result
    }

    /// Attempts a call a few times. A repeated write keeps its token.
    pub async fn call<C: Call>(&self, priority: Priority, call: &C) -> Result<C::Output, Error> {
        let mut attempts = 0;
        loop {
            let result = self
                .attempt(self.admit(call.request().operation(), priority).await, call)
                .await;
            attempts += 1;
            match result.as_ref().map_err(|error| error.kind) {
                Err(ErrorKind::Throttled) if attempts < ATTEMPTS_WHEN_THROTTLED => {}
                Err(ErrorKind::Unavailable | ErrorKind::Timeout)
                    if attempts < ATTEMPTS_WHEN_UNAVAILABLE => {}
                _ => return result,
            }
            sleep(RETRY.after(attempts)).await;
        }
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub fn rate(&self, operation: Operation) -> f64 {
        self.budget.rate(operation)
    }

    /// The error of an operation that has done nothing but fail for a while.
    pub fn lasting_outage(&self, operation: Operation) -> Option<Error> {
        let health = self.health.lock();
        let (since, error) = health.get(&operation)?.failing.as_ref()?;
        (since.elapsed() >= REPORT_FAILURE_AFTER && error.is_outage()).then(|| error.clone())
    }

    fn note(&self, operation: Operation, error: Option<&Error>) {
        let (now, mut all) = (Instant::now(), self.health.lock());
        let health = all.entry(operation).or_default();
        let Some(error) = error else {
            health.failing = None;
            if std::mem::take(&mut health.owes_good_news) {
                info!(%operation, "Cloud Map answers again");
            }
            return;
        };
        health.failing = Some((
            health.failing.take().map_or(now, |(since, _)| since),
            error.clone(),
        ));
        if health
            .warned
            .is_none_or(|warned| now - warned >= QUIET_BETWEEN_WARNINGS)
        {
            (health.warned, health.owes_good_news) = (Some(now), error.is_outage());
            warn!(%operation, outcome = error.kind.as_str(), "{error}");
        }
    }
}
