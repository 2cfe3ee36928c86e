//! Which endpoints each port of an import leads to, and how they are grouped for slices.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use super::merge::{Export, Member, Shape};
use super::objects::SliceEndpoint;
use crate::model::Version;
use crate::model::policy::Reason;
use crate::model::{Binding, ClusterId, Endpoint, IpFamily, Place, Port, Socket, ZoneMap};

/// Endpoints that can share a slice.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct EndpointGroup {
    pub cluster: ClusterId,
    pub family: IpFamily,
    /// With the endpoints' port numbers.
    pub ports: Vec<Port>,
    pub endpoints: BTreeMap<IpAddr, SliceEndpoint>,
    pub stale: bool,
    pub version: Version,
}

/// One endpoint at those ports of the import that are steered together.
#[derive(Clone)]
pub(crate) struct Route<'a> {
    pub export: &'a Export,
    pub member: &'a Member,
    /// With the endpoint's numbers, and shared with other routes. A headless import may have none.
    pub ports: Arc<[Port]>,
    /// Routes of one pool have the same port names and family, and compete for their traffic.
    pub pool: usize,
    /// Why it gets no traffic. `steer` decides that.
    pub withheld: Option<Reason>,
    /// False where hints would keep clients from the share that steering gives.
    pub is_hinted: bool,
}

/// A port's name, unless the service has no ports, and a family. Traffic is steered for each.
pub(crate) type PortAndFamily = (Option<Arc<str>>, IpFamily);

impl Route<'_> {
    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.member.target.endpoint
    }

    pub(crate) fn socket(&self) -> Socket {
        let port = self.ports.first().map_or(0, |port| port.port);
        (self.endpoint().address, port)
    }

    /// Whether it gets traffic.
    pub(crate) fn is_offered(&self) -> bool {
        self.endpoint().ready && self.withheld.is_none()
    }
}

pub(crate) fn with_family(ports: &[Port], family: IpFamily) -> impl Iterator<Item = PortAndFamily> {
    let names = ports.iter().map(|port| Some(port.name.clone()));
    let names = names.chain(ports.is_empty().then_some(None));
    names.map(move |name| (name, family))
}

/// Groups the endpoints by slice. One that is withheld becomes not ready.
pub(crate) fn groups(shape: &Shape, routes: &[Route], zones: &ZoneMap) -> Vec<EndpointGroup> {
    let prefers_own_zone = matches!(
        shape.routing.traffic_distribution.as_deref(),
        Some("PreferClose" | "PreferSameZone" | "PreferSameNode")
    );

    // Two exports have one cluster id if that id is taken, but only one of them is local.
    let mut ports_of: BTreeMap<_, (&Export, Vec<&[Port]>)> = BTreeMap::new();
    for route in routes {
        let (export, source) = (route.export, route.endpoint());
        let withheld = route.withheld.is_some();
        let endpoint = Endpoint {
            ready: source.ready && !withheld,
            serving: source.serving && !withheld,
            place: Place {
                hostname: source.place.hostname.clone(),
                // A remote node's name could match a local one's, and kube-proxy would take it for local.
                node: source.place.node.clone().filter(|_| export.local),
                zone: zones.local_name(source),
                zone_id: None,
                hint: None,
            }
            .interned(),
            ..source.clone()
        };
        let own_zone = endpoint.place.zone.clone().filter(|_| prefers_own_zone);
        let hint = zones
            .local_hint(source)
            .or(own_zone)
            .filter(|_| route.is_hinted);
        let withheld = route.withheld.filter(|_| source.ready);
        ports_of
            .entry((
                export.local,
                &export.cluster,
                SliceEndpoint {
                    endpoint,
                    hint,
                    withheld,
                    pods: route.member.recorded_pods(),
                },
            ))
            .or_insert((export, Vec::new()))
            .1
            .push(&route.ports);
    }

    let (mut groups, mut places) = (Vec::new(), BTreeMap::new());
    // Routes of one export and family share their lists of ports, so the groups for each combination
    // of lists are looked up once.
    let mut places_of_lists = BTreeMap::new();
    for ((.., entry), (export, lists)) in ports_of {
        let family = entry.endpoint.family();
        let place_of = |ports: Arc<[Port]>| {
            *places
                .entry((&export.cluster, family, ports.clone()))
                .or_insert_with(|| {
                    groups.push(EndpointGroup {
                        cluster: export.cluster.clone(),
                        family,
                        ports: ports.to_vec(),
                        endpoints: BTreeMap::new(),
                        stale: export.stale,
                        version: export.version.clone(),
                    });
                    groups.len() - 1
                })
        };
        let pointers = Vec::from_iter(lists.iter().map(|list| list.as_ptr()));
        let own: &Vec<usize> = places_of_lists.entry(pointers).or_insert_with(|| {
            with_unique_names(lists.concat())
                .into_iter()
                .map(place_of)
                .collect()
        });
        for place in own {
            // Of two copies of an address, the ready one sorts last and so stays.
            groups[*place]
                .endpoints
                .insert(entry.endpoint.address, entry.clone());
        }
    }
    groups.sort_by(|a, b| (&a.cluster, a.family, &a.ports).cmp(&(&b.cluster, b.family, &b.ports)));
    groups
}

