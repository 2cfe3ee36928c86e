//! Reads every cluster's beacon, once a second.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{error, info, warn};

use crate::cloudmap::access::Discovered;
use crate::cloudmap::read::directory::Directory;
use crate::cloudmap::{Access, Error, Operation, Settings};
use crate::model::format::attributes::Flaw;
use crate::model::format::beacon::Beacon;
use crate::model::peers::{Liveness, News};
use crate::model::{Location, Priority, Source};
use crate::tasks::Backoff;

const PERIOD: Duration = Duration::from_secs(1);
const RETRY: Backoff = Backoff::from_millis(1000, 4000);
/// After this long without a successful read, the feed cannot be used.
const GIVEN_UP: Duration = Duration::from_secs(8);
/// Other reads wait no longer than this for the feed's first.
const HEAD_START: Duration = Duration::from_secs(3);

/// Whether this cluster may use its id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    Unknown,
    Ours,
    /// The cluster with this UID had it first.
    Lost(Arc<str>),
}

/// This cluster's instances in the feed, as last read.
#[derive(Clone, Debug, Default)]
pub struct OwnBeacons {
    pub ids: Vec<String>,
    /// The newest that can be read, with its id.
    pub latest: Option<(String, Beacon)>,
}

pub struct Feed {
    access: Arc<Access>,
    settings: Arc<Settings>,
    directory: Arc<Directory>,
    pub location: Location,
    pub claim: watch::Sender<Claim>,
    /// `None` until a read has succeeded.
    pub own: watch::Sender<Option<OwnBeacons>>,
    /// Since when this cluster has used its id, in Unix milliseconds.
    pub claimed: Mutex<Option<u64>>,
    /// Why the feed cannot be used.
    pub unusable: Mutex<Option<String>>,
    pub gap: Notify,
}

impl Feed {
    pub fn new(access: Arc<Access>, settings: Arc<Settings>, directory: Arc<Directory>) -> Self {
        Self {
            location: access.layout.feed(&settings.identity.clusterset),
            claim: watch::Sender::new(if settings.change_feed {
                Claim::Unknown
            } else {
                Claim::Ours
            }),
            own: watch::Sender::new(None),
            claimed: Mutex::default(),
            unusable: Mutex::default(),
            gap: Notify::new(),
            access,
            settings,
            directory,
        }
    }

    pub async fn run(&self) {
        self.access.namespaces.first_listed().await;
        let open = async {
            if self.settings.change_feed {
                let _ = timeout(
                    HEAD_START,
                    self.claim
                        .subscribe()
                        .wait_for(|claim| *claim != Claim::Unknown),
                )
                .await;
            }
            self.directory.open.send_replace(true);
        };
        if self.settings.change_feed {
            tokio::join!(open, self.follow());
        } else {
            open.await;
        }
    }

    async fn follow(&self) {
        let (mut skipped, mut failures, mut last_success) = (Vec::new(), 0, Instant::now());
        loop {
            let permit = self
                .access
                .gateway
                .admit(Operation::DiscoverInstances, Priority::Urgent)
                .await;
            let began = Instant::now();
            match self.access.discover_once(&self.location, permit).await {
                Ok(discovered) => {
                    (failures, last_success) = (0, Instant::now());
                    self.take_in(&discovered, &mut skipped);
                }
                Err(error) => {
                    failures += 1;
                    self.fail(&error, last_success);
                }
            }
            sleep_until(began + PERIOD.max(RETRY.after(failures))).await;
        }
    }

    fn fail(&self, error: &Error, last_success: Instant) {
        if error.is_transient() && last_success.elapsed() < GIVEN_UP {
            return;
        }
        *self.unusable.lock() = Some(error.to_string());
        // Exports wait for the feed, unless it is the one thing in Cloud Map that cannot be read.
        let others_work = self
            .directory
            .state
            .lock()
            .first_success
            .is_some_and(|first| first.elapsed() >= GIVEN_UP);
        if others_work && *self.claim.borrow() == Claim::Unknown {
            self.set_claim(Claim::Ours);
        }
    }

