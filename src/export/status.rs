//! Writes a ServiceExport's finalizer and conditions. The version in a patch is a precondition.

use std::collections::BTreeSet;

use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tracing::{debug, info};

use crate::api::{ConditionStatus, ServiceExport, ServiceExportStatus, marks};
use crate::cluster::Failure;
use crate::model::ServiceKey;
use crate::model::conditions::{self, ConditionUpdate, FAILED, READY};
use crate::model::export::lifecycle::{changed_conditions, needs_attention};
use crate::worker::Context;
use crate::worker::requests::patch;

pub(super) async fn set_finalizer(
    context: &Context,
    key: &ServiceKey,
    present: bool,
) -> Result<(), Failure> {
    let exports = &context.local.caches.export.exports;
    let Some((export, version)) = exports.versioned(key) else {
        return Ok(());
    };
    let mut finalizers = export.finalizers.clone();
    finalizers.retain(|name| name != marks::FINALIZER);
    finalizers.extend(present.then(|| marks::FINALIZER.into()));
    let is_last = finalizers.is_empty();
    let change =
        json!({"metadata": {"finalizers": finalizers, "resourceVersion": version.to_string()}});
    let api = context.api.custom::<ServiceExport>(key.namespace());
    let written = patch(&api, key.name(), change).await;
    let written = written.map_err(Failure::from).and_then(|written| {
        if present && !written.finalizers().contains(&marks::FINALIZER.into()) {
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
            let message = format!("The finalizer was refused, so nothing new is exported: {cause}");
            let failed = ConditionUpdate::new(READY, false, FAILED, &message);
            // The refusal is the error to return, and brings the retry.
            if let Err(failure) = set_conditions(context, key, vec![failed]).await {
                debug!(error = %failure, "the refusal was not written to the export's status");
            }
            return Err(Failure::Rejected(cause));
        }
        Err(failure) => return Err(failure),
    }
    Ok(())
}

/// Writes the conditions if they change, and records an Event for a new failure or conflict.
pub(super) async fn set_conditions(
    context: &Context,
    key: &ServiceKey,
    wanted: Vec<ConditionUpdate>,
) -> Result<(), Failure> {
    let Context {
        local, api, clock, ..
    } = context;
    let exports = &local.caches.export.exports;
    let Some((export, version)) = exports.versioned(key) else {
        return Ok(());
    };
    let conditions = conditions::apply(&export.conditions, wanted, export.generation, clock.now());
    if conditions == export.conditions {
        return Ok(());
    }
    let status = ServiceExportStatus { conditions };
    let change = json!({"metadata": {"resourceVersion": version.to_string()}, "status": status});
    let (params, change) = (PatchParams::default(), Patch::Merge(change));
    let custom = api.custom::<ServiceExport>(key.namespace());
    exports.written(&custom.patch_status(key.name(), &params, &change).await?);

    let mut changed = changed_conditions(&export.conditions, &status.conditions);
    // `Ready` and `Registered` may fail for one cause.
    let mut messages = BTreeSet::new();
    changed.retain(|condition| !needs_attention(condition) || messages.insert(&condition.message));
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
