//! Decides which endpoints of an import get traffic. docs/traffic.md gives the rules as users see them.
//!
//! `import-clusters` has been applied before. The other rules apply to each port and family by
//! itself, in `pool`. Each withholds endpoints only while it leaves a ready one, so together they do.

mod candidates;
mod history;
mod policies;
mod pool;
mod standing;

use std::collections::BTreeSet;
use std::time::Instant;

use super::merge::{Export, Shape};
use super::routes::{Route, pooled_routes, with_family};
use crate::model::ClusterId;
use crate::model::policy::{Preference, Reason};
use candidates::candidate;
pub(crate) use candidates::has_peers;
use history::Gates;
pub(crate) use history::History;
pub(crate) use policies::{ExportPolicy, Policies};
pub(crate) use pool::Viewpoint;
pub(crate) use standing::standing;

/// What came of a decision, besides the routes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Steering {
    /// For the next decision.
    pub history: History,
    /// The clusters that get traffic against a drain, a weight of 0 or `avoid`.
    pub overridden: BTreeSet<(ClusterId, Reason)>,
}

impl Steering {
    pub(crate) fn is_empty(&self) -> bool {
        self.history.is_empty() && self.overridden.is_empty()
    }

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

/// The oldest export's, else the importer's.
fn preference(exports: &[Export], viewpoint: &Viewpoint) -> Preference {
    let stating = exports
        .iter()
        .filter(|export| export.spec.traffic.prefer.is_some());
    let oldest = stating.min_by_key(|export| export.precedence());
    let stated = oldest.and_then(|export| export.spec.traffic.prefer.as_ref());
    stated.or(viewpoint.prefer).cloned().unwrap_or_default()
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
    let is_stated = exports.iter().any(|one| one.spec.traffic.prefer.is_some());
    let prefer = preference(exports, viewpoint);
    let mut gates = Gates::new(history, exports, viewpoint.avoid, &prefer, now);
    let tiered = |route: &Route<'a>| {
        let (cluster, member) = (&route.export.cluster, route.member);
        let mut candidate = candidate(shape, route, viewpoint);
        candidate.tier = prefer.tier(cluster, viewpoint.cluster);
        candidate.obeys_prefer &= is_stated || !has_peers(shape, route.export);
        candidate.counts &= member.has_been_ready || history.was_ready(&member.target);
        candidate
    };
    let mut steering = Steering::default();
    for routes in routes.chunk_by_mut(|a, b| a.pool == b.pool) {
        let mut pool = Vec::from_iter(routes.iter().map(tiered));
        gates.pool = with_family(&routes[0].ports, routes[0].endpoint().family()).collect();
        pool::decide(&mut pool, prefer.tiers(), viewpoint, &mut gates);
        let is_hinted = !pool::is_divided(&pool);
        for (route, candidate) in routes.iter_mut().zip(pool) {
            (route.withheld, route.is_hinted) = (candidate.withheld, is_hinted);
            let ignored = candidate.ignored_requests();
            (steering.overridden)
                .extend(ignored.map(|asked| (route.export.cluster.clone(), asked)));
        }
    }
    steering.history = gates.into_history();
    (routes, steering)
}

#[cfg(test)]
pub(crate) mod tests;
