//! The other clusters: what the change feed and their pages say, and which form of their exports counts.

mod feed_read;
mod peer;
mod polling;
mod probe;
mod resolve;
mod table;

#[cfg(test)]
mod fixtures;

pub(crate) use feed_read::{FeedRead, OwnBeacons};
pub use peer::PAGES_TIMEOUT;
pub(crate) use peer::Peer;
pub(crate) use polling::{PollReason, reads_the_mirror};
pub(crate) use probe::{Probe, watch_time};
pub(crate) use table::{Changes, Peers};
