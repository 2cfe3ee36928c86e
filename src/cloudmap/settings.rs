//! What the controller's Cloud Map side is configured with.

use std::time::Duration;

use super::client::wire;
use crate::model::format::Format;
use crate::model::{Identity, Mode, ServiceKey, Source};
use crate::tasks::WallClock;

pub struct Settings {
    pub identity: Identity,
    pub mode: Mode,
    pub region: String,
    pub format: Format,
    pub change_feed: bool,
    pub poll_interval: Duration,
    pub cluster_ttl: Duration,
    pub replace_silent_cluster: bool,
    pub empty_service_ttl: Duration,
    /// Instances per Cloud Map namespace.
    pub instance_quota: usize,
    pub create_namespaces: bool,
    pub tags: wire::Tags,
    pub clock: WallClock,
    /// Orders this cluster's writes, so all of its leaders should have the same.
    pub stamp_clock: WallClock,
    /// Whether this cluster exports or imports a service. Only those are polled.
    pub interest: Box<dyn Fn(&ServiceKey) -> bool + Send + Sync>,
    /// Whether a Kubernetes namespace exists here, and may have exports.
    pub in_scope: Box<dyn Fn(&str) -> bool + Send + Sync>,
}

impl Settings {
    /// How often the feed is read. When it is off, beacons still lead to their clusters' pages.
    pub fn feed_interval(&self) -> Duration {
        match self.change_feed {
            true => Duration::from_secs(1),
            false => self.poll_interval,
        }
    }

    /// Whose instances this process writes. One that only imports reads its own cluster's like any other's.
    pub fn own_source(&self) -> Option<Source> {
        self.mode.exports().then(|| self.identity.source())
    }
}
