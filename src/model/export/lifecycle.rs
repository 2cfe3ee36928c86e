//! Decides when an export is checked again, what is reported of it, and when its finalizer goes.

use std::time::Duration;

use super::progress::{Mirroring, Progress, Published};
use crate::api::{Condition, ConditionStatus};
use crate::model::conditions::{
    CONFLICT, ConditionUpdate, ENDPOINTS_REFUSED, FAILED, FOREIGN_SERVICE, READY, REGISTERED,
    VALID, find,
};
use crate::model::import::merge::{Conflict, Export, merge};
use crate::model::import::objects::{ImportObject, Manager};
use crate::model::view::View;
use crate::model::{ClusterId, LocalExport};

/// Progress in Cloud Map causes a reconcile, but an outage that keeps a service waiting does not.
pub(crate) const PROGRESS_CHECK_INTERVAL: Duration = Duration::from_secs(10);
pub(crate) const FAILURE_CHECK_INTERVAL: Duration = Duration::from_secs(60);
/// After this a namespace may go without its instances; they are then withdrawn as orphans.
const MAX_NAMESPACE_DELAY: Duration = Duration::from_secs(30);

pub(crate) fn requeue_after(published: &Published, deleting: bool) -> Option<Duration> {
    let of_mirror = match &published.mirror {
        Mirroring::On(progress) => Some(progress),
        Mirroring::Off | Mirroring::Foreign(_) => None,
    };
    let interval = |progress: &Progress| match progress {
        Progress::Done => None,
        Progress::Failed(_) if !deleting => Some(FAILURE_CHECK_INTERVAL),
        _ => Some(PROGRESS_CHECK_INTERVAL),
    };
    let both = of_mirror.into_iter().chain([&published.progress]);
    both.filter_map(interval).min()
}

/// A new export's first status waits for its outcome, which saves a write. Returns for how much longer.
pub(crate) fn first_status_in(progress: &Progress, waited: Duration) -> Option<Duration> {
    let left = PROGRESS_CHECK_INTERVAL.saturating_sub(waited);
    (*progress == Progress::Underway && !left.is_zero()).then_some(left)
}

/// What to do with the finalizer of a deleted export.
#[derive(Debug, PartialEq)]
pub(crate) enum Finalize {
    /// Remove it: the instances are gone.
    Withdrawn,
    /// Remove it, although instances may be left, so that the namespace can be deleted.
    GiveUp,
    /// Keep it, and set this condition.
    Blocked(ConditionUpdate),
    Wait,
}

/// `namespace_blocked` is for how long the export has blocked the deletion of its namespace.
pub(crate) fn finalize(progress: &Progress, namespace_blocked: Duration) -> Finalize {
    match progress {
        Progress::Done => Finalize::Withdrawn,
        _ if namespace_blocked >= MAX_NAMESPACE_DELAY => Finalize::GiveUp,
        Progress::Failed(cause) | Progress::ReadsFailing(cause) => {
            let message = format!("The export stays until its instances are withdrawn: {cause}");
            Finalize::Blocked(ConditionUpdate::new(READY, false, FAILED, &message))
        }
        Progress::Underway => Finalize::Wait,
    }
}

/// The conflicts between this cluster's export and the others. `None` while it is too early to say.
pub(crate) fn conflicts(
    cluster: &ClusterId,
    local: &LocalExport,
    view: &View,
    import: Option<&ImportObject>,
) -> Option<Vec<Conflict>> {
    let others = view.shares.iter();
    let others = others.filter(|share| share.source.cluster != *cluster);
    let mut exports = Export::remote(others);
    exports.push(Export::local(cluster, local));
    let merged = merge(&exports)?;
    // The import may leave a cluster out for good, and that must not hide the conflict.
    let refusing = import.filter(|one| find(&one.status.conditions, ENDPOINTS_REFUSED).is_some());
    let is_left_out = |id: &ClusterId| {
        id != cluster && refusing.is_some_and(|one| one.clusters().all(|other| other != *id))
    };
    exports.retain(|export| export.is_imported_by(cluster) && !is_left_out(&export.cluster));
    let imported_type = merge(&exports)?.shape.service_type;
    // Whoever sees the conflict expects the import to show its outcome.
    let import_lags = import
        .filter(|import| import.manager == Manager::Us)
        .and_then(|import| import.spec.as_ref())
        .is_some_and(|spec| spec.service_type != imported_type);
    let is_known = match merged.conflicts.is_empty() {
        true => view.confirmed.is_some(),
        false => !import_lags,
    };
    is_known.then_some(merged.conflicts)
}

