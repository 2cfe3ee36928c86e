//! The time by which a command answers, even if Kubernetes or AWS does not.

use std::fmt;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::cloudmap::{Access, Error, ErrorKind, Operation};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline {
    at: Instant,
    span: Duration,
}

impl Deadline {
    pub(crate) fn after(span: Duration) -> Self {
        Self {
            at: Instant::now() + span,
            span,
        }
    }

    /// For one step, which must leave time for the others.
    pub(crate) fn capped(self, span: Duration) -> Self {
        let step = Self::after(span.min(self.span / 2));
        if step.at <= self.at { step } else { self }
    }

    pub(crate) fn has_passed(self) -> bool {
        Instant::now() >= self.at
    }

    pub(crate) async fn run<T>(self, work: impl Future<Output = T>) -> Option<T> {
        timeout_at(self.at, work).await.ok()
    }

    /// If the deadline cuts retries short, the error is that of the last attempt.
    pub(crate) async fn call<T>(
        self,
        access: &Access,
        operation: Operation,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let answer = self.run(call).await;
        answer.unwrap_or_else(|| {
            let retried = access.gateway.latest_failure(operation);
            Err(retried.unwrap_or_else(|| Error::unanswered(operation, ErrorKind::Timeout, "")))
        })
    }
}

impl fmt::Display for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.span).fmt(f)
    }
}
