//! The rules for writing to Cloud Map: which forms, into which services, and what became of each write.

pub(crate) mod handover;
pub(crate) mod join;
pub(crate) mod pending;
pub(super) mod stamps;
pub(super) mod stuck;
