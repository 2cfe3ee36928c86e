//! Leader election on one Lease. Times are taken on our own clock, never read from the Lease.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use kube_runtime::watcher::Config;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::{debug, info, warn};

use super::watch::watch;
use super::{ApiServer, ClientLimits, Failure, Projection, Store};
use crate::api::marks;
use crate::model::{ServiceKey, printable};
use crate::tasks::{Fence, WallClock};

const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// A leader stops writing this long after it sent its last successful renewal.
const RENEW_DEADLINE: Duration = Duration::from_secs(8);
/// A standby takes a Lease of ours that has not been renewed for this long.
const LEASE_DURATION: Duration = Duration::from_secs(12);
/// The Lease's `leaseDurationSeconds`, which the AWS controller waits. It is longer, so that a standby of ours comes first.
const ADVERTISED_SECONDS: i32 = 15;

impl Projection for Lease {
    type Object = Self;

    fn project(lease: &Self) -> Option<Self> {
        Some(lease.clone())
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    let holder = lease.spec.as_ref()?.holder_identity.as_deref();
    holder.filter(|holder| !holder.is_empty())
}

/// Its holder, unless that has stepped down.
pub(crate) fn active_holder(lease: &Lease) -> Option<&str> {
    let released_by = lease.annotations().get(marks::RELEASED_BY);
    holder(lease).filter(|holder| released_by.is_none_or(|by| by != holder))
}

pub(crate) fn is_ours(holder: &str) -> bool {
    holder.rsplit('_').nth(1) == Some(marks::CONTROLLER)
}

/// Whether the AWS controller has held this Lease.
pub(crate) fn shows_aws_controller(lease: &Lease) -> bool {
    !lease.annotations().contains_key(marks::CREATED)
        || holder(lease).is_some_and(|holder| !is_ours(holder))
}

pub(crate) struct Elector {
    api: Api<Lease>,
    server: ApiServer,
    key: ServiceKey,
    name: String,
    fence: Fence,
    clock: WallClock,
    watched: Store<Lease>,
    held: Mutex<Option<Lease>>,
}

impl Elector {
    /// Closes `fence`, and opens it only while this replica leads.
    pub(crate) fn new(
        api: &ApiServer,
        limits: &ClientLimits,
        namespace: &str,
        fence: Fence,
        clock: WallClock,
    ) -> Self {
        // A renewal never waits behind other requests, and one that hangs leaves time for another.
        let api = api.unfenced(&ClientLimits {
            qps: 10.0,
            burst: 10,
            timeout: limits.timeout.min(RENEW_DEADLINE / 2),
            ..limits.clone()
        });
        fence.open_until(Instant::now());
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "unnamed".into());
        Self {
            api: Api::namespaced(api.client.clone(), namespace),
            server: api,
            key: ServiceKey::unchecked(namespace, marks::LEASE),
            name: format!("{host}_{}_{:08x}", marks::CONTROLLER, fastrand::u32(..)),
            fence,
            clock,
            watched: Store::default(),
            held: Mutex::default(),
        }
    }

    /// Watches the Lease, until dropped.
    pub(crate) async fn run(&self) {
        let only_ours = Config::default().fields(&format!("metadata.name={}", marks::LEASE));
        let leases = |client| Api::namespaced(client, self.key.namespace());
        watch(&self.server, "Lease", leases, only_ours, &[&self.watched]).await;
    }

    /// Waits for the lead. Returns the deadline to pass to [`Self::hold`].
    pub(crate) async fn acquire(&self) -> Instant {
        self.watched.synced().await;
        let (mut free_at, mut logged_holder, mut logged_failure) = (Instant::now(), None, false);
        loop {
            let (changed, lease) = (self.watched.changed(), self.watched.get(&self.key));
            // The holder of a deleted Lease does not know yet, so the wait for it goes on.
            if let Some(lease) = &lease {
                let takeover_delay = self.takeover_delay(lease);
                free_at = Instant::now() + takeover_delay;
                if let Some(holder) = holder(lease)
                    .map(printable)
                    .filter(|_| !takeover_delay.is_zero())
                    && logged_holder.replace(holder.clone()).as_ref() != Some(&holder)
                {
                    info!(holder, lease = %self.key, "standing by while another holds the Lease");
                }
            }
            tokio::pin!(changed);
            while timeout_at(free_at, &mut changed).await.is_err() {
                let deadline = Instant::now() + RENEW_DEADLINE;
                match self.write(lease.as_deref().cloned()).await {
                    Ok(()) if Instant::now() < deadline => {
                        self.fence.open_until(deadline);
                        info!(lease = %self.key, "took the lead");
                        return deadline;
                    }
                    Err(error) if !logged_failure && !is_lost_race(&error) => {
                        logged_failure = true;
                        warn!(error = %Failure::from(error), lease = %self.key, "cannot take the Lease. Check --leader-election-namespace and the RBAC there");
                    }
                    outcome => debug!(?outcome, "the Lease was not taken"),
                }
                free_at = Instant::now() + RENEW_INTERVAL;
            }
        }
    }

    /// How long a Lease must stay unchanged before it may be taken.
    fn takeover_delay(&self, lease: &Lease) -> Duration {
        match active_holder(lease).filter(|holder| *holder != self.name) {
            None => Duration::ZERO,
            Some(holder) if is_ours(holder) => LEASE_DURATION,
            Some(_) => {
                let seconds = lease
                    .spec
                    .as_ref()
                    .and_then(|spec| spec.lease_duration_seconds);
                Duration::from_secs(seconds.unwrap_or(ADVERTISED_SECONDS).unsigned_abs().into())
            }
        }
    }

