//! A token bucket for each operation, under one ceiling for all. Every attempt takes a token.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::{Instrument, info_span};

use super::limit::{Feedback, Limit};
use super::operation::{Operation, RateOverride};
use crate::model::Priority;
use crate::tasks::{Bucket, sleep_until};

/// While pages and the mirror wait for the same operation, the mirror gets one call after this many.
const PAGES_IN_A_ROW: u32 = 7;

pub(crate) struct Budget {
    shared: Arc<Shared>,
    /// Dropping it ends the task.
    _dispatcher: JoinSet<()>,
}

struct Shared {
    state: Mutex<State>,
    changed: Notify,
}

/// Its place in the order of arrival, and the channel that grants it a token.
type Waiter = (u64, oneshot::Sender<()>);

struct State {
    ceiling: Bucket,
    /// Indexed by operation.
    limits: Vec<Limit>,
    /// A service waits for one token at a time, so first come, first served makes services take turns.
    waiting: BTreeMap<(Priority, Operation), VecDeque<Waiter>>,
    tickets: u64,
    /// For each operation, the calls that pages have had since one of a lower priority.
    pages_in_a_row: BTreeMap<Operation, u32>,
}

/// The right to one attempt. Dropped unused, it goes back.
pub struct Permit {
    operation: Operation,
    unused: Option<Arc<Shared>>,
}

impl Budget {
    pub(crate) fn new(ceiling: f64, overrides: &[RateOverride]) -> Self {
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
            pages_in_a_row: BTreeMap::new(),
        };
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            changed: Notify::new(),
        });
        Self {
            _dispatcher: JoinSet::from_iter([
                dispatch(shared.clone()).instrument(info_span!("budget"))
            ]),
            shared,
        }
    }

    pub(crate) async fn acquire(&self, operation: Operation, priority: Priority) -> Permit {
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
    pub(crate) fn report(&self, operation: Operation, sent: Instant, feedback: Feedback) {
        self.shared.state.lock().limits[operation as usize].report(sent, feedback, Instant::now());
        self.shared.changed.notify_one();
    }

    pub(crate) fn rate(&self, operation: Operation) -> f64 {
        self.shared.state.lock().limits[operation as usize].rate(Instant::now())
    }
}

impl Permit {
    pub fn operation(&self) -> Operation {
        self.operation
    }

    pub fn spend(mut self) {
        self.unused = None;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(shared) = self.unused.take() {
            let (state, now) = (&mut *shared.state.lock(), Instant::now());
            state.ceiling.give_back(now);
            state.limits[self.operation as usize].give_back(now);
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
                    let is_owed = priority > Priority::Pages
                        && self.pages_in_a_row.get(&operation) >= Some(&PAGES_IN_A_ROW);
                    let goes_first = priority == Priority::Feed || is_owed;
                    Some((ready, !goes_first, priority, queue.front()?.0, operation))
                });
            let (ready, _, priority, _, operation) = heads.min()?;
            if ready > now {
                return Some(ready);
            }
            let (_, grant) = self.waiting.get_mut(&(priority, operation))?.pop_front()?;
            if grant.send(()).is_ok() {
                self.ceiling.take(now);
                self.limits[operation as usize].take(priority, now);
                let in_a_row = self.pages_in_a_row.entry(operation).or_default();
                match priority {
                    Priority::Feed => {}
                    Priority::Pages => *in_a_row = in_a_row.saturating_add(1),
                    _ => *in_a_row = 0,
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
