//! Reconciles one import.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{Instrument, debug, info_span, warn};

use super::monitor::Monitor;
use super::planner::{Planner, Settings};
use super::services::DerivedServices;
use super::state::ImportState;
use super::{declared, gauges, writes};
use crate::api::ServiceImport;
use crate::cluster::{Change, Failure};
use crate::model::ServiceKey;
use crate::model::conditions::find_problem;
use crate::model::import::plan::Step;
use crate::model::import::plan::write_backoff::{self, WriteId};
use crate::telemetry::UnhealthyObjects;
use crate::worker::{Context, Outcome, Reconciler, Triggers};

/// A new import takes four rounds of writes, a change of type, a refused family or a write that
/// does not last a few more.
const MAX_ROUNDS: usize = 14;

pub(crate) struct Importer {
    context: Context,
    planner: Planner,
    monitor: Monitor,
    services: DerivedServices,
    unhealthy: UnhealthyObjects,
    /// A service is never reconciled twice at once, so a reconcile works on a copy and stores that.
    states: Mutex<BTreeMap<ServiceKey, ImportState>>,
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
        let at_its_addresses =
            |this: &Self, change: Change| this.monitor.services_at(change.addresses);
        triggers.on(&caches.export.services, at_its_addresses);
        triggers.on(&caches.export.slices, at_its_addresses);
        triggers.on(&caches.import.services, at_its_addresses);
        triggers.on(&caches.export.exports, Self::holder_of_name);
        triggers.on(&caches.export.slices, Self::holder_of_name);
        triggers.on(&caches.import.imports, Self::holder_of_name);
        self.monitor.listen(triggers.listener());
    }

    async fn run_beside(&self) {
        self.monitor.run().instrument(info_span!("checks")).await;
    }

    fn start(&self) -> Vec<ServiceKey> {
        self.services_with_objects(None)
    }

    fn carries_traffic(&self, key: &ServiceKey) -> bool {
        self.context.local.caches.import.imports.get(key).is_some()
    }

    fn update_gauges(&self, rejected: Vec<ServiceKey>) {
        let mut states = self.states.lock();
        states.retain(|_, state| {
            state.backoff.forget_old(Instant::now().into_std());
            !state.is_empty()
        });
        let unhealthy = gauges::update(&self.context, &states, rejected);
        self.unhealthy.publish(&self.context.metrics, &unhealthy);
    }

    async fn reconcile(&self, key: &ServiceKey) -> Outcome {
        let mut state = self.states.lock().get(key).cloned().unwrap_or_default();
        let outcome = self.converge_and_report(key, &mut state).await;
        match state.is_empty() {
            true => self.states.lock().remove(key),
            false => self.states.lock().insert(key.clone(), state),
        };
        outcome
    }
}

impl Importer {
    pub(crate) fn new(context: Context, settings: Settings) -> Self {
        Self {
            monitor: Monitor::new(
                context.clone(),
                settings.peers.clone(),
                settings.dialer.clone(),
            ),
            planner: Planner::new(context.clone(), settings),
            services: DerivedServices::new(context.clone()),
            unhealthy: UnhealthyObjects::new("ServiceImport", gauges::REASONS),
            states: Mutex::default(),
            context,
        }
    }

    async fn converge_and_report(&self, key: &ServiceKey, state: &mut ImportState) -> Outcome {
        let outcome = self.converge(key, state).await;
        if let Err(Failure::Rejected(cause)) = &outcome {
            let message = format!("The API server refused a part of this import: {cause}");
            self.record_event(key, state, "Failed", &message).await;
            // The refusal is the error to return, and brings the retry.
            if let Err(failure) = self.set_not_ready(key, state, &message).await {
                debug!(error = %failure, "the refusal was not written to the import's status");
            }
        }
        let requeue_after = outcome?;
        let Some((reason, message)) = self.notice(key, state) else {
            state.last_event = None;
            return Ok(requeue_after);
        };
        if self.record_event(key, state, reason, &message).await {
            warn!(service = %key, "{key}: {message}");
        }
        if matches!(state.held_back, Some((_, true))) {
            self.set_not_ready(key, state, &message).await?;
        }
        Ok(requeue_after)
    }

    /// The import that has a per-cluster Service with the changed service's name.
    fn holder_of_name(&self, change: Change) -> Vec<ServiceKey> {
        let services = &self.context.local.caches.import.services;
        Vec::from_iter(services.service_of(change.key))
    }

