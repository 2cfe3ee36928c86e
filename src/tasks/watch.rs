//! tokio's `watch` for values that several tasks wait on. tokio wakes them in a random order, which
//! no seed fixes; this wakes them in the order in which they came, so that a simulation replays.
//!
//! A receiver does not notice that its sender is gone.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::sync::watch::error::RecvError;
use tokio::sync::watch::{self, Ref};

pub(crate) struct Sender<T> {
    value: watch::Sender<T>,
    waiters: Arc<Notify>,
}

pub struct Receiver<T> {
    value: watch::Receiver<T>,
    waiters: Arc<Notify>,
}

impl<T> Sender<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            value: watch::Sender::new(value),
            waiters: Arc::default(),
        }
    }

    pub(crate) fn borrow(&self) -> Ref<'_, T> {
        self.value.borrow()
    }

    pub(crate) fn send_replace(&self, value: T) {
        self.value.send_replace(value);
        self.waiters.notify_waiters();
    }

    pub(crate) fn subscribe(&self) -> Receiver<T> {
        Receiver {
            value: self.value.subscribe(),
            waiters: self.waiters.clone(),
        }
    }
}

impl<T> Receiver<T> {
    pub async fn changed(&mut self) -> Result<(), RecvError> {
        let sent = self.waiters.notified();
        if !self.value.has_changed()? {
            sent.await;
        }
        self.value.mark_unchanged();
        Ok(())
    }

    pub async fn wait_for(&mut self, holds: impl Fn(&T) -> bool) -> Result<(), RecvError> {
        while !holds(&self.value.borrow_and_update()) {
            self.changed().await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::{JoinSet, yield_now};

    use super::*;

    #[tokio::test]
    async fn waiters_wake_in_the_order_in_which_they_came() {
        let (sender, mut waiters) = (Sender::new(false), JoinSet::new());
        for place in 0..20 {
            let mut receiver = sender.subscribe();
            waiters.spawn(async move { receiver.wait_for(|set| *set).await.map(|()| place) });
        }
        yield_now().await;
        sender.send_replace(true);
        let woken = waiters.join_all().await.into_iter().flatten();
        assert!(woken.eq(0..20));
    }
}
