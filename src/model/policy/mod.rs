//! What users ask for in annotations and flags. `import::steer` decides what follows from it.

mod annotations;
mod cluster;
mod lists;
mod reason;
mod traffic;
mod weight;

pub(crate) use annotations::{Annotations, Setting, boolean, quoted};
pub(crate) use cluster::{ClusterFlags, ClusterPolicy, ClusterTraffic};
pub(crate) use lists::{Clusters, Preference, unknown_clusters};
pub(crate) use reason::{Reason, decode_addresses, encode_addresses};
pub(crate) use traffic::Traffic;
pub(crate) use weight::Weight;

/// Traffic that has moved away returns after this much health.
pub(crate) const RETURN_AFTER: std::time::Duration = std::time::Duration::from_secs(30);
