//! The listings that find services: at the start, slowly in the background, and on request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::debug;

use super::instances::Instances;
use super::polling::Polling;
use crate::cloudmap::access::Access;
use crate::cloudmap::catalog::{Pace, Provisioner};
use crate::cloudmap::client::ErrorKind;
use crate::cloudmap::feed::{FeedReader, PeerTable};
use crate::cloudmap::settings::Settings;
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
    access: Arc<Access>,
    settings: Arc<Settings>,
    instances: Arc<Instances>,
    feed: Arc<FeedReader>,
    peers: Arc<PeerTable>,
    polling: Arc<Polling>,
    requested: Notify,
    everywhere: AtomicBool,
    /// This cluster has had a controller before.
    is_resumed: AtomicBool,
    /// The first listing has ended.
    is_started: AtomicBool,
    /// When the last complete background listing began.
    last_complete: Mutex<Option<Instant>>,
}

impl Lister {
    pub(crate) fn new(
        access: Arc<Access>,
        settings: Arc<Settings>,
        instances: Arc<Instances>,
        feed: Arc<FeedReader>,
        peers: Arc<PeerTable>,
        polling: Arc<Polling>,
    ) -> Self {
        Self {
            access,
            settings,
            instances,
            feed,
            peers,
            polling,
            requested: Notify::new(),
            everywhere: AtomicBool::new(false),
            is_resumed: AtomicBool::new(false),
            is_started: AtomicBool::new(false),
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

    /// Runs until dropped. `provisioner` waits for the first listing before it creates services.
    pub(crate) async fn run(&self, provisioner: &Provisioner) {
        self.access.namespaces.first_listed().await;
        self.feed.head_start().await;
        let listing = async {
            self.list_at_start().await;
            provisioner.finish_first_listing();
            self.is_started.store(true, Ordering::Relaxed);
            self.list_in_background().await;
        };
        tokio::join!(biased; self.search_unrecorded(), listing);
    }

    /// An earlier leader that left no beacon has not recorded where it exported.
    async fn search_unrecorded(&self) {
        self.feed.first_read().await;
        let lacks_beacon = self.settings.change_feed && self.feed.own_beacons().ids.is_empty();
        if lacks_beacon && self.is_resumed.load(Ordering::Relaxed) {
            self.search_everywhere();
            self.list_soon();
        }
    }

    /// Whether a service that others created is of interest, or may hold orphans of this cluster.
    fn wants_foreign(&self, location: &Location) -> bool {
        self.access.layout.key_at(location).is_some_and(|key| {
            (self.settings.interest)(&key)
                || self.settings.mode.exports() && self.may_have_joined(&key)
        })
    }

    fn may_have_joined(&self, key: &ServiceKey) -> bool {
        // Without the feed, no beacon records where an earlier leader exported.
        !self.settings.change_feed
            || self.everywhere.load(Ordering::Relaxed)
            || (self.settings.in_scope)(key.namespace())
            || self
                .feed
                .own_joined()
                .contains(NamespaceFilter::of(key.namespace()))
    }

    fn found(&self, location: &Location) {
        let Some(key) = self.access.layout.key_at(location) else {
            return;
        };
        let ours = self
            .access
            .services
            .get(location)
            .is_some_and(|service| service.ours);
        // A new service that a peer's pages have is that peer's mirror. The sweep will look for others in it.
        let is_mirror = || self.is_started.load(Ordering::Relaxed) && self.peers.has_service(&key);
        if ours && is_mirror() {
            self.instances.index().add(&key);
        } else if ours && self.settings.mode.exports() || self.wants_foreign(location) {
            self.instances.learn(&key);
        } else if ours {
            // It is read if its namespace appears.
            self.instances.index().add(&key);
        }
    }

    async fn list_at_start(&self) {
        let pace = Pace {
            priority: Priority::First,
            pause: &Duration::default,
            wanted: &|location| self.wants_foreign(location),
            found: &|location| self.found(location),
        };
        let mut failures = 0;
        while let Err(error) = self.access.services.list_covered(&pace).await {
            debug!("a listing failed: {error}");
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
            wanted: &|location| self.wants_foreign(location),
            found: &|location| self.found(location),
        };
        match self.access.services.list_all(&pace).await {
            Ok(()) => {
                *self.last_complete.lock() = Some(began);
                self.forget_unlisted(began);
            }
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
        let pause = || self.unless_polling(BETWEEN_PAGES);
        loop {
            let period = self
                .settings
                .poll_interval
                .mul_f64(2.5 - fastrand::f64() / 4.0);
            sleep_until((began + period).max(Instant::now() + pause())).await;
            // A fast listing stands in for a slow one, for as long as that would have taken.
            while began.elapsed() < pause().mul_f64(self.access.services.pages() as f64) {
                sleep(period).await;
            }
            began = Instant::now();
            self.list_all(&pause).await;
        }
    }

    async fn list_as_requested(&self) {
        let pause = || {
            let clusters = self.peers.cluster_count();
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
        for (key, state) in self.instances.index().all() {
            let is_empty = state
                .empty_since
                .is_some_and(|since| since.elapsed() >= REMOVAL_TIMEOUT);
            let is_gone = state.last_named < listing_began
                && !state.writing
                && (state.recheck_at.is_none() || self.instances.is_absent(&key))
                && (is_empty || self.instances.is_unused(&key));
            if is_gone {
                self.instances.forget(&key);
                self.access.services.evict(&self.access.layout.locate(&key));
            }
        }
    }
}
