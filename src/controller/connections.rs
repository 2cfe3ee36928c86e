use std::sync::Arc;

use crate::cloudmap::wire::Transport;
use crate::cluster::Connection;
use crate::tasks::WallClock;
use crate::telemetry::Metrics;
use crate::telemetry::probes::Readiness;

/// Everything outside the controller, so that a simulation can replace it.
pub struct Connections {
    pub api_server: Connection,
    pub cloud_map: Arc<dyn Transport>,
    pub region: String,
    pub clock: WallClock,
    pub metrics: Arc<Metrics>,
    pub readiness: Readiness,
}
