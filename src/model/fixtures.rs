//! Values for the model's tests.

pub(crate) mod random;

use std::sync::Arc;

use super::spec::{Routing, Spec};
use super::{Binding, Endpoint, Identity, IpFamily, LocalExport, Metadata, Port, Protocol, Target};
use crate::api::ServiceType;

pub(crate) fn identity(cluster: &str) -> Identity {
    Identity {
        cluster: cluster.parse().unwrap(),
        clusterset: "prod".parse().unwrap(),
        uid: format!("uid-{cluster}").into(),
    }
}

pub(crate) fn endpoint(address: &str, ready: bool) -> Endpoint {
    Endpoint::new(address.parse().unwrap(), ready)
}

pub(crate) fn port(name: &str, number: u16) -> Port {
    Port {
        name: name.into(),
        protocol: Protocol::Tcp,
        port: number,
        app_protocol: None,
    }
}

/// An IPv4 ClusterSetIP service with these TCP ports.
pub(crate) fn spec(created: i64, ports: &[(&str, u16)]) -> Spec {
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
        mostly_unready: false,
        publish_not_ready: false,
        traffic: Default::default(),
        offer: Default::default(),
    }
}

pub(crate) fn binding(port: &Port, endpoint_port: u16) -> Binding {
    Binding {
        name: port.name.clone(),
        protocol: port.protocol,
        service_port: port.port,
        target_port: endpoint_port.to_string().into(),
        endpoint_port,
    }
}

/// The endpoint `10.0.0.<host>`, which serves the port `http` at 8080.
pub(crate) fn target(host: u8, ready: bool) -> Target {
    Target {
        endpoint: endpoint(&format!("10.0.0.{host}"), ready),
        bindings: [binding(&port("http", 80), 8080)].into(),
    }
}

impl Target {
    /// The key of its first port.
    pub(crate) fn key(&self) -> super::EndpointKey {
        self.by_port().next().unwrap().key()
    }
}

/// A service with the port `http`, and these [targets](target).
pub(crate) fn export(ready: &[u8], unready: &[u8]) -> LocalExport {
    let ready = ready.iter().map(|host| target(*host, true));
    let unready = unready.iter().map(|host| target(*host, false));
    LocalExport {
        spec: Arc::new(spec(1, &[("http", 80)])),
        targets: ready.chain(unready).collect(),
        left_out: None,
        copied_by: None,
        needs_instances: false,
    }
}
