//! Whether an instance that a read lacks has really been removed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::format::instance::Instance;
use crate::model::format::read_context::{FeedTrust, ReadContext};
use crate::model::{MAX_LAG, REMOVAL_TIMEOUT};

/// Writes whose stamps are this close were sent together.
const TOGETHER_MILLIS: u64 = 1000;

/// Until reads have been seen out of order, a difference that lasts this long is not taken for lag.
pub(super) const RECHECK_DELAY: Duration = Duration::from_secs(1);

/// An instance that counts as present.
#[derive(Clone, Debug)]
pub(super) struct Held {
    pub instance: Arc<Instance>,
    /// When a read first showed it.
    pub since: Instant,
    /// The revision of that read.
    pub revision: Option<i64>,
    /// Since when reads have lacked it.
    pub missing_since: Option<Instant>,
    /// It went with its whole service, whose revisions may count from zero again.
    pub wiped: bool,
    /// An announced digest included it, so later announcements were made after it was written.
    pub counted: bool,
}

/// What one read says of the whole service.
pub(super) struct Reading<'a> {
    pub context: &'a ReadContext<'a>,
    pub saw_reordered_reads: bool,
    pub revision: Option<i64>,
    /// The revision is below an earlier one.
    pub revision_fell: bool,
    pub ids: BTreeSet<&'a str>,
}

/// What a read proves about one source.
pub(super) struct Evidence {
    pub trust: FeedTrust,
    /// The stamp of an announcement that the read matches.
    pub digest_confirmed: Option<u64>,
    /// No earlier read has matched the last announcement.
    pub awaited: bool,
    /// The stamp of an announcement that the source has already moved on from.
    pub overtaken: Option<u64>,
    /// The read has a later write than any earlier read had. Writes can land out of order, so this
    /// makes it the newest only where reads do not go backwards.
    pub advanced: bool,
    /// The read has something that is known to have been replaced or removed.
    pub old: bool,
    /// Of the instances in the read, the latest first sighting and the highest stamp.
    pub newest: Option<(Instant, u64)>,
}

impl Evidence {
    /// Whether the read has something as new as `held`, which a read from before it would not.
    fn keeps_up_with(&self, held: &Held) -> bool {
        self.newest.is_some_and(|(since, stamp)| {
            since >= held.since && stamp.saturating_add(TOGETHER_MILLIS) >= held.instance.stamp
        })
    }
}

/// Whether `seen` takes the place of `held` without any doubt.
pub(super) fn supersedes(seen: &Instance, held: &Held, trust: FeedTrust) -> bool {
    seen.stamp > held.instance.stamp && (trust == FeedTrust::Own || !is_blind_write(seen, held))
}

/// Only a ready endpoint is ever given another's instance. One that is not ready was withdrawn by a
/// new leader whose read did not show `held`, and which is about to register that again.
fn is_blind_write(seen: &Instance, held: &Held) -> bool {
    let records = held.instance.record().zip(seen.record());
    seen.stamp > held.instance.stamp
        && records.is_some_and(|(before, after)| {
            before.is_ready()
                && !after.is_ready()
                && after.target.is_some()
                && before.key() != after.key()
        })
}

/// Whether to believe that `held` is gone, or has become a `seen` that does not supersede it.
pub(super) fn is_removed(
    held: &Held,
    seen: Option<&Instance>,
    evidence: &Evidence,
    reading: &Reading,
) -> bool {
    let ReadContext {
        began,
        now,
        removing,
        ..
    } = *reading.context;
    let lasted = |span: Duration| {
        held.missing_since
            .is_some_and(|since| now.duration_since(since) >= span)
    };
    let covers = |stamp: Option<u64>| stamp.is_some_and(|stamp| stamp >= held.instance.stamp);
    let in_order = !reading.saw_reordered_reads && !evidence.old;
    let older_than_lag = began.saturating_duration_since(held.since) >= MAX_LAG;
    // A new leader's clock may be behind, so a stamp alone does not put a write before an announcement.
    let announced_since = evidence.awaited && (in_order || held.counted);
    if covers(evidence.digest_confirmed) && (announced_since || older_than_lag)
        || lasted(REMOVAL_TIMEOUT)
        || seen.is_none() && removing.contains(&held.instance.id)
    {
        return true;
    }
    let not_lag = older_than_lag || in_order && evidence.advanced;
    let repeated = in_order && lasted(RECHECK_DELAY);
    match (evidence.trust, seen) {
        (FeedTrust::Own, _) => not_lag || repeated,
        (_, Some(seen)) if is_blind_write(seen, held) => lasted(MAX_LAG),
        _ if reading.revision_fell || held.wiped => false,
        (FeedTrust::Followed, _) => seen.is_none() && not_lag && covers(evidence.overtaken),
        // An earlier write has landed late. Its writer needs longer to mend that than lag lasts.
        (_, Some(seen)) if (1..held.instance.stamp).contains(&seen.stamp) => false,
        (_, Some(seen)) => {
            not_lag || repeated || !evidence.old && keeps_serving(&held.instance, seen)
        }
        (trust, None) => {
            let moved = reading.revision.is_none() || reading.revision > held.revision;
            // A beacon would announce it. The AWS controller has neither that nor stamps.
            let likely = trust == FeedTrust::Silent
                && (held.instance.stamp == 0 || evidence.keeps_up_with(held));
            moved && (not_lag || repeated && likely) || older_than_lag && lasted(MAX_LAG)
        }
    }
}

fn keeps_serving(before: &Instance, after: &Instance) -> bool {
    before
        .record()
        .zip(after.record())
        .is_some_and(|(before, after)| {
            !before.is_ready() || after.is_ready() && before.key() == after.key()
        })
}
