//! The objects that an export is made from.

use k8s_openapi::api::core::v1::{Service, ServicePort};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;

use super::fields::{
    conditions, drain_annotation, endpoint, label, routing, service_port, slice_port, uid,
};
use super::imported::service_manager;
use crate::api::{ServiceExportSpec, ServiceType, marks};
use crate::cluster::Projection;
use crate::model::export::local::{ExportObject, Exportable, ServiceObject, SliceObject};
use crate::model::{IpFamily, printable};

impl Projection for ExportObject {
    type Object = DynamicObject;

    fn project(export: &DynamicObject) -> Option<Self> {
        let spec = Option::<ServiceExportSpec>::deserialize(&export.data["spec"]).map_err(|error| {
            let error = printable(&error.to_string());
            format!("The spec cannot be read, so no labels or annotations are exported: {error}. Correct it")
        });
        let drained = drain_annotation(export);
        let parse_error = spec.as_ref().err().or(drained.as_ref().err()).cloned();
        let (labels, annotations) = spec.ok().flatten().map_or_else(Default::default, |spec| {
            (spec.exported_labels, spec.exported_annotations)
        });
        Some(Self {
            uid: uid(export),
            generation: export.metadata.generation,
            created_millis: export
                .creation_timestamp()
                .map_or(0, |time| time.0.as_millisecond()),
            deleting: export.metadata.deletion_timestamp.is_some(),
            finalizers: export.finalizers().to_vec(),
            labels,
            annotations,
            drained: drained == Ok(Some(true)),
            parse_error,
            conditions: conditions(&export.data["status"]),
        })
    }
}

impl Projection for ServiceObject {
    type Object = Service;

    fn project(service: &Service) -> Option<Self> {
        let spec = service.spec.as_ref()?;
        if service_manager(service).is_some() {
            return Some(Self::Derived);
        }
        if spec.type_.as_deref() == Some("ExternalName") {
            return Some(Self::ExternalName);
        }
        let with_target = |port: &ServicePort| {
            let target = match &port.target_port {
                Some(IntOrString::String(name)) => name.clone(),
                Some(IntOrString::Int(number)) => number.to_string(),
                None => port.port.to_string(),
            };
            Some((service_port(port)?, target.into()))
        };
        let families = spec.ip_families.iter().flatten();
        Some(Self::Exportable(Exportable {
            service_type: match spec.cluster_ip.as_deref() {
                Some("None") => ServiceType::Headless,
                _ => ServiceType::ClusterSetIp,
            },
            ports: spec
                .ports
                .iter()
                .flatten()
                .filter_map(with_target)
                .collect(),
            families: families
                .filter_map(|family| IpFamily::parse(family))
                .collect(),
            routing: routing(spec),
        }))
    }
}

impl Projection for SliceObject {
    type Object = EndpointSlice;

    fn project(slice: &EndpointSlice) -> Option<Self> {
        Self::service(slice)?;
        // What was imported is never exported again, whoever imported it.
        let imported = label(slice, marks::SOURCE_CLUSTER).is_some()
            || matches!(
                label(slice, marks::SLICE_MANAGED_BY),
                Some(marks::CONTROLLER | marks::AWS_CONTROLLER)
            );
        let ports = slice.ports.iter().flatten().filter_map(slice_port);
        (!imported && slice.address_type != "FQDN").then(|| Self {
            ports: ports
                .map(|port| (port.name, port.protocol, port.port))
                .collect(),
            endpoints: slice.endpoints.iter().filter_map(endpoint).collect(),
        })
    }

    fn service(slice: &EndpointSlice) -> Option<&str> {
        label(slice, marks::SLICE_SERVICE)
    }
}
