//! The change feed: reading every cluster's beacon, and writing ours.

pub mod announcer;
pub mod reader;
