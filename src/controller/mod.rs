//! Wires the parts together, and runs them while this replica leads.

mod annotations;
mod connections;
mod lifecycle;
pub(crate) mod process;
mod term;

pub use connections::Connections;
pub use lifecycle::run;
