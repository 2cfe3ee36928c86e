//! Metrics, logs and probes.

pub(crate) mod logs;
mod metrics;
pub(crate) mod probes;
mod unhealthy;

pub use metrics::Metrics;
pub(crate) use unhealthy::UnhealthyObjects;
