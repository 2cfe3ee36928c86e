//! Cloud Map as the exporter and the importer see it, for one term as the leader.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tracing::{Instrument, info, info_span, warn};

use super::access::Access;
use super::client::{Error, Operation};
use super::parts::Parts;
use super::read::Listener;
use super::settings::Settings;
use super::write::WriteContext;
use crate::model::export::settings::LastPublished;
use crate::model::export::{Claim, Earlier, IdConflict, Mirroring, Progress, Published};
use crate::model::format::Format;
use crate::model::policy::{ClusterPolicy, ClusterTraffic};
use crate::model::spec::Spec;
use crate::model::view::View;
use crate::model::{
    ClusterId, CurrentOrigin, Identity, LocalExport, Location, Origin, Priority, ServiceKey, Share,
    Source,
};

/// How long [`CloudMap::leave`] waits for services that fail while Cloud Map works.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct CloudMap {
    parts: Parts,
    context: Arc<WriteContext>,
    /// As last passed to [`Self::publish`]. Reads show them only later.
    last_specs: Mutex<BTreeMap<ServiceKey, Arc<Spec>>>,
}

impl CloudMap {
    pub fn new(access: Access, settings: Settings) -> Self {
        let parts = Parts::new(access, settings);
        Self {
            context: parts.context.clone(),
            parts,
            last_specs: Mutex::default(),
        }
    }

    /// Does all the work, until dropped.
    pub async fn run(&self) {
        self.parts.run().await;
    }

    /// For reads of services outside the clusterset, under the same budget.
    pub fn access(&self) -> Arc<Access> {
        self.context.access.clone()
    }

    pub fn identity(&self) -> &Identity {
        &self.context.settings.identity
    }

    /// `listener` is called with each service whose view, progress or id conflict has changed.
    pub fn listen(&self, listener: Listener) {
        self.context.listeners.add(listener);
    }

    /// Every service that is known.
    pub fn keys(&self) -> BTreeSet<ServiceKey> {
        self.parts.keys()
    }

    pub(crate) fn clusters_with_beacons(&self) -> BTreeSet<ClusterId> {
        self.context.peers.clusters()
    }

    /// Those that have a beacon, or instances. `None` until the first reads are in.
    pub(crate) fn clusters(&self) -> Option<BTreeSet<ClusterId>> {
        let polled = self.context.instances.index().peers().into_keys();
        let mut all = self.clusters_with_beacons();
        all.extend(polled.map(|source| source.cluster));
        self.has_read_all().then_some(all)
    }

    /// Names the clusters whose slices are marked as stale, for the metrics.
    pub(crate) fn set_imported_as_stale(&self, clusters: BTreeSet<ClusterId>) {
        self.context.peers.set_imported_as_stale(clusters);
    }

    /// `None` if nothing of the service is known. It is then read, and listeners are called.
    pub fn view_or_request(&self, key: &ServiceKey) -> Option<View> {
        let mut view = self.parts.views.get_or_request(key)?;
        if let Some(own) = self.parts.publisher.pages.stored_share(key) {
            view.shares.retain(|other| other.source != own.source);
            view.shares.push(own);
        }
        Some(view)
    }

    /// Why the service cannot be read, once that has lasted a few seconds.
    pub fn read_error(&self, key: &ServiceKey) -> Option<Error> {
        self.context.instances.read_error(key)
    }

    /// Reads the service's instances, if it is known to have a Cloud Map service.
    pub fn refresh(&self, key: &ServiceKey) {
        let instances = &self.context.instances;
        if instances.index().get(key).is_some() {
            instances.read_at(key, Priority::First, Instant::now());
        }
    }

    /// Reads the service's instances, but no more often than polling would.
    pub fn poll(&self, key: &ServiceKey) {
        let WriteContext {
            instances,
            settings,
            ..
        } = &*self.context;
        instances.index().add(key);
        let due = instances
            .last_attempt(key)
            .map(|last| last + settings.poll_interval);
        instances.read_at(key, Priority::First, due.unwrap_or_else(Instant::now));
    }

    /// A Kubernetes namespace may have come into scope.
    pub fn add_namespace(&self, name: &str) {
        if (self.context.settings.in_scope)(name) {
            self.context
                .listeners
                .notify(&self.context.peers.add_namespace(name));
        }
    }

    /// Looks for services of clusters that have no pages.
    pub fn list_soon(&self) {
        self.parts.lister.list_soon();
    }

