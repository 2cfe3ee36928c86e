//! Tests of what clusters and releases exchange through Cloud Map. docs/formats.md specifies it.

pub mod fixtures;
mod golden;
mod properties;
