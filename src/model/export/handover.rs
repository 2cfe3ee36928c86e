//! Which formats this cluster writes. A switch writes the new form, sees it, announces it, waits for
//! readers, and only then removes the old one. It stores nothing of its own: a new leader starts
//! from the flag and the last beacon.

use std::time::{Duration, Instant};

use crate::model::MAX_LAG;
use crate::model::format::Format;

/// Until every reader has seen a beacon, or an instance.
const READER_WAIT: Duration = MAX_LAG.saturating_add(Duration::from_secs(10));
/// How long the empty page of a cluster that leaves stays. Readers that miss it have a timer.
const LEAVE_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The feed has not been read.
    Unknown,
    NoPages,
    /// Pages count. Since that time the beacon has said so, and every peer has been able to read them.
    Packed(Option<Instant>),
    /// Pages count until every reader can see every export's instances. They were written at that time.
    Unpacking(Option<Instant>),
    /// Instances count, and the beacon has said so since that time. Pages are kept current meanwhile.
    Unpacked(Option<Instant>),
    /// This cluster gives up its id. Its pages have been empty since that time.
    Leaving(Option<Instant>),
    /// Pages that no beacon names were found at that time.
    Leftover(Instant),
    Removing,
}

/// The exports that have instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Instances {
    All,
    /// Those that ask for them, and those that have them already.
    Existing,
    /// Those that ask for them.
    Requested,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Facts {
    /// The cluster's id is its own, and it is not leaving.
    pub may_export: bool,
    /// The feed shows that this cluster has pages, and whether it calls them complete.
    pub announced: Option<bool>,
    /// Cloud Map has a service for its pages.
    pub has_service: bool,
    /// Reads show that its pages hold nothing.
    pub pages_empty: bool,
    /// A peer may be unable to read pages.
    pub old_peers: bool,
    /// Every service that could reveal such a peer has been read.
    pub knows_peers: bool,
    /// Reads have shown the instances of every export.
    pub instances_written: bool,
}

#[derive(Debug)]
pub(crate) struct Handover {
    format: Format,
    pub stage: Stage,
    pub instances: Instances,
}

impl Stage {
    /// Whether the pages follow the exports.
    pub(crate) fn writes_pages(self) -> bool {
        self.announces_pages() || matches!(self, Self::Unpacked(_))
    }

    pub(crate) fn announces_pages(self) -> bool {
        matches!(
            self,
            Self::Packed(_) | Self::Unpacking(_) | Self::Leaving(_)
        )
    }
}

impl Handover {
    pub(crate) fn new(format: Format) -> Self {
        let instances = match format {
            Format::Instances => Instances::All,
            Format::Packed => Instances::Existing,
        };
        Self {
            format,
            stage: Stage::Unknown,
            instances,
        }
    }

    pub(crate) fn step(&mut self, facts: &Facts, now: Instant) {
        let packs = self.format == Format::Packed && facts.may_export;
        let has_waited = |since: Instant, wait: Duration| now >= since + wait;
        let since = |earlier: Option<Instant>, holds: bool| holds.then(|| earlier.unwrap_or(now));
        self.stage = match self.stage {
            Stage::Removing => Stage::Removing,
            Stage::Packed(calm) if packs => {
                let is_calm =
                    facts.announced == Some(true) && !facts.old_peers && facts.knows_peers;
                Stage::Packed(since(calm, is_calm))
            }
            _ if packs => Stage::Packed(None),
            Stage::Unknown if facts.announced.is_none() => Stage::NoPages,
            Stage::Unknown | Stage::Packed(_) | Stage::Unpacking(_) if !facts.may_export => {
                Stage::Leaving(None)
            }
            Stage::Unpacking(Some(at))
                if facts.instances_written && has_waited(at, READER_WAIT) =>
            {
                Stage::Unpacked(None)
            }
            Stage::Unpacking(at) => Stage::Unpacking(at.or(since(None, facts.instances_written))),
            Stage::Unknown | Stage::Packed(_) => Stage::Unpacking(None),
            Stage::Unpacked(Some(at)) | Stage::Leftover(at) if has_waited(at, READER_WAIT) => {
                Stage::Removing
            }
            Stage::Unpacked(at) => Stage::Unpacked(since(at, facts.announced.is_none())),
            Stage::Leaving(_) if facts.may_export => Stage::Unpacking(None),
            Stage::Leaving(Some(at)) if has_waited(at, LEAVE_WAIT) => Stage::Removing,
            Stage::Leaving(at) => Stage::Leaving(since(at, facts.pages_empty)),
            Stage::NoPages if facts.has_service => Stage::Leftover(now),
            stage @ (Stage::NoPages | Stage::Leftover(_)) => stage,
        };
        self.instances = match self.stage {
            _ if self.format == Format::Instances || facts.old_peers => Instances::All,
            Stage::Packed(Some(calm)) if has_waited(calm, READER_WAIT) => Instances::Requested,
            _ => Instances::Existing,
        };
    }

    /// The pages and their service are gone.
    pub(crate) fn removed(&mut self) {
        self.stage = Stage::NoPages;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A change of the facts, and the seconds that then pass.
    type Step = (fn(&mut Facts), u64);

    /// After each step: whether pages are announced, whether they are written, and who has instances.
    fn run(format: Format, mut facts: Facts, steps: &[Step]) -> Vec<(bool, bool, Instances)> {
        let (mut handover, mut now) = (Handover::new(format), Instant::now());
        facts.may_export = true;
        let step = |(change, seconds): &Step| {
            change(&mut facts);
            for _ in 0..=*seconds {
                handover.step(&facts, now);
                now += Duration::from_secs(1);
            }
            (
                handover.stage.announces_pages(),
                handover.stage.writes_pages(),
                handover.instances,
            )
        };
        steps.iter().map(step).collect()
    }

    #[test]
    fn instances_go_once_every_peer_has_had_time_to_read_complete_pages() {
        let steps: [Step; 7] = [
            (|facts| facts.announced = Some(false), 100),
            (|facts| facts.announced = Some(true), 100),
            (|facts| facts.knows_peers = true, 40),
            (|_| {}, 10),
            (|facts| facts.old_peers = true, 0),
            (|facts| facts.old_peers = false, 40),
            (|_| {}, 10),
        ];
        let instances = run(Format::Packed, Facts::default(), &steps)
            .into_iter()
            .map(|(.., instances)| instances);
        use Instances::{All, Existing, Requested};
        assert!(instances.eq([
            Existing, Existing, Existing, Requested, All, Existing, Requested
        ]));
    }

    #[test]
    fn pages_count_until_the_instances_are_written_and_stay_current_until_readers_know() {
        let facts = Facts {
            announced: Some(true),
            ..Facts::default()
        };
        let steps: [Step; 5] = [
            (|_| {}, 100),
            (|facts| facts.instances_written = true, 40),
            (|_| {}, 100),
            (|facts| facts.announced = None, 40),
            (|_| {}, 10),
        ];
        let pages = run(Format::Instances, facts, &steps)
            .into_iter()
            .map(|(announced, written, _)| (announced, written));
        assert!(pages.eq([
            (true, true),
            (true, true),
            (false, true),
            (false, true),
            (false, false)
        ]));
    }
}
