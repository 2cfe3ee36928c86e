//! Decides what this cluster exports, and keeps track of its writes.

pub mod conditions;
pub mod lifecycle;
pub mod local;
pub mod pending;
