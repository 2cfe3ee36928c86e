//! The Multi-Cluster Services API (KEP-1645) on AWS Cloud Map. docs/architecture.md is the map.
//!
//! The product is the binary. Only [`api`] and [`cli::main`] are an interface.

#![warn(unreachable_pub)]

pub mod api;
pub mod cli;
#[doc(hidden)]
pub mod testing;

mod cloudmap;
mod cluster;
mod config;
mod controller;
mod diagnose;
mod export;
mod external;
mod import;
mod model;
mod tasks;
mod telemetry;
mod worker;
