//! Whether an instance that a read lacks has been removed. docs/architecture.md has the same rules
//! as a table, under "When an endpoint is removed".

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::format::instance::Instance;
use crate::model::format::read_context::FeedTrust;
use crate::model::{ABSENCE_TIMEOUT, MAX_LAG};

/// Where reads come in order, an absence that lasts this long is not lag.
pub(crate) const RECHECK_DELAY: Duration = Duration::from_secs(1);
/// Writes whose stamps are this close may land in either order.
const TOGETHER_MILLIS: u64 = 1000;

/// An instance that counts as present.
#[derive(Clone, Debug)]
pub(crate) struct Held {
    pub instance: Arc<Instance>,
    /// When a read first showed it.
    pub since: Instant,
    /// The revision of that read.
    pub revision: Option<i64>,
    /// Since when reads have lacked it.
    pub missing_since: Option<Instant>,
    /// It was still its writer's [`MAX_LAG`] before this time, so a later removal will be announced.
    pub confirmed: Option<Instant>,
    /// An announcement has named its endpoint as withdrawn.
    pub withdrawn: bool,
}

/// What one read shows of one writer.
pub(crate) struct Evidence {
    pub trust: FeedTrust,
    /// When the read was sent.
    pub read: Instant,
    pub revision: Option<i64>,
    /// The stamp of an announcement whose digest it matches.
    pub matched_stamp: Option<u64>,
    /// If reads come in order: when its newest instance was first shown, and its highest stamp.
    pub newest: Option<(Instant, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Removed,
    /// It stays until its writer announces something.
    Kept,
    /// It stays for now, and the service must be read again.
    Undecided,
}

/// `shown` is what the read has under the same id, if anything.
pub(crate) fn judge(held: &Held, shown: Option<&Instance>, evidence: &Evidence) -> Verdict {
    let stamp = held.instance.stamp;
    let missing_since = held.missing_since.unwrap_or(evidence.read);
    let has_passed = |span: Duration, since: Instant| evidence.read >= since + span;
    let is_removed = match evidence.trust {
        // 1. Its writer has announced it.
        _ if evidence.matched_stamp >= Some(stamp.max(1)) => true,
        _ if held.withdrawn && shown.is_none() => true,
        // 2. A live beacon would have.
        FeedTrust::Followed(since) if held.confirmed >= Some(since + MAX_LAG) => {
            return Verdict::Kept;
        }
        // 3. The announcement may have been lost.
        FeedTrust::Followed(since) => has_passed(ABSENCE_TIMEOUT, missing_since.max(since)),
        // 4. Nobody will announce it, so a read that cannot be older than the instance must do.
        FeedTrust::Own | FeedTrust::Silent => {
            // A deregistration raises the revision, and the AWS controller's writes have no stamp.
            let looks_intended = match shown {
                _ if evidence.trust == FeedTrust::Own => true,
                None => evidence.revision.is_none() || evidence.revision > held.revision,
                Some(shown) => shown.stamp == 0 || shown.stamp == stamp,
            };
            let is_as_new = evidence.newest.is_some_and(|(since, newest)| {
                since >= held.since && newest.saturating_add(TOGETHER_MILLIS) >= stamp
            });
            let is_current = has_passed(MAX_LAG, held.since)
                || is_as_new && has_passed(RECHECK_DELAY, missing_since);
            looks_intended && is_current || has_passed(ABSENCE_TIMEOUT, missing_since)
        }
    };
    if is_removed {
        Verdict::Removed
    } else {
        Verdict::Undecided
    }
}

/// Whether `shown` has a newer write than `held`, but one that must count as an absence. Only a
/// ready endpoint is ever given another's instance. So this one was marked as not ready by a new
/// leader whose read did not show `held`, and which is about to register `held` again.
pub(crate) fn is_blind_write(shown: &Instance, held: &Instance) -> bool {
    held.record()
        .zip(shown.record())
        .is_some_and(|(before, after)| {
            before.is_ready()
                && !after.is_ready()
                && after.target.is_some()
                && before.key() != after.key()
        })
}
