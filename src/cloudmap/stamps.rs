//! The stamps that order this cluster's writes.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::export::Stamps;
use crate::model::format::Instance;
use crate::model::format::pages::max_version;
use crate::tasks::WallClock;

/// Stamps all of this leader's writes.
pub(crate) struct StampClock {
    clock: WallClock,
    stamps: Mutex<Stamps>,
}

impl StampClock {
    pub(crate) fn new(clock: WallClock) -> Self {
        let stamps = Mutex::new(Stamps::starting_at(clock.now_millis()));
        Self { clock, stamps }
    }

    /// The least that the next stamp can be.
    pub(crate) fn peek(&self) -> u64 {
        self.stamps.lock().peek(self.clock.now_millis())
    }

    /// A stamp above this leader's others and above those of `stored`.
    pub(crate) fn take(&self, stored: &[Arc<Instance>]) -> u64 {
        self.stamps.lock().take(stored, self.clock.now_millis())
    }

    /// The highest version that can be meant now.
    pub(crate) fn max_version(&self) -> u64 {
        max_version(self.clock.now_millis())
    }

    /// From now on every stamp is above these, unless they are far in the future.
    pub(crate) fn pass(&self, stamps: impl IntoIterator<Item = u64>) {
        let max_version = self.max_version();
        let highest = stamps
            .into_iter()
            .filter(|stamp| *stamp <= max_version)
            .max();
        self.stamps.lock().pass(highest.unwrap_or(0));
    }
}
