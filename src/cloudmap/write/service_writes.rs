//! One service's writes: which are still to be sent, which are pending, and what their answers mean.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::debug;

use super::context::WriteContext;
use super::retry::{Lane, RetryState};
use crate::cloudmap::client::wire::{
    DeregisterInstance, OperationProgress, RegisterInstance, new_token,
};
use crate::cloudmap::client::{Error, ErrorKind};
use crate::cloudmap::read::recheck_delay;
use crate::model::export::pending::{PendingWrites, State};
use crate::model::export::{Announcing, Progress, Remaining};
use crate::model::format::{Content, Instance, Limits, MAX_INSTANCES, Write};
use crate::model::view::View;
use crate::model::{EndpointKey, LocalExport, Location, MAX_LAG, Priority, ServiceKey};

const CALLS_AT_ONCE: usize = 32;
/// With more writes pending than this, a service takes turns with the others' ordinary changes.
const URGENT_WRITES: usize = 8;
/// About how long discovery takes to show a write.
const USUAL_LAG: Duration = Duration::from_millis(1600);
/// A service that never stops changing counts as exported after this long, if its writes keep up.
const KEEPING_UP: Duration = Duration::from_secs(10);

pub(crate) enum WriteCall {
    Register(RegisterInstance),
    Deregister(DeregisterInstance),
}

pub(crate) struct ServiceWrites<'a> {
    context: &'a WriteContext,
    key: &'a ServiceKey,
    location: Location,
    began: Instant,
    /// The Cloud Map service's id or ARN.
    service: Option<Arc<str>>,
    // What the last plan was made from.
    wanted: Option<Arc<LocalExport>>,
    view: Option<Arc<View>>,
    stored: Vec<Arc<Instance>>,
    // What is left of that plan.
    unsent: [VecDeque<Write>; 2],
    unplaced: Vec<EndpointKey>,
    deferred: usize,
    pending: PendingWrites,
    retries: RetryState,
    polling: bool,
    announcing: Announcing,
    /// This cluster had no instance in the service.
    is_new: bool,
}

impl<'a> ServiceWrites<'a> {
    pub(crate) fn new(context: &'a WriteContext, key: &'a ServiceKey) -> Self {
        let view = context.reader.cache().view(key);
        Self {
            context,
            key,
            location: context.access.layout.locate(key),
            began: Instant::now(),
            service: None,
            wanted: None,
            view: None,
            stored: Vec::new(),
            unsent: Default::default(),
            unplaced: Vec::new(),
            deferred: 0,
            pending: PendingWrites::default(),
            retries: RetryState::default(),
            polling: false,
            is_new: context.stored(key).is_empty(),
            announcing: Announcing::new(view.is_none_or(|view| view.within_startup_lag())),
        }
    }

    pub(crate) fn is_located(&self) -> bool {
        self.service.is_some()
    }

    /// Whether a read has shown instances in the service.
    pub(crate) fn service_exists(&self) -> bool {
        self.view.as_ref().is_some_and(|view| view.total > 0)
    }

    pub(crate) fn located(&mut self, service: Result<Arc<str>, Error>) {
        match service {
            Ok(service) => self.service = Some(service),
            Err(error) => self.retries.pause_all(error),
        }
    }

    /// When a pause ends, or a write becomes overdue.
    pub(crate) fn next_timer(&self) -> Option<Instant> {
        let overdue = self.pending.next_to_ask().filter(|_| !self.polling);
        let overdue = overdue.map(|(at, ..)| Instant::from_std(at));
        overdue.into_iter().chain(self.retries.next_expiry()).min()
    }

