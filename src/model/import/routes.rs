//! Which endpoints each port of an import leads to, and which of them get traffic.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use super::merge::{Export, Member, Shape};
use super::objects::{ImportedSlice, SliceEndpoint};
use crate::api::ServiceType;
use crate::model::{ClusterId, Endpoint, IpFamily, Port, ZoneMap};

/// Endpoints that can share a slice.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct EndpointGroup {
    pub cluster: ClusterId,
    pub family: IpFamily,
    /// With the endpoints' port numbers.
    pub ports: Vec<Port>,
    pub endpoints: BTreeMap<IpAddr, SliceEndpoint>,
    pub stale: bool,
    pub stamp: u64,
}

pub(crate) struct Policy<'a> {
    pub failover_min_share: f64,
    pub zones: &'a ZoneMap,
}

/// One endpoint at one port of the import.
struct Route<'a> {
    /// An index into the exports.
    export: usize,
    member: &'a Member,
    port: Option<Port>,
}

/// A port's name, unless the service has no ports, and a family. Failover is decided for each.
type PortAndFamily = (Option<Arc<str>>, IpFamily);

impl Route<'_> {
    fn port_and_family(&self) -> PortAndFamily {
        (
            self.port.as_ref().map(|port| port.name.clone()),
            self.member.target.endpoint.family(),
        )
    }
}

/// Groups the endpoints of `exports` by slice. Those of a stale or drained cluster become not ready
/// where other clusters can take their traffic.
///
/// `kept` are slices that stay as they are. Their ready endpoints count too.
pub(crate) fn groups(
    shape: &Shape,
    exports: &[Export],
    kept: &[&ImportedSlice],
    policy: &Policy,
) -> Vec<EndpointGroup> {
    let routes: Vec<Route> = exports
        .iter()
        .enumerate()
        .flat_map(|(index, export)| routes(shape, index, export))
        .collect();
    let failing_over = can_fail_over(&routes, kept, policy.failover_min_share);
    let prefers_own_zone =
        shape
            .routing
            .traffic_distribution
            .as_deref()
            .is_some_and(|preference| {
                matches!(
                    preference,
                    "PreferClose" | "PreferSameZone" | "PreferSameNode"
                )
            });

    let mut ports_of: BTreeMap<(usize, SliceEndpoint), BTreeSet<Port>> = BTreeMap::new();
    for route in &routes {
        let source = &route.member.target.endpoint;
        let keeps_name = route.member.keeps_name && shape.service_type == ServiceType::Headless;
        let withheld = route.member.stale_or_drained
            && !keeps_name
            && failing_over.contains(&route.port_and_family());
        let endpoint = Endpoint {
            ready: source.ready && !withheld,
            serving: source.serving && !withheld,
            // A remote node's name could match a local one's, and kube-proxy would take it for local.
            node: source.node.clone().filter(|_| exports[route.export].local),
            zone: policy.zones.local_name(source),
            zone_id: None,
            hint: None,
            ..source.clone()
        };
        let own_zone = endpoint.zone.clone().filter(|_| prefers_own_zone);
        let hint = policy.zones.local_hint(source).or(own_zone);
        ports_of
            .entry((route.export, SliceEndpoint { endpoint, hint }))
            .or_default()
            .extend(route.port.clone());
    }

    let mut groups: BTreeMap<(&ClusterId, IpFamily, Vec<Port>), EndpointGroup> = BTreeMap::new();
    for ((index, entry), ports) in ports_of {
        let (export, family) = (&exports[index], entry.endpoint.family());
        for ports in with_unique_names(ports) {
            let group = groups
                .entry((&export.cluster, family, ports.clone()))
                .or_insert_with(|| EndpointGroup {
                    cluster: export.cluster.clone(),
                    family,
                    ports,
                    endpoints: BTreeMap::new(),
                    stale: export.stale,
                    stamp: export.stamp,
                });
            // Of two copies of an address, the ready one sorts last and so stays.
            group
                .endpoints
                .insert(entry.endpoint.address, entry.clone());
        }
    }
    groups.into_values().collect()
}

fn routes<'a>(
    shape: &'a Shape,
    index: usize,
    export: &'a Export,
) -> impl Iterator<Item = Route<'a>> {
    export.members.iter().filter_map(move |member| {
        let port = member.target.binding.as_ref().and_then(|binding| {
            // While a port is renamed or renumbered, some instances still have the old one.
            let own = &export.spec.ports;
            let number = (binding.protocol, binding.service_port);
            let offered = own
                .iter()
                .find(|port| port.name == binding.name && port.protocol == binding.protocol)
                .map_or(number, Port::number);
            // The name may be another cluster's: what a client connects to is the number.
            let merged = shape.ports.iter().find(|port| port.number() == offered)?;
            Some(Port {
                port: binding.endpoint_port,
                ..merged.clone()
            })
        });
        (port.is_some() || shape.service_type == ServiceType::Headless).then_some(Route {
            export: index,
            member,
            port,
        })
    })
}

/// The ports and families where live clusters hold enough of the ready endpoints to do without the rest.
fn can_fail_over(
    routes: &[Route],
    kept: &[&ImportedSlice],
    min_share: f64,
) -> BTreeSet<PortAndFamily> {
    let mut counts: BTreeMap<_, (usize, usize)> = BTreeMap::new();
    let mut count = |key, live: bool, ready: usize| {
        let (live_count, all) = counts.entry(key).or_default();
        *live_count += if live { ready } else { 0 };
        *all += ready;
    };
    for route in routes
        .iter()
        .filter(|route| route.member.target.endpoint.ready)
    {
        count(route.port_and_family(), !route.member.stale_or_drained, 1);
    }
    for slice in kept {
        let ready = slice
            .content
            .endpoints
            .iter()
            .filter(|entry| entry.endpoint.ready)
            .count();
        for port in &slice.content.ports {
            count(
                (Some(port.name.clone()), slice.content.family),
                !slice.content.stale,
                ready,
            );
        }
    }
    let enough = |(live, all): (usize, usize)| live > 0 && live as f64 / all as f64 >= min_share;
    counts
        .into_iter()
        .filter(|(_, counts)| enough(*counts))
        .map(|(key, _)| key)
        .collect()
}

/// A slice cannot have one port name twice, but an address can serve one name at two numbers.
fn with_unique_names(ports: BTreeSet<Port>) -> Vec<Vec<Port>> {
    let mut sets: Vec<Vec<Port>> = vec![Vec::new()];
    for port in ports {
        match sets
            .iter_mut()
            .find(|set| set.iter().all(|other| other.name != port.name))
        {
            Some(set) => set.push(port),
            None => sets.push(vec![port]),
        }
    }
    sets
}
