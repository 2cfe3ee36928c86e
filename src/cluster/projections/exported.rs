//! The objects that an export is made from.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::{self as discovery, EndpointPort, EndpointSlice};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;

use super::fields::{
    cluster_ips, conditions, endpoint, families, label, routing, service_ports, slice_port, uid,
};
use super::imported::service_manager;
use crate::api::{ServiceExportSpec, ServiceType, marks};
use crate::cluster::Projection;
use crate::model::export::balancer::Balancer;
use crate::model::export::local::{ExportObject, Exportable, ServiceObject, SliceObject};
use crate::model::export::omissions::{Omission, Omissions};
use crate::model::export::selectors::SelectorsObject;
use crate::model::policy::Annotations;
use crate::model::{Endpoint, Protocol, ZoneHint, intern, printable};

const KUBERNETES_CONTROLLER: &str = "endpointslice-controller.k8s.io";

impl Projection for ExportObject {
    type Object = DynamicObject;

    fn project(export: &DynamicObject) -> Option<Self> {
        let spec = Option::<ServiceExportSpec>::deserialize(&export.data["spec"]).map_err(|error| {
            let error = printable(&error.to_string());
            format!("The spec cannot be read, so no labels or annotations are exported: {error}. Correct it")
        });
        let parse_error = spec.as_ref().err().cloned();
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
            settings: Annotations::ours_among(export.annotations()),
            // A user claims an export by removing the label.
            is_automatic: label(export, marks::AUTO_EXPORT) == export.metadata.name.as_deref(),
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
            return None;
        }
        if spec.type_.as_deref() == Some("ExternalName") {
            return Some(Self::ExternalName);
        }
        let ports = service_ports(spec).map(|(port, target)| match target {
            IntOrString::String(name) => (port, intern(&name)),
            IntOrString::Int(number) => (port, intern(&number.to_string())),
        });
        let selector = spec.selector.iter().flatten();
        let selector = Vec::from_iter(selector.map(|(key, value)| format!("{key}={value}")));
        Some(Self::Exportable(Exportable {
            selector: selector.join(",").into(),
            service_type: match spec.cluster_ip.as_deref() {
                Some("None") => ServiceType::Headless,
                _ => ServiceType::ClusterSetIp,
            },
            ips: cluster_ips(spec).into(),
            ports: ports.collect(),
            families: families(spec).into(),
            routing: routing(spec),
            publish_not_ready: spec.publish_not_ready_addresses == Some(true),
            settings: Annotations::ours_among(service.annotations()),
            balancer: (spec.type_.as_deref() == Some("LoadBalancer"))
                .then(|| balancer(service).into()),
        }))
    }

    fn addresses(&self) -> &[IpAddr] {
        match self {
            Self::Exportable(service) => &service.ips,
            Self::ExternalName => &[],
        }
    }
}

impl Projection for SelectorsObject {
    type Object = DynamicObject;

    fn project(object: &DynamicObject) -> Option<Self> {
        Some(Self {
            uid: uid(object),
            spec: Deserialize::deserialize(&object.data["spec"]).unwrap_or_default(),
        })
    }
}

fn balancer(service: &Service) -> Balancer {
    let status = service.status.as_ref();
    let entries = status.and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
    let mut balancer = Balancer::default();
    for entry in entries.into_iter().flatten() {
        if let Some(address) = entry.ip.as_ref().and_then(|ip| ip.parse().ok()) {
            balancer.addresses.insert(address);
        } else if let Some(host) = entry.hostname.clone().filter(|host| !host.is_empty()) {
            balancer.hosts.insert(host);
        }
    }
    balancer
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
        if imported {
            return None;
        }
        let port = |port: &EndpointPort| {
            let protocol = port
                .protocol
                .as_deref()
                .map_or(Some(Protocol::Tcp), Protocol::parse)?;
            let name = intern(port.name.as_deref().unwrap_or_default());
            Some((name, protocol, slice_port(port).map(|port| port.port)))
        };
        let mut omissions = Omissions::default();
        let endpoints = slice.endpoints.iter();
        let endpoints = endpoints.filter_map(|one| exportable_endpoint(slice, one, &mut omissions));
        let endpoints = endpoints.collect();
        // Any other tool may have copied its pods from elsewhere.
        let is_native = label(slice, marks::SLICE_MANAGED_BY) == Some(KUBERNETES_CONTROLLER);
        let pods = slice.endpoints.iter().filter(|one| {
            is_native
                && (one.target_ref.as_ref()).is_some_and(|to| to.kind.as_deref() == Some("Pod"))
        });
        let pods = pods.filter_map(endpoint).filter(|pod| pod.ready);
        Some(Self {
            pods: pods.map(|pod| pod.address).collect(),
            ports: slice.ports.iter().flatten().filter_map(port).collect(),
            endpoints,
            omissions,
            manager: label(slice, marks::SLICE_MANAGED_BY)
                .filter(|manager| *manager != KUBERNETES_CONTROLLER)
                .map(Into::into),
        })
    }

    fn service(slice: &EndpointSlice) -> Option<&str> {
        label(slice, marks::SLICE_SERVICE)
    }

    fn addresses(&self) -> &[IpAddr] {
        &self.pods
    }
}

fn exportable_endpoint(
    slice: &EndpointSlice,
    listed: &discovery::Endpoint,
    omissions: &mut Omissions,
) -> Option<Endpoint> {
    if slice.address_type == "FQDN" {
        omissions.add(Omission::FqdnSlice(slice.name_any().into()));
        return None;
    }
    // Kubernetes accepts leading zeros, which some programs read as octal.
    let Some(parsed) = endpoint(listed) else {
        omissions.add(Omission::Address(listed.addresses.first()?.as_str().into()));
        return None;
    };
    let mut endpoint = omissions.check_endpoint(parsed)?;
    let zones = listed
        .hints
        .as_ref()
        .and_then(|hints| hints.for_zones.as_deref());
    let hint = match zones.unwrap_or_default() {
        [] => return Some(endpoint),
        // Kubernetes 1.31 writes this for a pod on a node that has no zone.
        [only] if only.name.is_empty() => return Some(endpoint),
        [only] => ZoneHint::new(&only.name, None),
        _ => None,
    };
    if hint.is_none() {
        omissions.add(Omission::Hint(endpoint.address));
    }
    endpoint.change_place(|place| place.hint = hint);
    Some(endpoint)
}

#[cfg(test)]
mod tests;
