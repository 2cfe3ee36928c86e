//! Condition types and reasons, and how a list of conditions is updated.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use crate::api::{Condition, ConditionStatus};

pub(crate) const VALID: &str = "Valid";
pub(crate) const READY: &str = "Ready";
pub(crate) const SERVING: &str = "Serving";
pub(crate) const DERIVED_SERVICE: &str = "DerivedService";
pub(crate) const REGISTERED: &str = "Registered";
pub(crate) const CONFLICT: &str = "Conflict";
pub(crate) const FROZEN: &str = "Frozen";
pub(crate) const SERVICE_SKIPPED: &str = "PerClusterServiceSkipped";
pub(crate) const DECLARATION_DIFFERS: &str = "DeclarationDiffers";
pub(crate) const UNREACHABLE: &str = "Unreachable";
pub(crate) const ENDPOINTS_REFUSED: &str = "EndpointsRefused";
pub(crate) const ADDRESS_SHARED: &str = "AddressShared";
/// The conditions that an import has only while they are true.
pub(crate) const FINDINGS: [&str; 3] = [ENDPOINTS_REFUSED, ADDRESS_SHARED, UNREACHABLE];
pub(crate) const UNLISTED_CLUSTER: &str = "UnlistedCluster";
pub(crate) const DUPLICATE_CLUSTER_ID: &str = "DuplicateClusterId";
pub(crate) const FAILED: &str = "Failed";
pub(crate) const FOREIGN_SERVICE: &str = "ForeignService";
pub(crate) const NOT_MIRRORED: &str = "NotMirrored";
pub(crate) const PENDING: &str = "Pending";
pub(crate) const UNKNOWN_ANNOTATION: &str = "UnknownAnnotation";
pub(crate) const UNKNOWN_CLUSTER: &str = "UnknownCluster";
pub(crate) const NOT_EXPORTED: &str = "NotExported";
pub(crate) const NOT_IN_IMPORT_CLUSTERS: &str = "NotInImportClusters";
pub(crate) const NOT_IN_PEERS: &str = "NotInPeers";
pub(crate) const NO_READY_ENDPOINTS: &str = "NoReadyEndpoints";
pub(crate) const FAMILY_NOT_SUPPORTED: &str = "IPFamilyNotSupported";

/// The new value of a condition, without its transition time and generation.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ConditionUpdate {
    pub kind: &'static str,
    pub status: ConditionStatus,
    pub reason: String,
    pub message: String,
}

impl ConditionUpdate {
    pub(crate) fn new(kind: &'static str, is_true: bool, reason: &str, message: &str) -> Self {
        let status = if is_true {
            ConditionStatus::True
        } else {
            ConditionStatus::False
        };
        Self {
            kind,
            status,
            reason: reason.into(),
            message: message.into(),
        }
    }

    pub(crate) fn unknown(kind: &'static str, reason: &str, message: &str) -> Self {
        Self {
            status: ConditionStatus::Unknown,
            ..Self::new(kind, false, reason, message)
        }
    }

    /// Its words never change with the endpoints, so it is written only when it flips.
    pub(crate) fn serving(has_ready_endpoint: bool) -> Self {
        let (reason, message) = match has_ready_endpoint {
            true => (SERVING, "A ready endpoint stands behind it"),
            false => (
                NO_READY_ENDPOINTS,
                "No ready endpoint stands behind it. `cloudmap-mcs status NAMESPACE/NAME` says why",
            ),
        };
        Self::new(SERVING, has_ready_endpoint, reason, message)
    }
}

pub(crate) fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| &*condition.kind == kind)
}

/// The condition, unless it only says that `--peer` leaves a cluster out, which is meant.
pub(crate) fn find_problem<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    find(conditions, kind)
        .filter(|one| one.status == ConditionStatus::True && &*one.reason != UNLISTED_CLUSTER)
}

pub(crate) fn is_true(conditions: &[Condition], kind: &str) -> bool {
    find(conditions, kind).is_some_and(|condition| condition.status == ConditionStatus::True)
}

/// Conditions of other kinds stay. A transition time moves only when the status does.
pub(crate) fn apply(
    existing: &[Condition],
    updates: Vec<ConditionUpdate>,
    generation: Option<i64>,
    now: Timestamp,
) -> Vec<Condition> {
    let mut conditions = existing.to_vec();
    for update in updates {
        let unchanged = find(existing, update.kind).filter(|old| old.status == update.status);
        let condition = Condition {
            kind: update.kind.into(),
            status: update.status,
            reason: update.reason.into(),
            message: update.message.into(),
            last_transition_time: unchanged
                .map_or(Time(now), |old| old.last_transition_time.clone()),
            observed_generation: generation,
        };
        match conditions.iter_mut().find(|old| &*old.kind == update.kind) {
            Some(old) => *old = condition,
            None => conditions.push(condition),
        }
    }
    conditions
}
