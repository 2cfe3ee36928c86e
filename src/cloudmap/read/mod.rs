//! Reads services' instances and caches them. `reader` makes every read; the others say when.

mod cache;
mod index;
mod listing;
mod polling;
mod reader;
mod resync;
mod sweep;

pub use listing::Lister;
pub use polling::Polling;
pub use reader::{Listener, ServiceReader, recheck_delay};
pub use resync::Resync;
pub use sweep::sweep;
