//! The status of a ServiceImport.

use k8s_openapi::jiff::Timestamp;

use super::inputs::{DesiredImport, PlanContext};
use super::per_cluster;
use super::step::Step;
use crate::api::{ClusterStatus, EndpointSliceObjects, ServiceImportStatus};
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
    let mut old = import.status.conditions.clone();
    // Without a read it is unknown which Services are wanted.
    let is_unread = !desired.unread_clusters.is_empty();
    old.retain(|condition| &*condition.kind != SERVICE_SKIPPED || skipped.is_some() || is_unread);
    old.retain(|condition| &*condition.kind != FROZEN || frozen.is_some());
    let has_service = own.iter().any(|one| one.kind == DERIVED_SERVICE);
    old.retain(|condition| &*condition.kind != DERIVED_SERVICE || has_service);
    let is_found = |kind: &str| desired.findings.iter().any(|one| one.kind == kind);
    old.retain(|condition| !FINDINGS.contains(&&*condition.kind) || is_found(&condition.kind));
    let status = ServiceImportStatus {
        clusters: desired
            .clusters
            .iter()
            .map(|id| ClusterStatus {
                cluster: id.to_string(),
            })
            .collect(),
        conditions: conditions::apply(
            &old,
            own.into_iter()
                .chain([frozen, skipped, declaration].into_iter().flatten())
                .chain(desired.findings.iter().cloned())
                .collect(),
            None,
            context.now,
        ),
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
