//! Cloud Map as the exporter and the importer see it, for one term as the leader.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tracing::{Instrument, info, info_span, warn};

use super::access::Access;
use super::catalog::{Provisioner, ProvisionerSettings};
use super::client::{Error, Operation};
use super::feed::{Announcer, FeedReader};
use super::gauges;
use super::read::{Listener, Lister, PageReader, Polling, Resync, ServiceReader, Views, sweep};
use super::settings::Settings;
use super::write::{Publisher, WriteContext, delete_empty_services, record_joined_namespaces};
use crate::model::export::settings::LastPublished;
use crate::model::export::{Claim, IdConflict, Progress};
use crate::model::format::beacon::Beacon;
use crate::model::policy::{ClusterPolicy, ClusterTraffic};
use crate::model::spec::Spec;
use crate::model::view::View;
use crate::model::{
    CurrentOrigin, Identity, LocalExport, Location, Origin, Priority, ServiceKey, Source,
};

/// How long [`CloudMap::leave`] waits for services that fail while Cloud Map works.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct CloudMap {
    access: Arc<Access>,
    settings: Arc<Settings>,
    provisioner: Arc<Provisioner>,
    feed: Arc<FeedReader>,
    announcer: Arc<Announcer>,
    reader: Arc<ServiceReader>,
    views: Views,
    polling: Arc<Polling>,
    lister: Lister,
    writes: Arc<WriteContext>,
    publisher: Publisher,
    /// As last passed to [`Self::publish`]. Reads show them only later.
    last_specs: Mutex<BTreeMap<ServiceKey, Arc<Spec>>>,
}

impl CloudMap {
    pub fn new(access: Access, settings: Settings) -> Self {
        let (access, settings) = (Arc::new(access), Arc::new(settings));
        let feed = Arc::new(FeedReader::new(access.clone(), settings.clone()));
        let provisioner = Arc::new(Provisioner::new(
            access.gateway.clone(),
            access.namespaces.clone(),
            access.services.clone(),
            ProvisionerSettings {
                create_namespaces: settings.create_namespaces,
                tags: settings.tags.clone(),
                feed_namespace: feed.location().namespace.clone(),
            },
        ));
        let announcer = Arc::new(Announcer::new(
            access.clone(),
            settings.clone(),
            feed.clone(),
            provisioner.clone(),
        ));
        let reader = Arc::new(ServiceReader::new(
            access.clone(),
            settings.clone(),
            feed.clone(),
        ));
        let pages = Arc::new(PageReader::new(
            access.clone(),
            settings.clone(),
            feed.clone(),
            reader.clone(),
        ));
        let views = Views {
            access: access.clone(),
            settings: settings.clone(),
            provisioner: provisioner.clone(),
            services: reader.clone(),
            pages: pages.clone(),
            start: Mutex::default(),
        };
        let polling = Arc::new(Polling::new(
            settings.clone(),
            reader.clone(),
            feed.clone(),
            announcer.clone(),
        ));
        let lister = Lister::new(
            access.clone(),
            settings.clone(),
            reader.clone(),
            feed.clone(),
            polling.clone(),
        );
        let writes = Arc::new(WriteContext::new(
            access.clone(),
            settings.clone(),
            reader.clone(),
            pages,
            feed.clone(),
            provisioner.clone(),
            announcer.clone(),
        ));
        let publisher = Publisher::new(writes.clone());
        Self {
            access,
            settings,
            provisioner,
            feed,
            announcer,
            reader,
            views,
            polling,
            lister,
            writes,
            publisher,
            last_specs: Mutex::default(),
        }
    }

    /// Does all the work, until dropped.
    pub async fn run(&self) {
        let Self {
            access,
            settings,
            reader,
            polling,
            lister,
            ..
        } = self;
        let writing = async {
            if settings.mode.exports() {
                let cleanup = delete_empty_services(access, reader, settings.empty_service_ttl);
                let joined = record_joined_namespaces(&self.writes, &self.feed, lister);
                tokio::join!(
                    biased;
                    self.provisioner.run(),
                    // It decides on the format before the first beacon is written.
                    self.publisher.run().instrument(info_span!("publisher")),
                    self.announcer.run().instrument(info_span!("beacon")),
                    cleanup.instrument(info_span!("cleanup")),
                    joined.instrument(info_span!("joined_namespaces")),
                );
            }
        };
        let pages = &self.views.pages;
        let on_beacons = |beacons: &[Beacon]| pages.on_beacons(beacons);
        let resync = Resync {
            access,
            reader,
            lister,
            polling,
        };
        tokio::join!(
            biased;
            access.namespaces.run(),
            self.feed.run(&**reader, &on_beacons).instrument(info_span!("feed")),
            reader.run().instrument(info_span!("reader")),
            pages.run().instrument(info_span!("pages")),
            self.views.follow_start(),
            writing,
            lister.run(&self.provisioner).instrument(info_span!("listing")),
            sweep(reader).instrument(info_span!("sweep")),
            resync.run().instrument(info_span!("resync")),
            polling.run(access.gateway.metrics()).instrument(info_span!("polling")),
            gauges::keep_current(&self.writes, &self.publisher).instrument(info_span!("gauges")),
        );
    }

