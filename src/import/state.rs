//! What the importer remembers of one service between reconciles.

use crate::model::import::plan::write_backoff::WriteBackoff;

#[derive(Clone, Default)]
pub(crate) struct ImportState {
    pub backoff: WriteBackoff,
    /// A write that does not last is waiting for its next attempt.
    pub holds_back_a_write: bool,
    /// The message of the last Event, while the import still has that problem.
    pub last_event: Option<String>,
}

impl ImportState {
    /// Most imports at rest have nothing to remember, and take no memory.
    pub(crate) fn is_empty(&self) -> bool {
        self.backoff.is_empty() && !self.holds_back_a_write && self.last_event.is_none()
    }
}
