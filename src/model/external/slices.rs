//! Turns servers into EndpointSlices: one for each family and set of ports, since a slice holds as
//! many endpoints as a Cloud Map service holds instances.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::{ExternalService, Problem, Server, TargetPort};
use crate::model::names::short_hash;
use crate::model::{Endpoint, IpFamily, Port, printable};

/// The fields of a slice that we decide.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SliceContent {
    /// The UID of the Service.
    pub owner: Arc<str>,
    pub family: IpFamily,
    pub headless: bool,
    pub ports: Vec<Port>,
    pub endpoints: Vec<Endpoint>,
    /// Each endpoint is hinted for its zone.
    pub hinted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ExternalSlice {
    pub name: Arc<str>,
    pub uid: Arc<str>,
    pub content: SliceContent,
}

/// The slices by name, and one example of each kind of thing that was left out.
pub(crate) fn slices(
    name: &str,
    service: &ExternalService,
    servers: &[Server],
) -> (BTreeMap<String, SliceContent>, Vec<Problem>) {
    let mut groups: BTreeMap<_, BTreeMap<IpAddr, Endpoint>> = BTreeMap::new();
    let mut problems = BTreeMap::new();
    for server in servers {
        let ports = ports(service, server);
        let addresses = server.addresses.iter().copied();
        let addresses: Vec<_> = addresses
            .filter(|address| service.families.contains(&IpFamily::of(*address)))
            .collect();
        let flaw = match &server.host_name {
            Some(_) if server.addresses.is_empty() => Some(Flaw::OnlyHostName),
            None if server.addresses.is_empty() => Some(Flaw::NoAddress),
            _ if addresses.is_empty() => Some(Flaw::OtherFamily),
            _ => (ports.len() < service.ports.len()).then_some(Flaw::NamedPort),
        };
        if let Some(flaw) = flaw {
            problems.entry(flaw).or_insert_with(|| flaw.of(server));
        }
        if ports.is_empty() && !service.headless {
            continue;
        }
        for address in addresses {
            let group = groups.entry((IpFamily::of(address), ports.clone()));
            let held = group.or_default().entry(address);
            let held = held.or_insert_with(|| endpoint(address, server));
            // A new task can have the address of one that is still registered.
            if server.ready && !held.ready {
                *held = endpoint(address, server);
            }
        }
    }
    let slices = groups.into_iter().map(|((family, ports), endpoints)| {
        let endpoints: Vec<_> = endpoints.into_values().collect();
        let content = SliceContent {
            owner: service.uid.clone(),
            family,
            headless: service.headless,
            ports,
            hinted: service.wants_hints && endpoints.iter().any(|one| one.place.zone.is_some()),
            endpoints,
        };
        (slice_name(name, &content), content)
    });
    (slices.collect(), problems.into_values().collect())
}

/// An instance has one port. It stands for the Service port that has it as its target, or else the first.
fn ports(service: &ExternalService, server: &Server) -> Vec<Port> {
    let own = server.port.map(TargetPort::Number);
    let mut targets = service.ports.iter().map(|(_, target)| Some(*target));
    let mut replacement = own.filter(|_| !targets.any(|target| target == own));
    let port = |(port, target): &(Port, TargetPort)| match replacement.take().unwrap_or(*target) {
        TargetPort::Number(number) => Some(Port {
            port: number,
            ..port.clone()
        }),
        TargetPort::Named => None,
    };
    service.ports.iter().filter_map(port).collect()
}

fn endpoint(address: IpAddr, server: &Server) -> Endpoint {
    let mut endpoint = Endpoint::new(address, server.ready);
    endpoint.change_place(|place| place.zone = server.zone.clone());
    endpoint
}

