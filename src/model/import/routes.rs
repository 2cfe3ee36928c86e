//! Which endpoints each port of an import leads to, and how they are grouped for slices.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use super::merge::{Export, Member, Shape};
use super::objects::SliceEndpoint;
use crate::api::ServiceType;
use crate::model::format::pages::Versions;
use crate::model::policy::Reason;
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
    /// Present if the endpoints came from pages.
    pub pages: Option<Versions>,
}

/// One endpoint at one port of the import.
pub(crate) struct Route<'a> {
    pub export: &'a Export,
    pub member: &'a Member,
    pub port: Option<Port>,
    /// Why it gets no traffic. `steer` decides that.
    pub withheld: Option<Reason>,
}

/// A port's name, unless the service has no ports, and a family. Traffic is steered for each.
pub(crate) type PortAndFamily = (Option<Arc<str>>, IpFamily);

impl Route<'_> {
    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.member.target.endpoint
    }

    pub(crate) fn port_and_family(&self) -> PortAndFamily {
        let name = self.port.as_ref().map(|port| port.name.clone());
        (name, self.endpoint().family())
    }

    /// Whether it gets traffic.
    pub(crate) fn is_offered(&self) -> bool {
        self.endpoint().ready && self.withheld.is_none()
    }
}

/// Groups the endpoints by slice. One that is withheld becomes not ready.
pub(crate) fn groups(shape: &Shape, routes: &[Route], zones: &ZoneMap) -> Vec<EndpointGroup> {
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

    // Two exports have one cluster id if that id is taken, but only one of them is local.
    let mut ports_of: BTreeMap<_, (&Export, BTreeSet<Port>)> = BTreeMap::new();
    for route in routes {
        let (export, source) = (route.export, route.endpoint());
        let withheld = route.withheld.is_some();
        let endpoint = Endpoint {
            ready: source.ready && !withheld,
            serving: source.serving && !withheld,
            // A remote node's name could match a local one's, and kube-proxy would take it for local.
            node: source.node.clone().filter(|_| export.local),
            zone: zones.local_name(source),
            zone_id: None,
            hint: None,
            ..source.clone()
        };
        let own_zone = endpoint.zone.clone().filter(|_| prefers_own_zone);
        let hint = zones.local_hint(source).or(own_zone);
        let withheld = route.withheld.filter(|_| source.ready);
        ports_of
            .entry((
                export.local,
                &export.cluster,
                SliceEndpoint {
                    endpoint,
                    hint,
                    withheld,
                },
            ))
            .or_insert((export, BTreeSet::new()))
            .1
            .extend(route.port.clone());
    }

    let mut groups: BTreeMap<(&ClusterId, IpFamily, Vec<Port>), EndpointGroup> = BTreeMap::new();
    for ((.., entry), (export, ports)) in ports_of {
        let family = entry.endpoint.family();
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
                    pages: export.pages.clone(),
                });
            // Of two copies of an address, the ready one sorts last and so stays.
            group
                .endpoints
                .insert(entry.endpoint.address, entry.clone());
        }
    }
    groups.into_values().collect()
}

/// Every route of the exports, with none withheld.
pub(crate) fn routes<'a>(shape: &'a Shape, exports: &'a [Export]) -> Vec<Route<'a>> {
    exports
        .iter()
        .flat_map(|export| routes_of(shape, export))
        .collect()
}

fn routes_of<'a>(shape: &'a Shape, export: &'a Export) -> impl Iterator<Item = Route<'a>> {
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
            export,
            member,
            port,
            withheld: None,
        })
    })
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
