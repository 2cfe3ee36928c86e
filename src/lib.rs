//! The Multi-Cluster Services API (KEP-1645) on AWS Cloud Map. docs/architecture.md is the map.
//!
//! The product is the binary. This library serves it and its tests, and is no stable interface.

pub mod api;
pub mod cli;
pub mod cloudmap;
pub mod cluster;
pub mod export;
pub mod import;
pub mod model;
pub mod tasks;
pub mod telemetry;
