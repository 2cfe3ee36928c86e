//! Whether a read that takes something away is to be believed.

use std::time::{Duration, Instant};

use super::{Circumstances, FeedTrust, Held, RECHECK_DELAY, Reading};
use crate::model::format::snapshot::Instance;
use crate::model::{MAX_LAG, REMOVAL_TIMEOUT};

/// Writes whose stamps are this close were sent together.
const TOGETHER_MILLIS: u64 = 1000;

/// What a read proves about one source.
pub(super) struct Evidence {
    pub voice: FeedTrust,
    /// The stamp of an announcement that the read matches.
    pub vouched: Option<u64>,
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
pub(super) fn supersedes(seen: &Instance, held: &Held, voice: FeedTrust) -> bool {
    seen.stamp > held.instance.stamp && (voice == FeedTrust::Own || !is_blind_write(seen, held))
}

/// Only a ready endpoint is ever given another's instance. One that is not ready was withdrawn by a
/// new leader whose read did not show `held`, and which is about to register that again.
fn is_blind_write(seen: &Instance, held: &Held) -> bool {
    let records = held.instance.record.as_ref().zip(seen.record.as_ref());
    seen.stamp > held.instance.stamp
        && records.is_some_and(|(before, after)| {
            before.is_ready()
                && !after.is_ready()
                && after.target.is_some()
                && before.key() != after.key()
        })
}

/// Whether to believe that `held` is gone, or has become a `seen` that does not supersede it.
pub(super) fn believes(
    held: &Held,
    seen: Option<&Instance>,
    evidence: &Evidence,
    reading: &Reading,
) -> bool {
    let Circumstances {
        began,
        now,
        removing,
        ..
    } = *reading.circumstances;
    let lasted = |span: Duration| {
        held.doubted
            .is_some_and(|since| now.duration_since(since) >= span)
    };
    let covers = |stamp: Option<u64>| stamp.is_some_and(|stamp| stamp >= held.instance.stamp);
    let trusting = !reading.wary && !evidence.old;
    let outlived = began.saturating_duration_since(held.since) >= MAX_LAG;
    // A new leader's clock may be behind, so a stamp alone does not put a write before an announcement.
    let announced_since = evidence.awaited && (trusting || held.counted);
    if covers(evidence.vouched) && (announced_since || outlived)
        || lasted(REMOVAL_TIMEOUT)
        || seen.is_none() && removing.contains(&held.instance.id)
    {
        return true;
    }
    let not_lag = outlived || trusting && evidence.advanced;
    let repeated = trusting && lasted(RECHECK_DELAY);
    match (evidence.voice, seen) {
        (FeedTrust::Own, _) => not_lag || repeated,
        (_, Some(seen)) if is_blind_write(seen, held) => lasted(MAX_LAG),
        _ if reading.fell || held.wiped => false,
        (FeedTrust::Followed, _) => seen.is_none() && not_lag && covers(evidence.overtaken),
        // An earlier write has landed late. Its writer needs longer to mend that than lag lasts.
        (_, Some(seen)) if (1..held.instance.stamp).contains(&seen.stamp) => false,
        (_, Some(seen)) => {
            not_lag || repeated || !evidence.old && keeps_serving(&held.instance, seen)
        }
        (voice, None) => {
            let moved = reading.revision.is_none() || reading.revision > held.revision;
            // A beacon would announce it. The AWS controller has neither that nor stamps.
            let likely = voice == FeedTrust::Silent
                && (held.instance.stamp == 0 || evidence.keeps_up_with(held));
            moved && (not_lag || repeated && likely) || outlived && lasted(MAX_LAG)
        }
    }
}

fn keeps_serving(before: &Instance, after: &Instance) -> bool {
    before
        .record
        .as_ref()
        .zip(after.record.as_ref())
        .is_some_and(|(before, after)| {
            !before.is_ready() || after.is_ready() && before.key() == after.key()
        })
}
