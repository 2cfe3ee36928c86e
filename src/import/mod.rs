//! Cloud Map to ServiceImports, derived Services and EndpointSlices.
//!
//! The importer asks the planner for the next writes and hands them to the writer, until none is left.

mod gauges;
mod importer;
mod objects;
mod planner;
mod services;
mod taken;
mod traffic;
mod writer;

pub(crate) use importer::Importer;
pub(crate) use planner::Settings;
