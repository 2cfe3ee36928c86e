//! One operation's rate, which adapts to Cloud Map's answers.
//!
//! The whole account shares a rate, so it halves when a call is throttled and recovers step by step.
//! When many services fail in a row the operation counts as down, and is only probed.
//! Services that fail while others succeed do not count towards that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::operation::Operation;
use crate::model::Priority;
use crate::tasks::Bucket;

const BACKGROUND_LISTING_SHARE: f64 = 0.25;
const RECOVERY_STEP: f64 = 1.05;
/// A halved rate is back in about 7 s. Any slower, and clusters that share a limit leave much of it unused.
const RECOVERY_INTERVAL: Duration = Duration::from_millis(500);
/// The rate falls no lower than the configured one divided by this.
pub(crate) const DEEPEST_CUT: f64 = 64.0;
pub(crate) const SERVICES_FOR_AN_OUTAGE: usize = 8;
/// A service that fails by itself is forgotten after this long without a failure.
const FORGET_FAILURE_AFTER: Duration = Duration::from_secs(600);
const PROBES_A_SECOND: f64 = 1.0;

pub(crate) struct Limit {
    configured: f64,
    bucket: Bucket,
    /// A further limit on listings at background priority.
    background: Option<Bucket>,
    last_cut: Option<Instant>,
    last_step: Instant,
    /// Services that have failed since the last success.
    failing: BTreeSet<String>,
    /// Services that have not recovered although another has succeeded, and when each last failed.
    failing_alone: BTreeMap<String, Instant>,
}

/// How an attempt ended.
pub(crate) enum Feedback {
    Answered { subject: String },
    Throttled,
    Failed { subject: String },
}

impl Limit {
    pub(crate) fn new(operation: Operation, (rate, burst): (f64, f64)) -> Self {
        Self {
            configured: rate,
            bucket: Bucket::new(rate, burst),
            background: operation
                .is_listing()
                .then(|| Bucket::new(rate * BACKGROUND_LISTING_SHARE, 1.0)),
            last_cut: None,
            last_step: Instant::now(),
            failing: BTreeSet::new(),
            failing_alone: BTreeMap::new(),
        }
    }

    pub(crate) fn ready_at(&self, priority: Priority, now: Instant) -> Instant {
        let ready = self.bucket.ready_at(now);
        match (priority, &self.background) {
            (Priority::Background, Some(bucket)) => ready.max(bucket.ready_at(now)),
            _ => ready,
        }
    }

    /// When a token will be there beyond those of `reserve`.
    pub(crate) fn ready_leaving(&self, reserve: Duration, now: Instant) -> Instant {
        self.bucket.ready_leaving(reserve, now)
    }

    pub(crate) fn take(&mut self, priority: Priority, now: Instant) {
        self.bucket.take(now);
        if let (Priority::Background, Some(bucket)) = (priority, &mut self.background) {
            bucket.take(now);
        }
    }

    /// Takes as many tokens as keep such calls within `share` of the configured rate.
    pub(crate) fn take_within(&mut self, share: f64, now: Instant) {
        let cost = self.bucket.rate() / (self.configured * share);
        self.bucket.add(-cost.max(1.0), now);
    }

    fn is_down(&self) -> bool {
        self.failing.len() >= SERVICES_FOR_AN_OUTAGE
    }

    fn set_rate(&mut self, rate: f64, now: Instant) {
        self.bucket.set_rate(rate, now);
        if let Some(bucket) = &mut self.background {
            bucket.set_rate(rate * BACKGROUND_LISTING_SHARE, now);
        }
    }

    fn cut_to(&mut self, rate: f64, now: Instant) {
        self.set_rate(rate, now);
        self.bucket.empty(now);
        (self.last_cut, self.last_step) = (Some(now), now);
    }

    /// Returns an unused token.
    pub(crate) fn give_back(&mut self, now: Instant) {
        self.bucket.give_back(now);
    }

    /// Calls a second, with the recovery that is due by `now`.
    pub(crate) fn rate(&self, now: Instant) -> f64 {
        (self.bucket.rate() * RECOVERY_STEP.powf(self.steps_due(now))).min(self.configured)
    }

    fn steps_due(&self, now: Instant) -> f64 {
        if self.is_down() || self.bucket.rate() >= self.configured {
            return 0.0;
        }
        let elapsed = now.duration_since(self.last_step);
        elapsed.div_duration_f64(RECOVERY_INTERVAL).floor()
    }

    pub(crate) fn recover(&mut self, now: Instant) {
        let steps = self.steps_due(now);
        if steps >= 1.0 {
            self.set_rate(self.rate(now), now);
            self.last_step += RECOVERY_INTERVAL.mul_f64(steps);
        }
    }

    pub(crate) fn report(&mut self, sent: Instant, feedback: Feedback, now: Instant) {
        self.recover(now);
        let (was_down, throttled) = (self.is_down(), matches!(feedback, Feedback::Throttled));
        match feedback {
            Feedback::Failed { subject } => match self.failing_alone.get_mut(&subject) {
                Some(last_failure) => *last_failure = now,
                None => _ = self.failing.insert(subject),
            },
            Feedback::Throttled => self.failing.clear(),
            Feedback::Answered { subject } => {
                let failed = std::mem::take(&mut self.failing).into_iter();
                self.failing_alone.extend(failed.map(|other| (other, now)));
                self.failing_alone.retain(|other, last_failure| {
                    *other != subject && now - *last_failure < FORGET_FAILURE_AFTER
                });
            }
        }
        match (was_down, self.is_down()) {
            (false, true) => self.cut_to(self.bucket.rate().min(PROBES_A_SECOND), now),
            // Every cluster comes back at once, so each starts well below the limit.
            (true, false) => self.cut_to(self.configured / 4.0, now),
            // Calls that were already on their way tell nothing about the new rate.
            _ if throttled && self.last_cut.is_none_or(|cut| sent > cut) => {
                let floor = (self.configured / DEEPEST_CUT)
                    .max(0.1)
                    .min(self.configured);
                self.cut_to((self.bucket.rate() / 2.0).max(floor), now);
            }
            _ => {}
        }
    }
}
