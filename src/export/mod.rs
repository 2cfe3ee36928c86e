//! Local state to Cloud Map, and the status of ServiceExports.

mod gauges;
mod predecessor;
mod reconcile;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cloudmap::CloudMap;
use crate::cluster::{ApiServer, Change, LocalState, Subscriber, Work};
use crate::model::ServiceKey;
use crate::model::conditions::{READY, is_true};
use crate::tasks::WallClock;
use crate::telemetry::Metrics;

pub struct Exporter {
    local: Arc<LocalState>,
    cloud_map: Arc<CloudMap>,
    api: ApiServer,
    clock: WallClock,
    metrics: Arc<Metrics>,
    work: Arc<Work>,
    predecessor: predecessor::Evidence,
    /// Since when an export has kept its namespace from going.
    holding_up: Mutex<BTreeMap<ServiceKey, Instant>>,
}

impl Exporter {
    /// Make it before the importer runs, which replaces the traces of the AWS controller.
    pub fn new(
        local: Arc<LocalState>,
        cloud_map: Arc<CloudMap>,
        api: ApiServer,
        clock: WallClock,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        if !local.caches.export.aws_slices.is_empty() {
            cloud_map.adopt();
        }
        cloud_map.set_drained(local.is_drained());
        Arc::new(Self {
            work: Work::new("export", metrics.clone()),
            predecessor: predecessor::Evidence::default(),
            holding_up: Mutex::default(),
            local,
            cloud_map,
            api,
            clock,
            metrics,
        })
    }

    pub fn is_idle(&self) -> bool {
        self.work.is_idle()
    }

    /// Runs until dropped.
    pub async fn run(self: &Arc<Self>) {
        let caches = &self.local.caches;
        let on = |react: fn(&Self, Change)| -> Subscriber {
            let exporter = self.clone();
            Arc::new(move |change| react(&exporter, change))
        };
        let export_changed = on(|this, change| {
            if !change.by_us {
                this.request(change.key);
            }
        });
        let part_changed = on(|this, change| {
            if this.local.caches.export.exports.get(change.key).is_some() {
                this.request(change.key);
            }
        });
        let namespace_changed = on(|this, change| match change.key.name() {
            "kube-system" => this.request_all(),
            name => this.request_exports(Some(name)),
        });
        caches.export.exports.subscribe(&export_changed);
        caches.export.services.subscribe(&part_changed);
        caches.export.slices.subscribe(&part_changed);
        caches.import.imports.subscribe(&part_changed);
        caches.namespaces.subscribe(&namespace_changed);
        // Every service is looked at, since one without an export may hold instances of ours.
        let exporter = Arc::downgrade(self);
        self.cloud_map.listen(Box::new(move |key| {
            exporter.upgrade().inspect(|exporter| exporter.request(key));
        }));
        self.request_all();
        self.cloud_map
            .keys()
            .iter()
            .for_each(|key| self.request(key));

        let mut gauges = gauges::Gauges::new();
        let reconcile = |key| {
            let exporter = self.clone();
            async move { exporter.reconcile(&key).await }
        };
        self.work.run(reconcile, || gauges.update(self)).await;
    }

    fn request_all(&self) {
        let drained = self.local.is_drained();
        self.cloud_map.set_drained(drained);
        self.metrics.drained.set(drained.into());
        self.request_exports(None);
    }

    fn request_exports(&self, namespace: Option<&str>) {
        let keys = self.local.caches.export.exports.keys(namespace);
        keys.iter().for_each(|key| self.request(key));
    }

    fn request(&self, key: &ServiceKey) {
        let export = self.local.caches.export.exports.get(key);
        self.work.request(
            key,
            export.is_none_or(|export| is_true(&export.conditions, READY)),
        );
    }
}
