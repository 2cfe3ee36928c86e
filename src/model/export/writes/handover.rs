//! When a cluster stops writing pages, or drops its mirror. It writes the other form, says so in its
//! beacon, waits for readers, and only then removes the old one. A new leader starts from its flags
//! and the last beacon.

use std::time::{Duration, Instant};

use crate::model::MAX_LAG;
use crate::model::format::Format;

/// Until every reader has seen a beacon.
pub(crate) const READER_WAIT: Duration = MAX_LAG.saturating_add(LEAVE_WAIT);
/// How long the empty page of a cluster that leaves stays. Readers that miss it have a timer.
pub(crate) const LEAVE_WAIT: Duration = Duration::from_secs(10);

/// The state of this cluster's pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The feed has not been read.
    #[default]
    Unknown,
    /// They follow the exports, and the beacon names them.
    Writing,
    /// The feed is off and the mirror complete. The last beacon has been without them since that time.
    LastBeacon(Option<Instant>),
    /// This cluster gives up its id. They have been empty since that time.
    Leaving(Option<Instant>),
    /// No beacon names them. They were found at that time.
    Leftover(Instant),
    Removing,
    NoPages,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Facts {
    pub feed_on: bool,
    /// This cluster has given up its id, and its beacon with it.
    pub has_left: bool,
    /// The feed has a beacon of this cluster.
    pub has_beacon: bool,
    /// The newest that was read names pages.
    pub names_pages: bool,
    /// Cloud Map has a service for its pages.
    pub has_service: bool,
    /// Reads show that its pages hold nothing.
    pub pages_empty: bool,
    /// Reads have shown the instances of every export.
    pub mirror_complete: bool,
}

impl Stage {
    /// Whether the pages are written, and the beacon names them.
    pub(crate) fn writes_pages(self) -> bool {
        matches!(self, Self::Writing | Self::Leaving(_))
    }

    pub(crate) fn may_write_pages(self) -> bool {
        self == Self::Unknown || self.writes_pages()
    }

    pub(crate) fn has_beacon(self) -> bool {
        matches!(self, Self::Writing | Self::LastBeacon(_))
    }

    pub(crate) fn next(self, facts: &Facts, now: Instant) -> Self {
        let since = |earlier: Option<Instant>, holds: bool| holds.then(|| earlier.unwrap_or(now));
        match self {
            Self::Removing => self,
            _ if facts.feed_on && !facts.has_left => Self::Writing,
            Self::Writing if facts.has_left => Self::Leaving(None),
            Self::Writing if facts.mirror_complete => Self::LastBeacon(None),
            Self::Writing => self,
            Self::LastBeacon(Some(at)) | Self::Leftover(at) if now >= at + READER_WAIT => {
                Self::Removing
            }
            Self::LastBeacon(at) => Self::LastBeacon(since(at, !facts.names_pages)),
            Self::Leaving(Some(at)) if now >= at + LEAVE_WAIT => Self::Removing,
            Self::Leaving(at) => Self::Leaving(since(at, facts.pages_empty)),
            Self::Unknown if facts.names_pages && facts.has_left => Self::Leaving(None),
            // The first reads may have been too old to show that beacon.
            _ if facts.names_pages && !facts.has_left => Self::Writing,
            Self::Unknown if facts.has_beacon && !facts.has_left => Self::LastBeacon(None),
            Self::NoPages if facts.has_service => Self::Leftover(now),
            Self::Leftover(_) => self,
            Self::Unknown | Self::NoPages => Self::NoPages,
        }
    }
}

/// The exports that are mirrored as instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mirrored {
    All,
    /// Those that ask for it, and those that are already.
    Existing,
    /// Those that ask for it.
    Requested,
}

impl Mirrored {
    /// `is_read` says that a peer without a beacon reads the mirror. `unneeded_for` is for how long
    /// the pages have been complete, with no such peer in any service.
    pub(crate) fn choose(format: Format, is_read: bool, unneeded_for: Duration) -> Self {
        match format {
            Format::Packed if !is_read && unneeded_for >= READER_WAIT => Self::Requested,
            Format::Packed if !is_read => Self::Existing,
            _ => Self::All,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stages that these facts lead through, each with the second at which it begins.
    fn stages(mut stage: Stage, facts: impl Fn(u64) -> Facts) -> Vec<(u64, String)> {
        let (start, mut all) = (Instant::now(), Vec::<(u64, String)>::new());
        for second in 0..200 {
            stage = stage.next(&facts(second), start + Duration::from_secs(second));
            let name = format!("{stage:?}").split('(').next().unwrap().to_owned();
            if all.last().is_none_or(|(_, last)| *last != name) {
                all.push((second, name));
            }
        }
        all
    }

    fn assert_stages(actual: Vec<(u64, String)>, expected: &[(u64, &str)]) {
        let actual = Vec::from_iter(actual.iter().map(|(at, name)| (*at, name.as_str())));
        assert_eq!(actual, expected);
    }

    #[test]
    fn with_the_feed_off_pages_go_only_after_the_mirror_and_the_last_beacon() {
        let facts = |second| Facts {
            has_beacon: true,
            names_pages: second < 110,
            mirror_complete: second >= 100,
            ..Facts::default()
        };
        let expected = [(0, "Writing"), (100, "LastBeacon"), (155, "Removing")];
        assert_stages(stages(Stage::Unknown, facts), &expected);
    }

    #[test]
    fn a_new_leader_waits_again_for_readers_of_the_last_beacon() {
        let facts = |_| Facts {
            has_beacon: true,
            ..Facts::default()
        };
        let expected = [(0, "LastBeacon"), (46, "Removing")];
        assert_stages(stages(Stage::Unknown, facts), &expected);
    }

    #[test]
    fn pages_that_a_late_read_shows_to_be_named_are_no_leftovers() {
        let facts = |second| Facts {
            has_service: true,
            names_pages: second >= 30,
            ..Facts::default()
        };
        let expected = [(0, "NoPages"), (1, "Leftover"), (30, "Writing")];
        assert_stages(stages(Stage::Unknown, facts), &expected);
    }

    #[test]
    fn a_cluster_that_leaves_shows_an_empty_page_first() {
        let facts = |second| Facts {
            feed_on: true,
            has_left: second >= 10,
            pages_empty: second >= 50,
            ..Facts::default()
        };
        let expected = [(0, "Writing"), (10, "Leaving"), (60, "Removing")];
        assert_stages(stages(Stage::Unknown, facts), &expected);
    }

    #[test]
    fn only_the_packed_format_drops_a_mirror_and_only_one_that_nobody_reads() {
        for (format, is_read, seconds, mirrored) in [
            (Format::Instances, false, 45, Mirrored::All),
            (Format::Packed, true, 45, Mirrored::All),
            (Format::Packed, false, 44, Mirrored::Existing),
            (Format::Packed, false, 45, Mirrored::Requested),
        ] {
            let unneeded_for = Duration::from_secs(seconds);
            assert_eq!(Mirrored::choose(format, is_read, unneeded_for), mirrored);
        }
    }
}
