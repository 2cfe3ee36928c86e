//! Reads and caches what Cloud Map holds. `reader` reads services' instances and `pages` clusters'
//! pages; `views` puts the two together, and the others say when to read.

mod cache;
mod index;
mod listing;
mod pages;
mod polling;
mod reader;
mod resync;
mod sweep;
mod views;

pub(crate) use listing::Lister;
pub(crate) use pages::{PageReader, PageState};
pub(crate) use polling::Polling;
pub(crate) use reader::{Listener, ServiceReader, recheck_delay};
pub(crate) use resync::Resync;
pub(crate) use sweep::sweep;
pub(crate) use views::Views;
