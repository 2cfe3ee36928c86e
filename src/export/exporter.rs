//! Reconciles one ServiceExport.

use std::sync::Arc;

use tracing::{info, warn};

use super::balancers::Balancers;
use super::gauges;
use super::predecessor::PredecessorCheck;
use super::status::{set_conditions, set_finalizer};
use super::timers::Timers;
use crate::api::ServiceExport;
use crate::cluster::{ExportState, Failure};
use crate::model::conditions::{READY, REGISTERED, is_true};
use crate::model::export::conditions::{
    earlier, invalid_export, named_clusters, valid, valid_export,
};
use crate::model::export::lifecycle::{
    FAILURE_CHECK_INTERVAL, Finalize, PROGRESS_CHECK_INTERVAL, first_status_in,
};
use crate::model::export::local::ExportObject;
use crate::model::export::{Earlier, Mirroring, Progress, Published, lifecycle};
use crate::model::{LocalExport, ServiceKey};
use crate::telemetry::UnhealthyObjects;
use crate::worker::{Context, Outcome, Reconciler, Triggers};

pub(crate) struct Exporter {
    context: Context,
    predecessor: PredecessorCheck,
    balancers: Balancers,
    unhealthy: UnhealthyObjects,
    /// Since when an export's finalizer has blocked the deletion of its namespace.
    blocking_since: Timers,
    /// Since when a new export has had no status.
    new_since: Timers,
}

impl Reconciler for Exporter {
    const NAME: &'static str = "export";

    fn context(&self) -> &Context {
        &self.context
    }

    fn subscribe(&self, triggers: &mut Triggers<Self>) {
        let caches = &self.context.local.caches;
        triggers.on_change_by_others(&caches.export.exports);
        triggers.on_change_if_exported(&caches.export.services);
        triggers.on_change_if_exported(&caches.export.slices);
        triggers.on_change_if_exported(&caches.external.services);
        triggers.on_change_if_exported(&caches.import.imports);
        triggers.on(&caches.namespaces, |this, change| match change.key.name() {
            // Its annotations concern every export.
            "kube-system" => this.start(),
            name => this.context.local.caches.export.exports.keys(Some(name)),
        });
    }

    fn start(&self) -> Vec<ServiceKey> {
        let local = &self.context.local;
        self.context.cloud_map.set_policy(local.policy());
        self.show_policy();
        local.caches.export.exports.keys(None)
    }

    fn carries_traffic(&self, key: &ServiceKey) -> bool {
        let export = self.context.local.caches.export.exports.get(key);
        export.is_none_or(|export| is_true(&export.conditions, READY))
    }

    fn update_gauges(&self, _: Vec<ServiceKey>) {
        gauges::update(&self.context, &self.unhealthy);
        self.show_policy();
    }

    async fn reconcile(&self, key: &ServiceKey) -> Outcome {
        // One export that cannot be reconciled must not hold up the pages of all others.
        let outcome = self.export(key).await;
        outcome.inspect_err(|_| self.context.cloud_map.keep(key))
    }
}

impl Exporter {
    async fn export(&self, key: &ServiceKey) -> Outcome {
        let Context {
            local,
            cloud_map,
            api,
            ..
        } = &self.context;
        if cloud_map.id_conflict(key).predecessor
            && self.predecessor.ran_here(&local.caches, api).await?
        {
            cloud_map.adopt();
        }
        let exports = &local.caches.export.exports;
        let mut state = self.balancers.export_state(&self.context, key);
        if matches!(state, ExportState::Valid(_))
            && exports.get(key).is_some_and(|e| !e.has_finalizer())
        {
            // What is exported already must follow its endpoints, whatever the API server says.
            let protected = set_finalizer(&self.context, key, true).await;
            state = self.balancers.export_state(&self.context, key);
            if let (Err(_), ExportState::Valid(local)) = (&protected, &state)
                && cloud_map.is_exported(key)
            {
                self.publish(key, Some(local.clone()));
            }
            protected?;
        }

        let export = exports.get(key);
        let wanted = match &state {
            ExportState::Valid(local) if export.as_ref().is_some_and(|e| e.has_finalizer()) => {
                Some(local)
            }
            ExportState::Valid(_) | ExportState::Unknown => {
                cloud_map.keep(key);
                return Ok(self
                    .balancers
                    .next_check(key)
                    .or(Some(PROGRESS_CHECK_INTERVAL)));
            }
            ExportState::Invalid(_) | ExportState::Absent => None,
        };
        let published = self.publish(key, wanted.cloned());
        let is_new = wanted.is_some() && export.as_ref().is_some_and(|e| e.conditions.is_empty());
        let waited = self.new_since.track(key, is_new);
        if let Some(left) = waited.and_then(|waited| first_status_in(&published.progress, waited)) {
            return Ok(Some(left));
        }
        let Some(export) = export else {
            self.blocking_since.track(key, false);
            return Ok(None);
        };
        let mut next_look = None;
        match &state {
            ExportState::Valid(local) => {
                let import = self.context.local.caches.import.imports.get(key);
                let cluster = &cloud_map.identity().cluster;
                let conflicts = (key
                    .is_valid()
                    .then(|| cloud_map.view_or_request(key))
                    .flatten())
                .and_then(|view| lifecycle::conflicts(cluster, local, &view, import.as_deref()));
                let unknown = self.context.unknown_clusters(&named_clusters(local));
                // A cluster that appears causes no reconcile, unless it exports this service.
                next_look = unknown
                    .as_ref()
                    .map_or(Some(PROGRESS_CHECK_INTERVAL), |notes| {
                        notes.first().map(|_| FAILURE_CHECK_INTERVAL)
                    });
                let mut updates = Vec::from_iter(valid(&export, local, unknown));
                updates.extend(valid_export(
                    &export.conditions,
                    &published,
                    local,
                    conflicts.as_deref(),
                ));
                set_conditions(&self.context, key, updates).await?;
                if published.mirror == Mirroring::On(Progress::Done) {
                    self.warn_if_shared(key, &export).await;
                }
            }
            ExportState::Invalid(why) => {
                set_conditions(&self.context, key, invalid_export(why)).await?
            }
            ExportState::Absent | ExportState::Unknown => {
                self.finalize(key, &export, &published.progress).await?
            }
        }
        let requeue = lifecycle::requeue_after(&published, export.deleting);
        Ok(requeue
            .into_iter()
            .chain(self.balancers.next_check(key))
            .chain(next_look)
            .min())
    }

