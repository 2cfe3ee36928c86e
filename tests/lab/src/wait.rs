//! Waiting for a state, and checking that one lasts.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};

/// Generous, because tests share a loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// For a removal from a cluster that is polled, which takes up to 60 s to be believed.
pub const POLLED_REMOVAL: Duration = Duration::from_secs(120);

const FIRST_PAUSE: Duration = Duration::from_millis(40);
const LONGEST_PAUSE: Duration = Duration::from_millis(300);

/// Repeats `check` until it succeeds. After [`PATIENCE`] it fails with the last error.
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    within(PATIENCE, what, check).await
}

/// Like [`eventually`], with a deadline of its own.
pub async fn within<T>(
    patience: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + patience;
    let mut pause = FIRST_PAUSE;
    loop {
        match check().await {
            Ok(value) => return Ok(value),
            Err(error) if Instant::now() >= deadline => {
                return Err(error.context(format!("waited {patience:?} for {what}")));
            }
            Err(_) => sleep(pause).await,
        }
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
}

/// Repeats `check` for `period`, and fails as soon as it does.
pub async fn throughout<T>(
    period: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<()> {
    let start = Instant::now();
    loop {
        check().await.with_context(|| {
            format!(
                "expected {what} for {period:?}; it held for {:.1?}",
                start.elapsed()
            )
        })?;
        if start.elapsed() >= period {
            return Ok(());
        }
        sleep(LONGEST_PAUSE.min(period / 10)).await;
    }
}