    /// Renews the Lease, until the lead is lost, and returns why. If the API server was
    /// unavailable, no other replica may be able to lead either.
    pub(crate) async fn hold(&self, mut deadline: Instant) -> Failure {
        let cause = loop {
            sleep_until(deadline - RENEW_DEADLINE + RENEW_INTERVAL).await;
            let mut cause = Failure::Unavailable("the Lease was not renewed in time".into());
            let renewed = timeout_at(deadline, self.renew(&mut cause)).await;
            // A process that was suspended finds both the answer and the deadline waiting.
            match renewed.ok().flatten().filter(|_| Instant::now() < deadline) {
                Some(sent) => deadline = sent + RENEW_DEADLINE,
                None => break cause,
            }
            self.fence.open_until(deadline);
        };
        self.fence.open_until(Instant::now());
        *self.held.lock() = None;
        warn!(cause = %cause, "lost the lead, and stopped writing");
        cause
    }

    /// Returns when the successful attempt was sent, or `None` if another holds the Lease.
    async fn renew(&self, cause: &mut Failure) -> Option<Instant> {
        loop {
            let (sent, held) = (Instant::now(), self.held.lock().clone());
            match self.write(held).await {
                Ok(()) => return Some(sent),
                Err(error) => *cause = error.into(),
            }
            if let Some(current) = self.read().await {
                if current
                    .as_ref()
                    .is_some_and(|lease| holder(lease) != Some(&self.name))
                {
                    *cause = Failure::Outdated("another replica holds the Lease".into());
                    return None;
                }
                *self.held.lock() = current;
            }
            sleep(RENEW_INTERVAL / 4).await;
        }
    }

    /// `None` if no answer comes soon. The failure of the write before it is the one to report.
    async fn read(&self) -> Option<Option<Lease>> {
        timeout(RENEW_INTERVAL, self.api.get_opt(marks::LEASE))
            .await
            .ok()?
            .ok()
    }

    /// Runs `work` until another replica is seen to hold the Lease.
    pub(crate) async fn while_no_other_leads(&self, work: impl Future<Output = ()>) {
        let is_others = |lease: &Lease| holder(lease).is_some_and(|holder| holder != self.name);
        // After a suspension the watch is behind.
        if self.read().await.flatten().as_ref().is_some_and(is_others) {
            return;
        }
        // The watch may still show the holder before us, so only a change counts.
        let before = self.watched.get(&self.key);
        let taken = self.watched.wait_for(|| {
            let lease = self.watched.get(&self.key);
            lease != before && lease.as_deref().is_some_and(is_others)
        });
        tokio::select! {
            biased;
            () = taken => {}
            () = work => {}
        }
    }

    async fn write(&self, old: Option<Lease>) -> kube::Result<()> {
        let now = Timestamp::from_millisecond(self.clock.now_millis() as i64)
            .ok()
            .map(MicroTime);
        let exists = old.is_some();
        let mut lease = old.unwrap_or_default();
        if !exists {
            lease.metadata.name = Some(marks::LEASE.into());
            lease
                .annotations_mut()
                .insert(marks::CREATED.into(), "true".into());
        } else if shows_aws_controller(&lease) {
            lease.annotations_mut().remove(marks::CREATED);
        }
        lease.annotations_mut().remove(marks::RELEASED_BY);
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.replace(self.name.clone()).as_ref() != Some(&self.name) {
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(
                spec.lease_transitions
                    .map_or(0, |count| count.saturating_add(1)),
            );
        }
        (spec.renew_time, spec.lease_duration_seconds) = (now, Some(ADVERTISED_SECONDS));
        let written = if exists {
            self.api
                .replace(marks::LEASE, &PostParams::default(), &lease)
                .await?
        } else {
            self.api.create(&PostParams::default(), &lease).await?
        };
        *self.held.lock() = Some(written);
        Ok(())
    }

    /// Lets a standby take over at once. The holder stays, or a waiting AWS controller would join the race.
    pub(crate) async fn release(&self) {
        self.fence.open_until(Instant::now());
        if self.held.lock().take().is_none() {
            return;
        }
        // A renewal may still be under way, and make the first attempt conflict.
        let mut cause = String::from("the API server did not answer");
        let attempts = async {
            while let Err(error) = self.mark_released().await {
                cause = Failure::from(error).to_string();
                sleep(RENEW_INTERVAL / 8).await;
            }
        };
        if timeout(RENEW_INTERVAL, attempts).await.is_err() {
            warn!(
                cause,
                "could not release the Lease. A standby takes over when it runs out"
            );
        }
    }

    async fn mark_released(&self) -> kube::Result<()> {
        let mut lease = self.api.get(marks::LEASE).await?;
        if holder(&lease) == Some(&self.name) {
            lease
                .annotations_mut()
                .insert(marks::RELEASED_BY.into(), self.name.clone());
            self.api
                .replace(marks::LEASE, &PostParams::default(), &lease)
                .await?;
        }
        Ok(())
    }
}

/// Whether another replica has changed, created or deleted the Lease first.
fn is_lost_race(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else {
        return false;
    };
    let lacks_namespace = status
        .details
        .iter()
        .any(|missing| missing.kind == "namespaces");
    status.code == 409 || status.code == 404 && !lacks_namespace
}
