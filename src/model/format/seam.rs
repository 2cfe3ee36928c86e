//! The seam between formats. In both, writing turns wanted exports into puts and deletes of instances,
//! and reading turns instances into shares. `instances` does so for each service, through this file;
//! `pages` does so for a whole cluster.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::digest::Announcement;
use super::instance::Instance;
use super::instances::diff;
use super::instances::settle::Settled;
use super::plan::{Limits, Owned, Plan};
use super::read_context::{Outcome, ReadContext};
use super::snapshot::Snapshot;
use crate::model::{EndpointKey, LocalExport, Share, Source};

/// The format that this cluster writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// One Cloud Map instance for each address and port, as the AWS controller has it
    Instances,
    /// The whole cluster in a few instances, which only this controller can read
    Packed,
}

/// The writes that turn a service's `stored` into `wanted`, which is `None` to withdraw them.
pub(crate) fn plan_instances(
    wanted: Option<&LocalExport>,
    stored: &[Owned],
    limits: &Limits,
) -> Plan {
    diff::plan(wanted, stored, limits)
}

/// Combines the successive reads of one Cloud Map service.
#[derive(Clone, Debug)]
pub(crate) enum Reader {
    Instances(Settled),
}

impl Default for Reader {
    fn default() -> Self {
        Self::Instances(Settled::default())
    }
}

impl Reader {
    pub(crate) fn take_in(&mut self, read: &Snapshot, context: &ReadContext) -> Outcome {
        let Self::Instances(settled) = self;
        settled.take_in(read, context)
    }

    pub(crate) fn announce(&mut self, source: &Source, announcement: Announcement, now: Instant) {
        let Self::Instances(settled) = self;
        settled.announce(source, announcement, now);
    }

    /// Forgets clusters that left long enough ago.
    pub(crate) fn forget_departed(&mut self) {
        let Self::Instances(settled) = self;
        settled.forget_departed();
    }

    pub(crate) fn shares(&self) -> Vec<Share> {
        let Self::Instances(settled) = self;
        settled.shares()
    }

    pub(crate) fn instances_of(&self, source: &Source) -> Vec<Arc<Instance>> {
        let Self::Instances(settled) = self;
        settled.instances_of(source).cloned().collect()
    }

    /// Whether instances have been announced that no read has shown yet.
    pub(crate) fn is_expecting(&self) -> bool {
        let Self::Instances(settled) = self;
        settled.is_expecting()
    }

    /// This cluster's endpoints whose instances somebody else has lately deleted.
    pub(crate) fn lost(&self) -> BTreeSet<EndpointKey> {
        let Self::Instances(settled) = self;
        settled.lost()
    }

    /// The ids that may yet disappear.
    pub(crate) fn uncertain_ids(&self) -> BTreeSet<Arc<str>> {
        let Self::Instances(settled) = self;
        settled.uncertain_ids()
    }
}
