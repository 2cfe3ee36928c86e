//! Endpoints and their ports.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::intern::{Interner, intern};
use super::names::{is_dns_label, is_label_value, is_qualified_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    pub fn parse(text: &str) -> Option<Self> {
        [Self::Tcp, Self::Udp, Self::Sctp]
            .into_iter()
            .find(|known| known.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Sctp => "SCTP",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum IpFamily {
    #[serde(rename = "IPv4")]
    V4,
    #[serde(rename = "IPv6")]
    V6,
}

impl IpFamily {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() {
            Self::V4
        } else {
            Self::V6
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        [Self::V4, Self::V6]
            .into_iter()
            .find(|known| known.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::V4 => "IPv4",
            Self::V6 => "IPv6",
        }
    }
}

/// A port of a Service, an import or a slice. An unnamed one has the empty name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    pub name: Arc<str>,
    pub protocol: Protocol,
    pub port: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub app_protocol: Option<Arc<str>>,
}

impl Port {
    /// From the fields that Services, slices and ServiceImports have in common.
    pub fn from_fields(
        name: Option<&str>,
        protocol: Option<&str>,
        port: i32,
        app_protocol: Option<&str>,
    ) -> Option<Self> {
        Some(Self {
            name: intern(name.unwrap_or_default()),
            protocol: protocol.map_or(Some(Protocol::Tcp), Protocol::parse)?,
            port: u16::try_from(port).ok().filter(|port| *port != 0)?,
            app_protocol: app_protocol.map(Into::into),
        })
    }

    pub fn is_valid(&self) -> bool {
        (self.name.is_empty() || is_dns_label(&self.name))
            && self.port != 0
            && self.app_protocol.as_deref().is_none_or(is_qualified_name)
    }

    /// The text that a slice's name is a hash of. It must never change.
    pub(crate) fn list(ports: &[Self]) -> String {
        let text = |port: &Self| format!("{}/{}/{}", port.name, port.protocol.as_str(), port.port);
        Vec::from_iter(ports.iter().map(text)).join(",")
    }

    pub fn number(&self) -> (Protocol, u16) {
        (self.protocol, self.port)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    pub address: IpAddr,
    pub ready: bool,
    pub serving: bool,
    pub terminating: bool,
    pub place: Arc<Place>,
}

/// Where an endpoint runs, and under what name. Most endpoints share theirs with many others.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub hostname: Option<Arc<str>>,
    pub node: Option<Arc<str>>,
    pub zone: Option<Arc<str>>,
    pub zone_id: Option<Arc<str>>,
    /// Absent where it follows from `trafficDistribution`.
    pub hint: Option<Arc<ZoneHint>>,
}

impl Place {
    pub(crate) fn interned(self) -> Arc<Self> {
        static PLACES: Interner<Place> = Interner::new();
        PLACES.get(self)
    }
}

/// The zone whose clients an endpoint is meant for, which need not be its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ZoneHint {
    pub name: Arc<str>,
    pub id: Option<Arc<str>>,
}

impl ZoneHint {
    /// What an instance has room for, beside the largest spec.
    const MAX_LENGTH: usize = 80;

    /// `None` if it cannot be stored or imported.
    pub fn new(name: &str, id: Option<&str>) -> Option<Arc<Self>> {
        let parts = || std::iter::once(name).chain(id);
        let valid = parts().all(|part| !part.is_empty() && is_label_value(part))
            && parts().map(str::len).sum::<usize>() <= Self::MAX_LENGTH;
        valid.then(|| {
            Arc::new(Self {
                name: name.into(),
                id: id.map(Into::into),
            })
        })
    }
}

impl Endpoint {
    /// One of which nothing else is known.
    pub fn new(address: IpAddr, ready: bool) -> Self {
        Self {
            address,
            ready,
            serving: ready,
            terminating: false,
            place: Place::default().interned(),
        }
    }

    pub(crate) fn change_place(&mut self, change: impl FnOnce(&mut Place)) {
        let mut place = Place::clone(&self.place);
        change(&mut place);
        if place != *self.place {
            self.place = place.interned();
        }
    }

    pub fn family(&self) -> IpFamily {
        IpFamily::of(self.address)
    }

    /// Whether another cluster may send traffic there. Anything else would reach the sender's own
    /// node, or its metadata service.
    pub fn is_routable(address: IpAddr) -> bool {
        let special = match address {
            IpAddr::V4(v4) => v4.is_link_local() || v4.is_broadcast(),
            IpAddr::V6(v6) => v6.is_unicast_link_local() || v6.to_ipv4_mapped().is_some(),
        };
        !(special || address.is_loopback() || address.is_unspecified() || address.is_multicast())
    }
}

/// A Service port, and the port at which one endpoint serves it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Binding {
    pub name: Arc<str>,
    pub protocol: Protocol,
    pub service_port: u16,
    /// As the Service writes it: a number or a name.
    pub target_port: Arc<str>,
    pub endpoint_port: u16,
}

