//! What the change feed says of each cluster.

mod feed_read;
mod liveness;
mod probe;

pub(crate) use feed_read::{FeedRead, OwnBeacons};
pub(crate) use liveness::{News, Peers};
pub(crate) use probe::{Probe, ProbedPeer, watch_time};
