//! The sweep: a slow round of the services in use, which finds what somebody changed without the feed.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::reader::ServiceReader;
use crate::model::Priority;

const BETWEEN_READS: Duration = Duration::from_millis(2500);
/// However few services there are, none is swept more often than this.
const SHORTEST_ROUND: Duration = Duration::from_secs(20);

/// Runs until dropped. A service that is due for a recheck goes first, then the least recently read.
pub(crate) async fn sweep(reader: &ServiceReader) {
    loop {
        sleep(BETWEEN_READS).await;
        let now = Instant::now();
        let candidates = reader.index().all().into_iter().filter_map(|(key, state)| {
            let attempted = state.last_attempt.filter(|_| !reader.is_unused(&key))?;
            let is_due = !state.failing && state.recheck_at.is_some_and(|due| due <= now);
            (is_due || now - attempted >= SHORTEST_ROUND).then_some((!is_due, attempted, key))
        });
        if let Some((.., key)) = candidates.min() {
            reader.read_at(&key, Priority::Background, now);
        }
    }
}
