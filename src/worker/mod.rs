//! The loop that the reconcilers share: subscriptions, the work queue and gauges.

pub(crate) mod fields;
mod moves;
mod queue;
pub(crate) mod requests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tracing::{Instrument, info_span};

use crate::cloudmap::{CloudMap, Listener};
use crate::cluster::{
    ApiServer, Change, ExportState, Failure, LocalState, Projection, Store, Subscriber,
};
use crate::model::policy::unknown_clusters;
use crate::model::{ClusterId, ServiceKey};
use crate::tasks::WallClock;
use crate::telemetry::Metrics;
pub(crate) use moves::Moves;
use queue::WorkQueue;

/// What a reconciler reads from and writes to.
#[derive(Clone)]
pub(crate) struct Context {
    pub local: Arc<LocalState>,
    pub cloud_map: Arc<CloudMap>,
    pub moves: Arc<Moves>,
    pub api: ApiServer,
    pub clock: WallClock,
    pub metrics: Arc<Metrics>,
}

impl Context {
    /// Why the service must stay as it is: its import came from somewhere else.
    pub(crate) fn frozen(&self, key: &ServiceKey) -> Option<String> {
        self.moves.frozen(key, &self.local.caches, &self.cloud_map)
    }

    /// A sentence for each id that a setting names and no known cluster has. `None` while it is too
    /// early to say.
    pub(crate) fn unknown_clusters(&self, named: &[(&str, &ClusterId)]) -> Option<Vec<String>> {
        let among = |mut known: BTreeSet<ClusterId>| {
            known.insert(self.cloud_map.identity().cluster.clone());
            unknown_clusters(named, &known)
        };
        // Clusters without a beacon take a pass over all services to find.
        match named.is_empty() || among(self.cloud_map.clusters_with_beacons()).is_empty() {
            true => Some(Vec::new()),
            false => self.cloud_map.clusters().map(among),
        }
    }

    pub(crate) fn export_state(&self, key: &ServiceKey) -> ExportState {
        let last = || self.cloud_map.last_published(key);
        self.local.export_state(key, last)
    }
}

/// When to reconcile again even if nothing changes, or why the reconcile failed.
pub(crate) type Outcome = Result<Option<Duration>, Failure>;

pub(crate) trait Reconciler: Send + Sync + Sized + 'static {
    /// In metrics and logs.
    const NAME: &'static str;
    /// Whether each change of a service in Cloud Map causes a reconcile.
    const FOLLOWS_CLUSTERSET: bool = true;

    fn context(&self) -> &Context;

    /// Says which local changes cause a reconcile.
    fn subscribe(&self, triggers: &mut Triggers<Self>);

    /// The services to reconcile at the start, besides those in Cloud Map.
    fn start(&self) -> Vec<ServiceKey>;

    /// Such a service never waits behind new ones.
    fn carries_traffic(&self, key: &ServiceKey) -> bool;

    fn reconcile(&self, key: &ServiceKey) -> impl Future<Output = Outcome> + Send;

    /// Work of its own, which runs beside the queue.
    fn run_beside(&self) -> impl Future<Output = ()> + Send {
        std::future::ready(())
    }

    /// `rejected` are the services whose last reconcile the API server refused.
    fn update_gauges(&self, rejected: Vec<ServiceKey>);
}

pub(crate) struct Worker<R> {
    reconciler: R,
    queue: Arc<WorkQueue>,
}

impl<R: Reconciler> Worker<R> {
    pub(crate) fn new(reconciler: R) -> Arc<Self> {
        let queue = WorkQueue::new(R::NAME, reconciler.context().metrics.clone());
        Arc::new(Self { reconciler, queue })
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.queue.is_idle()
    }

    /// Runs until dropped.
    pub(crate) async fn run(self: &Arc<Self>) {
        let mut triggers = Triggers {
            worker: self.clone(),
            subscribers: Vec::new(),
        };
        self.reconciler.subscribe(&mut triggers);
        let cloud_map = &self.reconciler.context().cloud_map;
        let mut keys = BTreeSet::new();
        if R::FOLLOWS_CLUSTERSET {
            let namespaces = &self.reconciler.context().local.caches.namespaces;
            triggers.on(namespaces, |reconciler, change| {
                reconciler
                    .context()
                    .cloud_map
                    .add_namespace(change.key.name());
                Vec::new()
            });
            cloud_map.listen(triggers.listener());
            keys = cloud_map.keys();
        }
        for key in self.reconciler.start().iter().chain(&keys) {
            self.enqueue(key);
        }
        let reconcile = |key| {
            let worker = self.clone();
            async move { worker.reconciler.reconcile(&key).await }
        };
        let update_gauges = || {
            self.reconciler.update_gauges(self.queue.rejected());
            let caches = &self.reconciler.context().local.caches;
            (caches.import.imports.count()).max(caches.export.exports.count())
        };
        let span = info_span!("worker", controller = R::NAME);
        let queue = self.queue.run(reconcile, update_gauges).instrument(span);
        tokio::join!(biased; queue, self.reconciler.run_beside());
    }

    fn enqueue(&self, key: &ServiceKey) {
        self.queue
            .request(key, self.reconciler.carries_traffic(key));
    }
}

/// A worker's subscriptions to stores. They end when this is dropped.
pub(crate) struct Triggers<R> {
    worker: Arc<Worker<R>>,
    subscribers: Vec<Subscriber>,
}

impl<R: Reconciler> Triggers<R> {
    /// Reconciles each service that it is called with.
    pub(crate) fn listener(&self) -> Listener {
        let worker = Arc::downgrade(&self.worker);
        Box::new(move |key| _ = worker.upgrade().inspect(|worker| worker.enqueue(key)))
    }

    /// On each change, reconciles the services that `affected` returns.
    pub(crate) fn on<T: Projection>(
        &mut self,
        store: &Store<T>,
        affected: fn(&R, Change) -> Vec<ServiceKey>,
    ) {
        let worker = self.worker.clone();
        let subscriber: Subscriber = Arc::new(move |change| {
            for key in affected(&worker.reconciler, change) {
                worker.enqueue(&key);
            }
        });
        store.subscribe(&subscriber);
        self.subscribers.push(subscriber);
    }

    /// Reconciles an object's service, unless the change is a write of ours.
    pub(crate) fn on_change_by_others<T: Projection>(&mut self, store: &Store<T>) {
        self.on(store, |_, change| {
            Vec::from_iter((!change.by_us).then(|| change.key.clone()))
        });
    }

    /// Reconciles an object's service if it has a ServiceExport.
    pub(crate) fn on_change_if_exported<T: Projection>(&mut self, store: &Store<T>) {
        self.on(store, |reconciler, change| {
            let exports = &reconciler.context().local.caches.export.exports;
            Vec::from_iter(exports.get(change.key).map(|_| change.key.clone()))
        });
    }
}
