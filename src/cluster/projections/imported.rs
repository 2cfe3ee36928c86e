//! The objects that make up an import: ours, and the AWS controller's, which we adopt.

use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kube::api::DynamicObject;
use kube::{Resource, ResourceExt};
use serde::Deserialize;

use super::fields::{
    annotation, cluster_ips, compact, conditions, endpoint, label, routing, service_ports,
    slice_ports, uid,
};
use crate::api::{ServiceImportSpec, ServiceImportStatus, ServiceType, marks};
use crate::cluster::Projection;
use crate::model::conditions::{DECLARATION_DIFFERS, find};
use crate::model::health::Pods;
use crate::model::import::declared::Filling;
use crate::model::import::merge::Shape;
use crate::model::import::metadata::OwnMetadata;
use crate::model::import::objects::{
    Declaration, DerivedService, ImportObject, ImportedSlice, Manager, ServiceContent,
    SliceContent, SliceEndpoint,
};
use crate::model::import::plan::PerCluster;
use crate::model::policy::{Reason, decode_addresses};
use crate::model::{ClusterId, IpFamily, Metadata, Version, Versions, intern};

/// The UID of the import that owns the object; empty if none does.
fn owner(object: &impl Resource) -> Arc<str> {
    let mut owners = object.meta().owner_references.iter().flatten();
    let import = owners.find(|owner| owner.kind == "ServiceImport");
    intern(import.map_or("", |import| &import.uid))
}

impl Projection for ImportObject {
    type Object = DynamicObject;

    fn project(import: &DynamicObject) -> Option<Self> {
        let (status, mark) = (&import.data["status"], annotation(import, marks::DECLARED));
        let mut spec = ServiceImportSpec::deserialize(&import.data["spec"]).ok();
        // `kubectl replace` removes the annotation, and keeps the status.
        let conditions = conditions(status);
        let is_declared = mark.is_some() || find(&conditions, DECLARATION_DIFFERS).is_some();
        let has_our_label = label(import, marks::MANAGED_BY) == Some(marks::CONTROLLER);
        let declared = spec
            .as_ref()
            .filter(|_| is_declared)
            .map(|spec| Declaration {
                shape: Shape::from_spec(spec),
                has_our_label,
            });
        let manager = if is_declared && declared.is_none() {
            Manager::Other
        } else if is_declared || has_our_label || annotation(import, marks::ORIGIN).is_some() {
            Manager::Us
        } else if annotation(import, marks::AWS_DERIVED_SERVICES).is_some() {
            Manager::AwsController
        } else {
            Manager::Other
        };
        let mut ours = OwnMetadata::on_import(import.labels(), import.annotations());
        if is_declared {
            // Without the label it differs from any filling, so one is written.
            ours.labels.remove(marks::MANAGED_BY);
            ours.annotations.remove(marks::DECLARED);
        }
        let filling = mark.and_then(|text| serde_json::from_str::<Filling>(text).ok());
        if let (Some(mut filling), Some(spec)) = (filling, &mut spec) {
            if spec.service_type != ServiceType::Headless {
                filling.spec.ips = std::mem::take(&mut spec.ips);
            }
            (ours, *spec) = (filling.metadata, filling.spec);
        }
        let interned =
            |all: Metadata| compact(all.iter().map(|(key, text)| (intern(key), intern(text))));
        Some(Self {
            uid: uid(import),
            manager,
            deleting: import.metadata.deletion_timestamp.is_some(),
            labels: interned(ours.labels),
            annotations: interned(ours.annotations),
            // A copy has no room to grow.
            spec: spec.clone(),
            declared: declared.map(Box::new),
            status: ServiceImportStatus {
                clusters: compact(Vec::deserialize(&status["clusters"]).unwrap_or_default()),
                conditions,
                endpoint_slice_objects: Deserialize::deserialize(&status["endpointSliceObjects"])
                    .ok(),
            },
        })
    }
}

/// `None` unless it is a derived Service.
pub(crate) fn service_manager(service: &Service) -> Option<Manager> {
    label(service, marks::MCS_SERVICE)?;
    if label(service, marks::MANAGED_BY) == Some(marks::CONTROLLER) {
        return Some(Manager::Us);
    }
    let named_by_aws = service.metadata.name.as_ref()?.starts_with("imported-");
    (named_by_aws && label(service, marks::SOURCE_CLUSTER).is_some())
        .then_some(Manager::AwsController)
}

impl Projection for DerivedService {
    type Object = Service;

