//! Plumbing on tokio's clock that knows nothing of services.

mod backoff;
mod bucket;
mod clock;
mod fence;
mod queue;
pub(crate) mod watch;

pub(crate) use backoff::{Backoff, jitter};
pub(crate) use bucket::{Bucket, parse_rate};
pub use clock::WallClock;
pub use fence::Fence;
pub(crate) use queue::{Job, Queue};

use tokio::task::JoinError;
use tokio::time::Instant;

/// Sleeps until `deadline`, or for ever without one.
pub(crate) async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// A panic is a bug that left shared state unknown, so it must end the process, not just its task.
pub(crate) fn propagate<T>(joined: Result<T, JoinError>) -> Option<T> {
    match joined {
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        joined => joined.ok(),
    }
}
