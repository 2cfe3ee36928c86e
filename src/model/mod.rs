//! Every decision, as pure functions: no I/O and no clock. Callers pass the time in.
//!
//! ```text
//! local ──► diff ──► attributes ──► (Cloud Map) ──► snapshot ──► settle ──► merge ──► slices
//!   └───────────────────────────────────────────────────────────────────────┘   └──► import_plan
//! ```

pub mod attributes;
pub mod beacon;
pub mod conditions;
pub mod diff;
pub mod import_goal;
pub mod import_plan;
pub mod imported;
pub mod ledger;
pub mod local;
pub mod merge;
pub mod peers;
pub mod routes;
pub mod settle;
pub mod slices;
pub mod snapshot;
pub mod spec;
pub mod view;

mod layout;
mod names;
mod origin;
mod record;
mod scope;
mod zones;

#[cfg(test)]
pub(crate) mod fixtures;
#[cfg(test)]
mod formats;

pub use layout::{Layout, Location, NAMESPACE_DESCRIPTION, describe_service, described_namespace};
pub use names::{
    ClusterId, ClustersetId, Identity, InvalidName, ServiceKey, is_dns_label, is_label_value,
    parse_bool, printable,
};
pub use origin::{Origin, Place};
pub use record::{
    Binding, Endpoint, IpFamily, Port, Protocol, Record, Slot, Source, Target, Writer,
};
pub use scope::{KeyFilter, KeyPattern, LabelSelector, Mode, NamespaceScope};
pub use zones::ZoneMap;

/// Labels or annotations.
pub type Metadata = std::collections::BTreeMap<String, String>;
