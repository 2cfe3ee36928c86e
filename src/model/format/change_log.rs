//! The changes that a leader has announced, and those that wait for its next beacon.

use std::collections::VecDeque;

use super::beacon::{BRIEF_LENGTH, Beacon, BriefChanges, MAX_BRIEF_STAMP, ServiceHash, entry};
use super::digest::Announcement;
use crate::model::ServiceKey;

/// A service with more withdrawals than this keeps changing, so readers need them by name.
const FEW_WITHDRAWALS: usize = 8;

#[derive(Debug, Default)]
pub(crate) struct ChangeLog {
    waiting: VecDeque<Change>,
    /// With their numbers.
    recent: VecDeque<(u64, Change)>,
    sequence: u64,
    forgotten: u64,
}

#[derive(Debug)]
struct Change {
    key: ServiceKey,
    announcement: Announcement,
    /// Readers may not know the service yet.
    is_new: bool,
    may_be_brief: bool,
    is_brief: bool,
}

impl Change {
    fn length(&self) -> usize {
        if self.is_brief {
            BRIEF_LENGTH
        } else {
            entry(&self.key, &self.announcement).len() + 1
        }
    }
}

impl ChangeLog {
    /// `is_new` says that this cluster had no instance in the service before.
    pub(crate) fn push(&mut self, key: &ServiceKey, announcement: Announcement, is_new: bool) {
        let waiting = self.waiting.iter().position(|change| change.key == *key);
        let is_new = is_new || waiting.is_some_and(|index| self.waiting[index].is_new);
        let replaces_new = self
            .recent
            .iter()
            .any(|(_, old)| old.is_new && old.key == *key);
        let change = Change {
            key: key.clone(),
            may_be_brief: !is_new
                && !replaces_new
                && announcement.withdrawn.len() <= FEW_WITHDRAWALS
                && announcement.stamp <= MAX_BRIEF_STAMP,
            announcement,
            is_new,
            is_brief: false,
        };
        match waiting {
            Some(index) => self.waiting[index] = change,
            None => self.waiting.push_back(change),
        }
    }

    pub(crate) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Moves waiting changes into the beacon. They take at most half of its room, so that a reader
    /// who misses one write has no gap. If they do not all fit, they go without their names.
    pub(crate) fn fill(&mut self, beacon: &mut Beacon) {
        let whole = beacon.changes_room();
        let mut room = whole / 2;
        if self.waiting.iter().map(Change::length).sum::<usize>() > room {
            self.waiting
                .iter_mut()
                .for_each(|change| change.is_brief = change.may_be_brief);
        }
        while let Some(change) = self.waiting.pop_front_if(|change| change.length() <= room) {
            room -= change.length();
            self.sequence += 1;
            self.recent.retain(|(_, old)| old.key != change.key);
            self.recent.push_back((self.sequence, change));
        }
        let mut used: usize = self.recent.iter().map(|(_, change)| change.length()).sum();
        while used > whole
            && let Some((number, change)) = self.recent.pop_front()
        {
            used -= change.length();
            self.forgotten = number;
        }
        let (brief, named): (Vec<_>, Vec<_>) =
            self.recent.iter().partition(|(_, change)| change.is_brief);
        (beacon.sequence, beacon.forgotten) = (self.sequence, self.forgotten);
        beacon.changes = named
            .iter()
            .map(|(_, change)| (change.key.clone(), change.announcement.clone()))
            .collect();
        let shorten = |change: &Change| {
            let announcement = Announcement {
                withdrawn: Vec::new(),
                ..change.announcement
            };
            (ServiceHash::of(&change.key), announcement)
        };
        beacon.brief = brief.last().map(|(last, _)| BriefChanges {
            last: *last,
            changes: brief.iter().map(|(_, change)| shorten(change)).collect(),
        });
    }
}
