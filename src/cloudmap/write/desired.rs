//! What is wanted of each service that is being written, and how far it has got. The exporter sets
//! the first, and the service's publication the second.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::model::export::Progress;
use crate::model::{LocalExport, ServiceKey};

#[derive(Default)]
pub(crate) struct DesiredExports(Mutex<BTreeMap<ServiceKey, DesiredExport>>);

struct DesiredExport {
    /// `None` withdraws the export.
    wanted: Option<Arc<LocalExport>>,
    /// When the oldest change was made that has not been sent.
    changed: Option<Instant>,
    progress: Progress,
    pending_writes: usize,
    since: Instant,
    wake: Arc<Notify>,
}

impl DesiredExports {
    pub(crate) fn wanted(&self, key: &ServiceKey) -> Option<Arc<LocalExport>> {
        self.0.lock().get(key)?.wanted.clone()
    }

    /// When the oldest change was made that has not been sent.
    pub(crate) fn changed_at(&self, key: &ServiceKey) -> Option<Instant> {
        self.0.lock().get(key)?.changed
    }

    pub(crate) fn pending_writes(&self) -> usize {
        self.0
            .lock()
            .values()
            .map(|desired| desired.pending_writes)
            .sum()
    }

    /// `wake` is notified at each [`Self::update`].
    pub(crate) fn insert(
        &self,
        key: &ServiceKey,
        wanted: Option<Arc<LocalExport>>,
        wake: Arc<Notify>,
    ) {
        let now = Instant::now();
        let desired = DesiredExport {
            wanted,
            changed: Some(now),
            progress: Progress::Underway,
            pending_writes: 0,
            since: now,
            wake,
        };
        self.0.lock().insert(key.clone(), desired);
    }

    /// Returns the progress and when the writing began, or `None` if the service is not being written.
    pub(crate) fn update(
        &self,
        key: &ServiceKey,
        wanted: &Option<Arc<LocalExport>>,
    ) -> Option<(Progress, Instant)> {
        let mut all = self.0.lock();
        let desired = all.get_mut(key)?;
        if desired.wanted != *wanted {
            desired.wanted = wanted.clone();
            desired.changed.get_or_insert_with(Instant::now);
            if desired.progress == Progress::Done {
                desired.progress = Progress::Underway;
            }
        }
        desired.wake.notify_one();
        Some((desired.progress.clone(), desired.since))
    }

    /// Returns whether the progress has changed.
    pub(crate) fn report(
        &self,
        key: &ServiceKey,
        progress: Progress,
        pending_writes: usize,
        all_sent: bool,
    ) -> bool {
        self.0.lock().get_mut(key).is_some_and(|desired| {
            desired.pending_writes = pending_writes;
            desired.changed.take_if(|_| all_sent);
            std::mem::replace(&mut desired.progress, progress) != desired.progress
        })
    }

    pub(crate) fn remove(&self, key: &ServiceKey) {
        self.0.lock().remove(key);
    }
}
