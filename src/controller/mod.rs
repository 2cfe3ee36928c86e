//! Wires the parts together, and runs them while this replica leads.

mod annotations;
mod former;
mod lifecycle;
pub(crate) mod process;
mod term;

pub use lifecycle::{Connections, run};