    /// Plans anew, from the latest wish and the latest read.
    pub(crate) fn plan(&mut self) {
        let (context, key) = (self.context, self.key);
        self.wanted = context.desired.wanted(key);
        let Some(view) = context.reader.view_or_request(key) else {
            return;
        };
        self.stored = context.stored(key);
        let cleared = self.pending.clear(&self.stored, view.last_read);
        for changed in &cleared.confirmed {
            let delay = Instant::from_std(*changed).elapsed().as_secs_f64();
            context
                .access
                .gateway
                .metrics()
                .export_confirmation_seconds
                .observe(delay);
        }
        self.retries
            .expire(&cleared, context.full_until(&self.location.namespace));
        let is_suspect =
            |instance: &Instance| view.within_startup_lag() && context.is_inherited(instance);
        let mut owned = self.pending.owned(&self.stored, is_suspect);
        let uncertain = context.reader.cache().uncertain_ids(key);
        for instance in &mut owned {
            instance.pending |= uncertain.contains(instance.id);
        }
        let arriving = owned.iter().filter(|instance| !instance.seen).count();
        let limits = Limits {
            first_counter: context.peek_stamp(),
            id_prefix: &context.id_prefix,
            room: MAX_INSTANCES
                .saturating_sub(view.total + arriving)
                .min(self.retries.room()),
            service_full: view.total + arriving >= MAX_INSTANCES,
            namespace_full: context.is_full(&self.location.namespace),
            leaving: &self.pending.unusable_ids(),
            refused: &self.retries.refused_keys(),
        };
        let plan = context.format.plan(self.wanted.as_deref(), &owned, &limits);
        let repeats = self.pending.uncertain_deregistrations().map(|id| Write {
            priority: Priority::Change,
            id: id.clone(),
            content: None,
            adds: false,
        });
        self.unsent = Default::default();
        for write in plan.writes.into_iter().chain(repeats) {
            self.unsent[Lane::of(&write) as usize].push_back(write);
        }
        (self.unplaced, self.deferred, self.view) = (plan.unplaced, plan.deferred, Some(view));
        self.announce();
        self.schedule_read();
    }

    /// Called as soon as a write is accepted, so that it and its announcement show together.
    fn announce(&mut self) {
        let (context, cache) = (self.context, self.context.reader.cache());
        let own = cache.instances_of(self.key, &context.settings.identity.source());
        let mut lost = cache.lost(self.key);
        lost.extend(self.pending.given_up().cloned());
        let remaining = Remaining {
            outcome: self.pending.outcome(&own).collect(),
            has_pending: !self.pending.is_empty(),
            unsent: self.unsent[Lane::Register as usize].iter().collect(),
            unplaced: &self.unplaced,
            lost,
            within_startup_lag: self
                .view
                .as_ref()
                .is_some_and(|view| view.within_startup_lag()),
        };
        if let Some(change) = self
            .announcing
            .next(remaining, Instant::now().into_std(), || {
                context.take_stamp(&own)
            })
        {
            context.announcer.announce(self.key, change, self.is_new);
        }
    }

    /// Has the service read while anything is waited for.
    fn schedule_read(&self) {
        let (reader, now) = (&self.context.reader, Instant::now());
        reader
            .index()
            .set_removing(self.key, self.pending.accepted_deregistrations());
        let oldest = self.pending.first_sent().map(Instant::from_std);
        let stalled = self.deferred > 0 || self.withdraws_from_a_missing_namespace();
        let Some(since) = oldest.or(stalled.then_some(self.began)) else {
            return;
        };
        let last_read = self.view.as_ref().map_or(now, |view| view.last_read.into());
        // Reads of a large service cost much, so one confirms many writes.
        let pause = if self.pending.len() > URGENT_WRITES {
            USUAL_LAG / 2
        } else {
            Duration::ZERO
        };
        let at = (since + USUAL_LAG).max(last_read + recheck_delay(now - since).max(pause));
        reader.read_unless_failing(self.key, Priority::Change, at);
    }

    /// Writing would create the namespace again, so this waits for reads to show the instances gone.
    fn withdraws_from_a_missing_namespace(&self) -> bool {
        self.wanted.is_none()
            && self
                .view
                .as_ref()
                .is_some_and(|view| view.namespace_missing)
    }

