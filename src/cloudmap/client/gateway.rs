//! Every call to Cloud Map passes here, for the rate budget, the timeout and the metrics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tracing::debug;

use super::budget::{Budget, Permit};
use super::error::{Error, ErrorKind};
use super::health::Health;
use super::limit::Feedback;
use super::operation::{Operation, RateOverride};
use super::wire::{Call, Request, Response, Transport};
use crate::model::Priority;
use crate::tasks::{Backoff, Fence};
use crate::telemetry::Metrics;

const RETRY: Backoff = Backoff::from_millis(300, 5000);
const ATTEMPTS_WHEN_THROTTLED: u32 = 8;
const ATTEMPTS_WHEN_UNAVAILABLE: u32 = 3;

#[derive(Clone, Debug)]
pub struct Limits {
    pub qps: f64,
    pub rates: Vec<RateOverride>,
    pub timeout: Duration,
}

pub struct Gateway {
    transport: Arc<dyn Transport>,
    budget: Arc<Budget>,
    timeout: Duration,
    fence: Fence,
    metrics: Arc<Metrics>,
    health: Mutex<BTreeMap<Operation, Health>>,
}

/// Counts an attempt when it ends, also if it is cancelled: Cloud Map has seen it all the same.
struct AttemptMetrics<'a> {
    metrics: &'a Metrics,
    operation: Operation,
    sent: Instant,
    outcome: &'static str,
}

impl Drop for AttemptMetrics<'_> {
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
        let budget = Arc::new(Budget::new(limits.qps, &limits.rates));
        Self {
            transport,
            budget,
            timeout: limits.timeout,
            fence,
            metrics,
            health: Mutex::default(),
        }
    }

    /// Another under the same budget.
    pub(crate) fn beside(&self, metrics: Arc<Metrics>) -> Self {
        Self {
            transport: self.transport.clone(),
            budget: self.budget.clone(),
            timeout: self.timeout,
            fence: self.fence.clone(),
            metrics,
            health: Mutex::default(),
        }
    }

    /// The same, behind another fence.
    pub(crate) fn behind(&self, fence: Fence) -> Self {
        Self {
            fence,
            ..self.beside(self.metrics.clone())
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
        self.fence.pass().await;
        let (admitted, priority) = permit.spend();
        assert_eq!(operation, admitted);
        let mut attempt = AttemptMetrics {
            metrics: &self.metrics,
            operation,
            sent: Instant::now(),
            outcome: ErrorKind::Timeout.as_str(),
        };
        let result = timeout(self.timeout, self.transport.send(request))
            .await
            .unwrap_or_else(|_| {
                let timed_out = || Error::unanswered(operation, ErrorKind::Timeout, "");
                Err(self
                    .transport
                    .explain_timeout(operation)
                    .unwrap_or_else(timed_out))
            })
            .and_then(|response| request.check_paging(&response).map(|()| response));
        attempt.outcome = result
            .as_ref()
            .map_or_else(|error| error.kind.as_str(), |_| "success");
        debug!(%operation, subject = ?request.subject(), outcome = attempt.outcome, "called Cloud Map");

        self.record(request, priority, attempt.sent, &result);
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

    pub fn rate(&self, operation: Operation, priority: Priority) -> f64 {
        self.budget.rate(operation, priority)
    }

    /// The latest error, if no call of the operation has succeeded since.
    pub fn latest_failure(&self, operation: Operation) -> Option<Error> {
        self.health.lock().get(&operation)?.latest_failure()
    }

    /// The latest error, if every call of the operation has failed for some seconds.
    pub fn lasting_outage(&self, operation: Operation) -> Option<Error> {
        self.health.lock().get(&operation)?.lasting_outage()
    }

    fn record(
        &self,
        request: Request<'_>,
        priority: Priority,
        sent: Instant,
        result: &Result<Response, Error>,
    ) {
        let (operation, subject) = (request.operation(), request.subject());
        let feedback = match result {
            Err(error) if error.kind == ErrorKind::Throttled => Feedback::Throttled,
            // IAM decides for each resource, so a denial says nothing about other services.
            Err(error) if error.is_outage() && !error.is_permission_denied() => {
                Feedback::Failed { subject }
            }
            _ => Feedback::Answered { subject },
        };
        self.budget.report((operation, priority), sent, feedback);

        let mut health = self.health.lock();
        let health = health.entry(operation).or_default();
        match result {
            Err(error) if error.is_outage() || error.kind == ErrorKind::Throttled => {
                health.record_failure(error)
            }
            // A listing has recovered only when it reaches its last page.
            Ok(response) if response.next_page().is_some() => {}
            _ => health.record_answer(operation),
        }
    }
}
