//! Everything that talks to Cloud Map.
//!
//! ```text
//!  export ──► publisher ──► publication ──► announcer      feed ──► directory ◄── sweep, polling
//!                                │              │            │          │  └──► export, import
//!                                └ provisioner ─┴─ catalog, namespaces ─┘
//!                                            gateway ──► budget, sdk
//! ```

mod access;
mod catalog;
pub mod client;
mod feed;
mod gauges;
mod read;
mod write;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::info;

pub use access::{Access, AccessSettings, Discovered};
pub use catalog::{Pace, ServiceRef};
pub use client::{Aws, AwsSettings, Error, ErrorKind, Limits, Operation, RateOverride};
pub use read::directory::Listener;

use crate::model::conditions::Progress;
use crate::model::export::local::LocalExport;
use crate::model::view::View;
use crate::model::{
    CurrentOrigin, Identity, MAX_LAG, Mode, Origin, Priority, ServiceKey, Source, Writer,
};
use crate::tasks::WallClock;
use catalog::{Provisioner, ProvisionerSettings};
use client::wire;
use feed::announcer;
use feed::reader::{Claim, Feed};
use read::{directory, polling, sweep};
use write::publisher;

pub struct Settings {
    pub identity: Identity,
    pub mode: Mode,
    pub region: String,
    pub change_feed: bool,
    pub poll_interval: Duration,
    pub cluster_ttl: Duration,
    pub empty_service_ttl: Duration,
    pub create_namespaces: bool,
    pub tags: wire::Tags,
    pub clock: WallClock,
    /// Orders this cluster's writes, so all of its leaders should have the same.
    pub stamp_clock: WallClock,
    /// Whether this cluster exports or imports a service. Only those are polled.
    pub interest: Box<dyn Fn(&ServiceKey) -> bool + Send + Sync>,
}

impl Settings {
    /// Whose instances this process writes. One that only imports reads its own cluster's like any other's.
    fn own_source(&self) -> Option<Source> {
        self.mode.exports().then(|| self.identity.source())
    }

    fn explain_twin(&self, uid: &str) -> String {
        let id = &self.identity.cluster;
        format!(
            "Duplicate cluster id: \"{id}\" is already used by the cluster whose kube-system namespace has the UID {uid}, so \
             nothing is exported from here. Give this cluster another id or, if it replaces that one, run \
             `cloudmap-mcs prune --cluster {id}`"
        )
    }
}

/// Somebody else's claim to this cluster's id.
#[derive(Clone, Debug, Default)]
pub struct Rivalry {
    /// Why this cluster must not export the service.
    pub obstacle: Option<String>,
    /// The AWS controller has instances under our id, which would be ours if it ran here.
    pub predecessor: bool,
}

/// Cloud Map for one term as the leader.
pub struct CloudMap {
    access: Arc<Access>,
    settings: Arc<Settings>,
    directory: Arc<directory::Directory>,
    feed: Arc<Feed>,
    announcer: Arc<announcer::Announcer>,
    publisher: Arc<publisher::Publisher>,
    sweep: sweep::Sweep,
}

impl CloudMap {
    pub fn new(access: Access, settings: Settings) -> Self {
        let (access, settings) = (Arc::new(access), Arc::new(settings));
        let directory = Arc::new(directory::Directory::new(access.clone(), settings.clone()));
        let feed = Arc::new(Feed::new(
            access.clone(),
            settings.clone(),
            directory.clone(),
        ));
        let provisioner = Arc::new(Provisioner::new(
            access.gateway.clone(),
            access.namespaces.clone(),
            access.services.clone(),
            ProvisionerSettings {
                create_namespaces: settings.create_namespaces,
                tags: settings.tags.clone(),
                feed_namespace: feed.location.namespace.clone(),
            },
        ));
        let announcer = Arc::new(announcer::Announcer::new(
            access.clone(),
            settings.clone(),
            feed.clone(),
            provisioner.clone(),
        ));
        let publisher = publisher::Publisher::new(
            access.clone(),
            settings.clone(),
            directory.clone(),
            provisioner.clone(),
            announcer.clone(),
        );
        let polling = polling::Polling {
            access: access.clone(),
            settings: settings.clone(),
            directory: directory.clone(),
            feed: feed.clone(),
            announcer: announcer.clone(),
            reason: Default::default(),
        };
        let sweep = sweep::Sweep {
            access: access.clone(),
            settings: settings.clone(),
            directory: directory.clone(),
            feed: feed.clone(),
            provisioner,
            polling: Arc::new(polling),
            listing_wanted: Default::default(),
        };
        Self {
            access,
            settings,
            directory,
            feed,
            announcer,
            publisher: Arc::new(publisher),
            sweep,
        }
    }

