//! The conditions of a ServiceExport.

use super::Progress;
use super::local::Invalid;
use crate::api::{Condition, ConditionStatus, marks};
use crate::model::LocalExport;
use crate::model::conditions::{
    CONFLICT, ConditionUpdate, FAILED, PENDING, READY, UNKNOWN_ANNOTATION, VALID, find, is_true,
};
use crate::model::import::merge::Conflict;
use crate::model::policy::Annotations;

pub(crate) fn invalid_export(invalid: &Invalid) -> Vec<ConditionUpdate> {
    let explained;
    let (reason, message) = match invalid {
        Invalid::NoService => (
            "NoService",
            "No Service of this name is in this namespace. Create it",
        ),
        Invalid::ExternalName => (
            "InvalidServiceType",
            "An ExternalName Service cannot be exported. Export a Service that has endpoints",
        ),
        Invalid::Derived => (
            "InvalidServiceType",
            "This Service stands in for an import. Export the original Service in its own cluster",
        ),
        Invalid::ExportsToItsSource => (
            "ExportsToItsSource",
            "The export would be written to the Cloud Map service that the Service's endpoints come from. Give the \
             Service another name",
        ),
        Invalid::OutOfScope => (
            "NamespaceExcluded",
            "The controller's --namespace-selector or --exclude-namespaces leaves this namespace out. Label the \
             namespace or change the flag",
        ),
        Invalid::BadAnnotation(fault) => {
            explained = format!("{fault}. Until then nothing is exported");
            ("InvalidAnnotation", explained.as_str())
        }
        Invalid::LastUnknown => return Vec::new(),
    };
    vec![
        ConditionUpdate::new(VALID, false, reason, message),
        ConditionUpdate::new(READY, false, FAILED, message),
        ConditionUpdate::new(CONFLICT, false, "NoConflicts", "Nothing is exported"),
    ]
}

/// An annotation that is unknown stops nothing, so `Valid` stays true and names it.
pub(crate) fn note_unknown(updates: &mut [ConditionUpdate], annotations: &Annotations) {
    let unknown = annotations.unknown(marks::EXPORT_KEYS);
    let valid = updates.iter_mut().find(|update| update.kind == VALID);
    if let Some(valid) = valid.filter(|_| !unknown.is_empty()) {
        (valid.reason, valid.message) = (UNKNOWN_ANNOTATION.into(), unknown.join(". "));
    }
}

/// `conflicts` is `None` while the other clusters' exports are unknown.
pub(crate) fn valid_export(
    existing: &[Condition],
    progress: &Progress,
    local: &LocalExport,
    conflicts: Option<&[Conflict]>,
) -> Vec<ConditionUpdate> {
    let was_ready =
        find(existing, READY).is_some_and(|ready| ready.status != ConditionStatus::False);
    let mut exported = String::from(if local.spec.drained || local.spec.cluster_drained {
        "Exported to Cloud Map, and drained: traffic goes to other clusters where they can take it"
    } else {
        "Exported to Cloud Map"
    });
    if let Some(manager) = &local.copied_by {
        exported +=
            &format!(". The EndpointSlices that {manager} copied from other clusters are left out");
    }
    let ready = match (progress, local.left_out.as_deref()) {
        (Progress::ReadsFailing(cause), None) if was_ready => Some(ConditionUpdate {
            status: ConditionStatus::Unknown,
            ..ConditionUpdate::new(READY, false, PENDING, cause)
        }),
        (Progress::Failed(cause) | Progress::ReadsFailing(cause), _) => {
            Some(ConditionUpdate::new(READY, false, FAILED, cause))
        }
        (_, Some(left_out)) => Some(ConditionUpdate::new(READY, false, FAILED, left_out)),
        (Progress::Done, None) => Some(ConditionUpdate::new(READY, true, "Exported", &exported)),
        // Endpoints change all the time, so `Ready` keeps its value while they are written.
        (Progress::Underway, None) if is_true(existing, VALID) => None,
        (Progress::Underway, None) => Some(ConditionUpdate::new(
            READY,
            false,
            PENDING,
            "Waiting for Cloud Map",
        )),
    };
    let valid = ConditionUpdate::new(VALID, true, "Valid", "The Service can be exported");
    [Some(valid), ready, conflicts.map(conflict)]
        .into_iter()
        .flatten()
        .collect()
}

fn conflict(conflicts: &[Conflict]) -> ConditionUpdate {
    if conflicts.is_empty() {
        return ConditionUpdate::new(
            CONFLICT,
            false,
            "NoConflicts",
            "All exports of this service agree",
        );
    }
    let explain = |Conflict {
                       reason,
                       field,
                       winner,
                       loser,
                   }: &Conflict| {
        let outcome = match *reason {
            "PortConflict" => "they are merged, and a contested one is taken from",
            "IPFamilyConflict" => {
                "a client reaches only the clusters that have its family; the first is taken from"
            }
            _ => "the import follows",
        };
        format!(
            "Clusters \"{winner}\" and \"{loser}\" differ in {field}: {outcome} \"{winner}\", whose export is the oldest."
        )
    };
    let reasons: Vec<_> = conflicts.iter().map(|conflict| conflict.reason).collect();
    let sentences: Vec<_> = conflicts.iter().map(explain).collect();
    ConditionUpdate::new(
        CONFLICT,
        true,
        &reasons.join(","),
        &format!("{} Make the exports agree", sentences.join(" ")),
    )
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use k8s_openapi::jiff::Timestamp;

    use super::*;
    use crate::model::conditions::apply;
    use crate::model::fixtures::export;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn step(existing: &[Condition], progress: Progress, second: i64) -> Vec<Condition> {
        apply(
            existing,
            valid_export(existing, &progress, &export(&[], &[]), Some(&[])),
            Some(1),
            at(second),
        )
    }

    #[test]
    fn an_export_is_pending_once_and_later_changes_leave_its_status_alone() {
        let pending = step(&[], Progress::Underway, 1);
        assert_eq!(find(&pending, READY).unwrap().reason, PENDING);
        let exported = step(&pending, Progress::Done, 2);
        assert!(is_true(&exported, READY));
        assert_eq!(
            find(&exported, VALID).unwrap().last_transition_time,
            Time(at(1))
        );
        assert_eq!(
            find(&exported, READY).unwrap().last_transition_time,
            Time(at(2))
        );
        assert_eq!(step(&exported, Progress::Underway, 3), exported);
    }

    #[test]
    fn an_unreadable_service_is_unknown_if_it_was_exported_and_failed_if_not() {
        let unreadable = || Progress::ReadsFailing("down".into());
        let unknown = step(&step(&[], Progress::Done, 1), unreadable(), 2);
        assert_eq!(
            find(&unknown, READY).unwrap().status,
            ConditionStatus::Unknown
        );
        assert_eq!(step(&unknown, unreadable(), 3), unknown);
        assert_eq!(
            find(&step(&[], unreadable(), 1), READY).unwrap().reason,
            FAILED
        );
    }
}
