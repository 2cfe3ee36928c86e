//! The real controller code on tokio's paused clock, with no socket and no other process.
//!
//! `feed` and `figures` drive Cloud Map access alone, through `peer`. `clusterset` runs three whole
//! controllers against `api_server`. Both reach the Cloud Map simulator through `line`.

mod api_server;
mod clusterset;
mod feed;
mod figures;
mod line;
mod migration;
mod peer;
mod seeds;

/// Most of a story's time goes to building and dropping JSON.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