    fn project(service: &Service) -> Option<Self> {
        let (manager, spec) = (service_manager(service)?, service.spec.as_ref()?);
        let ips = cluster_ips(spec);
        Some(Self {
            name: service.name_any().into(),
            uid: uid(service),
            manager,
            deleting: service.metadata.deletion_timestamp.is_some(),
            content: ServiceContent {
                owner: owner(service),
                ports: compact(service_ports(spec).map(|(port, _)| port)),
                routing: routing(spec),
                dual_stack: !ips.is_empty()
                    && spec
                        .ip_family_policy
                        .as_deref()
                        .is_some_and(|policy| policy != "SingleStack"),
                metadata: OwnMetadata::on_service(service.labels(), service.annotations()),
                per_cluster: label(service, marks::PER_CLUSTER_OF).is_some(),
                retire_at: annotation(service, marks::RETIRE_AT).and_then(|time| time.parse().ok()),
            },
            ips,
            set_fields: annotation(service, marks::SET_FIELDS).map(Into::into),
            intact: manager == Manager::Us
                && spec.type_.as_deref().is_none_or(|kind| kind == "ClusterIP")
                && spec
                    .selector
                    .as_ref()
                    .is_none_or(|selector| selector.is_empty())
                && spec.external_ips.as_ref().is_none_or(Vec::is_empty),
        })
    }

    fn service(service: &Service) -> Option<&str> {
        label(service, marks::MCS_SERVICE)
    }

    fn addresses(&self) -> &[IpAddr] {
        &self.ips
    }
}

/// The zone that it is hinted for, or `None` unless we could have written the endpoint so.
fn plain_hint(held: &Endpoint) -> Option<Option<Arc<str>>> {
    let hints = held.hints.clone().unwrap_or_default();
    match hints.for_zones.as_deref().unwrap_or_default() {
        _ if held.addresses.len() != 1 || hints.for_nodes.is_some() => None,
        [] => Some(None),
        [only] => Some(Some(intern(&only.name))),
        _ => None,
    }
}

fn source_cluster(slice: &EndpointSlice) -> Option<ClusterId> {
    match label(slice, marks::PER_CLUSTER_OF) {
        Some(import) => PerCluster::cluster_of(import, label(slice, marks::SLICE_SERVICE)?),
        None => label(slice, marks::SOURCE_CLUSTER)?.parse().ok(),
    }
}

pub(crate) fn is_foreign_slice(slice: &EndpointSlice) -> bool {
    label(slice, marks::SLICE_MANAGED_BY) != Some(marks::CONTROLLER)
}

impl Projection for ImportedSlice {
    type Object = EndpointSlice;

    fn project(slice: &EndpointSlice) -> Option<Self> {
        Self::service(slice)?;
        let manager = match label(slice, marks::SLICE_MANAGED_BY)? {
            marks::CONTROLLER => Manager::Us,
            marks::AWS_CONTROLLER => Manager::AwsController,
            _ => return None,
        };
        let ports = slice_ports(slice);
        let mut intact =
            manager == Manager::Us && ports.len() == slice.ports.as_ref().map_or(0, Vec::len);
        let withheld = decode_addresses(
            annotation(slice, marks::WITHHELD),
            Reason::ALL,
            Reason::as_str,
        );
        let checked = decode_addresses(annotation(slice, marks::CHECKED), &Pods::ALL, Pods::as_str);
        let mut endpoints = Vec::with_capacity(slice.endpoints.len());
        for held in &slice.endpoints {
            let (endpoint, hint) = (endpoint(held), plain_hint(held));
            intact &= endpoint.is_some() && hint.is_some();
            endpoints.extend(endpoint.map(|endpoint| SliceEndpoint {
                withheld: withheld.get(&endpoint.address).copied(),
                pods: checked.get(&endpoint.address).copied(),
                hint: hint.flatten(),
                endpoint,
            }));
        }
        let per_cluster = label(slice, marks::PER_CLUSTER_OF).is_some();
        intact &= !per_cluster || label(slice, marks::MCS_SERVICE).is_none();
        Some(Self {
            name: slice.name_any().into(),
            uid: uid(slice),
            manager,
            content: SliceContent {
                owner: owner(slice),
                service: label(slice, marks::SLICE_SERVICE)
                    .unwrap_or_default()
                    .into(),
                cluster: source_cluster(slice),
                family: IpFamily::parse(&slice.address_type)?,
                headless: label(slice, marks::HEADLESS).is_some(),
                ports,
                endpoints,
                stale: annotation(slice, marks::STALE).is_some(),
                per_cluster,
            },
            version: Version {
                stamp: annotation(slice, marks::STAMP)
                    .and_then(|stamp| stamp.parse().ok())
                    .unwrap_or(0),
                pages: annotation(slice, marks::PAGES).and_then(Versions::parse),
            },
            intact,
        })
    }

    fn service(slice: &EndpointSlice) -> Option<&str> {
        label(slice, marks::PER_CLUSTER_OF).or(label(slice, marks::MCS_SERVICE))
    }
}
