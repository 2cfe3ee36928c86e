//! One cluster's part of one service, whichever format it is stored in.

use std::sync::Arc;

use super::policy::Weight;
use super::spec::{Published, Spec};
use super::{Source, Target, Version};
use crate::api::ServiceType;

/// What this cluster wants to export of a service.
#[derive(Clone, Debug, PartialEq)]
pub struct LocalExport {
    pub spec: Arc<Spec>,
    /// Ready or not, and sorted. An address serves each port in only one of them.
    pub targets: Vec<Target>,
    /// What had to be left out, and the remedy.
    pub left_out: Option<String>,
    /// A multi-cluster tool whose slices were ignored.
    pub copied_by: Option<Arc<str>>,
    /// Programs other than this controller read it, so it is mirrored in either format.
    pub needs_instances: bool,
}

/// What Cloud Map holds of one source's export of a service.
#[derive(Clone, Debug)]
pub struct Share {
    pub source: Source,
    /// Absent if none of its instances can be read.
    pub description: Option<Description>,
    pub targets: Vec<Target>,
    /// The Cloud Map instances that it takes up.
    pub instances: usize,
    pub version: Version,
    /// Absent if the source has no beacon.
    pub status: Option<PeerStatus>,
}

/// What a source says of the service itself. Of several, the greatest counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Description {
    /// All that the AWS controller says.
    Basic {
        created: i64,
        service_type: ServiceType,
    },
    Full(Arc<Published>),
}

/// What a source's beacon says of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PeerStatus {
    pub liveness: Liveness,
    /// Its heartbeat is overdue, or cannot be read.
    pub silent: bool,
    /// It has been stale for so long that its addresses may be somebody else's.
    pub expired: bool,
    /// Unless it is heard now, when it last wrote its beacon: Unix milliseconds by its own clock, or 0.
    pub heard: u64,
    /// Since when it has used its id, and whether it exports in place of an older cluster with that.
    pub claimed: u64,
    pub replaces: bool,
    pub drained: bool,
    /// Absent if the beacon does not tell.
    pub weight: Option<Weight>,
}

impl PeerStatus {
    /// Both the beacon and a spec have the cluster's drain and weight. The later one counts.
    pub(crate) fn take_traffic_of(&mut self, later: &Spec) {
        (self.drained, self.weight) = (later.cluster_drained, Some(later.traffic.cluster_weight));
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Liveness {
    /// Its beacon has not yet been seen to change, nor to stay the same for the TTL.
    #[default]
    Unproven,
    Live,
    Stale,
}

impl Share {
    pub fn spec(&self) -> Option<&Spec> {
        match self.description.as_ref()? {
            Description::Full(published) => Some(&published.spec),
            Description::Basic { .. } => None,
        }
    }
}
