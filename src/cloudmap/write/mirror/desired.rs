//! What is wanted of each service that is being written, and how far it has got. The exporter sets
//! the first, and the service's writes the second.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::model::export::{Earlier, Progress};
use crate::model::{LocalExport, ServiceKey};

/// What a service's instances are to be.
#[derive(PartialEq)]
pub(crate) struct Wish {
    /// `None` withdraws them.
    pub export: Option<LocalExport>,
    pub earlier: Earlier,
    /// An instance with this stamp tells readers that it is later than the pages, or the last beacon.
    pub least_stamp: Option<u64>,
}

pub(super) struct Report {
    pub progress: Progress,
    pub pending_writes: usize,
    /// Every write of the wish has been sent.
    pub all_sent: bool,
}

#[derive(Default)]
pub(super) struct DesiredExports {
    services: Mutex<BTreeMap<ServiceKey, DesiredExport>>,
    /// The exports whose instances were found as wanted, and that have not been written since.
    in_place: Mutex<BTreeSet<ServiceKey>>,
    unstarted: Mutex<Vec<Unstarted>>,
    inserted: Notify,
}

/// A service, what is wanted of it, and what wakes its writes.
type Unstarted = (ServiceKey, Arc<Wish>, Arc<Notify>);

struct DesiredExport {
    wish: Arc<Wish>,
    /// When the oldest change was made that has not been sent.
    changed: Option<Instant>,
    report: Report,
    since: Instant,
    wake: Arc<Notify>,
}

impl DesiredExports {
    pub(super) fn wish(&self, key: &ServiceKey) -> Option<Arc<Wish>> {
        Some(self.services.lock().get(key)?.wish.clone())
    }

    /// When the oldest change was made that has not been sent.
    pub(super) fn changed_at(&self, key: &ServiceKey) -> Option<Instant> {
        self.services.lock().get(key)?.changed
    }

    pub(super) fn pending_writes(&self) -> usize {
        let services = self.services.lock();
        services.values().map(|one| one.report.pending_writes).sum()
    }

    /// `wake` is notified at each [`Self::update`].
    pub(super) fn insert(&self, key: &ServiceKey, wish: Arc<Wish>, wake: Arc<Notify>) {
        let now = Instant::now();
        let report = Report {
            progress: Progress::Underway,
            pending_writes: 0,
            all_sent: false,
        };
        let desired = DesiredExport {
            wish: wish.clone(),
            changed: Some(now),
            report,
            since: now,
            wake: wake.clone(),
        };
        self.services.lock().insert(key.clone(), desired);
        self.unstarted.lock().push((key.clone(), wish, wake));
        self.inserted.notify_one();
    }

    /// Waits for services to be inserted, and gives each once.
    pub(super) async fn take_unstarted(&self) -> Vec<Unstarted> {
        self.inserted.notified().await;
        std::mem::take(&mut *self.unstarted.lock())
    }

    pub(super) fn mark_in_place(&self, key: &ServiceKey) {
        self.in_place.lock().insert(key.clone());
    }

    pub(super) fn is_in_place(&self, key: &ServiceKey) -> bool {
        self.in_place.lock().contains(key)
    }

    /// Returns the progress and when the writing began, or `None` if the service is not being written.
    pub(super) fn update(&self, key: &ServiceKey, wish: &Arc<Wish>) -> Option<(Progress, Instant)> {
        self.in_place.lock().remove(key);
        let mut services = self.services.lock();
        let desired = services.get_mut(key)?;
        if desired.wish.export != wish.export {
            desired.changed.get_or_insert_with(Instant::now);
            if desired.report.progress == Progress::Done {
                desired.report.progress = Progress::Underway;
            }
        }
        if desired.wish != *wish {
            desired.wish = wish.clone();
        }
        desired.wake.notify_one();
        Some((desired.report.progress.clone(), desired.since))
    }

    /// Takes in how far `wish` has got, unless it has been replaced. With `finish`, that is called and
    /// the service forgotten. Returns whether it was, and whether the progress has changed.
    pub(super) fn report(
        &self,
        (key, wish): (&ServiceKey, &Arc<Wish>),
        report: Report,
        finish: Option<impl FnOnce()>,
    ) -> (bool, bool) {
        let mut services = self.services.lock();
        let Some(desired) = (services.get_mut(key)).filter(|one| Arc::ptr_eq(&one.wish, wish))
        else {
            return (false, false);
        };
        desired.changed.take_if(|_| report.all_sent);
        let is_news = desired.report.progress != report.progress;
        desired.report = report;
        let Some(finish) = finish else {
            return (false, is_news);
        };
        finish();
        services.remove(key);
        (true, true)
    }
}
