//! A cluster of which Cloud Map has not been read keeps the endpoints that its slices hold. Whether
//! those get traffic is still decided.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::merge::{Export, Member, Shape, infer_spec};
use super::objects::ImportedSlice;
use super::plan::SliceWrite;
use super::routes::Route;
use crate::model::health::{Owner, Pods};
use crate::model::policy::{Reason, Weight};
use crate::model::spec::Spec;
use crate::model::{Binding, ClusterId, Port, Target};

/// What becomes of each endpoint that is ready in its own cluster.
pub(super) type Outcomes = BTreeMap<IpAddr, (Option<Reason>, Option<Pods>)>;

/// The slice's ready endpoints, with what the reasons for withholding them tell of their policy.
pub(super) fn export(shape: &Shape, slice: &ImportedSlice, owner: Arc<Owner>) -> Export {
    let binding = |port: &Port| {
        let known = shape.ports.iter().find(|known| known.name == port.name)?;
        Some(Binding {
            name: known.name.clone(),
            protocol: known.protocol,
            service_port: known.port,
            target_port: "".into(),
            endpoint_port: port.port,
        })
    };
    let bindings: Arc<[Binding]> = slice.content.ports.iter().filter_map(binding).collect();
    let entries = slice.content.endpoints.iter();
    let ready = entries.filter(|entry| entry.endpoint.ready || entry.withheld.is_some());
    let members = ready.map(|entry| {
        let (mut endpoint, bindings) = (entry.endpoint.clone(), bindings.clone());
        (endpoint.ready, endpoint.serving) = (true, true);
        Member {
            drained: entry.withheld == Some(Reason::Drained),
            cluster_weight: match entry.withheld {
                Some(Reason::ZeroWeight) => Weight::ZERO,
                _ => Weight::FULL,
            },
            held: Some(entry.withheld),
            ..Member::new(Target { endpoint, bindings }, owner.clone())
        }
    });
    Export {
        cluster: owner.source.cluster.clone(),
        spec: Arc::new(Spec {
            ports: shape.ports.clone(),
            ..infer_spec(0, shape.service_type, &[])
        }),
        described: false,
        members: members.collect(),
        local: false,
        stale: owner.heartbeat.is_stale(),
        lost: owner.heartbeat.is_stale(),
        version: slice.version.clone(),
    }
}

/// A slice has one state for all its ports, so an endpoint serves if any of them needs it.
pub(super) fn outcomes<'a>(routes: impl Iterator<Item = &'a Route<'a>>) -> Outcomes {
    let mut outcomes = Outcomes::new();
    for route in routes {
        let outcome = (route.withheld, route.member.recorded_pods());
        let first = outcomes.entry(route.endpoint().address).or_insert(outcome);
        *first = outcome.min(*first);
    }
    outcomes
}

/// The same for the cluster's own Service, which follows no policy, and which checks alone must not empty.
pub(super) fn unfit(routes: &[Route], cluster: &ClusterId) -> Outcomes {
    let mut outcomes = outcomes(routes.iter().filter(|one| one.export.cluster == *cluster));
    for (withheld, _) in outcomes.values_mut() {
        withheld.take_if(|why| why.is_policy() || *why == Reason::Unreachable);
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
        if let Some((withheld, pods)) = outcomes.get(&entry.endpoint.address).filter(|_| is_ready) {
            if withheld.is_some() != entry.withheld.is_some() {
                (entry.endpoint.ready, entry.endpoint.serving) =
                    (withheld.is_none(), withheld.is_none());
            }
            (entry.withheld, entry.pods) = (*withheld, *pods);
        }
    }
    (content != slice.content).then(|| SliceWrite {
        name: slice.name.clone(),
        old: Some(slice.clone()),
        content,
        version: slice.version.clone(),
    })
}
