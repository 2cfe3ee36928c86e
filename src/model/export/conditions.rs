//! The conditions of a ServiceExport.

use super::balancer::warn_if_public;
use super::local::{ExportObject, Invalid};
use super::progress::{Earlier, Mirroring, Progress, Published};
use crate::api::{Condition, ConditionStatus, marks};
use crate::model::conditions::{
    CONFLICT, ConditionUpdate, FAILED, FOREIGN_SERVICE, NOT_EXPORTED, NOT_MIRRORED, PENDING, READY,
    REGISTERED, SERVING, UNKNOWN_ANNOTATION, UNKNOWN_CLUSTER, VALID, find, is_true,
};
use crate::model::import::merge::Conflict;
use crate::model::policy::{Clusters, Preference};
use crate::model::{ClusterId, LocalExport};

/// The reason, and the cause with its remedy.
pub(crate) fn why_invalid(invalid: &Invalid) -> (&'static str, String) {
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
        Invalid::LastUnknown => (
            "InvalidAnnotation",
            "An annotation does not parse, and Cloud Map has yet to show its last value",
        ),
    };
    (reason, message.into())
}

pub(crate) fn invalid_export(invalid: &Invalid) -> Vec<ConditionUpdate> {
    if *invalid == Invalid::LastUnknown {
        return Vec::new();
    }
    let (reason, message) = &why_invalid(invalid);
    vec![
        ConditionUpdate::new(VALID, false, reason, message),
        ConditionUpdate::new(READY, false, FAILED, message),
        ConditionUpdate::new(SERVING, false, NOT_EXPORTED, "Nothing is exported"),
        ConditionUpdate::new(CONFLICT, false, "NoConflicts", "Nothing is exported"),
        ConditionUpdate::new(REGISTERED, false, NOT_MIRRORED, "Nothing is exported"),
    ]
}

/// The clusters that an export names, by annotation.
pub(crate) fn named_clusters(local: &LocalExport) -> Vec<(&'static str, &ClusterId)> {
    let traffic = &local.spec.traffic;
    let importers = traffic.import_clusters.iter().flat_map(Clusters::ids);
    let preferred = traffic.prefer.iter().flat_map(Preference::ids);
    let importers = importers.map(|id| (marks::IMPORT_CLUSTERS, id));
    (importers.chain(preferred.map(|id| (marks::PREFER, id)))).collect()
}

/// `Valid`, which also names what is suspect and stops nothing. `unknown_clusters` is `None` while
/// it is too early to say, and an earlier note then stays.
pub(crate) fn valid(
    export: &ExportObject,
    local: &LocalExport,
    unknown_clusters: Option<Vec<String>>,
) -> Option<ConditionUpdate> {
    let mut noted = find(&export.conditions, VALID).into_iter();
    if unknown_clusters.is_none() && noted.any(|old| old.reason.contains(UNKNOWN_CLUSTER)) {
        return None;
    }
    let notes = [
        (
            UNKNOWN_ANNOTATION,
            export.settings.unknown(marks::EXPORT_KEYS),
        ),
        (UNKNOWN_CLUSTER, unknown_clusters.unwrap_or_default()),
        ("PublicAddresses", Vec::from_iter(warn_if_public(local))),
    ];
    let notes = notes
        .into_iter()
        .filter(|(_, sentences)| !sentences.is_empty());
    let (reasons, sentences): (Vec<_>, Vec<_>) = notes.unzip();
    let (reason, message) = match reasons.is_empty() {
        true => (VALID.into(), "The Service can be exported".into()),
        false => (reasons.join(","), sentences.concat().join(". ")),
    };
    Some(ConditionUpdate::new(VALID, true, &reason, &message))
}

/// All but `Valid`. `conflicts` is `None` while the other clusters' exports are unknown.
pub(crate) fn valid_export(
    existing: &[Condition],
    Published { progress, mirror }: &Published,
    local: &LocalExport,
    conflicts: Option<&[Conflict]>,
) -> Vec<ConditionUpdate> {
    let mut exported = String::from(if local.spec.drained || local.spec.cluster_drained {
        "Exported to Cloud Map, and drained: traffic goes to other clusters where they can take it"
    } else {
        "Exported to Cloud Map"
    });
    if let Some(manager) = &local.copied_by {
        exported +=
            &format!(". The EndpointSlices that {manager} copied from other clusters are left out");
    }
    let ready = match (progress, &local.left_out) {
        (Progress::Failed(cause) | Progress::ReadsFailing(cause), Some(_)) => {
            Some(ConditionUpdate::new(READY, false, FAILED, cause))
        }
        (_, Some(left_out)) => Some(ConditionUpdate::new(READY, false, FAILED, left_out)),
        (_, None) => {
            let done = ConditionUpdate::new(READY, true, "Exported", &exported);
            of_progress(existing, progress, is_true(existing, VALID), done)
        }
    };
    let serving = ConditionUpdate::serving(local.targets.iter().any(|one| one.endpoint.ready));
    let registered = registered(existing, mirror);
    [ready, Some(serving), conflicts.map(conflict), registered]
        .into_iter()
        .flatten()
        .collect()
}

/// Of the mirror.
fn registered(existing: &[Condition], mirror: &Mirroring) -> Option<ConditionUpdate> {
    let old = find(existing, REGISTERED);
    let was_on = old.is_some_and(|old| ![NOT_MIRRORED, FOREIGN_SERVICE].contains(&&*old.reason));
    let (reason, message) = match mirror {
        Mirroring::Off => (
            NOT_MIRRORED,
            "With --cloud-map-format=packed, an export has instances of its own only if it asks for them",
        ),
        Mirroring::Foreign(why) => (FOREIGN_SERVICE, why.as_str()),
        Mirroring::On(progress) => {
            let message = "Its endpoints are registered as Cloud Map instances";
            let done = ConditionUpdate::new(REGISTERED, true, REGISTERED, message);
            return of_progress(existing, progress, was_on, done);
        }
    };
    Some(ConditionUpdate::new(REGISTERED, false, reason, message))
}

