//! The loop that the reconcilers share: subscriptions, lanes, retries, logs and metrics.

pub(crate) mod fields;
mod moves;
pub(crate) mod requests;

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tracing::{Instrument, debug, info_span, warn};

use crate::cloudmap::{CloudMap, Listener};
use crate::cluster::{
    ApiServer, Change, ExportState, Failure, LocalState, Projection, Store, Subscriber,
};
use crate::model::policy::unknown_clusters;
use crate::model::{ClusterId, ServiceKey};
use crate::tasks::{Backoff, Job, Queue, WallClock, pause_after_pass};
use crate::telemetry::Metrics;
use crate::telemetry::logs::WarningLimit;
pub(crate) use moves::Moves;

/// Changes to services that carry traffic never wait behind new services, nor behind failing ones.
const LIVE: usize = 0;
const NEW: usize = 1;
const FAILING: usize = 2;
const WORKERS: usize = 16;

/// Long enough for the events of one change to arrive together.
const COALESCE: Duration = Duration::from_millis(10);
const CONFLICT_RETRY: Backoff = Backoff::from_millis(100, 30_000);
const RETRY: Backoff = Backoff::from_millis(1400, 30_000);
/// This many conflicts in a row count as an error.
const MAX_CONFLICTS: u32 = 6;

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

    /// Records a warning Event on `kube-system`, which stands for the whole cluster.
    pub(crate) async fn warn_on_cluster(&self, reason: &str, message: &str) {
        let key = ServiceKey::unchecked("kube-system", "kube-system");
        let uid = Some(&*self.cloud_map.identity().uid);
        self.api.warn::<Namespace>(&key, uid, reason, message).await;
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
    fn carries_traffic(&self, _key: &ServiceKey) -> bool {
        false
    }

    fn reconcile(&self, key: &ServiceKey) -> impl Future<Output = Outcome> + Send;

    /// Work of its own, which runs beside the queue.
    fn run_beside(&self) -> impl Future<Output = ()> + Send {
        ready(())
    }

    /// `rejected` are the services whose last reconcile the API server refused.
    fn update_gauges(&self, _rejected: Vec<ServiceKey>) {}
}

pub(crate) struct Worker<R> {
    reconciler: R,
    queue: Arc<Queue<ServiceKey, 3>>,
    failures: Mutex<BTreeMap<ServiceKey, (u32, Failure)>>,
    /// An outage fails every service alike, so it is logged for one.
    outage_warnings: Mutex<WarningLimit>,
    gauges_outdated: AtomicBool,
}

impl<R: Reconciler> Worker<R> {
    pub(crate) fn new(reconciler: R) -> Arc<Self> {
        Arc::new(Self {
            reconciler,
            queue: Queue::new(),
            failures: Mutex::default(),
            outage_warnings: Mutex::default(),
            gauges_outdated: AtomicBool::new(true),
        })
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
                let cloud_map = &reconciler.context().cloud_map;
                cloud_map.add_namespace(change.key.name());
                Vec::new()
            });
            cloud_map.listen(triggers.listener());
            keys = cloud_map.keys();
        }
        for key in self.reconciler.start().iter().chain(&keys) {
            self.enqueue(key);
        }
        let work = |job: Job<ServiceKey, 3>, ()| {
            let span = info_span!("reconcile", controller = R::NAME, service = %job.key);
            self.clone().reconcile(job).instrument(span)
        };
        let lane = |lane| self.queue.serve(lane, WORKERS, || ready(()), work);
        let queue = async {
            tokio::join!(biased; lane(LIVE), lane(NEW), lane(FAILING), self.keep_gauges());
        };
        let span = info_span!("worker", controller = R::NAME);
        tokio::join!(biased; queue.instrument(span), self.reconciler.run_beside());
    }

    fn enqueue(&self, key: &ServiceKey) {
        let live = self.reconciler.carries_traffic(key);
        let (lane, delay) = match self.failures.lock().get(key) {
            Some((_, Failure::Rejected(_) | Failure::Unavailable(_))) => (FAILING, RETRY.after(1)),
            _ if live => (LIVE, COALESCE),
            _ => (NEW, COALESCE),
        };
        self.queue.schedule(key, lane, Instant::now() + delay);
    }

    /// Runs until dropped. At rest, the reconciler's gauges are not counted again.
    async fn keep_gauges(&self) {
        let Context { local, metrics, .. } = self.reconciler.context();
        let (imports, exports) = (&local.caches.import.imports, &local.caches.export.exports);
        loop {
            let depth = metrics.queue_depth.with_label_values(&[R::NAME]);
            depth.set(self.queue.depth() as i64);
            let mut counted = 0;
            if self.gauges_outdated.swap(false, Ordering::Relaxed) {
                self.reconciler.update_gauges(self.rejected());
                counted = imports.count().max(exports.count());
            }
            sleep(pause_after_pass(counted)).await;
        }
    }

    /// The services whose last reconcile was refused.
    fn rejected(&self) -> Vec<ServiceKey> {
        let failures = self.failures.lock();
        let rejected = failures
            .iter()
            .filter(|(_, (_, why))| matches!(why, Failure::Rejected(_)));
        rejected.map(|(key, _)| key.clone()).collect()
    }

    async fn reconcile(self: Arc<Self>, job: Job<ServiceKey, 3>) {
        let started = Instant::now();
        let outcome = self.reconciler.reconcile(&job.key).await;
        self.finish(&job.key, outcome, started.elapsed());
    }

    fn finish(&self, key: &ServiceKey, outcome: Outcome, took: Duration) {
        self.gauges_outdated.store(true, Ordering::Relaxed);
        let metrics = &self.reconciler.context().metrics;
        let durations = &metrics.reconcile_duration_seconds;
        durations
            .with_label_values(&[R::NAME])
            .observe(took.as_secs_f64());
        let earlier = self.failures.lock().remove(key);
        let failure = match outcome {
            Ok(None) => return,
            Ok(Some(delay)) => return self.queue.schedule(key, NEW, Instant::now() + delay),
            Err(failure) => failure,
        };
        let count = earlier
            .as_ref()
            .map_or(0, |(count, _)| *count)
            .saturating_add(1);
        let (is_new, backoff) = match &failure {
            Failure::Outdated(_) => (count == MAX_CONFLICTS, CONFLICT_RETRY),
            Failure::Rejected(_) => (!matches!(earlier, Some((_, Failure::Rejected(_)))), RETRY),
            Failure::Unavailable(_) => (self.outage_warnings.lock().take_turn(), RETRY),
        };
        if is_new {
            warn!(service = %key, error = %failure, "the {} of {key} failed, and will be tried again", R::NAME);
        } else {
            debug!(service = %key, error = %failure, "the {} failed", R::NAME);
        }
        if count >= MAX_CONFLICTS || !matches!(failure, Failure::Outdated(_)) {
            metrics
                .reconcile_errors_total
                .with_label_values(&[R::NAME])
                .inc();
        }
        self.failures.lock().insert(key.clone(), (count, failure));
        self.queue
            .schedule(key, FAILING, Instant::now() + backoff.after(count));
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
