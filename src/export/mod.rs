//! Local state to Cloud Map, and the status of ServiceExports.

mod exporter;
mod gauges;
mod predecessor;
mod writer;

pub(crate) use exporter::Exporter;
