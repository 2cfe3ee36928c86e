//! What the pages and the mirror share.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cloudmap::access::Access;
use crate::cloudmap::catalog::Provisioner;
use crate::cloudmap::client::{Operation, REPORT_FAILURE_AFTER};
use crate::cloudmap::feed::{Announcer, FeedReader, PeerTable};
use crate::cloudmap::read::{Instances, Listeners, Scheduler};
use crate::cloudmap::settings::Settings;
use crate::model::export::{Progress, Stamps};
use crate::model::format::Instance;
use crate::model::format::pages::max_version;
use crate::tasks::WallClock;

pub(crate) struct WriteContext {
    pub access: Arc<Access>,
    pub settings: Arc<Settings>,
    pub provisioner: Arc<Provisioner>,
    pub peers: Arc<PeerTable>,
    pub feed: Arc<FeedReader>,
    pub announcer: Arc<Announcer>,
    pub scheduler: Arc<Scheduler>,
    pub instances: Arc<Instances>,
    pub listeners: Arc<Listeners>,
    pub stamps: StampClock,
}

impl WriteContext {
    /// Of writes that have waited since then. In an outage most only wait their turn, and have no
    /// error of their own.
    pub(crate) fn underway(&self, since: Instant) -> Progress {
        let outage = |operation| self.access.gateway.lasting_outage(operation);
        let writes = [Operation::RegisterInstance, Operation::DeregisterInstance];
        // A denial may be about another service.
        let error =
            (writes.into_iter().filter_map(outage)).find(|error| !error.is_permission_denied());
        match error.filter(|_| since.elapsed() >= REPORT_FAILURE_AFTER) {
            Some(error) => Progress::Failed(error.to_string()),
            None => Progress::Underway,
        }
    }
}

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