fn slice_name(service: &str, content: &SliceContent) -> String {
    let hash = short_hash([content.family.as_str(), &Port::list(&content.ports)]);
    format!("{service}-{hash}")
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Flaw {
    OnlyHostName,
    NoAddress,
    OtherFamily,
    NamedPort,
}

impl Flaw {
    fn of(self, server: &Server) -> Problem {
        let rest = match self {
            Self::OnlyHostName => format!(
                "has only the host name \"{}\", and was left out. Use an ExternalName Service for it",
                printable(server.host_name.as_deref().unwrap_or_default())
            ),
            Self::NoAddress => {
                "has no address that may get traffic, and was left out. Register it with a \
                unicast AWS_INSTANCE_IPV4 or AWS_INSTANCE_IPV6"
                    .into()
            }
            Self::OtherFamily => {
                "has no address of the Service's IP families, and was left out. Add its \
                family to spec.ipFamilies"
                    .into()
            }
            Self::NamedPort => {
                "cannot serve a port whose targetPort is a name. Write the number".into()
            }
        };
        let message = format!("The instance \"{}\" {rest}", printable(&server.id));
        Problem::new(Problem::SKIPPED, message)
    }
}

#[cfg(test)]
mod tests {
    use super::super::reads::tests::server;
    use super::super::source::tests::service;
    use super::*;
    use TargetPort::{Named, Number};

    const ADDRESS: (&str, &str) = ("AWS_INSTANCE_IPV4", "10.0.0.1");

    #[test]
    fn the_port_is_the_instances_or_else_the_target_port() {
        let two = [("http", Number(8080)), ("admin", Number(9090))];
        for (targets, own, expected) in [
            (&two[..1], "3000", "http:3000"),
            (&two[..1], "", "http:8080"),
            (&two[..1], "70000", "http:8080"),
            (&two[..], "3000", "http:3000 admin:9090"),
            (&two[..], "9090", "http:8080 admin:9090"),
            (&[("http", Named)][..], "3000", "http:3000"),
            (&[("http", Named)][..], "", ""),
        ] {
            let server = server(&[ADDRESS, ("AWS_INSTANCE_PORT", own)]).unwrap();
            let (slices, problems) = slices("web", &service(targets), &[server]);
            let ports = slices.values().flat_map(|slice| &slice.ports);
            let ports: Vec<_> = ports.map(|p| format!("{}:{}", p.name, p.port)).collect();
            assert_eq!(ports.join(" "), expected);
            assert_eq!(problems.is_empty(), !expected.is_empty(), "{problems:?}");
        }
    }

    #[test]
    fn what_cannot_be_an_endpoint_is_left_out_and_named() {
        for (attribute, words) in [
            (("AWS_INSTANCE_CNAME", "db.example.com"), "ExternalName"),
            (("AWS_INSTANCE_IPV4", "127.0.0.1"), "unicast"),
            (("AWS_INSTANCE_IPV4", "ten"), "unicast"),
            (("AWS_INSTANCE_IPV6", "fd00::1"), "ipFamilies"),
        ] {
            let servers = [server(&[attribute]).unwrap()];
            let (slices, problems) = slices("web", &service(&[("http", Number(80))]), &servers);
            assert!(slices.is_empty(), "{slices:?}");
            assert!(problems[0].message.contains(words), "{problems:?}");
        }
    }

    #[test]
    fn an_address_comes_once_in_each_family_and_is_ready_if_any_instance_is() {
        let zone = ("AvailabilityZone", "us-east-1a");
        let new = server(&[ADDRESS, ("AWS_INSTANCE_IPV6", "fd00::1"), zone]).unwrap();
        let old = Server {
            ready: false,
            ..server(&[ADDRESS]).unwrap()
        };
        let service = ExternalService {
            families: vec![IpFamily::V4, IpFamily::V6],
            wants_hints: true,
            ..service(&[("http", Number(80))])
        };
        let (slices, _) = slices("web", &service, &[old.clone(), new, old]);
        assert_eq!(slices.len(), 2);
        for slice in slices.values() {
            assert!(slice.hinted && slice.endpoints.len() == 1, "{slice:?}");
            assert!(slice.endpoints[0].ready);
            assert_eq!(slice.endpoints[0].place.zone.as_deref(), Some(zone.1));
        }
    }
}
