//! The one rule for a write that is stuck. An instance takes one operation at a time, and one may
//! never end. So what it blocks for too long moves to another instance id.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::MAX_LAG;

/// For a beacon or a page. The mirror waits longer: it has many more instances to move.
pub(crate) const STUCK_AFTER: Duration = Duration::from_secs(8);

#[derive(Debug)]
pub(crate) struct StuckWrites {
    first_timeout: Duration,
    /// It doubles with each move, in case all operations are slow.
    timeout: Duration,
    blocked_since: BTreeMap<Arc<str>, Instant>,
}

impl StuckWrites {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self {
            first_timeout: timeout,
            timeout,
            blocked_since: BTreeMap::new(),
        }
    }

    /// An operation on `id` has been running since then. Returns whether to give the id up.
    pub(crate) fn blocked(&mut self, id: &Arc<str>, since: Instant, now: Instant) -> bool {
        let since = *self.blocked_since.entry(id.clone()).or_insert(since);
        let is_stuck = now >= since + self.timeout;
        if is_stuck {
            self.blocked_since.remove(id);
            self.timeout = (self.timeout * 2).min(MAX_LAG * 4);
        }
        is_stuck
    }

    pub(crate) fn accepted(&mut self, id: &str) {
        self.blocked_since.remove(id);
    }

    /// A write has landed, so not all operations are slow.
    pub(crate) fn landed(&mut self) {
        self.timeout = self.first_timeout;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_move_doubles_the_wait_until_a_write_lands() {
        let (mut stuck, start) = (StuckWrites::new(STUCK_AFTER), Instant::now());
        let wait = |stuck: &mut StuckWrites| {
            let at = |second| start + Duration::from_secs(second);
            (0..).find(|second| stuck.blocked(&"id".into(), at(*second), at(*second)))
        };
        assert_eq!([wait(&mut stuck), wait(&mut stuck)], [Some(8), Some(16)]);
        stuck.landed();
        assert_eq!(wait(&mut stuck), Some(8));
    }
}
