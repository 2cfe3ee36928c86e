//! The real controller code on tokio's paused clock, with no socket and no other process.
//!
//! `clusterset`, `hazards` and `health` run whole controllers against `api_server`, by seed and by script. The
//! other tests drive Cloud Map access alone, through `peer`. All reach the simulator through `line`.

mod api_server;
mod clusterset;
mod feed;
mod figures;
mod hazards;
mod health;
mod isolation;
mod line;
mod migration;
mod outage;
mod pages;
mod past;
mod peer;
mod removals;
mod seeds;
mod silence;

/// Most of a story's time goes to building and dropping JSON.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
