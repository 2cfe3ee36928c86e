//! What a plan is made from, besides the objects that exist.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::capabilities::Capabilities;
use super::step::SliceWrite;
use crate::model::conditions::ConditionUpdate;
use crate::model::import::merge::Shape;
use crate::model::import::metadata::OwnMetadata;
use crate::model::import::routes::EndpointGroup;
use crate::model::import::service_metadata::MetadataRules;
use crate::model::import::steer::Steering;
use crate::model::{ClusterId, is_dns_label};

#[derive(Clone, Debug)]
pub(crate) struct DesiredImport {
    pub shape: Shape,
    pub metadata: OwnMetadata,
    pub clusters: Vec<ClusterId>,
    pub groups: Vec<EndpointGroup>,
    /// Clusters whose endpoints are unknown. Their slices keep those that they have.
    pub unread_clusters: BTreeSet<ClusterId>,
    /// Those of their slices in which other endpoints are to get traffic.
    pub restated: Vec<SliceWrite>,
    /// The import and its Service differ, and only a read can tell which was edited. So only
    /// `metadata` and `restated` are written.
    pub is_disputed: bool,
    /// The conditions that say what is wrong with endpoints.
    pub findings: Vec<ConditionUpdate>,
    pub per_cluster: Vec<PerCluster>,
    pub steering: Steering,
    /// Why the import no longer follows Cloud Map.
    pub frozen: Option<String>,
}

/// The time, the settings, and what this cluster's API server accepts.
pub(crate) struct PlanContext<'a> {
    pub now: Timestamp,
    pub takeover_grace: Duration,
    pub service_metadata: &'a MetadataRules,
    pub capabilities: &'a Capabilities,
    /// Names of per-cluster Services that are users'.
    pub taken_names: &'a BTreeSet<Arc<str>>,
    /// Why a write has just been refused.
    pub rejection: Option<&'a str>,
}

/// A Service that leads to one exporter.
#[derive(Clone, Debug)]
pub(crate) struct PerCluster {
    pub name: Arc<str>,
    pub groups: Vec<EndpointGroup>,
}

impl PerCluster {
    pub(crate) fn new(import: &str, cluster: ClusterId, groups: Vec<EndpointGroup>) -> Self {
        let name = format!("{import}-{cluster}").into();
        Self { name, groups }
    }

    pub(crate) fn cluster_of(import: &str, service: &str) -> Option<ClusterId> {
        service
            .strip_prefix(import)?
            .strip_prefix('-')?
            .parse()
            .ok()
    }

    /// Why it cannot be created: the reason of a condition, and the rest of a sentence.
    pub(super) fn obstacle(&self, context: &PlanContext) -> Option<(&'static str, &'static str)> {
        if !is_dns_label(&self.name) {
            Some((
                "NameTooLong",
                "its name has over 63 characters. Export the service under a shorter name",
            ))
        } else if context.taken_names.contains(&self.name) {
            Some((
                "NameTaken",
                "another Service has that name, or a ServiceExport, a declared ServiceImport or an EndpointSlice is for \
                 it. Delete or rename that",
            ))
        } else {
            None
        }
    }
}