    /// Returns the services to reconcile.
    fn namespace_changed(&self, name: &str) -> Vec<ServiceKey> {
        let Context {
            local, cloud_map, ..
        } = &self.context;
        // The annotations there concern every service.
        let mut keys = self.services_with_objects(Some(name).filter(|name| *name != "kube-system"));
        if !local.is_active(name) || local.in_scope(name) != Some(true) {
            return keys;
        }
        cloud_map.list_soon();
        for key in cloud_map.keys() {
            if key.namespace() == name && local.caches.import.imports.get(&key).is_none() {
                // It was of no interest, so it was not polled.
                cloud_map.refresh(&key);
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

    /// The reason and message of an Event, if the import does otherwise than users have asked.
    fn notice(&self, key: &ServiceKey, state: &ImportState) -> Option<(&'static str, String)> {
        if let Some((message, _)) = &state.held_back {
            return Some(("Failed", message.clone()));
        }
        if state.last.left_out.is_some() {
            return state.last.left_out.clone();
        }
        if state.last.foreign {
            let message = "Another controller has filled in this ServiceImport, so it is left alone and the service is \
                           not imported from Cloud Map. If that controller is gone, remove the import's ips, status and \
                           EndpointSlices, or delete it";
            return Some(("Foreign", message.into()));
        }
        if let Some(message) = state.last.steering.explain_overrides() {
            return Some(("TrafficOverridden", message));
        }
        let import = self.context.local.caches.import.imports.get(key)?;
        gauges::WARNINGS.into_iter().find_map(|kind| {
            let problem = find_problem(&import.status.conditions, kind)?;
            Some((kind, problem.message.to_string()))
        })
    }

    /// Records a warning Event unless it would repeat the last one. Returns whether it did.
    async fn record_event(
        &self,
        key: &ServiceKey,
        state: &mut ImportState,
        reason: &str,
        message: &str,
    ) -> bool {
        let last = state.last_event.replace(message.into());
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

    async fn set_not_ready(
        &self,
        key: &ServiceKey,
        state: &mut ImportState,
        message: &str,
    ) -> Result<(), Failure> {
        let decision =
            self.planner
                .decide(key, state, (&self.services, &self.monitor), Some(message));
        let mut steps = decision.steps.into_iter();
        let Some(step) = steps.find(|step| matches!(step, Step::SetStatus { .. })) else {
            return Ok(());
        };
        let id = WriteId::of(&step);
        match state.backoff.delay(&id, Instant::now().into_std()) {
            Some(_) => Ok(()),
            None => self.write(key, state, step, id).await,
        }
    }

    async fn write(
        &self,
        key: &ServiceKey,
        state: &mut ImportState,
        step: Step,
        id: WriteId,
    ) -> Result<(), Failure> {
        writes::apply(
            &self.context,
            &self.services,
            key,
            step,
            &mut state.last.taken,
        )
        .await?;
        state.backoff.record(id, Instant::now().into_std());
        Ok(())
    }

    /// Plans and writes until nothing is left but writes that were refused or are held back.
    async fn converge(&self, key: &ServiceKey, state: &mut ImportState) -> Outcome {
        let mut refusal = None;
        let mut refused = Vec::new();
        for _ in 0..MAX_ROUNDS {
            let decision = self
                .planner
                .decide(key, state, (&self.services, &self.monitor), None);
            let import = self.context.local.caches.import.imports.get(key);
            if let Some(import) = import.filter(|import| state.last.foreign && import.is_blank())
                && declared::claim(&self.context, key, &import).await?
            {
                continue;
            }
            if let Some(family) = decision.untried_family {
                self.services.probe_family(key, family).await?;
                continue;
            }
            let taken = &mut state.last.taken;
            if let Some((name, _)) = taken.iter().find(|(_, due)| **due <= Instant::now()) {
                self.services.check_name(key, name.clone(), taken).await?;
                continue;
            }
            let (mut due, mut held_back, mut requeue_after) =
                (Vec::new(), None, decision.requeue_after);
            // One such object must not keep the others from following their endpoints.
            for step in decision
                .steps
                .into_iter()
                .filter(|step| !refused.contains(step))
            {
                let id = WriteId::of(&step);
                match state.backoff.delay(&id, Instant::now().into_std()) {
                    None => due.push((step, id)),
                    Some(delay) => {
                        let show_in_status = !matches!(step, Step::SetStatus { .. });
                        held_back.get_or_insert_with(|| {
                            (write_backoff::explain(&step, &id), show_in_status)
                        });
                        requeue_after = Some(requeue_after.map_or(delay, |other| other.min(delay)));
                    }
                }
            }
            if due.is_empty() {
                refusal.map_or(Ok(()), Err)?;
                state.held_back = held_back;
                return Ok(requeue_after);
            }
            for (step, id) in due {
                match self.write(key, state, step.clone(), id).await {
                    Ok(()) => {}
                    Err(failure @ Failure::Rejected(_)) => {
                        refusal.get_or_insert(failure);
                        refused.push(step);
                    }
                    Err(failure) => return Err(failure),
                }
            }
        }
        Err(refusal.unwrap_or_else(|| {
            Failure::Outdated(
                "its objects change again after every write. Look for a mutating webhook".into(),
            )
        }))
    }
}
