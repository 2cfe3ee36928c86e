//! The writes to a ServiceImport that a user has declared.

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::{Value, json};
use tracing::info;

use crate::api::{ServiceImport, ServiceType, marks};
use crate::cluster::Failure;
use crate::cluster::projections::is_foreign_slice;
use crate::model::ServiceKey;
use crate::model::import::declared::Filling;
use crate::model::import::objects::ImportObject;
use crate::worker::Context;
use crate::worker::requests::patch;

/// Marks an import that nobody has filled in as ours to fill, unless another controller has slices
/// for it. Those are not watched. Returns whether it has.
pub(super) async fn claim(
    context: &Context,
    key: &ServiceKey,
    import: &ImportObject,
) -> Result<bool, Failure> {
    let slices = Api::<EndpointSlice>::namespaced(context.api.client.clone(), key.namespace());
    let which = ListParams::default().labels(&format!("{}={}", marks::MCS_SERVICE, key.name()));
    let slices = slices.list(&which.limit(context.api.page_size)).await?;
    if slices.iter().any(is_foreign_slice) {
        return Ok(false);
    }
    write(context, key, import, json!("true"), Value::Null).await?;
    info!(service = %key, "filling in the declared ServiceImport");
    Ok(true)
}

pub(super) async fn fill(
    context: &Context,
    key: &ServiceKey,
    old: &ImportObject,
    filling: Filling,
) -> Result<(), Failure> {
    let takes_ips =
        (old.declared.iter()).any(|own| own.shape.service_type != ServiceType::Headless);
    let ips = Some(&filling.spec.ips).filter(|ips| takes_ips && !ips.is_empty());
    write(
        context,
        key,
        old,
        json!(json!(filling).to_string()),
        json!(ips),
    )
    .await
}

/// Leaves the import as it was declared. The annotation goes last, so that a crash loses no work.
pub(super) async fn release(
    context: &Context,
    key: &ServiceKey,
    old: &ImportObject,
) -> Result<(), Failure> {
    let status = json!({
        "metadata": {"uid": old.uid},
        "status": {"clusters": null, "conditions": null, "endpointSliceObjects": null},
    });
    let imports = context.api.custom::<ServiceImport>(key.namespace());
    (imports.patch_status(key.name(), &PatchParams::default(), &Patch::Merge(status))).await?;
    write(context, key, old, Value::Null, Value::Null).await
}

async fn write(
    context: &Context,
    key: &ServiceKey,
    old: &ImportObject,
    mark: Value,
    ips: Value,
) -> Result<(), Failure> {
    let mut annotations = json!({marks::DECLARED: mark});
    // One that was ours before has these outside the mark.
    for (own, _) in old
        .annotations
        .iter()
        .filter(|(own, _)| own.starts_with(marks::PREFIX))
    {
        annotations[&**own] = Value::Null;
    }
    let mut change =
        json!({"metadata": {"uid": old.uid, "annotations": annotations}, "spec": {"ips": ips}});
    if old.declared.as_ref().is_some_and(|own| own.has_our_label) {
        change["metadata"]["labels"] = json!({marks::MANAGED_BY: null});
    }
    let imports = context.api.custom::<ServiceImport>(key.namespace());
    let written = patch(&imports, key.name(), change).await?;
    context.local.caches.import.imports.written(&written);
    Ok(())
}
