//! Steers while Cloud Map has not been read, by what the slices say of the last decision.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::candidates::{by_pool, candidate};
use super::history::{Gates, Health, History};
use super::pool::{self, Candidate, Viewpoint};
use crate::model::Liveness;
use crate::model::import::merge::{Export, Shape};
use crate::model::import::objects::ImportedSlice;
use crate::model::import::routes::{Route, routes};
use crate::model::policy::{Preference, Reason};

/// Some of the `exports` are those that `slices` hold. A preference or a weight is unknown, so what
/// either had withheld is a second tier.
pub(crate) fn steer_unread<'a>(
    shape: &'a Shape,
    exports: &'a [Export],
    slices: &[Arc<ImportedSlice>],
    viewpoint: &Viewpoint,
    now: Instant,
) -> Vec<Route<'a>> {
    let gave_way = slices
        .iter()
        .filter(|slice| slice.withholds(Reason::NotPreferred));
    let gave_way = BTreeSet::from_iter(gave_way.flat_map(|slice| &slice.content.cluster));
    let held_candidate = |route: &&mut Route<'a>| {
        let mut one = Candidate {
            tier: gave_way.contains(&route.export.cluster).into(),
            ..candidate(shape, route, viewpoint)
        };
        let Some(withheld) = route.member.held else {
            return one;
        };
        one.tier = matches!(withheld, Some(Reason::NotPreferred | Reason::Weight)).into();
        if let Health::Lost(heard) = &mut one.health {
            *heard = Reverse(withheld.map_or(u64::MAX, |_| route.export.version.stamp));
            one.is_last_resort |= withheld == Some(Reason::Stale);
        }
        // It may be a database's peer, or belong to the heir of a stale cluster.
        let status = route.member.owner.status;
        let may_be_heir = one.verdict == Some(Reason::Stale)
            && !one.avoided
            && status.is_none_or(|status| status.liveness != Liveness::Stale);
        one.pinned = withheld.is_none() && (shape.is_headless() || may_be_heir);
        one
    };
    let (mut routes, history) = (routes(shape, exports), History::default());
    let mut gates = Gates::new(
        &history,
        exports,
        viewpoint.avoid,
        &Preference::default(),
        now,
    );
    for (keys, routes) in by_pool(&mut routes) {
        let mut pool = Vec::from_iter(routes.iter().map(held_candidate));
        gates.pool = keys;
        pool::decide(&mut pool, 1, viewpoint, &mut gates);
        for (route, candidate) in routes.into_iter().zip(pool) {
            route.withheld = match (candidate.withheld, route.member.held) {
                (Some(Reason::NotPreferred), Some(earlier @ Some(_))) => earlier,
                (withheld, _) => withheld,
            };
        }
    }
    routes
}