/// `Ready` or `Registered`, on its way to `done`.
fn of_progress(
    existing: &[Condition],
    progress: &Progress,
    has_begun: bool,
    done: ConditionUpdate,
) -> Option<ConditionUpdate> {
    let kind = done.kind;
    let was_true = find(existing, kind).is_some_and(|old| old.status != ConditionStatus::False);
    Some(match progress {
        Progress::Done => done,
        // Endpoints change all the time, so it keeps its value while they are written.
        Progress::Underway if has_begun => return None,
        Progress::Underway => ConditionUpdate::new(kind, false, PENDING, "Waiting for Cloud Map"),
        Progress::ReadsFailing(cause) if was_true => ConditionUpdate::unknown(kind, PENDING, cause),
        Progress::ReadsFailing(cause) | Progress::Failed(cause) => {
            ConditionUpdate::new(kind, false, FAILED, cause)
        }
    })
}

/// What an export's finalizer and conditions tell.
pub(crate) fn earlier(has_finalizer: bool, conditions: &[Condition]) -> Earlier {
    match find(conditions, REGISTERED) {
        Some(old) if old.status != ConditionStatus::False => Earlier::Registered,
        _ if has_finalizer => Earlier::Exported,
        _ => Earlier::NotExported,
    }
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
    let explain = |conflict: &Conflict| {
        let (field, winner, loser) = (&conflict.field, &conflict.winner, &conflict.loser);
        let outcome = match conflict.reason {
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
        let (local, published) = (export(&[], &[]), Published::blocked(progress));
        let mut updates = Vec::from_iter(valid(&ExportObject::default(), &local, None));
        updates.extend(valid_export(existing, &published, &local, Some(&[])));
        apply(existing, updates, Some(1), at(second))
    }

    #[test]
    fn a_note_on_an_unknown_cluster_stays_until_the_clusters_are_known_again() {
        let (mut object, local) = (ExportObject::default(), export(&[], &[]));
        let noted = valid(&object, &local, Some(vec!["a typo".into()])).unwrap();
        assert_eq!(
            (&*noted.reason, &*noted.message),
            (UNKNOWN_CLUSTER, "a typo")
        );
        object.conditions = apply(&[], vec![noted], None, at(1));
        assert!(is_true(&object.conditions, VALID));
        assert_eq!(valid(&object, &local, None), None);
        assert_eq!(
            valid(&object, &local, Some(Vec::new())).unwrap().reason,
            VALID
        );
    }

    #[test]
    fn an_export_is_pending_once_and_later_changes_leave_its_status_alone() {
        let pending = step(&[], Progress::Underway, 1);
        assert_eq!(&*find(&pending, READY).unwrap().reason, PENDING);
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
            &*find(&step(&[], unreadable(), 1), READY).unwrap().reason,
            FAILED
        );
    }

    fn mirrored(existing: &[Condition], mirror: Mirroring) -> Vec<Condition> {
        let progress = Progress::Done;
        let published = Published { progress, mirror };
        let updates = valid_export(existing, &published, &export(&[], &[]), Some(&[]));
        apply(existing, updates, Some(1), at(1))
    }

    #[test]
    fn registered_follows_the_mirror_while_ready_stays_true() {
        use ConditionStatus::{False, True, Unknown};
        use Mirroring::{Foreign, Off, On};
        let down = || On(Progress::ReadsFailing("down".into()));
        let mut conditions = Vec::new();
        for (mirror, status, reason) in [
            (Off, False, NOT_MIRRORED),
            (On(Progress::Underway), False, PENDING),
            (down(), False, FAILED),
            (On(Progress::Done), True, REGISTERED),
            (On(Progress::Underway), True, REGISTERED),
            (down(), Unknown, PENDING),
            (down(), Unknown, PENDING),
            (On(Progress::Failed("quota".into())), False, FAILED),
            (On(Progress::Underway), False, FAILED),
            (Foreign("ECS".into()), False, FOREIGN_SERVICE),
            (On(Progress::Underway), False, PENDING),
        ] {
            conditions = mirrored(&conditions, mirror.clone());
            let found = find(&conditions, REGISTERED).unwrap();
            assert_eq!(
                (found.status, &*found.reason),
                (status, reason),
                "{mirror:?}"
            );
            assert!(is_true(&conditions, READY), "{mirror:?}");
        }
    }

    #[test]
    fn registered_names_what_stops_the_mirror() {
        for mirror in [
            Mirroring::On(Progress::Failed("the cause".into())),
            Mirroring::Foreign("the cause".into()),
        ] {
            let conditions = mirrored(&[], mirror);
            assert_eq!(
                &*find(&conditions, REGISTERED).unwrap().message,
                "the cause"
            );
        }
    }

    #[test]
    fn an_export_tells_the_next_leader_whether_it_has_had_instances() {
        let registered = mirrored(&[], Mirroring::On(Progress::Done));
        assert_eq!(earlier(true, &registered), Earlier::Registered);
        assert_eq!(
            earlier(true, &mirrored(&[], Mirroring::Off)),
            Earlier::Exported
        );
        assert_eq!(earlier(false, &[]), Earlier::NotExported);
    }
}
