//! The packed format. A cluster's exports are one sorted map, and each page says what a range of it
//! held at one version. docs/formats.md specifies it.
//!
//! ```text
//! LocalExport ──► Book ──► Page ──► (Cloud Map) ──► StoredPages ──► Cover ──► Share
//!                   └────► PageIndex, in the beacon ────┘
//! ```

mod book;
mod check;
mod cover;
mod cut;
mod index;
mod key;
mod listing;
mod page;
mod payload;
mod stored;
mod versions;
mod waiting;

#[cfg(test)]
pub(crate) mod tests;

pub(crate) use book::Book;
pub use cover::Cover;
pub(crate) use cover::Found;
pub(crate) use index::{Group, PageIndex};
pub(crate) use listing::Listing;
pub use page::Page;
pub(crate) use stored::{PAGES_IN_A_REPLY, Scope, StoredPages};
pub(crate) use versions::Versions;
pub(crate) use waiting::Waiting;

/// A version this many milliseconds ahead of every clock is taken for a mistake.
const FAR_FUTURE_MILLIS: u64 = 600_000;

/// The highest version that can be meant at the Unix time `now`, in milliseconds.
pub(crate) fn horizon(now: u64) -> u64 {
    now.saturating_add(FAR_FUTURE_MILLIS)
}
