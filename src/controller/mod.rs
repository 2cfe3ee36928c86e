//! Wires the parts together, and runs them while this replica leads.

mod lifecycle;
pub mod process;

pub use lifecycle::{Connections, run};
