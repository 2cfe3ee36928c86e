//! What is stored in Cloud Map. docs/formats.md specifies it. Only this folder knows how endpoints
//! map to instances; start at `seam`.

pub mod attributes;
pub mod beacon;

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

pub use change_log::ChangeLog;
pub use digest::{Announcement, Digest, Tag};
pub use instance::{Content, Instance, MAX_INSTANCES, RawInstance};
pub use instances::record::claimed_source;
pub use namespace_filter::NamespaceFilter;
pub use plan::{Limits, Owned, Write};
pub use read_context::{FeedTrust, Outcome, ReadContext};
pub use seam::{Format, Reader};
pub use snapshot::Snapshot;
pub use spec_text::make_exportable;
