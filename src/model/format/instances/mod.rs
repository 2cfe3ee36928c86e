//! The format with one Cloud Map instance for each address and port.

mod absence;
pub(crate) mod custom;
pub(crate) mod diff;
mod families;
pub(crate) mod record;
pub(crate) mod settle;
