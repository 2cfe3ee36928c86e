//! Whether traffic can flow from this cluster to one service and, if not, why and what to do.
//!
//! The import here decides, since that is what kube-proxy and DNS act on. Cloud Map only explains it.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::time::Duration;

use serde::Serialize;

use super::local::LocalObjects;
use crate::api::{Condition, ConditionStatus, ServiceType, marks};
use crate::diagnose::doctor::Outcome;
use crate::diagnose::output::{counted, joined, roughly, some_of};
use crate::diagnose::summary::{Exporter, ServiceSummary, addresses, describe_port};
use crate::model::conditions::{
    ENDPOINTS_REFUSED, FINDINGS, FROZEN, NO_READY_ENDPOINTS, NOT_EXPORTED, NOT_IN_IMPORT_CLUSTERS,
    NOT_IN_PEERS, READY, SERVING, UNREACHABLE, find, find_problem, is_true,
};
use crate::model::export::conditions::why_invalid;
use crate::model::export::local::{Invalid, ServiceObject};
use crate::model::health::Pods;
use crate::model::import::merge::Shape;
use crate::model::import::objects::{ImportObject, Manager, SliceContent};
use crate::model::policy::Reason;
use crate::model::{ClusterId, Endpoint, IpFamily, ServiceKey, printable};

const IF_IT_LASTS: &str = "If this lasts more than some seconds, run `cloudmap-mcs doctor`";

#[derive(Debug, Serialize)]
pub(crate) struct Verdict {
    /// `None` if that cannot be told.
    pub flows: Option<bool>,
    /// A fixed word, for scripts.
    pub reason: &'static str,
    pub message: String,
    pub remedy: Option<String>,
}

impl Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.remedy {
            Some(remedy) => write!(f, "{}. {remedy}.", self.message),
            None => write!(f, "{}.", self.message),
        }
    }
}

impl Verdict {
    /// `cloud_map` is absent if it cannot be read.
    pub(crate) fn of(here: &LocalObjects, cloud_map: Option<InCloudMap>) -> Self {
        Evidence { here, cloud_map }.verdict()
    }

    pub(crate) fn unknown(key: &ServiceKey, why: impl Display, remedy: impl Display) -> Self {
        Self {
            flows: None,
            reason: "Unknown",
            message: format!(
                "Whether traffic can flow from this cluster to {key} is unknown: {why}"
            ),
            remedy: Some(remedy.to_string()),
        }
    }
}

/// What Cloud Map holds under the service's name.
#[derive(Clone, Copy)]
pub(crate) struct InCloudMap<'a> {
    pub service: Option<&'a ServiceSummary>,
    /// Other systems' too.
    pub instances: usize,
    pub agrees: bool,
}

struct Evidence<'a> {
    here: &'a LocalObjects,
    cloud_map: Option<InCloudMap<'a>>,
}

/// A reason, its cause in words, and the remedy.
struct Obstacle(&'static str, String, String);

fn obstacle(reason: &'static str, cause: impl Display, remedy: impl Display) -> Obstacle {
    Obstacle(reason, cause.to_string(), remedy.to_string())
}

/// An endpoint that gets traffic, with its slice.
type Route<'a> = (&'a SliceContent, &'a Endpoint);

fn clusters_of(routes: &[Route]) -> String {
    clusters(routes.iter().flat_map(|(slice, _)| &slice.cluster))
}

fn clusters<'a>(ids: impl Iterator<Item = &'a ClusterId>) -> String {
    let ids: BTreeSet<_> = ids.collect();
    let plural = if ids.len() == 1 { "" } else { "s" };
    format!("cluster{plural} {}", some_of(ids))
}

fn no_remote_pods<'a>(exporters: impl Iterator<Item = &'a ClusterId>) -> Obstacle {
    obstacle(
        "NoEndpoints",
        format!(
            "it is exported by {}, with no ready endpoint",
            clusters(exporters)
        ),
        "There, check the Service's selector and its pods, or run this command",
    )
}

/// Whether the controller has imported all there is, and nothing of that is ready.
fn is_reported_empty(import: &ImportObject) -> bool {
    let conditions = &import.status.conditions;
    is_true(conditions, READY)
        && find(conditions, SERVING).is_some_and(|one| &*one.reason == NO_READY_ENDPOINTS)
}

