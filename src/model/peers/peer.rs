//! One cluster's row in the table of peers: its beacon, its liveness and its pages.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::model::format::beacon::Beacon;
use crate::model::format::pages::{StoredPages, max_version};
use crate::model::{ABSENCE_TIMEOUT, Liveness, MAX_LAG, PeerStatus, ServiceKey};

/// How long a cluster's pages count after its beacon has left the feed.
pub const PAGES_TIMEOUT: Duration = Duration::from_secs(240);
/// How long a cluster may be silent before its addresses may be somebody else's.
pub(super) const EXPIRY: Duration = Duration::from_secs(3600);

/// Silence is timed on clocks that pause in an outage, and go on afterwards.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Clocks {
    /// Runs while reads of the feed succeed.
    pub reading: Duration,
    /// Runs while some beacon keeps moving too, which shows that writes succeed.
    pub writing: Duration,
}

#[derive(Debug)]
pub(crate) struct Peer {
    /// The newest that was ever read, however old the last read is.
    pub beacon: Beacon,
    pub moved_at: Instant,
    pub stale_since: Option<Instant>,
    /// Its heartbeat has been overdue or unreadable, and none has come since.
    pub(super) is_silent: bool,
    pub(super) is_expired: bool,
    /// The reading clock since when its beacon, never seen to move, has been a TTL older than another.
    pub(super) outdated: Option<Duration>,
    /// It has taken its beacon and its pages away, as when it turns the feed off.
    pub(super) has_left: bool,
    /// Its beacon has been seen to move.
    pub(super) proven: bool,
    /// The clocks when it last did.
    pub(super) moved: Clocks,
    /// The reading clock when the feed last had a beacon of the cluster.
    pub(super) seen: Duration,
    /// Present while `beacon` names complete pages.
    pub(super) pages: Option<Box<Pages>>,
    /// When its pages stopped counting.
    pub(super) pages_ended: Option<Instant>,
    /// The position of the last heartbeat, and since when reads have shown only lower ones.
    position: (u64, u64),
    lower_since: Option<Instant>,
    /// The reading clock when `beacon` was replaced.
    replaced: Duration,
}

#[derive(Debug)]
pub(super) struct Pages {
    pub stored: StoredPages,
    /// Older versions do not count: the cluster's instances may have shown a later removal.
    pub since: u64,
    /// Since when Cloud Map has refused to let this cluster read them.
    pub denied: Option<Instant>,
}

impl Pages {
    /// `change` returns the services whose content changes. This adds those that were too old to
    /// count, and may no longer be.
    pub(super) fn update(
        &mut self,
        change: impl FnOnce(&mut StoredPages) -> BTreeSet<ServiceKey>,
    ) -> BTreeSet<ServiceKey> {
        let too_old = self.stored.cover().services_before(self.since);
        let mut changed = change(&mut self.stored);
        changed.extend(too_old);
        changed
    }
}

impl Peer {
    pub(super) fn new(beacon: Beacon, now: Instant, clocks: Clocks) -> Self {
        Self {
            position: beacon.position(),
            beacon,
            moved_at: now,
            stale_since: None,
            is_silent: false,
            is_expired: false,
            outdated: None,
            has_left: false,
            proven: false,
            moved: clocks,
            seen: clocks.reading,
            pages: None,
            pages_ended: None,
            lower_since: None,
            replaced: clocks.reading,
        }
    }

    pub(crate) fn status(&self) -> PeerStatus {
        let liveness = match (self.stale_since, self.proven) {
            (Some(_), _) => Liveness::Stale,
            (None, true) => Liveness::Live,
            (None, false) => Liveness::Unproven,
        };
        let (beacon, silent) = (&self.beacon, self.is_silent || self.stale_since.is_some());
        PeerStatus {
            liveness,
            silent,
            expired: self.is_expired && self.stale_since.is_some(),
            heard: if silent || !self.proven {
                beacon.written
            } else {
                0
            },
            claimed: beacon.claimed,
            replaces: beacon.replaces,
            drained: beacon.drained,
            weight: beacon.weight,
        }
    }

