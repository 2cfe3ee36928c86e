//! Services' instances: asks for reads, and takes the answers into the cache. Only this cluster's
//! mirror is kept, and the instances of peers that are polled.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::cache::InstanceCache;
use super::index::ServiceIndex;
use super::listeners::Listeners;
use super::scheduler::{Answer, Read, Scheduler, Subject, recheck_delay};
use crate::cloudmap::access::{Access, Discovered};
use crate::cloudmap::client::Error;
use crate::cloudmap::feed::PeerTable;
use crate::cloudmap::settings::Settings;
use crate::model::format::{self, KnownInstances, Snapshot};
use crate::model::peers::Changes;
use crate::model::{MAX_LAG, Priority, ServiceKey};

pub(crate) struct Instances {
    access: Arc<Access>,
    settings: Arc<Settings>,
    peers: Arc<PeerTable>,
    scheduler: Arc<Scheduler>,
    listeners: Arc<Listeners>,
    cache: InstanceCache,
    pub index: ServiceIndex,
    first_success: OnceLock<Instant>,
    damage: Notify,
}

impl Instances {
    pub(crate) fn new(
        access: Arc<Access>,
        settings: Arc<Settings>,
        peers: Arc<PeerTable>,
        scheduler: Arc<Scheduler>,
        listeners: Arc<Listeners>,
    ) -> Self {
        Self {
            access,
            settings,
            peers,
            scheduler,
            listeners,
            cache: InstanceCache::new(),
            index: ServiceIndex::default(),
            first_success: OnceLock::new(),
            damage: Notify::new(),
        }
    }

    pub(crate) fn get(&self, key: &ServiceKey) -> Option<Arc<KnownInstances>> {
        self.cache.get(key)
    }

    /// On a miss the service is read, and listeners are notified then.
    pub(crate) fn get_or_request(&self, key: &ServiceKey) -> Option<Arc<KnownInstances>> {
        let known = self.cache.get(key);
        let result = if known.is_some() { "hit" } else { "miss" };
        let requests = &self.access.metrics().cache_requests_total;
        requests.with_label_values(&["instances", result]).inc();
        // One that was read has been evicted.
        let state = known.is_none().then(|| self.index.request(key));
        if state.is_some_and(|state| state.was_read || !state.is_requested) {
            self.read_now(key, Priority::First);
        }
        known
    }

    /// Takes in a service that a listing has shown.
    pub(crate) fn learn(&self, key: &ServiceKey) {
        if !self.index.request(key).is_requested {
            self.read_now(key, Priority::First);
        }
    }

    pub(crate) fn read_at(&self, key: &ServiceKey, priority: Priority, at: Instant) {
        self.scheduler
            .schedule(&Read::of_service(key), priority, at);
    }

    pub(crate) fn read_now(&self, key: &ServiceKey, priority: Priority) {
        self.read_at(key, priority, Instant::now());
    }

    /// When a service that is read at this interval is due.
    pub(crate) fn next_poll(&self, key: &ServiceKey, interval: Duration) -> Instant {
        (self.last_attempt(key)).map_or_else(Instant::now, |last| last + interval)
    }

    pub(crate) fn last_attempt(&self, key: &ServiceKey) -> Option<Instant> {
        self.scheduler.last_sent(&Read::of_service(key))
    }

    pub(crate) fn is_failing(&self, key: &ServiceKey) -> bool {
        self.scheduler.is_failing(&Subject::Service(key.clone()))
    }

    /// Why the service cannot be read, once that has lasted.
    pub(crate) fn read_error(&self, key: &ServiceKey) -> Option<Error> {
        (self.scheduler).lasting_failure(&Subject::Service(key.clone()))
    }

    /// When a service was first read successfully.
    pub(crate) fn first_success(&self) -> Option<Instant> {
        self.first_success.get().copied()
    }

    /// Completes when somebody has deleted an instance of this cluster. For one waiter.
    pub(crate) async fn damage_found(&self) {
        self.damage.notified().await;
    }

    /// Nobody here needs the service, so only a request has it read.
    pub(crate) fn is_unused(&self, key: &ServiceKey) -> bool {
        let is_ours = (self.index.get(key)).is_some_and(|state| state.writing || state.own > 0);
        !is_ours && !(self.settings.interest)(key)
    }

