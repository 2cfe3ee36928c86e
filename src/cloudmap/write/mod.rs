//! Writes this cluster's exports: all into its `pages`, and those that `handover` chooses into the `mirror`.
//!
//! Each Cloud Map service that is being written has a `publication`, which makes the calls and keeps
//! them in an `outbox` until discovery shows them.

mod handover;
mod mirror;
mod outbox;
mod pages;
mod publication;
mod publisher;
mod retry;

pub(crate) use publisher::Publisher;
