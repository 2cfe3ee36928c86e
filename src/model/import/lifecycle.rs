//! Decides which objects of an import are ours, when to reconcile it again, and when it is deleted.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use super::objects::{Existing, ImportedSlice, Manager};
use crate::api::marks;
use crate::model::ClusterId;
use crate::model::conditions::{NO_READY_ENDPOINTS, NOT_IN_IMPORT_CLUSTERS, NOT_IN_PEERS};
use crate::model::health::PeerList;
use crate::model::policy::Reason;
use crate::model::view::View;

/// An import outlives its last export by this, so that its IP survives a handover between clusters.
const DELETION_DELAY: Duration = Duration::from_secs(5);
/// A namespace that Cloud Map reports missing may only be lagging.
const DELETION_DELAY_WITHOUT_NAMESPACE: Duration = Duration::from_secs(15);
/// A read that changes nothing causes no reconcile, so waiting for one means checking this often.
pub(crate) const READ_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) const REMOVE_IMPORTS: &str = "Unless another controller here follows them, remove them: `kubectl delete \
    serviceimports,services -A -l app.kubernetes.io/managed-by=cloudmap-mcs; kubectl delete endpointslices -A -l \
    endpointslice.kubernetes.io/managed-by=cloudmap-mcs`. Then take `ips` out of the imports that you declared, since \
    those addresses are free again";

/// For a controller that only exports, in a cluster that has imported.
pub(crate) fn unfollowed(derived_services: usize) -> String {
    format!(
        "with --mode=export (the chart's mode), imports are no longer followed: they keep dead pods, and still look \
         Ready. Derived Services left: {derived_services}"
    )
}

/// An import that has lost all our labels and annotations is still ours if it owns a Service of ours.
pub(crate) fn reclaim(mut existing: Existing) -> Existing {
    let services = &existing.services;
    if let Some(import) = &mut existing.import
        && import.manager == Manager::Other
        && services
            .iter()
            .any(|service| service.manager == Manager::Us && service.content.owner == import.uid)
    {
        Arc::make_mut(import).manager = Manager::Us;
    }
    existing
}

pub(crate) fn only_ours(mut existing: Existing) -> Existing {
    existing
        .import
        .take_if(|import| import.manager != Manager::Us);
    existing
        .services
        .retain(|service| service.manager == Manager::Us);
    existing.slices.retain(|slice| slice.manager == Manager::Us);
    existing
}

/// The time until the first of these spare Services is due for deletion.
pub(crate) fn next_retirement(
    times: impl Iterator<Item = Timestamp>,
    now: Timestamp,
) -> Option<Duration> {
    let wait = Duration::try_from(times.min()?.duration_since(now)).unwrap_or_default();
    // An edit can put that time beyond what a timer holds.
    Some(wait.clamp(READ_CHECK_INTERVAL, Duration::from_secs(3600)))
}

/// An import whose service no cluster exports. Its endpoints are removed at once.
#[derive(Clone, Copy)]
pub(crate) struct Unexported {
    pub since: Instant,
    /// Pages are announced but not visible yet, or this cluster's export is still being withdrawn.
    pub writes_pending: bool,
    pub namespace_missing: bool,
    /// When a read last showed that no cluster exports it.
    pub confirmed: Option<Instant>,
}

/// What becomes of the ServiceImport and its Service.
#[derive(Debug, PartialEq)]
pub(crate) enum WindDown {
    /// Keep them, and start the delay anew.
    AwaitWrites,
    /// Keep them for this long.
    Wait(Duration),
    /// The delay is over, but a read after it must confirm that there is no export.
    ReadAgain,
    Delete,
}

pub(crate) fn wind_down(import: &Unexported, now: Instant) -> WindDown {
    let due = match import.namespace_missing {
        true => import.since + DELETION_DELAY_WITHOUT_NAMESPACE,
        false => import.since + DELETION_DELAY,
    };
    if import.writes_pending {
        WindDown::AwaitWrites
    } else if import.confirmed >= Some(due) {
        WindDown::Delete
    } else if now >= due {
        WindDown::ReadAgain
    } else {
        WindDown::Wait(due - now)
    }
}

/// Why the import goes although other clusters export the service: a reason, and a message.
pub(crate) fn why_left_out(
    view: &View,
    own: &ClusterId,
    peers: &PeerList,
) -> Option<(&'static str, String)> {
    let mut others = view.shares.iter().filter(|one| one.source.cluster != *own);
    others.find_map(|share| {
        let cluster = &share.source.cluster;
        let (reason, why) = if peers.admits(cluster, own) {
            let allowed = share.spec()?.traffic.import_clusters.as_ref();
            let allowed = allowed.filter(|allowed| !allowed.contains(own))?;
            let key = marks::IMPORT_CLUSTERS;
            let why = format!("exports it with {key}={allowed}, and this cluster is \"{own}\"");
            (NOT_IN_IMPORT_CLUSTERS, why)
        } else {
            (NOT_IN_PEERS, Reason::Unlisted.predicate().into())
        };
        Some((
            reason,
            format!("The import goes, since cluster \"{cluster}\" {why}"),
        ))
    })
}

pub(crate) fn has_ready_endpoint(slices: &[Arc<ImportedSlice>]) -> bool {
    let mut endpoints = slices.iter().flat_map(|slice| &slice.content.endpoints);
    endpoints.any(|held| held.endpoint.ready)
}

/// Why an import with these slices is unhealthy, as a label of the `unhealthy_objects` metric.
pub(crate) fn endpoint_problem(slices: &[Arc<ImportedSlice>]) -> Option<&'static str> {
    let mut live = slices.to_vec();
    live.retain(|slice| !slice.content.stale);
    match has_ready_endpoint(slices) {
        true => (!has_ready_endpoint(&live)).then_some("OnlyStaleEndpoints"),
        false => Some(NO_READY_ENDPOINTS),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_import_is_deleted_once_a_read_after_the_delay_shows_no_export() {
        let (since, seconds) = (Instant::now(), Duration::from_secs);
        for (writes_pending, namespace_missing, read, now, expected) in [
            (false, false, 0, 2, WindDown::Wait(seconds(3))),
            (false, false, 4, 5, WindDown::ReadAgain),
            (false, false, 5, 5, WindDown::Delete),
            (false, true, 5, 5, WindDown::Wait(seconds(10))),
            (false, true, 15, 16, WindDown::Delete),
            (true, false, 60, 60, WindDown::AwaitWrites),
        ] {
            let import = Unexported {
                since,
                writes_pending,
                namespace_missing,
                confirmed: Some(since + seconds(read)),
            };
            assert_eq!(wind_down(&import, since + seconds(now)), expected);
        }
    }

    #[test]
    fn the_wait_for_a_retirement_is_bounded() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (times, expected) in [
            (vec![], None),
            (vec![190, 130], Some(30)),
            (vec![50], Some(1)),
            (vec![100_000_000_000], Some(3600)),
        ] {
            let wait = next_retirement(times.into_iter().map(at), at(100));
            assert_eq!(wait, expected.map(Duration::from_secs));
        }
    }
}
