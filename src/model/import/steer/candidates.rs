//! Turns routes into the candidates that the rules work on.

use std::cmp::Reverse;

use super::history::Health;
use super::pool::{Candidate, Viewpoint};
use crate::model::Liveness;
use crate::model::import::merge::{Export, Shape};
use crate::model::import::routes::Route;
use crate::model::policy::{Reason, Weight};

/// Whether its members find each other by name. Only annotations of exports withhold those.
pub(crate) fn has_peers(shape: &Shape, export: &Export) -> bool {
    export.spec.publish_not_ready && shape.is_headless()
}

/// The lower of the export's and the cluster's, where that applies.
pub(super) fn weight_of(shape: &Shape, Route { export, member, .. }: &Route) -> Weight {
    match has_peers(shape, export) {
        true => export.spec.traffic.weight,
        false => export.spec.traffic.weight.min(member.cluster_weight),
    }
}

/// The candidate is in the first tier, until the caller applies a preference.
pub(super) fn candidate<'a>(
    shape: &Shape,
    route: &Route<'a>,
    viewpoint: &Viewpoint,
) -> Candidate<'a> {
    let Route { export, member, .. } = *route;
    let (endpoint, has_peers) = (route.endpoint(), has_peers(shape, export));
    let mut candidate = Candidate {
        cluster: &export.cluster,
        socket: route.socket(),
        ready: endpoint.ready && member.refused.is_none(),
        counts: endpoint.ready || !endpoint.terminating,
        is_mostly_unready: export.spec.mostly_unready,
        verdict: member.verdict(),
        is_last_resort: member.verdict() == Some(Reason::Down),
        health: match (member.verdict(), member.drained) {
            (Some(Reason::Unreachable), _) => Health::Unreachable,
            (Some(_), _) => Health::Lost(Reverse(member.owner.heard)),
            (None, true) => Health::Drained,
            (None, false) => Health::Live,
        },
        weight: weight_of(shape, route),
        avoided: !has_peers && viewpoint.avoid.contains(&export.cluster),
        keeps_name: member.keeps_name && shape.is_headless(),
        // With `internalTrafficPolicy: Local` no other endpoint could take a local one's traffic.
        pinned: export.local && shape.routing.node_local && !shape.is_headless(),
        tier: 0,
        obeys_prefer: true,
        withheld: member.refused,
    };
    // Slices mix a cluster with its heir, so what the last decision offered is the likeliest to live.
    if let Some(withheld) = member.held {
        if let Health::Lost(heard) = &mut candidate.health {
            *heard = Reverse(withheld.map_or(u64::MAX, |_| export.version.stamp));
            candidate.is_last_resort |= withheld == Some(Reason::Stale);
        }
        let may_be_heir = candidate.verdict == Some(Reason::Stale)
            && !candidate.avoided
            && (member.owner.status).is_none_or(|status| status.liveness != Liveness::Stale);
        candidate.pinned |= withheld.is_none() && (candidate.keeps_name || may_be_heir);
        candidate.avoided &= !candidate.pinned;
    }
    candidate
}
