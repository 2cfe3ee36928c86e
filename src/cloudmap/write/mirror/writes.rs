//! One service's writes: which are still to be sent, which are pending, and what their answers mean.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::desired::{Report, Wish};
use super::state::Mirror;
use crate::cloudmap::client::wire::new_token;
use crate::cloudmap::client::{Error, ErrorKind};
use crate::cloudmap::read::{Context, recheck_delay};
use crate::cloudmap::write::outbox::{Outbox, Polled, URGENT_WRITES, WriteCall};
use crate::cloudmap::write::publication::{USUAL_LAG, Writes, publish};
use crate::cloudmap::write::retry::Lane;
use crate::model::export::pending::State;
use crate::model::export::{Progress, STUCK_AFTER, StuckWrites};
use crate::model::format::{Content, Instance, KnownInstances, Write};
use crate::model::{MAX_LAG, Priority, ServiceKey};

/// A service that never stops changing counts as registered after this long, if its writes keep up.
const KEEPING_UP: Duration = Duration::from_secs(10);

/// Returns once discovery shows the instances that are wanted. `wake` signals a new wish or a new read.
pub(super) async fn publish_service(
    mirror: Arc<Mirror>,
    key: ServiceKey,
    wish: Arc<Wish>,
    wake: Arc<Notify>,
) {
    let context = &*mirror.context;
    let writes = ServiceWrites {
        mirror: &mirror,
        context,
        key: &key,
        outbox: Outbox::new(context, context.access.layout.locate(&key)),
        stuck: StuckWrites::new(STUCK_AFTER * 3),
        began: Instant::now(),
        has_changed: false,
        has_deregistered: false,
        wish,
        known: None,
        stored: Vec::new(),
        unsent: Default::default(),
        unplaced: 0,
        deferred: 0,
    };
    publish(writes, &wake).await;
}

struct ServiceWrites<'a> {
    mirror: &'a Mirror,
    context: &'a Context,
    key: &'a ServiceKey,
    outbox: Outbox<'a>,
    stuck: StuckWrites,
    began: Instant,
    /// The export has, since then.
    has_changed: bool,
    has_deregistered: bool,
    // What the last plan was made from.
    wish: Arc<Wish>,
    known: Option<Arc<KnownInstances>>,
    stored: Vec<Arc<Instance>>,
    // What is left of that plan.
    unsent: [VecDeque<Write>; 2],
    unplaced: usize,
    deferred: usize,
}

