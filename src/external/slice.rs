//! Builds the EndpointSlice of a Service whose endpoints come from Cloud Map.

use k8s_openapi::api::discovery::v1::{
    Endpoint, EndpointConditions, EndpointHints, EndpointPort, EndpointSlice, ForZone,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;

use crate::api::marks;
use crate::model::external::SliceContent;
use crate::model::{self, Port};

pub(super) fn slice(service: &str, name: &str, content: &SliceContent) -> EndpointSlice {
    let port = |port: &Port| EndpointPort {
        name: Some(port.name.to_string()),
        protocol: Some(port.protocol.as_str().into()),
        port: Some(port.port.into()),
        app_protocol: port.app_protocol.as_deref().map(Into::into),
    };
    let endpoint = |endpoint: &model::Endpoint| {
        let zone = endpoint.zone.as_deref().map(String::from);
        let hint = zone.clone().filter(|_| content.hinted);
        Endpoint {
            addresses: vec![endpoint.address.to_string()],
            conditions: Some(EndpointConditions {
                ready: Some(endpoint.ready),
                serving: Some(endpoint.serving),
                terminating: Some(endpoint.terminating),
            }),
            hints: hint.map(|name| EndpointHints {
                for_zones: Some(vec![ForZone { name }]),
                ..EndpointHints::default()
            }),
            zone,
            ..Endpoint::default()
        }
    };
    let labels = [
        (marks::SLICE_MANAGED_BY, marks::EXTERNAL_MANAGER),
        (marks::SLICE_SERVICE, service),
    ];
    let labels = labels
        .into_iter()
        .chain(content.headless.then_some((marks::HEADLESS, "")));
    EndpointSlice {
        metadata: ObjectMeta {
            name: Some(name.into()),
            labels: Some(labels.map(|(k, v)| (k.into(), v.into())).collect()),
            owner_references: Some(vec![OwnerReference {
                api_version: "v1".into(),
                kind: "Service".into(),
                name: service.into(),
                uid: content.owner.to_string(),
                controller: Some(true),
                block_owner_deletion: None,
            }]),
            ..ObjectMeta::default()
        },
        address_type: content.family.as_str().into(),
        ports: Some(content.ports.iter().map(port).collect()),
        endpoints: content.endpoints.iter().map(endpoint).collect(),
    }
}
