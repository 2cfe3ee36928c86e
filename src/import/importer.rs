//! Reconciles one import.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use super::gauges::Gauges;
use super::planner::{Planner, Settings};
use super::services::DerivedServices;
use super::writer::Writer;
use crate::api::ServiceImport;
use crate::cluster::Failure;
use crate::model::ServiceKey;
use crate::model::import::plan::Step;
use crate::worker::{Context, Outcome, Reconciler, Triggers};

/// A new import takes four rounds of writes, a change of type or a refused family a few more.
const MAX_ROUNDS: usize = 10;

pub struct Importer {
    context: Context,
    planner: Planner,
    writer: Writer,
    services: Arc<DerivedServices>,
    gauges: Mutex<Gauges>,
    /// The message of the last Event, for each import that still has that problem.
    last_events: Mutex<BTreeMap<ServiceKey, String>>,
}

impl Reconciler for Importer {
    const NAME: &'static str = "import";

    fn context(&self) -> &Context {
        &self.context
    }

    fn subscribe(&self, triggers: &mut Triggers<Self>) {
        let caches = &self.context.local.caches;
        triggers.on_change_by_others(&caches.import.imports);
        triggers.on_change_by_others(&caches.import.services);
        triggers.on_change_by_others(&caches.import.slices);
        triggers.on_change_by_others(&caches.export.exports);
        triggers.on_change_if_exported(&caches.export.services);
        triggers.on_change_if_exported(&caches.export.slices);
        triggers.on(&caches.namespaces, |this, change| {
            this.namespace_changed(change.key.name())
        });
    }

    fn start(&self) -> Vec<ServiceKey> {
        self.services_with_objects(None)
    }

    fn carries_traffic(&self, key: &ServiceKey) -> bool {
        self.context.local.caches.import.imports.get(key).is_some()
    }

    fn update_gauges(&self, rejected: Vec<ServiceKey>) {
        self.gauges
            .lock()
            .update(&self.context, rejected, self.planner.foreign());
    }

    async fn reconcile(&self, key: &ServiceKey) -> Outcome {
        let outcome = self.converge(key).await;
        match &outcome {
            Err(Failure::Rejected(cause)) => {
                let message = format!("The API server refused a part of this import: {cause}");
                let mut steps = self.planner.decide(key, Some(&message)).steps;
                steps.retain(|step| matches!(step, Step::SetStatus { .. }));
                self.record_event(key, "Failed", &message).await;
                for step in steps {
                    // The refusal is the cause worth keeping, and brings the retry.
                    self.writer.apply(key, step).await.ok();
                }
            }
            Ok(_) if self.planner.is_foreign(key) => {
                let message = "Another controller owns this ServiceImport, so it is left alone and the service is \
                               not imported from Cloud Map. Delete it to have the service imported";
                if self.record_event(key, "Foreign", message).await {
                    warn!(service = %key, "{key}: {message}");
                }
            }
            Ok(_) => drop(self.last_events.lock().remove(key)),
            Err(_) => {}
        }
        outcome
    }
}

impl Importer {
    pub fn new(context: Context, settings: Settings) -> Self {
        let services = Arc::new(DerivedServices::new(context.clone()));
        Self {
            planner: Planner::new(context.clone(), settings, services.clone()),
            writer: Writer::new(context.clone(), services.clone()),
            services,
            gauges: Mutex::new(Gauges::new()),
            last_events: Mutex::default(),
            context,
        }
    }

    /// Returns the services to reconcile.
    fn namespace_changed(&self, name: &str) -> Vec<ServiceKey> {
        let Context {
            local, cloud_map, ..
        } = &self.context;
        // The drain annotation there concerns every export.
        let mut keys = self.services_with_objects(Some(name).filter(|name| *name != "kube-system"));
        if !local.is_active(name) || local.in_scope(name) != Some(true) {
            return keys;
        }
        cloud_map.list_soon();
        for key in cloud_map.keys() {
            if key.namespace() == name && local.caches.import.imports.get(&key).is_none() {
                // It was of no interest, so it was not polled.
                cloud_map.read_at(&key, Instant::now());
                keys.push(key);
            }
        }
        keys
    }

    fn services_with_objects(&self, namespace: Option<&str>) -> Vec<ServiceKey> {
        let caches = &self.context.local.caches;
        [
            caches.import.imports.keys(namespace),
            caches.import.services.keys(namespace),
            caches.import.slices.keys(namespace),
            caches.export.exports.keys(namespace),
        ]
        .concat()
    }

    /// Records a warning Event unless it would repeat the last one. Returns whether it did.
    async fn record_event(&self, key: &ServiceKey, reason: &str, message: &str) -> bool {
        let last = self.last_events.lock().insert(key.clone(), message.into());
        let is_new = last.as_deref() != Some(message);
        if is_new {
            let import = self.context.local.caches.import.imports.get(key);
            let uid = import.as_ref().map(|import| &*import.uid);
            self.context
                .api
                .warn::<ServiceImport>(key, uid, reason, message)
                .await;
        }
        is_new
    }

    /// Plans and writes until nothing is left to write.
    async fn converge(&self, key: &ServiceKey) -> Outcome {
        let mut refusal = None;
        let mut refused = Vec::new();
        for _ in 0..MAX_ROUNDS {
            let mut decision = self.planner.decide(key, None);
            if let Some(family) = decision.untried_family {
                self.services.probe_family(key, family).await?;
                continue;
            }
            // One refused object must not keep the others from following their endpoints.
            decision.steps.retain(|step| !refused.contains(step));
            if decision.steps.is_empty() {
                return refusal.map_or(Ok(decision.requeue_after), Err);
            }
            for step in decision.steps {
                match self.writer.apply(key, step.clone()).await {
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
