//! The writes of this cluster's pages: which go next, and what their answers and the reads mean.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::state::PageState;
use crate::cloudmap::client::wire::new_token;
use crate::cloudmap::client::{Error, ErrorKind};
use crate::cloudmap::read::{Context, Read, Subject};
use crate::cloudmap::write::outbox::{Outbox, Polled, WriteCall};
use crate::cloudmap::write::publication::{USUAL_LAG, Writes};
use crate::cloudmap::write::retry::Lane;
use crate::model::export::handover::Stage;
use crate::model::export::pending::State;
use crate::model::export::{STUCK_AFTER, StuckWrites};
use crate::model::format::pages::{Group, Listing, StoredPages};
use crate::model::format::{Content, Write};
use crate::model::{Location, MAX_LAG, Priority, ServiceKey, Source};
use crate::tasks::Backoff;

/// An instance takes one write at a time. The pause between two is learned within these bounds.
const SHORTEST_TURNAROUND: Duration = Duration::from_millis(1100);
const LONGEST_TURNAROUND: Duration = Duration::from_secs(6);
/// After the quota has refused a page.
const ROOM_RETRY: Backoff = Backoff::from_millis(3000, 20_000);
/// Between the reads that look for damage.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// The beacon's version is kept this current.
const TICK: Duration = Duration::from_secs(1);

pub(super) struct PageWrites<'a> {
    context: &'a Context,
    state: &'a Mutex<PageState>,
    no_room: &'a Notify,
    outbox: Outbox<'a>,
    source: Source,
    began: Instant,
    /// When each instance's last write was accepted.
    accepted: BTreeMap<Arc<str>, Instant>,
    stuck: StuckWrites,
    turnaround: Duration,
    /// The quota's refusals in a row, the last of them, and when to try again.
    refusals: Option<(u32, Error, Option<Instant>)>,
    /// As last reported: the services that are cut short, and by how many endpoints.
    cut_short: Vec<(ServiceKey, usize)>,
    /// Earlier versions may have cut a service short that the mirror has.
    whole_from: u64,
    next_sweep: Instant,
    planned: Instant,
    exists: bool,
    is_removed: bool,
}

impl<'a> PageWrites<'a> {
    pub(super) fn new(
        context: &'a Context,
        location: Location,
        state: &'a Mutex<PageState>,
        no_room: &'a Notify,
    ) -> Self {
        let (source, now) = (context.settings.identity.source(), Instant::now());
        Self {
            context,
            state,
            no_room,
            outbox: Outbox::new(context, location),
            source,
            began: now,
            accepted: BTreeMap::new(),
            stuck: StuckWrites::new(STUCK_AFTER),
            turnaround: SHORTEST_TURNAROUND,
            refusals: None,
            cut_short: Vec::new(),
            whole_from: 0,
            next_sweep: now + SWEEP_INTERVAL,
            planned: now,
            exists: false,
            is_removed: false,
        }
    }

    fn free_at(&self, id: &str) -> Option<Instant> {
        Some(*self.accepted.get(id)? + self.turnaround)
    }

    fn next_id(&self, state: &PageState, lane: Lane) -> Option<(Priority, Arc<str>)> {
        let is_free = |id: &str| {
            self.outbox.is_free(id) && self.free_at(id).is_none_or(|at| at <= Instant::now())
        };
        let is_full = (self.refusals.as_ref()).is_some_and(|(.., retry_at)| retry_at.is_some());
        let (book, pending) = (&state.book, &self.outbox.pending);
        match lane {
            // The last beacon has said that they no longer count.
            Lane::Register if !state.stage.writes_pages() => None,
            Lane::Register => {
                let mut due = book.due().into_iter();
                let (priority, _, id) =
                    due.find(|(.., id)| is_free(id) && !(is_full && book.is_new(id)))?;
                Some((priority, id.clone()))
            }
            Lane::Deregister => {
                let is_settled =
                    |id: &str| pending.get(id).is_none_or(|last| last.instance.is_none());
                let id = book.removable().find(|id| is_settled(id) && is_free(id))?;
                Some((Priority::Change, id.clone()))
            }
        }
    }