    /// Its pages as read, while they count.
    pub(crate) fn pages(&self) -> Option<&StoredPages> {
        Some(&self.pages.as_ref()?.stored)
    }

    /// The services in its pages.
    pub(super) fn services(&self) -> BTreeSet<ServiceKey> {
        let pages = self.pages();
        pages.map_or_else(BTreeSet::new, |pages| pages.cover().services())
    }

    /// Returns whether `beacon` is a heartbeat. A lower position is one once it cannot be lag: a
    /// leader whose clock is behind may have replaced a beacon that it never saw.
    pub(super) fn take_heartbeat(&mut self, beacon: &Beacon, now: Instant, clocks: Clocks) -> bool {
        if beacon.position() >= self.position {
            self.lower_since = None;
        }
        let has_moved = beacon.position() > self.position
            || beacon.position() < self.position
                && now >= *self.lower_since.get_or_insert(now) + MAX_LAG;
        if has_moved {
            (self.position, self.lower_since) = (beacon.position(), None);
            (self.moved_at, self.moved) = (now, clocks);
            (self.proven, self.stale_since) = (true, None);
            (self.is_silent, self.has_left) = (false, false);
        }
        // After the last beacon of a cluster that has turned the feed off, only an old read shows one.
        let is_old =
            self.beacon.complete_pages().is_none() && clocks.reading - self.seen >= MAX_LAG;
        if has_moved || !is_old {
            self.seen = clocks.reading;
        }
        has_moved
    }

    /// Returns whether `beacon` has replaced the last. What a lower one says would undo a drain or a
    /// change of form. So it must be the heartbeat and have been written much later, or else have
    /// lasted much longer than a heartbeat needs to.
    pub(super) fn take_beacon(&mut self, beacon: &Beacon, clocks: Clocks) -> bool {
        let written_later = beacon.written.saturating_sub(self.beacon.written);
        let is_successor = beacon.position() == self.position
            && Duration::from_millis(written_later) >= ABSENCE_TIMEOUT;
        let has_lasted = clocks.reading - self.replaced >= PAGES_TIMEOUT
            && beacon.complete_pages().is_some() == self.beacon.complete_pages().is_some();
        let is_later = beacon.position() > self.beacon.position()
            || beacon.position() < self.beacon.position() && (is_successor || has_lasted);
        if is_later {
            (self.beacon, self.replaced) = (beacon.clone(), clocks.reading);
        }
        is_later
    }

    /// Starts, updates or ends the pages, as the beacon says. `clock` is in Unix milliseconds.
    /// Returns the services that change.
    pub(super) fn follow_pages(&mut self, now: Instant, clock: u64) -> BTreeSet<ServiceKey> {
        let Some(index) = self.beacon.complete_pages() else {
            return self.end_pages(now);
        };
        let was_polled = self.proven || self.pages_ended.is_some();
        // A leader's first beacon repeats the index that it has read, however old that is.
        let epoch = Some(self.beacon.epoch).filter(|epoch| *epoch <= max_version(clock));
        let current = index.as_of.max(epoch.unwrap_or(0));
        let pages = self.pages.get_or_insert_with(|| {
            Box::new(Pages {
                stored: StoredPages::default(),
                since: if was_polled { current } else { 0 },
                denied: None,
            })
        });
        let mut changed = pages.update(|stored| stored.announce(index, now, clock));
        if index.since > pages.since {
            pages.since = index.since;
            changed.extend(pages.stored.cover().services());
        }
        changed
    }

    pub(super) fn end_pages(&mut self, now: Instant) -> BTreeSet<ServiceKey> {
        let services = self.services();
        if self.pages.take().is_some() {
            self.pages_ended = Some(now);
        }
        services
    }
}
