//! Runs the checks of `--check-reachability`, and reports what is known of other clusters' health.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::OnceLock;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tracing::{info, warn};

use super::dial::Dialer;
use crate::cloudmap::Listener;
use crate::model::conditions::UNREACHABLE;
use crate::model::health::{Answer, CHECK_TIMEOUT, Check, Checks, PeerList, Summary, TICK};
use crate::model::import::assess::{Assessor, Health};
use crate::model::import::findings::explain_checks;
use crate::model::policy::{Clusters, Reason, Setting};
use crate::model::{ClusterId, ServiceKey};
use crate::tasks::pause_after_pass;
use crate::worker::Context;

pub(crate) struct Monitor {
    context: Context,
    peers: PeerList,
    /// The IP of the Service `kubernetes`, which `--mode=import` does not watch.
    api_server: Option<IpAddr>,
    /// Absent while checks are off.
    dialer: Option<Dialer>,
    health: Mutex<Health>,
    reconcile: OnceLock<Listener>,
}

impl Monitor {
    pub(crate) fn new(context: Context, peers: PeerList, dialer: Option<Dialer>) -> Self {
        let own = context.cloud_map.identity().cluster.clone();
        let health = Health {
            checks: dialer.is_some().then(|| Checks::new(own)),
            ..Health::default()
        };
        Self {
            context,
            peers,
            api_server: std::env::var("KUBERNETES_SERVICE_HOST")
                .ok()
                .and_then(|host| host.parse().ok()),
            dialer,
            health: Mutex::new(health),
            reconcile: OnceLock::new(),
        }
    }

    /// `reconcile` is called with each service that must be decided again.
    pub(crate) fn listen(&self, reconcile: Listener) {
        let _ = self.reconcile.set(reconcile);
    }

    fn update<T>(&self, change: impl FnOnce(&mut Health) -> T) -> T {
        let mut health = self.health.lock();
        let (outcome, affected) = (change(&mut health), std::mem::take(&mut health.affected));
        drop(health);
        if let Some(reconcile) = self.reconcile.get() {
            affected.iter().for_each(reconcile);
        }
        outcome
    }

    pub(crate) fn assess<T>(
        &self,
        key: &ServiceKey,
        is_foreign: bool,
        decide: impl FnOnce(&mut Assessor) -> T,
    ) -> T {
        let caches = &self.context.local.caches;
        let local = |address: IpAddr| {
            if self.api_server == Some(address)
                || caches.export.services.has(address)
                || caches.import.services.has(address)
            {
                return Some(Reason::LocalService);
            }
            caches
                .export
                .slices
                .has(address)
                .then_some(Reason::LocalPod)
        };
        self.update(|health| {
            decide(&mut Assessor {
                key,
                own: &self.context.cloud_map.identity().cluster,
                peers: &self.peers,
                local: &local,
                is_foreign,
                health,
                now: Instant::now().into_std(),
            })
        })
    }

    /// The service is not imported.
    pub(crate) fn forget(&self, key: &ServiceKey) {
        self.update(|health| health.list(key, Vec::new()));
    }

    /// The services in which another cluster has any of these addresses.
    pub(crate) fn services_at(&self, addresses: &BTreeSet<IpAddr>) -> Vec<ServiceKey> {
        let directory = &self.health.lock().directory;
        Vec::from_iter(directory.services_at(addresses, |owner| !owner.is_local))
    }

    /// Runs until dropped.
    pub(crate) async fn run(&self) {
        let listing = async {
            let mut unlisted = BTreeSet::new();
            while self.peers.ids().next().is_some() {
                self.compare_peers(&mut unlisted);
                sleep(pause_after_pass(
                    self.context.local.caches.import.imports.count(),
                ))
                .await;
            }
        };
        tokio::join!(biased; self.check(), listing);
    }

