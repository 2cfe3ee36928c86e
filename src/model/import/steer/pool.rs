//! The rules, for the endpoints of one pool.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::history::{Gate, Gates, Health};
use crate::model::ClusterId;
use crate::model::policy::{Clusters, Preference, Reason, Weight};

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
    pub health: Health,
    pub weight: Weight,
    pub avoided: bool,
    pub tier: usize,
    pub obeys_prefer: bool,
    /// It is not withheld for being stale or drained.
    pub keeps_name: bool,
    /// It is never withheld.
    pub pinned: bool,
    pub withheld: Option<Reason>,
}

impl<'a> Candidate<'a> {
    /// A ready endpoint of which nothing is asked.
    pub(super) fn new(cluster: &'a ClusterId, address: IpAddr) -> Self {
        Self {
            cluster,
            address,
            ready: true,
            counts: true,
            health: Health::Live,
            weight: Weight::FULL,
            avoided: false,
            tier: 0,
            obeys_prefer: true,
            keeps_name: false,
            pinned: false,
            withheld: None,
        }
    }

    pub(super) fn is_offered(&self) -> bool {
        self.ready && self.withheld.is_none()
    }

    fn stale_or_drained(&self) -> Option<Reason> {
        match self.health {
            _ if self.keeps_name => None,
            Health::Live => None,
            Health::Drained => Some(Reason::Drained),
            Health::Stale => Some(Reason::Stale),
        }
    }

    pub(super) fn zero_or_avoided(&self) -> Option<Reason> {
        let zero = (self.weight == Weight::ZERO).then_some(Reason::ZeroWeight);
        zero.or(self.avoided.then_some(Reason::Avoided))
    }

    /// What users have asked for that would withhold it, if it is offered all the same.
    pub(super) fn ignored_requests(&self) -> impl Iterator<Item = Reason> {
        let drained = self
            .stale_or_drained()
            .filter(|why| *why == Reason::Drained);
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
    // 1. Stale and drained clusters, where the others hold enough of the ready endpoints.
    let ready = count(pool, |one| one.ready);
    let live = count(pool, |one| one.ready && one.health == Health::Live);
    let enough = live > 0 && live as f64 / ready as f64 >= viewpoint.failover_min_share;
    withhold(
        pool,
        gates,
        Gate::Failover,
        enough,
        Candidate::stale_or_drained,
    );

    // 2. Weight 0 and `avoid`, where a cluster that is no worse off has a ready endpoint.
    for health in [Health::Live, Health::Drained, Health::Stale] {
        let replaced = pool
            .iter()
            .any(|one| one.is_offered() && one.health <= health && one.zero_or_avoided().is_none());
        let reason = |one: &Candidate| one.zero_or_avoided().filter(|_| one.health == health);
        withhold(pool, gates, Gate::Zero(health), replaced, reason);
    }

    // 3. The tiers after the first that is healthy. Stale and drained endpoints make none healthy.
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

fn count(pool: &[Candidate], test: impl Fn(&Candidate) -> bool) -> usize {
    pool.iter().filter(|one| test(one)).count()
}

/// Withholds those that have a `reason`, if the rest `can_serve` and no fallback is still ending.
fn withhold<'a>(
    pool: &mut [Candidate<'a>],
    gates: &mut Gates,
    gate: Gate,
    can_serve: bool,
    reason: impl Fn(&Candidate<'a>) -> Option<Reason>,
) {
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
}
