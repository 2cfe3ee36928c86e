//! Tests of what clusters and releases exchange through Cloud Map. docs/formats.md specifies it.

pub(crate) mod fixtures;
mod golden;
mod properties;
mod releases;
