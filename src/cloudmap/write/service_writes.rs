//! One service's writes: which are still to be sent, which are pending, and what their answers mean.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::context::WriteContext;
use super::outbox::{Outbox, Polled, URGENT_WRITES, WriteCall};
use super::publication::{Writes, publish};
use super::retry::Lane;
use crate::cloudmap::client::Error;
use crate::cloudmap::client::wire::new_token;
use crate::cloudmap::read::recheck_delay;
use crate::model::export::pending::State;
use crate::model::export::{Announcing, Progress, Remaining};
use crate::model::format::{
    Content, Format, Instance, Limits, MAX_INSTANCES, Write, plan_instances,
};
use crate::model::view::View;
use crate::model::{EndpointKey, LocalExport, MAX_LAG, Priority, ServiceKey};

/// About how long a read takes, unless Cloud Map is in trouble.
const READ_TIME: Duration = Duration::from_millis(250);
/// About how long discovery takes to show a write.
pub(super) const USUAL_LAG: Duration = Duration::from_millis(1600);
/// A service that never stops changing counts as exported after this long, if its writes keep up.
const KEEPING_UP: Duration = Duration::from_secs(10);

/// Returns once discovery shows the instances that are wanted. `wake` signals a new wish or a new read.
pub(crate) async fn publish_service(
    context: Arc<WriteContext>,
    key: ServiceKey,
    wake: Arc<Notify>,
) {
    let writes = ServiceWrites::new(&context, &key);
    read_again_if_inherited(&context, &key, &wake).await;
    publish(writes, &wake).await;
}

/// An earlier leader's instances are not removed until a read is late enough to show that leader's
/// last writes. If a read made now would be, waiting for it is the quicker way.
async fn read_again_if_inherited(context: &WriteContext, key: &ServiceKey, on_read: &Notify) {
    let would_be_late_enough = context.reader.cache().view(key).is_some_and(|view| {
        view.within_startup_lag() && Instant::from_std(view.first_read).elapsed() >= MAX_LAG
    });
    if would_be_late_enough
        && context
            .stored(key)
            .iter()
            .any(|instance| context.is_inherited(instance))
    {
        context
            .reader
            .read_at(key, Priority::Change, Instant::now());
        let _ = timeout(READ_TIME, on_read.notified()).await;
    }
}

struct ServiceWrites<'a> {
    context: &'a WriteContext,
    key: &'a ServiceKey,
    outbox: Outbox<'a>,
    began: Instant,
    // What the last plan was made from.
    wanted: Option<Arc<LocalExport>>,
    view: Option<Arc<View>>,
    stored: Vec<Arc<Instance>>,
    // What is left of that plan.
    unsent: [VecDeque<Write>; 2],
    unplaced: Vec<EndpointKey>,
    deferred: usize,
    announcing: Announcing,
    /// This cluster had no instance in the service.
    is_new: bool,
}

impl<'a> ServiceWrites<'a> {
    fn new(context: &'a WriteContext, key: &'a ServiceKey) -> Self {
        let view = context.reader.cache().view(key);
        Self {
            context,
            key,
            outbox: Outbox::new(context, context.access.layout.locate(key)),
            began: Instant::now(),
            wanted: None,
            view: None,
            stored: Vec::new(),
            unsent: Default::default(),
            unplaced: Vec::new(),
            deferred: 0,
            is_new: context.stored(key).is_empty(),
            announcing: Announcing::new(view.is_none_or(|view| view.within_startup_lag())),
        }
    }

