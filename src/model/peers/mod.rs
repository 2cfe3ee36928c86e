//! What the change feed says of each cluster.

mod liveness;

pub use liveness::{Liveness, News, PeerStatus, Peers};
