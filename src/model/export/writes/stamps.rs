//! The stamps that order one leader's writes. Times are Unix milliseconds.

use std::sync::Arc;

use crate::model::format::Instance;

/// The last leader's reading of the clock may have been this much ahead of ours.
const HEAD_START_MILLIS: u64 = 2000;

#[derive(Debug)]
pub(crate) struct Stamps {
    last: u64,
}

impl Stamps {
    pub(crate) fn starting_at(now: u64) -> Self {
        let last = now + HEAD_START_MILLIS;
        Self { last }
    }

    /// The least that the next stamp can be.
    pub(crate) fn peek(&self, now: u64) -> u64 {
        self.last.saturating_add(1).max(now)
    }

    /// A stamp above this leader's others and above those of `stored`, whatever the clocks say.
    pub(crate) fn take(&mut self, stored: &[Arc<Instance>], now: u64) -> u64 {
        // `last` ignores `stored`, so that one damaged stamp does not raise every other service's.
        self.last = self.peek(now);
        let above = stored
            .iter()
            .map(|instance| instance.stamp.saturating_add(1));
        above.fold(self.last, u64::max)
    }

    /// From now on every stamp is above this one.
    pub(crate) fn pass(&mut self, stamp: u64) {
        self.last = self.last.max(stamp);
    }
}
