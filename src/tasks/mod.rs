//! Plumbing on tokio's clock that knows nothing of services.

mod backoff;
mod bucket;
mod clock;
mod fence;
mod queue;
mod watched;

pub(crate) use backoff::{Backoff, jitter};
pub(crate) use bucket::{Bucket, parse_rate};
pub use clock::WallClock;
pub use fence::Fence;
pub(crate) use queue::{Job, Queue};
pub(crate) use watched::{Watched, until};

use std::time::Duration;

use tokio::task::JoinError;
use tokio::time::Instant;

/// Sleeps until `deadline`, or for ever without one.
pub(crate) async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// The pause after a pass over `count` items. Above 1,000 it grows with them, so that such passes
/// take no more of the CPU in a large cluster.
pub(crate) fn pause_after_pass(count: usize) -> Duration {
    Duration::from_millis(count.max(1000) as u64)
}

/// A panic is a bug that left shared state unknown, so it must end the process, not just its task.
pub(crate) fn propagate<T>(joined: Result<T, JoinError>) -> Option<T> {
    match joined {
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        joined => joined.ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_visit_at_most_a_thousand_items_a_second() {
        let pauses = [0, 600, 6000].map(|count| pause_after_pass(count).as_secs());
        assert_eq!(pauses, [1, 1, 6]);
    }
}
