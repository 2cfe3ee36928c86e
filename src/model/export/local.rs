//! What this cluster wants to export, from compact projections of its objects.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::{Condition, ServiceType, marks};
use crate::model::LocalExport;
use crate::model::format::make_exportable;
use crate::model::spec::{Routing, Spec};
use crate::model::{Binding, Endpoint, IpFamily, Metadata, Port, Protocol, Target, ZoneMap};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExportObject {
    pub uid: Arc<str>,
    pub generation: Option<i64>,
    pub created_millis: i64,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    pub labels: Metadata,
    pub annotations: Metadata,
    pub drained: bool,
    /// Why a part of the object could not be read. It is exported without that part.
    pub parse_error: Option<String>,
    pub conditions: Vec<Condition>,
}

impl ExportObject {
    pub fn has_finalizer(&self) -> bool {
        self.finalizers
            .iter()
            .any(|finalizer| finalizer == marks::FINALIZER)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum ServiceObject {
    Exportable(Exportable),
    ExternalName,
    /// It is the derived Service of an import.
    Derived,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Exportable {
    pub service_type: ServiceType,
    /// Each with its target port.
    pub ports: Box<[(Port, Arc<str>)]>,
    pub families: Box<[IpFamily]>,
    pub routing: Routing,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SliceObject {
    pub ports: Box<[(Arc<str>, Protocol, u16)]>,
    pub endpoints: Box<[Endpoint]>,
}

/// Why a ServiceExport exports nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalid {
    NoService,
    ExternalName,
    Derived,
    OutOfScope,
}

/// What an export depends on besides its own objects.
pub struct ExportContext<'a> {
    pub in_scope: bool,
    pub drained: bool,
    pub zones: &'a ZoneMap,
}

/// Builds the export from a ServiceExport, its Service and that Service's slices.
pub fn assemble<'a>(
    export: &ExportObject,
    service: Option<&ServiceObject>,
    slices: impl IntoIterator<Item = &'a SliceObject>,
    cluster: &ExportContext,
) -> Result<LocalExport, Invalid> {
    let service = match service {
        _ if !cluster.in_scope => return Err(Invalid::OutOfScope),
        None => return Err(Invalid::NoService),
        Some(ServiceObject::ExternalName) => return Err(Invalid::ExternalName),
        Some(ServiceObject::Derived) => return Err(Invalid::Derived),
        Some(ServiceObject::Exportable(service)) => service,
    };
    let mut spec = Spec {
        service_type: service.service_type,
        created: export.created_millis,
        ports: service.ports.iter().map(|(port, _)| port.clone()).collect(),
        ip_families: service.families.to_vec(),
        routing: service.routing.clone(),
        labels: export.labels.clone(),
        annotations: export.annotations.clone(),
        drained: export.drained,
        cluster_drained: cluster.drained,
    };
    let left_out = make_exportable(&mut spec).or_else(|| export.parse_error.clone());

    let mut targets: BTreeMap<_, Target> = BTreeMap::new();
    for slice in slices {
        let bindings = bindings(service, spec.ports.len(), slice);
        for endpoint in slice
            .endpoints
            .iter()
            .filter(|e| spec.ip_families.contains(&e.family()))
        {
            let zone_id = endpoint
                .zone
                .as_deref()
                .and_then(|zone| cluster.zones.id_of(zone));
            for binding in &bindings {
                let endpoint = Endpoint {
                    zone_id: zone_id.clone(),
                    ..endpoint.clone()
                };
                let target = Target {
                    endpoint,
                    binding: binding.clone(),
                };
                // An address that is in two slices counts as its healthier copy.
                let known = targets
                    .entry(target.key())
                    .or_insert_with(|| target.clone());
                if target.endpoint > known.endpoint {
                    *known = target;
                }
            }
        }
    }
    Ok(LocalExport {
        spec: Arc::new(spec),
        targets: targets.into_values().collect(),
        left_out,
    })
}

/// The exported ports that the slice's endpoints serve.
fn bindings(
    service: &Exportable,
    exported_ports: usize,
    slice: &SliceObject,
) -> Vec<Option<Binding>> {
    let bind = |(port, target_port): &(Port, Arc<str>)| {
        let (_, _, endpoint_port) = slice
            .ports
            .iter()
            .find(|(name, protocol, _)| *name == port.name && *protocol == port.protocol)?;
        Some(Binding {
            name: port.name.clone(),
            protocol: port.protocol,
            service_port: port.port,
            target_port: target_port.clone(),
            endpoint_port: *endpoint_port,
        })
    };
    let bound: Vec<_> = service
        .ports
        .iter()
        .take(exported_ports)
        .filter_map(bind)
        .map(Some)
        .collect();
    // DNS gives out a headless service's addresses, ports or not.
    if bound.is_empty() && service.service_type == ServiceType::Headless {
        vec![None]
    } else {
        bound
    }
}
