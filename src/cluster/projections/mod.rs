//! Turns Kubernetes objects into the model's compact forms.

mod exported;
mod imported;

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, ServiceSpec};
use k8s_openapi::api::discovery::v1 as discovery;
use kube::api::{DynamicObject, PartialObjectMeta};
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::Value;
use tracing::warn;

use super::Projection;
use crate::api::{Condition, marks};
use crate::model::spec::Routing;
use crate::model::{Endpoint, Metadata, Port, parse_bool};

#[derive(Debug, PartialEq)]
pub struct NamespaceObject {
    pub uid: Arc<str>,
    pub labels: Metadata,
    pub terminating: bool,
    /// Only `kube-system` has a say.
    pub drained: Option<bool>,
}

impl Projection for NamespaceObject {
    type Object = PartialObjectMeta<Namespace>;

    fn project(namespace: &Self::Object) -> Option<Self> {
        let is_system = namespace.metadata.name.as_deref() == Some("kube-system");
        let drained = is_system.then(|| drain_mark(namespace)).and_then(|mark| {
            mark.inspect_err(|fault| warn!("kube-system: {fault}"))
                .ok()?
        });
        Some(Self {
            uid: uid(namespace),
            labels: namespace.labels().clone(),
            terminating: namespace.metadata.deletion_timestamp.is_some(),
            drained,
        })
    }
}

#[derive(Debug, PartialEq)]
pub struct PropertyValue(pub String);

impl Projection for PropertyValue {
    type Object = DynamicObject;

    fn project(property: &DynamicObject) -> Option<Self> {
        Some(Self(property.data["spec"]["value"].as_str()?.into()))
    }
}

/// A slice that the AWS controller wrote, which shows that it ran in this cluster.
#[derive(Debug, PartialEq)]
pub struct AwsSlice;

impl Projection for AwsSlice {
    type Object = discovery::EndpointSlice;

    fn project(slice: &Self::Object) -> Option<Self> {
        (label(slice, marks::SLICE_MANAGED_BY) == Some(marks::AWS_CONTROLLER)).then_some(Self)
    }
}

fn uid(object: &impl Resource) -> Arc<str> {
    object.meta().uid.as_deref().unwrap_or_default().into()
}

fn label<'a>(object: &'a impl Resource, key: &str) -> Option<&'a str> {
    object.meta().labels.as_ref()?.get(key).map(String::as_str)
}

fn annotation<'a>(object: &'a impl Resource, key: &str) -> Option<&'a str> {
    object
        .meta()
        .annotations
        .as_ref()?
        .get(key)
        .map(String::as_str)
}

fn drain_mark(object: &impl Resource) -> Result<Option<bool>, String> {
    let fault = || {
        format!(
            "The annotation {} is ignored. Set it to \"true\" or \"false\"",
            marks::DRAIN
        )
    };
    annotation(object, marks::DRAIN)
        .map(|text| parse_bool(text).ok_or_else(fault))
        .transpose()
}

/// Those that parse.
fn conditions(status: &Value) -> Vec<Condition> {
    let all = status["conditions"].as_array().into_iter().flatten();
    all.filter_map(|condition| Condition::deserialize(condition).ok())
        .collect()
}

fn routing(spec: &ServiceSpec) -> Routing {
    let config = spec.session_affinity_config.as_ref();
    Routing::from_fields(
        spec.session_affinity.as_deref(),
        config.and_then(|config| config.client_ip.as_ref()?.timeout_seconds),
        spec.internal_traffic_policy.as_deref(),
        spec.traffic_distribution.as_deref(),
    )
}

fn service_port(port: &k8s_openapi::api::core::v1::ServicePort) -> Option<Port> {
    Port::from_fields(
        port.name.as_deref(),
        port.protocol.as_deref(),
        port.port,
        port.app_protocol.as_deref(),
    )
}

fn slice_port(port: &discovery::EndpointPort) -> Option<Port> {
    Port::from_fields(
        port.name.as_deref(),
        port.protocol.as_deref(),
        port.port?,
        port.app_protocol.as_deref(),
    )
}

/// Only the first address has a meaning. Absent conditions are read as kube-proxy reads them.
fn endpoint(endpoint: &discovery::Endpoint) -> Option<Endpoint> {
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
        hostname: text(&endpoint.hostname),
        node: text(&endpoint.node_name),
        zone: text(&endpoint.zone),
        zone_id: None,
    })
}
