//! The status of a ServiceImport.

use k8s_openapi::jiff::Timestamp;

use super::inputs::{DesiredImport, PlanContext};
use super::per_cluster;
use super::step::Step;
use crate::api::{ClusterStatus, EndpointSliceObjects, ServiceImportStatus};
use crate::model::ClusterId;
use crate::model::conditions::{
    self, ConditionUpdate, DERIVED_SERVICE, FINDINGS, FROZEN, SERVICE_SKIPPED, SERVING,
};
use crate::model::import::declared;
use crate::model::import::objects::ImportObject;

/// For an import that is about to go, with the reason and the message. `None` if it says so already.
pub(crate) fn not_serving(
    import: &ImportObject,
    (reason, message): &(&str, String),
    now: Timestamp,
) -> Option<Step> {
    let update = ConditionUpdate::new(SERVING, false, reason, message);
    let status = ServiceImportStatus {
        conditions: conditions::apply(&import.status.conditions, vec![update], None, now),
        ..import.status.clone()
    };
    let uid = import.uid.clone();
    conditions::is_true(&import.status.conditions, SERVING)
        .then_some(Step::SetStatus { uid, status })
}

/// `own` are the conditions that the plan has decided. `None` if the status is current.
pub(super) fn status(
    desired: &DesiredImport,
    import: &ImportObject,
    own: Vec<ConditionUpdate>,
    context: &PlanContext,
) -> Option<Step> {
    let frozen = desired
        .frozen
        .as_deref()
        .map(|why| ConditionUpdate::new(FROZEN, true, "OriginChanged", why));
    let skipped = per_cluster::skipped(desired, context);
    let declaration =
        (import.declared.as_ref()).map(|own| declared::compare(&own.shape, &desired.shape));
    let mut updates = own;
    updates.extend([frozen, skipped, declaration].into_iter().flatten());
    updates.extend(desired.findings.iter().cloned());
    // Without a read it is unknown which Services are wanted.
    let goes_unless_updated = |kind: &str| match kind {
        SERVICE_SKIPPED => desired.unread_clusters.is_empty(),
        FROZEN | DERIVED_SERVICE => true,
        _ => FINDINGS.contains(&kind),
    };
    let is_updated = |kind: &str| updates.iter().any(|one| one.kind == kind);
    let mut old = import.status.conditions.clone();
    old.retain(|condition| is_updated(&condition.kind) || !goes_unless_updated(&condition.kind));
    let listed = |id: &ClusterId| ClusterStatus {
        cluster: id.to_string(),
    };
    let status = ServiceImportStatus {
        clusters: desired.clusters.iter().map(listed).collect(),
        conditions: conditions::apply(&old, updates, None, context.now),
        endpoint_slice_objects: Some(EndpointSliceObjects::Present),
    };
    let current = import.status.clusters == status.clusters
        && import.status.conditions == status.conditions
        && (!context.capabilities.keeps_slice_objects
            || import.status.endpoint_slice_objects == status.endpoint_slice_objects);
    (!current).then(|| Step::SetStatus {
        uid: import.uid.clone(),
        status,
    })
}
