//! Which cluster this is, and which wrote an instance.

use std::sync::Arc;

use super::names::{ClusterId, ClustersetId, short_hash};

/// The program that wrote an instance.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Writer {
    /// A cloudmap-mcs, in the cluster whose `kube-system` has this UID.
    Uid(Arc<str>),
    /// The record has no `MCS_SPEC`.
    AwsController,
    /// Its `MCS_SPEC` is too damaged to tell.
    Unknown,
}

/// The author of an instance. One cluster id has several during a takeover, or if it is used twice.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub cluster: ClusterId,
    pub writer: Writer,
}

/// The cluster that this controller runs in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub cluster: ClusterId,
    pub clusterset: ClustersetId,
    /// The UID of `kube-system`, which tells two clusters with one id apart.
    pub uid: Arc<str>,
}

impl Identity {
    pub fn source(&self) -> Source {
        Source {
            cluster: self.cluster.clone(),
            writer: Writer::Uid(self.uid.clone()),
        }
    }

    /// The AWS controller's instances under this cluster's id.
    pub fn predecessor(&self) -> Source {
        Source {
            cluster: self.cluster.clone(),
            writer: Writer::AwsController,
        }
    }

    /// Starts every instance id that this cluster makes, so that none collides with another's.
    pub fn id_prefix(&self) -> String {
        format!(
            "mcs-{}-",
            short_hash([self.clusterset.as_str(), self.cluster.as_str(), &self.uid])
        )
    }

    pub fn beacon_id(&self) -> String {
        format!("{}beacon", self.id_prefix())
    }
}
