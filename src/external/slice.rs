//! Builds the EndpointSlice of a Service whose endpoints come from Cloud Map.

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ObjectMeta;

use crate::api::marks;
use crate::model::Endpoint;
use crate::model::external::SliceContent;
use crate::worker::fields::{owned_by, slice_endpoint, slice_port};

pub(super) fn slice(service: &str, name: &str, content: &SliceContent) -> EndpointSlice {
    let endpoint =
        |one: &Endpoint| slice_endpoint(one, one.place.zone.as_ref().filter(|_| content.hinted));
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
            owner_references: owned_by::<Service>(service, &content.owner),
            ..ObjectMeta::default()
        },
        address_type: content.family.as_str().into(),
        ports: Some(content.ports.iter().map(slice_port).collect()),
        endpoints: content.endpoints.iter().map(endpoint).collect(),
    }
}
