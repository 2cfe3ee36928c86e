//! The listings that find services: at the start, slowly in the background, and on request.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::debug;

use super::polling::Polling;
use super::reader::ServiceReader;
use crate::cloudmap::access::Access;
use crate::cloudmap::catalog::{Pace, Provisioner};
use crate::cloudmap::client::ErrorKind;
use crate::cloudmap::feed::FeedReader;
use crate::cloudmap::settings::Settings;
use crate::model::{Location, Priority, REMOVAL_TIMEOUT};
use crate::tasks::{Backoff, jitter};

/// Ten clusters at rest then take half of the account's `ListServices` rate.
const BETWEEN_PAGES: Duration = Duration::from_secs(12);
/// A gap makes every cluster list at once, and together they stay within the other half.
const BETWEEN_PAGES_FOR_EACH_CLUSTER: Duration = Duration::from_millis(1250);
const BETWEEN_REQUESTED_LISTINGS: Duration = Duration::from_secs(5);
const RETRY: Backoff = Backoff::from_millis(1000, 15_000);

pub struct Lister {
    access: Arc<Access>,
    settings: Arc<Settings>,
    reader: Arc<ServiceReader>,
    feed: Arc<FeedReader>,
    polling: Arc<Polling>,
    requested: Notify,
}

impl Lister {
    pub fn new(
        access: Arc<Access>,
        settings: Arc<Settings>,
        reader: Arc<ServiceReader>,
        feed: Arc<FeedReader>,
        polling: Arc<Polling>,
    ) -> Self {
        Self {
            access,
            settings,
            reader,
            feed,
            polling,
            requested: Notify::new(),
        }
    }

    pub fn list_soon(&self) {
        self.requested.notify_one();
    }

    /// Runs until dropped. `provisioner` waits for the first listing before it creates services.
    pub async fn run(&self, provisioner: &Provisioner) {
        self.access.namespaces.first_listed().await;
        self.list_at_start().await;
        provisioner.finish_first_listing();
        tokio::join!(biased; self.list_slowly(), self.list_on_request());
    }

    fn found(&self, location: &Location) {
        if let Some(key) = self.access.layout.key_at(location) {
            self.reader.learn(&key);
        }
    }

    async fn list_at_start(&self) {
        let pace = Pace {
            priority: Priority::First,
            pause: &Duration::default,
            found: &|location| self.found(location),
        };
        let mut failures = 0;
        while let Err(error) = self.access.services.list_covered(&pace).await {
            if error.kind == ErrorKind::NotFound {
                self.access
                    .services
                    .covered()
                    .iter()
                    .for_each(|namespace| self.access.namespaces.record_found(namespace, false));
            }
            failures += 1;
            sleep(RETRY.after(failures)).await;
        }
    }

    /// Returns whether it succeeded.
    async fn list_all(&self, pause: &(dyn Fn() -> Duration + Sync)) -> bool {
        let began = Instant::now();
        let pace = Pace {
            priority: Priority::Background,
            pause,
            found: &|location| self.found(location),
        };
        match self.access.services.list_all(&pace).await {
            Ok(()) => self.forget_unlisted(began),
            Err(error) => {
                debug!("a listing failed: {error}");
                return false;
            }
        }
        true
    }

    /// While polling, listings are the only news of new services, so they do not pause.
    fn unless_polling(&self, pause: Duration) -> Duration {
        if self.polling.is_on() {
            Duration::ZERO
        } else {
            jitter(pause)
        }
    }

    async fn list_slowly(&self) {
        let pause = || self.unless_polling(BETWEEN_PAGES);
        let mut began = Instant::now();
        loop {
            let period = self
                .settings
                .poll_interval
                .mul_f64(2.5 - fastrand::f64() / 4.0);
            sleep_until((began + period).max(Instant::now() + pause())).await;
            began = Instant::now();
            self.list_all(&pause).await;
        }
    }

    async fn list_on_request(&self) {
        let pause = || {
            let clusters = self.feed.cluster_count();
            self.unless_polling(BETWEEN_PAGES_FOR_EACH_CLUSTER.mul_f64(clusters as f64))
        };
        loop {
            self.requested.notified().await;
            let mut failures = 0;
            while !self.list_all(&pause).await {
                failures += 1;
                sleep(RETRY.after(failures)).await;
            }
            sleep(jitter(BETWEEN_REQUESTED_LISTINGS)).await;
        }
    }

    /// Forgets the empty services that a whole listing did not show.
    fn forget_unlisted(&self, listing_began: Instant) {
        let cache = self.reader.cache();
        for (key, state) in self.reader.index().all() {
            let is_gone = state.last_named < listing_began
                && !state.writing
                && state.recheck_at.is_none()
                && state
                    .empty_since
                    .is_some_and(|since| since.elapsed() >= REMOVAL_TIMEOUT)
                && cache.view(&key).is_some_and(|view| view.shares.is_empty());
            if is_gone {
                self.reader.forget(&key);
                self.access.services.evict(&self.access.layout.locate(&key));
            }
        }
    }
}
