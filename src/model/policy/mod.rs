//! What users ask for in annotations and flags. `import::steer` decides what follows from it.

mod annotations;
mod cluster;
mod lists;
mod reason;
mod traffic;
mod weight;

pub(crate) use annotations::{Annotations, Setting, boolean, quoted};
pub(crate) use cluster::{ClusterFlags, ClusterPolicy, ClusterTraffic};
pub(crate) use lists::{Clusters, Preference};
pub(crate) use reason::Reason;
pub(crate) use traffic::Traffic;
pub(crate) use weight::Weight;
