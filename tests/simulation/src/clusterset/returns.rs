//! With pages, an endpoint that an import has lost for good does not come back, however old reads are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::ensure;
use cloudmap_mcs::testing::ServiceKey;
use tokio::time::Instant;

use super::routes::{Route, Routes};

/// From a start until the leader has looked at its imports.
const LISTING: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Returns {
    /// What users offer now, and whether it is ready.
    offered: BTreeMap<(ServiceKey, Route), bool>,
    /// Routes that have had one unbroken life, and are over. Any other may return as a later life.
    ended: BTreeSet<(ServiceKey, Route)>,
    irregular: BTreeSet<(ServiceKey, Route)>,
    /// The ended routes that each importer has removed.
    removed: BTreeSet<(usize, ServiceKey, Route)>,
    /// Imports that were deleted, and took their versions along. Only the leader remembers them.
    deleted: BTreeMap<(usize, ServiceKey), Instant>,
    /// Those that nothing remembers, unless they were back when the clusters last agreed.
    forgotten: BTreeSet<(usize, ServiceKey)>,
    agreed: Option<Instant>,
    /// The deleted imports that were still gone then.
    absent: BTreeSet<(usize, ServiceKey)>,
    /// When each importer's leader has seen its imports.
    listed: BTreeMap<usize, Instant>,
}

impl Returns {
    /// `is_exempt` says of a cluster that it may itself publish something older.
    pub fn note_wishes(
        &mut self,
        offered: BTreeMap<(ServiceKey, Route), bool>,
        is_exempt: impl Fn(&str) -> bool,
    ) {
        for (route, was_ready) in std::mem::replace(&mut self.offered, offered) {
            match self.offered.get(&route) {
                None => self.ended.insert(route),
                Some(true) if !was_ready => self.irregular.insert(route),
                Some(_) => false,
            };
        }
        let again = self
            .offered
            .keys()
            .filter(|route| self.ended.contains(route));
        self.irregular.extend(again.cloned());
        self.removed
            .retain(|(_, _, route)| !is_exempt(&route.cluster));
    }

    pub fn note_deletion(&mut self, importer: usize, key: &ServiceKey, at: Instant) {
        self.deleted.insert((importer, key.clone()), at);
        if self.listed.get(&importer).is_none_or(|listed| at < *listed) {
            self.forget_deleted(importer);
        }
    }

    /// The importer has a new process, or a new leader.
    pub fn note_restart(&mut self, importer: usize, at: Instant) {
        self.listed.insert(importer, at + LISTING);
        self.forget_deleted(importer);
    }

    fn forget_deleted(&mut self, importer: usize) {
        for (import, at) in self.deleted.extract_if(.., |(of, _), _| *of == importer) {
            self.removed
                .retain(|(of, key, _)| (*of, key) != (importer, &import.1));
            if Some(at) > self.agreed || self.absent.contains(&import) {
                self.forgotten.insert(import);
            }
        }
    }

    pub fn note_agreement(&mut self, has_import: impl Fn(usize, &ServiceKey) -> bool) {
        let is_absent = |(importer, key): &(usize, ServiceKey)| !has_import(*importer, key);
        self.forgotten.retain(is_absent);
        self.absent = self.deleted.keys().cloned().collect();
        self.absent.retain(is_absent);
        self.agreed = Some(Instant::now());
    }

    /// An import that nothing remembers follows old reads through the past, where the route once ended.
    /// So does one that takes a cluster up again with a read from before they last agreed.
    pub fn may_replay(
        &self,
        importer: usize,
        key: &ServiceKey,
        route: &Route,
        is_from_the_past: bool,
    ) -> bool {
        (is_from_the_past || self.forgotten.contains(&(importer, key.clone())))
            && self.ended.contains(&(key.clone(), route.clone()))
    }

    /// `is_promised` says of a route that this write has it, or lacks it, by the word of pages.
    pub fn judge(
        &mut self,
        importer: usize,
        key: &ServiceKey,
        before: &Routes,
        after: &Routes,
        is_promised: impl Fn(&Route) -> bool,
    ) -> anyhow::Result<()> {
        let has_ended = |route: &Route| {
            let route = (key.clone(), route.clone());
            self.ended.contains(&route) && !self.irregular.contains(&route)
        };
        for (route, _) in after
            .iter()
            .filter(|(route, ready)| **ready && !before.contains_key(route))
        {
            let was_removed = self.removed.remove(&(importer, key.clone(), route.clone()));
            ensure!(
                !was_removed || !has_ended(route) || !is_promised(route),
                "{key} got {route:?} back"
            );
        }
        let gone = before.keys().filter(|route| !after.contains_key(route));
        for route in gone.filter(|route| has_ended(route) && is_promised(route)) {
            self.removed.insert((importer, key.clone(), route.clone()));
        }
        Ok(())
    }
}