    /// Compares the book with the reads. Returns the groups to read, each from a time on.
    fn compare(
        &mut self,
        state: &mut PageState,
        stored: &StoredPages,
    ) -> Vec<(Group, std::time::Instant)> {
        let (context, now) = (self.context, Instant::now().into_std());
        let unread_since = |since: Instant| {
            let unread =
                Group::all().filter(move |group| stored.read_at(*group) < Some(since.into_std()));
            unread.map(move |group| (group, since.into_std()))
        };
        let is_closing = state.stage == Stage::Removing;
        let mut awaited: Vec<_> = unread_since(self.began).collect();
        if !awaited.is_empty() || !(state.is_reported() || is_closing) {
            return awaited;
        }
        context
            .stamps
            .pass(stored.instances().map(|page| page.stamp));
        if is_closing {
            state.book.close();
        } else if !state.book.is_open() {
            if !self.keep_mirrored(state) {
                return awaited;
            }
            state.book.keep(std::mem::take(&mut state.kept), stored);
            let since = state.index.as_ref().map_or(0, |index| index.since);
            state
                .book
                .open(stored, since, context.stamps.take(&[]), now);
        }
        let max_version = context.stamps.max_version();
        let shown = stored.instances().filter(|page| {
            let is_deregistered =
                (self.outbox.pending.get(&page.id)).is_some_and(|last| last.instance.is_none());
            page.content.is_some() && page.stamp <= max_version || is_deregistered
        });
        let shown: Vec<_> = shown.cloned().collect();
        let read = Group::all().filter_map(|group| stored.read_at(group)).max();
        let cleared = self.outbox.pending.clear(&shown, read.unwrap_or(now));
        if !cleared.confirmed.is_empty() {
            self.stuck.landed();
        }
        self.outbox.retries.expire(&cleared, None);
        let is_pending = |id: &str| self.outbox.pending.get(id).is_some();
        self.accepted
            .retain(|id, at| is_pending(id) && at.elapsed() < LONGEST_TURNAROUND);
        let lacking = state.book.check(stored, is_pending, max_version, now);
        for (group, sent) in lacking {
            awaited.push((group, sent + USUAL_LAG));
        }
        // The last leader's final writes may not have shown in the first reads.
        if self.began.elapsed() >= MAX_LAG {
            awaited.extend(unread_since(self.began + MAX_LAG));
        }
        self.is_removed = is_closing && state.book.pages() == 0 && self.outbox.pending.is_empty();
        awaited
    }

    /// Until pages are complete, readers have a kept service from its instances, so the first pages
    /// must hold the same. Returns whether those are known.
    fn keep_mirrored(&self, state: &mut PageState) -> bool {
        let (instances, version) = (&self.context.instances, self.context.stamps.peek());
        let are_first = state.index.as_ref().is_some_and(|index| !index.complete);
        let mut are_known = true;
        for key in state.kept.clone().iter().filter(|_| are_first) {
            let known = instances.get_or_request(key);
            are_known &= known.is_some()
                || instances
                    .read_error(key)
                    .is_some_and(|error| !error.is_transient());
            let mut shares = known.iter().flat_map(|known| known.shares());
            let own = shares.find(|share| share.source == self.source);
            if let Some(listing) = own.as_ref().and_then(Listing::of_share) {
                state.set(key, Some(listing), version);
            }
        }
        are_known
    }

    fn schedule_reads(&mut self, stored: &StoredPages, awaited: Vec<(Group, std::time::Instant)>) {
        let (scheduler, now) = (&self.context.scheduler, Instant::now());
        scheduler.await_pages(&self.source, stored.reads_of(awaited));
        if self.next_sweep <= now {
            self.next_sweep = now + SWEEP_INTERVAL;
            let read = Read::of_pages(&self.source, stored.least_recent());
            scheduler.schedule(&read, Priority::Pages, now);
        }
    }

