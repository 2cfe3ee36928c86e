//! For how long something has held of each service.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::ServiceKey;

#[derive(Default)]
pub(super) struct Timers(Mutex<BTreeMap<ServiceKey, Instant>>);

impl Timers {
    /// For how long each call for the service has said that it `holds`.
    pub(super) fn track(&self, key: &ServiceKey, holds: bool) -> Option<Duration> {
        let mut timers = self.0.lock();
        let since = timers.remove(key).unwrap_or_else(Instant::now);
        timers.extend(holds.then(|| (key.clone(), since)));
        holds.then(|| since.elapsed())
    }
}
