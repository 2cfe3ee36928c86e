//! The real controller code on tokio's paused clock, with no socket and no other process.
//!
//! `clusterset` runs three whole controllers against `api_server`. The other tests drive Cloud Map
//! access alone, through `peer`. All reach the Cloud Map simulator through `line`.

mod api_server;
mod cache;
mod clusterset;
mod feed;
mod figures;
mod isolation;
mod late_write;
mod line;
mod migration;
mod outage;
mod pages;
mod past;
mod peer;
mod removals;
mod room;
mod seeds;
mod silence;

/// Most of a story's time goes to building and dropping JSON.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
