//! Writes a ServiceExport's finalizer and conditions.

use std::collections::BTreeSet;

use kube::ResourceExt;
use kube::api::{ObjectMeta, Patch, PatchParams};
use serde::Serialize;
use tracing::{debug, info};

use crate::api::{ConditionStatus, ServiceExport, ServiceExportStatus, marks};
use crate::cluster::Failure;
use crate::model::ServiceKey;
use crate::model::conditions::{self, ConditionUpdate, FAILED, READY};
use crate::model::export::lifecycle::{changed_conditions, needs_attention};
use crate::worker::Context;

/// A merge patch. The resource version in it is a precondition.
#[derive(Debug, Serialize)]
struct ExportPatch {
    metadata: ObjectMeta,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<ServiceExportStatus>,
}

impl ExportPatch {
    fn at(version: u64) -> Self {
        let metadata = ObjectMeta {
            resource_version: Some(version.to_string()),
            ..ObjectMeta::default()
        };
        Self {
            metadata,
            status: None,
        }
    }
}

pub(crate) struct StatusWriter {
    context: Context,
}

impl StatusWriter {
    pub(crate) fn new(context: Context) -> Self {
        Self { context }
    }

    pub(crate) async fn set_finalizer(
        &self,
        key: &ServiceKey,
        present: bool,
    ) -> Result<(), Failure> {
        let exports = &self.context.local.caches.export.exports;
        let Some((export, version)) = exports.versioned(key) else {
            return Ok(());
        };
        let mut finalizers = export.finalizers.clone();
        finalizers.retain(|name| name != marks::FINALIZER);
        finalizers.extend(present.then(|| marks::FINALIZER.into()));
        let is_last = finalizers.is_empty();
        let mut patch = ExportPatch::at(version);
        patch.metadata.finalizers = Some(finalizers);
        let api = self.context.api.custom::<ServiceExport>(key.namespace());
        let written = api
            .patch(key.name(), &PatchParams::default(), &Patch::Merge(patch))
            .await;
        let written = written.map_err(Failure::from).and_then(|written| {
            let has_it = written
                .finalizers()
                .iter()
                .any(|name| name == marks::FINALIZER);
            if present && !has_it {
                exports.written(&written);
                return Err(Failure::Rejected(
                    "it is gone after each write. Look for a mutating webhook".into(),
                ));
            }
            Ok(written)
        });
        match written {
            Ok(_) if is_last => exports.deleted(key, |known| known.uid == export.uid),
            Ok(written) => exports.written(&written),
            Err(Failure::Rejected(cause)) if present => {
                let message =
                    format!("The finalizer was refused, so nothing new is exported: {cause}");
                let failed = ConditionUpdate::new(READY, false, FAILED, &message);
                // The refusal is the error to return, and brings the retry.
                if let Err(failure) = self.set_conditions(key, vec![failed]).await {
                    debug!(error = %failure, "the refusal was not written to the export's status");
                }
                return Err(Failure::Rejected(cause));
            }
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    /// Writes the conditions if they change, and records an Event for a new failure or conflict.
    pub(crate) async fn set_conditions(
        &self,
        key: &ServiceKey,
        wanted: Vec<ConditionUpdate>,
    ) -> Result<(), Failure> {
        let Context {
            local, api, clock, ..
        } = &self.context;
        let exports = &local.caches.export.exports;
        let Some((export, version)) = exports.versioned(key) else {
            return Ok(());
        };
        let conditions =
            conditions::apply(&export.conditions, wanted, export.generation, clock.now());
        if conditions == export.conditions {
            return Ok(());
        }
        let mut patch = ExportPatch::at(version);
        patch.status = Some(ServiceExportStatus {
            conditions: conditions.clone(),
        });
        let custom = api.custom::<ServiceExport>(key.namespace());
        exports.written(
            &custom
                .patch_status(key.name(), &PatchParams::default(), &Patch::Merge(patch))
                .await?,
        );

        let mut changed = changed_conditions(&export.conditions, &conditions);
        // `Ready` and `Registered` may fail for one cause.
        let mut messages = BTreeSet::new();
        changed
            .retain(|condition| !needs_attention(condition) || messages.insert(&condition.message));
        for condition in changed {
            let (reason, message) = (&*condition.reason, &*condition.message);
            if needs_attention(condition) {
                info!(service = %key, reason, cause = message, "the export of {key} needs attention");
                api.warn::<ServiceExport>(key, Some(&export.uid), reason, message)
                    .await;
            } else if &*condition.kind == READY && condition.status == ConditionStatus::True {
                info!(service = %key, "exported");
            }
        }
        Ok(())
    }
}