    /// A read has found nothing, and no listing has shown the service. One will, if it is created.
    pub(crate) fn is_absent(&self, key: &ServiceKey) -> bool {
        (self.index.get(key)).is_some_and(|state| state.empty_since.is_some())
            && self.access.service(key).is_none()
    }

    /// Whether this cluster has instances in the service, or is about to find out.
    pub(crate) fn may_be_mirrored(&self, key: &ServiceKey) -> bool {
        self.index
            .get(key)
            .is_some_and(|state| state.own > 0 || state.is_awaited() && !self.is_failing(key))
    }

    pub(crate) fn forget(&self, key: &ServiceKey) {
        self.index.remove(key);
        self.cache.evict(key);
        self.scheduler.forget(&Read::of_service(key));
    }

    pub(crate) fn take_in(&self, key: &ServiceKey, answer: Answer) {
        let is_news = match answer.result {
            Ok(discovered) => self.decode(key, &discovered, answer.began),
            Err(error) => {
                if error.is_transient() || !self.is_unused(key) {
                    self.read_now(key, Priority::Change);
                }
                false
            }
        };
        self.listeners
            .notify((is_news || answer.is_turn).then_some(key));
    }

    /// Returns whether listeners must hear of it.
    fn decode(&self, key: &ServiceKey, discovered: &Discovered, began: Instant) -> bool {
        let (now, identity) = (Instant::now(), &self.settings.identity);
        let own = self.settings.own_source();
        self.first_success.get_or_init(|| now);
        let mut snapshot = Snapshot::decode(
            &discovered.instances,
            discovered.revision,
            &identity.clusterset,
            own.as_ref().map(|_| identity),
        );
        snapshot.drop_mirrors(own.as_ref(), |source| self.peers.is_polled(source));
        let skipped = std::mem::take(&mut snapshot.skipped);
        (self.index).report_skipped(key, skipped, self.access.metrics());
        let read = format::Read {
            snapshot: &snapshot,
            namespace_missing: discovered.namespace_missing,
            began: began.into_std(),
            now: now.into_std(),
            own: own.as_ref(),
            removing: &self.index.removing(key),
        };
        // A peer that has become stale counts as such only after a read.
        let last_read = self.cache.get(key).map(|known| known.last_read);
        let confirms_staleness = self.peers.last_stale() > last_read;
        let (known, outcome) = self.cache.take_in(key, &read);
        self.index.record_read(key, &known, own.as_ref());
        if outcome.damaged {
            // Whoever deleted it has probably deleted more, and the sweep would take long to find that.
            self.damage.notify_one();
        }
        if let Some(since) = outcome.unsettled_since {
            let age = now.into_std().duration_since(since);
            let priority = if age < MAX_LAG {
                Priority::Change
            } else {
                Priority::Background
            };
            self.read_at(key, priority, now + recheck_delay(age));
            if discovered.namespace_missing {
                self.access.namespaces.refresh();
            }
        }
        // The mirror's writes follow their own instances, and report when their progress changes.
        let is_written = self.index.get(key).is_some_and(|state| state.writing);
        outcome.changed && !(outcome.only_own && is_written) || confirms_staleness
    }

    /// Drops the instances of peers whose pages count now, and reads the services of those that are
    /// polled. Returns the services in which these peers have instances.
    pub(crate) fn follow_peers(&self, changes: &Changes) -> BTreeSet<ServiceKey> {
        let mut affected = BTreeSet::new();
        if changes.peers.is_empty() {
            return affected;
        }
        let mut with_instances = self.index.peers();
        for source in &changes.peers {
            let keys = with_instances.remove(source).unwrap_or_default();
            let is_polled = self.peers.is_polled(source);
            for key in keys.iter().filter(|_| !is_polled) {
                self.cache.forget(key, source);
                self.index.forget_peer(key, source);
            }
            affected.extend(keys);
        }
        if changes.peers.iter().any(|source| {
            self.peers.is_polled(source) && Some(source) != self.settings.own_source().as_ref()
        }) {
            for key in changes.services.union(&affected) {
                if self.index.get(key).is_some() && !self.is_unused(key) {
                    self.read_now(key, Priority::First);
                }
            }
        }
        affected
    }
}
