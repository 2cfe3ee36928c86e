//! Keeps this cluster's beacon: its heartbeat, and its latest changes.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::reader::FeedReader;
use crate::cloudmap::access::Access;
use crate::cloudmap::catalog::{Provisioner, ServiceRef};
use crate::cloudmap::client::wire::{DeregisterInstance, RegisterInstance, new_token};
use crate::cloudmap::client::{Error, ErrorKind, Operation};
use crate::cloudmap::settings::Settings;
use crate::model::export::Claim;
use crate::model::format::Announcement;
use crate::model::format::beacon::{Beacon, ChangeLog, interval_for, set_written};
use crate::model::peers::{FeedRead, OwnBeacons};
use crate::model::{MAX_LAG, Priority, ServiceKey};
use crate::tasks::Backoff;

/// While the last write's operation is still running.
const BUSY_RETRY: Backoff = Backoff::from_millis(60, 1000);
const RETRY: Backoff = Backoff::from_millis(500, 5000);
const REMOVAL_RETRY: Backoff = Backoff::from_millis(2000, 60_000);
/// An accepted write may still fail, so changes that the feed does not show by then are sent again.
const RESEND_AFTER: Duration = Duration::from_secs(4);
/// If an operation blocks the beacon for this long, the beacon moves to a new instance id.
const NEW_ID_AFTER: Duration = Duration::from_secs(8);
/// The beacon takes at most this share of what `RegisterInstance` is allowed.
const SHARE_OF_WRITES: f64 = 0.25;

pub struct Announcer {
    access: Arc<Access>,
    settings: Arc<Settings>,
    feed: Arc<FeedReader>,
    provisioner: Arc<Provisioner>,
    log: Mutex<ChangeLog>,
    drained: watch::Sender<bool>,
    changed: Notify,
    /// Why the beacon cannot be written.
    failure: Mutex<Option<Error>>,
    retired: watch::Sender<bool>,
}

