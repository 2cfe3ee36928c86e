//! Builds the objects of an import, and the merge patches that update them.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{
    ClientIPConfig, Service, ServicePort, ServiceSpec, SessionAffinityConfig,
};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::Serialize;
use serde_json::{Value, json};

use crate::api::{ServiceImport, ServiceImportSpec, ServiceImportStatus, marks};
use crate::model::health::Pods;
use crate::model::import::metadata::{OwnMetadata, SERVICE_LISTS};
use crate::model::import::objects::{ImportObject, ServiceContent, SliceEndpoint};
use crate::model::import::plan::SliceWrite;
use crate::model::import::plan::optional_fields::set_fields;
use crate::model::policy::{Reason, encode_addresses};
use crate::model::{IpFamily, Metadata, Port, ServiceKey};
use crate::worker::fields::{owned_by, slice_endpoint, slice_port};

const LABELS: &[&str] = &["metadata", "labels"];
const ANNOTATIONS: &[&str] = &["metadata", "annotations"];

/// An object as a JSON merge patch. Such a patch keeps a field that it omits, and removes one that
/// it sets to `null`, which the objects' types cannot express.
#[derive(Debug, Serialize)]
pub(crate) struct MergePatch(Value);

impl MergePatch {
    fn of(object: impl Serialize) -> Self {
        Self(json!(object))
    }

    /// Removes those of these fields that the object does not set.
    fn removing(mut self, parent: &[&str], fields: impl IntoIterator<Item: AsRef<str>>) -> Self {
        for field in fields {
            // Mutable indexing inserts a missing field as `null`.
            let path = parent.iter().copied().chain([field.as_ref()]);
            path.fold(&mut self.0, |value, name| &mut value[name]);
        }
        self
    }
}

fn text(value: &Option<impl ToString>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}

/// Labels or annotations, of the keys that have a value.
fn map<const N: usize>(pairs: [(&str, Option<String>); N]) -> Option<Metadata> {
    let set = pairs
        .into_iter()
        .filter_map(|(key, value)| Some((key.into(), value?)));
    Some(set.collect())
}

pub(crate) fn import(
    key: &ServiceKey,
    metadata: &OwnMetadata,
    spec: ServiceImportSpec,
) -> ServiceImport {
    let mut import = ServiceImport::new(key.name(), spec);
    import.metadata.labels = Some(metadata.labels.clone());
    import.metadata.annotations = Some(metadata.annotations.clone());
    import
}

pub(crate) fn import_patch(mut import: ServiceImport, old: &ImportObject) -> MergePatch {
    import.metadata.uid = Some(old.uid.to_string());
    let optional = [
        "ips",
        "ipFamilies",
        "sessionAffinityConfig",
        "trafficDistribution",
    ];
    MergePatch::of(import)
        .removing(LABELS, old.labels.iter().map(|(key, _)| key))
        .removing(ANNOTATIONS, old.annotations.iter().map(|(key, _)| key))
        .removing(&["spec"], optional)
}

pub(crate) fn status_patch(status: ServiceImportStatus) -> MergePatch {
    MergePatch::of(json!({ "status": status })).removing(&["status"], ["clusters"])
}

pub(crate) fn service(
    key: &ServiceKey,
    name: &str,
    content: &ServiceContent,
    headless: bool,
) -> Service {
    let port = |port: &Port| ServicePort {
        name: Some(port.name.to_string()),
        protocol: Some(port.protocol.as_str().into()),
        port: port.port.into(),
        app_protocol: text(&port.app_protocol),
        ..ServicePort::default()
    };
    let routing = &content.routing;
    let affinity = routing
        .affinity_seconds
        .map(|seconds| SessionAffinityConfig {
            client_ip: Some(ClientIPConfig {
                timeout_seconds: Some(seconds),
            }),
        });
    let mut service = Service {
        metadata: ObjectMeta {
            name: Some(name.into()),
            labels: map([
                (marks::MANAGED_BY, Some(marks::CONTROLLER.into())),
                (marks::MCS_SERVICE, Some(key.name().into())),
                (
                    marks::PER_CLUSTER_OF,
                    content.per_cluster.then(|| key.name().into()),
                ),
            ]),
            annotations: map([
                (marks::RETIRE_AT, text(&content.retire_at)),
                (marks::SET_FIELDS, set_fields(content)),
            ]),
            owner_references: owned_by::<ServiceImport>(key.name(), &content.owner),
            ..ObjectMeta::default()
        },
        spec: Some(ServiceSpec {
            type_: Some("ClusterIP".into()),
            ports: Some(content.ports.iter().map(port).collect()),
            session_affinity: Some(routing.affinity().into()),
            session_affinity_config: affinity,
            internal_traffic_policy: Some(routing.internal_traffic_policy().into()),
            traffic_distribution: text(&routing.traffic_distribution),
            cluster_ip: headless.then(|| "None".into()),
            ip_family_policy: (content.dual_stack && !headless).then(|| "PreferDualStack".into()),
            ..ServiceSpec::default()
        }),
        status: None,
    };
    if let Some(metadata) = &content.metadata {
        service.labels_mut().extend(metadata.labels.clone());
        service
            .annotations_mut()
            .extend(metadata.annotations_with_lists(SERVICE_LISTS));
    }
    service
}

