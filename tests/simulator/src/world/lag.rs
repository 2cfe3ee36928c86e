//! When a change shows to readers.

use std::time::Duration;

use crate::action::Plane;

/// When a change happened, and how long each plane may hide it.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub at: Duration,
    list_lag: Duration,
    discovery_lag: Duration,
}

impl Stamp {
    pub fn lagging(at: Duration, list_lag: Duration, discovery_lag: Duration) -> Self {
        Self {
            at,
            list_lag,
            discovery_lag,
        }
    }

    pub fn at_once(at: Duration) -> Self {
        Self::lagging(at, Duration::ZERO, Duration::ZERO)
    }

    pub fn longest_lag(self) -> Duration {
        self.list_lag.max(self.discovery_lag)
    }

    /// Whether every read shows it by `now`.
    pub fn is_settled(self, now: Duration) -> bool {
        self.at.saturating_add(self.longest_lag()) <= now
    }
}

/// One read's view of the past.
#[derive(Clone, Copy, Debug)]
pub struct Lens {
    pub plane: Plane,
    pub now: Duration,
    pub lag: Duration,
}

impl Lens {
    /// The shorter lag wins: lowering the setting acts at once, and raising it hides nothing old.
    pub fn shows(self, stamp: Stamp) -> bool {
        let lag = match self.plane {
            Plane::Control => stamp.list_lag,
            Plane::Discovery => stamp.discovery_lag,
        };
        stamp.at.saturating_add(lag.min(self.lag)) <= self.now
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    pub created: Stamp,
    pub deleted: Option<Stamp>,
}

impl Lifetime {
    pub fn from(created: Stamp) -> Self {
        Self {
            created,
            deleted: None,
        }
    }

    pub fn is_live(self) -> bool {
        self.deleted.is_none()
    }

    pub fn is_shown(self, lens: Lens) -> bool {
        lens.shows(self.created) && !self.deleted.is_some_and(|deleted| lens.shows(deleted))
    }

    pub fn is_over(self, now: Duration) -> bool {
        self.deleted.is_some_and(|deleted| deleted.is_settled(now))
    }
}
