//! The objects that describe the cluster as a whole.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::discovery::v1 as discovery;
use kube::ResourceExt;
use kube::api::{DynamicObject, PartialObjectMeta};

use super::fields::{label, uid};
use crate::api::marks;
use crate::cluster::Projection;
use crate::model::Metadata;
use crate::model::policy::Annotations;

#[derive(Debug, PartialEq)]
pub(crate) struct NamespaceObject {
    pub uid: Arc<str>,
    pub labels: Metadata,
    pub terminating: bool,
    /// Read only on `kube-system`.
    pub settings: Annotations,
}

impl Projection for NamespaceObject {
    type Object = PartialObjectMeta<Namespace>;

    fn project(namespace: &Self::Object) -> Option<Self> {
        let is_system = namespace.metadata.name.as_deref() == Some("kube-system");
        let settings = is_system.then(|| Annotations::ours_among(namespace.annotations()));
        Some(Self {
            uid: uid(namespace),
            labels: namespace.labels().clone(),
            terminating: namespace.metadata.deletion_timestamp.is_some(),
            settings: settings.unwrap_or_default(),
        })
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct PropertyValue(pub String);

impl Projection for PropertyValue {
    type Object = DynamicObject;

    fn project(property: &DynamicObject) -> Option<Self> {
        // Without a value it is invalid, not missing.
        let value = property.data["spec"]["value"].as_str();
        Some(Self(value.unwrap_or_default().into()))
    }
}

/// A slice that the AWS controller wrote, which shows that it ran in this cluster.
#[derive(Debug, PartialEq)]
pub(crate) struct AwsSlice;

impl Projection for AwsSlice {
    type Object = discovery::EndpointSlice;

    fn project(slice: &Self::Object) -> Option<Self> {
        (label(slice, marks::SLICE_MANAGED_BY) == Some(marks::AWS_CONTROLLER)).then_some(Self)
    }
}
