//! The mirror's format, which is the AWS controller's: one Cloud Map instance for each address and port.

pub(crate) mod custom;
pub(crate) mod diff;
pub(crate) mod known;
pub(crate) mod plan;
pub(crate) mod record;
pub(crate) mod snapshot;
