//! The format with one Cloud Map instance for each address and port.

pub mod diff;
pub mod settle;
