//! Decides what an import's objects should be.

pub mod capabilities;
mod freshness;
pub mod goal;
pub mod lifecycle;
pub mod merge;
pub mod objects;
pub mod optional_fields;
pub mod origin;
pub mod plan;
pub mod routes;
pub mod slices;
pub mod write_backoff;
