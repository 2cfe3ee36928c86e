//! Background reading: the listings that find services, the slow round that mends what was changed
//! behind our back, and the resync after a gap in the feed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::{debug, info};

use super::directory::{Directory, Tracked};
use super::polling::Polling;
use crate::cloudmap::catalog::Pace;
use crate::cloudmap::catalog::Provisioner;
use crate::cloudmap::client::wire::DeleteService;
use crate::cloudmap::feed::reader::Feed;
use crate::cloudmap::{Access, ErrorKind, Operation, Settings};
use crate::model::{Location, MAX_LAG, Priority, REMOVAL_TIMEOUT};
use crate::tasks::{Backoff, jitter};

const BETWEEN_READS: Duration = Duration::from_millis(2500);
/// A small clusterset is not read more often than this for being small.
const SHORTEST_ROUND: Duration = Duration::from_secs(20);
/// Ten clusters at rest then take half of the account's `ListServices` rate.
const BETWEEN_PAGES: Duration = Duration::from_secs(12);
/// A gap makes every cluster list at once, and together they stay within the other half.
const BETWEEN_PAGES_FOR_EACH_CLUSTER: Duration = Duration::from_millis(1250);
const BETWEEN_RESYNCS: Duration = Duration::from_secs(5);
const RETRY: Backoff = Backoff::from_millis(1000, 15_000);

pub struct Sweep {
    pub access: Arc<Access>,
    pub settings: Arc<Settings>,
    pub directory: Arc<Directory>,
    pub feed: Arc<Feed>,
    pub provisioner: Arc<Provisioner>,
    pub polling: Arc<Polling>,
    pub listing_wanted: Notify,
}

impl Sweep {
    pub async fn run(&self) {
        self.access.namespaces.first_listed().await;
        let listings = async {
            self.list_at_start().await;
            tokio::join!(self.list_slowly(), self.list_on_request());
        };
        tokio::join!(
            listings,
            self.go_round(),
            self.resync(),
            self.reread_new_namespaces(),
            self.delete_empty_services()
        );
    }

    fn found(&self, location: &Location) {
        if let Some(key) = self.access.layout.key_at(location) {
            self.directory.learn(&key);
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
        self.provisioner.finish_first_listing();
    }

    async fn survey(&self, pause: &(dyn Fn() -> Duration + Sync)) -> bool {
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

    /// While polling, listings are the only news of new services, so they do not dawdle.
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
            self.survey(&pause).await;
        }
    }

    async fn list_on_request(&self) {
        let pause = || {
            let clusters = self.directory.state.lock().peers.iter().count();
            self.unless_polling(BETWEEN_PAGES_FOR_EACH_CLUSTER.mul_f64(clusters as f64))
        };
        loop {
            self.listing_wanted.notified().await;
            let mut failures = 0;
            while !self.survey(&pause).await {
                failures += 1;
                sleep(RETRY.after(failures)).await;
            }
            sleep(jitter(BETWEEN_RESYNCS)).await;
        }
    }

    /// Keeps memory in step with what exists.
    fn forget_unlisted(&self, listing_began: Instant) {
        let mut forgotten = Vec::new();
        {
            let mut state = self.directory.state.lock();
            let is_gone = |tracked: &Tracked| {
                tracked.named < listing_began
                    && tracked.writer.is_none()
                    && tracked.recheck.is_none()
                    && tracked.settled.shares.is_empty()
                    && tracked
                        .empty_since
                        .is_some_and(|since| since.elapsed() >= REMOVAL_TIMEOUT)
            };
            forgotten.extend(
                state
                    .services
                    .iter()
                    .filter(|(_, tracked)| is_gone(tracked))
                    .map(|(key, _)| key.clone()),
            );
            forgotten
                .iter()
                .for_each(|key| self.directory.forget(&mut state, key));
        }
        for key in forgotten {
            self.access.services.evict(&self.access.layout.locate(&key));
        }
    }

    async fn go_round(&self) {
        loop {
            sleep(BETWEEN_READS).await;
            let now = Instant::now();
            let state = self.directory.state.lock();
            let candidates = state.services.iter().filter_map(|(key, tracked)| {
                let (attempted, rechecked) = (
                    tracked.last_attempt?,
                    tracked.recheck.is_some_and(|due| due <= now),
                );
                let urgent = rechecked && !tracked.is_failing();
                (urgent || now - attempted >= SHORTEST_ROUND).then_some((!urgent, attempted, key))
            });
            if let Some((.., key)) = candidates.min() {
                self.directory.read_at(key, Priority::Background, now);
            }
        }
    }