    /// For reads of services outside the clusterset, under the same budget.
    pub fn access(&self) -> Arc<Access> {
        self.access.clone()
    }

    pub fn identity(&self) -> &Identity {
        &self.settings.identity
    }

    /// `listener` is called with each service whose view, progress or id conflict has changed.
    pub fn listen(&self, listener: Listener) {
        self.reader.listen(listener);
    }

    /// Every service that is known.
    pub fn keys(&self) -> Vec<ServiceKey> {
        self.views.keys()
    }

    /// `None` if the service is not in the cache. It is then read, and listeners are called.
    pub fn view_or_request(&self, key: &ServiceKey) -> Option<Arc<View>> {
        self.views.get(key)
    }

    /// Why the service cannot be read, once that has lasted a few seconds.
    pub fn read_error(&self, key: &ServiceKey) -> Option<Error> {
        self.reader.read_error(key)
    }

    pub fn read_at(&self, key: &ServiceKey, at: Instant) {
        self.reader.read_unless_failing(key, Priority::First, at);
    }

    /// Reads the service's instances soon, if it is known to have had any.
    pub fn refresh(&self, key: &ServiceKey) {
        if self.reader.index().get(key).is_some() {
            self.read_at(key, Instant::now());
        }
    }

    /// Looks for services that the feed has not announced.
    pub fn list_soon(&self) {
        self.lister.list_soon();
    }

    /// Whether everything that existed at the start has been read.
    pub fn has_read_all(&self) -> bool {
        self.provisioner.is_first_listing_done()
            && self.views.is_started()
            && self
                .reader
                .index()
                .all()
                .iter()
                .all(|(key, state)| state.was_read || !(self.settings.interest)(key))
    }

    /// Makes Cloud Map hold `wanted` for this cluster, or nothing. Listeners are called when the
    /// progress changes.
    pub fn publish(&self, key: &ServiceKey, wanted: Option<LocalExport>) -> Progress {
        let is_read = self.view_or_request(key).is_some();
        match &wanted {
            Some(export) => self
                .last_specs
                .lock()
                .insert(key.clone(), export.spec.clone()),
            None => self.last_specs.lock().remove(key),
        };
        self.publisher.publish(key, wanted, is_read)
    }

    /// Names the services that an earlier leader may have exported. No page is written until each
    /// has been published or kept, since a page withdraws whatever it lacks.
    pub fn expect(&self, keys: impl IntoIterator<Item = ServiceKey>) {
        self.publisher.expect(keys.into_iter().collect());
    }

    /// What the service should export cannot be told, so it stays as it is.
    pub fn keep(&self, key: &ServiceKey) {
        self.publisher.keep(key);
    }

    /// `None` until the service and the feed have been read.
    pub(crate) fn last_published(&self, key: &ServiceKey) -> Option<LastPublished> {
        let is_read = self.feed.claim() != Claim::Unknown && self.views.pages.lock().has_read_own();
        let view = self.view_or_request(key).filter(|_| is_read)?;
        let own = self.identity().source();
        let stored = || {
            // The view shows our pages in place of our instances, but either may have been written last.
            let instances = self.reader.cache().view(key);
            let shares = instances
                .iter()
                .chain([&view])
                .flat_map(|view| view.present());
            let share = shares
                .filter(|share| share.source == own)
                .max_by_key(|share| share.stamp)?;
            share.spec().cloned().map(Arc::new)
        };
        Some(LastPublished {
            spec: self.last_specs.lock().get(key).cloned().or_else(stored),
            cluster: self.announcer.last_traffic(),
        })
    }

    /// What this cluster's beacon says, if it has one.
    pub(crate) fn last_traffic(&self) -> Option<ClusterTraffic> {
        self.announcer.last_traffic()
    }

    pub(crate) fn set_policy(&self, policy: ClusterPolicy) {
        self.announcer.set_policy(policy);
    }

