//! What is wanted of this cluster's pages, and how far they have got. The exporter sets the first,
//! and their publication the second.

use std::collections::BTreeSet;

use tokio::time::Instant;

use crate::model::ServiceKey;
use crate::model::format::pages::{Book, Listing, PageIndex, Waiting};

#[derive(Default)]
pub(crate) struct DesiredPages {
    pub book: Book,
    pub waiting: Waiting,
    /// A page says all that its range holds, so none is written before the exporter has reported
    /// these services. Absent until it has named them.
    pub unreported: Option<BTreeSet<ServiceKey>>,
    /// Services whose exports are unknown, and that stay as the stored pages have them.
    pub kept: BTreeSet<ServiceKey>,
    /// What the beacon is to say, while it names the pages.
    pub index: Option<PageIndex>,
    /// The pages are to be deregistered.
    pub is_closing: bool,
    /// Why they are not being written.
    pub failure: Option<String>,
    pub pending_writes: usize,
}

impl DesiredPages {
    pub(crate) fn is_reported(&self) -> bool {
        self.unreported.as_ref().is_some_and(BTreeSet::is_empty)
    }

    /// Whether the service may be in the pages already.
    pub(crate) fn may_have(&self, key: &ServiceKey) -> bool {
        self.book.has(key)
            || self
                .unreported
                .as_ref()
                .is_some_and(|keys| keys.contains(key))
    }

    /// Returns whether it was still to be reported.
    pub(crate) fn report(&mut self, key: &ServiceKey) -> bool {
        self.unreported
            .as_mut()
            .is_some_and(|keys| keys.remove(key))
    }

    /// `next_version` is the least that the next page can have. Returns whether there is work.
    pub(crate) fn set(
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
        } else if self.book.shown_of(key) == 0 {
            self.waiting.add(key, 1, now);
        }
        self.report(key) || is_changed
    }
}
