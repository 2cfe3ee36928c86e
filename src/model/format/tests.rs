//! Tests of what clusters and releases exchange through Cloud Map. docs/formats.md specifies it.

mod golden;
mod properties;
