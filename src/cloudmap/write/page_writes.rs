//! The writes of this cluster's pages: which go next, and what their answers and the reads mean.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::context::WriteContext;
use super::outbox::{Outbox, Polled, WriteCall};
use super::pages::DesiredPages;
use super::publication::Writes;
use super::retry::Lane;
use super::service_writes::USUAL_LAG;
use crate::cloudmap::client::{Error, ErrorKind};
use crate::cloudmap::read::PageState;
use crate::model::export::pending::State;
use crate::model::format::pages::{Group, StoredPages};
use crate::model::format::{Content, Write};
use crate::model::{MAX_LAG, Priority, ServiceKey, Source};

/// An instance takes one write at a time. The pause between two is learned within these bounds.
const SHORTEST_TURNAROUND: Duration = Duration::from_millis(1100);
const LONGEST_TURNAROUND: Duration = Duration::from_secs(6);
/// If an operation blocks a page for this long, its range moves to a new instance id.
const NEW_ID_AFTER: Duration = Duration::from_secs(8);
/// Between the reads that look for damage.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// The beacon's version is kept this current.
const TICK: Duration = Duration::from_secs(1);

pub(crate) struct PageWrites<'a> {
    context: &'a WriteContext,
    desired: &'a Mutex<DesiredPages>,
    outbox: Outbox<'a>,
    source: Source,
    began: Instant,
    /// When each instance's last write was accepted.
    accepted: BTreeMap<Arc<str>, Instant>,
    /// Since when an operation has blocked each instance.
    blocked: BTreeMap<Arc<str>, Instant>,
    turnaround: Duration,
    /// It doubles with each move, in case all operations are slow.
    patience: Duration,
    next_sweep: Instant,
    planned: Instant,
    exists: bool,
    is_removed: bool,
}

impl<'a> PageWrites<'a> {
    pub(crate) fn new(context: &'a WriteContext, desired: &'a Mutex<DesiredPages>) -> Self {
        let (source, now) = (context.settings.identity.source(), Instant::now());
        Self {
            context,
            desired,
            outbox: Outbox::new(context, context.pages.location(&source)),
            source,
            began: now,
            accepted: BTreeMap::new(),
            blocked: BTreeMap::new(),
            turnaround: SHORTEST_TURNAROUND,
            patience: NEW_ID_AFTER,
            next_sweep: now + SWEEP_INTERVAL,
            planned: now,
            exists: false,
            is_removed: false,
        }
    }

    fn free_at(&self, id: &str) -> Option<Instant> {
        Some(*self.accepted.get(id)? + self.turnaround)
    }

    fn next_id(&self, desired: &DesiredPages, lane: Lane) -> Option<(Priority, Arc<str>)> {
        let is_free = |id: &str| {
            self.outbox.is_free(id) && self.free_at(id).is_none_or(|at| at <= Instant::now())
        };
        match lane {
            Lane::Register => {
                let (priority, _, id) = desired
                    .book
                    .due()
                    .into_iter()
                    .find(|(.., id)| is_free(id))?;
                Some((priority, id.clone()))
            }
            Lane::Deregister => {
                let is_settled = |id: &&Arc<str>| {
                    self.outbox
                        .pending
                        .get(id)
                        .is_none_or(|last| last.instance.is_none())
                };
                let id = desired
                    .book
                    .removable()
                    .filter(is_settled)
                    .find(|id| is_free(id))?;
                Some((Priority::Change, id.clone()))
            }
        }
    }

