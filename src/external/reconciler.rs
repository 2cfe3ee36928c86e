//! Reconciles one Service that has the annotation `endpoints-from`.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use kube::api::{Patch, PatchParams};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use super::poller::Poller;
use super::slice::slice;
use crate::api::marks;
use crate::cluster::Failure;
use crate::model::external::{Problem, SliceContent, slices};
use crate::model::{REMOVAL_TIMEOUT, ServiceKey};
use crate::telemetry::UnhealthyObjects;
use crate::worker::requests::delete;
use crate::worker::{Context, Outcome, Reconciler, Triggers};

/// The API server keeps an Event for an hour, and nothing else on a Service shows a problem.
const EVENT_INTERVAL: Duration = Duration::from_secs(30 * 60);

const REASONS: &[&str] = &[
    Problem::INVALID,
    Problem::READ_FAILED,
    Problem::NO_INSTANCES,
    Problem::SKIPPED,
];

pub(crate) struct ExternalEndpoints {
    context: Context,
    /// `--external-namespaces`.
    allowed: Vec<String>,
    poller: Poller,
    /// Each Service's problems, with when each was last reported.
    problems: Mutex<BTreeMap<ServiceKey, Vec<(Problem, Instant)>>>,
    unhealthy: UnhealthyObjects,
}

impl Reconciler for ExternalEndpoints {
    const NAME: &'static str = "external";
    const FOLLOWS_CLUSTERSET: bool = false;

    fn context(&self) -> &Context {
        &self.context
    }

    fn subscribe(&self, triggers: &mut Triggers<Self>) {
        let caches = &self.context.local.caches;
        triggers.on_change_by_others(&caches.external.services);
        triggers.on_change_by_others(&caches.external.slices);
        triggers.on(&caches.namespaces, |this, change| {
            let services = &this.context.local.caches.external.services;
            services.keys(Some(change.key.name()))
        });
    }

    fn start(&self) -> Vec<ServiceKey> {
        let caches = &self.context.local.caches.external;
        [caches.services.keys(None), caches.slices.keys(None)].concat()
    }

    fn carries_traffic(&self, key: &ServiceKey) -> bool {
        let slices = &self.context.local.caches.external.slices;
        !slices.of_service(key).is_empty()
    }

    fn update_gauges(&self, _: Vec<ServiceKey>) {
        let mut objects = Vec::new();
        for (key, problems) in &*self.problems.lock() {
            objects.extend(problems.iter().map(|(one, _)| (one.reason, key.clone())));
        }
        objects.dedup();
        let metrics = &self.context.metrics;
        self.unhealthy.publish(metrics, &objects);
    }

    async fn reconcile(&self, key: &ServiceKey) -> Outcome {
        let local = &self.context.local;
        let service = local.caches.external.services.get(key);
        let Some(service) = service.filter(|_| local.is_active(key.namespace())) else {
            self.poller.forget(key);
            self.problems.lock().remove(key);
            // In a namespace that is not known yet, the annotation may well be there.
            if local.is_active(key.namespace()) {
                self.write(key, BTreeMap::new()).await?;
            }
            return Ok(None);
        };

        let unfit = service.unfit(local.in_scope(key.namespace()) == Some(true));
        if unfit.is_some() {
            self.write(key, BTreeMap::new()).await?;
        }
        let location = match unfit.map_or_else(|| service.location(&self.allowed), Err) {
            Ok(location) => location,
            Err(problem) => {
                self.poller.forget(key);
                self.report(key, &service.uid, vec![problem]).await;
                return Ok(Some(EVENT_INTERVAL));
            }
        };

        let (known, due) = self.poller.poll(key, &location).await;
        let planned = known.servers.map(|all| slices(key.name(), &service, &all));
        let (wanted, problems) = planned.unzip();
        let mut problems = problems.unwrap_or_default();
        if let Some(error) = known.error {
            let message =
                format!("{location} cannot be read, so the endpoints stay as they are: {error}");
            problems.push(Problem::new(Problem::READ_FAILED, message));
        } else if known.empty_since.is_some() {
            let message = format!(
                "Cloud Map shows no instance of {location}, apart from a clusterset's. Any endpoints that are left go when that has \
                 lasted {} s. Check both names, the region and the account",
                REMOVAL_TIMEOUT.as_secs()
            );
            problems.push(Problem::new(Problem::NO_INSTANCES, message));
        }
        let written = match wanted {
            Some(wanted) => self.write(key, wanted).await,
            None => Ok(()),
        };
        if let Err(Failure::Rejected(cause)) = &written {
            let message = format!("An EndpointSlice was refused: {cause}");
            problems.push(Problem::new(Problem::SKIPPED, message));
        }
        self.report(key, &service.uid, problems).await;
        written.map(|()| Some(due - Instant::now()))
    }
}

impl ExternalEndpoints {
    pub(crate) fn new(context: Context, allowed: Vec<String>, interval: Duration) -> Self {
        Self {
            poller: Poller::new(context.cloud_map.access(), interval),
            context,
            allowed,
            problems: Mutex::default(),
            unhealthy: UnhealthyObjects::new("Service", REASONS),
        }
    }

    /// Deletes last, so that an endpoint that changes its slice is never missing.
    async fn write(
        &self,
        key: &ServiceKey,
        wanted: BTreeMap<String, SliceContent>,
    ) -> Result<(), Failure> {
        let store = &self.context.local.caches.external.slices;
        let api =
            Api::<EndpointSlice>::namespaced(self.context.api.client.clone(), key.namespace());
        let (existing, params) = (
            store.of_service(key),
            PatchParams::apply(marks::CONTROLLER).force(),
        );
        for (name, content) in &wanted {
            let mut same = existing.iter().filter(|old| *old.name == **name);
            if !same.any(|old| old.content == *content) {
                let slice = Patch::Apply(slice(key.name(), name, content));
                store.written(&api.patch(name, &params, &slice).await?);
            }
        }
        for old in existing
            .iter()
            .filter(|old| !wanted.contains_key(&*old.name))
        {
            let name = ServiceKey::unchecked(key.namespace(), &old.name);
            delete(api.clone(), store, name, &old.uid, |slice| &slice.uid).await?;
        }
        Ok(())
    }

    /// Logs the problems that are new or were reported long ago, and records an Event for each.
    async fn report(&self, key: &ServiceKey, uid: &str, problems: Vec<Problem>) {
        let earlier = self.problems.lock().get(key).cloned().unwrap_or_default();
        let mut current = Vec::new();
        for problem in problems {
            // An outage words its errors in several ways.
            let is_same = |old: &Problem| {
                *old == problem || [old.reason, problem.reason] == [Problem::READ_FAILED; 2]
            };
            let mut recent = earlier
                .iter()
                .filter(|(_, at)| at.elapsed() < EVENT_INTERVAL);
            let reported = recent.find(|(old, _)| is_same(old)).map(|(_, at)| *at);
            if reported.is_none() {
                let Problem { reason, message } = &problem;
                warn!(service = %key, reason, "{message}");
                let api = &self.context.api;
                api.warn::<Service>(key, Some(uid), reason, message).await;
            }
            current.push((problem, reported.unwrap_or_else(Instant::now)));
        }
        self.problems.lock().insert(key.clone(), current);
    }
}