    /// Passes the progress on to the exporter, and returns whether the work is done.
    pub(crate) fn report(&self) -> bool {
        let WriteContext {
            desired, reader, ..
        } = self.context;
        let unsent: usize = self.unsent.iter().map(VecDeque::len).sum();
        let is_current = desired.wanted(self.key).as_ref().map(Arc::as_ptr)
            == self.wanted.as_ref().map(Arc::as_ptr);
        let all_sent = is_current && unsent == 0;
        let all_placed = all_sent && self.unplaced.is_empty();
        let done = all_placed
            && self.deferred == 0
            && self.pending.is_empty()
            && self.retries.refused_keys().is_empty();
        let oldest = self.pending.first_sent();
        let keeping_up = self.wanted.is_some()
            && self.began.elapsed() >= KEEPING_UP
            && !self.stored.is_empty()
            && oldest.is_none_or(|sent| Instant::from_std(sent).elapsed() < KEEPING_UP / 2);
        let progress = match self.retries.failure(self.unplaced.len(), oldest) {
            Some(cause) => Progress::Failed(cause),
            None if all_placed && keeping_up => Progress::Done,
            None => Progress::Underway,
        };
        let changed = desired.report(self.key, progress, unsent + self.pending.len(), all_sent);
        if done {
            desired.remove(self.key);
            reader.index().end_writing(self.key);
            // A write that was given up may yet land, and a read that confirmed a removal may have lagged.
            if self.retries.had_uncertain_write() || reader.saw_reordered_reads() {
                reader
                    .index()
                    .recheck_at(self.key, Instant::now() + MAX_LAG);
            }
        }
        if done || changed {
            reader.notify(self.key);
        }
        done
    }

    /// The position of the first write that may be sent now.
    fn next_in(&self, lane: Lane) -> Option<usize> {
        let in_flight = |id: &str| {
            self.pending
                .get(id)
                .is_some_and(|pending| pending.state == State::InFlight)
        };
        let mut unsent = self.unsent[lane as usize].iter();
        unsent.position(|write| !in_flight(&write.id) && !self.retries.blocks(write))
    }

    /// The priority of the lane's next write, if one may be sent beside `calls` others.
    pub(crate) fn priority(&self, lane: Lane, calls: usize) -> Option<Priority> {
        // After failures one call goes ahead as a probe, behind other services' work.
        let probing = self.retries.is_probing(lane);
        let at_once = if probing {
            1 + usize::from(self.polling)
        } else {
            CALLS_AT_ONCE
        };
        if calls >= at_once
            || self.retries.is_paused(lane)
            || self.withdraws_from_a_missing_namespace()
        {
            return None;
        }
        let priority = self.unsent[lane as usize]
            .get(self.next_in(lane)?)?
            .priority;
        Some(match self.pending.len() {
            _ if probing => Priority::Background,
            0..=URGENT_WRITES => priority,
            _ => priority.max(Priority::Change),
        })
    }

    /// Takes the lane's next write, and counts it as sent.
    pub(crate) fn begin_write(&mut self, lane: Lane) -> Option<(Write, WriteCall)> {
        let service = self.service.as_deref()?.to_owned();
        let index = self.next_in(lane)?;
        let write = self.unsent[lane as usize].remove(index)?;
        let (id, now) = (write.id.to_string(), Instant::now());
        let (call, instance, token) = match &write.content {
            None => (
                WriteCall::Deregister(DeregisterInstance { service, id }),
                None,
                new_token(),
            ),
            Some(content) => {
                let (token, stamp) = self.token_and_stamp(&id, content);
                let replaced = self.stored.iter().find(|stored| stored.id == write.id);
                let (identity, padding) = (
                    &self.context.settings.identity,
                    self.retries.needs_padding(),
                );
                let attributes =
                    content.encode(identity, stamp, padding, replaced.map(Arc::as_ref));
                let instance = Arc::new(Instance::new(&id, &attributes, Some(content.clone())));
                let call = RegisterInstance {
                    service,
                    id,
                    attributes,
                    token: token.clone(),
                };
                (WriteCall::Register(call), Some(instance), token)
            }
        };
        let changed = self.context.desired.changed_at(self.key).unwrap_or(now);
        self.pending.send(
            &write.id,
            instance,
            token,
            changed.into_std(),
            now.into_std(),
        );
        Some((write, call))
    }

