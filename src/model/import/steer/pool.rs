//! The rules, for the endpoints of one pool.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::history::{Gate, Gates, Health};
use crate::model::ClusterId;
use crate::model::policy::{Clusters, Preference, Reason, Weight};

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
    pub address: IpAddr,
    pub ready: bool,
    /// It counts towards the size of its tier.
    pub counts: bool,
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

    // 3. The tiers after the first that is healthy. Only live endpoints make one so.
    let mut healthy = false;
    for tier in 0..tiers {
        let in_tier = |one: &Candidate| {
            one.tier == tier && one.health == Health::Live && one.withheld.is_none()
        };
        let ready = count(pool, |one| in_tier(one) && one.ready);
        healthy |= ready > 0 && 2 * ready >= count(pool, |one| in_tier(one) && one.counts);
        let reason =
            |one: &Candidate| (one.tier > tier && one.obeys_prefer).then_some(Reason::NotPreferred);
        withhold(pool, gates, Gate::Tier(tier), healthy, reason);
    }

    // 4. The other weights, which round up.
    let mut weighted: BTreeMap<_, Vec<&mut Candidate>> = BTreeMap::new();
    for one in pool
        .iter_mut()
        .filter(|one| one.is_offered() && !one.pinned)
    {
        if !matches!(one.weight, Weight::ZERO | Weight::FULL) {
            let share = (one.cluster, one.health, one.weight);
            weighted.entry(share).or_default().push(one);
        }
    }
    for ((.., weight), share) in weighted {
        let chosen = weight.select(viewpoint.cluster, share.iter().map(|one| one.address));
        for one in share {
            one.withheld = (!chosen.contains(&one.address)).then_some(Reason::Weight);
        }
    }
}

fn join_those_lost_together(pool: &mut [Candidate]) {
    let healths = BTreeSet::from_iter(pool.iter().map(|one| one.health));
    for (newer, older) in healths
        .iter()
        .zip(healths.iter().skip(1))
        .rev()
        .map(|(a, b)| (*a, *b))
    {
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
    // Where nothing behind the gate is ready, no traffic has fallen back.
    let closes = match behind.iter().any(|(_, one)| one.ready) {
        true => gates.closes(gate, can_serve),
        false => can_serve,
    };
    for (reason, one) in behind.into_iter().filter(|_| closes) {
        one.withheld = Some(reason);
    }
    closes
}
