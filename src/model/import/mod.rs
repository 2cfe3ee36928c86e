//! Decides what an import's objects should be.

pub(crate) mod assess;
pub(crate) mod declared;
pub(crate) mod findings;
pub(crate) mod freshness;
pub(crate) mod goal;
pub(crate) mod lifecycle;
pub(crate) mod merge;
pub(crate) mod metadata;
pub(crate) mod objects;
pub(crate) mod origin;
pub(crate) mod plan;
pub(crate) mod routes;
pub(crate) mod service_metadata;
pub(crate) mod steer;

mod held;
