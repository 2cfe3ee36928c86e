//! The listings that find services: at the start, slowly in the background, and on request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::debug;

use super::context::Context;
use super::polling::Polling;
use crate::cloudmap::catalog::Pace;
use crate::cloudmap::client::ErrorKind;
use crate::model::format::NamespaceFilter;
use crate::model::{Location, Priority, REMOVAL_TIMEOUT, ServiceKey};
use crate::tasks::{Backoff, jitter};

/// Ten clusters at rest then take half of the account's `ListServices` rate.
const BETWEEN_PAGES: Duration = Duration::from_secs(12);
/// Every cluster may list on request at once, and together they stay within the other half.
const BETWEEN_PAGES_FOR_EACH_CLUSTER: Duration = Duration::from_millis(1250);
const BETWEEN_REQUESTED_LISTINGS: Duration = Duration::from_secs(5);
const RETRY: Backoff = Backoff::from_millis(1000, 15_000);

pub(crate) struct Lister {
    context: Arc<Context>,
    polling: Arc<Polling>,
    requested: Notify,
    everywhere: AtomicBool,
    /// This cluster has had a controller before.
    is_resumed: AtomicBool,
    /// When the last complete background listing began.
    last_complete: Mutex<Option<Instant>>,
}

impl Lister {
    pub(crate) fn new(context: Arc<Context>, polling: Arc<Polling>) -> Self {
        Self {
            context,
            polling,
            requested: Notify::new(),
            everywhere: AtomicBool::new(false),
            is_resumed: AtomicBool::new(false),
            last_complete: Mutex::default(),
        }
    }

    pub(crate) fn list_soon(&self) {
        self.requested.notify_one();
    }

    /// From now on, any service may hold instances of this cluster.
    pub(crate) fn search_everywhere(&self) {
        self.everywhere.store(true, Ordering::Relaxed);
    }

    /// Says that this cluster has had a controller before. Call it before [`Self::run`].
    pub(crate) fn resume(&self) {
        self.is_resumed.store(true, Ordering::Relaxed);
    }

    pub(crate) fn has_listed_since(&self, time: Instant) -> bool {
        *self.last_complete.lock() > Some(time)
    }

    /// Runs until dropped. The provisioner waits for the first listing before it creates services.
    pub(crate) async fn run(&self) {
        self.context.access.namespaces.first_listed().await;
        self.context.feed.head_start().await;
        let listing = async {
            self.list_at_start().await;
            self.context.provisioner.finish_first_listing();
            self.list_in_background().await;
        };
        tokio::join!(biased; self.search_unrecorded(), listing);
    }

    /// An earlier leader that left no beacon has not recorded where it exported.
    async fn search_unrecorded(&self) {
        let (feed, settings) = (&self.context.feed, &self.context.settings);
        feed.first_read().await;
        let lacks_beacon = settings.change_feed && feed.own_beacons().ids.is_empty();
        if lacks_beacon && self.is_resumed.load(Ordering::Relaxed) {
            self.search_everywhere();
            self.list_soon();
        }
    }

    /// Whether a service that others created is of interest, or may hold orphans of this cluster.
    fn wants_foreign(&self, location: &Location) -> bool {
        let (access, settings) = (&self.context.access, &self.context.settings);
        access.layout.key_at(location).is_some_and(|key| {
            (settings.interest)(&key) || settings.mode.exports() && self.may_have_joined(&key)
        })
    }

    fn may_have_joined(&self, key: &ServiceKey) -> bool {
        let (feed, settings) = (&self.context.feed, &self.context.settings);
        // Without the feed, no beacon records where an earlier leader exported.
        !settings.change_feed
            || self.everywhere.load(Ordering::Relaxed)
            || (settings.in_scope)(key.namespace())
            || (feed.own_joined()).contains(NamespaceFilter::of(key.namespace()))
    }

    fn found(&self, location: &Location) {
        let (context, access) = (&self.context, &self.context.access);
        let Some(key) = access.layout.key_at(location) else {
            return;
        };
        let ours = (access.services.get(location)).is_some_and(|service| service.ours);
        // A new service that a peer's pages have is that peer's mirror. The sweep will look for others in it.
        let is_mirror =
            || context.provisioner.is_first_listing_done() && context.peers.has_service(&key);
        if ours && is_mirror() {
            context.instances.index.add(&key);
        } else if ours && context.settings.mode.exports() || self.wants_foreign(location) {
            context.instances.learn(&key);
        } else if ours {
            // It is read if its namespace appears.
            context.instances.index.add(&key);
        }
    }

    async fn list_at_start(&self) {
        let pace = Pace {
            priority: Priority::First,
            pause: &Duration::default,
            wanted: &|location| self.wants_foreign(location),
            found: &|location| self.found(location),
        };
        let (access, mut failures) = (&self.context.access, 0);
        while let Err(error) = access.services.list_covered(&pace).await {
            debug!("a listing failed: {error}");
            if error.kind == ErrorKind::NotFound {
                for namespace in access.services.covered() {
                    access.namespaces.record_found(&namespace, false);
                }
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
            wanted: &|location| self.wants_foreign(location),
            found: &|location| self.found(location),
        };
        if let Err(error) = self.context.access.services.list_all(&pace).await {
            debug!("a listing failed: {error}");
            return false;
        }
        *self.last_complete.lock() = Some(began);
        self.forget_unlisted(began);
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

    /// One listing at a time: a request replaces a slow one.
    async fn list_in_background(&self) {
        let mut began = Instant::now();
        loop {
            tokio::select! {
                biased;
                () = self.requested.notified() => {}
                () = self.polling.turned_on() => {}
                () = self.list_slowly(began) => {}
            }
            began = Instant::now();
            self.list_as_requested().await;
        }
    }

    /// Never ends. `began` is when the last listing did.
    async fn list_slowly(&self, mut began: Instant) {
        let (access, settings) = (&self.context.access, &self.context.settings);
        let pause = || self.unless_polling(BETWEEN_PAGES);
        loop {
            let period = settings.poll_interval.mul_f64(2.5 - fastrand::f64() / 4.0);
            sleep_until((began + period).max(Instant::now() + pause())).await;
            // A fast listing stands in for a slow one, for as long as that would have taken.
            while began.elapsed() < pause().mul_f64(access.services.pages() as f64) {
                sleep(period).await;
            }
            began = Instant::now();
            self.list_all(&pause).await;
        }
    }

    async fn list_as_requested(&self) {
        let pause = || {
            let clusters = self.context.peers.cluster_count();
            self.unless_polling(BETWEEN_PAGES_FOR_EACH_CLUSTER.mul_f64(clusters as f64))
        };
        let mut failures = 0;
        while !self.list_all(&pause).await {
            failures += 1;
            sleep(RETRY.after(failures)).await;
        }
        sleep(jitter(BETWEEN_REQUESTED_LISTINGS)).await;
    }

    /// Forgets the empty and the unused services that a whole listing did not show.
    fn forget_unlisted(&self, listing_began: Instant) {
        let (access, instances) = (&self.context.access, &self.context.instances);
        for (key, state) in instances.index.all() {
            let is_gone = state.last_named < listing_began
                && !state.writing
                && (state.recheck_at.is_none() || instances.is_absent(&key))
                && (state.is_empty_for(REMOVAL_TIMEOUT) || instances.is_unused(&key));
            if is_gone {
                instances.forget(&key);
                access.services.evict(&access.layout.locate(&key));
            }
        }
    }
}