    /// A write whose answer was lost is repeated as it was, so that it counts once.
    fn token_and_stamp(&self, id: &str, content: &Content) -> (String, u64) {
        let stamp = self.context.take_stamp(&self.stored);
        let pending = self.pending.get(id);
        match pending.and_then(|pending| Some((pending, pending.instance.as_ref()?))) {
            Some((pending, sent))
                if pending.state == State::Uncertain && sent.content.as_ref() == Some(content) =>
            {
                (pending.token.clone(), sent.stamp)
            }
            Some((_, sent)) => (new_token(), stamp.max(sent.stamp.saturating_add(1))),
            None => (new_token(), stamp),
        }
    }

    /// `answer` has the id of the write's operation.
    pub(crate) fn answered(&mut self, write: &Write, answer: Result<Option<String>, Error>) {
        if write.content.is_none() && answer.as_ref().err().is_none_or(|error| error.uncertain) {
            let gone = self.stored.iter().filter(|stored| stored.id == write.id);
            self.announcing
                .deregistered(gone.flat_map(|gone| gone.keys()), Instant::now().into_std());
        }
        match answer {
            Ok(operation) => {
                self.pending.answered(&write.id, State::Accepted(operation));
                let has_room_again = self.retries.accepted(write);
                self.announce();
                self.schedule_read();
                if has_room_again {
                    self.context.mark_not_full(&self.location.namespace);
                    self.plan();
                }
            }
            Err(error) => {
                debug!(service = %self.key, instance = ?write.id, "{error}");
                // "No such instance" may also mean that a registration has not spread yet.
                if error.uncertain || error.code == "InstanceNotFound" {
                    self.pending.answered(&write.id, State::Uncertain);
                } else {
                    self.pending.failed(&write.id);
                }
                self.record_error(Lane::of(write), Some(write), error);
            }
        }
    }

    fn record_error(&mut self, lane: Lane, write: Option<&Write>, error: Error) {
        if error.kind == ErrorKind::NotFound && error.code != "InstanceNotFound" {
            self.service = None;
            self.context.access.services.evict(&self.location);
            self.context
                .reader
                .read_at(self.key, Priority::Change, Instant::now());
        }
        if error.kind == ErrorKind::Quota {
            self.context.mark_full(&self.location.namespace);
        }
        self.retries.record_error(lane, write, error);
        self.plan();
    }

    /// The instance and the operation of an overdue write. One is polled at a time.
    pub(crate) fn begin_poll(&mut self) -> Option<(Arc<str>, String)> {
        let (at, id, operation) = self.pending.next_to_ask()?;
        if self.polling || Instant::from_std(at) > Instant::now() {
            return None;
        }
        self.polling = true;
        Some((id.clone(), operation.to_owned()))
    }

    pub(crate) fn polled(
        &mut self,
        id: &Arc<str>,
        operation: &str,
        progress: Result<OperationProgress, Error>,
    ) {
        self.polling = false;
        if !self.pending.is_operation(id, operation) {
            return;
        }
        self.retries.record_poll(progress.as_ref().err());
        let succeeded = match progress {
            Ok(OperationProgress::Failed { code, message }) => {
                let lane = match self.pending.get(id) {
                    Some(pending) if pending.instance.is_none() => Lane::Deregister,
                    _ => Lane::Register,
                };
                self.pending.failed(id);
                return self.record_error(
                    lane,
                    None,
                    Error::answered(lane.operation(), &code, &message),
                );
            }
            Ok(OperationProgress::Succeeded { .. }) => Some(true),
            Ok(OperationProgress::Running) => Some(false),
            Err(_) => None,
        };
        self.pending.asked(id, succeeded, Instant::now().into_std());
    }
}
