//! `status`, `doctor` and `prune`: checks and wording over one read of the clusterset.
//!
//! ```text
//! context (settings, deployment, kubernetes) ──► read ──► summary, traffic ──► status | doctor | prune ──► output
//! ```

mod context;
mod deadline;
mod deployment;
mod doctor;
#[cfg(test)]
mod fixtures;
mod kubernetes;
mod output;
mod prune;
mod read;
mod settings;
mod status;
mod summary;
mod traffic;

pub(crate) use doctor::doctor;
pub(crate) use prune::prune;
pub(crate) use status::status;
