//! A token bucket for each operation, under one ceiling for all. Every attempt takes a token.
//!
//! Rates belong to the whole account, so each one halves when it is throttled and is won back step by
//! step. When many services fail in a row the operation is taken to be down, and only probed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::operation::{Operation, RateOverride};
use crate::model::Priority;
use crate::tasks::{Bucket, sleep_until};

const BACKGROUND_LISTING_SHARE: f64 = 0.25;
const RECOVERY_STEP: f64 = 1.05;
/// A halved rate is back in about 7 s. Any slower, and clusters that share a limit leave much of it unused.
const RECOVERY_INTERVAL: Duration = Duration::from_millis(500);
/// The rate falls no lower than the configured one divided by this.
const DEEPEST_CUT: f64 = 64.0;
const SERVICES_FOR_AN_OUTAGE: usize = 8;
const PROBES_A_SECOND: f64 = 1.0;

pub struct Budget {
    shared: Arc<Shared>,
    /// Dropping it ends the task.
    _dispatcher: JoinSet<()>,
}

struct Shared {
    state: Mutex<State>,
    changed: Notify,
}

/// Its ticket, and the way to grant it a token.
type Waiter = (u64, oneshot::Sender<()>);

struct State {
    ceiling: Bucket,
    /// Indexed by operation.
    limits: Vec<Limit>,
    /// A service waits for one token at a time, so first come, first served makes services take turns.
    waiting: BTreeMap<(Priority, Operation), VecDeque<Waiter>>,
    tickets: u64,
}

struct Limit {
    configured: f64,
    bucket: Bucket,
    background: Option<Bucket>,
    last_cut: Option<Instant>,
    last_step: Instant,
    /// Services that have failed since the last success.
    failing: BTreeSet<String>,
}

/// The right to one attempt. Dropped unused, it goes back.
pub struct Permit {
    pub operation: Operation,
    unused: Option<Arc<Shared>>,
}

pub enum Feedback {
    Answered,
    Throttled,
    Failed { subject: String },
}

impl Budget {
    pub fn new(ceiling: f64, overrides: &[RateOverride]) -> Self {
        let limit = |operation: &Operation| {
            let given = overrides
                .iter()
                .rfind(|given| given.operation == *operation);
            Limit::new(
                *operation,
                given.map_or(operation.default_rate(), |given| (given.rate, given.burst)),
            )
        };
        let state = State {
            ceiling: Bucket::new(ceiling, ceiling / 2.0),
            limits: Operation::ALL.iter().map(limit).collect(),
            waiting: BTreeMap::new(),
            tickets: 0,
        };
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            changed: Notify::new(),
        });
        Self {
            _dispatcher: JoinSet::from_iter([dispatch(shared.clone())]),
            shared,
        }
    }

    pub async fn acquire(&self, operation: Operation, priority: Priority) -> Permit {
        let (grant, granted) = oneshot::channel();
        {
            let state = &mut *self.shared.state.lock();
            state.tickets += 1;
            state
                .waiting
                .entry((priority, operation))
                .or_default()
                .push_back((state.tickets, grant));
        }
        self.shared.changed.notify_one();
        // The sender lives in `shared`, which `self` keeps alive.
        let _ = granted.await;
        Permit {
            operation,
            unused: Some(self.shared.clone()),
        }
    }

    /// How an attempt that was sent at `sent` went.
    pub fn report(&self, operation: Operation, sent: Instant, feedback: Feedback) {
        self.shared.state.lock().limits[operation as usize].report(sent, feedback, Instant::now());
        self.shared.changed.notify_one();
    }

    pub fn rate(&self, operation: Operation) -> f64 {
        let limit = &mut self.shared.state.lock().limits[operation as usize];
        limit.recover(Instant::now());
        limit.bucket.rate()
    }
}

impl Permit {
    pub fn spend(mut self) {
        self.unused = None;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(shared) = self.unused.take() {
            let (state, now) = (&mut *shared.state.lock(), Instant::now());
            state.ceiling.give_back(now);
            state.limits[self.operation as usize].bucket.give_back(now);
            shared.changed.notify_one();
        }
    }
}

async fn dispatch(shared: Arc<Shared>) {
    loop {
        let next = shared.state.lock().grant(Instant::now());
        tokio::select! {
            biased;
            () = shared.changed.notified() => {}
            () = sleep_until(next) => {}
        }
    }
}

