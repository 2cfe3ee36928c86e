//! Runs of answers, and runs of failed checks.

use std::time::{Duration, Instant};

/// Answers that are no further apart than this are one run, and failures count once they have gone
/// on for as long.
pub(super) const STREAK_TIME: Duration = Duration::from_secs(5);

/// A time in which a cluster has answered without a pause.
#[derive(Clone, Copy, Debug)]
pub(super) struct Answers {
    pub since: Instant,
    pub last: Instant,
}

impl Answers {
    pub(super) fn after(earlier: Option<Self>, now: Instant) -> Self {
        let earlier = earlier.filter(|run| now < run.last + STREAK_TIME);
        Self {
            since: earlier.map_or(now, |run| run.since),
            last: now,
        }
    }
}

/// The checks that have failed since the last success.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Failures {
    pub count: usize,
    /// From the end of the first until the last was sent.
    span: Option<(Instant, Instant)>,
    success: Option<Instant>,
}

impl Failures {
    pub(super) fn after_success(now: Instant) -> Self {
        Self {
            success: Some(now),
            ..Self::default()
        }
    }

    /// A check that was on its way during the success says nothing about the time after it.
    pub(super) fn add(&mut self, sent: Instant, now: Instant) {
        if Some(sent) <= self.success {
            return;
        }
        let (first, last) = self.span.unwrap_or((now, now));
        (self.count, self.span) = (self.count + 1, Some((first, last.max(sent))));
    }

    pub(super) fn have_lasted(&self) -> bool {
        (self.span).is_some_and(|(first, last)| last >= first + STREAK_TIME)
    }

    /// Whether they have lasted while `witness` answered, so that this controller was not cut off.
    pub(super) fn have_lasted_beside(&self, witness: Answers) -> bool {
        (self.span).is_some_and(|(first, last)| {
            last.min(witness.last) >= first.max(witness.since) + STREAK_TIME
        })
    }
}
