//! The traffic policy that travels with an export. docs/formats.md specifies its JSON.

use serde::{Deserialize, Serialize};

use super::lists::{Clusters, Preference};
use super::weight::Weight;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Traffic {
    #[serde(skip_serializing_if = "Weight::is_full")]
    pub weight: Weight,
    /// For readers that have no beacon of this cluster.
    #[serde(skip_serializing_if = "Weight::is_full")]
    pub cluster_weight: Weight,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefer: Option<Preference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub import_clusters: Option<Clusters>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub per_cluster_services: bool,
}

impl Traffic {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}
