//! Why an export gets the traffic that it does, in words.

use std::collections::BTreeSet;

use super::candidates::candidate;
use super::pool::Viewpoint;
use super::preference;
use crate::model::health::Heartbeat;
use crate::model::import::merge::{Export, Shape};
use crate::model::import::routes::Route;
use crate::model::policy::{Reason, Weight};

#[derive(Debug, Default)]
pub(crate) struct Standing {
    /// The lower of the export's and the cluster's.
    pub weight: Weight,
    /// It gets traffic against a drain, a weight of 0 or `avoid`.
    pub overridden: bool,
    /// Each completes a sentence that starts with the cluster.
    pub why: Vec<String>,
}

/// Of one of `exports`, whose `routes` have been steered.
pub(crate) fn standing(
    export: &Export,
    (shape, exports, routes): (&Shape, &[Export], &[Route]),
    viewpoint: &Viewpoint,
) -> Standing {
    let own = || (routes.iter()).filter(|route| route.export.cluster == export.cluster);
    let Some(route) = own().min_by_key(|route| route.member.verdict().is_some()) else {
        let traffic = &export.spec.traffic;
        return Standing {
            weight: traffic.weight.min(traffic.cluster_weight),
            ..Standing::default()
        };
    };
    let (best, member) = (candidate(shape, route, viewpoint), route.member);
    let against = [
        member.verdict(),
        member.drained.then_some(Reason::Drained),
        (best.weight == Weight::ZERO).then_some(Reason::ZeroWeight),
        best.avoided.then_some(Reason::Avoided),
    ];
    let mut reasons = BTreeSet::from_iter(against.into_iter().flatten());
    let (should_be_out, serves) = (!reasons.is_empty(), own().any(Route::is_offered));
    let is_asked_out = member.drained && !best.keeps_name || best.zero_or_avoided().is_some();

    let ready = own().filter(|route| route.endpoint().ready);
    reasons.extend(ready.filter_map(|route| route.withheld));
    reasons.remove(&Reason::Weight);
    let mut why = Vec::from_iter(reasons.iter().map(|reason| reason.predicate().into()));
    if !matches!(best.weight, Weight::ZERO | Weight::FULL) {
        why.push(format!("has weight {}", best.weight));
    }

    why.extend(match (member.owner.heartbeat, member.verdict()) {
        (Heartbeat::Silent, None) => Some("is silent, but not stale yet".into()),
        (Heartbeat::Stale, None) => Some("is stale, but its pods accept connections".into()),
        _ => None,
    });

    let prefer = preference(exports, viewpoint);
    let tier = |export: &Export| prefer.tier(&export.cluster, viewpoint.cluster);
    let gives_way = |route: &Route| route.withheld == Some(Reason::NotPreferred);
    let outcome = if should_be_out && best.pinned {
        Some("but internalTrafficPolicy Local keeps its own clients on it")
    } else if should_be_out && best.keeps_name && !is_asked_out {
        Some("but keeps its names for publishNotReadyAddresses")
    } else if should_be_out {
        Some("but the other clusters cannot take its traffic, or only just can")
    } else if exports.iter().any(|other| tier(other) < tier(export)) {
        Some("is the fallback for a preferred cluster")
    } else {
        routes.iter().any(gives_way).then_some("is preferred")
    };
    why.extend(outcome.filter(|_| serves).map(Into::into));
    Standing {
        weight: best.weight,
        overridden: serves && is_asked_out,
        why,
    }
}
