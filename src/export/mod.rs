//! Local state to Cloud Map, and the status of ServiceExports.

mod automatic;
mod balancers;
mod exporter;
mod gauges;
mod predecessor;
mod resolver;
mod selectors;
mod status;
mod timers;

pub(crate) use automatic::AutoExporter;
pub(crate) use exporter::Exporter;
pub(crate) use selectors::SelectorWriter;
