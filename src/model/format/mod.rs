//! What is stored in Cloud Map. docs/formats.md specifies it.

pub mod attributes;
pub mod beacon;
pub mod instances;
pub mod snapshot;

#[cfg(test)]
mod tests;
