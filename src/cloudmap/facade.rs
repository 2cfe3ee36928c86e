//! Cloud Map as the exporter and the importer see it, for one term as the leader.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tracing::{Instrument, info, info_span, warn};

use super::access::Access;
use super::client::{Error, Operation};
use super::feed::FeedListener;
use super::gauges;
use super::read::{
    Answer, Context, Listener, Lister, PeerPages, Polling, Read, Subject, Views, resync, sweep,
};
use super::settings::Settings;
use super::write::Publisher;
use crate::model::export::settings::LastPublished;
use crate::model::export::{Claim, Earlier, IdConflict, Mirroring, Progress, Published};
use crate::model::format::Format;
use crate::model::peers::Changes;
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
    context: Arc<Context>,
    views: Views,
    lister: Lister,
    publisher: Publisher,
    peer_pages: Arc<PeerPages>,
    polling: Arc<Polling>,
    /// As last passed to [`Self::publish`]. Reads show them only later.
    last_specs: Mutex<BTreeMap<ServiceKey, Arc<Spec>>>,
}

impl CloudMap {
    pub fn new(access: Access, settings: Settings) -> Self {
        let context = Arc::new(Context::new(access.into(), settings.into()));
        let polling = Arc::new(Polling::new(context.clone()));
        Self {
            views: Views::new(context.clone(), polling.clone()),
            lister: Lister::new(context.clone(), polling.clone()),
            publisher: Publisher::new(context.clone()),
            peer_pages: Arc::new(PeerPages::new(context.clone())),
            polling,
            context,
            last_specs: Mutex::default(),
        }
    }

    /// Does all the work, until dropped.
    pub async fn run(&self) {
        let (context, lister) = (&*self.context, &self.lister);
        let writing = async {
            if context.settings.mode.exports() {
                let beacon = context.announcer.run().instrument(info_span!("beacon"));
                tokio::join!(biased; context.provisioner.run(), self.publisher.run(lister), beacon);
            }
        };
        let reading = async {
            context.access.namespaces.first_listed().await;
            context.feed.head_start().await;
            context.scheduler.run(self.take_in()).await;
        };
        tokio::join!(
            biased;
            context.access.namespaces.run(),
            context.feed.run(self).instrument(info_span!("feed")),
            reading.instrument(info_span!("reader")),
            self.views.follow_start(),
            writing,
            lister.run().instrument(info_span!("listing")),
            sweep(&context.instances).instrument(info_span!("sweep")),
            resync(context, lister, &self.polling).instrument(info_span!("resync")),
            self.polling.run().instrument(info_span!("polling")),
            gauges::keep_current(context, &self.publisher).instrument(info_span!("gauges")),
        );
    }

    /// Hands each answer to the part that asked for it.
    fn take_in(&self) -> impl Fn(&Read, Answer) + use<> {
        let (context, own) = (self.context.clone(), self.context.settings.own_source());
        let (own_pages, peer_pages) = (self.publisher.pages.clone(), self.peer_pages.clone());
        move |Read { subject, scope }, answer| match subject {
            Subject::Service(key) => context.instances.take_in(key, answer),
            Subject::Pages(source) if Some(source) == own.as_ref() => {
                own_pages.take_in(*scope, answer)
            }
            Subject::Pages(source) => peer_pages.take_in(source, *scope, answer),
        }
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
        let mut keys = self.publisher.pages.services();
        keys.extend(self.context.instances.index.keys());
        keys.extend(self.context.peers.services());
        keys
    }

    pub(crate) fn clusters_with_beacons(&self) -> BTreeSet<ClusterId> {
        self.context.peers.clusters()
    }

