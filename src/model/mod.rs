//! Every decision, as pure functions: no I/O and no clock. Callers pass the time in.
//!
//! ```text
//! export::local ──► format ──► (Cloud Map) ──► peers::resolve ──► import::merge ──► import::plan
//!          LocalExport     writes         instances            View
//! ```

pub(crate) mod conditions;
pub(crate) mod export;
pub(crate) mod external;
pub(crate) mod format;
pub(crate) mod health;
pub(crate) mod import;
pub(crate) mod peers;
pub(crate) mod policy;
pub(crate) mod spec;
pub(crate) mod view;

mod endpoint;
mod identity;
mod intern;
mod lag;
mod layout;
mod names;
mod priority;
mod scope;
mod share;
mod version;
mod zones;

#[cfg(test)]
pub(crate) mod fixtures;

pub use endpoint::{Binding, Endpoint, IpFamily, Port, Protocol, Target};
pub(crate) use endpoint::{EndpointKey, Place, PortTarget, Socket, ZoneHint};
pub use identity::Identity;
pub(crate) use identity::{Source, Writer};
pub(crate) use import::origin::{CurrentOrigin, Origin};
pub(crate) use intern::intern;
pub use lag::REMOVAL_TIMEOUT;
pub(crate) use lag::{ABSENCE_TIMEOUT, MAX_LAG, NEW_PEER_WAIT};
pub use layout::Layout;
pub(crate) use layout::{Location, NAMESPACE_DESCRIPTION, describe_service, described_namespace};
pub use names::ServiceKey;
pub(crate) use names::{
    ClusterId, ClustersetId, InvalidName, is_dns_label, is_label_value, parse_bool, printable,
};
pub(crate) use priority::Priority;
pub use scope::Mode;
pub(crate) use scope::{Integrations, KeyFilter, KeyPattern, LabelSelector, NamespaceScope};
pub use share::LocalExport;
pub(crate) use share::{Description, Liveness, PeerStatus, Share};
pub use version::Version;
pub(crate) use version::Versions;
pub(crate) use zones::ZoneMap;

/// Labels or annotations.
pub(crate) type Metadata = std::collections::BTreeMap<String, String>;
