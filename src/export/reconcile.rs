//! One look at one export.

use std::time::Duration;

use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::time::Instant;
use tracing::{info, warn};

use super::Exporter;
use super::predecessor::LOOK_AGAIN;
use crate::api::{Condition, ConditionStatus, ServiceExport, marks};
use crate::cluster::{Failure, Offer};
use crate::model::conditions::{CONFLICT, ConditionUpdate, FAILED, Progress, READY, find};
use crate::model::export::conditions::{invalid_export, valid_export};
use crate::model::export::local::{ExportObject, LocalExport};
use crate::model::import::merge::{Conflict, Export, merge};
use crate::model::import::objects::Manager;
use crate::model::view::View;
use crate::model::{ServiceKey, conditions};

/// Cloud Map tells of progress, but not of an outage that keeps a service waiting.
const CHECK_ON_PROGRESS: Duration = Duration::from_secs(10);
/// After this a namespace may go without its instances; they are then withdrawn as orphans.
const HOLD_NAMESPACE_FOR: Duration = Duration::from_secs(30);

impl Exporter {
    pub(super) async fn reconcile(&self, key: &ServiceKey) -> Result<Option<Duration>, Failure> {
        let view = || key.is_valid().then(|| self.cloud_map.view(key)).flatten();
        if self.cloud_map.rivalry(view().as_deref()).predecessor
            && self
                .predecessor
                .exists(&self.local.caches, &self.api)
                .await?
        {
            self.cloud_map.adopt();
        }
        let exports = &self.local.caches.export.exports;
        let mut offer = self.local.offer(key);
        if matches!(offer, Offer::Valid(_)) && exports.get(key).is_some_and(|e| !e.has_finalizer())
        {
            // Instances that exist already must follow their endpoints, whatever the API server says.
            let protected = self.set_finalizer(key, true).await;
            offer = self.local.offer(key);
            if let (Err(_), Some(view), Offer::Valid(local)) = (&protected, view(), &offer)
                && !view
                    .instances_of(&self.cloud_map.identity().source())
                    .is_empty()
            {
                self.publish(key, Some(local.clone()), Some(&view));
            }
            protected?;
        }

        let (view, export) = (view(), exports.get(key));
        let wanted = match &offer {
            Offer::Valid(local) if export.as_ref().is_some_and(|e| e.has_finalizer()) => {
                Some(local)
            }
            Offer::Valid(_) | Offer::Unknown => return Ok(Some(CHECK_ON_PROGRESS)),
            Offer::Invalid(_) | Offer::Nothing => None,
        };
        let progress = self.publish(key, wanted.cloned(), view.as_deref());
        let Some(export) = export else {
            self.holding_up.lock().remove(key);
            return Ok(None);
        };
        match &offer {
            Offer::Valid(local) => {
                let conflicts = view.and_then(|view| self.conflicts(key, local, &view));
                let verdicts = valid_export(
                    &export.conditions,
                    &progress,
                    local.left_out.as_deref(),
                    local.spec.drained || local.spec.cluster_drained,
                    conflicts.as_deref(),
                );
                self.report(key, verdicts).await?;
            }
            Offer::Invalid(why) => self.report(key, invalid_export(*why)).await?,
            Offer::Nothing | Offer::Unknown => self.let_go(key, &export, &progress).await?,
        }
        Ok(match progress {
            Progress::Done => None,
            Progress::Underway | Progress::ReadsFailing(_) => Some(CHECK_ON_PROGRESS),
            Progress::Failed(_) if export.deleting => Some(CHECK_ON_PROGRESS),
            Progress::Failed(_) => Some(LOOK_AGAIN),
        })
    }

    fn publish(
        &self,
        key: &ServiceKey,
        wanted: Option<LocalExport>,
        view: Option<&View>,
    ) -> Progress {
        if !key.is_valid() {
            return Progress::Done;
        }
        if let Some(why) = self.local.frozen(key, &self.cloud_map.place(key)) {
            return Progress::Failed(why);
        }
        match self
            .cloud_map
            .rivalry(view)
            .obstacle
            .filter(|_| wanted.is_some())
        {
            Some(obstacle) => {
                self.cloud_map.publish(key, None);
                Progress::Failed(obstacle)
            }
            None => self.cloud_map.publish(key, wanted),
        }
    }

