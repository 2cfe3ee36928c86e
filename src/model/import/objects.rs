//! Compact projections of the objects that make up an import.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;

use super::merge::Shape;
use super::metadata::OwnMetadata;
use crate::api::{ServiceImportPort, ServiceImportSpec, ServiceImportStatus, marks};
use crate::model::format::beacon::OVERDUE;
use crate::model::health::{Heartbeat, Pods};
use crate::model::policy::Reason;
use crate::model::spec::Routing;
use crate::model::{ClusterId, Endpoint, IpFamily, Port, Share, Version, Versions};

/// Who made an object, by its labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Manager {
    Us,
    AwsController,
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ImportObject {
    pub uid: Arc<str>,
    pub manager: Manager,
    pub deleting: bool,
    /// Only those that we set.
    pub labels: Vec<(Arc<str>, Arc<str>)>,
    pub annotations: Vec<(Arc<str>, Arc<str>)>,
    /// Absent if it does not parse.
    pub spec: Option<ServiceImportSpec>,
    pub status: ServiceImportStatus,
    /// Present if a user has declared it and we fill it in. The labels, the annotations and the spec
    /// above are then what we would have written.
    pub declared: Option<Box<Declaration>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Declaration {
    /// As the user wrote it.
    pub shape: Shape,
    /// It was ours before, and our label would make it so again.
    pub has_our_label: bool,
}

impl ImportObject {
    /// Whether it is somebody else's, and shows nothing of another controller.
    pub(crate) fn is_blank(&self) -> bool {
        self.manager == Manager::Other
            && !self.deleting
            && self.status.clusters.is_empty()
            && self.spec.as_ref().is_some_and(|spec| spec.ips.is_empty())
    }

    pub(crate) fn metadata(&self) -> OwnMetadata {
        let owned = |(key, text): &(Arc<str>, Arc<str>)| (key.to_string(), text.to_string());
        OwnMetadata {
            labels: self.labels.iter().map(owned).collect(),
            annotations: self.annotations.iter().map(owned).collect(),
        }
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        let (_, value) = self.annotations.iter().find(|(own, _)| **own == *key)?;
        Some(value)
    }

    pub(crate) fn origin(&self) -> Option<&str> {
        self.annotation(marks::ORIGIN)
    }

    pub(crate) fn clusters(&self) -> impl Iterator<Item = ClusterId> {
        let listed = self.status.clusters.iter();
        listed.filter_map(|status| status.cluster.parse().ok())
    }

    pub(crate) fn ips(&self) -> Vec<IpAddr> {
        self.spec
            .iter()
            .flat_map(|spec| &spec.ips)
            .filter_map(|ip| ip.parse().ok())
            .collect()
    }
}

/// The fields of a derived Service that we decide.
#[derive(Clone, Debug, PartialEq, Hash)]
pub(crate) struct ServiceContent {
    /// The UID of the import.
    pub owner: Arc<str>,
    pub ports: Vec<Port>,
    pub routing: Routing,
    pub dual_stack: bool,
    pub metadata: Option<Arc<OwnMetadata>>,
    /// It leads to one cluster, and is not the import's own Service.
    pub per_cluster: bool,
    /// When to delete a Service that the AWS controller left and that the import no longer names.
    pub retire_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub(crate) struct DerivedService {
    pub name: Arc<str>,
    pub uid: Arc<str>,
    pub manager: Manager,
    pub deleting: bool,
    /// Empty for a headless one.
    pub ips: Vec<IpAddr>,
    pub content: ServiceContent,
    /// The annotation that lists the optional fields which we set.
    pub set_fields: Option<Arc<str>>,
    /// Nothing outside `content` has been edited: it has our labels, no selector, and so on.
    pub intact: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SliceEndpoint {
    pub endpoint: Endpoint,
    /// The zone that it is hinted for, by this cluster's name.
    pub hint: Option<Arc<str>>,
    /// Present if it is ready in its own cluster, and not here.
    pub withheld: Option<Reason>,
    /// What the checks have shown, where that decides anything.
    pub pods: Option<Pods>,
}

/// The fields of an imported slice that we decide.
#[derive(Clone, Debug, PartialEq, Hash)]
pub(crate) struct SliceContent {
    /// The UID of the import.
    pub owner: Arc<str>,
    /// The derived Service's name.
    pub service: Arc<str>,
    /// Absent if the label has been damaged.
    pub cluster: Option<ClusterId>,
    pub family: IpFamily,
    pub headless: bool,
    pub ports: Vec<Port>,
    pub endpoints: Vec<SliceEndpoint>,
    pub stale: bool,
    /// Its Service is a per-cluster one.
    pub per_cluster: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ImportedSlice {
    pub name: Arc<str>,
    pub uid: Arc<str>,
    pub manager: Manager,
    pub content: SliceContent,
    /// A new version alone causes no write.
    pub version: Version,
    /// Nothing outside `content` has been edited.
    pub intact: bool,
}

impl ImportedSlice {
    pub(crate) fn is_from(&self, clusters: &BTreeSet<ClusterId>) -> bool {
        let cluster = self.content.cluster.as_ref();
        cluster.is_some_and(|cluster| clusters.contains(cluster))
    }

    pub(crate) fn withholds(&self, reason: Reason) -> bool {
        let mut entries = self.content.endpoints.iter();
        entries.any(|entry| entry.withheld == Some(reason))
    }
}

/// Everything that this cluster has of one import. Services and slices of other managers are left out.
#[derive(Clone, Debug, Default)]
pub(crate) struct Existing {
    pub import: Option<Arc<ImportObject>>,
    pub services: Vec<Arc<DerivedService>>,
    pub slices: Vec<Arc<ImportedSlice>>,
    pub per_cluster_services: Vec<Arc<DerivedService>>,
    pub per_cluster_slices: Vec<Arc<ImportedSlice>>,
    /// What they recorded at an earlier look, in case somebody has deleted them since.
    pub remembered: Recorded,
}

/// The versions of pages that an import's objects record.
pub(crate) type Recorded = BTreeSet<(ClusterId, Versions)>;

impl Existing {
    pub(crate) fn is_empty(&self) -> bool {
        self.import.is_none()
            && self.all_services().next().is_none()
            && self.all_slices().next().is_none()
    }

    /// One of our annotations on the import.
    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.import.as_ref()?.annotation(key)
    }

    pub(crate) fn all_services(&self) -> impl Iterator<Item = &Arc<DerivedService>> {
        self.services.iter().chain(&self.per_cluster_services)
    }

    pub(crate) fn all_slices(&self) -> impl Iterator<Item = &Arc<ImportedSlice>> {
        self.slices.iter().chain(&self.per_cluster_slices)
    }

    /// The addresses that the import has.
    pub(crate) fn published_ips(&self) -> Vec<IpAddr> {
        self.import.iter().flat_map(|import| import.ips()).collect()
    }

    pub(super) fn slices_of(
        &self,
        cluster: &ClusterId,
    ) -> impl Iterator<Item = &Arc<ImportedSlice>> {
        (self.slices.iter()).filter(move |slice| slice.content.cluster.as_ref() == Some(cluster))
    }

    /// A slice under this cluster's own id has a stamp only if it came from another cluster with that id.
    pub(super) fn has_stamps_of(&self, cluster: &ClusterId) -> bool {
        self.slices_of(cluster).any(|slice| slice.version.stamp > 0)
    }

    /// The cluster's heartbeat, as the slices show the last verdict.
    pub(crate) fn heartbeat_of(&self, cluster: &ClusterId) -> Heartbeat {
        let entries = || {
            self.slices_of(cluster)
                .flat_map(|one| &one.content.endpoints)
        };
        let is_stale = self.slices_of(cluster).any(|slice| slice.content.stale);
        if is_stale && entries().any(|entry| entry.pods == Some(Pods::Accepting)) {
            Heartbeat::Stale
        } else if is_stale {
            Heartbeat::Expired
        } else if entries().any(|one| matches!(one.withheld, Some(Reason::Down | Reason::Reused))) {
            Heartbeat::Silent
        } else {
            Heartbeat::Unknown
        }
    }

    /// Whether slices mark the share as stale, and its cluster has written nothing since.
    pub(crate) fn has_given_up(&self, share: &Share) -> bool {
        // With an address that the share lacks, the mark may be for a predecessor.
        let marks_it = |slice: &Arc<ImportedSlice>| {
            let has = |entry: &SliceEndpoint| {
                (share.targets.iter()).any(|one| one.endpoint.address == entry.endpoint.address)
            };
            slice.content.stale && slice.content.endpoints.iter().all(has)
        };
        let newest = self.slices_of(&share.source.cluster).map(|slice| {
            // The mirror trails the pages.
            let margin = slice
                .version
                .pages
                .as_ref()
                .map_or(0, |_| OVERDUE.as_millis() as u64);
            slice.version.stamp.saturating_add(margin)
        });
        share.version.stamp > 0
            && Some(share.version.stamp) <= newest.max()
            && self.slices_of(&share.source.cluster).any(marks_it)
    }
}

impl Shape {
    pub(crate) fn from_spec(spec: &ServiceImportSpec) -> Self {
        let port = |port: &ServiceImportPort| {
            Port::from_fields(
                port.name.as_deref(),
                port.protocol.as_deref(),
                port.port,
                port.app_protocol.as_deref(),
            )
        };
        let seconds = spec
            .session_affinity_config
            .as_ref()
            .and_then(|config| config.client_ip.as_ref()?.timeout_seconds);
        Self {
            service_type: spec.service_type,
            ports: spec.ports.iter().filter_map(port).collect(),
            families: spec
                .ip_families
                .iter()
                .filter_map(|family| IpFamily::parse(family))
                .collect(),
            routing: Routing::from_fields(
                spec.session_affinity.as_deref(),
                seconds,
                spec.internal_traffic_policy.as_deref(),
                spec.traffic_distribution.as_deref(),
            ),
        }
    }

    pub(crate) fn to_spec(&self, ips: &[IpAddr], families: &[IpFamily]) -> ServiceImportSpec {
        let port = |port: &Port| ServiceImportPort {
            name: Some(port.name.to_string()).filter(|name| !name.is_empty()),
            protocol: Some(port.protocol.as_str().into()),
            app_protocol: port.app_protocol.as_deref().map(Into::into),
            port: port.port.into(),
        };
        ServiceImportSpec {
            service_type: self.service_type,
            ports: self.ports.iter().map(port).collect(),
            ips: ips.iter().map(ToString::to_string).collect(),
            ip_families: families
                .iter()
                .map(|family| family.as_str().into())
                .collect(),
            session_affinity: Some(self.routing.affinity().into()),
            session_affinity_config: self.routing.affinity_config(),
            internal_traffic_policy: Some(self.routing.internal_traffic_policy().into()),
            traffic_distribution: self.routing.traffic_distribution.as_deref().map(Into::into),
        }
    }
}
