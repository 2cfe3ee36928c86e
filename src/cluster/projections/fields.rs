//! Reads the fields that several kinds have in common.

use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ServiceSpec;
use k8s_openapi::api::discovery::v1 as discovery;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::Resource;
use serde::Deserialize;
use serde_json::Value;

use crate::api::Condition;
use crate::model::spec::Routing;
use crate::model::{Endpoint, IpFamily, Place, Port, intern};

pub(crate) fn uid(object: &impl Resource) -> Arc<str> {
    object.meta().uid.as_deref().unwrap_or_default().into()
}

pub(crate) fn label<'a>(object: &'a impl Resource, key: &str) -> Option<&'a str> {
    object.meta().labels.as_ref()?.get(key).map(String::as_str)
}

pub(crate) fn annotation<'a>(object: &'a impl Resource, key: &str) -> Option<&'a str> {
    object
        .meta()
        .annotations
        .as_ref()?
        .get(key)
        .map(String::as_str)
}

/// The conditions that parse.
pub(crate) fn conditions(status: &Value) -> Vec<Condition> {
    let all = status["conditions"].as_array().into_iter().flatten();
    let all = all.filter_map(|condition| Condition::deserialize(condition).ok());
    compact(all.map(|condition| Condition {
        kind: intern(&condition.kind),
        reason: intern(&condition.reason),
        message: intern(&condition.message),
        ..condition
    }))
}

/// Without room to grow, since it is cached.
pub(crate) fn compact<T>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    Box::<[T]>::from_iter(items).into()
}

pub(crate) fn routing(spec: &ServiceSpec) -> Routing {
    let config = spec.session_affinity_config.as_ref();
    Routing::from_fields(
        spec.session_affinity.as_deref(),
        config.and_then(|config| config.client_ip.as_ref()?.timeout_seconds),
        spec.internal_traffic_policy.as_deref(),
        spec.traffic_distribution.as_deref(),
    )
}

pub(crate) fn families(spec: &ServiceSpec) -> Vec<IpFamily> {
    let names = spec.ip_families.iter().flatten();
    names.filter_map(|name| IpFamily::parse(name)).collect()
}

/// Empty for a headless Service.
pub(crate) fn cluster_ips(spec: &ServiceSpec) -> Vec<IpAddr> {
    let all = spec.cluster_ips.iter().flatten();
    all.filter_map(|ip| ip.parse().ok()).collect()
}

/// Each port that parses, with its `targetPort`.
pub(crate) fn service_ports(spec: &ServiceSpec) -> impl Iterator<Item = (Port, IntOrString)> {
    spec.ports.iter().flatten().filter_map(|port| {
        let (name, protocol) = (port.name.as_deref(), port.protocol.as_deref());
        let parsed = Port::from_fields(name, protocol, port.port, port.app_protocol.as_deref())?;
        let target = port.target_port.clone();
        Some((parsed, target.unwrap_or(IntOrString::Int(port.port))))
    })
}

pub(crate) fn slice_ports(slice: &discovery::EndpointSlice) -> Vec<Port> {
    let ports = slice.ports.iter().flatten();
    compact(ports.filter_map(slice_port))
}

pub(crate) fn slice_port(port: &discovery::EndpointPort) -> Option<Port> {
    Port::from_fields(
        port.name.as_deref(),
        port.protocol.as_deref(),
        port.port?,
        port.app_protocol.as_deref(),
    )
}

/// Only the first address has a meaning. Absent conditions are read as kube-proxy reads them.
pub(crate) fn endpoint(endpoint: &discovery::Endpoint) -> Option<Endpoint> {
    let conditions = endpoint.conditions.clone().unwrap_or_default();
    let ready = conditions.ready.unwrap_or(true);
    let text = |text: &Option<String>| {
        text.as_deref()
            .filter(|text| !text.is_empty())
            .map(Arc::from)
    };
    Some(Endpoint {
        address: endpoint.addresses.first()?.parse().ok()?,
        ready,
        serving: conditions.serving.unwrap_or(ready),
        terminating: conditions.terminating.unwrap_or(false),
        place: Place {
            hostname: text(&endpoint.hostname),
            node: text(&endpoint.node_name),
            zone: text(&endpoint.zone),
            ..Place::default()
        }
        .interned(),
    })
}