/// `owns_distribution` is false if others may have set `trafficDistribution`. `had` is what the
/// operator's flags had put on the Service.
pub(crate) fn service_patch(
    mut service: Service,
    uid: &str,
    owns_distribution: bool,
    had: Option<&OwnMetadata>,
) -> MergePatch {
    service.metadata.uid = Some(uid.into());
    MergePatch::of(service)
        .removing(LABELS, [marks::PER_CLUSTER_OF])
        .removing(ANNOTATIONS, [marks::RETIRE_AT, marks::SET_FIELDS])
        .removing(ANNOTATIONS, SERVICE_LISTS)
        .removing(LABELS, had.iter().flat_map(|had| had.labels.keys()))
        .removing(
            ANNOTATIONS,
            had.iter().flat_map(|had| had.annotations.keys()),
        )
        .removing(&["spec"], ["sessionAffinityConfig"])
        .removing(
            &["spec"],
            owns_distribution.then_some("trafficDistribution"),
        )
        .removing(&["spec"], ["selector", "externalIPs", "externalName"])
}

/// Only the first family is named, so that a single-stack cluster takes a dual-stack service.
pub(crate) fn request_addresses(service: &mut Service, family: IpFamily, ips: &[IpAddr]) {
    let spec = service.spec.get_or_insert_default();
    if ips.is_empty() {
        spec.ip_families = Some(vec![family.as_str().into()]);
    } else {
        spec.cluster_ip = text(&ips.first());
        spec.cluster_ips = Some(ips.iter().map(ToString::to_string).collect());
    }
}

/// A Service that only a cluster with this family accepts.
pub(crate) fn family_probe(family: IpFamily) -> Service {
    let mut probe = Service::default();
    probe.metadata.generate_name = Some("derived-".into());
    let port = ServicePort {
        port: 80,
        ..ServicePort::default()
    };
    probe.spec.get_or_insert_default().ports = Some(vec![port]);
    request_addresses(&mut probe, family, &[]);
    probe
}

pub(crate) fn slice(key: &ServiceKey, write: &SliceWrite) -> EndpointSlice {
    let endpoint = |entry: &SliceEndpoint| slice_endpoint(&entry.endpoint, entry.hint.as_ref());
    let content = &write.content;
    // DNS would take a per-cluster Service's slices for the import's, by the standard labels.
    let import_label = if content.per_cluster {
        marks::PER_CLUSTER_OF
    } else {
        marks::MCS_SERVICE
    };
    let withheld = content.endpoints.iter();
    let withheld = withheld.filter_map(|entry| Some((entry.endpoint.address, entry.withheld?)));
    let checked = content.endpoints.iter();
    let checked = checked.filter_map(|entry| Some((entry.endpoint.address, entry.pods?)));
    EndpointSlice {
        metadata: ObjectMeta {
            name: Some(write.name.to_string()),
            labels: map([
                (marks::SLICE_MANAGED_BY, Some(marks::CONTROLLER.into())),
                (marks::SLICE_SERVICE, Some(content.service.to_string())),
                (import_label, Some(key.name().into())),
                (
                    marks::SOURCE_CLUSTER,
                    text(&content.cluster).filter(|_| !content.per_cluster),
                ),
                (marks::HEADLESS, content.headless.then(String::new)),
            ]),
            annotations: map([
                (
                    marks::STAMP,
                    (write.version.stamp > 0).then(|| write.version.stamp.to_string()),
                ),
                (marks::PAGES, text(&write.version.pages)),
                (marks::STALE, content.stale.then(|| "true".into())),
                (marks::WITHHELD, encode_addresses(withheld, Reason::as_str)),
                (marks::CHECKED, encode_addresses(checked, Pods::as_str)),
            ]),
            owner_references: owned_by::<ServiceImport>(key.name(), &content.owner),
            ..ObjectMeta::default()
        },
        address_type: content.family.as_str().into(),
        ports: Some(content.ports.iter().map(slice_port).collect()),
        endpoints: content.endpoints.iter().map(endpoint).collect(),
    }
}

pub(crate) fn slice_patch(slice: &EndpointSlice) -> MergePatch {
    MergePatch::of(slice)
        .removing(LABELS, [marks::SOURCE_CLUSTER, marks::HEADLESS])
        .removing(LABELS, [marks::MCS_SERVICE, marks::PER_CLUSTER_OF])
        .removing(
            ANNOTATIONS,
            [
                marks::STAMP,
                marks::PAGES,
                marks::STALE,
                marks::WITHHELD,
                marks::CHECKED,
            ],
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_removes_only_the_named_fields_that_the_object_lacks() {
        let patch = MergePatch::of(json!({"spec": {"kept": 1, "other": 2}}))
            .removing(&["spec"], ["kept", "gone"])
            .removing(LABELS, ["old"]);
        assert_eq!(
            serde_json::to_value(patch).unwrap(),
            json!({"spec": {"kept": 1, "other": 2, "gone": null}, "metadata": {"labels": {"old": null}}})
        );
    }
}