    async fn resync(&self) {
        let mut second_look = None;
        loop {
            let repeated = match second_look.take() {
                Some(at) => timeout_at(at, self.feed.gap.notified()).await.is_err(),
                None => {
                    self.feed.gap.notified().await;
                    false
                }
            };
            debug!("reading every service again, since the feed may have missed changes");
            self.access.gateway.metrics().resyncs_total.inc();
            let now = Instant::now();
            self.directory
                .keys()
                .iter()
                .for_each(|key| self.directory.read_at(key, Priority::Background, now));
            self.listing_wanted.notify_one();
            // Where reads go backwards, these may show less than the new beacon did.
            second_look =
                (!repeated && self.directory.state.lock().is_wary()).then(|| now + MAX_LAG);
            sleep(BETWEEN_RESYNCS).await;
        }
    }

    /// A namespace that had to be guessed at may be found under its real `HttpName` or owner.
    async fn reread_new_namespaces(&self) {
        let (mut changes, mut known) = (
            self.access.namespaces.subscribe(),
            self.access.services.covered(),
        );
        while changes.changed().await.is_ok() {
            let before = std::mem::replace(&mut known, self.access.services.covered());
            let visible = self.access.namespaces.all();
            let new: BTreeMap<_, _> = known
                .iter()
                .filter(|namespace| !before.contains(namespace))
                .map(|namespace| {
                    let namesakes = visible.iter().chain(&before);
                    let guessed_right = *namespace.http_name == *namespace.name
                        && namesakes
                            .filter(|other| other.name == namespace.name)
                            .count()
                            == 1;
                    (&namespace.name, guessed_right)
                })
                .collect();
            if new.is_empty() {
                continue;
            }
            for (key, tracked) in &self.directory.state.lock().services {
                let was_read = !tracked.namespace_missing && !tracked.is_failing();
                if let Some(guessed_right) = new.get(&self.access.layout.locate(key).namespace)
                    && !(*guessed_right && was_read)
                    && tracked.writer.is_none()
                {
                    self.directory.read_at(key, Priority::First, Instant::now());
                }
            }
            if self.polling.is_on() {
                self.listing_wanted.notify_one();
            }
        }
    }

    /// Cloud Map refuses while a service has instances, and an exporter that loses the race creates it again.
    async fn delete_empty_services(&self) {
        let ttl = self.settings.empty_service_ttl;
        while self.settings.mode.exports() && !ttl.is_zero() {
            sleep(jitter(
                (ttl / 4).clamp(Duration::from_secs(1), Duration::from_secs(30)),
            ))
            .await;
            let is_due = |tracked: &Tracked| {
                tracked.writer.is_none()
                    && !tracked.namespace_missing
                    && tracked
                        .settled
                        .shares
                        .iter()
                        .all(|share| share.is_empty() && !share.is_expected())
                    && tracked
                        .empty_since
                        .is_some_and(|since| since.elapsed() >= ttl)
            };
            for key in self.directory.keys() {
                let still_due = || {
                    self.directory
                        .state
                        .lock()
                        .services
                        .get(&key)
                        .is_some_and(is_due)
                };
                let location = self.access.layout.locate(&key);
                if !still_due() {
                    continue;
                }
                let Some(service) = self
                    .access
                    .services
                    .get(&location)
                    .filter(|service| service.ours)
                else {
                    continue;
                };
                let request = DeleteService {
                    service: service.handle.to_string(),
                };
                let permit = self
                    .access
                    .gateway
                    .admit(Operation::DeleteService, Priority::Background)
                    .await;
                if !still_due() {
                    continue;
                }
                let result = self.access.gateway.attempt(permit, &request).await;
                match result.as_ref().map_err(|error| error.kind) {
                    Ok(_) => info!(service = %key, "deleted an empty Cloud Map service"),
                    Err(ErrorKind::NotFound) => {}
                    Err(_) => {
                        self.directory.state.lock().track(&key).empty_since = None;
                        self.directory
                            .read_at(&key, Priority::Background, Instant::now());
                        continue;
                    }
                }
                self.access.services.evict(&location);
            }
        }
    }
}
