//! With pages, an endpoint that an import has lost for good does not come back, however old reads are.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use cloudmap_mcs::testing::ServiceKey;

use super::routes::{Route, Routes};

#[derive(Default)]
pub struct Returns {
    /// What users offer now, and whether it is ready.
    offered: BTreeMap<(ServiceKey, Route), bool>,
    /// Routes that have had one unbroken life, and are over. Any other may return as a later life.
    ended: BTreeSet<(ServiceKey, Route)>,
    irregular: BTreeSet<(ServiceKey, Route)>,
    /// The ended routes that each importer has removed.
    removed: BTreeSet<(usize, ServiceKey, Route)>,
    /// Imports that were deleted, and took their versions along. Only the process remembers them.
    deleted: BTreeSet<(usize, ServiceKey)>,
    /// Since the clusters last agreed: the importers that restarted, and the imports that were deleted.
    lately_restarted: BTreeSet<usize>,
    lately_deleted: BTreeSet<(usize, ServiceKey)>,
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

    pub fn note_deletion(&mut self, importer: usize, key: &ServiceKey) {
        self.deleted.insert((importer, key.clone()));
        self.lately_deleted.insert((importer, key.clone()));
    }

    pub fn note_agreement(&mut self) {
        self.lately_restarted.clear();
        self.lately_deleted.clear();
    }

    /// An import that nothing remembers follows old reads through the past, where the route once ended.
    pub fn may_replay(&self, importer: usize, key: &ServiceKey, route: &Route) -> bool {
        self.lately_restarted.contains(&importer)
            && self.lately_deleted.contains(&(importer, key.clone()))
            && self.ended.contains(&(key.clone(), route.clone()))
    }

    /// The importer has a new process, or may have a new leader.
    pub fn note_restart(&mut self, importer: usize) {
        self.lately_restarted.insert(importer);
        for deleted in self
            .deleted
            .extract_if(.., |(cluster, _)| *cluster == importer)
        {
            self.removed
                .retain(|(cluster, key, _)| (*cluster, key) != (deleted.0, &deleted.1));
        }
    }

    pub fn judge(
        &mut self,
        importer: usize,
        key: &ServiceKey,
        before: &Routes,
        after: &Routes,
        is_exempt: impl Fn(&Route) -> bool,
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
                !was_removed || !has_ended(route) || is_exempt(route),
                "{key} got {route:?} back"
            );
        }
        let gone = before.keys().filter(|route| !after.contains_key(route));
        for route in gone.filter(|route| has_ended(route) && !is_exempt(route)) {
            self.removed.insert((importer, key.clone(), route.clone()));
        }
        Ok(())
    }
}
