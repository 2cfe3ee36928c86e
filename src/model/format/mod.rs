//! What is stored in Cloud Map. docs/formats.md specifies it. Only this folder knows how endpoints
//! map to instances; start at `seam`.

pub(crate) mod attributes;
pub(crate) mod beacon;
pub(crate) mod pages;

mod change_log;
mod digest;
mod instance;
mod instances;
mod namespace_filter;
mod plan;
mod read_context;
mod seam;
mod snapshot;
mod spec_text;

#[cfg(test)]
pub(crate) mod tests;

pub(crate) use change_log::ChangeLog;
pub use digest::Announcement;
pub(crate) use digest::{Digest, Tag};
pub(crate) use instance::{Content, Instance};
pub use instance::{MAX_INSTANCES, RawInstance};
pub(crate) use instances::custom;
pub(crate) use instances::record::claimed_source;
pub(crate) use namespace_filter::NamespaceFilter;
pub(crate) use plan::{Limits, Owned, Write};
pub(crate) use read_context::{FeedTrust, Outcome, ReadContext};
pub use seam::Format;
pub(crate) use seam::{Reader, plan_instances};
pub(crate) use snapshot::Snapshot;
pub(crate) use spec_text::make_exportable;
