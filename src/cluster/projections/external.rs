//! A Service whose endpoints come from Cloud Map, and the slices that we write for it.

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use super::fields::{annotation, endpoint, families, label, service_ports, slice_ports, uid};
use super::imported::service_manager;
use crate::api::marks;
use crate::cluster::Projection;
use crate::model::IpFamily;
use crate::model::external::{ExternalService, ExternalSlice, SliceContent, TargetPort};

impl Projection for ExternalService {
    type Object = Service;

    fn project(service: &Service) -> Option<Self> {
        let source = annotation(service, marks::ENDPOINTS_FROM)?;
        let spec = service.spec.as_ref()?;
        let ports = service_ports(spec).filter_map(|(port, target)| match target {
            IntOrString::String(_) => Some((port, TargetPort::Named)),
            IntOrString::Int(number) => Some((port, TargetPort::Number(number.try_into().ok()?))),
        });
        Some(Self {
            uid: uid(service),
            source: source.into(),
            has_own_endpoints: spec.selector.iter().any(|selector| !selector.is_empty())
                || spec.type_.as_deref() == Some("ExternalName")
                || service_manager(service).is_some(),
            headless: spec.cluster_ip.as_deref() == Some("None"),
            ports: ports.collect(),
            families: families(spec),
            wants_hints: spec.traffic_distribution.is_some(),
        })
    }
}

impl Projection for ExternalSlice {
    type Object = EndpointSlice;

    fn project(slice: &EndpointSlice) -> Option<Self> {
        Self::service(slice)?;
        label(slice, marks::SLICE_MANAGED_BY).filter(|by| *by == marks::EXTERNAL_MANAGER)?;
        let owner = slice.owner_references().first();
        Some(Self {
            name: slice.name_any().into(),
            uid: uid(slice),
            content: SliceContent {
                owner: owner.map_or("", |owner| &owner.uid).into(),
                family: IpFamily::parse(&slice.address_type)?,
                headless: label(slice, marks::HEADLESS).is_some(),
                ports: slice_ports(slice),
                endpoints: slice.endpoints.iter().filter_map(endpoint).collect(),
                hinted: slice.endpoints.iter().any(|one| one.hints.is_some()),
            },
        })
    }

    fn service(slice: &EndpointSlice) -> Option<&str> {
        label(slice, marks::SLICE_SERVICE)
    }
}
