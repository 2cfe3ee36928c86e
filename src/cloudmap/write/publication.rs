//! One service's way into Cloud Map: plan, send as tokens come, and watch discovery until it agrees.

mod calls;
mod setbacks;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use self::setbacks::Setbacks;
use super::publisher::Publisher;
use crate::cloudmap::client::Permit;
use crate::cloudmap::client::wire::OperationProgress;
use crate::cloudmap::read::directory::patience;
use crate::cloudmap::{Error, Operation};
use crate::model::conditions::Progress;
use crate::model::export::local::LocalExport;
use crate::model::export::pending::{Ledger, State};
use crate::model::format::instances::diff;
use crate::model::format::instances::diff::{Limits, Write};
use crate::model::format::snapshot::{Announcement, Digest, Instance, MAX_INSTANCES};
use crate::model::view::View;
use crate::model::{EndpointKey, Location, MAX_LAG, Priority, Record, ServiceKey};
use crate::tasks::sleep_until;

/// Each has a rate of its own, so each gets a lane.
const WRITES: [Operation; 2] = [Operation::RegisterInstance, Operation::DeregisterInstance];
const CALLS_AT_ONCE: usize = 32;
/// With more writes pending than this, a service takes turns with the others' ordinary changes.
const URGENT_WRITES: usize = 8;
/// About when discovery shows a write.
const FIRST_LOOK: Duration = Duration::from_millis(1600);
/// About when a read has come back, unless Cloud Map is in trouble.
const SECOND_READ: Duration = Duration::from_millis(250);
/// A service that never stops changing counts as exported after this long, if it keeps up.
const KEEPING_UP: Duration = Duration::from_secs(10);

pub struct Publication {
    publisher: Arc<Publisher>,
    key: ServiceKey,
    location: Location,
    wake: Arc<Notify>,
    began: Instant,
    ledger: Ledger,
    setbacks: Setbacks,
    wanted: Option<Arc<LocalExport>>,
    view: Option<Arc<View>>,
    shown: Vec<Arc<Instance>>,
    /// What the last plan wants sent, for each lane.
    unsent: [VecDeque<Write>; 2],
    unplaced: Vec<EndpointKey>,
    deferred: usize,
    /// The digest, and whether it was vouched for.
    announced: Option<(Digest, bool)>,
    /// It began so early in the term that an earlier leader may have had more instances, and has
    /// deregistered none.
    inheriting: bool,
    service: Option<Arc<str>>,
    asking: bool,
}

enum Event {
    Woken,
    Located(Result<Arc<str>, Error>),
    Admitted(usize, Permit),
    Answered(Box<Write>, Result<Option<String>, Error>),
    Asked {
        id: Arc<str>,
        operation: String,
        progress: Result<OperationProgress, Error>,
    },
}

fn lane_of(write: &Write) -> usize {
    usize::from(write.record.is_none())
}