    /// Whether everything that existed at the start has been read.
    pub fn has_read_all(&self) -> bool {
        let WriteContext {
            instances,
            provisioner,
            settings,
            ..
        } = &*self.context;
        provisioner.is_first_listing_done()
            && self.parts.views.is_started()
            && (instances.index().all().iter()).all(|(key, state)| {
                state.was_read || !(settings.interest)(key) || !state.is_requested
            })
    }

    /// Makes Cloud Map hold `wanted` for this cluster, or nothing. Listeners are called when the
    /// progress changes.
    pub fn publish(
        &self,
        key: &ServiceKey,
        wanted: Option<LocalExport>,
        earlier: Earlier,
    ) -> Published {
        let publisher = &self.parts.publisher;
        match &wanted {
            Some(export) => self
                .last_specs
                .lock()
                .insert(key.clone(), export.spec.clone()),
            None => self.last_specs.lock().remove(key),
        };
        // Pages would not show which of two clusters with one id was first. Instances do.
        let awaits_read = wanted.as_ref().is_some_and(|export| {
            !publisher.is_mirrored(key, export)
                && !publisher.pages.may_have(key)
                && self
                    .view_or_request(key)
                    .is_none_or(|view| view.confirmed.is_none())
        });
        match awaits_read {
            true => Published {
                progress: publisher.mirror.unread(key),
                mirror: Mirroring::Off,
            },
            false => publisher.publish(key, wanted, earlier),
        }
    }

    /// Names the services that an earlier leader may have exported. No page is written until each
    /// has been published or kept, since a page withdraws whatever it lacks.
    pub fn expect(&self, keys: impl IntoIterator<Item = ServiceKey>) {
        (self.parts.publisher.pages).expect(keys.into_iter().collect());
    }

    /// Says that this cluster has had a controller before, which may have left instances behind.
    pub(crate) fn resume(&self) {
        self.parts.lister.resume();
    }

    /// What the service should export cannot be told, so it stays as it is.
    pub fn keep(&self, key: &ServiceKey) {
        self.parts.publisher.pages.keep(key);
    }

    /// Whether this cluster's pages or its mirror have the service.
    pub fn is_exported(&self, key: &ServiceKey) -> bool {
        let publisher = &self.parts.publisher;
        publisher.pages.stored_share(key).is_some() || publisher.mirror.has_instances(key)
    }

    /// The instances in the service that no cluster of this clusterset wrote.
    pub fn foreign_instances(&self, key: &ServiceKey) -> usize {
        let known = self.context.instances.get(key);
        known.map_or(0, |known| known.counts.foreign())
    }

    /// What reads show of this cluster's export, in the form that was written last. The outer `None`
    /// says that this is not known yet.
    pub(crate) fn stored_share(&self, key: &ServiceKey) -> Option<Option<Share>> {
        let (pages, own) = (&self.parts.publisher.pages, self.identity().source());
        let (view, paged) = (
            self.parts.views.get_or_request(key)?,
            pages.stored_share(key),
        );
        // The mirror may be ahead of the pages, so they decide alone only if it cannot be read.
        let is_read = self.context.feed.claim() != Claim::Unknown
            && pages.is_read()
            && (view.confirmed.is_some() || paged.is_some() && self.read_error(key).is_some());
        let both = view.share_of(&own).cloned().into_iter().chain(paged);
        is_read.then(|| both.max_by_key(|share| share.version.stamp))
    }

    /// `None` until the service and the feed have been read.
    pub(crate) fn last_published(&self, key: &ServiceKey) -> Option<LastPublished> {
        let stored = self.stored_share(key)?;
        let stored = || stored?.spec().cloned().map(Arc::new);
        Some(LastPublished {
            spec: self.last_specs.lock().get(key).cloned().or_else(stored),
            cluster: self.last_traffic(),
        })
    }

    /// What this cluster's beacon says, if it has one.
    pub(crate) fn last_traffic(&self) -> Option<ClusterTraffic> {
        self.context.announcer.last_traffic()
    }

    pub(crate) fn set_policy(&self, policy: ClusterPolicy) {
        self.context.announcer.set_policy(policy);
    }

    /// Says in the beacon that this cluster's view of its API server is out of date.
    pub fn set_api_server_lost(&self, lost: bool) {
        self.context.announcer.set_blind(lost);
    }