    /// Called as soon as a write is accepted, so that it and its announcement show together.
    fn announce(&mut self) {
        let (context, cache) = (self.context, self.context.reader.cache());
        let own = cache.instances_of(self.key, &context.settings.identity.source());
        let mut lost = cache.lost(self.key);
        lost.extend(self.outbox.pending.given_up().cloned());
        let remaining = Remaining {
            outcome: self.outbox.pending.outcome(&own).collect(),
            has_pending: !self.outbox.pending.is_empty(),
            unsent: self.unsent[Lane::Register as usize].iter().collect(),
            unplaced: &self.unplaced,
            lost,
            within_startup_lag: self
                .view
                .as_ref()
                .is_some_and(|view| view.within_startup_lag()),
            replaces_pages: context.settings.format == Format::Instances
                && context.pages.lock().own.is_some(),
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
            .set_removing(self.key, self.outbox.pending.accepted_deregistrations());
        let oldest = self.outbox.pending.first_sent().map(Instant::from_std);
        let stalled = self.deferred > 0 || self.withdraws_from_a_missing_namespace();
        let Some(since) = oldest.or(stalled.then_some(self.began)) else {
            return;
        };
        let last_read = self.view.as_ref().map_or(now, |view| view.last_read.into());
        // Reads of a large service cost much, so one confirms many writes.
        let pause = if self.outbox.pending.len() > URGENT_WRITES {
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

    /// A write whose answer was lost is repeated as it was, so that it counts once.
    fn token_and_stamp(&self, id: &str, content: &Content) -> (String, u64) {
        let stamp = self.context.take_stamp(&self.stored);
        let pending = self.outbox.pending.get(id);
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

    /// The position of the first write that may be sent now.
    fn next_in(&self, lane: Lane) -> Option<usize> {
        let mut unsent = self.unsent[lane as usize].iter();
        unsent.position(|write| self.outbox.is_free(&write.id))
    }

    fn plan_after_a_failure(&mut self) {
        if self.outbox.service.is_none() {
            (self.context.reader).read_at(self.key, Priority::Change, Instant::now());
        }
        self.plan();
    }
}

impl<'a> Writes<'a> for ServiceWrites<'a> {
    fn outbox(&mut self) -> &mut Outbox<'a> {
        &mut self.outbox
    }

    fn service_exists(&self) -> bool {
        self.view.as_ref().is_some_and(|view| view.total > 0)
    }

    fn plan(&mut self) {
        let (context, key) = (self.context, self.key);
        self.wanted = context.desired.wanted(key);
        let Some(view) = context.reader.view_or_request(key) else {
            return;
        };
        self.stored = context.stored(key);
        let cleared = self.outbox.pending.clear(&self.stored, view.last_read);
        for changed in &cleared.confirmed {
            let delay = Instant::from_std(*changed).elapsed().as_secs_f64();
            context
                .access
                .gateway
                .metrics()
                .export_confirmation_seconds
                .observe(delay);
        }
        self.outbox.retries.expire(
            &cleared,
            context.full_until(&self.outbox.location.namespace),
        );
        let is_suspect =
            |instance: &Instance| view.within_startup_lag() && context.is_inherited(instance);
        let mut owned = self.outbox.pending.owned(&self.stored, is_suspect);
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
                .min(self.outbox.retries.room()),
            service_full: view.total + arriving >= MAX_INSTANCES,
            namespace_full: context.is_full(&self.outbox.location.namespace),
            leaving: &self.outbox.pending.unusable_ids(),
            refused: &self.outbox.retries.refused_keys(),
        };
        let plan = plan_instances(self.wanted.as_deref(), &owned, &limits);
        let repeats = self
            .outbox
            .pending
            .uncertain_deregistrations()
            .map(|id| Write {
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

    fn report(&mut self) -> bool {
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
            && self.outbox.pending.is_empty()
            && self.outbox.retries.refused_keys().is_empty();
        let oldest = self.outbox.pending.first_sent();
        let keeping_up = self.wanted.is_some()
            && self.began.elapsed() >= KEEPING_UP
            && !self.stored.is_empty()
            && oldest.is_none_or(|sent| Instant::from_std(sent).elapsed() < KEEPING_UP / 2);
        let progress = match self.outbox.retries.failure(self.unplaced.len(), oldest) {
            Some(cause) => Progress::Failed(cause),
            None if all_placed && keeping_up => Progress::Done,
            None => Progress::Underway,
        };
        let changed = desired.report(
            self.key,
            progress,
            unsent + self.outbox.pending.len(),
            all_sent,
        );
        if done {
            desired.remove(self.key);
            reader.index().end_writing(self.key);
            // A write that was given up may yet land, and a read that confirmed a removal may have lagged.
            if self.outbox.retries.had_uncertain_write() || reader.saw_reordered_reads() {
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

    fn next(&self, lane: Lane) -> Option<Priority> {
        let next = self.unsent[lane as usize].get(self.next_in(lane)?)?;
        (!self.withdraws_from_a_missing_namespace()).then_some(next.priority)
    }

    fn begin_write(&mut self, lane: Lane) -> Option<(Write, WriteCall)> {
        self.outbox.service.as_ref()?;
        let index = self.next_in(lane)?;
        let write = self.unsent[lane as usize].remove(index)?;
        let attempt = match &write.content {
            Some(content) => self.token_and_stamp(&write.id, content),
            None => Outbox::first_attempt(0),
        };
        let replaced = self.stored.iter().find(|stored| stored.id == write.id);
        let changed = self.context.desired.changed_at(self.key);
        let call = self.outbox.send(
            &write,
            attempt,
            replaced.map(Arc::as_ref),
            changed.unwrap_or_else(Instant::now),
        )?;
        Some((write, call))
    }

    fn answered(&mut self, write: &Write, answer: Result<String, Error>) {
        if write.content.is_none() && answer.as_ref().err().is_none_or(|error| error.uncertain) {
            let gone = self.stored.iter().filter(|stored| stored.id == write.id);
            self.announcing
                .deregistered(gone.flat_map(|gone| gone.keys()), Instant::now().into_std());
        }
        match answer {
            Ok(operation) => {
                let has_room_again = self.outbox.accepted(write, operation);
                self.announce();
                self.schedule_read();
                if has_room_again {
                    self.plan();
                }
            }
            Err(error) => {
                self.outbox.refused(write, error);
                self.plan_after_a_failure();
            }
        }
    }

    fn polled(&mut self, _: &Arc<str>, polled: Polled) {
        if let Polled::Failed = polled {
            self.plan_after_a_failure();
        }
    }
}
