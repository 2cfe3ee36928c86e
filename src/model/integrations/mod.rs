//! The optional features that fit exports and imports to what is around them.

pub(crate) mod automatic;
pub(crate) mod balancer;
pub(crate) mod deploys;
pub(crate) mod service_metadata;
