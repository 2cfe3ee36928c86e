//! Values for the model's tests.

use super::spec::{Routing, Spec};
use super::{Endpoint, IpFamily, Metadata, Port, Protocol};
use crate::api::ServiceType;

pub fn endpoint(address: &str, ready: bool) -> Endpoint {
    Endpoint {
        address: address.parse().unwrap(),
        ready,
        serving: ready,
        terminating: false,
        hostname: None,
        node: None,
        zone: None,
        zone_id: None,
    }
}

pub fn port(name: &str, number: u16) -> Port {
    Port {
        name: name.into(),
        protocol: Protocol::Tcp,
        port: number,
        app_protocol: None,
    }
}

/// An IPv4 ClusterSetIP service with these TCP ports.
pub fn spec(created: i64, ports: &[(&str, u16)]) -> Spec {
    Spec {
        service_type: ServiceType::ClusterSetIp,
        created,
        ports: ports.iter().map(|(name, at)| port(name, *at)).collect(),
        ip_families: vec![IpFamily::V4],
        routing: Routing::default(),
        labels: Metadata::new(),
        annotations: Metadata::new(),
        drained: false,
        cluster_drained: false,
    }
}