    /// Compares the book with the reads. Returns the groups to read, each from a time on.
    fn compare(
        &mut self,
        desired: &mut DesiredPages,
        stored: &StoredPages,
    ) -> Vec<(Group, std::time::Instant)> {
        let (context, now) = (self.context, Instant::now().into_std());
        let unread_since = |since: Instant| {
            let unread =
                Group::all().filter(move |group| stored.read_at(*group) < Some(since.into_std()));
            unread.map(move |group| (group, since.into_std()))
        };
        let mut awaited: Vec<_> = unread_since(self.began).collect();
        if !awaited.is_empty() || !(desired.is_reported() || desired.is_closing) {
            return awaited;
        }
        context.outbid(stored.instances().map(|page| page.stamp));
        if desired.is_closing {
            desired.book.close();
        } else if !desired.book.is_open() {
            desired.book.keep(std::mem::take(&mut desired.kept), stored);
            let since = desired.index.as_ref().map_or(0, |index| index.since);
            desired
                .book
                .open(stored, since, context.take_stamp(&[]), now);
        }
        let horizon = context.horizon();
        let shown = stored.instances().filter(|page| {
            let is_deregistered =
                (self.outbox.pending.get(&page.id)).is_some_and(|last| last.instance.is_none());
            page.content.is_some() && page.stamp <= horizon || is_deregistered
        });
        let shown: Vec<_> = shown.cloned().collect();
        let read = Group::all().filter_map(|group| stored.read_at(group)).max();
        let cleared = self.outbox.pending.clear(&shown, read.unwrap_or(now));
        if !cleared.confirmed.is_empty() {
            self.patience = NEW_ID_AFTER;
        }
        self.outbox.retries.expire(&cleared, None);
        let is_pending = |id: &str| self.outbox.pending.get(id).is_some();
        self.accepted
            .retain(|id, at| is_pending(id) && at.elapsed() < LONGEST_TURNAROUND);
        let lacking = desired.book.check(stored, is_pending, horizon, now);
        awaited.extend(
            lacking
                .into_iter()
                .map(|(group, sent)| (group, sent + USUAL_LAG)),
        );
        // The last leader's final writes may not have shown in the first reads.
        if self.began.elapsed() >= MAX_LAG {
            awaited.extend(unread_since(self.began + MAX_LAG));
        }
        self.is_removed =
            desired.is_closing && desired.book.pages() == 0 && self.outbox.pending.is_empty();
        awaited
    }

    fn schedule_reads(
        &mut self,
        state: &PageState,
        stored: &StoredPages,
        awaited: Vec<(Group, std::time::Instant)>,
    ) {
        let (pages, now) = (&self.context.pages, Instant::now());
        pages.await_groups(state, &self.source, stored, awaited);
        if self.next_sweep <= now {
            self.next_sweep = now + SWEEP_INTERVAL;
            pages.read_at(state, &self.source, stored.least_recent(), now);
        }
    }

    /// Called as soon as a write is accepted, so that it and its announcement show together.
    fn announce(&self, desired: &mut DesiredPages) {
        let DesiredPages { book, index, .. } = desired;
        if let Some(index) = index.as_mut().filter(|_| book.is_open()) {
            book.describe(index);
            index.complete |= book.is_shown();
            index.as_of = self.context.take_stamp(&[]);
            self.context.announcer.set_pages(Some(index.clone()));
        }
    }

    /// An operation on the instance has been running since then.
    fn move_if_stuck(&mut self, id: &Arc<str>, since: Instant) {
        let since = *self.blocked.entry(id.clone()).or_insert(since);
        if since.elapsed() >= self.patience {
            let version = self.context.peek_stamp();
            if self
                .desired
                .lock()
                .book
                .move_away(id, version, Instant::now().into_std())
            {
                self.patience = (self.patience * 2).min(MAX_LAG * 4);
            }
            self.blocked.remove(id);
        }
    }

    fn failure(&self) -> Option<String> {
        let Self {
            context, outbox, ..
        } = self;
        let of_reads = || context.pages.lasting_failure(&self.source);
        // Nobody finds pages that no beacon has named.
        let of_beacon = || {
            let beacon = context.feed.own_beacons().latest;
            let is_named = beacon.is_some_and(|(_, beacon)| beacon.pages.is_some());
            context.announcer.failure().filter(|_| !is_named)
        };
        let of_writes = outbox.retries.failure(0, outbox.pending.first_sent());
        of_writes.or_else(|| Some(of_reads().or_else(of_beacon)?.to_string()))
    }
}

