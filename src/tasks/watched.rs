//! Waiting for state to change. tokio's `watch` wakes tasks in a random order, which no seed fixes.
//! `Notify` wakes them in the order in which they came, so that a simulation replays.

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

/// Calls `check` now and after each of the `changes`, until it gives a value.
pub(crate) async fn until<T>(changes: &Notify, check: impl Fn() -> Option<T>) -> T {
    loop {
        let changed = changes.notified();
        if let Some(value) = check() {
            return value;
        }
        changed.await;
    }
}

/// A value that several tasks wait on.
#[derive(Default)]
pub(crate) struct Watched<T> {
    value: RwLock<T>,
    changes: Notify,
}

impl<T> Watched<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            value: RwLock::new(value),
            changes: Notify::new(),
        }
    }

    pub(crate) fn borrow(&self) -> RwLockReadGuard<'_, T> {
        self.value.read()
    }

    pub(crate) fn set(&self, value: T) {
        *self.value.write() = value;
        self.changes.notify_waiters();
    }

    /// Completes at the first [`Self::set`] after this call.
    pub(crate) fn changed(&self) -> Notified<'_> {
        self.changes.notified()
    }

    pub(crate) async fn wait_for(&self, holds: impl Fn(&T) -> bool) {
        until(&self.changes, || holds(&self.borrow()).then_some(())).await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures::FutureExt;
    use tokio::task::{JoinSet, yield_now};

    use super::*;

    #[tokio::test]
    async fn waiters_wake_in_the_order_in_which_they_came() {
        let (value, mut waiters) = (Arc::new(Watched::new(false)), JoinSet::new());
        for place in 0..20 {
            let value = value.clone();
            waiters.spawn(async move {
                value.wait_for(|set| *set).await;
                place
            });
        }
        yield_now().await;
        value.set(true);
        assert!(waiters.join_all().await.into_iter().eq(0..20));
    }

    #[test]
    fn a_change_before_the_first_poll_is_not_lost() {
        let value = Watched::new(0);
        let changed = value.changed();
        value.set(1);
        assert_eq!(changed.now_or_never(), Some(()));
        assert_eq!(value.changed().now_or_never(), None);
    }
}
