//! Decides which endpoints of an import get traffic. docs/traffic.md gives the rules as users see them.
//!
//! `import-clusters` has been applied before. The other rules apply to each port and family by
//! itself, in `pool`. Each withholds endpoints only while it leaves a ready one, so together they do.

mod history;
mod pool;
mod unread;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::merge::{Export, Shape, preferences};
use super::routes::{PortAndFamily, Route, pooled_routes};
use crate::api::ServiceType;
use crate::model::ClusterId;
use crate::model::policy::{Clusters, Preference, Reason, Weight};
use history::Gates;
pub(crate) use history::History;
use pool::{Candidate, Health};
pub(crate) use unread::steer_unread;

/// The importer that decides, and its own settings.
#[derive(Clone, Copy)]
pub(crate) struct Viewpoint<'a> {
    pub cluster: &'a ClusterId,
    pub failover_min_share: f64,
    /// `--prefer`.
    pub prefer: Option<&'a Preference>,
    pub avoid: &'a Clusters,
}

/// What came of a decision, besides the routes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Steering {
    /// For the next decision.
    pub history: History,
    /// The clusters that get traffic against a drain, a weight of 0 or `avoid`.
    pub overridden: BTreeSet<(ClusterId, Reason)>,
}

impl Steering {
    /// The message of an Event.
    pub(crate) fn explain_overrides(&self) -> Option<String> {
        let all = self.overridden.iter();
        let all = all.map(|(cluster, asked)| format!("\"{cluster}\", which {}", asked.predicate()));
        (!self.overridden.is_empty()).then(|| {
            format!(
                "Traffic still goes to cluster {}: the other clusters cannot take it, or have been able to for less \
                 than 30 s. Give them more ready endpoints",
                all.collect::<Vec<_>>().join(", and to ")
            )
        })
    }
}

/// The routes of the exports, each offered or withheld.
pub(crate) fn steer<'a>(
    shape: &'a Shape,
    exports: &'a [Export],
    viewpoint: &Viewpoint,
    history: &History,
    now: Instant,
) -> (Vec<Route<'a>>, Steering) {
    let mut routes = pooled_routes(shape, exports, |key| history.fallbacks_of(key));
    let stated = preferences(exports).first().map(|(_, prefer)| *prefer);
    let prefer = stated.or(viewpoint.prefer).cloned().unwrap_or_default();
    let mut gates = Gates::new(history, exports, viewpoint.avoid, &prefer, now);
    let mut overridden = BTreeSet::new();
    for (keys, routes) in by_pool(&mut routes) {
        let candidate = |route: &&mut Route<'a>| {
            let (cluster, address) = (&route.export.cluster, route.endpoint().address);
            let mut candidate = candidate(shape, route, viewpoint);
            candidate.tier = prefer.tier(cluster, viewpoint.cluster);
            candidate.obeys_prefer &= stated.is_some() || !has_peers(shape, route.export);
            candidate.counts &= route.member.has_been_ready || history.was_ready(address);
            candidate
        };
        let mut pool: Vec<_> = routes.iter().map(candidate).collect();
        pool::decide(&mut pool, prefer.tiers(), viewpoint, &mut gates.of(&keys));
        for (route, candidate) in routes.into_iter().zip(pool) {
            route.withheld = candidate.withheld;
            let ignored = candidate.ignored_requests();
            overridden.extend(ignored.map(|asked| (route.export.cluster.clone(), asked)));
        }
    }
    let history = gates.into_history();
    (
        routes,
        Steering {
            history,
            overridden,
        },
    )
}

/// The routes of each pool, with the ports and family that it stands for.
fn by_pool<'r, 'a>(
    routes: &'r mut [Route<'a>],
) -> impl Iterator<Item = (Vec<PortAndFamily>, Vec<&'r mut Route<'a>>)> {
    let mut pools = BTreeMap::new();
    for route in routes {
        let new = || (route.ports_and_family(), Vec::new());
        pools.entry(route.pool).or_insert_with(new).1.push(route);
    }
    pools.into_values()
}

/// Whether its members find each other by name. Only annotations of exports withhold those.
pub(crate) fn has_peers(shape: &Shape, export: &Export) -> bool {
    export.spec.publish_not_ready && shape.service_type == ServiceType::Headless
}

/// With `internalTrafficPolicy: Local` no other endpoint could take a local one's traffic.
pub(crate) fn is_pinned(shape: &Shape, export: &Export) -> bool {
    export.local && shape.routing.node_local && shape.service_type != ServiceType::Headless
}

/// In the first tier.
fn candidate<'a>(shape: &Shape, route: &Route<'a>, viewpoint: &Viewpoint) -> Candidate<'a> {
    let Route { export, member, .. } = *route;
    let (endpoint, has_peers) = (route.endpoint(), has_peers(shape, export));
    let cluster_weight = if has_peers {
        Weight::FULL
    } else {
        member.cluster_weight
    };
    Candidate {
        ready: endpoint.ready,
        counts: endpoint.ready || !endpoint.terminating,
        health: match (member.stale, member.drained) {
            (true, _) => Health::Stale,
            (false, true) => Health::Drained,
            (false, false) => Health::Live,
        },
        weight: export.spec.traffic.weight.min(cluster_weight),
        avoided: !has_peers && viewpoint.avoid.contains(&export.cluster),
        keeps_name: member.keeps_name && shape.service_type == ServiceType::Headless,
        pinned: is_pinned(shape, export),
        ..Candidate::new(&export.cluster, endpoint.address)
    }
}

#[cfg(test)]
pub(crate) mod tests;