    /// Called as soon as a write is accepted, so that it and its announcement show together.
    fn announce(&mut self, state: &mut PageState) {
        let PageState { book, index, .. } = state;
        if let Some(index) = index.as_mut().filter(|_| book.is_open()) {
            book.describe(index);
            // Readers must not leave the mirror for first pages that have less.
            let mut cut_short = book.cut_short();
            match cut_short.any(|(key, _)| self.context.instances.may_be_mirrored(key)) {
                true => self.whole_from = self.context.stamps.peek(),
                false => index.complete |= book.is_shown(self.whole_from),
            }
            index.as_of = self.context.stamps.take(&[]);
            self.context.announcer.set_pages(Some(index.clone()));
        }
    }

    /// An operation on the instance has been running since then.
    fn move_if_stuck(&mut self, id: &Arc<str>, since: std::time::Instant) {
        let now = Instant::now().into_std();
        if self.stuck.blocked(id, since, now) {
            (self.state.lock().book).move_away(id, self.context.stamps.peek(), now);
        }
    }

    fn failed(&self, id: &Arc<str>, priority: Priority, may_land: bool) {
        let now = Instant::now().into_std();
        self.state.lock().book.failed(id, priority, may_land, now);
    }

    fn quota_refused(&mut self, error: Error) {
        let now = Instant::now();
        let (count, retry_at) =
            (self.refusals.take()).map_or((0, None), |(count, _, at)| (count, at));
        self.state.lock().book.refused(now.into_std());
        // Pages that were sent together count once.
        let count = count + u32::from(retry_at.is_none());
        let retry_at = retry_at.unwrap_or(now + ROOM_RETRY.after(count));
        self.refusals = Some((count, error, Some(retry_at)));
        self.no_room.notify_one();
    }

    fn failure(&self, state: &PageState) -> Option<String> {
        let (context, outbox) = (self.context, &self.outbox);
        let of_reads = context
            .scheduler
            .lasting_failure(&Subject::Pages(self.source.clone()));
        // A range that no page has yet cannot be cut short instead, and incomplete pages count for nothing.
        let is_incomplete = state.index.as_ref().is_some_and(|index| !index.complete);
        let of_quota =
            (self.refusals.as_ref()).filter(|_| state.book.has_unsent_range() || is_incomplete);
        let of_quota = of_quota.map(|(_, error, _)| error.clone());
        let error = of_quota.or(of_reads.filter(|_| state.book.is_open()));
        let of_writes = outbox.retries.failure(0, outbox.pending.first_sent());
        // Nobody finds pages that no beacon has named.
        let of_beacon =
            || (context.announcer.failure()).filter(|_| !context.feed.names_own_pages());
        of_writes
            .or(error.as_ref().map(Error::to_string))
            .or_else(of_beacon)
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
        let mut state = self.state.lock();
        if let Some((.., retry_at)) = &mut self.refusals
            && retry_at.take_if(|at| *at <= self.planned).is_some()
        {
            state.book.try_more_room(self.planned.into_std());
        }
        let Some(stored) = state.stored.take() else {
            return;
        };
        self.exists = stored.instances().next().is_some();
        let beacon = self.context.peers.newest_beacon(&self.source);
        (self.context.stamps).pass(beacon.and_then(|beacon| Some(beacon.pages?.as_of)));
        let awaited = self.compare(&mut state, &stored);
        if state.failure.is_some() && self.next_sweep <= self.planned {
            // In time their instances get a stamp that tells readers to prefer those.
            self.context.listeners.notify(state.waiting.services());
        }
        self.schedule_reads(&stored, awaited);
        state.stored = Some(stored);
        self.announce(&mut state);
    }