    /// Call this before the importer runs, which replaces the traces of the AWS controller.
    pub(crate) fn new(context: Context) -> Self {
        if !context.local.caches.export.aws_slices.is_empty() {
            context.cloud_map.adopt();
        }
        context.cloud_map.set_policy(context.local.policy());
        let exports = &context.local.caches.export.exports;
        let was_exported = |key: &ServiceKey| {
            let export = exports.get(key).filter(|_| key.is_valid());
            export.is_some_and(|export| export.has_finalizer() || !export.conditions.is_empty())
        };
        let expected = Vec::from_iter(exports.keys(None).into_iter().filter(was_exported));
        if !expected.is_empty() || !context.local.caches.import.imports.is_empty() {
            context.cloud_map.resume();
        }
        context.cloud_map.expect(expected);
        Self {
            predecessor: PredecessorCheck::default(),
            balancers: Balancers::default(),
            unhealthy: UnhealthyObjects::new("ServiceExport", gauges::REASONS),
            blocking_since: Timers::default(),
            new_since: Timers::default(),
            context,
        }
    }

    fn show_policy(&self) {
        let Context {
            local,
            cloud_map,
            metrics,
            ..
        } = &self.context;
        let traffic = local.policy().resolve(cloud_map.last_traffic());
        metrics.drained.set(traffic.drained.into());
        metrics
            .weight
            .set(traffic.weight.map_or(0, |weight| weight.percent().into()));
    }

    fn publish(&self, key: &ServiceKey, wanted: Option<LocalExport>) -> Published {
        let Context {
            local, cloud_map, ..
        } = &self.context;
        if !key.is_valid() {
            return Published::blocked(Progress::Done);
        }
        if let Some(why) = self.context.frozen(key) {
            cloud_map.keep(key);
            return Published::blocked(Progress::Failed(why));
        }
        let export = local.caches.export.exports.get(key);
        let earlier = export.map_or(Earlier::NotExported, |export| {
            earlier(export.has_finalizer(), &export.conditions)
        });
        let obstacle = cloud_map.id_conflict(key).obstacle;
        match obstacle.filter(|_| wanted.is_some()) {
            Some(obstacle) => {
                cloud_map.publish(key, None, earlier);
                Published::blocked(Progress::Failed(obstacle))
            }
            None => cloud_map.publish(key, wanted, earlier),
        }
    }

    /// Warns once, when the export has just been reported as registered.
    async fn warn_if_shared(&self, key: &ServiceKey, before: &ExportObject) {
        let Context { local, api, .. } = &self.context;
        let foreign = self.context.cloud_map.foreign_instances(key);
        let is_new = |now: Arc<ExportObject>| {
            !is_true(&before.conditions, REGISTERED) && now.conditions != before.conditions
        };
        if foreign > 0 && local.caches.export.exports.get(key).is_some_and(is_new) {
            let message = format!(
                "The Cloud Map service also holds instances that are not from this clusterset ({foreign}), so clients that \
                 discover those will reach this Service's pods too. If that is not intended, delete the export or use \
                 --cloud-map-namespace"
            );
            warn!(service = %key, "{message}");
            api.warn::<ServiceExport>(key, Some(&before.uid), "SharedCloudMapService", &message)
                .await;
        }
    }

    /// Removes the finalizer of a deleted export once the pages and the mirror are without it.
    async fn finalize(
        &self,
        key: &ServiceKey,
        export: &ExportObject,
        progress: &Progress,
    ) -> Result<(), Failure> {
        if !export.has_finalizer() {
            return Ok(());
        }
        let blocks_namespace = !self.context.local.is_active(key.namespace());
        let blocked = self.blocking_since.track(key, blocks_namespace);
        match lifecycle::finalize(progress, blocked.unwrap_or_default()) {
            Finalize::Withdrawn => info!(service = %key, "unexported"),
            Finalize::GiveUp => {
                warn!(service = %key, "letting the namespace go. The service's instances will be withdrawn when Cloud Map allows")
            }
            Finalize::Blocked(condition) => {
                return set_conditions(&self.context, key, vec![condition]).await;
            }
            Finalize::Wait => return Ok(()),
        }
        set_finalizer(&self.context, key, false).await?;
        self.blocking_since.track(key, false);
        Ok(())
    }
}
