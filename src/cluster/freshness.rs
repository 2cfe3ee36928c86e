//! When each kind's cache was last known to be current, and whether that is too long ago.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::tasks::Watched;
use crate::telemetry::Metrics;

const STALE_AFTER: Duration = Duration::from_secs(60);
/// Exports and imports follow their endpoints without these.
const NOT_FOR_SERVICES: [&str; 3] = ["ClusterProperty", "ExportedSelectors", "Lease"];

#[derive(Default)]
pub(crate) struct Freshness {
    confirmed: Mutex<BTreeMap<&'static str, Instant>>,
    blind: Watched<bool>,
}

impl Freshness {
    /// Records that the cache of `kind` is current.
    pub(crate) fn confirm(&self, kind: &'static str) {
        self.confirmed.lock().insert(kind, Instant::now());
    }

    /// For how long the cache of `kind` may have missed changes. Zero before its first list.
    pub(crate) fn age(&self, kind: &str) -> Duration {
        self.confirmed
            .lock()
            .get(kind)
            .map(Instant::elapsed)
            .unwrap_or_default()
    }

    /// Calls `report` now and at each change, with whether a cache that services depend on is stale.
    pub(crate) async fn follow(&self, report: impl Fn(bool)) {
        loop {
            report(*self.blind.borrow());
            self.blind.changed().await;
        }
    }

    /// Publishes the state of the caches, until dropped.
    pub(crate) async fn run(&self, metrics: &Metrics) {
        let mut stale = BTreeSet::new();
        loop {
            let confirmed = self.confirmed.lock().clone();
            for (kind, at) in confirmed {
                let is_stale = at.elapsed() >= STALE_AFTER;
                let gauge = metrics.kubernetes_cache_stale.with_label_values(&[kind]);
                gauge.set(is_stale.into());
                if is_stale && stale.insert(kind) {
                    warn!(
                        kind,
                        "the cached {kind} objects may be over a minute old. Check the API server and the network to it"
                    );
                } else if !is_stale && stale.remove(kind) {
                    info!(kind, "the cached {kind} objects are current again");
                }
            }
            let blind = stale.iter().any(|kind| !NOT_FOR_SERVICES.contains(kind));
            if blind != *self.blind.borrow() {
                self.blind.set(blind);
            }
            sleep(Duration::from_secs(1)).await;
        }
    }
}