    /// Does all the work, until dropped.
    pub async fn run(&self) {
        let writing = async {
            if self.settings.mode.exports() {
                tokio::join!(biased; self.sweep.provisioner.run(), self.announcer.run(), self.publisher.run());
            }
        };
        let gauges = async {
            loop {
                gauges::update(self);
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::join!(
            biased;
            self.access.namespaces.run(),
            self.feed.run(),
            self.directory.run(),
            writing,
            self.sweep.run(),
            self.sweep.polling.run(),
            gauges,
        );
    }

    pub fn identity(&self) -> &Identity {
        &self.settings.identity
    }

    /// `listener` hears of each service whose view, progress or rivalry has changed.
    pub fn listen(&self, listener: Listener) {
        self.directory.listeners.lock().push(listener);
    }

    pub fn keys(&self) -> Vec<ServiceKey> {
        self.directory.keys()
    }

    /// `None` until a read has succeeded; asking causes one.
    pub fn view(&self, key: &ServiceKey) -> Option<Arc<View>> {
        self.directory.view(key)
    }

    /// Why the service cannot be read, once that has lasted a few seconds.
    pub fn trouble(&self, key: &ServiceKey) -> Option<Error> {
        self.directory.trouble(key)
    }

    /// A read that fails is repeated anyway, with backoff.
    pub fn read_at(&self, key: &ServiceKey, at: Instant) {
        if !self.directory.state.lock().track(key).is_failing() {
            self.directory.read_at(key, Priority::First, at);
        }
    }

    /// Looks for services that the feed has not told of.
    pub fn list_soon(&self) {
        self.sweep.listing_wanted.notify_one();
    }

    /// Whether everything that existed at the start has been read.
    pub fn has_read_all(&self) -> bool {
        let state = self.directory.state.lock();
        self.sweep.provisioner.is_first_listing_done()
            && state
                .services
                .iter()
                .all(|(key, tracked)| tracked.read.is_some() || !(self.settings.interest)(key))
    }

    /// Makes Cloud Map hold `wanted` for this cluster, or nothing. Listeners hear when the progress changes.
    pub fn publish(&self, key: &ServiceKey, wanted: Option<LocalExport>) -> Progress {
        let view = self
            .view(key)
            .filter(|_| *self.feed.claim.borrow() != Claim::Unknown);
        let Some(view) = view else {
            return self.trouble(key).map_or(Progress::Underway, |error| {
                Progress::ReadsFailing(error.to_string())
            });
        };
        // An earlier leader's last registrations may not show yet.
        if wanted.is_none() && view.within_startup_lag() {
            self.directory
                .state
                .lock()
                .track(key)
                .recheck
                .get_or_insert(Instant::from_std(view.first_read) + MAX_LAG);
        }
        self.publisher.publish(key, wanted, &view)
    }

    pub fn set_drained(&self, drained: bool) {
        self.announcer.set_drained(drained);
    }

    /// The sources whose instances this process writes.
    pub fn own_sources(&self) -> Vec<Source> {
        let adopted = self
            .publisher
            .adopting
            .load(Ordering::Relaxed)
            .then(|| self.settings.identity.predecessor());
        self.settings
            .own_source()
            .into_iter()
            .chain(adopted)
            .collect()
    }

    /// Takes the AWS controller's instances under this cluster's id for ours.
    pub fn adopt(&self) {
        if !self.publisher.adopting.swap(true, Ordering::Relaxed) {
            info!("the AWS controller ran in this cluster, so its instances are adopted");
            self.keys()
                .iter()
                .for_each(|key| self.directory.notify(key));
        }
    }

    pub fn rivalry(&self, view: Option<&View>) -> Rivalry {
        if let Claim::Lost(uid) = &*self.feed.claim.borrow() {
            return Rivalry {
                obstacle: Some(self.settings.explain_twin(uid)),
                predecessor: false,
            };
        }
        // A twin without a beacon shows only by its instances. Whoever has some already keeps the service.
        let (own, id) = (self.own_sources(), &self.settings.identity.cluster);
        let namesakes = view
            .iter()
            .flat_map(|view| &view.shares)
            .filter(|share| share.source.cluster == *id && !share.instances.is_empty());
        let (ours, others): (Vec<_>, Vec<_>) =
            namesakes.partition(|share| own.contains(&share.source));
        let obstacle = others.iter().filter(|share| ours.is_empty() && share.standing.is_none()).find_map(|share| match &share.source.writer {
            Writer::Uid(uid) => Some(self.settings.explain_twin(uid)),
            Writer::AwsController => Some(format!(
                "Duplicate cluster id: the AWS controller exports this service as \"{id}\", and nothing shows that it ran in this \
                 cluster. Give this cluster another id or, if it replaces that one, run `cloudmap-mcs prune --cluster {id}`"
            )),
            Writer::Unknown => None,
        });
        Rivalry {
            obstacle,
            predecessor: others
                .iter()
                .any(|share| share.source.writer == Writer::AwsController),
        }
    }

    /// Where a service is looked for.
    pub fn place(&self, key: &ServiceKey) -> CurrentOrigin {
        let Access {
            namespaces, layout, ..
        } = &*self.access;
        let namespace = namespaces
            .lookup(&layout.locate(key).namespace)
            .ok()
            .flatten();
        let origin = Origin {
            clusterset: self.settings.identity.clusterset.to_string(),
            region: self.settings.region.clone(),
            layout: layout.to_string(),
            account: namespace.and_then(|namespace| namespace.account().map(Into::into)),
        };
        CurrentOrigin {
            accounts: origin
                .account
                .is_none()
                .then(|| namespaces.accounts())
                .flatten(),
            origin,
        }
    }

    /// Withdraws every instance of this cluster, and then its beacon. Nothing else may publish meanwhile.
    pub async fn leave(&self) {
        while self.settings.mode.exports() {
            let left = self
                .keys()
                .iter()
                .filter(|key| self.publish(key, None) != Progress::Done)
                .count();
            if left == 0 && self.has_read_all() {
                return self.announcer.retire().await;
            }
            sleep(Duration::from_secs(1)).await;
        }
    }
}
