//! Cloud Map to ServiceImports, derived Services and EndpointSlices.
//!
//! The importer asks the planner for the next writes and carries them out, until none is left.

mod declared;
mod dial;
mod gauges;
mod importer;
mod monitor;
mod objects;
mod planner;
mod services;
mod state;
mod writes;

pub use dial::Dialer;
pub(crate) use dial::dial;
pub(crate) use importer::Importer;
pub(crate) use planner::Settings;
