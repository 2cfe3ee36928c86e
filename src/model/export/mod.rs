//! Decides what this cluster exports, and keeps track of its writes.

pub(crate) mod automatic;
pub(crate) mod balancer;
pub(crate) mod conditions;
pub(crate) mod handover;
pub(crate) mod lifecycle;
pub(crate) mod local;
pub(crate) mod omissions;
pub(crate) mod pending;
pub(crate) mod settings;

mod announce;
mod id_conflict;
mod invalid;
mod offer;
mod progress;
mod stamps;

pub(crate) use announce::{Announcing, Remaining};
pub(crate) use id_conflict::{Claim, IdConflict, Replace, explain_duplicate};
pub use progress::Progress;
pub(crate) use stamps::Stamps;
