//! What this cluster wants to export, from compact projections of its objects.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::balancer::Balancer;
pub(crate) use super::invalid::Invalid;
use super::offer;
use super::omissions::{Omission, Omissions};
use super::settings::{LastPublished, Settings};
use crate::api::{Condition, ServiceType, marks};
use crate::model::LocalExport;
use crate::model::format::{fits, make_exportable};
use crate::model::policy::{Annotations, ClusterPolicy};
use crate::model::spec::{Routing, Spec};
use crate::model::{
    Binding, Endpoint, IpFamily, Metadata, Port, Protocol, Target, ZoneHint, ZoneMap,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ExportObject {
    pub uid: Arc<str>,
    pub generation: Option<i64>,
    pub created_millis: i64,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    pub labels: Metadata,
    pub annotations: Metadata,
    /// Its own annotations, as opposed to those that it exports.
    pub settings: Annotations,
    /// `--auto-export-selector` made it, so its Service's annotations apply too.
    pub is_automatic: bool,
    /// Why a part of the object could not be read. It is exported without that part.
    pub parse_error: Option<String>,
    pub conditions: Vec<Condition>,
}

impl ExportObject {
    /// The annotations that apply to it, where its Service has those of `service`.
    pub(crate) fn settings_with(&self, service: &Annotations) -> Annotations {
        match self.is_automatic {
            true => self.settings.or(service),
            false => self.settings.clone(),
        }
    }

    pub(crate) fn has_finalizer(&self) -> bool {
        self.finalizers
            .iter()
            .any(|finalizer| finalizer == marks::FINALIZER)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ServiceObject {
    Exportable(Exportable),
    ExternalName,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Exportable {
    pub service_type: ServiceType,
    pub ips: Box<[IpAddr]>,
    /// Each with its target port.
    pub ports: Box<[(Port, Arc<str>)]>,
    pub families: Box<[IpFamily]>,
    pub routing: Routing,
    pub publish_not_ready: bool,
    /// As kubectl takes it, which is compact.
    pub selector: Box<str>,
    pub settings: Annotations,
    /// Absent unless its type is `LoadBalancer`.
    pub balancer: Option<Box<Balancer>>,
}

impl Exportable {
    /// The labels that its selector asks for.
    pub(crate) fn labels(&self) -> Metadata {
        let pairs = (self.selector.split(',')).filter_map(|pair| pair.split_once('='));
        (pairs.map(|(key, value)| (key.into(), value.into()))).collect()
    }
}

/// A name, a protocol and, if it is valid, a number.
pub(crate) type SlicePort = (Arc<str>, Protocol, Option<u16>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SliceObject {
    pub ports: Box<[SlicePort]>,
    pub endpoints: Box<[Endpoint]>,
    /// The addresses of its ready pods.
    pub pods: Box<[IpAddr]>,
    pub omissions: Omissions,
    /// Its `managed-by` label, unless that names Kubernetes' own controller.
    pub manager: Option<Arc<str>>,
}

/// The `managed-by` values of multi-cluster tools that copy other clusters' endpoints in.
const COPYING_MANAGERS: [&str; 5] = [
    "endpointslice-dispatch-controller.karmada.io",
    "endpointslice-mesh-controller.cilium.io",
    "endpointslice.reflection.liqo.io",
    "endpointsliceimport-controller.networking.fleet.azure.com",
    "lighthouse-agent.submariner.io",
];

impl SliceObject {
    /// The tool that copied it from another cluster. Exported, its endpoints would outlive a drain there.
    pub(crate) fn copied_by(&self, more_managers: &[String]) -> Option<&Arc<str>> {
        let manager = self.manager.as_ref()?;
        let more = more_managers.iter().map(String::as_str);
        let mut all = COPYING_MANAGERS.into_iter().chain(more);
        all.any(|known| known == &**manager).then_some(manager)
    }
}

/// What an export depends on besides its own objects.
pub(crate) struct ExportContext<'a> {
    pub in_scope: bool,
    pub policy: &'a ClusterPolicy,
    /// Absent until Cloud Map has been read.
    pub last: Option<&'a LastPublished>,
    pub zones: &'a ZoneMap,
    /// `--ignore-slice-managers`.
    pub ignored_managers: &'a [String],
}

/// Builds the export from a ServiceExport, its Service and that Service's slices.
pub(crate) fn assemble<'a>(
    export: &ExportObject,
    service: Option<&ServiceObject>,
    slices: impl IntoIterator<Item = &'a SliceObject>,
    cluster: &ExportContext,
) -> Result<LocalExport, Invalid> {
    let service = match service {
        _ if !cluster.in_scope => return Err(Invalid::OutOfScope),
        None => return Err(Invalid::NoService),
        Some(ServiceObject::ExternalName) => return Err(Invalid::ExternalName),
        Some(ServiceObject::Exportable(service)) => service,
    };
    let mut spec = plain_spec(export, service);
    let annotations = export.settings_with(&service.settings);
    let mut settings = Settings::new(&annotations, cluster.last);
    settings.steer(&mut spec, cluster.policy)?;
    offer::apply(&mut settings, &mut spec)?;
    let mut omissions = Omissions::default();
    omissions.check_spec(&mut spec);
    let metadata_error = make_exportable(&mut spec);

    let (mut targets, mut copied_by) = (Vec::new(), None);
    for slice in slices {
        if let Some(manager) = slice.copied_by(cluster.ignored_managers) {
            copied_by = copied_by.max(Some(manager));
            continue;
        }
        for omission in slice.omissions.iter() {
            omissions.add(omission.clone());
        }
        let bindings = bindings(service, &spec, slice, &mut omissions);
        for endpoint in &slice.endpoints {
            if !spec.ip_families.contains(&endpoint.family()) {
                omissions.add(Omission::Family(endpoint.family()));
                continue;
            }
            let endpoint = with_zone_ids(endpoint, &spec, cluster.zones, &mut omissions);
            let bindings = bindings.clone();
            targets.extend(bindings.map(|bindings| Target { endpoint, bindings }));
        }
    }
    targets.sort_by_key(|target| target.endpoint.address);
    let copies = targets.chunk_by(|a, b| a.endpoint.address == b.endpoint.address);
    let targets =
        Target::group(copies.flat_map(|copies| healthiest(copies, &spec, &mut omissions)));

    let ready = targets.iter().filter(|one| one.endpoint.ready);
    let staying = (targets.iter()).filter(|one| one.endpoint.ready || !one.endpoint.terminating);
    let ready = ready.flat_map(Target::sockets).count();
    let staying = staying.flat_map(Target::sockets).count();
    spec.mostly_unready = ready > 0 && 2 * ready < staying;
    // Readiness must not decide which labels are exported.
    spec.mostly_unready = spec.mostly_unready && fits(&spec);

    let sentences = omissions.iter().map(ToString::to_string);
    let sentences: Vec<_> = sentences
        .chain(metadata_error)
        .chain(export.parse_error.clone())
        .chain(settings.explained_faults())
        .collect();
    Ok(LocalExport {
        needs_instances: spec.offer.attributes.is_some(),
        spec: spec.interned(),
        targets,
        left_out: (!sentences.is_empty()).then(|| sentences.join(". ")),
        copied_by: copied_by.cloned(),
    })
}

/// Before any annotation applies.
fn plain_spec(export: &ExportObject, service: &Exportable) -> Spec {
    Spec {
        ports: service.ports.iter().map(|(port, _)| port.clone()).collect(),
        ip_families: service.families.to_vec(),
        routing: service.routing.clone(),
        labels: export.labels.clone(),
        annotations: export.annotations.clone(),
        publish_not_ready: service.publish_not_ready
            && service.service_type == ServiceType::Headless,
        ..Spec::new(service.service_type, export.created_millis)
    }
}

/// A sentence for each of the export's annotations that does not parse.
pub(crate) fn annotation_faults(export: &ExportObject, service: &Exportable) -> Vec<String> {
    let mut spec = plain_spec(export, service);
    let annotations = export.settings_with(&service.settings);
    // With a last value for each, none ends the parsing.
    let last = LastPublished {
        spec: Some(spec.clone().into()),
        cluster: None,
    };
    let mut settings = Settings::new(&annotations, Some(&last));
    let _ = settings.steer(&mut spec, &ClusterPolicy::default());
    let _ = offer::apply(&mut settings, &mut spec);
    settings.faults()
}

fn with_zone_ids(
    endpoint: &Endpoint,
    spec: &Spec,
    zones: &ZoneMap,
    omissions: &mut Omissions,
) -> Endpoint {
    // Importers make the hints of `trafficDistribution` themselves.
    let is_implied = |hint: &ZoneHint| {
        spec.routing.traffic_distribution.is_some()
            && endpoint.place.zone.as_ref() == Some(&hint.name)
    };
    let hint = endpoint
        .place
        .hint
        .as_ref()
        .filter(|hint| !is_implied(hint));
    let hint = hint.map(|hint| ZoneHint::new(&hint.name, zones.id_of(&hint.name).as_deref()));
    if hint == Some(None) {
        omissions.add(Omission::Hint(endpoint.address));
    }
    let mut endpoint = endpoint.clone();
    endpoint.change_place(|place| {
        place.zone_id = place.zone.as_deref().and_then(|zone| zones.id_of(zone));
        place.hint = hint.flatten();
    });
    endpoint
}

/// For each port, one of the endpoints that have the same address. To kube-proxy they are one, but
/// DNS has a name for each that is ready.
fn healthiest(copies: &[Target], spec: &Spec, omissions: &mut Omissions) -> Vec<Target> {
    if copies.len() == 1 {
        return copies.to_vec();
    }
    let mut worst_first = Vec::from_iter(copies.iter().flat_map(Target::by_port));
    worst_first.sort();
    let kept = BTreeMap::from_iter(worst_first.iter().map(|copy| (copy.key(), copy)));
    for copy in &worst_first {
        if spec.service_type == ServiceType::Headless
            && copy.endpoint.ready
            && copy.endpoint.place.hostname != kept[&copy.key()].endpoint.place.hostname
            && let Some(name) = copy.endpoint.place.hostname.clone()
        {
            omissions.add(Omission::SharedAddress(copy.endpoint.address, name));
        }
    }
    Target::group(kept.into_values().cloned())
}

/// The exported ports that the slice's endpoints serve. `None` if those are of no use.
fn bindings(
    service: &Exportable,
    spec: &Spec,
    slice: &SliceObject,
    omissions: &mut Omissions,
) -> Option<Arc<[Binding]>> {
    let bind = |port: &Port| {
        let (_, target_port) = service
            .ports
            .iter()
            .find(|(own, _)| own.name == port.name)?;
        let (_, _, endpoint_port) = slice
            .ports
            .iter()
            .find(|(name, protocol, _)| *name == port.name && *protocol == port.protocol)?;
        if endpoint_port.is_none() && !slice.endpoints.is_empty() {
            omissions.add(Omission::PortNumber(port.name.clone()));
        }
        Some(Binding {
            name: port.name.clone(),
            protocol: port.protocol,
            service_port: port.port,
            target_port: target_port.clone(),
            endpoint_port: (*endpoint_port)?,
        })
    };
    let mut bound: Vec<_> = spec.ports.iter().filter_map(bind).collect();
    bound.sort();
    // DNS gives out a headless service's addresses, ports or not.
    (!bound.is_empty() || service.service_type == ServiceType::Headless).then(|| bound.into())
}
