//! What the change feed says of each cluster.

mod feed_read;
mod liveness;
mod paged;
mod probe;

pub(crate) use feed_read::{FeedRead, OwnBeacons};
pub(crate) use liveness::{News, Peers};
pub use paged::PAGES_TIMEOUT;
pub(crate) use paged::PagedPeers;
pub(crate) use probe::{Probe, ProbedPeer, watch_time};
