//! Wires the parts together, and runs them while this replica leads.

mod connections;
mod lifecycle;
pub mod process;
mod term;

pub use connections::Connections;
pub use lifecycle::run;
