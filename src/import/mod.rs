//! Cloud Map to ServiceImports, derived Services and EndpointSlices.

mod decide;
mod derived;
mod gauges;
mod objects;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tracing::warn;

use crate::api::ServiceImport;
use crate::cloudmap::CloudMap;
use crate::cluster::{ApiServer, Change, Failure, LocalState, Subscriber, Work};
use crate::model::import::plan::Step;
use crate::model::{KeyFilter, ServiceKey};
use crate::tasks::WallClock;
use crate::telemetry::Metrics;

/// A new import takes four rounds of writes, a change of type or a refused family a few more.
const MOST_ROUNDS: usize = 10;

pub struct Settings {
    pub metadata_filter: KeyFilter,
    pub failover_min_share: f64,
    pub takeover_grace: Duration,
    pub clock: WallClock,
}

/// What the objects of a service do not show. Most services have none of it.
#[derive(Clone, Default, PartialEq)]
struct Notes {
    /// Since when no cluster has exported it.
    vacant_since: Option<Instant>,
    /// It is exported, but another controller's import has its name.
    foreign: bool,
    /// The trouble that its owner was last told of.
    told: Option<String>,
}

pub struct Importer {
    local: Arc<LocalState>,
    cloud_map: Arc<CloudMap>,
    api: ApiServer,
    settings: Settings,
    metrics: Arc<Metrics>,
    work: Arc<Work>,
    abilities: Mutex<derived::Abilities>,
    creations: Semaphore,
    notes: Mutex<BTreeMap<ServiceKey, Notes>>,
    /// Every import from one origin has the same message, so it is logged for one.
    told_frozen: Mutex<Option<String>>,
}

impl Importer {
    pub fn new(
        local: Arc<LocalState>,
        cloud_map: Arc<CloudMap>,
        api: ApiServer,
        settings: Settings,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        Arc::new(Self {
            work: Work::new("import", metrics.clone()),
            abilities: Mutex::default(),
            creations: Semaphore::new(derived::CREATIONS_AT_ONCE),
            notes: Mutex::default(),
            told_frozen: Mutex::default(),
            local,
            cloud_map,
            api,
            settings,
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
            let importer = self.clone();
            Arc::new(move |change| react(&importer, change))
        };
        let object_changed = on(|this, change| {
            if !change.by_us {
                this.request(change.key);
            }
        });
        let exported_part_changed = on(|this, change| {
            if this.local.caches.export.exports.get(change.key).is_some() {
                this.request(change.key);
            }
        });
        let namespace_changed = on(|this, change| this.namespace_changed(change.key.name()));
        caches.import.imports.subscribe(&object_changed);
        caches.import.services.subscribe(&object_changed);
        caches.import.slices.subscribe(&object_changed);
        caches.export.exports.subscribe(&object_changed);
        caches.export.services.subscribe(&exported_part_changed);
        caches.export.slices.subscribe(&exported_part_changed);
        caches.namespaces.subscribe(&namespace_changed);
        let importer = Arc::downgrade(self);
        self.cloud_map.listen(Box::new(move |key| {
            importer.upgrade().inspect(|importer| importer.request(key));
        }));
        self.request_objects(None);
        self.cloud_map
            .keys()
            .iter()
            .for_each(|key| self.request(key));

        let mut gauges = gauges::Gauges::new();
        let reconcile = |key| {
            let importer = self.clone();
            async move { importer.reconcile(&key).await }
        };
        self.work.run(reconcile, || gauges.update(self)).await;
    }

    fn namespace_changed(&self, name: &str) {
        // The drain annotation there concerns every export.
        self.request_objects(Some(name).filter(|name| *name != "kube-system"));
        if !self.local.is_open(name) || self.local.in_scope(name) != Some(true) {
            return;
        }
        self.cloud_map.list_soon();
        for key in self
            .cloud_map
            .keys()
            .iter()
            .filter(|key| key.namespace() == name)
        {
            if self.local.caches.import.imports.get(key).is_none() {
                // It was of no interest, so it was not polled.
                self.cloud_map.read_at(key, Instant::now());
                self.request(key);
            }
        }
    }

    fn request_objects(&self, namespace: Option<&str>) {
        let caches = &self.local.caches;
        let keys = [
            caches.import.imports.keys(namespace),
            caches.import.services.keys(namespace),
            caches.import.slices.keys(namespace),
            caches.export.exports.keys(namespace),
        ];
        keys.iter().flatten().for_each(|key| self.request(key));
    }

    fn request(&self, key: &ServiceKey) {
        self.work
            .request(key, self.local.caches.import.imports.get(key).is_some());
    }

    fn note<T>(&self, key: &ServiceKey, change: impl FnOnce(&mut Notes) -> T) -> T {
        let mut all = self.notes.lock();
        let mut notes = all.remove(key).unwrap_or_default();
        let result = change(&mut notes);
        if notes != Notes::default() {
            all.insert(key.clone(), notes);
        }
        result
    }

    async fn reconcile(&self, key: &ServiceKey) -> Result<Option<Duration>, Failure> {
        let outcome = self.converge(key).await;
        match &outcome {
            Err(Failure::Rejected(cause)) => {
                let message = format!("The API server refused a part of this import: {cause}");
                let steps = self.decide(key, Some(&message)).steps;
                self.tell(key, "Failed", message).await;
                for step in steps
                    .into_iter()
                    .filter(|step| matches!(step, Step::SetStatus { .. }))
                {
                    // The refusal is the cause worth keeping, and brings the retry.
                    self.apply(key, step).await.ok();
                }
            }
            Ok(_) if self.note(key, |notes| notes.foreign) => {
                let message = "Another controller owns this ServiceImport, so it is left alone and the service is \
                               not imported from Cloud Map. Delete it to have the service imported";
                if self.tell(key, "Foreign", message.into()).await {
                    warn!(service = %key, "{key}: {message}");
                }
            }
            Ok(_) => self.note(key, |notes| notes.told = None),
            Err(_) => {}
        }
        outcome
    }

    /// Records an Event unless it would repeat the last one. Returns whether it was news.
    async fn tell(&self, key: &ServiceKey, reason: &str, message: String) -> bool {
        let is_news = self.note(key, |notes| {
            notes.told.replace(message.clone()).as_ref() != Some(&message)
        });
        if is_news {
            let import = self.local.caches.import.imports.get(key);
            let uid = import.as_ref().map(|import| &*import.uid);
            self.api
                .warn::<ServiceImport>(key, uid, reason, &message)
                .await;
        }
        is_news
    }

    async fn converge(&self, key: &ServiceKey) -> Result<Option<Duration>, Failure> {
        let mut refusal = None;
        let mut refused = Vec::new();
        for _ in 0..MOST_ROUNDS {
            let mut decision = self.decide(key, None);
            if let Some(family) = decision.untried_family {
                self.try_family(key, family).await?;
                continue;
            }
            // One refused object must not keep the others from following their endpoints.
            decision.steps.retain(|step| !refused.contains(step));
            if decision.steps.is_empty() {
                return refusal.map_or(Ok(decision.look_again), Err);
            }
            for step in decision.steps {
                match self.apply(key, step.clone()).await {
                    Ok(()) => {}
                    Err(failure @ Failure::Rejected(_)) => {
                        refusal.get_or_insert(failure);
                        refused.push(step);
                    }
                    Err(failure) => return Err(failure),
                }
            }
        }
        // Either the service changes without pause, or something undoes our writes.
        Err(refusal.unwrap_or_else(|| {
            Failure::Outdated(
                "its objects do not stay as they are written. Look for a mutating webhook".into(),
            )
        }))
    }
}
