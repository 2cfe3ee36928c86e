//! What taking in a read needs to know, and what comes of it, in any format.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use crate::model::Source;

/// How far the change feed can be relied on to announce a source's removals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeedTrust {
    /// The source is this cluster, which knows its own removals.
    Own,
    /// Its beacon is live, and has been followed without a gap since then.
    Followed(Instant),
    /// It has no live beacon.
    Silent,
}

pub(crate) struct ReadContext<'a> {
    /// When the read was sent. A slow answer is that much older than `now`.
    pub began: Instant,
    pub now: Instant,
    /// Lately, in any service or in the feed.
    pub saw_reordered_reads: bool,
    pub trust: &'a dyn Fn(&Source) -> FeedTrust,
    /// Ids that this cluster has deregistered.
    pub removing: &'a BTreeSet<Arc<str>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Outcome {
    pub changed: bool,
    /// The read is older than an earlier one, or its revision is not that of its instances.
    pub out_of_order: bool,
    /// An instance of this cluster has gone that it did not deregister.
    pub damaged: bool,
    /// Since when the newest unexplained difference has been there. The service must be read again.
    pub unsettled_since: Option<Instant>,
}
