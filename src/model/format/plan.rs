//! What planning a service's writes takes and gives, in any format.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::instance::Content;
use super::instances::record::Record;
use crate::model::{EndpointKey, Priority};

/// An instance of ours, as it will be once the writes under way have landed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Owned<'a> {
    pub id: &'a Arc<str>,
    /// Absent if it is damaged.
    pub content: Option<&'a Content>,
    /// A read has shown this id. Until then, its absence would not prove a deregistration.
    pub seen: bool,
    /// A write to it is or may be under way, so it may come to hold something else.
    pub pending: bool,
    /// The answer to its last write was lost.
    pub uncertain: bool,
    /// The previous leader may have rewritten it since the read that shows it.
    pub suspect: bool,
}

pub(crate) struct Limits<'a> {
    pub id_prefix: &'a str,
    /// How many more instances the quotas allow.
    pub room: usize,
    /// The service has as many instances as it can ever have.
    pub service_full: bool,
    /// Its namespace's quota has lately refused an instance, here or in another cluster.
    pub namespace_full: bool,
    /// Ids that are being deregistered.
    pub leaving: &'a BTreeSet<Arc<str>>,
    /// Endpoints that Cloud Map refuses to register.
    pub refused: &'a BTreeSet<EndpointKey>,
    /// The counter of a new export's spec. It must outrank what readers still hold of a withdrawn one.
    pub first_counter: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Write {
    pub priority: Priority,
    pub id: Arc<str>,
    /// Absent for a deregistration.
    pub content: Option<Content>,
    /// It takes up quota.
    pub adds: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Plan {
    /// Most urgent first.
    pub writes: Vec<Write>,
    /// Endpoints that the quotas leave no room for.
    pub unplaced: Vec<EndpointKey>,
    /// Instances that must go, but only after other writes have been seen.
    pub deferred: usize,
}

impl Plan {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl<'a> Owned<'a> {
    pub(super) fn record(&self) -> Option<&'a Record> {
        self.content?.record()
    }
}
