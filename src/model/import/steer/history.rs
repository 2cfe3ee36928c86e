//! What one decision hands to the next, so that a flapping pod does not make traffic flap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Instant;

use crate::model::ClusterId;
use crate::model::import::merge::Export;
use crate::model::import::routes::PortAndFamily;
use crate::model::policy::{Clusters, Preference, RETURN_AFTER, Weight};

/// The state of an endpoint's cluster, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Live,
    Drained,
    Unreachable,
    /// Stale or down, and last heard from at that time.
    Lost(Reverse<u64>),
}

/// A rule that withholds endpoints while the others can serve. Otherwise traffic falls back on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Gate {
    Failover(Health),
    Zero(Health),
    /// Before the tiers that follow this one.
    Tier(usize),
}

/// Everything that users have asked for, the exports included. A change ends every wait.
#[derive(Clone, Debug, Default, PartialEq)]
struct Asked {
    /// Each with its drain and its weight.
    exports: BTreeSet<(ClusterId, bool, Weight)>,
    avoid: Clusters,
    prefer: Preference,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    asked: Asked,
    /// The gates that traffic has fallen back through, and since when it need not have.
    fallbacks: BTreeMap<(PortAndFamily, Gate), Option<Instant>>,
    /// The clusters that have been stale or unreachable since those fallbacks began.
    stale: BTreeSet<ClusterId>,
    /// The local endpoints that have been ready, where a preference needs them.
    been_ready: BTreeSet<IpAddr>,
}

impl History {
    /// Whether it makes no difference to the next decision.
    pub(crate) fn is_empty(&self) -> bool {
        self.fallbacks.is_empty() && self.been_ready.is_empty()
    }

    /// When to decide again, though nothing changes.
    pub(crate) fn next_return(&self) -> Option<Instant> {
        Some(*self.fallbacks.values().flatten().min()? + RETURN_AFTER)
    }

    /// All that the next decision remembers of one port and family.
    pub(super) fn fallbacks_of(&self, key: &PortAndFamily) -> Vec<(Gate, Option<Instant>)> {
        let own = self.fallbacks.iter().filter(|((other, _), _)| other == key);
        own.map(|((_, gate), since)| (*gate, *since)).collect()
    }

    pub(super) fn was_ready(&self, address: IpAddr) -> bool {
        self.been_ready.contains(&address)
    }
}

/// Makes the next history from the last.
pub(super) struct Gates<'a> {
    last: &'a History,
    next: History,
    /// A cluster has been found so for the first time.
    has_new_verdict: bool,
    now: Instant,
    /// The ports and family of the pool that is being decided. They all have the same history.
    pub pool: Vec<PortAndFamily>,
}

impl<'a> Gates<'a> {
    pub(super) fn new(
        last: &'a History,
        exports: &[Export],
        avoid: &Clusters,
        prefer: &Preference,
        now: Instant,
    ) -> Self {
        let asked_of = |export: &Export| {
            // Members carry the drain and weight of the beacon, which is newer than the spec.
            let (spec, member) = (
                &export.spec,
                export.members.iter().min_by_key(|one| one.owner.heartbeat),
            );
            let drained = member.map_or(spec.drained || spec.cluster_drained, |one| one.drained);
            let weight = member.map_or(spec.traffic.cluster_weight, |one| one.cluster_weight);
            (
                export.cluster.clone(),
                drained,
                weight.min(spec.traffic.weight),
            )
        };
        let is_given_up =
            |export: &&Export| export.members.iter().any(|one| one.verdict().is_some());
        let stale = exports
            .iter()
            .filter(|export| export.stale || is_given_up(export));
        let mut stale: BTreeSet<_> = stale.map(|export| export.cluster.clone()).collect();
        let has_new_verdict = !stale.is_subset(&last.stale);
        if !last.fallbacks.is_empty() {
            stale.extend(last.stale.iter().cloned());
        }
        let local = exports
            .iter()
            .filter(|export| export.local && prefer.tiers() > 0);
        let been_ready = local
            .flat_map(|export| &export.members)
            .filter_map(|member| {
                let address = member.target.endpoint.address;
                (member.has_been_ready || last.was_ready(address)).then_some(address)
            });
        let next = History {
            asked: Asked {
                exports: exports.iter().map(asked_of).collect(),
                avoid: avoid.clone(),
                prefer: prefer.clone(),
            },
            fallbacks: BTreeMap::new(),
            stale,
            been_ready: been_ready.collect(),
        };
        Self {
            last,
            next,
            has_new_verdict,
            now,
            pool: Vec::new(),
        }
    }

    pub(super) fn into_history(self) -> History {
        self.next
    }

    /// Whether the gate is closed now. It opens at once, and closes after [`RETURN_AFTER`].
    pub(super) fn closes(&mut self, gate: Gate, can_serve: bool) -> bool {
        let (last, next, now) = (self.last, &mut self.next, self.now);
        let keys = self.pool.iter().map(|key| (key.clone(), gate));
        let fallback = keys.clone().find_map(|key| last.fallbacks.get(&key));
        let starts_anew =
            last.asked != next.asked || self.has_new_verdict && matches!(gate, Gate::Failover(_));
        let healthy_since = match fallback.filter(|_| !starts_anew) {
            _ if !can_serve => None,
            None => return true,
            Some(Some(since)) if now >= *since + RETURN_AFTER => return true,
            Some(since) => Some(since.unwrap_or(now)),
        };
        next.fallbacks.extend(keys.map(|key| (key, healthy_since)));
        false
    }
}
