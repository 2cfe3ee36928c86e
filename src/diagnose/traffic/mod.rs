//! Where traffic goes: by the exporters' policies, or by the slices of one importer.

mod peers;
mod shares;

pub(crate) use peers::{Ignores, ignoring_peers};
pub(crate) use shares::{ImporterView, TrafficShare, typical_shares, views};