    /// This cluster's instances, the newest beacon of each cluster, and what could not be read.
    pub fn decode(
        &self,
        discovered: &Discovered,
    ) -> (OwnBeacons, Vec<Beacon>, Vec<(String, Flaw)>) {
        let (own_source, own_prefix) = (
            self.settings.identity.source(),
            self.settings.identity.id_prefix(),
        );
        let (mut own, mut flawed) = (OwnBeacons::default(), Vec::new());
        let mut newest: BTreeMap<Source, (&String, Beacon)> = BTreeMap::new();
        for instance in &discovered.instances {
            own.ids.extend(
                instance
                    .id
                    .starts_with(&own_prefix)
                    .then(|| instance.id.clone()),
            );
            match Beacon::decode(&instance.attributes) {
                Ok(beacon)
                    if newest
                        .get(&beacon.source())
                        .is_some_and(|(_, other)| other.position() > beacon.position()) => {}
                Ok(beacon) => drop(newest.insert(beacon.source(), (&instance.id, beacon))),
                Err(flaw) => flawed.push((instance.id.clone(), flaw)),
            }
        }
        own.ids.sort();
        let latest = newest
            .get(&own_source)
            .filter(|(id, _)| own.ids.contains(id));
        own.latest = latest.map(|(id, beacon)| ((*id).clone(), beacon.clone()));
        (
            own,
            newest.into_values().map(|(_, beacon)| beacon).collect(),
            flawed,
        )
    }

    fn take_in(&self, discovered: &Discovered, skipped: &mut Vec<(String, Flaw)>) {
        let source = self.settings.identity.source();
        let (own, beacons, flawed) = self.decode(discovered);
        self.directory
            .report_skipped(&self.location.to_string(), skipped, flawed);
        *self.unusable.lock() = discovered.namespace_missing.then(|| {
            format!(
                "The feed's Cloud Map namespace \"{}\" does not exist",
                self.location.namespace
            )
        });
        let claimed = {
            let mut claimed = self.claimed.lock();
            *claimed = own
                .latest
                .iter()
                .map(|(_, beacon)| beacon.claimed)
                .chain(*claimed)
                .min();
            *claimed
        };

        let mut state = self.directory.state.lock();
        let news = state.peers.observe(beacons, Instant::now().into_std());
        let rival = state
            .peers
            .outranking(&source, claimed)
            .filter(|_| self.settings.mode.exports());
        let claim = rival.map_or(Claim::Ours, |beacon| Claim::Lost(beacon.uid.clone()));
        for item in &news {
            if let News::PeerStatus(peer) = item
                && *peer != source
                && let Some(standing) = state.peers.get(peer).map(|peer| peer.standing())
            {
                match standing.liveness {
                    Liveness::Stale => {
                        warn!(peer = %peer.cluster, "a cluster is stale: its beacon has not moved for --cluster-ttl")
                    }
                    Liveness::Live => {
                        info!(peer = %peer.cluster, drained = standing.drained, "a cluster is live")
                    }
                    Liveness::Unproven => {}
                }
            }
        }
        drop(state);

        if self.directory.hear(news) && *self.directory.open.borrow() {
            self.gap.notify_one();
        }
        self.own.send_replace(Some(own));
        self.set_claim(claim);
    }

    fn set_claim(&self, claim: Claim) {
        if *self.claim.borrow() == claim {
            return;
        }
        if let Claim::Lost(uid) = &claim {
            error!("{}", self.settings.explain_twin(uid));
        }
        self.access
            .gateway
            .metrics()
            .duplicate_cluster_id
            .set(matches!(claim, Claim::Lost(_)).into());
        self.claim.send_replace(claim);
        self.directory
            .keys()
            .iter()
            .for_each(|key| self.directory.notify(key));
    }
}
