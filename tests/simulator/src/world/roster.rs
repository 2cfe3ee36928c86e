//! The instances under one service name, now and in the recent past.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::lag::{Lens, Stamp};
use crate::admin::Attributes;

#[derive(Clone, Debug)]
pub struct Instance {
    pub attributes: Attributes,
    pub written_by: String,
    pub token: Option<String>,
}

/// What a lagging read must undo.
#[derive(Debug)]
struct Change {
    stamp: Stamp,
    id: String,
    before: Option<Instance>,
    moved_revision: bool,
}

/// It outlives its service, since a recreated one may take over the id and the revision.
#[derive(Debug, Default)]
pub struct Roster {
    /// The service that has the name, or had it last.
    pub service_id: String,
    /// Operation ids by instance id.
    pub in_flight: BTreeMap<String, String>,
    /// The last operation that succeeded, by instance id, while it is remembered.
    pub last_success: BTreeMap<String, String>,
    pub last_deregistration: Option<Duration>,
    /// New instances whose registration is in flight. They already count against the quotas.
    pub arriving: BTreeSet<String>,
    /// The last reported health, by instance id. It moves no revision.
    pub healthy: BTreeMap<String, bool>,
    instances: BTreeMap<String, Instance>,
    revision: u64,
    history: VecDeque<Change>,
}

impl Roster {
    pub fn instances(&self) -> &BTreeMap<String, Instance> {
        &self.instances
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn quota_used(&self) -> usize {
        self.instances.len() + self.arriving.len()
    }

    /// Puts an instance, or with `None` removes it.
    pub fn write(
        &mut self,
        id: &str,
        instance: Option<Instance>,
        stamp: Stamp,
        upsert_moves_revision: bool,
    ) {
        let exists = instance.is_some();
        let before = match instance {
            Some(instance) => self.instances.insert(id.to_owned(), instance),
            None => {
                self.healthy.remove(id);
                self.instances.remove(id)
            }
        };
        let moved_revision = exists != before.is_some() || (exists && upsert_moves_revision);
        self.revision += u64::from(moved_revision);
        self.history.push_back(Change {
            stamp,
            id: id.to_owned(),
            before,
            moved_revision,
        });
        while self
            .history
            .front()
            .is_some_and(|change| change.stamp.is_settled(stamp.at))
        {
            self.history.pop_front();
        }
    }

    /// Returns whether the instance exists.
    pub fn set_health(&mut self, id: &str, healthy: bool) -> bool {
        let exists = self.instances.contains_key(id);
        if exists {
            self.healthy.insert(id.to_owned(), healthy);
        }
        exists
    }

    pub fn restart_revision(&mut self) {
        self.revision = 0;
        self.history
            .iter_mut()
            .for_each(|change| change.moved_revision = false);
    }

    pub fn revision_through(&self, lens: Lens) -> u64 {
        let hidden = self
            .history
            .iter()
            .filter(|change| change.moved_revision && !lens.shows(change.stamp));
        self.revision.saturating_sub(hidden.count() as u64)
    }

    pub fn instances_through(&self, lens: Lens) -> BTreeMap<&str, &Instance> {
        let mut shown: BTreeMap<_, _> = self
            .instances
            .iter()
            .map(|(id, instance)| (id.as_str(), instance))
            .collect();
        // An outside edit shows at once, and then covers older changes that still lag.
        let mut settled = BTreeSet::new();
        for change in self.history.iter().rev() {
            let id = change.id.as_str();
            if lens.shows(change.stamp) {
                settled.insert(id);
            } else if !settled.contains(id) {
                match &change.before {
                    Some(before) => shown.insert(id, before),
                    None => shown.remove(id),
                };
            }
        }
        shown
    }
}