    /// Says in the beacon that this cluster's view of its API server is out of date.
    pub fn set_api_server_lost(&self, lost: bool) {
        self.announcer.set_blind(lost);
    }

    /// After [`Self::run`] was dropped: writes only heartbeats, through an `access` without a fence.
    /// Returns once a later leader writes the beacon.
    pub async fn keep_heartbeat(&self, access: Access) {
        self.announcer
            .keep_heartbeat(&access)
            .instrument(info_span!("heartbeat"))
            .await;
    }

    /// The sources whose instances this process writes.
    pub fn own_sources(&self) -> Vec<Source> {
        self.writes.own_sources()
    }

    /// Takes over the AWS controller's instances under this cluster's id.
    pub fn adopt(&self) {
        if self.writes.adopt() {
            info!("the AWS controller ran in this cluster, so its instances are adopted");
            self.lister.search_everywhere();
            self.reader.notify_all();
        }
    }

    pub fn id_conflict(&self, view: Option<&View>) -> IdConflict {
        IdConflict::find(
            &self.identity().cluster,
            &self.feed.claim(),
            &self.own_sources(),
            view,
        )
    }

    /// Where a service is looked for.
    pub fn origin(&self, key: &ServiceKey) -> CurrentOrigin {
        let Access {
            namespaces, layout, ..
        } = &*self.access;
        let account = |location: &Location| {
            let namespace = namespaces.lookup(&location.namespace).ok().flatten()?;
            namespace.account().map(String::from)
        };
        let pages_account = self
            .views
            .uses_pages()
            .then(|| account(self.feed.location()))
            .flatten();
        let origin = Origin {
            clusterset: self.settings.identity.clusterset.to_string(),
            region: self.settings.region.clone(),
            layout: layout.to_string(),
            account: account(&layout.locate(key)).or_else(|| pages_account.clone()),
        };
        CurrentOrigin {
            accounts: account(&layout.locate(key))
                .is_none()
                .then(|| namespaces.accounts())
                .flatten(),
            pages_account,
            origin,
        }
    }

    /// Withdraws every instance of this cluster, and then its beacon. Nothing else may publish meanwhile.
    ///
    /// It waits out an outage, but gives up on single services that keep failing. If one of those
    /// may hold instances the beacon stays, so that it goes stale and traffic leaves them.
    pub async fn leave(&self, is_exported: impl Fn(&ServiceKey) -> bool) {
        const STEP: Duration = Duration::from_secs(1);
        if !self.settings.mode.exports() {
            return;
        }
        self.publisher.begin_leaving();
        let mut stuck_for = Duration::ZERO;
        let failed = loop {
            let (mut underway, mut failed) = (false, Vec::new());
            for key in BTreeSet::from_iter([self.keys(), self.publisher.paged()].concat()) {
                match self.publish(&key, None) {
                    Progress::Done => {}
                    Progress::Underway => underway = true,
                    Progress::ReadsFailing(cause) | Progress::Failed(cause) => {
                        failed.push((key, cause))
                    }
                }
            }
            if !underway && !self.is_in_outage() {
                stuck_for += STEP;
                // It shows whether the control plane still works.
                self.lister.list_soon();
            }
            if !underway && failed.is_empty() && self.has_read_all() || stuck_for > LEAVE_TIMEOUT {
                break failed;
            }
            sleep(STEP).await;
        };
        let (cluster, mut may_hold_instances) = (&self.identity().cluster, false);
        for (key, cause) in failed {
            may_hold_instances |= is_exported(&key) || !self.writes.stored(&key).is_empty();
            warn!(service = %key, cause, "instances under the old cluster id may stay. Remove them with `cloudmap-mcs prune --cluster {cluster}`");
        }
        if !self.provisioner.is_first_listing_done() {
            may_hold_instances = true;
            warn!(
                "services cannot be listed, so instances under the old cluster id may stay. Remove them with `cloudmap-mcs prune --cluster {cluster}`"
            );
        }
        if !may_hold_instances {
            self.announcer.retire().await;
            let _ = timeout(LEAVE_TIMEOUT, self.publisher.pages_removed()).await;
        }
    }

    /// Some discovery and every listing succeed, unless a whole plane of Cloud Map is down.
    fn is_in_outage(&self) -> bool {
        let outage = |operation| self.access.gateway.lasting_outage(operation);
        self.access.namespaces.listed().is_none()
            || outage(Operation::DiscoverInstances).is_some()
            || outage(Operation::ListServices).is_some_and(|error| !error.is_permission_denied())
    }
}
