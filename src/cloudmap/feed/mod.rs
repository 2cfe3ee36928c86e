//! The change feed: reading every cluster's beacon, and writing this cluster's.

mod announcer;
mod reader;

pub use announcer::Announcer;
pub use reader::{FeedListener, FeedReader};