    fn report(&mut self) -> bool {
        let (metrics, state) = (self.context.access.metrics(), &mut *self.state.lock());
        let mut news: Vec<ServiceKey> = Vec::new();
        if state.book.is_open()
            && (self.context.feed.names_own_pages() || !state.stage.has_beacon())
        {
            for (key, changed) in state.waiting.confirm(&state.book) {
                if let Some(changed) = changed.map(Instant::from_std) {
                    (metrics.export_confirmation_seconds).observe(changed.elapsed().as_secs_f64());
                }
                news.push(key);
            }
        }
        let failure = self.failure(state);
        if std::mem::replace(&mut state.failure, failure) != state.failure {
            news.extend(state.waiting.services().cloned());
        }
        let cut_short = state.book.cut_short();
        let cut_short = Vec::from_iter(cut_short.map(|(key, count)| (key.clone(), *count)));
        if cut_short != self.cut_short {
            let both = cut_short.iter().chain(&self.cut_short);
            news.extend(both.map(|(key, _)| key.clone()));
            self.cut_short = cut_short;
        }
        let due = state.book.due().len() * usize::from(state.stage.writes_pages());
        state.pending_writes = due + self.outbox.pending.len();
        metrics.pages.set(state.book.pages() as i64);
        self.context.listeners.notify(&news);
        self.is_removed
    }

    fn next(&self, lane: Lane) -> Option<Priority> {
        self.next_id(&self.state.lock(), lane)
            .map(|_| Priority::Pages)
    }

    fn next_timer(&self) -> Option<Instant> {
        let free = self.accepted.keys().filter_map(|id| self.free_at(id));
        free.filter(|at| *at > self.planned)
            .chain([self.planned + TICK])
            .min()
    }

    fn begin_write(&mut self, lane: Lane) -> Option<(Write, WriteCall)> {
        let (now, mut state) = (Instant::now(), self.state.lock());
        let (priority, id) = self.next_id(&state, lane)?;
        let (version, adds) = (self.context.stamps.take(&[]), state.book.is_new(&id));
        let content = match lane {
            Lane::Register => Some(Content::Page(Arc::new(state.book.take(&id, version)?))),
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
            .send(&write, (new_token(), version), None, now)?;
        match self.outbox.pending.get(&write.id)?.instance.clone() {
            Some(page) => state.book.sent(page, now.into_std()),
            None => state.book.deregistered(&write.id, now.into_std()),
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
                self.stuck.accepted(&write.id);
                self.state.lock().book.accepted(&write.id);
                self.refusals.take_if(|_| write.adds);
            }
            // If it is there after all, a later read shows it.
            Err(error) if write.content.is_none() && error.kind == ErrorKind::NotFound => {
                self.outbox
                    .pending
                    .answered(&write.id, State::Accepted(None));
            }
            Err(error) if write.adds && error.kind == ErrorKind::Quota => {
                self.outbox.pending.failed(&write.id);
                self.failed(&write.id, write.priority, false);
                self.quota_refused(error);
            }
            Err(error) => {
                let (may_land, is_busy) = (error.uncertain, error.kind == ErrorKind::Conflict);
                self.outbox.refused(write, error);
                self.failed(&write.id, write.priority, may_land);
                if let Some(last) = self.accepted.get(&write.id).filter(|_| is_busy) {
                    let longer = (now - *last).mul_f64(1.25).min(LONGEST_TURNAROUND);
                    self.turnaround = self.turnaround.max(longer);
                }
                if is_busy {
                    self.move_if_stuck(&write.id, now.into_std());
                }
            }
        }
        self.plan();
    }

    fn polled(&mut self, id: &Arc<str>, polled: Polled) {
        match polled {
            Polled::Failed(error) => {
                self.failed(id, Priority::Change, false);
                if error.kind == ErrorKind::Quota {
                    self.quota_refused(error);
                }
            }
            Polled::Running => {
                if let Some(sent) = self.outbox.pending.get(id).map(|last| last.sent) {
                    self.move_if_stuck(id, sent);
                }
            }
            Polled::Other => {}
        }
        self.plan();
    }
}
