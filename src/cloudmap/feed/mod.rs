//! The change feed: reading every cluster's beacon, and writing this cluster's.

mod announcer;
mod notices;
mod reader;
mod table;

pub(crate) use announcer::Announcer;
pub(crate) use reader::{FeedListener, FeedReader, HEAD_START};
pub(crate) use table::PeerTable;
