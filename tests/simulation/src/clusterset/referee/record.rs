//! What the referee remembers of one cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cloudmap_mcs::testing::ServiceKey;
use serde_json::Value;
use tokio::time::Instant;

use crate::api_server::{Author, Change, Kind, Name};
use crate::clusterset::cluster::Cluster;
use crate::clusterset::routes::{self, Routes};

/// From a plan until the last of its writes has landed.
const WRITING: Duration = Duration::from_millis(500);

pub(super) struct Record {
    pub changes_seen: usize,
    pub makers: BTreeMap<Name, Author>,
    pub made: BTreeMap<Name, Instant>,
    pub slices: BTreeMap<ServiceKey, BTreeMap<Name, Arc<Value>>>,
    /// Routes that were in two slices when somebody took them out of this one, and until when the
    /// controller may not know. No write can depend on another object, so it may drop the other copy.
    pub lost_copies: BTreeMap<Name, (ServiceKey, Routes, Instant)>,
    pub watches_late_until: Instant,
    /// Exports whose end a late watch may deliver after the pods of their next life.
    pub ended_unseen: BTreeSet<ServiceKey>,
    pub name: &'static str,
    pub has_checks: bool,
    pub starts: usize,
    /// The Lease's holder, and when it last renewed.
    pub lease: (Value, Instant),
    pub beacon: Vec<String>,
    pub beacon_moved: Instant,
}

impl Record {
    pub(super) fn new(cluster: &Cluster) -> Self {
        let now = Instant::now();
        Self {
            name: cluster.id,
            has_checks: cluster.has_checks(),
            starts: 0,
            lease: (Value::Null, now),
            changes_seen: 0,
            makers: BTreeMap::new(),
            made: BTreeMap::new(),
            slices: BTreeMap::new(),
            lost_copies: BTreeMap::new(),
            watches_late_until: now,
            ended_unseen: BTreeSet::new(),
            beacon: Vec::new(),
            beacon_moved: now,
        }
    }

    /// `left` is what the import has after the change.
    pub(super) fn note_lost_copies(&mut self, key: &ServiceKey, change: &Change, left: &Routes) {
        if change.author != Author::Somebody {
            self.lost_copies.remove(&change.name);
        } else if change.name.kind == Kind::EndpointSlice {
            let mut copies = routes::imported(change.before.as_deref());
            copies.retain(|route, _| left.contains_key(route));
            let until = self.watches_late_until.max(change.at + WRITING);
            (self.lost_copies.entry(change.name.clone())).or_insert((key.clone(), copies, until));
        }
    }

    /// `routes`, with the copies that the controller must believe the import to have at that time.
    pub(super) fn with_lost_copies(
        &self,
        key: &ServiceKey,
        mut routes: Routes,
        at: Instant,
    ) -> Routes {
        let all = self.lost_copies.values();
        let unknown = all.filter(|(of, _, until)| of == key && at < *until);
        for (route, is_ready) in unknown.flat_map(|(_, copies, _)| copies) {
            *routes.entry(route.clone()).or_default() |= is_ready;
        }
        routes
    }
}
