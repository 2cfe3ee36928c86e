//! What the change feed says of each cluster.

mod liveness;
mod probe;

pub use liveness::{Liveness, News, PeerStatus, Peers};
pub use probe::{Probe, ProbedPeer, watch_time};