impl State {
    /// Hands out the tokens that are there, and says when the next one will be.
    fn grant(&mut self, now: Instant) -> Option<Instant> {
        self.limits.iter_mut().for_each(|limit| limit.recover(now));
        loop {
            self.waiting.retain(|_, queue| {
                while queue.pop_front_if(|(_, grant)| grant.is_closed()).is_some() {}
                !queue.is_empty()
            });
            let heads = self
                .waiting
                .iter()
                .filter_map(|(&(priority, operation), queue)| {
                    let ready = self.limits[operation as usize]
                        .ready_at(priority, now)
                        .max(self.ceiling.ready_at(now));
                    Some((ready, priority, queue.front()?.0, operation))
                });
            let (ready, priority, _, operation) = heads.min()?;
            if ready > now {
                return Some(ready);
            }
            let (_, grant) = self.waiting.get_mut(&(priority, operation))?.pop_front()?;
            if grant.send(()).is_ok() {
                self.ceiling.take(now);
                self.limits[operation as usize].take(priority, now);
            }
        }
    }
}

impl Limit {
    fn new(operation: Operation, (rate, burst): (f64, f64)) -> Self {
        Self {
            configured: rate,
            bucket: Bucket::new(rate, burst),
            background: operation
                .is_listing()
                .then(|| Bucket::new(rate * BACKGROUND_LISTING_SHARE, 1.0)),
            last_cut: None,
            last_step: Instant::now(),
            failing: BTreeSet::new(),
        }
    }

    fn ready_at(&self, priority: Priority, now: Instant) -> Instant {
        let background = self
            .background
            .iter()
            .filter(|_| priority == Priority::Background);
        background
            .map(|bucket| bucket.ready_at(now))
            .fold(self.bucket.ready_at(now), Instant::max)
    }

    fn take(&mut self, priority: Priority, now: Instant) {
        self.bucket.take(now);
        if let Some(bucket) = self
            .background
            .as_mut()
            .filter(|_| priority == Priority::Background)
        {
            bucket.take(now);
        }
    }

    fn is_down(&self) -> bool {
        self.failing.len() >= SERVICES_FOR_AN_OUTAGE
    }

    fn set_rate(&mut self, rate: f64, now: Instant) {
        self.bucket.set_rate(rate, now);
        if let Some(bucket) = &mut self.background {
            bucket.set_rate(rate * BACKGROUND_LISTING_SHARE, now);
        }
    }

    fn cut_to(&mut self, rate: f64, now: Instant) {
        self.set_rate(rate, now);
        self.bucket.empty(now);
        (self.last_cut, self.last_step) = (Some(now), now);
    }

    fn recover(&mut self, now: Instant) {
        if self.is_down() || self.bucket.rate() >= self.configured {
            return;
        }
        let steps = now
            .duration_since(self.last_step)
            .div_duration_f64(RECOVERY_INTERVAL)
            .floor();
        if steps >= 1.0 {
            self.set_rate(
                (self.bucket.rate() * RECOVERY_STEP.powf(steps)).min(self.configured),
                now,
            );
            self.last_step += RECOVERY_INTERVAL.mul_f64(steps);
        }
    }

    fn report(&mut self, sent: Instant, feedback: Feedback, now: Instant) {
        let was_down = self.is_down();
        match feedback {
            Feedback::Failed { .. } if was_down => {}
            Feedback::Failed { subject } => {
                self.failing.insert(subject);
                if self.is_down() {
                    self.cut_to(self.bucket.rate().min(PROBES_A_SECOND), now);
                }
            }
            // Every cluster comes back at once, so each starts well below the limit.
            _ if was_down => {
                self.failing.clear();
                self.cut_to(self.configured / 4.0, now);
            }
            // Calls that were already on their way tell nothing about the new rate.
            Feedback::Throttled if self.last_cut.is_none_or(|cut| sent > cut) => {
                self.cut_to(
                    (self.bucket.rate() / 2.0).max(
                        (self.configured / DEEPEST_CUT)
                            .max(0.1)
                            .min(self.configured),
                    ),
                    now,
                );
            }
            Feedback::Throttled | Feedback::Answered => self.failing.clear(),
        }
    }
}

#[cfg(test)]
mod tests;
