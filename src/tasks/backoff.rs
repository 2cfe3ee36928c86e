//! Retry delays.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Every delay has reached its ceiling after this many doublings.
const MAX_DOUBLINGS: u32 = 20;

/// Delays that double up to a ceiling.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff(ExponentialBuilder);

impl Backoff {
    pub(crate) const fn from_millis(first: u64, longest: u64) -> Self {
        Self(
            ExponentialBuilder::new()
                .with_min_delay(Duration::from_millis(first))
                .with_max_delay(Duration::from_millis(longest))
                .without_max_times(),
        )
    }

    /// The delay after `failures` failures in a row. backon's own jitter is off, since it would
    /// lengthen a delay to as much as twice the ceiling.
    pub(crate) fn after(self, failures: u32) -> Duration {
        let doublings = failures.saturating_sub(1).min(MAX_DOUBLINGS);
        let mut delays = self.0.with_jitter_seed(0).build();
        jitter(delays.nth(doublings as usize).unwrap_or_default())
    }
}

/// Between three quarters of `delay` and all of it, so that clusters drift apart.
pub(crate) fn jitter(delay: Duration) -> Duration {
    delay.mul_f64(0.75 + fastrand::f64() / 4.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_until_the_ceiling() {
        let backoff = Backoff::from_millis(100, 1000);
        for (failures, most) in [(1, 100), (2, 200), (4, 800), (5, 1000), (u32::MAX, 1000)] {
            let delay = backoff.after(failures).as_millis();
            assert!(
                (most * 3 / 4..=most).contains(&delay),
                "{failures}: {delay}"
            );
        }
    }
}
