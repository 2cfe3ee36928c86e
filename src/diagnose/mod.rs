//! `status`, `doctor` and `prune`. Each reads once, within a deadline, and decides in pure functions.
//!
//! ```text
//! context (deployment, kubernetes) ──► survey, feed, pages ──► summary ──► status | doctor | prune ──► output
//! ```

mod context;
mod deadline;
mod deployment;
mod doctor;
mod feed;
#[cfg(test)]
mod fixtures;
mod kubernetes;
mod output;
mod pages;
mod prune;
mod status;
mod summary;
mod survey;
mod traffic;

pub(crate) use doctor::doctor;
pub(crate) use prune::prune;
pub(crate) use status::status;
