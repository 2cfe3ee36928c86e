//! Writes this cluster's instances.

pub mod publication;
pub mod publisher;
