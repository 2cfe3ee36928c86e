//! Keeps this cluster's beacon: its heartbeat, and what it says of the cluster and its pages.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::notices::Notices;
use super::reader::FeedReader;
use crate::cloudmap::access::Access;
use crate::cloudmap::catalog::{Provisioner, ServiceRef};
use crate::cloudmap::client::wire::{DeregisterInstance, RegisterInstance, new_token};
use crate::cloudmap::client::{Error, ErrorKind, Operation};
use crate::cloudmap::settings::Settings;
use crate::model::export::{Claim, STUCK_AFTER, StuckWrites};
use crate::model::format::NamespaceFilter;
use crate::model::format::beacon::{Beacon, interval_for};
use crate::model::format::pages::PageIndex;
use crate::model::peers::{FeedRead, OwnBeacons};
use crate::model::policy::{ClusterPolicy, ClusterTraffic};
use crate::model::{MAX_LAG, Priority};
use crate::tasks::{Backoff, Watched};

/// While the last write's operation is still running.
const BUSY_RETRY: Backoff = Backoff::from_millis(60, 1000);
const RETRY: Backoff = Backoff::from_millis(500, 5000);
const HEARTBEAT_RETRY: Duration = Duration::from_secs(1);
const REMOVAL_RETRY: Backoff = Backoff::from_millis(2000, 60_000);
/// An accepted write may still fail, so changes that the feed does not show by then are sent again.
const RESEND_AFTER: Duration = Duration::from_secs(4);
/// The beacon takes at most this share of what `RegisterInstance` is allowed.
const SHARE_OF_WRITES: f64 = 0.25;

pub(crate) struct Announcer {
    access: Arc<Access>,
    settings: Arc<Settings>,
    feed: Arc<FeedReader>,
    provisioner: Arc<Provisioner>,
    notices: Mutex<Notices>,
    /// The beacon as last sent, with its id.
    last_sent: Mutex<Option<(String, Beacon)>>,
    /// The namespaces in the last beacon that was accepted.
    recorded: Mutex<NamespaceFilter>,
    changed: Notify,
    /// Why the beacon cannot be written.
    failure: Mutex<Option<Error>>,
    /// Whether this cluster is to have a beacon. `None` until the feed has been read.
    wanted: Watched<Option<bool>>,
    is_muted: AtomicBool,
}

impl Announcer {
    pub(crate) fn new(
        access: Arc<Access>,
        settings: Arc<Settings>,
        feed: Arc<FeedReader>,
        provisioner: Arc<Provisioner>,
    ) -> Self {
        Self {
            access,
            settings,
            feed,
            provisioner,
            notices: Mutex::default(),
            last_sent: Mutex::default(),
            recorded: Mutex::default(),
            changed: Notify::new(),
            failure: Mutex::default(),
            wanted: Watched::new(None),
            is_muted: AtomicBool::new(false),
        }
    }

    pub(crate) fn set_wanted(&self, is_wanted: bool) {
        if *self.wanted.borrow() != Some(is_wanted) {
            self.wanted.set(Some(is_wanted));
        }
    }

    /// From now on the beacon is only ever removed.
    pub(crate) fn mute(&self) {
        self.is_muted.store(true, Ordering::Relaxed);
    }

    pub(crate) fn set_policy(&self, policy: ClusterPolicy) {
        self.notices.lock().policy = policy;
        self.changed.notify_one();
    }

    /// What this cluster's last beacon says, whichever leader wrote it.
    pub(crate) fn last_traffic(&self) -> Option<ClusterTraffic> {
        let sent = self.last_sent.lock().as_ref().map(|(_, b)| b.traffic());
        sent.or_else(|| self.feed.own_traffic())
    }

    /// Whether a read shows that this leader's beacon makes the pages count. An earlier one may be gone.
    pub(crate) fn has_named_pages(&self) -> bool {
        let sent = self.last_sent.lock().as_ref().map(|(_, sent)| sent.epoch);
        let seen = self.feed.own_beacons().latest;
        seen.is_some_and(|(_, seen)| Some(seen.epoch) == sent && seen.complete_pages().is_some())
    }