    async fn check(&self) {
        let Some(dialer) = &self.dialer else { return };
        let dial = async |check: Check| {
            let answer = timeout(CHECK_TIMEOUT, dialer(check.target)).await;
            (check, answer.unwrap_or(Answer::None))
        };
        let (mut dialling, mut events) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut ticks, mut overruled) = (interval(TICK), Clusters::default());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut reported = Vec::new();
        loop {
            tokio::select! {
                biased;
                Some(result) = dialling.next() => self.record(result),
                Some(()) = events.next() => {}
                _ = ticks.tick() => {
                    match self.context.local.policy().assume_reachable {
                        Setting::Unset => overruled = Clusters::default(),
                        Setting::Good(clusters) => overruled = clusters,
                        Setting::Bad(_) => {}
                    }
                    let due = self.update(|health| health.step(&overruled, Instant::now().into_std()));
                    dialling.extend(due.into_iter().map(&dial));
                    events.extend(self.report(&mut reported).into_iter().map(|message| self.event(message)));
                }
            }
        }
    }

    fn record(&self, (check, answer): (Check, Answer)) {
        let counter = &self.context.metrics.reachability_checks_total;
        counter.with_label_values(&[answer.as_str()]).inc();
        self.update(|health| health.record((check, answer), Instant::now().into_std()));
    }

    /// Sets the gauges if the checks say something else than was `reported`, and logs each new
    /// verdict. Returns those.
    fn report(&self, reported: &mut Vec<(ClusterId, Summary)>) -> Vec<String> {
        let (health, metrics) = (self.health.lock(), &self.context.metrics);
        let summaries = health.checks.iter().flat_map(Checks::summaries);
        let earlier = std::mem::replace(
            reported,
            summaries
                .map(|(source, one)| (source.cluster.clone(), one))
                .collect(),
        );
        if earlier == *reported {
            return Vec::new();
        }
        metrics.peer_unreachable.reset();
        metrics.peer_never_reached.reset();
        for (peer, summary) in reported.iter() {
            for (gauge, holds) in [
                (
                    &metrics.peer_unreachable,
                    summary.unreachable || summary.down,
                ),
                (&metrics.peer_never_reached, summary.never_reached),
            ] {
                let gauge = gauge.with_label_values(&[peer.as_str()]);
                gauge.set(gauge.get().max(holds.into()));
            }
        }
        let [old, new] = [&earlier, reported].map(|all| {
            let verdicts = all
                .iter()
                .filter_map(|(peer, summary)| Some((peer, explain_checks(peer, *summary)?.1)));
            BTreeMap::from_iter(verdicts)
        });
        for peer in old.keys().filter(|peer| !new.contains_key(*peer)) {
            info!(%peer, "the checks no longer speak against a cluster");
        }
        let news = new
            .into_iter()
            .filter(|(peer, message)| old.get(peer) != Some(message));
        let news = news.inspect(|(peer, message)| warn!(%peer, "{message}"));
        news.map(|(_, message)| message).collect()
    }

    /// One Event for a cluster, since one for each import would delay their writes.
    async fn event(&self, message: String) {
        self.context.warn_on_cluster(UNREACHABLE, &message).await;
    }

    /// Compares `--peer` with the clusters that Cloud Map has, and logs each that it leaves out once.
    fn compare_peers(&self, logged: &mut BTreeSet<ClusterId>) {
        let Context {
            cloud_map, metrics, ..
        } = &self.context;
        let own = &cloud_map.identity().cluster;
        let Some(present) = cloud_map.clusters() else {
            return;
        };
        for peer in self.peers.ids().filter(|peer| *peer != own) {
            let missing = metrics.peer_missing.with_label_values(&[peer.as_str()]);
            missing.set((!present.contains(peer)).into());
        }
        let unlisted = present
            .into_iter()
            .filter(|peer| !self.peers.admits(peer, own));
        let unlisted = BTreeSet::from_iter(unlisted);
        metrics.peer_unlisted.reset();
        for peer in &unlisted {
            metrics
                .peer_unlisted
                .with_label_values(&[peer.as_str()])
                .set(1);
            if !logged.contains(peer) {
                warn!(%peer, "nothing is imported from cluster {peer}, which {}", Reason::Unlisted.predicate());
            }
        }
        *logged = unlisted;
    }
}