/// An endpoint with all its ports. An address has several if its state differs between ports.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub endpoint: Endpoint,
    /// Sorted, and shared among the endpoints that have the same. Empty if it serves no port.
    pub bindings: Arc<[Binding]>,
}

/// What kube-proxy chooses among: an address at one number of a port. Pods on the host's network can
/// share an address.
pub(crate) type Socket = (IpAddr, u16);

impl Target {
    /// One for each pod that it stands for, by the numbers of its first port.
    pub(crate) fn sockets(&self) -> impl Iterator<Item = Socket> {
        let first = self.bindings.chunk_by(|a, b| a.name == b.name).next();
        let ports = first.into_iter().flatten().map(|one| one.endpoint_port);
        let ports = ports.chain(first.is_none().then_some(0));
        ports.map(|port| (self.endpoint.address, port))
    }

    /// One target for each distinct endpoint, sorted, with one copy of each set of bindings.
    pub(crate) fn group(targets: impl IntoIterator<Item = impl Into<Self>>) -> Vec<Self> {
        let mut targets: Vec<Self> = targets.into_iter().map(Into::into).collect();
        targets.sort_by(|a, b| a.endpoint.cmp(&b.endpoint));
        let mut shared = BTreeMap::new();
        let mut share =
            |bindings: Arc<[Binding]>| shared.entry(bindings.clone()).or_insert(bindings).clone();
        // A list that many targets point to is compared with the others only once.
        let mut by_pointer = BTreeMap::new();
        let mut grouped = Vec::new();
        for copies in targets.chunk_by(|a, b| a.endpoint == b.endpoint) {
            let bindings = if let [Self { bindings, .. }] = copies {
                let known = by_pointer.entry(bindings.as_ptr());
                known.or_insert_with(|| share(bindings.clone())).clone()
            } else {
                let all = copies.iter().flat_map(|copy| copy.bindings.iter());
                share(BTreeSet::from_iter(all).into_iter().cloned().collect())
            };
            let endpoint = copies[0].endpoint.clone();
            grouped.push(Self { endpoint, bindings });
        }
        grouped.shrink_to_fit();
        grouped
    }

    /// One for each port, or a single one without a port.
    pub(crate) fn by_port(&self) -> impl Iterator<Item = PortTarget> {
        let portless = self.bindings.is_empty().then_some(None);
        let bindings = self.bindings.iter().cloned().map(Some).chain(portless);
        bindings.map(|binding| PortTarget {
            endpoint: self.endpoint.clone(),
            binding,
        })
    }
}

/// What one instance holds: an endpoint at one of its ports, or at none if it serves none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortTarget {
    pub endpoint: Endpoint,
    pub binding: Option<Binding>,
}

impl From<PortTarget> for Target {
    fn from(PortTarget { endpoint, binding }: PortTarget) -> Self {
        let bindings = binding.into_iter().collect();
        Self { endpoint, bindings }
    }
}

/// Identifies a [`PortTarget`]: its address, and its port's name and number. `None` stands for an
/// export that has no target.
pub(crate) type EndpointKey = Option<(IpAddr, Option<(Arc<str>, u16)>)>;

impl PortTarget {
    pub fn key(&self) -> EndpointKey {
        let port = self
            .binding
            .as_ref()
            .map(|binding| (binding.name.clone(), binding.endpoint_port));
        Some((self.endpoint.address, port))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{binding, endpoint, port};

    #[test]
    fn grouping_holds_each_endpoint_and_each_set_of_bindings_once() {
        let at = |address, ready, name| PortTarget {
            endpoint: endpoint(address, ready),
            binding: Some(binding(&port(name, 80), 8080)),
        };
        let sorted = [
            at("10.0.0.1", true, "a"),
            at("10.0.0.1", true, "b"),
            at("10.0.0.2", false, "c"),
            at("10.0.0.2", true, "a"),
            at("10.0.0.2", true, "b"),
        ];
        let targets = Target::group(sorted.iter().rev().cloned());
        assert_eq!(targets.len(), 3);
        assert!(Arc::ptr_eq(&targets[0].bindings, &targets[2].bindings));
        assert_eq!(
            Vec::from_iter(targets.iter().flat_map(Target::by_port)),
            sorted
        );
    }
}