impl<'a> Writes<'a> for PageWrites<'a> {
    fn outbox(&mut self) -> &mut Outbox<'a> {
        &mut self.outbox
    }

    fn service_exists(&self) -> bool {
        self.exists
    }

    fn plan(&mut self) {
        self.planned = Instant::now();
        self.outbox.retries.expire(&Default::default(), None);
        let (mut desired, state) = (self.desired.lock(), self.context.pages.lock());
        let Some(stored) = &state.own else {
            return;
        };
        self.exists = stored.instances().next().is_some();
        let beacon = state.peers.newest_beacon(&self.source);
        self.context
            .outbid(beacon.and_then(|beacon| Some(beacon.pages.as_ref()?.as_of)));
        let awaited = self.compare(&mut desired, stored);
        self.schedule_reads(&state, stored, awaited);
        self.announce(&mut desired);
    }

    fn report(&mut self) -> bool {
        let (failure, metrics) = (self.failure(), self.context.access.gateway.metrics());
        let mut guard = self.desired.lock();
        let desired = &mut *guard;
        let mut news: Vec<ServiceKey> = Vec::new();
        let beacon = self.context.feed.own_beacons().latest;
        let is_named = beacon.is_some_and(|(_, beacon)| beacon.pages.is_some());
        if desired.book.is_open() && (is_named || desired.index.is_none()) {
            for (key, changed) in desired.waiting.confirm(&desired.book) {
                metrics
                    .export_confirmation_seconds
                    .observe(Instant::from_std(changed).elapsed().as_secs_f64());
                news.push(key);
            }
        }
        if std::mem::replace(&mut desired.failure, failure) != desired.failure {
            news.extend(desired.waiting.services().cloned());
        }
        desired.pending_writes = desired.book.due().len() + self.outbox.pending.len();
        metrics.pages.set(desired.book.pages() as i64);
        drop(guard);
        news.iter().for_each(|key| self.context.reader.notify(key));
        self.is_removed
    }

    fn next(&self, lane: Lane) -> Option<Priority> {
        Some(self.next_id(&self.desired.lock(), lane)?.0)
    }

    fn next_timer(&self) -> Option<Instant> {
        let free = self.accepted.keys().filter_map(|id| self.free_at(id));
        free.filter(|at| *at > self.planned)
            .chain([self.planned + TICK])
            .min()
    }

    fn begin_write(&mut self, lane: Lane) -> Option<(Write, WriteCall)> {
        self.outbox.service.as_ref()?;
        let (now, mut desired) = (Instant::now(), self.desired.lock());
        let (priority, id) = self.next_id(&desired, lane)?;
        let (version, adds) = (self.context.take_stamp(&[]), desired.book.is_new(&id));
        let content = match lane {
            Lane::Register => Some(Content::Page(Arc::new(desired.book.take(&id, version)?))),
            Lane::Deregister => None,
        };
        let write = Write {
            priority,
            id,
            content,
            adds,
        };
        let call = self
            .outbox
            .send(&write, Outbox::first_attempt(version), None, now)?;
        match self.outbox.pending.get(&write.id)?.instance.clone() {
            Some(page) => desired.book.sent(page, now.into_std()),
            None => desired.book.deregistered(&write.id, now.into_std()),
        }
        Some((write, call))
    }

    fn answered(&mut self, write: &Write, answer: Result<String, Error>) {
        let now = Instant::now();
        match answer {
            Ok(operation) => {
                self.outbox.accepted(write, operation);
                if self.accepted.insert(write.id.clone(), now).is_some() {
                    self.turnaround = self.turnaround.mul_f64(0.98).max(SHORTEST_TURNAROUND);
                }
                self.blocked.remove(&write.id);
            }
            // If it is there after all, a later read shows it.
            Err(error) if write.content.is_none() && error.kind == ErrorKind::NotFound => {
                self.outbox
                    .pending
                    .answered(&write.id, State::Accepted(None));
            }
            Err(error) => {
                let (may_land, is_busy) = (error.uncertain, error.kind == ErrorKind::Conflict);
                self.outbox.refused(write, error);
                (self.desired.lock().book).failed(
                    &write.id,
                    write.priority,
                    may_land,
                    now.into_std(),
                );
                if let Some(last) = self.accepted.get(&write.id).filter(|_| is_busy) {
                    let longer = (now - *last).mul_f64(1.25).min(LONGEST_TURNAROUND);
                    self.turnaround = self.turnaround.max(longer);
                }
                if is_busy {
                    self.move_if_stuck(&write.id, now);
                }
            }
        }
        self.plan();
    }

    fn polled(&mut self, id: &Arc<str>, polled: Polled) {
        match polled {
            Polled::Failed => (self.desired.lock().book).failed(
                id,
                Priority::Change,
                false,
                Instant::now().into_std(),
            ),
            Polled::Running => {
                let sent = self.outbox.pending.get(id).map(|last| last.changed);
                self.move_if_stuck(id, sent.map_or_else(Instant::now, Instant::from_std));
            }
            Polled::Other => {}
        }
        self.plan();
    }
}
