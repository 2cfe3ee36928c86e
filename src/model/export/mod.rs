//! Decides what this cluster exports, and keeps track of its writes.

pub(crate) mod automatic;
pub(crate) mod balancer;
pub(crate) mod conditions;
pub(crate) mod lifecycle;
pub(crate) mod local;
pub(crate) mod omissions;
pub(crate) mod selectors;
pub(crate) mod settings;

mod id_conflict;
mod invalid;
mod offer;
mod progress;
mod writes;

pub(crate) use id_conflict::{Claim, IdConflict, Replace, explain_duplicate};
pub(crate) use progress::Paging;
pub use progress::{Earlier, Mirroring, Progress, Published};
pub(crate) use writes::stamps::Stamps;
pub(crate) use writes::stuck::{STUCK_AFTER, StuckWrites};
pub(crate) use writes::{handover, join, pending};
