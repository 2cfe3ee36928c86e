use std::time::Duration;

/// Delays that double up to a ceiling.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn from_millis(first: u64, longest: u64) -> Self {
        Self {
            first: Duration::from_millis(first),
            longest: Duration::from_millis(longest),
        }
    }

    /// The delay after `failures` failures in a row.
    pub fn after(self, failures: u32) -> Duration {
        jitter(
            self.first
                .saturating_mul(1 << failures.saturating_sub(1).min(20))
                .min(self.longest),
        )
    }
}

/// Between three quarters of `delay` and all of it, so that clusters drift apart.
pub fn jitter(delay: Duration) -> Duration {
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
