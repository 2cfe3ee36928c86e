//! Pages. A cluster's exports are one sorted map, and each page says what a range of it
//! held at one version. docs/formats.md specifies it.
//!
//! ```text
//! LocalExport ──► Book ──► Page ──► (Cloud Map) ──► StoredPages ──► Cover ──► Share
//!                   └────► PageIndex, in the beacon ────┘
//! ```

mod book;
mod cover;
mod group;
mod index;
mod key;
mod listing;
mod page;
mod payload;
mod stored;

#[cfg(test)]
mod tests;

pub use book::count_pages;
pub(crate) use book::{Book, Waiting};
pub use cover::Cover;
pub(crate) use cover::Found;
pub(crate) use group::Group;
pub(crate) use index::PageIndex;
pub(crate) use listing::Listing;
pub(crate) use page::InScope;
pub use page::Page;
pub(crate) use stored::{PAGES_IN_A_REPLY, Scope, StoredPages, max_version};