/// The controller's own account of why an object is not ready.
fn complaint(conditions: &[Condition]) -> Option<String> {
    let found = find(conditions, READY).filter(|one| one.status == ConditionStatus::False)?;
    Some(printable(found.message.trim_end_matches('.')))
}

impl Evidence<'_> {
    fn verdict(&self) -> Verdict {
        let (key, import) = (&self.here.key, self.here.objects.import.as_ref());
        let routes = match import.filter(|one| !one.is_blank() || self.service().is_some()) {
            None => Err(self.why_no_import()),
            Some(import) if import.manager == Manager::Other => {
                let why = "its ServiceImport is another controller's";
                return Verdict::unknown(key, why, "Ask that controller, or delete the import");
            }
            Some(import) if let Some(frozen) = find(&import.status.conditions, FROZEN) => {
                let why = "its import is frozen, so its endpoints are not followed";
                let reason = FROZEN;
                return Verdict {
                    reason,
                    ..Verdict::unknown(key, why, printable(&frozen.message))
                };
            }
            Some(import) => self.open_routes(import),
        };
        let (flows, Obstacle(reason, cause, remedy)) = match routes {
            Ok((shape, routes)) => (true, self.describe_flow(&shape, &routes)),
            Err(obstacle) => (false, obstacle),
        };
        let can = if flows { "can" } else { "cannot" };
        Verdict {
            flows: Some(flows),
            reason,
            message: format!("Traffic {can} flow from this cluster to {key}: {cause}"),
            remedy: Some(remedy).filter(|remedy| !remedy.is_empty()),
        }
    }

    fn describe_flow(&self, shape: &Shape, routes: &[Route]) -> Obstacle {
        let addresses: BTreeSet<_> = routes.iter().map(|(_, one)| one.address).collect();
        let count = counted(addresses.len(), "endpoint");
        let flow = format!("{count} in {}", clusters_of(routes));
        match self.caveat(shape, routes) {
            Some(Obstacle(reason, but, remedy)) => obstacle(reason, flow + ", but " + &but, remedy),
            None => obstacle("Ready", flow, ""),
        }
    }

    fn own(&self) -> Option<&ClusterId> {
        Some(&self.here.own.as_ref()?.cluster)
    }

    fn service(&self) -> Option<&ServiceSummary> {
        self.cloud_map?.service
    }

    fn exporters(&self) -> impl Iterator<Item = &Exporter> {
        self.service().into_iter().flat_map(|one| &one.exporters)
    }

    fn why_no_import(&self) -> Obstacle {
        let (here, namespace) = (self.here, self.here.key.namespace());
        match self.cloud_map {
            Some(stored) if stored.service.is_none() && self.here.local_export().is_none() => {
                self.why_not_exported(stored.instances)
            }
            _ if !here.settings.mode.imports() => obstacle(
                "ExportOnly",
                "the controller runs with --mode=export, and imports nothing",
                "Set the mode to both",
            ),
            _ if here.in_scope.is_none() => obstacle(
                "NoNamespace",
                format!("this cluster has no namespace {namespace}"),
                format!("Run `kubectl create namespace {namespace}`"),
            ),
            _ if here.in_scope == Some(false) => self.out_of_scope(),
            _ if self.is_left_out_by_exports() => obstacle(
                NOT_IN_IMPORT_CLUSTERS,
                "the import-clusters of every export leaves this cluster out",
                "Add this cluster's id to that annotation of an export",
            ),
            _ if self.is_left_out_by_peers() => obstacle(
                NOT_IN_PEERS,
                format!(
                    "every cluster that exports it {}",
                    Reason::Unlisted.predicate()
                ),
                "List one",
            ),
            None if here.own.is_none() && here.local_export().is_none() => self.why_not_exported(0),
            _ => obstacle("NoImport", "this cluster has no ServiceImport", IF_IT_LASTS),
        }
    }

    fn is_left_out_by_exports(&self) -> bool {
        let is_left_out = |one: &Exporter| {
            let both = self.own().zip(one.import_clusters.as_ref());
            both.is_some_and(|(own, allowed)| one.cluster != *own && !allowed.contains(own))
        };
        self.here.local_export().is_none()
            && self.service().is_some()
            && self.exporters().all(is_left_out)
    }

    fn is_left_out_by_peers(&self) -> bool {
        let (peers, own) = (&self.here.settings.peers, self.service().and(self.own()));
        own.is_some_and(|own| self.exporters().all(|one| !peers.admits(&one.cluster, own)))
    }

    /// A condition of the import that says what is wrong with its endpoints.
    fn finding(&self, kind: &'static str, cause: &str) -> Option<Obstacle> {
        let found = find_problem(&self.here.objects.import.as_ref()?.status.conditions, kind)?;
        Some(obstacle(kind, cause, printable(&found.message)))
    }

    fn out_of_scope(&self) -> Obstacle {
        let namespace = self.here.key.namespace();
        obstacle(
            "NamespaceExcluded",
            format!("the controller leaves the namespace {namespace} out"),
            "Change the namespace's labels, --namespace-selector or --exclude-namespaces",
        )
    }

    fn why_not_exported(&self, instances: usize) -> Obstacle {
        let (namespace, name) = (self.here.key.namespace(), self.here.key.name());
        // Without Cloud Map, an export that leaves this cluster out looks like none.
        let nobody = match self.cloud_map {
            Some(_) => "no cluster exports it",
            None => "no cluster exports it to this one",
        };
        match (&self.here.objects.export, &self.here.objects.service) {
            (Some((_, Err(Invalid::OutOfScope))), _) => self.out_of_scope(),
            (Some((_, Err(invalid))), _) => {
                let cause = "the ServiceExport here is not valid";
                obstacle("InvalidExport", cause, why_invalid(invalid).1)
            }
            (_, Some(_)) if !self.here.settings.mode.exports() => obstacle(
                NOT_EXPORTED,
                "no cluster exports it, and the controller here runs with --mode=import",
                "Set the mode to both, and create a ServiceExport",
            ),
            (_, Some(_)) => obstacle(
                NOT_EXPORTED,
                format!("this cluster has the Service, but {nobody}"),
                format!("Create a ServiceExport {name} in the namespace {namespace}"),
            ),
            _ if instances > 0 => obstacle(
                "ForeignInstances",
                format!(
                    "no cluster exports it. Cloud Map has {} of ECS, another system or another clusterset there, which no import takes",
                    counted(instances, "instance")
                ),
                "Reach ECS through a Service with the annotation cloudmap-mcs.internal/endpoints-from, or compare the clusterset ids",
            ),
            _ => obstacle(
                NOT_EXPORTED,
                nobody,
                "Check the name, and that the exporting cluster has the same clusterset, account, region and layout",
            ),
        }
    }

    /// The endpoints that a client here reaches. Never empty.
    fn open_routes(&self, import: &ImportObject) -> Result<(Shape, Vec<Route<'_>>), Obstacle> {
        let incomplete = |cause| {
            let remedy = complaint(&import.status.conditions).unwrap_or(IF_IT_LASTS.into());
            obstacle("ImportIncomplete", cause, remedy)
        };
        let shape = import.spec.as_ref().map(Shape::from_spec);
        let shape = shape.ok_or_else(|| incomplete("the ServiceImport cannot be read"))?;
        let headless = shape.service_type == ServiceType::Headless;
        let mut ips = import.ips();
        ips.retain(|ip| self.here.objects.derived_ips.contains(ip));
        if !headless && ips.is_empty() {
            return Err(incomplete("the import has no derived Service with an IP"));
        }

        let slices = self.here.objects.slices.iter().map(|slice| &slice.content);
        let mut routes: Vec<Route> = slices
            .filter(|slice| headless || ips.iter().any(|ip| IpFamily::of(*ip) == slice.family))
            .flat_map(|slice| (slice.endpoints.iter()).map(move |one| (slice, &one.endpoint)))
            // kube-proxy falls back on endpoints that are shutting down. DNS does not.
            .filter(|(_, one)| one.ready || (!headless && one.serving && one.terminating))
            .collect();
        if routes.is_empty() {
            self.finding(ENDPOINTS_REFUSED, "its addresses are refused")
                .map_or(Ok(()), Err)?;
            let ready = self.service().map_or(0, |one| one.ready_endpoints);
            return Err(match self.why_no_pods() {
                Some(no_pods) if ready == 0 => no_pods,
                _ if self.service().is_some() && ready == 0 => {
                    no_remote_pods(self.exporters().map(|one| &one.cluster))
                }
                _ if self.cloud_map.is_none() && is_reported_empty(import) => {
                    no_remote_pods(Vec::from_iter(import.clusters()).iter())
                }
                _ => incomplete("the import has no ready endpoint"),
            });
        }
        if !headless && shape.routing.node_local {
            let all = clusters_of(&routes);
            routes.retain(|(_, one)| one.place.node.is_some());
            if routes.is_empty() {
                return Err(obstacle(
                    "NodeLocal",
                    format!(
                        "internalTrafficPolicy is Local, which reaches only pods on the client's node, and all are in {all}"
                    ),
                    "Set it to Cluster in the exported Service",
                ));
            }
        }
        if routes.iter().any(|(_, one)| one.ready) {
            routes.retain(|(_, one)| one.ready);
            if self.service().is_some() && !routes.iter().any(|route| self.is_current(route)) {
                return Err(obstacle(
                    "ImportOutdated",
                    "the import has only endpoints that their clusters no longer report as ready",
                    IF_IT_LASTS,
                ));
            }
        }
        let is_dead = |(slice, endpoint): &Route| {
            let mut entries = slice.endpoints.iter();
            entries.any(|one| {
                one.endpoint.address == endpoint.address && one.pods > Some(Pods::Accepting)
            })
        };
        if routes.iter().all(is_dead) {
            self.finding(UNREACHABLE, "none of its endpoints answers")
                .map_or(Ok(()), Err)?;
        }
        if let Some(dns) = &self.here.objects.dns
            && dns.result == Outcome::Fail
        {
            let by_ip = (!headless).then(|| format!(". Only its IP works, {}", joined(ips)));
            let by_ip = by_ip.unwrap_or_default();
            let remedy = dns.remedy.as_deref().unwrap_or(IF_IT_LASTS);
            return Err(obstacle("NoDns", format!("{}{by_ip}", dns.message), remedy));
        }
        Ok((shape, routes))
    }

    /// Whether the endpoint's own cluster still calls it ready.
    fn is_current(&self, (slice, endpoint): &Route) -> bool {
        let is_local = slice.cluster.as_ref() == self.own();
        match self.here.local_export() {
            Some(export) if is_local => export.targets.iter().any(|one| one.endpoint.ready),
            _ => (self.exporters()).any(|one| one.ready.contains(&endpoint.address)),
        }
    }

    /// Why this cluster's own export has no ready endpoint, if it has an export without one.
    fn why_no_pods(&self) -> Option<Obstacle> {
        let (here, namespace) = (self.here, self.here.key.namespace());
        let targets = &here.local_export()?.targets;
        if targets.iter().any(|one| one.endpoint.ready) {
            return None;
        }
        let count = addresses(targets, false).len();
        let Some(ServiceObject::Exportable(service)) = &here.objects.service else {
            return None;
        };
        let (cause, remedy) = match printable(&service.selector).as_str() {
            "" => (
                "the Service here has no selector, and no ready endpoint".into(),
                "Check whatever writes its EndpointSlices".into(),
            ),
            selector if count == 0 => (
                format!(
                    "the selector {selector} of the Service here finds no running pod with its target port"
                ),
                format!("Compare it with `kubectl -n {namespace} get pods --show-labels`"),
            ),
            selector => (
                format!(
                    "the Service here has {}, and none is ready",
                    counted(count, "endpoint")
                ),
                format!("See why: `kubectl -n {namespace} describe pods -l {selector}`"),
            ),
        };
        Some(Obstacle("NoEndpoints", cause, remedy))
    }

    /// When the traffic will leave the first of the silent clusters, and how to move it now.
    fn what_next(&self, (slice, _): &Route, silent: &[Route]) -> String {
        let exporter = (self.exporters()).find(|one| slice.cluster.as_ref() == Some(&one.cluster));
        let accepts = (slice.endpoints.iter()).any(|one| one.pods == Some(Pods::Accepting));
        let when = match exporter.and_then(|one| one.stale_in) {
            _ if accepts => {
                "It keeps its traffic while they accept connections, for up to an hour".into()
            }
            _ if slice.stale => "It keeps its traffic while no other cluster can take that".into(),
            Some(Duration::MAX) => {
                "With --cluster-ttl=0, only failed checks take its traffic away".into()
            }
            left => format!(
                "Where other clusters can take it, traffic leaves in about {}, unless the controller's checks of those pods decide first",
                roughly(left.unwrap_or_default())
            ),
        };
        // The annotation is replaced, so it must keep those that are avoided already.
        let ids = silent.iter().flat_map(|(slice, _)| &slice.cluster);
        let ids = BTreeSet::from_iter(ids.chain(self.here.avoid.ids()).map(ClusterId::as_str));
        let (key, id) = (marks::AVOID, Vec::from_iter(ids).join(","));
        format!(
            "{when}. To move it now: `kubectl annotate --overwrite namespace kube-system {key}={id}`"
        )
    }

    /// What keeps some of the traffic from flowing, or may.
    fn caveat(&self, shape: &Shape, routes: &[Route]) -> Option<Obstacle> {
        let headless = shape.service_type == ServiceType::Headless;
        let is_silent = |(slice, _): &Route| {
            let mut silent = self.exporters().filter(|one| one.silent);
            slice.stale || silent.any(|one| slice.cluster.as_ref() == Some(&one.cluster))
        };
        let silent: Vec<_> = routes.iter().copied().filter(is_silent).collect();
        let ports = || routes.iter().flat_map(|(slice, _)| &slice.ports);
        let unserved = shape.ports.iter();
        let unserved = unserved.filter(|port| ports().all(|served| served.name != port.name));
        let unserved: Vec<_> = unserved.map(describe_port).collect();
        let nodes: BTreeSet<_> = routes.iter().flat_map(|(_, one)| &one.place.node).collect();
        let export = self.here.objects.export.as_ref();

        Some(if !routes.iter().any(|(_, one)| one.ready) {
            let remedy = "Start new pods, or see why they are not ready";
            obstacle("Terminating", "all are shutting down", remedy)
        } else if !headless && shape.routing.node_local {
            let nodes = some_of(nodes.into_iter().map(|node| printable(node)));
            obstacle(
                "NodeLocal",
                format!("internalTrafficPolicy is Local, so only from pods on {nodes}"),
                "If others need it, set it to Cluster in the exported Service",
            )
        } else if !headless && !unserved.is_empty() {
            obstacle(
                "PortWithoutEndpoints",
                format!("none at the port {}", some_of(unserved)),
                "Check that port's targetPort, and the clusters that export it",
            )
        } else if let Some(found) = FINDINGS
            .into_iter()
            .find_map(|kind| self.finding(kind, "not all is well with its exporters' pods"))
        {
            found
        } else if let Some(first) = silent.first() {
            let ids = clusters_of(&silent);
            let cause = format!("no heartbeat comes from {ids}, whose pods may be gone");
            obstacle("SilentCluster", cause, self.what_next(first, &silent))
        } else if let Some(one) = self.exporters().find(|one| one.traffic.overridden) {
            let (id, share) = (&one.cluster, one.traffic.share_percent);
            obstacle(
                "TrafficOverridden",
                format!("cluster {id} gets {share}% of it against a drain, a weight of 0 or avoid"),
                "Give the other clusters more ready endpoints",
            )
        } else if let Some(no_pods) = self.why_no_pods() {
            Obstacle("NoLocalEndpoints", no_pods.1, no_pods.2)
        } else if let Some(why) = export.and_then(|(export, _)| complaint(&export.conditions)) {
            obstacle("ExportNotReady", "this cluster's export is not ready", why)
        } else if self.cloud_map.is_none() && self.own().is_some() {
            let cause = "Cloud Map cannot be read, so they may be out of date";
            obstacle("CloudMapUnread", cause, "Run `cloudmap-mcs doctor`")
        } else if self.cloud_map.is_some_and(|stored| !stored.agrees) {
            let cause = "Cloud Map and this cluster disagree";
            obstacle("Disagreement", cause, IF_IT_LASTS)
        } else {
            return None;
        })
    }
}

#[cfg(test)]
mod tests;
