//! Steers while Cloud Map has not been read, by what the slices say of the last decision.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::candidates::{by_pool, candidate};
use super::history::{Gates, Health, History};
use super::pool::{self, Candidate, Viewpoint};
use crate::model::ClusterId;
use crate::model::import::merge::{Export, Shape};
use crate::model::import::objects::ImportedSlice;
use crate::model::import::routes::{PortAndFamily, Route, pooled_routes, with_family};
use crate::model::policy::{Preference, Reason};

/// Returns the routes of the `known` exports, and the names of those slices of `unread` clusters whose
/// withheld endpoints must serve, since nothing else does.
pub(crate) fn steer_unread<'a>(
    shape: &'a Shape,
    known: &'a [Export],
    slices: &[Arc<ImportedSlice>],
    unread: &BTreeSet<ClusterId>,
    viewpoint: &Viewpoint,
    now: Instant,
) -> (Vec<Route<'a>>, BTreeSet<Arc<str>>) {
    let gave_way = slices
        .iter()
        .filter(|slice| slice.withholds(Reason::NotPreferred));
    let gave_way = BTreeSet::from_iter(gave_way.flat_map(|slice| &slice.content.cluster));
    let tier = |export: &Export| usize::from(gave_way.contains(&export.cluster));
    let tiers = known.iter().map(tier).max().unwrap_or(0);
    let mut slices_of: BTreeMap<PortAndFamily, Vec<&ImportedSlice>> = BTreeMap::new();
    for slice in slices.iter().filter(|slice| slice.is_from(unread)) {
        for key in with_family(&slice.content.ports, slice.content.family) {
            slices_of.entry(key).or_default().push(slice);
        }
    }
    // A slice may have a second name for the unnamed port.
    slices_of.retain(|(name, _), _| {
        name.as_ref()
            .is_none_or(|name| shape.ports.iter().any(|port| port.name == *name))
    });

    let slice_names = |key: &PortAndFamily| {
        let slices = slices_of.get(key).into_iter().flatten();
        Vec::from_iter(slices.map(|slice| slice.name.clone()))
    };
    let (mut routes, history) = (pooled_routes(shape, known, slice_names), History::default());
    let mut gates = Gates::new(
        &history,
        known,
        viewpoint.avoid,
        &Preference::default(),
        now,
    );
    for (keys, routes) in by_pool(&mut routes) {
        let own = routes.iter().map(|route| Candidate {
            tier: tier(route.export),
            ..candidate(shape, route, viewpoint)
        });
        let others = keys
            .first()
            .and_then(|key| slices_of.get(key))
            .into_iter()
            .flatten()
            .copied()
            .flat_map(serving);
        let mut pool: Vec<_> = own.chain(others).collect();
        gates.pool = keys;
        pool::decide(&mut pool, tiers, viewpoint, &mut gates);
        if pool.iter().any(Candidate::is_offered) {
            slices_of.retain(|key, _| !gates.pool.contains(key));
        }
        for (route, candidate) in routes.into_iter().zip(pool) {
            route.withheld = candidate.withheld;
        }
    }

    let mut released = BTreeSet::new();
    for slices in slices_of.into_values() {
        if slices.iter().copied().flat_map(serving).next().is_none() {
            // Those of the last rule that applied go first, as they would with Cloud Map.
            let last = slices.iter().copied().filter_map(last_rule).max();
            let first = slices
                .iter()
                .filter(|slice| last.is_some() && last_rule(slice) == last);
            released.extend(first.map(|slice| slice.name.clone()));
        }
    }
    (routes, released)
}

/// Whether the slice is of a live cluster, and the last rule that withholds an endpoint of it.
fn last_rule(slice: &ImportedSlice) -> Option<(bool, Reason)> {
    let reasons = slice
        .content
        .endpoints
        .iter()
        .filter_map(|entry| entry.withheld);
    Some((!slice.content.stale, reasons.max()?))
}

fn serving(slice: &ImportedSlice) -> impl Iterator<Item = Candidate<'_>> {
    let content = &slice.content;
    let ready = content
        .endpoints
        .iter()
        .filter(|entry| entry.endpoint.ready);
    ready.filter_map(|entry| {
        Some(Candidate {
            health: if content.stale {
                Health::Stale
            } else {
                Health::Live
            },
            pinned: true,
            ..Candidate::new(content.cluster.as_ref()?, entry.endpoint.address)
        })
    })
}
