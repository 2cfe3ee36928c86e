//! What is stored in Cloud Map. docs/formats.md specifies it. Only this folder knows how endpoints
//! map to instances: `pages` for other clusters, and `instances` for the mirror.

pub(crate) mod attributes;
pub(crate) mod beacon;
pub(crate) mod pages;

mod instance;
mod instances;
mod namespace_filter;
mod spec_text;

#[cfg(test)]
pub(crate) mod tests;

pub use attributes::RawInstance;
pub(crate) use instance::{Content, Write};
pub use instance::{Instance, MAX_INSTANCES};
pub(crate) use instances::custom;
pub(crate) use instances::diff::plan as plan_instances;
pub(crate) use instances::known::{KnownInstances, Outcome, Read};
pub(crate) use instances::plan::{Limits, Owned, Plan};
pub(crate) use instances::record::claimed_source;
pub(crate) use instances::snapshot::{Counts, Snapshot};
pub(crate) use namespace_filter::NamespaceFilter;
pub(crate) use spec_text::{fits, make_exportable};

/// Which exports are mirrored as instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Mirror every export as one Cloud Map instance for each address and port
    Instances,
    /// Mirror only the exports that ask for it
    Packed,
}
