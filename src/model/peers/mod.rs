//! What the change feed says of each cluster.

mod feed_read;
mod liveness;
mod probe;

pub use feed_read::{FeedRead, OwnBeacons};
pub use liveness::{News, Peers};
pub use probe::{Probe, ProbedPeer, watch_time};
