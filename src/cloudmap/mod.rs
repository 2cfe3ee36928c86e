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
mod write;

pub use access::{Access, AccessSettings, Discovered};
pub use catalog::Pace;
pub use client::{Aws, AwsSettings, Error, ErrorKind, Limits, Operation, RateOverride, wire};
pub use facade::CloudMap;
pub use settings::Settings;
