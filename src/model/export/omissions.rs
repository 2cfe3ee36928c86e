//! What Kubernetes accepts and cannot be exported. Everything else must pass the reader's checks,
//! or the exporter would take its own instances for damaged and rewrite them for ever.

use std::fmt;
use std::mem::discriminant;
use std::net::IpAddr;
use std::sync::Arc;

use crate::model::names::is_qualified_name;
use crate::model::policy::quoted;
use crate::model::spec::Spec;
use crate::model::{Endpoint, IpFamily, is_dns_label, is_label_value};

/// One part of an export that is left out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Omission {
    /// A slice of host names, by its name.
    FqdnSlice(Arc<str>),
    Address(Arc<str>),
    /// Endpoints of a family that the Service does not have.
    Family(IpFamily),
    /// A slice's port without a usable number, by its name.
    PortNumber(Arc<str>),
    /// A port that repeats another's name or number, or whose name is not valid.
    Port(Arc<str>),
    AppProtocol(Arc<str>),
    TrafficDistribution(Arc<str>),
    Hostname(Arc<str>),
    /// The second hostname of one address and port.
    SharedAddress(IpAddr, Arc<str>),
    Zone(Arc<str>),
    Hint(IpAddr),
}

impl fmt::Display for Omission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FqdnSlice(name) => write!(
                f,
                "The EndpointSlice {} was left out: its addresses are host names (FQDN). List IP addresses",
                quoted(name)
            ),
            Self::Address(address) => write!(
                f,
                "The endpoint {} was left out: other clusters can use only a unicast address in its plain form. Correct the EndpointSlice",
                quoted(address)
            ),
            Self::Family(family) => write!(
                f,
                "The {} endpoints were left out: the Service does not have that family. Add it to spec.ipFamilies",
                family.as_str()
            ),
            Self::PortNumber(name) => write!(
                f,
                "The port {} of an EndpointSlice was left out: it has no number from 1 to 65535. Give it one",
                quoted(name)
            ),
            Self::Port(name) => write!(
                f,
                "The port {} was left out: it repeats another port, or its name is no DNS label. Correct the Service",
                quoted(name)
            ),
            Self::AppProtocol(value) => write!(
                f,
                "The appProtocol {} was left out: it is no qualified name with parts of at most 63 characters. Correct the Service",
                quoted(value)
            ),
            Self::TrafficDistribution(value) => write!(
                f,
                "The trafficDistribution {} was left out: it is no qualified name. Correct the Service",
                quoted(value)
            ),
            Self::Hostname(name) => write!(
                f,
                "The hostname {} was left out: it is no DNS label. Correct the EndpointSlice",
                quoted(name)
            ),
            Self::SharedAddress(address, name) => write!(
                f,
                "The hostname {} was left out: another endpoint has {address} and the same port. Give each an address or a port of its own",
                quoted(name)
            ),
            Self::Zone(zone) => write!(
                f,
                "The zone {} was left out, and its endpoints are exported without one: it is no valid label value. Correct the EndpointSlice",
                quoted(zone)
            ),
            Self::Hint(address) => write!(
                f,
                "The zone hint of {address} was left out: it must name one zone, in at most 80 characters with the zone's id. Correct the EndpointSlice"
            ),
        }
    }
}

/// One example of each kind: the least, so that a message does not depend on the order of slices.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Omissions(Vec<Omission>);

impl Omissions {
    pub(crate) fn add(&mut self, new: Omission) {
        match self
            .0
            .iter_mut()
            .find(|old| discriminant(*old) == discriminant(&new))
        {
            Some(old) if new < *old => *old = new,
            Some(_) => {}
            None => self.0.insert(self.0.partition_point(|old| *old < new), new),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Omission> {
        self.0.iter()
    }

    /// The endpoint without its unusable details, or `None` if its address is unusable.
    pub(crate) fn check_endpoint(&mut self, mut endpoint: Endpoint) -> Option<Endpoint> {
        if !Endpoint::is_routable(endpoint.address) {
            self.add(Omission::Address(endpoint.address.to_string().into()));
            return None;
        }
        endpoint.change_place(|place| {
            if let Some(name) = place.hostname.take_if(|name| !is_dns_label(name)) {
                self.add(Omission::Hostname(name));
            }
            if let Some(zone) = place.zone.take_if(|zone| !is_label_value(zone)) {
                self.add(Omission::Zone(zone));
            }
        });
        Some(endpoint)
    }

    /// Drops the ports and settings for which a reader would refuse the whole spec.
    pub(crate) fn check_spec(&mut self, spec: &mut Spec) {
        for mut port in std::mem::take(&mut spec.ports) {
            if let Some(value) = port.app_protocol.take_if(|value| !is_qualified_name(value)) {
                self.add(Omission::AppProtocol(value));
            }
            let mut earlier = spec.ports.iter();
            let repeats =
                earlier.any(|other| other.name == port.name || other.number() == port.number());
            if port.is_valid() && !repeats {
                spec.ports.push(port);
            } else {
                self.add(Omission::Port(port.name));
            }
        }
        let distribution = &mut spec.routing.traffic_distribution;
        if let Some(value) = distribution.take_if(|value| !is_qualified_name(value)) {
            self.add(Omission::TrafficDistribution(value));
        }
    }
}