impl Announcer {
    pub fn new(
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
            log: Mutex::default(),
            drained: watch::Sender::new(false),
            changed: Notify::new(),
            failure: Mutex::default(),
            retired: watch::Sender::new(false),
        }
    }

    pub fn announce(&self, key: &ServiceKey, change: Announcement) {
        if self.settings.change_feed {
            self.log.lock().push(key, change);
            self.changed.notify_one();
        }
    }

    pub fn set_drained(&self, drained: bool) {
        if self.drained.send_replace(drained) != drained {
            self.changed.notify_one();
        }
    }

    /// Why the beacon cannot be written.
    pub fn failure(&self) -> Option<Error> {
        self.failure.lock().clone()
    }

    /// Stops the beacon for good, and takes it away.
    pub async fn retire(&self) {
        self.retired.send_replace(true);
        self.remove().await;
    }

    pub async fn run(&self) {
        self.access.namespaces.first_listed().await;
        if !self.settings.change_feed {
            self.remove().await;
            // The last leader's final write may not have shown yet.
            sleep(MAX_LAG).await;
            return self.remove().await;
        }
        let (mut claim, mut retired) = (self.feed.watch_claim(), self.retired.subscribe());
        self.feed.first_read().await;
        loop {
            let ours = *claim.borrow_and_update() == Claim::Ours;
            let work = async {
                if ours {
                    self.keep_writing().await
                } else {
                    self.remove().await
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                _ = retired.wait_for(|retired| *retired) => return,
                _ = claim.changed() => {}
                () = work => {}
            }
        }
    }

    async fn keep_writing(&self) {
        let (identity, now) = (&self.settings.identity, self.settings.clock.now_millis());
        let previous = self.feed.own_beacons().latest;
        let mut beacon = Beacon {
            cluster: identity.cluster.clone(),
            uid: identity.uid.clone(),
            claimed: self.feed.claim_id(now),
            epoch: now,
            heartbeat: 0,
            interval: interval_for(self.settings.cluster_ttl),
            sequence: 0,
            forgotten: 0,
            drained: false,
            service: String::new(),
            changes: Vec::new(),
        };
        let mut id = previous
            .as_ref()
            .map_or_else(|| identity.beacon_id(), |(id, _)| id.clone());
        if let Some((_, previous)) = previous.filter(|(_, previous)| !previous.service.is_empty()) {
            let service = ServiceRef {
                handle: previous.service.into(),
                ours: true,
            };
            self.access
                .services
                .insert(self.feed.location().clone(), service);
        }

        // How long Cloud Map takes before it accepts the next write; learned as we go.
        let mut turnaround = Duration::from_secs(1);
        let mut last_accepted: Option<Instant> = None;
        loop {
            let (began, mut busy, mut failures) = (Instant::now(), 0, 0);
            while let Err(error) = self.write(&id, &mut beacon).await {
                if error.kind == ErrorKind::Conflict {
                    busy += 1;
                    if began.elapsed() >= NEW_ID_AFTER && busy % 4 == 0 {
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
            let min_gap = Duration::from_secs_f64(
                (self.access.gateway.rate(Operation::RegisterInstance) * SHARE_OF_WRITES).recip(),
            );
            sleep_until(accepted + turnaround.max(min_gap).min(beacon.interval)).await;
            self.await_next_write(&beacon, accepted).await;
        }
    }

    /// Waits until there is news, a heartbeat is due, or the last write seems lost.
    async fn await_next_write(&self, beacon: &Beacon, written: Instant) {
        let mut deadline = written + RESEND_AFTER.min(beacon.interval);
        while !self.log.lock().has_waiting() && *self.drained.borrow() == beacon.drained {
            tokio::select! {
                biased;
                () = self.changed.notified() => continue,
                () = sleep_until(deadline) => {}
            }
            let news = |beacon: &Beacon| (beacon.epoch, beacon.sequence, beacon.drained);
            let shown = self
                .feed
                .own_beacons()
                .latest
                .is_some_and(|(_, seen)| news(&seen) == news(beacon));
            if !shown || deadline >= written + beacon.interval {
                return;
            }
            deadline = written + beacon.interval;
        }
    }

    async fn write(&self, id: &str, beacon: &mut Beacon) -> Result<(), Error> {
        let service = self
            .provisioner
            .ensure(self.feed.location(), false, Priority::Urgent)
            .await?;
        let permit = self
            .access
            .gateway
            .admit(Operation::RegisterInstance, Priority::Urgent)
            .await;
        // Readers ignore a beacon that seems older than the last, as it would after a clock's step back.
        if let Some((_, seen)) = self
            .feed
            .own_beacons()
            .latest
            .filter(|(_, seen)| seen.position() > beacon.position())
        {
            beacon.epoch = seen.epoch.saturating_add(1);
        }
        self.log.lock().fill(beacon);
        beacon.heartbeat += 1;
        beacon.drained = *self.drained.borrow();
        beacon.service = service.to_string();
        beacon.claimed = self.feed.claim_id(beacon.claimed);
        let mut attributes = beacon.encode(&self.settings.identity.clusterset);
        set_written(&mut attributes, self.settings.clock.now_millis());
        let request = RegisterInstance {
            service: service.to_string(),
            id: id.into(),
            attributes,
            token: new_token(),
        };
        let result = self
            .access
            .gateway
            .attempt(permit, &request)
            .await
            .map(drop);
        if result
            .as_ref()
            .is_err_and(|error| error.kind == ErrorKind::NotFound)
        {
            self.access.services.evict(self.feed.location());
        }
        result
    }

    fn report(&self, failure: Option<Error>) {
        self.access
            .gateway
            .metrics()
            .beacon_failing
            .set(failure.is_some().into());
        let mut reported = self.failure.lock();
        match (&*reported, &failure) {
            (None, Some(error)) => {
                warn!(cause = %error, "this cluster's beacon cannot be written, so others must poll its services")
            }
            (Some(_), None) => info!("this cluster's beacon is written again"),
            _ => {}
        }
        *reported = failure;
    }

    /// Deregisters one earlier id of the beacon. If its operation is still running, a later
    /// heartbeat tries again.
    async fn remove_old_id(&self, current: &str, beacon: &Beacon) {
        let OwnBeacons { ids, latest } = self.feed.own_beacons();
        if latest.is_some_and(|(id, _)| id == current)
            && let Some(id) = fastrand::choice(
                ids.into_iter()
                    .filter(|id| id != current)
                    .collect::<Vec<_>>(),
            )
        {
            let permit = self
                .access
                .gateway
                .admit(Operation::DeregisterInstance, Priority::Urgent)
                .await;
            let _ = self
                .access
                .gateway
                .attempt(
                    permit,
                    &DeregisterInstance {
                        service: beacon.service.clone(),
                        id,
                    },
                )
                .await;
        }
    }

    /// Returns once a read shows no beacon of this cluster, or the feed may not be used at all.
    async fn remove(&self) {
        for attempt in 1.. {
            match self.try_to_remove().await {
                Ok(true) => return,
                Err(error) if error.kind == ErrorKind::Denied && attempt > 3 => return,
                _ => sleep(REMOVAL_RETRY.after(attempt)).await,
            }
        }
    }

    async fn try_to_remove(&self) -> Result<bool, Error> {
        let found = self
            .access
            .discover(self.feed.location(), Priority::First)
            .await?;
        let own = FeedRead::decode(&found.instances, &self.settings.identity).own;
        for id in &own.ids {
            let service = match own
                .latest
                .as_ref()
                .filter(|(_, beacon)| !beacon.service.is_empty())
            {
                Some((_, beacon)) => beacon.service.clone(),
                None => self
                    .provisioner
                    .ensure(self.feed.location(), true, Priority::Change)
                    .await?
                    .to_string(),
            };
            info!("taking this cluster's beacon away");
            self.access
                .gateway
                .call(
                    Priority::Change,
                    &DeregisterInstance {
                        service,
                        id: id.clone(),
                    },
                )
                .await?;
        }
        Ok(own.ids.is_empty())
    }
}
