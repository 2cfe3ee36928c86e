use std::time::Duration;

use tokio::time::Instant;

/// Calls a second, within bounds that keep every wait representable.
pub(crate) fn parse_rate(text: &str) -> Option<f64> {
    text.trim()
        .parse()
        .ok()
        .filter(|rate| (0.001..=1e6).contains(rate))
}

/// A token bucket that starts full.
#[derive(Clone, Debug)]
pub(crate) struct Bucket {
    rate: f64,
    burst: f64,
    tokens: f64,
    counted: Instant,
}

impl Bucket {
    pub(crate) fn new(rate: f64, burst: f64) -> Self {
        let burst = burst.max(1.0);
        Self {
            rate,
            burst,
            tokens: burst,
            counted: Instant::now(),
        }
    }

    pub(crate) fn rate(&self) -> f64 {
        self.rate
    }

    pub(crate) fn set_rate(&mut self, rate: f64, now: Instant) {
        self.add(0.0, now);
        self.rate = rate;
    }

    /// When a token will be there; not after `now` if one is.
    pub(crate) fn ready_at(&self, now: Instant) -> Instant {
        self.ready_leaving(Duration::ZERO, now)
    }

    /// The same, for a caller that must leave the tokens of `reserve`, up to half the burst.
    pub(crate) fn ready_leaving(&self, reserve: Duration, now: Instant) -> Instant {
        let kept = (reserve.as_secs_f64() * self.rate).min((self.burst - 1.0) / 2.0);
        // Rounding must not leave a waiter a billionth of a token short when it wakes.
        match 1.0 + kept - self.tokens_at(now) {
            missing if missing < 1e-6 => now,
            missing => now + Duration::from_secs_f64(missing / self.rate),
        }
    }

    pub(crate) fn take(&mut self, now: Instant) {
        self.add(-1.0, now);
    }

    pub(crate) fn give_back(&mut self, now: Instant) {
        self.add(1.0, now);
    }

    pub(crate) fn empty(&mut self, now: Instant) {
        self.add(-self.tokens_at(now).max(0.0), now);
    }

    pub(crate) fn add(&mut self, tokens: f64, now: Instant) {
        self.tokens = (self.tokens_at(now) + tokens).min(self.burst);
        self.counted = now;
    }

    fn tokens_at(&self, now: Instant) -> f64 {
        (self.tokens + now.duration_since(self.counted).as_secs_f64() * self.rate).min(self.burst)
    }
}