    /// After [`Self::run`] was dropped: writes only heartbeats, through an `access` without a fence.
    /// Returns once a later leader writes the beacon.
    pub async fn keep_heartbeat(&self, access: Access) {
        self.context
            .announcer
            .keep_heartbeat(&access)
            .instrument(info_span!("heartbeat"))
            .await;
    }

    /// The sources whose instances this process writes.
    pub fn own_sources(&self) -> Vec<Source> {
        self.parts.publisher.mirror.own_sources()
    }

    /// Takes over the AWS controller's instances under this cluster's id.
    pub fn adopt(&self) {
        if self.parts.publisher.mirror.adopt() {
            info!("the AWS controller ran in this cluster, so its instances are adopted");
            self.parts.lister.search_everywhere();
            self.context.listeners.notify(&self.keys());
        }
    }

    pub fn id_conflict(&self, key: &ServiceKey) -> IdConflict {
        let (context, publisher) = (&self.context, &self.parts.publisher);
        let (own, known) = (self.own_sources(), context.instances.get(key));
        let others = known.iter().flat_map(|known| known.sources());
        let others =
            others.filter(|source| !own.contains(source) && !context.peers.has_beacon(source));
        // Pages do not wait for a read of the service, so where all is mirrored they prove nothing.
        let is_exported = publisher.mirror.has_instances(key)
            || context.settings.format == Format::Packed && publisher.pages.may_have(key);
        let (id, claim) = (&self.identity().cluster, context.feed.claim());
        IdConflict::find(id, &claim, &Vec::from_iter(others.cloned()), is_exported)
    }

    /// Where a service is looked for.
    pub fn origin(&self, key: &ServiceKey) -> CurrentOrigin {
        let Access {
            namespaces, layout, ..
        } = &*self.context.access;
        let account = |location: &Location| {
            let namespace = namespaces.lookup(&location.namespace).ok().flatten()?;
            namespace.account().map(String::from)
        };
        let pages_account = account(self.context.feed.location());
        let origin = Origin {
            clusterset: self.context.settings.identity.clusterset.clone(),
            region: self.context.settings.region.clone(),
            layout: layout.clone(),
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
    /// may hold instances the beacon stays, so that it goes stale and traffic leaves them. Returns
    /// whether all has gone.
    pub async fn leave(&self, is_exported: impl Fn(&ServiceKey) -> bool) -> bool {
        const STEP: Duration = Duration::from_secs(1);
        self.parts.publisher.pages.clear();
        let mut stuck_for = Duration::ZERO;
        let failed = loop {
            let (mut underway, mut failed) = (false, Vec::new());
            for key in self.keys() {
                let earlier = match is_exported(&key) {
                    true => Earlier::Exported,
                    false => Earlier::NotExported,
                };
                match self.publish(&key, None, earlier).progress {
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
                self.parts.lister.list_soon();
            }
            if !underway && failed.is_empty() && self.has_read_all() || stuck_for > LEAVE_TIMEOUT {
                break failed;
            }
            sleep(STEP).await;
        };
        let mut may_hold_instances = !self.context.provisioner.is_first_listing_done();
        for (key, cause) in failed {
            may_hold_instances |= is_exported(&key) || self.is_exported(&key);
            warn!(service = %key, cause, "earlier instances of this cluster may stay");
        }
        if may_hold_instances {
            return false;
        }
        self.parts.publisher.leave().await;
        (timeout(LEAVE_TIMEOUT, self.parts.publisher.pages_removed()).await).is_ok()
    }

    /// Before [`Self::run`]: the beacon stays as it is, since a heartbeat would revive old records.
    pub(crate) fn mute(&self) {
        self.context.announcer.mute();
    }

    /// Whether reads show all that has been published, in every form.
    pub(crate) fn is_published(&self) -> bool {
        let (context, publisher) = (&self.context, &self.parts.publisher);
        let is_mirrored =
            |all: Vec<ServiceKey>| all.iter().all(|key| publisher.mirror.is_in_place(key));
        publisher.mirror.pending_writes().0 == 0
            && match context.settings.change_feed {
                true => context.feed.names_own_pages(),
                false => publisher.pages.exports().is_some_and(is_mirrored),
            }
    }

    /// Some discovery and every listing succeed, unless a whole plane of Cloud Map is down.
    fn is_in_outage(&self) -> bool {
        let outage = |operation| self.context.access.gateway.lasting_outage(operation);
        self.context.access.namespaces.listed().is_none()
            || outage(Operation::DiscoverInstances).is_some()
            || outage(Operation::ListServices).is_some_and(|error| !error.is_permission_denied())
    }
}
