//! Every decision, as pure functions: no I/O and no clock. Callers pass the time in.
//!
//! ```text
//! export::local ──► format::Format ──► (Cloud Map) ──► format::Reader ──► import::merge ──► import::plan
//!            LocalExport          writes         instances           Share
//! ```

pub mod conditions;
pub mod export;
pub mod format;
pub mod import;
pub mod peers;
pub mod spec;
pub mod view;

mod endpoint;
mod identity;
mod lag;
mod layout;
mod names;
mod priority;
mod scope;
mod share;
mod zones;

#[cfg(test)]
pub(crate) mod fixtures;

pub use endpoint::{Binding, Endpoint, EndpointKey, IpFamily, Port, Protocol, Target, ZoneHint};
pub use identity::{Identity, Source, Writer};
pub use import::origin::{CurrentOrigin, Origin};
pub use lag::{ABSENCE_TIMEOUT, MAX_LAG, REMOVAL_TIMEOUT};
pub use layout::{Layout, Location, NAMESPACE_DESCRIPTION, describe_service, described_namespace};
pub use names::{
    ClusterId, ClustersetId, InvalidName, ServiceKey, is_dns_label, is_label_value, parse_bool,
    printable,
};
pub use priority::Priority;
pub use scope::{KeyFilter, KeyPattern, LabelSelector, Mode, NamespaceScope};
pub use share::{Description, Liveness, LocalExport, PeerStatus, Share};
pub use zones::ZoneMap;

/// Labels or annotations.
pub type Metadata = std::collections::BTreeMap<String, String>;