impl ServiceWrites<'_> {
    /// Has the service read while anything is waited for.
    fn schedule_read(&self) {
        let (instances, now) = (&self.context.instances, Instant::now());
        let removing = self.outbox.pending.accepted_deregistrations();
        instances.index.set_removing(self.key, removing);
        let oldest = self.outbox.pending.first_sent().map(Instant::from_std);
        let stalled = self.deferred + self.outbox.pending.len() > 0
            || self.withdraws_from_a_missing_namespace();
        let Some(since) = oldest.or(stalled.then_some(self.began)) else {
            return;
        };
        let last_read = self
            .known
            .as_ref()
            .map_or(now, |known| known.last_read.into());
        // Reads of a large service cost much, so one confirms many writes.
        let unsent: usize = self.unsent.iter().map(VecDeque::len).sum();
        let pause = if self.outbox.pending.len() + unsent > URGENT_WRITES {
            USUAL_LAG / 2
        } else {
            Duration::ZERO
        };
        let at = (since + USUAL_LAG).max(last_read + recheck_delay(now - since).max(pause));
        instances.read_at(self.key, Priority::Change, at);
    }

    /// Writing would create the namespace again, so this waits for reads to show the instances gone.
    fn withdraws_from_a_missing_namespace(&self) -> bool {
        self.wish.export.is_none()
            && (self.known.as_ref()).is_some_and(|known| known.namespace_missing)
    }

    /// A later leader looks for orphans in others' services only where the beacon says.
    fn awaits_beacon(&self) -> bool {
        let announcer = &self.context.announcer;
        self.stored.is_empty()
            && announcer.is_yet_to_record(self.key.namespace())
            && self.mirror.is_foreign(self.key)
    }

    /// A write whose answer was lost is repeated as it was, so that it counts once, unless its stamp
    /// is too old by now.
    fn token_and_stamp(&self, id: &str, content: &Content) -> (String, u64) {
        let stamp = self.context.stamps.take(&self.stored);
        let pending = self.outbox.pending.get(id);
        match pending.and_then(|pending| Some((pending, pending.instance.as_ref()?))) {
            Some((pending, sent))
                if pending.state == State::Uncertain
                    && sent.content.as_ref() == Some(content)
                    && Some(sent.stamp) >= self.wish.least_stamp =>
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

    /// An operation on the instance has been running since then.
    fn abandon_if_stuck(&mut self, id: &Arc<str>, since: std::time::Instant) {
        if self.stuck.blocked(id, since, Instant::now().into_std()) {
            self.outbox.pending.abandon(id);
        }
    }

    fn refused(&mut self, write: &Write, error: Error) {
        match error.kind {
            ErrorKind::Quota => self.mirror.room.mark_full(&self.outbox.location.namespace),
            ErrorKind::Conflict if write.content.is_some() => {
                self.abandon_if_stuck(&write.id, Instant::now().into_std())
            }
            _ => {}
        }
        self.outbox.refused(write, error);
        self.plan_after_a_failure();
    }

    fn plan_after_a_failure(&mut self) {
        if self.outbox.service.is_none() {
            (self.context.instances).read_now(self.key, Priority::Change);
        }
        self.plan();
    }
}

impl<'a> Writes<'a> for ServiceWrites<'a> {
    fn outbox(&mut self) -> &mut Outbox<'a> {
        &mut self.outbox
    }

    fn service_exists(&self) -> bool {
        (self.known.as_ref()).is_some_and(|known| known.counts.total > 0)
    }

    fn plan(&mut self) {
        let (mirror, key) = (self.mirror, self.key);
        let (Some(wish), Some(known)) = (
            mirror.desired.wish(key),
            self.context.instances.get_or_request(key),
        ) else {
            return;
        };
        let (pending, retries) = (&mut self.outbox.pending, &mut self.outbox.retries);
        self.stored = mirror.own_instances(&known);
        let cleared = pending.clear(&self.stored, known.last_read);
        let delays = &self.context.access.metrics().export_confirmation_seconds;
        for changed in cleared.confirmed.iter().filter(|_| mirror.is_read()) {
            delays.observe(Instant::from_std(*changed).elapsed().as_secs_f64());
        }
        let full_until = mirror.room.full_until(&self.outbox.location.namespace);
        retries.expire(&cleared, full_until);
        let owned = pending.owned(&self.stored);
        (mirror.room).set_arriving(key, owned.iter().filter(|held| !held.seen).count());
        let plan = mirror.plan((key, &wish), &known, (pending, retries));
        let repeats = pending.uncertain_deregistrations();
        let repeats = repeats.map(|id| Write::deregistration(id, Priority::Change));
        self.unsent = Default::default();
        for write in plan.writes.into_iter().chain(repeats) {
            self.unsent[Lane::of(&write) as usize].push_back(write);
        }
        (self.unplaced, self.deferred) = (plan.unplaced, plan.deferred);
        self.has_changed |= !Arc::ptr_eq(&self.wish, &wish);
        (self.wish, self.known) = (wish, Some(known));
        self.schedule_read();
    }

    fn report(&mut self) -> bool {
        let (pending, retries) = (&self.outbox.pending, &self.outbox.retries);
        let index = &self.context.instances.index;
        let unsent = self.unsent.iter().flatten();
        let awaited = unsent
            .clone()
            .filter(|write| !pending.is_abandoned(&write.id));
        let all_sent = self.known.is_some() && awaited.count() == 0;
        let (oldest, pending_writes) = (pending.first_sent(), unsent.count() + pending.len());
        let failure = retries.failure(self.unplaced, oldest);
        let keeps_up = all_sent
            && self.has_changed
            && self.wish.export.is_some()
            && self.began.elapsed() >= KEEPING_UP
            && !self.stored.is_empty()
            && oldest.is_none_or(|sent| Instant::from_std(sent).elapsed() < KEEPING_UP / 2);
        let is_done = all_sent
            && pending_writes + self.unplaced + self.deferred == 0
            && retries.refused_keys().is_empty();
        let report = Report {
            progress: match failure {
                Some(cause) => Progress::Failed(cause),
                None if keeps_up => Progress::Done,
                None => Progress::Underway,
            },
            pending_writes,
            all_sent,
        };
        let finish = is_done.then_some(|| {
            index.set_writing(self.key, None);
            // A write that was given up may yet land, and a read that confirmed a removal may have lagged.
            if retries.had_uncertain_write() || self.has_deregistered {
                index.recheck_at(self.key, Instant::now() + MAX_LAG);
            }
        });
        let (is_done, is_news) =
            (self.mirror.desired).report((self.key, &self.wish), report, finish);
        self.context.listeners.notify(is_news.then_some(self.key));
        is_done
    }

    fn next(&self, lane: Lane) -> Option<Priority> {
        let next = self.unsent[lane as usize].get(self.next_in(lane)?)?;
        (!self.withdraws_from_a_missing_namespace() && !self.awaits_beacon())
            .then_some(next.priority)
    }

    fn next_timer(&self) -> Option<Instant> {
        self.awaits_beacon().then(|| Instant::now() + USUAL_LAG / 4)
    }

    fn begin_write(&mut self, lane: Lane) -> Option<(Write, WriteCall)> {
        let index = self.next_in(lane)?;
        let write = self.unsent[lane as usize].remove(index)?;
        if write.content.is_none() {
            self.mirror.room.freed(self.key);
            self.has_deregistered = true;
        } else if self.outbox.pending.get(&write.id).is_none()
            && write.adds
            && let Err(error) = self.mirror.room.take(self.key)
        {
            self.refused(&write, error);
            return None;
        }
        let attempt = match &write.content {
            Some(content) => self.token_and_stamp(&write.id, content),
            None => (new_token(), 0),
        };
        let replaced = self.stored.iter().find(|stored| stored.id == write.id);
        let changed = self.mirror.desired.changed_at(self.key);
        let call = self.outbox.send(
            &write,
            attempt,
            replaced.map(Arc::as_ref),
            changed.unwrap_or_else(Instant::now),
        )?;
        Some((write, call))
    }

    fn answered(&mut self, write: &Write, answer: Result<String, Error>) {
        match answer {
            Ok(operation) => {
                self.stuck.accepted(&write.id);
                let has_room_again = self.outbox.accepted(write, operation);
                self.schedule_read();
                if has_room_again {
                    self.mirror
                        .room
                        .mark_not_full(&self.outbox.location.namespace);
                    self.plan();
                }
            }
            Err(error) => self.refused(write, error),
        }
    }

    fn polled(&mut self, id: &Arc<str>, polled: Polled) {
        let last = self.outbox.pending.get(id);
        let registration = last.filter(|last| last.instance.is_some());
        match (polled, registration.map(|last| last.sent)) {
            (Polled::Failed(_), _) => self.plan_after_a_failure(),
            (Polled::Running, Some(sent)) if !self.outbox.pending.is_abandoned(id) => {
                self.abandon_if_stuck(id, sent);
                self.plan();
            }
            _ => {}
        }
    }
}
