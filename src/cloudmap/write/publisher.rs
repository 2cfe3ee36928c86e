//! Starts a publication for each service that differs from what is wanted, and reports its progress.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tracing::{Instrument, info_span};

use super::context::WriteContext;
use super::publication::publish;
use super::retry::Lane;
use crate::cloudmap::client::{Error, REPORT_FAILURE_AFTER};
use crate::model::export::Progress;
use crate::model::export::pending::PendingWrites;
use crate::model::format::{Announcement, Digest, Limits, MAX_INSTANCES};
use crate::model::view::View;
use crate::model::{LocalExport, ServiceKey};
use crate::tasks::propagate;

pub(crate) struct Publisher {
    context: Arc<WriteContext>,
    unstarted: Mutex<Vec<(ServiceKey, Arc<Notify>)>>,
    has_unstarted: Notify,
}

impl Publisher {
    pub(crate) fn new(context: Arc<WriteContext>) -> Self {
        Self {
            context,
            unstarted: Mutex::default(),
            has_unstarted: Notify::new(),
        }
    }

    ///  `None` withdraws the export.
    pub(crate) fn publish(
        &self,
        key: &ServiceKey,
        wanted: Option<LocalExport>,
        view: &View,
    ) -> Progress {
        let (context, wanted) = (&self.context, wanted.map(Arc::new));
        match context.desired.update(key, &wanted) {
            // In an outage most services only wait their turn, and have no error of their own.
            Some((Progress::Underway, since)) if since.elapsed() >= REPORT_FAILURE_AFTER => {
                self.outage(key).map_or(Progress::Underway, |error| {
                    Progress::Failed(error.to_string())
                })
            }
            Some((progress, _)) => progress,
            None if self.is_stored(key, wanted.as_deref(), view) => {
                self.announce_damage(key);
                Progress::Done
            }
            None => {
                let wake = Arc::new(Notify::new());
                context.reader.index().begin_writing(key, wake.clone());
                context.desired.insert(key, wanted, wake.clone());
                self.unstarted.lock().push((key.clone(), wake));
                self.has_unstarted.notify_one();
                Progress::Underway
            }
        }
    }

    fn outage(&self, key: &ServiceKey) -> Option<Error> {
        let gateway = &self.context.access.gateway;
        let of_writes = || {
            Lane::BOTH
                .iter()
                .filter_map(|lane| gateway.lasting_outage(lane.operation()))
                // A denial may be about another service.
                .find(|error| !error.is_permission_denied())
        };
        self.context.reader.read_error(key).or_else(of_writes)
    }

    /// Somebody may have deleted just what is no longer wanted. Importers keep it until we say so.
    fn announce_damage(&self, key: &ServiceKey) {
        let context = &self.context;
        if !context.reader.cache().lost(key).is_empty() {
            let stored = context.stored(key);
            let change = Announcement {
                digest: Digest::of(&stored),
                stamp: context.take_stamp(&stored),
                withdrawn: Vec::new(),
            };
            context.announcer.announce(key, change, false);
        }
    }

    fn is_stored(&self, key: &ServiceKey, wanted: Option<&LocalExport>, view: &View) -> bool {
        let (context, nothing_pending) = (&self.context, PendingWrites::default());
        let limits = Limits {
            first_counter: context.peek_stamp(),
            id_prefix: &context.id_prefix,
            room: 0,
            service_full: view.total >= MAX_INSTANCES,
            namespace_full: context.is_full(&context.access.layout.locate(key).namespace),
            leaving: &BTreeSet::new(),
            refused: &BTreeSet::new(),
        };
        let stored = context.stored(key);
        context
            .format
            .plan(wanted, &nothing_pending.owned(&stored, |_| false), &limits)
            .is_empty()
    }

    /// Runs until dropped.
    pub(crate) async fn run(&self) {
        let mut tasks = JoinSet::new();
        loop {
            for (key, wake) in std::mem::take(&mut *self.unstarted.lock()) {
                let span = info_span!("publish", service = %key);
                tasks.spawn(publish(self.context.clone(), key, wake).instrument(span));
            }
            tokio::select! {
                biased;
                Some(joined) = tasks.join_next() => { propagate(joined); }
                () = self.has_unstarted.notified() => {}
            }
        }
    }
}
