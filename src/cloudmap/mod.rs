//! Everything that talks to Cloud Map. Each folder uses only those to its right:
//!
//! ```text
//! CloudMap (facade) ──► write ──► read ──► feed ──► catalog ──► client
//! ```

mod access;
mod catalog;
mod client;
mod facade;
mod feed;
mod gauges;
mod read;
mod settings;
mod skipped;
mod stamps;
mod write;

pub(crate) use access::Discovered;
pub use access::{Access, AccessSettings};
pub(crate) use catalog::Pace;
pub(crate) use client::{Aws, AwsSettings, RateOverride, wire};
pub use client::{Error, ErrorKind, Limits, Operation};
pub use facade::CloudMap;
pub(crate) use read::Listener;
pub use settings::Settings;