    /// `None` while it is too early to say.
    fn conflicts(
        &self,
        key: &ServiceKey,
        local: &LocalExport,
        view: &View,
    ) -> Option<Vec<Conflict>> {
        let cluster = &self.cloud_map.identity().cluster;
        let others = view
            .shares
            .iter()
            .filter(|share| share.source.cluster != *cluster);
        let mut exports = Export::remote(others, |_| false);
        exports.push(Export::local(cluster, local));
        let merged = merge(&exports)?;
        // Whoever sees the conflict expects the import to show its outcome.
        let import = self.local.caches.import.imports.get(key);
        let lags = import.is_some_and(|import| {
            let other_type = |spec: &crate::api::ServiceImportSpec| {
                spec.service_type != merged.shape.service_type
            };
            import.manager == Manager::Us && import.spec.as_ref().is_some_and(other_type)
        });
        (merged.conflicts.is_empty() || !lags).then_some(merged.conflicts)
    }

    /// Takes the finalizer off a deleted export once its instances are gone.
    async fn let_go(
        &self,
        key: &ServiceKey,
        export: &ExportObject,
        progress: &Progress,
    ) -> Result<(), Failure> {
        if !export.has_finalizer() {
            return Ok(());
        }
        if *progress == Progress::Done {
            info!(service = %key, "unexported");
        } else if self.has_held_up_its_namespace(key) {
            warn!(service = %key, "letting the namespace go. The service's instances will be withdrawn when Cloud Map allows");
        } else if let Progress::Failed(cause) | Progress::ReadsFailing(cause) = progress {
            let message = format!("The export stays until its instances are withdrawn: {cause}");
            return self
                .report(
                    key,
                    vec![ConditionUpdate::new(READY, false, FAILED, &message)],
                )
                .await;
        } else {
            return Ok(());
        }
        self.set_finalizer(key, false).await?;
        self.holding_up.lock().remove(key);
        Ok(())
    }

    fn has_held_up_its_namespace(&self, key: &ServiceKey) -> bool {
        !self.local.is_open(key.namespace())
            && self
                .holding_up
                .lock()
                .entry(key.clone())
                .or_insert_with(Instant::now)
                .elapsed()
                >= HOLD_NAMESPACE_FOR
    }

    async fn set_finalizer(&self, key: &ServiceKey, present: bool) -> Result<(), Failure> {
        let exports = &self.local.caches.export.exports;
        let Some((export, version)) = exports.versioned(key) else {
            return Ok(());
        };
        let others = export
            .finalizers
            .iter()
            .map(String::as_str)
            .filter(|name| *name != marks::FINALIZER);
        let finalizers: Vec<_> = others.chain(present.then_some(marks::FINALIZER)).collect();
        let patch =
            json!({"metadata": {"resourceVersion": version.to_string(), "finalizers": finalizers}});
        let api = self.api.custom::<ServiceExport>(key.namespace());
        let written = api
            .patch(key.name(), &PatchParams::default(), &Patch::Merge(patch))
            .await;
        match written.map_err(Failure::from) {
            Ok(_) if finalizers.is_empty() => exports.deleted(key, |known| known.uid == export.uid),
            Ok(written) => exports.written(&written),
            Err(Failure::Rejected(cause)) if present => {
                let message =
                    format!("The finalizer was refused, so nothing new is exported: {cause}");
                self.report(
                    key,
                    vec![ConditionUpdate::new(READY, false, FAILED, &message)],
                )
                .await?;
                return Err(Failure::Rejected(cause));
            }
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    /// Writes the conditions if they change, and tells of a new failure or conflict.
    async fn report(
        &self,
        key: &ServiceKey,
        verdicts: Vec<ConditionUpdate>,
    ) -> Result<(), Failure> {
        let exports = &self.local.caches.export.exports;
        let Some((export, version)) = exports.versioned(key) else {
            return Ok(());
        };
        let conditions = conditions::apply(
            &export.conditions,
            verdicts,
            export.generation,
            self.clock.now(),
        );
        if conditions == export.conditions {
            return Ok(());
        }
        let patch = json!({"metadata": {"resourceVersion": version.to_string()}, "status": {"conditions": conditions}});
        let api = self.api.custom::<ServiceExport>(key.namespace());
        exports.written(
            &api.patch_status(key.name(), &PatchParams::default(), &Patch::Merge(patch))
                .await?,
        );

        let is_new = |new: &&Condition| {
            find(&export.conditions, &new.kind)
                .is_none_or(|old| (old.status, &old.message) != (new.status, &new.message))
        };
        for condition in conditions.iter().filter(is_new) {
            let is_bad = match (condition.kind.as_str(), condition.status) {
                (READY, ConditionStatus::True) => {
                    info!(service = %key, "exported");
                    false
                }
                (READY, _) => condition.reason == FAILED,
                (kind, status) => kind == CONFLICT && status == ConditionStatus::True,
            };
            if is_bad {
                let Condition {
                    reason, message, ..
                } = condition;
                info!(service = %key, reason, cause = message, "the export of {key} needs attention");
                self.api
                    .warn::<ServiceExport>(key, Some(&export.uid), reason, message)
                    .await;
            }
        }
        Ok(())
    }
}
