//! Whether an operation is failing, and the log lines that say so.

use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};

use super::error::Error;
use super::operation::Operation;
use crate::telemetry::logs::WarningLimit;

/// Shorter failures are not reported in conditions.
pub(crate) const REPORT_FAILURE_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Health {
    /// Since when nothing has succeeded, and the latest error.
    failing: Option<(Instant, Error)>,
    warnings: WarningLimit,
    /// An outage was logged, so its end will be too.
    log_recovery: bool,
}

impl Health {
    pub(crate) fn record_answer(&mut self, operation: Operation) {
        self.failing = None;
        if std::mem::take(&mut self.log_recovery) {
            info!(%operation, "Cloud Map answers again");
        }
    }

    pub(crate) fn record_failure(&mut self, error: &Error) {
        let now = Instant::now();
        let since = self.failing.take().map_or(now, |(since, _)| since);
        self.failing = Some((since, error.clone()));
        if self.warnings.take_turn() {
            self.log_recovery = error.is_outage();
            warn!(operation = %error.operation, outcome = error.kind.as_str(), "{error}");
        }
    }

    pub(crate) fn latest_failure(&self) -> Option<Error> {
        self.failing.as_ref().map(|(_, error)| error.clone())
    }

    pub(crate) fn lasting_outage(&self) -> Option<Error> {
        let (since, error) = self.failing.as_ref()?;
        (since.elapsed() >= REPORT_FAILURE_AFTER && error.is_outage()).then(|| error.clone())
    }
}
