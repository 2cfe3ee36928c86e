use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// The time until which this replica may write.
///
/// Losing the lead cancels the work, but a process that was suspended may run a writer before it
/// runs the elector. So every write checks this first.
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Option<Instant>>>);

impl Fence {
    pub fn open_until(&self, deadline: Instant) {
        *self.0.lock() = Some(deadline);
    }

    /// Never returns once the deadline has passed: the caller is about to be cancelled.
    pub async fn pass(&self) {
        if self
            .0
            .lock()
            .is_some_and(|deadline| Instant::now() >= deadline)
        {
            std::future::pending::<()>().await;
        }
    }
}
