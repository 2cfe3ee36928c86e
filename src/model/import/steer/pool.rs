//! The rules, for the endpoints of one pool.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::history::{Gate, Gates, Health};
use crate::model::policy::{Clusters, Preference, Reason, Weight};
use crate::model::{ClusterId, Socket};

/// Clusters that were last heard from within so many milliseconds of each other were lost together.
const TOGETHER: u64 = 30_000;

/// The importer that decides, and its own settings.
#[derive(Clone, Copy)]
pub(crate) struct Viewpoint<'a> {
    pub cluster: &'a ClusterId,
    pub failover_min_share: f64,
    /// `--prefer`.
    pub prefer: Option<&'a Preference>,
    pub avoid: &'a Clusters,
}

pub(super) struct Candidate<'a> {
    pub cluster: &'a ClusterId,
    pub socket: Socket,
    pub ready: bool,
    /// It counts towards the size of its tier.
    pub counts: bool,
    /// Its cluster is, by the pods that do not count too. That ends no fallback.
    pub is_mostly_unready: bool,
    /// By its heartbeat and the checks.
    pub verdict: Option<Reason>,
    pub health: Health,
    /// It serves only if nothing else does, whatever the others' share.
    pub is_last_resort: bool,
    pub weight: Weight,
    pub avoided: bool,
    pub tier: usize,
    pub obeys_prefer: bool,
    /// It is not withheld for its health.
    pub keeps_name: bool,
    /// It is never withheld.
    pub pinned: bool,
    pub withheld: Option<Reason>,
}

impl Candidate<'_> {
    pub(super) fn is_offered(&self) -> bool {
        self.ready && self.withheld.is_none()
    }

    fn is_outweighed_by(&self, highest: Weight) -> bool {
        Weight::ZERO < self.weight && self.weight < highest
    }

    /// Why its health would withhold it.
    fn unfit(&self) -> Option<Reason> {
        let drained = (self.health == Health::Drained).then_some(Reason::Drained);
        self.verdict.or(drained).filter(|_| !self.keeps_name)
    }

    pub(super) fn zero_or_avoided(&self) -> Option<Reason> {
        let zero = (self.weight == Weight::ZERO).then_some(Reason::ZeroWeight);
        zero.or(self.avoided.then_some(Reason::Avoided))
    }

    /// What users have asked for that would withhold it, if it is offered all the same.
    pub(super) fn ignored_requests(&self) -> impl Iterator<Item = Reason> {
        let drained = self.unfit().filter(|why| *why == Reason::Drained);
        let asked = drained.into_iter().chain(self.zero_or_avoided());
        asked.filter(|_| self.is_offered())
    }
}

/// `tiers` is the number of tiers before the last.
pub(super) fn decide(
    pool: &mut [Candidate],
    tiers: usize,
    viewpoint: &Viewpoint,
    gates: &mut Gates,
) {
    join_those_lost_together(pool);
    let healths = BTreeSet::from_iter(pool.iter().map(|one| one.health));

    // 1. Unhealthy clusters from the worst on, while the better ones hold enough of the ready endpoints.
    // So one that has lost its traffic has no say in the fate of another.
    let mut are_withheld = true;
    for health in healths
        .iter()
        .copied()
        .rev()
        .filter(|one| *one > Health::Live)
    {
        let better = count(pool, |one| one.ready && one.health < health);
        let own = count(pool, |one| {
            one.ready && one.health == health && !one.is_last_resort
        });
        let enough =
            better > 0 && better as f64 / (better + own) as f64 >= viewpoint.failover_min_share;
        let reason = |one: &Candidate| one.unfit().filter(|_| one.health == health);
        let is_closed = withhold(
            pool,
            gates,
            Gate::Failover(health),
            enough && are_withheld,
            reason,
        );
        are_withheld &= is_closed;
    }
    if pool
        .iter()
        .any(|one| one.is_offered() && !one.is_last_resort)
    {
        for one in pool
            .iter_mut()
            .filter(|one| one.is_last_resort && !one.pinned)
        {
            one.withheld = one.withheld.or(one.unfit());
        }
    }

    // 2. Weight 0 and `avoid`, where a cluster that is no worse off has a ready endpoint.
    for health in healths {
        let replaced = pool
            .iter()
            .any(|one| one.is_offered() && one.health <= health && one.zero_or_avoided().is_none());
        let reason = |one: &Candidate| one.zero_or_avoided().filter(|_| one.health == health);
        withhold(pool, gates, Gate::Zero(health), replaced, reason);
    }

    // 3. The tiers after the first that is healthy.
    let mut healthy = false;
    for tier in 0..tiers {
        healthy = healthy || is_healthy(pool, |one| one.tier == tier, Gate::Tier(tier), gates);
        let reason =
            |one: &Candidate| (one.tier > tier && one.obeys_prefer).then_some(Reason::NotPreferred);
        withhold(pool, gates, Gate::Tier(tier), healthy, reason);
    }

    // 4. The other weights, which are relative and round up.
    let Some(highest) = highest_healthy_weight(pool, gates) else {
        return;
    };
    let mut weighted: BTreeMap<_, Vec<&mut Candidate>> = BTreeMap::new();
    for one in pool
        .iter_mut()
        .filter(|one| one.is_offered() && one.is_outweighed_by(highest))
    {
        let share = (one.cluster, one.health, one.weight);
        weighted.entry(share).or_default().push(one);
    }
    for ((.., weight), share) in weighted {
        let chosen = weight.select(
            highest,
            viewpoint.cluster,
            share.iter().map(|one| one.socket),
        );
        for one in share {
            let stays = one.pinned || chosen.contains(&one.socket);
            one.withheld = (!stays).then_some(Reason::Weight);
        }
    }
}

