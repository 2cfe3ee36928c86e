//! The format with one Cloud Map instance for each address and port.

mod absence;
pub mod diff;
mod families;
pub mod record;
pub mod settle;
