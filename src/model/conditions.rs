//! The conditions of exports and imports.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use super::export::local::Invalid;
use super::import::merge::Conflict;
use crate::api::{Condition, ConditionStatus};

pub const VALID: &str = "Valid";
pub const READY: &str = "Ready";
pub const CONFLICT: &str = "Conflict";
pub const FROZEN: &str = "Frozen";
pub const FAILED: &str = "Failed";
pub const PENDING: &str = "Pending";
pub const FAMILY_NOT_SUPPORTED: &str = "IPFamilyNotSupported";

/// A condition without its times.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub kind: &'static str,
    pub status: ConditionStatus,
    pub reason: String,
    pub message: String,
}

impl Verdict {
    pub fn new(kind: &'static str, holds: bool, reason: &str, message: &str) -> Self {
        let status = if holds {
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
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.kind == kind)
}

pub fn holds(conditions: &[Condition], kind: &str) -> bool {
    find(conditions, kind).is_some_and(|condition| condition.status == ConditionStatus::True)
}

/// Conditions of other kinds stay. A transition time moves only when the status does.
pub fn apply(
    existing: &[Condition],
    verdicts: Vec<Verdict>,
    generation: Option<i64>,
    now: Timestamp,
) -> Vec<Condition> {
    let mut conditions = existing.to_vec();
    for Verdict {
        kind,
        status,
        reason,
        message,
    } in verdicts
    {
        let unmoved = find(existing, kind).filter(|old| old.status == status);
        let condition = Condition {
            kind: kind.into(),
            status,
            reason,
            message,
            last_transition_time: unmoved.map_or(Time(now), |old| old.last_transition_time.clone()),
            observed_generation: generation,
        };
        match conditions.iter_mut().find(|old| old.kind == kind) {
            Some(old) => *old = condition,
            None => conditions.push(condition),
        }
    }
    conditions
}

/// How far an export has got on its way into Cloud Map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Discovery shows exactly what is wanted.
    Done,
    Underway,
    /// The service cannot be read, so nothing is known.
    ReadsFailing(String),
    Failed(String),
}

pub fn invalid_export(invalid: Invalid) -> Vec<Verdict> {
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
        Invalid::OutOfScope => (
            "NamespaceExcluded",
            "The controller's --namespace-selector or --exclude-namespaces leaves this namespace out. Label the \
             namespace or change the flag",
        ),
    };
    vec![
        Verdict::new(VALID, false, reason, message),
        Verdict::new(READY, false, FAILED, message),
        Verdict::new(CONFLICT, false, "NoConflicts", "Nothing is exported"),
    ]
}

/// `conflicts` is `None` while the other clusters' exports are unknown.
pub fn valid_export(
    existing: &[Condition],
    progress: &Progress,
    shortfall: Option<&str>,
    drained: bool,
    conflicts: Option<&[Conflict]>,
) -> Vec<Verdict> {
    let was_ready =
        find(existing, READY).is_some_and(|ready| ready.status != ConditionStatus::False);
    let exported = if drained {
        "Exported to Cloud Map, and drained: traffic goes to other clusters where they can take it"
    } else {
        "Exported to Cloud Map"
    };
    let ready = match (progress, shortfall) {
        (Progress::ReadsFailing(cause), None) if was_ready => Some(Verdict {
            status: ConditionStatus::Unknown,
            ..Verdict::new(READY, false, PENDING, cause)
        }),
        (Progress::Failed(cause) | Progress::ReadsFailing(cause), _) => {
            Some(Verdict::new(READY, false, FAILED, cause))
        }
        (_, Some(shortfall)) => Some(Verdict::new(READY, false, FAILED, shortfall)),
        (Progress::Done, None) => Some(Verdict::new(READY, true, "Exported", exported)),
        // Endpoints come and go all day; that is no news.
        (Progress::Underway, None) if holds(existing, VALID) => None,
        (Progress::Underway, None) => {
            Some(Verdict::new(READY, false, PENDING, "Waiting for Cloud Map"))
        }
    };
    let valid = Verdict::new(VALID, true, "Valid", "The Service can be exported");
    [Some(valid), ready, conflicts.map(conflict)]
        .into_iter()
        .flatten()
        .collect()
}

fn conflict(conflicts: &[Conflict]) -> Verdict {
    if conflicts.is_empty() {
        return Verdict::new(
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
    Verdict::new(
        CONFLICT,
        true,
        &reasons.join(","),
        &format!("{} Make the exports agree", sentences.join(" ")),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn step(existing: &[Condition], progress: Progress, second: i64) -> Vec<Condition> {
        apply(
            existing,
            valid_export(existing, &progress, None, false, Some(&[])),
            Some(1),
            at(second),
        )
    }

    #[test]
    fn an_export_is_pending_once_and_later_changes_leave_its_status_alone() {
        let pending = step(&[], Progress::Underway, 1);
        assert_eq!(find(&pending, READY).unwrap().reason, PENDING);
        let exported = step(&pending, Progress::Done, 2);
        assert!(holds(&exported, READY));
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
        let blind = || Progress::ReadsFailing("down".into());
        let unknown = step(&step(&[], Progress::Done, 1), blind(), 2);
        assert_eq!(
            find(&unknown, READY).unwrap().status,
            ConditionStatus::Unknown
        );
        assert_eq!(step(&unknown, blind(), 3), unknown);
        assert_eq!(find(&step(&[], blind(), 1), READY).unwrap().reason, FAILED);
    }
}