/// Every route of the exports, with none withheld.
pub(crate) fn routes<'a>(shape: &Shape, exports: &'a [Export]) -> Vec<Route<'a>> {
    pooled_routes(shape, exports, |_| ())
}

/// Endpoints of one export and family that serve the same ports, of which no two have one name.
struct Cohort<'a> {
    export: &'a Export,
    family: IpFamily,
    members: Vec<&'a Member>,
    ports: Arc<[Port]>,
}

/// Like [`routes`]. Ports that have the same endpoints and the same `state` would be steered alike,
/// so they share a pool. An endpoint then has one route, however many ports it serves. The routes
/// come pool by pool.
pub(crate) fn pooled_routes<'a, S: Ord>(
    shape: &Shape,
    exports: &'a [Export],
    state: impl Fn(&PortAndFamily) -> S,
) -> Vec<Route<'a>> {
    let cohorts = exports.iter().flat_map(|export| cohorts(shape, export));
    let cohorts: Vec<_> = cohorts.collect();
    let mut served_by: BTreeMap<PortAndFamily, Vec<usize>> = BTreeMap::new();
    for (index, cohort) in cohorts.iter().enumerate() {
        for key in with_family(&cohort.ports, cohort.family) {
            served_by.entry(key).or_default().push(index);
        }
    }
    let mut pools: BTreeMap<_, BTreeSet<Arc<str>>> = BTreeMap::new();
    for (key, indices) in served_by {
        pools
            .entry((indices, state(&key)))
            .or_default()
            .extend(key.0);
    }
    let mut routes = Vec::new();
    for (pool, ((indices, _), names)) in pools.into_iter().enumerate() {
        for cohort in indices.into_iter().map(|index| &cohorts[index]) {
            let ports = cohort
                .ports
                .iter()
                .filter(|port| names.contains(&port.name));
            let ports: Arc<[Port]> = ports.cloned().collect();
            routes.extend(cohort.members.iter().map(|member| Route {
                export: cohort.export,
                member,
                ports: ports.clone(),
                pool,
                withheld: None,
                is_hinted: true,
            }));
        }
    }
    routes
}

fn cohorts<'a>(shape: &Shape, export: &'a Export) -> Vec<Cohort<'a>> {
    // Endpoints share their lists of bindings, so pointers are compared in place of every port.
    let mut alike = BTreeMap::new();
    for member in &export.members {
        let bindings = &member.target.bindings;
        let key = (member.target.endpoint.family(), bindings.as_ptr());
        alike
            .entry(key)
            .or_insert((bindings, Vec::new()))
            .1
            .push(member);
    }
    let mut cohorts = Vec::new();
    for ((family, _), (bindings, members)) in alike {
        let ports = bindings
            .iter()
            .filter_map(|binding| port_of(shape, export, binding));
        let ports: Vec<_> = ports.collect();
        let lacks_a_port = ports.len() < bindings.len().max(1);
        let mut sets = with_unique_names(ports);
        sets.retain(|set| !set.is_empty());
        // DNS gives out a headless service's addresses, ports or not.
        sets.extend((lacks_a_port && shape.is_headless()).then(Arc::default));
        cohorts.extend(sets.into_iter().map(|ports| Cohort {
            export,
            family,
            members: members.clone(),
            ports,
        }));
    }
    cohorts
}

/// The import's port that `binding` serves, with the endpoint's number.
fn port_of(shape: &Shape, export: &Export, binding: &Binding) -> Option<Port> {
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
}

/// A slice cannot have one port name twice, but an address can serve one name at two numbers.
fn with_unique_names(ports: Vec<Port>) -> Vec<Arc<[Port]>> {
    let mut sets: Vec<Vec<Port>> = vec![Vec::new()];
    for port in BTreeSet::from_iter(ports) {
        match sets
            .iter_mut()
            .find(|set| set.iter().all(|other| other.name != port.name))
        {
            Some(set) => set.push(port),
            None => sets.push(vec![port]),
        }
    }
    sets.into_iter().map(Into::into).collect()
}
