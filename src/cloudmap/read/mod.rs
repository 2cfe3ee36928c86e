//! Reads services' instances, and caches them.

pub mod directory;
pub mod polling;
pub mod sweep;
