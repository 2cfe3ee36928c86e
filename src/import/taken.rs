//! The names of per-cluster Services that other Services were found to have.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::ServiceKey;

/// An importer need not watch other Services, so it asks this often whether such a name is free.
const CHECK_INTERVAL: Duration = Duration::from_secs(20);

/// For each import, the names and when each is to be checked again.
#[derive(Default)]
pub(crate) struct TakenNames(Mutex<BTreeMap<ServiceKey, BTreeMap<Arc<str>, Instant>>>);

impl TakenNames {
    pub(crate) fn set(&self, key: &ServiceKey, name: Arc<str>, is_taken: bool) {
        let mut all = self.0.lock();
        let names = all.entry(key.clone()).or_default();
        if is_taken {
            names.insert(name, Instant::now() + CHECK_INTERVAL);
        } else {
            names.remove(&name);
        }
    }

    /// Takes out the import's names. They are forgotten unless they are [put back](Self::put_back).
    pub(crate) fn take(&self, key: &ServiceKey) -> BTreeMap<Arc<str>, Instant> {
        self.0.lock().remove(key).unwrap_or_default()
    }

    pub(crate) fn put_back(&self, key: &ServiceKey, names: BTreeMap<Arc<str>, Instant>) {
        if !names.is_empty() {
            self.0.lock().insert(key.clone(), names);
        }
    }
}
