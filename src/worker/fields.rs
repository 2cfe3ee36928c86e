//! Builds the fields that the objects of several reconcilers have in common.

use std::sync::Arc;

use k8s_openapi::api::discovery::v1 as discovery;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;

use crate::model::{Endpoint, Port};

/// `blockOwnerDeletion` would need the right to update the owner's finalizers.
pub(crate) fn owned_by<K: Resource<DynamicType = ()>>(
    name: &str,
    uid: &str,
) -> Option<Vec<OwnerReference>> {
    Some(vec![OwnerReference {
        api_version: K::api_version(&()).into(),
        kind: K::kind(&()).into(),
        name: name.into(),
        uid: uid.into(),
        controller: Some(true),
        block_owner_deletion: None,
    }])
}

pub(crate) fn slice_port(port: &Port) -> discovery::EndpointPort {
    discovery::EndpointPort {
        name: Some(port.name.to_string()),
        protocol: Some(port.protocol.as_str().into()),
        port: Some(port.port.into()),
        app_protocol: port.app_protocol.as_deref().map(Into::into),
    }
}

/// `hint` is the zone whose clients should use it.
pub(crate) fn slice_endpoint(endpoint: &Endpoint, hint: Option<&Arc<str>>) -> discovery::Endpoint {
    let hints = hint.map(|zone| discovery::EndpointHints {
        for_zones: Some(vec![discovery::ForZone {
            name: zone.to_string(),
        }]),
        ..Default::default()
    });
    discovery::Endpoint {
        addresses: vec![endpoint.address.to_string()],
        conditions: Some(discovery::EndpointConditions {
            ready: Some(endpoint.ready),
            serving: Some(endpoint.serving),
            terminating: Some(endpoint.terminating),
        }),
        hostname: endpoint.place.hostname.as_deref().map(Into::into),
        node_name: endpoint.place.node.as_deref().map(Into::into),
        zone: endpoint.place.zone.as_deref().map(Into::into),
        hints,
        ..Default::default()
    }
}
