//! The change feed: reading every cluster's beacon, and writing this cluster's.

mod announcer;
mod notices;
mod reader;

pub(crate) use announcer::Announcer;
pub(crate) use reader::{FeedListener, FeedReader};
