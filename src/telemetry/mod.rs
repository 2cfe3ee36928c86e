//! Metrics, logs and probes.

pub mod logs;
mod metrics;
pub mod probes;
mod unhealthy;

pub use metrics::Metrics;
pub use unhealthy::UnhealthyObjects;