/// Those of `new` whose status or message is not in `old`.
pub(crate) fn changed_conditions<'a>(
    old: &[Condition],
    new: &'a [Condition],
) -> Vec<&'a Condition> {
    let changed = new.iter().filter(|new| {
        find(old, &new.kind)
            .is_none_or(|old| (old.status, &old.message) != (new.status, &new.message))
    });
    changed.collect()
}

/// Whether a condition deserves a warning Event.
pub(crate) fn needs_attention(condition: &Condition) -> bool {
    match (&*condition.kind, condition.status == ConditionStatus::True) {
        (READY, false) => &*condition.reason == FAILED,
        (REGISTERED, false) => [FAILED, FOREIGN_SERVICE].contains(&&*condition.reason),
        (VALID, true) => &*condition.reason != VALID,
        (kind, is_true) => kind == CONFLICT && is_true,
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;
    use crate::model::conditions::{NOT_MIRRORED, PENDING, apply};

    fn failed() -> Progress {
        Progress::Failed("denied".into())
    }

    #[test]
    fn an_unfinished_export_is_checked_again() {
        for (progress, deleting, seconds) in [
            (Progress::Done, false, None),
            (Progress::Underway, false, Some(10)),
            (Progress::ReadsFailing("down".into()), false, Some(10)),
            (failed(), false, Some(60)),
            (failed(), true, Some(10)),
        ] {
            let expected = seconds.map(Duration::from_secs);
            for (progress, mirror) in [
                (progress.clone(), Mirroring::Off),
                (Progress::Done, Mirroring::On(progress)),
            ] {
                let published = Published { progress, mirror };
                assert_eq!(
                    requeue_after(&published, deleting),
                    expected,
                    "{published:?}"
                );
            }
        }
    }

    #[test]
    fn the_finalizer_stays_until_the_instances_are_gone_or_a_namespace_has_waited() {
        let message = "The export stays until its instances are withdrawn: denied";
        let blocked = Finalize::Blocked(ConditionUpdate::new(READY, false, FAILED, message));
        for (progress, seconds, expected) in [
            (Progress::Done, 0, Finalize::Withdrawn),
            (Progress::Done, 30, Finalize::Withdrawn),
            (Progress::Underway, 29, Finalize::Wait),
            (Progress::Underway, 30, Finalize::GiveUp),
            (failed(), 29, blocked),
            (failed(), 30, Finalize::GiveUp),
        ] {
            assert_eq!(finalize(&progress, Duration::from_secs(seconds)), expected);
        }
    }

    #[test]
    fn only_a_new_failure_or_conflict_needs_attention() {
        for (kind, is_true, reason, expected) in [
            (READY, true, "Exported", false),
            (READY, false, PENDING, false),
            (READY, false, FAILED, true),
            (REGISTERED, false, FAILED, true),
            (REGISTERED, false, FOREIGN_SERVICE, true),
            (REGISTERED, false, NOT_MIRRORED, false),
            (REGISTERED, false, PENDING, false),
            (CONFLICT, true, "PortConflict", true),
            (CONFLICT, false, "NoConflicts", false),
            (VALID, false, "NoService", false),
        ] {
            let wanted = vec![ConditionUpdate::new(kind, is_true, reason, "why")];
            let new = apply(&[], wanted, None, Timestamp::UNIX_EPOCH);
            assert_eq!(needs_attention(changed_conditions(&[], &new)[0]), expected);
            assert!(changed_conditions(&new, &new).is_empty());
        }
    }
}
