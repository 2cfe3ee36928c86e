//! Local state to Cloud Map, and the status of ServiceExports.

mod automatic;
mod exporter;
mod gauges;
mod predecessor;
mod writer;

pub(crate) use automatic::AutoExporter;
pub(crate) use exporter::Exporter;