    pub(crate) fn set_pages(&self, pages: Option<PageIndex>) {
        self.notices.lock().pages = pages;
        self.changed.notify_one();
    }

    pub(crate) fn set_blind(&self, blind: bool) {
        self.notices.lock().blind = blind;
        self.changed.notify_one();
    }

    /// Goes on with the last beacon, marked as blind, after this leader has lost its API server. The
    /// cluster's pods may be fine, and would lose their traffic if it fell silent. Returns once a
    /// later leader has written its own. `access` must not be fenced.
    pub(crate) async fn keep_heartbeat(&self, access: &Access) {
        let Some((id, mut beacon)) = self.last_sent.lock().take() else {
            return;
        };
        beacon.blind = true;
        while access.namespaces.list(Priority::Feed).await.is_err() {
            sleep(HEARTBEAT_RETRY).await;
        }
        let mut due = Instant::now();
        loop {
            // Only a read just before the write keeps it from replacing a later leader's beacon.
            if let Ok(OwnBeacons { latest, .. }) = self.read_own(access, Priority::Feed).await {
                if latest.is_some_and(|(_, latest)| latest.epoch > beacon.epoch) {
                    return info!("another leader writes this cluster's beacon now");
                }
                if due <= Instant::now() {
                    let permit = access
                        .gateway
                        .admit(Operation::RegisterInstance, Priority::Feed)
                        .await;
                    let request = self.next_write(&id, &mut beacon);
                    if access.gateway.attempt(permit, &request).await.is_ok() {
                        due = Instant::now() + beacon.interval.saturating_sub(HEARTBEAT_RETRY);
                    }
                }
            }
            sleep(HEARTBEAT_RETRY).await;
        }
    }

    /// Reads this cluster's instances in the feed, apart from the reader.
    async fn read_own(&self, access: &Access, priority: Priority) -> Result<OwnBeacons, Error> {
        let found = access.discover(self.feed.location(), priority).await?;
        Ok(FeedRead::decode(&found.instances, &self.settings.identity).own)
    }

    /// Advances the beacon by one heartbeat.
    fn next_write(&self, id: &str, beacon: &mut Beacon) -> RegisterInstance {
        beacon.heartbeat += 1;
        beacon.written = self.settings.clock.now_millis();
        RegisterInstance {
            service: beacon.service.clone(),
            id: id.into(),
            attributes: beacon.encode(&self.settings.identity.clusterset),
            token: new_token(),
        }
    }

    pub(crate) fn add_joined(&self, namespaces: NamespaceFilter) {
        let all = self.notices.lock().joined | namespaces;
        self.set_joined(all);
    }

    /// An addition is written at once, and a removal with the next heartbeat.
    pub(crate) fn set_joined(&self, namespaces: NamespaceFilter) {
        if std::mem::replace(&mut self.notices.lock().joined, namespaces) != namespaces {
            self.changed.notify_one();
        }
    }

    /// Whether no beacon has the namespace yet, though one can be expected to.
    pub(crate) fn is_yet_to_record(&self, namespace: &str) -> bool {
        *self.wanted.borrow() == Some(true)
            && self.failure.lock().as_ref().is_none_or(Error::is_transient)
            && !self
                .recorded
                .lock()
                .contains(NamespaceFilter::of(namespace))
    }

    /// Why the beacon cannot be written.
    pub(crate) fn failure(&self) -> Option<String> {
        self.failure.lock().as_ref().map(Error::to_string)
    }

