//! Steers while Cloud Map has not been read, by what the slices say of the last decision.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Instant;

use super::candidates::candidate;
use super::history::{Gates, Health, History};
use super::pool::{Candidate, Viewpoint};
use super::{Steering, decide_pools};
use crate::api::marks;
use crate::model::Liveness;
use crate::model::import::merge::{Export, Shape};
use crate::model::import::objects::Existing;
use crate::model::import::routes::{Route, routes};
use crate::model::policy::{Preference, Reason, Weight};

/// Some of the `exports` are those that the slices hold. A preference or a weight is unknown, so the
/// clusters that either had cut are a second tier. `is_lasting` is false while a first read is awaited.
pub(crate) fn steer_unread<'a>(
    shape: &'a Shape,
    exports: &'a [Export],
    (existing, is_lasting): (&Existing, bool),
    viewpoint: &Viewpoint,
    now: Instant,
) -> (Vec<Route<'a>>, Steering) {
    let cut_by = |reason| {
        let slices = existing.slices.iter().filter(|one| one.withholds(reason));
        BTreeSet::from_iter(slices.flat_map(|slice| &slice.content.cluster))
    };
    let (gave_way, outweighed) = (cut_by(Reason::NotPreferred), cut_by(Reason::Weight));
    let may_avoid_names = is_lasting && existing.annotation(marks::KEEPS_NAMES).is_none();
    let held_candidate = |route: &Route<'a>| {
        let mut one = Candidate {
            tier: gave_way.contains(&route.export.cluster).into(),
            ..candidate(shape, route, viewpoint)
        };
        // The others' weights are unknown, so one that has cut nothing may be the highest.
        if one.weight != Weight::ZERO && !outweighed.contains(one.cluster) {
            one.weight = Weight::FULL;
        }
        let Some(withheld) = route.member.held else {
            return one;
        };
        one.obeys_prefer = matches!(withheld, Some(Reason::NotPreferred | Reason::Weight));
        one.tier = (one.obeys_prefer || outweighed.contains(one.cluster)).into();
        if let Health::Lost(heard) = &mut one.health {
            *heard = Reverse(withheld.map_or(u64::MAX, |_| route.export.version.stamp));
            one.is_last_resort |= withheld == Some(Reason::Stale);
        }
        // It may be a database's peer, or belong to the heir of a stale cluster.
        let status = route.member.owner.status;
        let may_be_heir = one.verdict == Some(Reason::Stale)
            && !one.avoided
            && status.is_none_or(|status| status.liveness != Liveness::Stale);
        let may_be_peer = shape.is_headless() && !(one.avoided && may_avoid_names);
        one.pinned = withheld.is_none() && (may_be_peer || may_be_heir);
        one.avoided &= !one.pinned;
        one
    };
    let (history, prefer) = (History::default(), Preference::default());
    let mut gates = Gates::new(&history, exports, viewpoint.avoid, &prefer, now);
    let mut routes = routes(shape, exports);
    let mut steering = decide_pools(&mut routes, held_candidate, 1, viewpoint, &mut gates);
    for route in &mut routes {
        if route.withheld == Some(Reason::NotPreferred) {
            route.withheld = route.member.held.flatten().or(route.withheld);
        }
    }
    let mut recorded = History::inherit(existing.annotation(marks::FALLBACK));
    if is_lasting && !(gave_way.is_empty() && outweighed.is_empty()) {
        recorded = recorded.with_fallen_of(gates.into_history());
    }
    steering.record = recorded.record();
    // Hints that were dropped stay so, since the reason is unknown.
    let (mut hinted, mut imported) = (BTreeSet::new(), BTreeSet::new());
    for content in existing.slices.iter().map(|slice| &slice.content) {
        imported.extend(&content.cluster);
        let has_hints = content.endpoints.iter().any(|entry| entry.hint.is_some());
        hinted.extend(content.cluster.iter().filter(|_| has_hints));
    }
    for route in &mut routes {
        let cluster = &route.export.cluster;
        route.is_hinted &= hinted.contains(cluster) || !imported.contains(cluster);
    }
    (routes, steering)
}