/// Whether a weight or an added tier divides the traffic. A zone's clients would ignore that, since
/// kube-proxy keeps them on the endpoints that are hinted for it.
pub(super) fn is_divided(pool: &[Candidate]) -> bool {
    let offered = pool.iter().filter(|one| one.is_offered());
    BTreeSet::from_iter(offered.map(|one| (one.tier, one.weight))).len() > 1
}

/// Of a tier or a cluster: half of its live endpoints are ready. To end a fallback, those that have
/// never been ready count too.
fn is_healthy(
    pool: &[Candidate],
    is_member: impl Fn(&Candidate) -> bool,
    gate: Gate,
    gates: &mut Gates,
) -> bool {
    let members = || {
        let live = pool.iter().filter(|one| one.health == Health::Live);
        live.filter(|one| one.withheld.is_none() && is_member(one))
    };
    let ready = members().filter(|one| one.ready).count();
    let mostly_unready = members().filter(|one| one.is_mostly_unready);
    let mostly_unready = BTreeSet::from_iter(mostly_unready.map(|one| one.cluster));
    let is_healthy = ready > 0
        && 2 * ready >= members().filter(|one| one.counts).count()
        && !(mostly_unready.iter()).any(|id| gates.is_open(gate) || gates.has_fallen(id));
    for id in mostly_unready.into_iter().filter(|_| !is_healthy) {
        gates.add_fallen(id);
    }
    is_healthy
}

/// Among the clusters that get traffic. `None` if no weight is to withhold anything.
fn highest_healthy_weight(pool: &[Candidate], gates: &mut Gates) -> Option<Weight> {
    let clusters = BTreeSet::from_iter(pool.iter().map(|one| (one.weight, one.cluster)));
    let weights = clusters.iter().map(|(weight, _)| *weight);
    let weights = BTreeSet::from_iter(weights.chain([Weight::FULL]));
    weights.into_iter().rev().find(|weight| {
        let (gate, mut all) = (Gate::Weight(*weight), pool.iter().filter(|one| !one.pinned));
        let is_open = gates.is_open(gate);
        let matters = all.any(|one| one.is_outweighed_by(*weight) && (is_open || one.is_offered()));
        let mut at_least = clusters.iter().filter(|(own, _)| own >= weight);
        matters && {
            let is_met =
                at_least.any(|(_, id)| is_healthy(pool, |one| one.cluster == *id, gate, gates));
            gates.closes(gate, is_met)
        }
    })
}

fn join_those_lost_together(pool: &mut [Candidate]) {
    let healths = BTreeSet::from_iter(pool.iter().map(|one| one.health));
    for pair in Vec::from_iter(healths).windows(2).rev() {
        let (newer, older) = (pair[0], pair[1]);
        if let (Health::Lost(Reverse(last)), Health::Lost(Reverse(heard))) = (newer, older)
            && last - heard <= TOGETHER
        {
            for one in pool.iter_mut().filter(|one| one.health == older) {
                one.health = newer;
            }
        }
    }
}

fn count(pool: &[Candidate], test: impl Fn(&Candidate) -> bool) -> usize {
    pool.iter().filter(|one| test(one)).count()
}

/// Withholds those that have a `reason`, if the rest `can_serve` and no fallback is still ending.
/// Returns whether it has.
fn withhold<'a>(
    pool: &mut [Candidate<'a>],
    gates: &mut Gates,
    gate: Gate,
    can_serve: bool,
    reason: impl Fn(&Candidate<'a>) -> Option<Reason>,
) -> bool {
    let open = pool
        .iter_mut()
        .filter(|one| one.withheld.is_none() && !one.pinned);
    let behind: Vec<_> = open.filter_map(|one| Some((reason(one)?, one))).collect();
    // Where nothing behind the gate is ready, no fallback begins.
    let closes = match behind.iter().any(|(_, one)| one.ready) || gates.is_open(gate) {
        true => gates.closes(gate, can_serve),
        false => can_serve,
    };
    for (reason, one) in behind.into_iter().filter(|_| closes) {
        one.withheld = Some(reason);
    }
    closes
}