    /// Runs until dropped.
    pub(crate) async fn run(&self) {
        loop {
            let is_wanted = *self.wanted.borrow();
            let work = async {
                match is_wanted {
                    Some(true) if self.is_muted.load(Ordering::Relaxed) => {}
                    Some(true) => self.keep_writing().await,
                    Some(false) => self.keep_away().await,
                    None => {}
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = self.wanted.changed() => {}
                () = self.feed.claim_changed() => {}
                () = work => {}
            }
        }
    }

    async fn keep_writing(&self) {
        let (identity, now) = (&self.settings.identity, self.settings.clock.now_millis());
        let previous = self.feed.own_beacons().latest;
        if let Some((_, previous)) = &previous {
            self.add_joined(previous.joined);
        }
        let last = self.last_traffic();
        let traffic = self.notices.lock().policy.resolve(last);
        let mut beacon = Beacon {
            cluster: identity.cluster.clone(),
            uid: identity.uid.clone(),
            claimed: self.feed.claim_id(now),
            // By its node's clock a leader could fall behind one whose beacon it has not read.
            epoch: self.settings.stamp_clock.now_millis(),
            heartbeat: 0,
            written: 0,
            interval: interval_for(self.settings.cluster_ttl),
            drained: traffic.drained,
            weight: traffic.weight,
            replaces: self.feed.claim() == Claim::Replacing,
            joined: NamespaceFilter::default(),
            service: String::new(),
            blind: false,
            pages: None,
        };
        let mut id = previous
            .as_ref()
            .map_or_else(|| identity.beacon_id(), |(id, _)| id.clone());
        if let Some((_, previous)) = previous.filter(|(_, previous)| !previous.service.is_empty()) {
            let service = ServiceRef {
                handle: previous.service.into(),
                ours: true,
                dns: false,
            };
            self.access
                .services
                .insert(self.feed.location().clone(), service);
        }

        // How long Cloud Map takes before it accepts the next write; learned as we go.
        let mut turnaround = Duration::from_secs(1);
        let mut last_accepted: Option<Instant> = None;
        let mut stuck = StuckWrites::new(STUCK_AFTER);
        loop {
            let (began, mut busy, mut failures) = (Instant::now(), 0, 0);
            while let Err(error) = self.write(&id, &mut beacon).await {
                if error.kind == ErrorKind::Conflict {
                    busy += 1;
                    let now = Instant::now().into_std();
                    if stuck.blocked(&id.as_str().into(), now, now) {
                        id = format!("{}-{}", identity.beacon_id(), beacon.heartbeat);
                    }
                    sleep(BUSY_RETRY.after(busy)).await;
                    continue;
                }
                failures += 1;
                if error.kind == ErrorKind::Quota {
                    id = self.feed.own_beacons().latest.map_or(id, |(id, _)| id);
                }
                let pause = if error.is_transient() {
                    RETRY.after(failures)
                } else {
                    beacon.interval
                };
                if !error.is_transient() || failures > 2 {
                    self.report(Some(error));
                }
                sleep(pause).await;
            }
            self.report(None);
            *self.recorded.lock() = beacon.joined;
            stuck.accepted(&id);
            if busy == 0 {
                stuck.landed();
            }
            let accepted = Instant::now();
            match last_accepted.replace(accepted) {
                Some(last) if busy > 0 && failures == 0 => {
                    turnaround = (accepted - last).min(turnaround * 2).min(RESEND_AFTER)
                }
                Some(last) if began - last <= turnaround * 2 => {
                    turnaround = turnaround.mul_f64(0.98).max(Duration::from_millis(50))
                }
                _ => {}
            }
            self.remove_old_id(&id, &beacon).await;
            let rate = (self.access.gateway).rate(Operation::RegisterInstance, Priority::Feed);
            let min_gap = Duration::from_secs_f64((rate * SHARE_OF_WRITES).recip());
            sleep_until(accepted + turnaround.max(min_gap).min(beacon.interval)).await;
            self.await_next_write(&beacon, accepted).await;
        }
    }

    /// Waits until there is news, a heartbeat is due, or the last write seems lost.
    async fn await_next_write(&self, beacon: &Beacon, written: Instant) {
        let mut deadline = written + RESEND_AFTER.min(beacon.interval);
        while self.notices.lock().are_in(beacon) {
            tokio::select! {
                biased;
                () = self.changed.notified() => continue,
                () = sleep_until(deadline) => {}
            }
            let news = |beacon: &Beacon| (beacon.epoch, beacon.traffic(), beacon.blind);
            let shown = self.feed.own_beacons().latest.is_some_and(|(_, seen)| {
                news(&seen) == news(beacon)
                    && !PageIndex::has_news(beacon.pages.as_ref(), seen.pages.as_ref())
            });
            if !shown || deadline >= written + beacon.interval {
                return;
            }
            deadline = written + beacon.interval;
        }
    }

    async fn write(&self, id: &str, beacon: &mut Beacon) -> Result<(), Error> {
        let (gateway, location) = (&self.access.gateway, self.feed.location());
        let service = self
            .provisioner
            .ensure(location, false, Priority::Feed)
            .await?;
        let permit = gateway
            .admit(Operation::RegisterInstance, Priority::Feed)
            .await;
        // Readers ignore a beacon that seems older than the last, as it would after a clock's step back.
        if let Some((_, seen)) = self.feed.own_beacons().latest
            && seen.position() > beacon.position()
        {
            beacon.epoch = seen.epoch.saturating_add(1);
        }
        self.notices.lock().put_in(beacon);
        beacon.service = service.to_string();
        beacon.claimed = self.feed.claim_id(beacon.claimed);
        let request = self.next_write(id, beacon);
        *self.last_sent.lock() = Some((id.into(), beacon.clone()));
        let result = gateway.attempt(permit, &request).await;
        if matches!(&result, Err(error) if error.kind == ErrorKind::NotFound) {
            self.access.services.evict(location);
        }
        result.map(drop)
    }

    fn report(&self, failure: Option<Error>) {
        let metrics = self.access.metrics();
        metrics.beacon_failing.set(failure.is_some().into());
        let mut reported = self.failure.lock();
        match (&*reported, &failure) {
            (None, Some(error)) => {
                warn!(cause = %error, "this cluster's beacon cannot be written, so others must poll its pages or its instances")
            }
            (Some(_), None) => info!("this cluster's beacon is written again"),
            _ => {}
        }
        *reported = failure;
    }

    /// Deregisters one earlier id of the beacon. If its operation is still running, a later
    /// heartbeat tries again.
    async fn remove_old_id(&self, current: &str, beacon: &Beacon) {
        let OwnBeacons { mut ids, latest } = self.feed.own_beacons();
        ids.retain(|id| id != current);
        if latest.is_some_and(|(id, _)| id == current)
            && let Some(id) = fastrand::choice(ids)
        {
            let (gateway, service) = (&self.access.gateway, beacon.service.clone());
            let call = DeregisterInstance { service, id };
            let permit = gateway.admit(Operation::DeregisterInstance, Priority::Feed);
            let _ = gateway.attempt(permit.await, &call).await;
        }
    }

    /// Removes the beacon, and again whenever a read shows one: a late write has brought it back, or
    /// its removal was denied.
    async fn keep_away(&self) {
        loop {
            self.remove().await;
            sleep(MAX_LAG).await;
            while self.feed.own_beacons().ids.is_empty() {
                sleep(MAX_LAG).await;
            }
        }
    }

    /// Returns once a read shows no beacon of this cluster, or the feed may not be used.
    pub(crate) async fn remove(&self) {
        *self.last_sent.lock() = None;
        let mut attempt = 0;
        loop {
            attempt += 1;
            match self.try_to_remove().await {
                Ok(true) => return,
                Err(error) if error.is_permission_denied() && attempt > 3 => {
                    return info!(cause = %error, "any beacon of this cluster stays in the feed");
                }
                _ => sleep(REMOVAL_RETRY.after(attempt)).await,
            }
        }
    }

    async fn try_to_remove(&self) -> Result<bool, Error> {
        let location = self.feed.location();
        let own = self.read_own(&self.access, Priority::First).await?;
        for id in own.ids.iter().cloned() {
            let service = match &own.latest {
                Some((_, beacon)) if !beacon.service.is_empty() => beacon.service.clone(),
                _ => {
                    let service = self.provisioner.ensure(location, true, Priority::Change);
                    service.await?.to_string()
                }
            };
            info!("taking this cluster's beacon away");
            let call = DeregisterInstance { service, id };
            self.access.gateway.call(Priority::Change, &call).await?;
        }
        Ok(own.ids.is_empty())
    }
}
