//! Decides what this cluster exports, and keeps track of its writes.

pub mod conditions;
pub mod lifecycle;
pub mod local;
pub mod omissions;
pub mod pending;

mod announce;
mod id_conflict;
mod progress;
mod stamps;

pub use announce::{Announcing, Remaining};
pub use id_conflict::{Claim, IdConflict, Replace, explain_duplicate};
pub use progress::Progress;
pub use stamps::Stamps;