    /// Those that have a beacon, or instances. `None` until the first reads are in.
    pub(crate) fn clusters(&self) -> Option<BTreeSet<ClusterId>> {
        let polled = self.context.instances.index.peers().into_keys();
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
        let mut view = self.views.get_or_request(key)?;
        if let Some(own) = self.publisher.pages.stored_share(key) {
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
        if instances.index.get(key).is_some() {
            instances.read_now(key, Priority::First);
        }
    }

    /// Reads the service's instances, but no more often than polling would.
    pub fn poll(&self, key: &ServiceKey) {
        let instances = &self.context.instances;
        instances.index.add(key);
        let due = instances.next_poll(key, self.context.settings.poll_interval);
        instances.read_at(key, Priority::First, due);
    }

    /// A Kubernetes namespace may have come into scope.
    pub fn add_namespace(&self, name: &str) {
        if (self.context.settings.in_scope)(name) {
            let added = self.context.peers.add_namespace(name);
            self.context.listeners.notify(&added);
        }
    }

    /// Looks for services of clusters that have no pages.
    pub fn list_soon(&self) {
        self.lister.list_soon();
    }

    /// Whether everything that existed at the start has been read.
    pub fn has_read_all(&self) -> bool {
        let is_of_no_interest = |key: &ServiceKey| !(self.context.settings.interest)(key);
        self.views.is_started() && self.context.has_read_all(is_of_no_interest)
    }

    /// Makes Cloud Map hold `wanted` for this cluster, or nothing. Listeners are called when the
    /// progress changes.
    pub fn publish(
        &self,
        key: &ServiceKey,
        wanted: Option<LocalExport>,
        earlier: Earlier,
    ) -> Published {
        let publisher = &self.publisher;
        match wanted.as_ref().map(|export| export.spec.clone()) {
            Some(spec) => self.last_specs.lock().insert(key.clone(), spec),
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
        self.publisher.pages.expect(keys.into_iter().collect());
    }

    /// Says that this cluster has had a controller before, which may have left instances behind.
    pub(crate) fn resume(&self) {
        self.lister.resume();
    }

    /// What the service should export cannot be told, so it stays as it is.
    pub fn keep(&self, key: &ServiceKey) {
        self.publisher.pages.keep(key);
    }

    /// Whether this cluster's pages or its mirror have the service.
    pub fn is_exported(&self, key: &ServiceKey) -> bool {
        let publisher = &self.publisher;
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
        let (pages, own) = (&self.publisher.pages, self.identity().source());
        let view = self.views.get_or_request(key)?;
        let paged = pages.stored_share(key);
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
        let heartbeat = self.context.announcer.keep_heartbeat(&access);
        heartbeat.instrument(info_span!("heartbeat")).await;
    }

    /// The sources whose instances this process writes.
    pub fn own_sources(&self) -> Vec<Source> {
        self.publisher.mirror.own_sources()
    }

    /// Takes over the AWS controller's instances under this cluster's id.
    pub fn adopt(&self) {
        if self.publisher.mirror.adopt() {
            info!("the AWS controller ran in this cluster, so its instances are adopted");
            self.lister.search_everywhere();
            self.context.listeners.notify(&self.keys());
        }
    }

    pub fn id_conflict(&self, key: &ServiceKey) -> IdConflict {
        let (context, publisher) = (&self.context, &self.publisher);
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
        let (namespaces, layout) = (&self.context.access.namespaces, &self.context.access.layout);
        let account = |location: &Location| {
            let namespace = namespaces.lookup(&location.namespace).ok().flatten()?;
            namespace.account().map(String::from)
        };
        let pages_account = account(self.context.feed.location());
        let service_account = account(&layout.locate(key));
        let accounts = service_account.is_none().then(|| namespaces.accounts());
        let origin = Origin {
            clusterset: self.context.settings.identity.clusterset.clone(),
            region: self.context.settings.region.clone(),
            layout: layout.clone(),
            account: service_account.or_else(|| pages_account.clone()),
        };
        CurrentOrigin {
            accounts: accounts.flatten(),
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
        self.publisher.pages.clear();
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
                self.lister.list_soon();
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
        self.publisher.leave().await;
        (timeout(LEAVE_TIMEOUT, self.publisher.pages_removed()).await).is_ok()
    }

    /// Before [`Self::run`]: the beacon stays as it is, since a heartbeat would revive old records.
    pub(crate) fn mute(&self) {
        self.context.announcer.mute();
    }

    /// Whether reads show all that has been published, in every form.
    pub(crate) fn is_published(&self) -> bool {
        let (context, mirror) = (&self.context, &self.publisher.mirror);
        mirror.pending_writes() == 0
            && match context.settings.change_feed {
                true => context.feed.names_own_pages(),
                false => mirror.is_complete(),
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

impl FeedListener for CloudMap {
    fn on_read(&self, changes: Changes) {
        self.peer_pages.schedule();
        let with_instances = self.context.instances.follow_peers(&changes);
        (self.context.listeners).notify(changes.services.union(&with_instances));
    }

    fn on_claim_changed(&self) {
        self.context.listeners.notify(&self.keys());
    }

    fn first_success(&self) -> Option<Instant> {
        self.context.instances.first_success()
    }
}
