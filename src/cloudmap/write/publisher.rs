//! Takes each export to the formats in use, and reports its progress.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::{Instrument, info_span};

use super::context::WriteContext;
use super::formats::Formats;
use super::retry::Lane;
use super::service_writes::publish_service;
use crate::cloudmap::client::{Error, REPORT_FAILURE_AFTER};
use crate::model::export::Progress;
use crate::model::export::handover::{Instances, Stage};
use crate::model::export::pending::PendingWrites;
use crate::model::format::pages::Listing;
use crate::model::format::{Announcement, Digest, Format, Limits, MAX_INSTANCES, plan_instances};
use crate::model::view::View;
use crate::model::{LocalExport, MAX_LAG, ServiceKey};
use crate::tasks::propagate;

pub(crate) struct Publisher {
    context: Arc<WriteContext>,
    formats: Formats,
    unstarted: Mutex<Vec<(ServiceKey, Arc<Notify>)>>,
    has_unstarted: Notify,
}

impl Publisher {
    pub(crate) fn new(context: Arc<WriteContext>) -> Self {
        Self {
            formats: Formats::new(context.clone()),
            context,
            unstarted: Mutex::default(),
            has_unstarted: Notify::new(),
        }
    }

    /// Names the services that an earlier leader may have exported. Each must be published or kept.
    pub(crate) fn expect(&self, keys: BTreeSet<ServiceKey>) {
        self.formats.pages.lock().unreported = Some(keys);
        self.context.pages.on_own_read.notify_one();
    }

    /// What the service should export cannot be told, so it stays as it is.
    pub(crate) fn keep(&self, key: &ServiceKey) {
        let mut pages = self.formats.pages.lock();
        if pages.report(key) {
            pages.kept.insert(key.clone());
        }
    }

    /// `None` withdraws the export. `is_read` says that the service has a view, which would show
    /// whether another cluster exports it under our id.
    pub(crate) fn publish(
        &self,
        key: &ServiceKey,
        wanted: Option<LocalExport>,
        is_read: bool,
    ) -> Progress {
        let (context, stage) = (&self.context, self.formats.stage());
        if stage == Stage::Unknown {
            return self.unread(key);
        }
        let is_packed = context.settings.format == Format::Packed;
        let of_pages = if is_packed || stage.writes_pages() {
            self.publish_page(key, wanted.as_ref(), is_read, stage)
        } else {
            Progress::Done
        };
        let rule = self.formats.choice.lock().handover.instances;
        let has_instances =
            context.desired.wanted(key).is_some() || !context.stored(key).is_empty();
        let is_withdrawn = wanted.is_none();
        let is_needed =
            rule == Instances::All || wanted.as_ref().is_some_and(|export| export.needs_instances);
        let wanted = wanted.filter(|_| is_needed || rule == Instances::Existing && has_instances);
        // No listing and no beacon has named a Cloud Map service for it.
        let of_instances =
            if is_read && wanted.is_none() && context.reader.index().get(key).is_none() {
                Progress::Done
            } else {
                match is_read
                    .then(|| context.reader.view_or_request(key))
                    .flatten()
                {
                    Some(view) => self.publish_instances(key, wanted, &view),
                    None => self.unread(key),
                }
            };
        if matches!(stage, Stage::Unpacking(_)) {
            let unpacked = &mut self.formats.choice.lock().unpacked;
            let seen = unpacked.entry(key.clone()).or_default();
            // A service that never rests has writes under way at any time.
            *seen = of_instances == Progress::Done
                || of_instances == Progress::Underway && *seen && !is_withdrawn;
        }
        if is_needed || is_withdrawn {
            of_instances.and(of_pages)
        } else {
            of_pages
        }
    }

    fn unread(&self, key: &ServiceKey) -> Progress {
        let error = self.context.reader.read_error(key);
        error.map_or(Progress::Underway, |error| {
            Progress::ReadsFailing(error.to_string())
        })
    }

    fn publish_page(
        &self,
        key: &ServiceKey,
        wanted: Option<&LocalExport>,
        is_read: bool,
        stage: Stage,
    ) -> Progress {
        let listing = wanted.map(Listing::of);
        if let Some(obstacle) = listing.as_ref().and_then(|listing| listing.obstacle(key)) {
            self.keep(key);
            return Progress::Failed(obstacle.into());
        }
        let mut pages = self.formats.pages.lock();
        if !(is_read || wanted.is_none() || pages.may_have(key)) {
            return self.unread(key);
        }
        if pages.set(key, listing, self.context.peek_stamp()) {
            self.context.pages.on_own_read.notify_one();
        }
        match (pages.waiting.get(key), &pages.failure) {
            _ if wanted.is_none() && !stage.writes_pages() => Progress::Done,
            (None, _) => Progress::Done,
            (Some(_), Some(cause)) => Progress::Failed(cause.clone()),
            (Some((_, true)), None) if wanted.is_some() => Progress::Done,
            (Some((since, _)), None) => self.underway(key, Instant::from_std(since)),
        }
    }

    /// In an outage most services only wait their turn, and have no error of their own.
    fn underway(&self, key: &ServiceKey, since: Instant) -> Progress {
        let outage = (since.elapsed() >= REPORT_FAILURE_AFTER).then(|| self.outage(key));
        outage.flatten().map_or(Progress::Underway, |error| {
            Progress::Failed(error.to_string())
        })
    }

    /// From now on this cluster exports nothing.
    pub(crate) fn begin_leaving(&self) {
        self.formats.choice.lock().is_leaving = true;
        self.expect(BTreeSet::new());
    }

    /// The services that are wanted in the pages.
    pub(crate) fn paged(&self) -> Vec<ServiceKey> {
        self.formats.pages.lock().book.services().cloned().collect()
    }

    pub(crate) async fn pages_removed(&self) {
        while !matches!(self.formats.stage(), Stage::NoPages | Stage::Unknown) {
            sleep(Duration::from_secs(1)).await;
        }
    }

    pub(crate) fn pending_writes(&self) -> usize {
        self.context.desired.pending_writes() + self.formats.pages.lock().pending_writes
    }

    fn publish_instances(
        &self,
        key: &ServiceKey,
        wanted: Option<LocalExport>,
        view: &View,
    ) -> Progress {
        // An earlier leader's last registrations may not show yet.
        if wanted.is_none() && view.within_startup_lag() {
            let late_enough = Instant::from_std(view.first_read) + MAX_LAG;
            self.context.reader.index().recheck_at(key, late_enough);
        }
        let (context, wanted) = (&self.context, wanted.map(Arc::new));
        match context.desired.update(key, &wanted) {
            Some((Progress::Underway, since)) => self.underway(key, since),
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
        plan_instances(wanted, &nothing_pending.owned(&stored, |_| false), &limits).is_empty()
    }

    /// Runs until dropped.
    pub(crate) async fn run(&self) {
        let formats = self.formats.run().instrument(info_span!("pages"));
        tokio::join!(biased; formats, self.start_publications());
    }

    async fn start_publications(&self) {
        let mut tasks = JoinSet::new();
        loop {
            for (key, wake) in std::mem::take(&mut *self.unstarted.lock()) {
                let span = info_span!("publish", service = %key);
                tasks.spawn(publish_service(self.context.clone(), key, wake).instrument(span));
            }
            tokio::select! {
                biased;
                Some(joined) = tasks.join_next() => { propagate(joined); }
                () = self.has_unstarted.notified() => {}
            }
        }
    }
}
