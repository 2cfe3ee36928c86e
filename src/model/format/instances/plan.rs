//! What planning a service's instances takes and gives.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::record::Record;
use crate::model::EndpointKey;
use crate::model::format::instance::{Instance, Write};

/// An instance of ours, as it will be once the writes under way have landed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Owned<'a> {
    pub instance: &'a Instance,
    /// A read has shown this id. Until then, its absence would not prove a deregistration.
    pub seen: bool,
    /// A write to it is or may be under way, so it may come to hold something else.
    pub pending: bool,
    /// The answer to its last write was lost.
    pub uncertain: bool,
}

pub(crate) struct Limits<'a> {
    pub id_prefix: &'a str,
    /// How many more instances the quotas allow.
    pub room: usize,
    /// The namespace's quota has lately refused an instance of some service.
    pub namespace_full: bool,
    /// A page needs the room of one instance.
    pub gives_one_up: bool,
    /// The service has DNS records, so every instance must be a ready endpoint.
    pub is_in_dns: bool,
    /// Ids that take no registration: they are being deregistered, or an operation is stuck on them.
    pub unusable: &'a BTreeSet<Arc<str>>,
    /// Endpoints that Cloud Map refuses to register.
    pub refused: &'a BTreeSet<EndpointKey>,
    /// The counter of a new export's spec. It must outrank what readers still hold of a withdrawn one.
    pub first_counter: u64,
    /// One instance must have at least this stamp, which tells readers that the pages are out of date.
    pub least_stamp: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Plan {
    /// Most urgent first.
    pub writes: Vec<Write>,
    /// How many instances the quotas leave no room for.
    pub unplaced: usize,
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
        self.instance.record()
    }
}
