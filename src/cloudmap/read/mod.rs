//! Reads services' instances and caches them. `reader` makes every read; the others say when.

mod cache;
mod index;
mod listing;
mod polling;
mod reader;
mod resync;
mod sweep;

pub(crate) use listing::Lister;
pub(crate) use polling::Polling;
pub(crate) use reader::{Listener, ServiceReader, recheck_delay};
pub(crate) use resync::Resync;
pub(crate) use sweep::sweep;
