//! Starts a task for each service that differs from what is wanted, and tells how it is doing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::publication::Publication;
use crate::cloudmap::catalog::Provisioner;
use crate::cloudmap::client::REPORT_FAILURE_AFTER;
use crate::cloudmap::feed::announcer::Announcer;
use crate::cloudmap::read::directory::{Directory, Writer};
use crate::cloudmap::{Access, Operation, Settings};
use crate::model::ServiceKey;
use crate::model::conditions::Progress;
use crate::model::export::local::LocalExport;
use crate::model::export::pending::Ledger;
use crate::model::format::instances::diff;
use crate::model::format::instances::diff::Limits;
use crate::model::format::snapshot::Instance;
use crate::model::view::View;
use crate::tasks::propagate;

/// The last leader's reading of the stamp clock may have been this much ahead of ours.
const HEAD_START_MILLIS: u64 = 2000;

pub struct Publisher {
    pub access: Arc<Access>,
    pub settings: Arc<Settings>,
    pub directory: Arc<Directory>,
    pub provisioner: Arc<Provisioner>,
    pub announcer: Arc<Announcer>,
    pub id_prefix: String,
    /// The AWS controller's instances under this cluster's id are ours.
    pub adopting: AtomicBool,
    pub orders: Mutex<BTreeMap<ServiceKey, Order>>,
    /// For each full Cloud Map namespace, when one of its services may try again.
    pub full_until: Mutex<BTreeMap<Arc<str>, Instant>>,
    /// Stamps from here on are this leader's.
    first_stamp: u64,
    last_stamp: AtomicU64,
    unstarted: Mutex<Vec<(ServiceKey, Arc<Notify>)>>,
    more: Notify,
}

/// What a publication's task and its callers share.
pub struct Order {
    pub wanted: Option<Arc<LocalExport>>,
    /// When the oldest change was made that has not been sent.
    pub changed: Option<Instant>,
    pub progress: Progress,
    pub pending_writes: usize,
    since: Instant,
    wake: Arc<Notify>,
}

impl Publisher {
    pub fn new(
        access: Arc<Access>,
        settings: Arc<Settings>,
        directory: Arc<Directory>,
        provisioner: Arc<Provisioner>,
        announcer: Arc<Announcer>,
    ) -> Self {
        let first_stamp = settings.stamp_clock.now_millis() + HEAD_START_MILLIS;
        Self {
            id_prefix: settings.identity.id_prefix(),
            adopting: AtomicBool::new(false),
            orders: Mutex::default(),
            full_until: Mutex::default(),
            first_stamp,
            last_stamp: AtomicU64::new(first_stamp),
            unstarted: Mutex::default(),
            more: Notify::new(),
            access,
            settings,
            directory,
            provisioner,
            announcer,
        }
    }

    /// Above this leader's stamps so far, but for those that another stamp has pushed up.
    pub fn coming_stamp(&self) -> u64 {
        let last = self.last_stamp.load(Ordering::Relaxed);
        last.saturating_add(1)
            .max(self.settings.stamp_clock.now_millis())
    }

    /// Above every stamp of this leader's and of `own`, whatever the clocks say.
    pub fn next_stamp(&self, own: &[Arc<Instance>]) -> u64 {
        let highest = own.iter().map(|instance| instance.stamp).max().unwrap_or(0);
        // A damaged stamp must not drag every other service's along.
        let shared = self.coming_stamp();
        self.last_stamp.store(shared, Ordering::Relaxed);
        shared.max(highest.saturating_add(1))
    }

    /// Whether an earlier leader wrote it.
    pub fn is_inherited(&self, instance: &Instance) -> bool {
        (1..self.first_stamp).contains(&instance.stamp)
    }

    /// This cluster's instances in a view.
    pub fn shown(&self, view: &View) -> Vec<Arc<Instance>> {
        let identity = &self.settings.identity;
        let mut shown = view.instances_of(&identity.source()).to_vec();
        if self.adopting.load(Ordering::Relaxed) {
            shown.extend_from_slice(view.instances_of(&identity.predecessor()));
        }
        shown
    }

    pub fn publish(&self, key: &ServiceKey, wanted: Option<LocalExport>, view: &View) -> Progress {
        let (now, mut orders) = (Instant::now(), self.orders.lock());
        if let Some(order) = orders.get_mut(key) {
            let replaced = order.wanted.as_deref() != wanted.as_ref();
            if replaced {
                order.wanted = wanted.map(Arc::new);
                order.changed.get_or_insert(now);
                if order.progress == Progress::Done {
                    order.progress = Progress::Underway;
                }
            }
            order.wake.notify_one();
            // In an outage most services only wait their turn, and have no error of their own.
            let outage = || {
                let writes = [Operation::RegisterInstance, Operation::DeregisterInstance];
                self.directory.trouble(key).or_else(|| {
                    writes
                        .into_iter()
                        .find_map(|write| self.access.gateway.lasting_outage(write))
                })
            };
            return match &order.progress {
                Progress::Underway if now - order.since >= REPORT_FAILURE_AFTER => outage()
                    .map_or(Progress::Underway, |error| {
                        Progress::Failed(error.to_string())
                    }),
                progress => progress.clone(),
            };
        }

        let (shown, ledger) = (self.shown(view), Ledger::default());
        let limits = Limits {
            first_counter: self.coming_stamp(),
            id_prefix: &self.id_prefix,
            room: 0,
            leaving: &Default::default(),
            refused: &Default::default(),
        };
        if diff::plan(wanted.as_ref(), &ledger.owned(&shown, |_| false), &limits).is_empty() {
            return Progress::Done;
        }
        let wake = Arc::new(Notify::new());
        self.directory.state.lock().track(key).writer = Some(Box::new(Writer {
            wake: wake.clone(),
            removing: Default::default(),
        }));
        self.unstarted.lock().push((key.clone(), wake.clone()));
        self.more.notify_one();
        let wanted = wanted.map(Arc::new);
        orders.insert(
            key.clone(),
            Order {
                wanted,
                changed: Some(now),
                progress: Progress::Underway,
                pending_writes: 0,
                since: now,
                wake,
            },
        );
        Progress::Underway
    }

    pub async fn run(self: &Arc<Self>) {
        let mut tasks = JoinSet::new();
        loop {
            for (key, wake) in std::mem::take(&mut *self.unstarted.lock()) {
                tasks.spawn(Publication::new(self.clone(), key, wake).run());
            }
            tokio::select! {
                biased;
                Some(joined) = tasks.join_next() => { propagate(joined); }
                () = self.more.notified() => {}
            }
        }
    }
}
