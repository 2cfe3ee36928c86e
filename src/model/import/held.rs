//! A cluster of which Cloud Map has not been read keeps the endpoints that its slices hold. Whether
//! those get traffic is still decided.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::merge::{Export, Member, Shape};
use super::objects::ImportedSlice;
use super::plan::SliceWrite;
use super::routes::Route;
use super::steer::ExportPolicy;
use crate::model::health::{Owner, Pods};
use crate::model::policy::{Reason, Weight};
use crate::model::spec::Spec;
use crate::model::{Binding, ClusterId, Port, Target};

/// What becomes of an endpoint. The least of several serves best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Outcome {
    pub withheld: Option<Reason>,
    pods: Option<Pods>,
    is_hinted: bool,
}

pub(super) type Outcomes = BTreeMap<IpAddr, Outcome>;

/// The export of a cluster, as far as the import records it. It has no members.
pub(super) fn export(
    shape: &Shape,
    owner: &Owner,
    policy: ExportPolicy,
    has_fallen: bool,
) -> Export {
    let (created, prefer) = policy.prefer.unzip();
    let mut spec = Spec::new(shape.service_type, created.unwrap_or(0));
    (spec.ports, spec.mostly_unready) = (shape.ports.clone(), has_fallen);
    (spec.drained, spec.traffic.weight) = (policy.drained, policy.weight);
    spec.traffic.prefer = prefer;
    Export {
        cluster: owner.source.cluster.clone(),
        spec: Arc::new(spec),
        described: false,
        members: Vec::new(),
        local: owner.is_local,
        stale: owner.heartbeat.is_stale(),
        lost: owner.heartbeat.is_stale(),
        version: Default::default(),
    }
}

/// The part of that export which one slice holds. `may_be_peers` if their names may have to stay.
pub(super) fn part(
    (export, owner): (&Export, &Arc<Owner>),
    slice: &ImportedSlice,
    may_be_peers: bool,
) -> Export {
    let spec = &export.spec;
    let binding = |port: &Port| {
        let known = spec.ports.iter().find(|known| known.name == port.name)?;
        Some(Binding {
            name: known.name.clone(),
            protocol: known.protocol,
            service_port: known.port,
            target_port: "".into(),
            endpoint_port: port.port,
        })
    };
    let bindings: Arc<[Binding]> = slice.content.ports.iter().filter_map(binding).collect();
    let members = slice.content.endpoints.iter().map(|entry| {
        let (mut endpoint, bindings) = (entry.endpoint.clone(), bindings.clone());
        endpoint.ready |= entry.withheld.is_some();
        Member {
            drained: spec.drained || entry.withheld == Some(Reason::Drained),
            cluster_weight: match entry.withheld {
                Some(Reason::ZeroWeight) => Weight::ZERO,
                _ => Weight::FULL,
            },
            keeps_name: may_be_peers && entry.withheld.is_none(),
            held: Some(entry.withheld),
            ..Member::new(Target { endpoint, bindings }, owner.clone())
        }
    });
    Export {
        members: members.collect(),
        version: slice.version.clone(),
        ..export.clone()
    }
}

/// A slice has one state for all its ports, so an endpoint serves if any of them needs it.
pub(super) fn outcomes<'a>(routes: impl Iterator<Item = &'a Route<'a>>) -> Outcomes {
    let mut outcomes = Outcomes::new();
    for route in routes {
        let outcome = Outcome {
            withheld: route.withheld,
            pods: route.member.recorded_pods(),
            is_hinted: route.is_hinted,
        };
        let first = outcomes.entry(route.endpoint().address).or_insert(outcome);
        *first = outcome.min(*first);
    }
    outcomes
}

/// The same for the cluster's own Service, which follows no policy, and which checks alone must not empty.
pub(super) fn unfit(routes: &[Route], cluster: &ClusterId) -> Outcomes {
    let mut outcomes = outcomes(routes.iter().filter(|one| one.export.cluster == *cluster));
    for outcome in outcomes.values_mut() {
        outcome.is_hinted = true;
        (outcome.withheld).take_if(|why| why.is_policy() || *why == Reason::Unreachable);
    }
    outcomes
}

/// `None` if the slice says so already.
pub(super) fn restate(
    slice: &Arc<ImportedSlice>,
    outcomes: &Outcomes,
    stale: bool,
) -> Option<SliceWrite> {
    let mut content = slice.content.clone();
    content.stale = stale;
    for entry in &mut content.endpoints {
        let is_ready = entry.endpoint.ready || entry.withheld.is_some();
        let outcome = outcomes.get(&entry.endpoint.address).filter(|_| is_ready);
        if let Some(outcome) = outcome {
            entry.hint.take_if(|_| !outcome.is_hinted);
            let serves = outcome.withheld.is_none();
            if serves != entry.withheld.is_none() {
                (entry.endpoint.ready, entry.endpoint.serving) = (serves, serves);
            }
            (entry.withheld, entry.pods) = (outcome.withheld, outcome.pods);
        }
    }
    (content != slice.content).then(|| SliceWrite {
        name: slice.name.clone(),
        old: Some(slice.clone()),
        content,
        version: slice.version.clone(),
    })
}
