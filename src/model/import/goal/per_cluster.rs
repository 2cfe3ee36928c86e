//! The endpoints of the Services that each lead to one exporter.

use crate::model::import::held;
use crate::model::import::merge::{Export, Shape};
use crate::model::import::plan::PerCluster;
use crate::model::import::routes::{Route, groups, routes};
use crate::model::policy::Reason;
use crate::model::{ClusterId, ZoneMap};

/// The Services that lead to each of `clusters`. They withhold what the import's `steered` routes
/// do, unless that is for a policy.
pub(super) fn per_cluster(
    name: &str,
    clusters: impl IntoIterator<Item = ClusterId>,
    (shape, exports, steered): (&Shape, &[Export], &[Route]),
    zones: &ZoneMap,
) -> Vec<PerCluster> {
    let service = |cluster: ClusterId| {
        let unfit = held::unfit(steered, &cluster);
        let mut routes = routes(shape, exports);
        routes.retain(|route| route.export.cluster == cluster);
        // A cluster that was rebuilt leaves endpoints that are dead.
        let has_heir = routes
            .iter()
            .any(|one| one.is_offered() && !one.member.owner.heartbeat.is_stale());
        for route in &mut routes {
            let replaced = route
                .member
                .verdict()
                .filter(|why| has_heir && *why == Reason::Stale);
            route.withheld = unfit
                .get(&route.endpoint().address)
                .and_then(|outcome| outcome.withheld)
                .or(replaced);
        }
        PerCluster::new(name, cluster, groups(shape, &routes, zones))
    };
    clusters.into_iter().map(service).collect()
}