/// Resolves like the future in `slot`, and empties it; never, if it is empty.
async fn take<T, Tag>(slot: &mut Option<(Tag, BoxFuture<'static, T>)>) -> T {
    let Some((_, future)) = slot else {
        return std::future::pending().await;
    };
    let output = future.await;
    *slot = None;
    output
}

/// Keeps a wait, and so its place in line, for as long as its priority stays the same.
fn keep_waiting<T>(
    slot: &mut Option<(Priority, BoxFuture<'static, T>)>,
    priority: Option<Priority>,
    start: impl FnOnce(Priority) -> BoxFuture<'static, T>,
) {
    if slot.as_ref().map(|(waiting, _)| *waiting) != priority {
        *slot = priority.map(|priority| (priority, start(priority)));
    }
}

impl Publication {
    pub fn new(publisher: Arc<Publisher>, key: ServiceKey, wake: Arc<Notify>) -> Self {
        let view = publisher.directory.view(&key);
        Self {
            location: publisher.access.layout.locate(&key),
            inheriting: view.is_none_or(|view| view.within_startup_lag()),
            publisher,
            key,
            wake,
            began: Instant::now(),
            ledger: Ledger::default(),
            setbacks: Setbacks::default(),
            wanted: None,
            view: None,
            shown: Vec::new(),
            unsent: Default::default(),
            unplaced: Vec::new(),
            deferred: 0,
            announced: None,
            service: None,
            asking: false,
        }
    }

    /// An earlier leader's instances are suspect until a read is late enough to show its last
    /// writes, and their withdrawal would wait. Where such a read can be had now, it is quicker.
    async fn await_second_read(&self) {
        let (publisher, key) = (&self.publisher, &self.key);
        let can_clear = |view: Arc<View>| {
            view.within_startup_lag()
                && Instant::from_std(view.first_read).elapsed() >= MAX_LAG
                && publisher
                    .shown(&view)
                    .iter()
                    .any(|instance| publisher.is_inherited(instance))
        };
        if publisher.directory.view(key).is_some_and(can_clear) {
            publisher
                .directory
                .read_at(key, Priority::Change, Instant::now());
            let _ = timeout(SECOND_READ, self.wake.notified()).await;
        }
    }

    pub async fn run(mut self) {
        self.await_second_read().await;
        let mut calls: FuturesUnordered<BoxFuture<'static, Event>> = FuturesUnordered::new();
        let (mut locating, mut admissions) = (None, [None, None]);
        let mut replan = true;
        loop {
            if std::mem::take(&mut replan) {
                self.plan();
            }
            if self.report() {
                return;
            }
            let priorities = [0, 1].map(|lane| self.priority(lane, calls.len()));
            let located = self.service.is_some();
            let most_urgent = priorities.iter().flatten().min().filter(|_| !located);
            keep_waiting(
                &mut locating,
                most_urgent.map(|priority| *priority.max(&Priority::Change)),
                |p| self.locate(p),
            );
            for (lane, admission) in admissions.iter_mut().enumerate() {
                let gateway = self.publisher.access.gateway.clone();
                let admit =
                    |priority| async move { gateway.admit(WRITES[lane], priority).await }.boxed();
                keep_waiting(admission, priorities[lane].filter(|_| located), admit);
            }
            calls.extend(self.ask());

            let ask_at = self
                .ledger
                .next_to_ask()
                .filter(|_| !self.asking)
                .map(|(at, ..)| Instant::from_std(at));
            let timer = [ask_at, self.setbacks.next_expiry()]
                .into_iter()
                .flatten()
                .min();
            let [registering, deregistering] = &mut admissions;
            let event = tokio::select! {
                biased;
                () = self.wake.notified() => Event::Woken,
                Some(event) = calls.next() => event,
                () = sleep_until(timer) => Event::Woken,
                service = take(&mut locating) => Event::Located(service),
                permit = take(deregistering) => Event::Admitted(1, permit),
                permit = take(registering) => Event::Admitted(0, permit),
            };
            match event {
                Event::Woken => replan = true,
                Event::Located(Ok(service)) => self.service = Some(service),
                Event::Located(Err(error)) => self.setbacks.pause_all(error),
                Event::Admitted(lane, permit) => calls.extend(self.send(lane, permit)),
                Event::Answered(write, answer) => replan = self.answered(&write, answer),
                Event::Asked {
                    id,
                    operation,
                    progress,
                } => replan = self.asked(&id, &operation, progress),
            }
        }
    }

    fn plan(&mut self) {
        let publisher = self.publisher.clone();
        self.wanted = publisher
            .orders
            .lock()
            .get(&self.key)
            .and_then(|order| order.wanted.clone());
        let Some(view) = publisher.directory.view(&self.key) else {
            return;
        };
        self.shown = publisher.shown(&view);
        let cleared = self.ledger.clear(&self.shown, view.last_read);
        for changed in &cleared.confirmed {
            let delay = Instant::now().into_std().duration_since(*changed);
            publisher
                .access
                .gateway
                .metrics()
                .export_confirmation_seconds
                .observe(delay.as_secs_f64());
        }
        self.setbacks.review(
            &cleared,
            publisher
                .full_until
                .lock()
                .get(&self.location.namespace)
                .copied(),
        );

        let young = view.within_startup_lag();
        let mut owned = self.ledger.owned(&self.shown, |instance| {
            young && publisher.is_inherited(instance)
        });
        let unsure = publisher
            .directory
            .state
            .lock()
            .track(&self.key)
            .settled
            .unsure();
        for held in &mut owned {
            held.pending |= unsure.contains(held.id);
        }
        let arriving = owned.iter().filter(|held| !held.seen).count();
        let limits = Limits {
            first_counter: publisher.coming_stamp(),
            id_prefix: &publisher.id_prefix,
            room: MAX_INSTANCES
                .saturating_sub(view.total + arriving)
                .min(self.setbacks.room()),
            leaving: &self.ledger.unusable_ids(),
            refused: &self.setbacks.refused_slots(),
        };
        let plan = diff::plan(self.wanted.as_deref(), &owned, &limits);
        let repeats = self.ledger.uncertain_deregistrations();
        let repeats = repeats.map(|id| Write {
            priority: Priority::Change,
            id: id.clone(),
            record: None,
            adds: false,
        });
        self.unsent = Default::default();
        for write in plan.writes.into_iter().chain(repeats) {
            self.unsent[lane_of(&write)].push_back(write);
        }
        (self.unplaced, self.deferred) = (plan.unplaced, plan.deferred);
        self.view = Some(view);
        self.announce();
        self.watch();
    }

    /// As soon as writes are accepted, so that they and the news of them become visible together.
    fn announce(&mut self) {
        self.inheriting = self.inheriting && self.ledger.accepted_deregistrations().is_empty();
        let Some(view) = &self.view else { return };
        let own = view.instances_of(&self.publisher.settings.identity.source());
        let digest = self.ledger.digest(own);
        let vouched = !self.is_rebuilding();
        // Without a write of ours, a change in the view is damage, which is no news to spread.
        if self
            .announced
            .map_or(!self.ledger.is_empty(), |old| old != (digest, vouched))
        {
            self.announced = Some((digest, vouched));
            // Importers drop what a digest lacks, if it is older than the stamp.
            let stamp = if vouched {
                self.publisher.next_stamp(own)
            } else {
                0
            };
            self.publisher
                .announcer
                .announce(&self.key, Announcement { digest, stamp });
        }
    }

    /// Whether the digest lacks endpoints that are wanted, and that importers may hold.
    fn is_rebuilding(&self) -> bool {
        let mut state = self.publisher.directory.state.lock();
        let mut doubtful = state.track(&self.key).settled.lost();
        doubtful.extend(self.ledger.given_up());
        let unsent = || self.unsent[0].iter();
        let young = self
            .view
            .as_ref()
            .is_some_and(|view| view.within_startup_lag());
        let adding = unsent().any(|write| write.adds) || young && !self.unplaced.is_empty();
        let mut wanted = unsent()
            .filter_map(|write| write.record.as_ref().map(Record::key))
            .chain(self.unplaced.iter().cloned());
        self.inheriting && adding
            || !doubtful.is_empty() && wanted.any(|slot| doubtful.contains(&slot))
    }

    /// Has the service read while anything is waited for.
    fn watch(&self) {
        let (directory, now) = (&self.publisher.directory, Instant::now());
        if let Some(writer) = &mut directory.state.lock().track(&self.key).writer {
            writer.removing = self.ledger.accepted_deregistrations();
        }
        let oldest = self.ledger.first_sent().map(Instant::from_std);
        let stalled = self.deferred > 0 || self.waits_for_a_lost_namespace();
        let Some(since) = oldest.or(stalled.then_some(self.began)) else {
            return;
        };
        let last_read = self.view.as_ref().map_or(now, |view| view.last_read.into());
        // A read of a large service costs much, and the next write's would do as well.
        let pause = if self.ledger.len() > URGENT_WRITES {
            FIRST_LOOK / 2
        } else {
            Duration::ZERO
        };
        let at = (since + FIRST_LOOK).max(last_read + patience(now - since).max(pause));
        if !directory.state.lock().track(&self.key).is_failing() {
            directory.read_at(&self.key, Priority::Change, at);
        }
    }

    /// There is nothing to withdraw from, and creating the namespace again would be absurd.
    fn waits_for_a_lost_namespace(&self) -> bool {
        self.wanted.is_none()
            && self
                .view
                .as_ref()
                .is_some_and(|view| view.namespace_missing)
    }

    /// Shares the progress, and returns whether the work is over.
    fn report(&mut self) -> bool {
        let Publisher {
            orders, directory, ..
        } = &*self.publisher;
        let unsent: usize = self.unsent.iter().map(VecDeque::len).sum();
        let mut orders = orders.lock();
        let Some(order) = orders.get_mut(&self.key) else {
            return true;
        };
        let current =
            order.wanted.as_ref().map(Arc::as_ptr) == self.wanted.as_ref().map(Arc::as_ptr);
        let all_sent = current && unsent == 0 && self.unplaced.is_empty();
        let over = all_sent
            && self.deferred == 0
            && self.ledger.is_empty()
            && self.setbacks.refused_slots().is_empty();
        order.pending_writes = unsent + self.ledger.len();
        if current && unsent == 0 {
            order.changed = None;
        }
        let keeping_up = self.wanted.is_some()
            && self.began.elapsed() >= KEEPING_UP
            && !self.shown.is_empty()
            && self
                .ledger
                .first_sent()
                .is_none_or(|sent| Instant::from_std(sent).elapsed() < KEEPING_UP / 2);
        let progress = match self
            .setbacks
            .failure(self.unplaced.len(), self.ledger.first_sent())
        {
            Some(cause) => Progress::Failed(cause),
            None if all_sent && keeping_up => Progress::Done,
            None => Progress::Underway,
        };
        let news = std::mem::replace(&mut order.progress, progress.clone()) != progress;
        if over {
            orders.remove(&self.key);
            let mut state = directory.state.lock();
            let tracked = state.track(&self.key);
            tracked.writer = None;
            // A write that was given up may yet land, and a read that confirmed a removal may have lagged.
            if self.setbacks.any() || state.is_wary() {
                state.track(&self.key).recheck = Some(Instant::now() + MAX_LAG);
            }
        }
        drop(orders);
        if over || news {
            directory.notify(&self.key);
        }
        over
    }

    fn next_in(&self, lane: usize) -> Option<usize> {
        let in_flight = |id: &str| {
            self.ledger
                .get(id)
                .is_some_and(|pending| pending.state == State::InFlight)
        };
        self.unsent[lane]
            .iter()
            .position(|write| !in_flight(&write.id) && !self.setbacks.blocks(write))
    }

    fn priority(&self, lane: usize, calls: usize) -> Option<Priority> {
        // After a failure one call goes ahead as a probe, behind other services' fresh work.
        let probing = self.setbacks.is_probing(lane);
        let at_once = if probing {
            1 + usize::from(self.asking)
        } else {
            CALLS_AT_ONCE
        };
        if calls >= at_once || self.setbacks.is_paused(lane) || self.waits_for_a_lost_namespace() {
            return None;
        }
        let priority = self.unsent[lane].get(self.next_in(lane)?)?.priority;
        Some(match self.ledger.len() {
            _ if probing => Priority::Background,
            0..=URGENT_WRITES => priority,
            _ => priority.max(Priority::Change),
        })
    }

    fn locate(&self, priority: Priority) -> BoxFuture<'static, Result<Arc<str>, Error>> {
        let (provisioner, location) = (self.publisher.provisioner.clone(), self.location.clone());
        let exists = self.view.as_ref().is_some_and(|view| view.total > 0);
        async move { provisioner.ensure(&location, exists, priority).await }.boxed()
    }
}
