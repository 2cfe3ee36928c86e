//! What the importer remembers of one service between reconciles.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use crate::model::import::objects::Recorded;
use crate::model::import::plan::write_backoff::WriteBackoff;
use crate::model::import::steer::Steering;

#[derive(Clone, Default)]
pub(crate) struct ImportState {
    pub backoff: WriteBackoff,
    /// Explains a write that does not last and is held back, and says whether the status can show it.
    pub held_back: Option<(String, bool)>,
    /// The message of the last Event, while the import still has that problem.
    pub last_event: Option<String>,
    /// What the import has recorded, until reads reach it. It outlasts the import, and its namespace.
    pub awaited: Recorded,
    pub last: LastDecision,
}

/// The names of per-cluster Services that other Services have, and when to check each again.
pub(crate) type TakenNames = BTreeMap<Arc<str>, Instant>;

/// Each decision replaces all of it.
#[derive(Clone, Default)]
pub(crate) struct LastDecision {
    pub steering: Steering,
    pub taken: TakenNames,
    /// Since when no cluster has exported the service, which still has an import.
    pub unexported_since: Option<Instant>,
    /// Why it goes although other clusters export it: the reason and message of an Event.
    pub left_out: Option<(&'static str, String)>,
    /// The service is exported, but its ServiceImport belongs to another controller.
    pub foreign: bool,
}

impl ImportState {
    /// Most imports at rest have nothing to remember, and take no memory.
    pub(crate) fn is_empty(&self) -> bool {
        self.backoff.is_empty()
            && self.held_back.is_none()
            && self.last_event.is_none()
            && self.awaited.is_empty()
            && self.last.steering.is_empty()
            && self.last.taken.is_empty()
            && self.last.unexported_since.is_none()
            && !self.last.foreign
    }
}
