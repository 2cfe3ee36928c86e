//! What one decision hands to the next, so that a flapping pod does not make traffic flap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use crate::model::import::merge::Export;
use crate::model::import::routes::PortAndFamily;
use crate::model::policy::{Clusters, Preference, RETURN_AFTER, Weight};
use crate::model::{ClusterId, Socket, Target};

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
    /// Before the endpoints beyond the lower weights' shares.
    Weight(Weight),
}

impl Gate {
    /// In the import's annotation. The gates that have none start anew with each leader.
    fn word(self) -> Option<String> {
        match self {
            Self::Tier(tier) => Some(format!("tier={tier}")),
            Self::Weight(weight) => Some(format!("weight={weight}")),
            Self::Failover(_) | Self::Zero(_) => None,
        }
    }

    fn parse(word: &str) -> Option<Self> {
        match word.split_once('=')? {
            ("tier", tier) => tier.parse().ok().map(Self::Tier),
            ("weight", weight) => weight.parse().ok().map(Self::Weight),
            _ => None,
        }
    }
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
    /// The local endpoints that have been ready, where a preference or a weight needs them.
    been_ready: BTreeSet<Socket>,
    /// The clusters that traffic has fallen back from, and that are mostly unready still. They stay
    /// unhealthy under any policy.
    fallen: BTreeSet<ClusterId>,
    /// In place of `fallbacks`: the gates that the import records as open.
    inherited: BTreeSet<Gate>,
}

impl History {
    /// From what [`Self::record`] gave.
    pub(crate) fn inherit(record: Option<&str>) -> Self {
        let words = record.unwrap_or_default().split(' ');
        Self {
            inherited: words.clone().filter_map(Gate::parse).collect(),
            fallen: (words.filter_map(|word| word.strip_prefix("cluster=")?.parse().ok()))
                .collect(),
            ..Self::default()
        }
    }

    /// What must outlast a restart, if anything.
    pub(crate) fn record(&self) -> Option<String> {
        let gates = self.fallbacks.keys().map(|(_, gate)| gate);
        let gates = gates.chain(&self.inherited).filter_map(|gate| gate.word());
        let clusters = self.fallen.iter().map(|id| format!("cluster={id}"));
        let words = BTreeSet::from_iter(gates.chain(clusters));
        (!words.is_empty()).then(|| Vec::from_iter(words).join(" "))
    }

    pub(crate) fn has_fallen(&self, cluster: &ClusterId) -> bool {
        self.fallen.contains(cluster)
    }

    /// Whether it makes no difference to the next decision.
    pub(crate) fn is_empty(&self) -> bool {
        self.fallbacks.is_empty() && self.been_ready.is_empty() && self.fallen.is_empty()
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

    pub(super) fn was_ready(&self, target: &Target) -> bool {
        target
            .sockets()
            .any(|socket| self.been_ready.contains(&socket))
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
        let is_weighted = exports.iter().any(|export| !asked_of(export).2.is_full());
        let local = exports
            .iter()
            .filter(|export| export.local && (prefer.tiers() > 0 || is_weighted));
        let been_ready = local
            .flat_map(|export| &export.members)
            .filter(|member| member.has_been_ready || last.was_ready(&member.target))
            .flat_map(|member| member.target.sockets());
        let fallen = exports
            .iter()
            .filter(|one| one.spec.mostly_unready && last.fallen.contains(&one.cluster));
        let next = History {
            asked: Asked {
                exports: exports.iter().map(asked_of).collect(),
                avoid: avoid.clone(),
                prefer: prefer.clone(),
            },
            fallbacks: BTreeMap::new(),
            stale,
            been_ready: been_ready.collect(),
            fallen: fallen.map(|one| one.cluster.clone()).collect(),
            inherited: BTreeSet::new(),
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

    /// Whether traffic has fallen back through the gate of a tier or a weight.
    pub(super) fn is_open(&self, gate: Gate) -> bool {
        let has_fallen_back =
            |key: &PortAndFamily| self.last.fallbacks.contains_key(&(key.clone(), gate));
        matches!(gate, Gate::Tier(_) | Gate::Weight(_))
            && (self.last.inherited.contains(&gate) || self.pool.iter().any(has_fallen_back))
    }

    pub(super) fn has_fallen(&self, cluster: &ClusterId) -> bool {
        self.last.has_fallen(cluster)
    }

    pub(super) fn add_fallen(&mut self, cluster: &ClusterId) {
        self.next.fallen.insert(cluster.clone());
    }

    /// Whether the gate is closed now. It opens at once, and closes after [`RETURN_AFTER`].
    pub(super) fn closes(&mut self, gate: Gate, can_serve: bool) -> bool {
        let (last, next, now) = (self.last, &mut self.next, self.now);
        let keys = self.pool.iter().map(|key| (key.clone(), gate));
        let fallback = keys.clone().find_map(|key| last.fallbacks.get(&key));
        let starts_anew =
            last.asked != next.asked || self.has_new_verdict && matches!(gate, Gate::Failover(_));
        let inherited = last.inherited.contains(&gate).then_some(&None);
        let healthy_since = match fallback.filter(|_| !starts_anew).or(inherited) {
            _ if !can_serve => None,
            None => return true,
            Some(Some(since)) if now >= *since + RETURN_AFTER => return true,
            Some(since) => Some(since.unwrap_or(now)),
        };
        next.fallbacks.extend(keys.map(|key| (key, healthy_since)));
        false
    }
}
