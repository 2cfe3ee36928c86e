//! What is wanted of this cluster's pages, and how far they have got.

use std::collections::BTreeSet;

use tokio::time::Instant;

use crate::model::ServiceKey;
use crate::model::export::handover::Stage;
use crate::model::format::pages::{Book, Listing, PageIndex, StoredPages, Waiting};

#[derive(Default)]
pub(super) struct PageState {
    pub stage: Stage,
    pub book: Book,
    pub waiting: Waiting,
    /// As reads have shown them. Absent while there are none to write or to remove.
    pub stored: Option<StoredPages>,
    /// A page says all that its range holds, so none is written before the exporter has reported
    /// these services. Absent until it has named them.
    pub unreported: Option<BTreeSet<ServiceKey>>,
    /// Services whose exports are unknown, and that stay as the stored pages have them.
    pub kept: BTreeSet<ServiceKey>,
    /// What the beacon is to say, while it names the pages.
    pub index: Option<PageIndex>,
    /// Why they are not being written.
    pub failure: Option<String>,
    pub pending_writes: usize,
}

impl PageState {
    pub(super) fn is_reported(&self) -> bool {
        self.unreported.as_ref().is_some_and(BTreeSet::is_empty)
    }

    /// Returns whether it was still to be reported.
    pub(super) fn report(&mut self, key: &ServiceKey) -> bool {
        self.unreported
            .as_mut()
            .is_some_and(|keys| keys.remove(key))
    }

    /// `next_version` is the least that the next page can have. Returns whether there is work.
    pub(super) fn set(
        &mut self,
        key: &ServiceKey,
        listing: Option<Listing>,
        next_version: u64,
    ) -> bool {
        let now = Instant::now().into_std();
        self.kept.remove(key);
        let is_changed = self.book.set(key, listing, next_version, now);
        if is_changed && self.book.is_open() {
            self.waiting.add(key, next_version, now);
        } else if self.book.shown_of(key) == 0 && self.stage.may_write_pages() {
            self.waiting.add(key, 1, now);
        }
        self.report(key) || is_changed
    }
}
