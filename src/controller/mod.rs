//! Wires the parts together, and runs them while this replica leads.

mod annotations;
mod lifecycle;
pub(crate) mod process;
mod term;

pub use lifecycle::{Connections, run};
