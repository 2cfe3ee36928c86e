//! A token bucket for each operation, under one ceiling for all. Every attempt takes a token.
//!
//! Beside pages, the mirror's registrations pass a second bucket and leave a reserve in both. So a
//! throttled mirror pauses while the account's bucket refills, and pages keep their rate.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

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
/// The mirror leaves the registrations of this long to pages and the beacon, up to half the burst.
const RESERVE: Duration = Duration::from_secs(2);
/// For as long after a page, the mirror takes at most this share of the configured rate. More pages
/// may follow, and need the account's burst.
const SHARE_BESIDE_PAGES: f64 = 1.0 / 3.0;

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
    /// For the mirror's registrations, from the first page on.
    mirror: Limit,
    last_page: Option<Instant>,
    /// A service waits for one token at a time, so first come, first served makes services take turns.
    waiting: BTreeMap<(Priority, Operation), VecDeque<Waiter>>,
    tickets: u64,
    /// For each operation, the calls that pages have had since one of a lower priority.
    pages_in_a_row: BTreeMap<Operation, u32>,
}

/// The right to one attempt. Dropped unused, it goes back.
pub struct Permit {
    operation: Operation,
    priority: Priority,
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
            mirror: limit(&Operation::RegisterInstance),
            last_page: None,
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
            priority,
            unused: Some(self.shared.clone()),
        }
    }

    /// How an attempt that was sent at `sent` went.
    pub(crate) fn report(
        &self,
        (operation, priority): (Operation, Priority),
        sent: Instant,
        feedback: Feedback,
    ) {
        let (state, now) = (&mut *self.shared.state.lock(), Instant::now());
        let cuts_mirror =
            matches!(feedback, Feedback::Throttled) && state.has_mirror_limit(operation);
        if cuts_mirror {
            state.mirror.report(sent, Feedback::Throttled, now);
        }
        if !cuts_mirror || priority <= Priority::Pages {
            state.limits[operation as usize].report(sent, feedback, now);
        }
        self.shared.changed.notify_one();
    }

    /// Calls a second, for calls of this priority.
    pub(crate) fn rate(&self, operation: Operation, priority: Priority) -> f64 {
        let (state, now) = (self.shared.state.lock(), Instant::now());
        let rate = state.limits[operation as usize].rate(now);
        match state.is_mirror_call(operation, priority) {
            true => state.mirror.rate(now).min(rate),
            false => rate,
        }
    }
}

impl Permit {
    /// Returns what it was for.
    pub fn spend(mut self) -> (Operation, Priority) {
        self.unused = None;
        (self.operation, self.priority)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(shared) = self.unused.take() {
            let (state, now) = (&mut *shared.state.lock(), Instant::now());
            state.ceiling.give_back(now);
            state.limits[self.operation as usize].give_back(now);
            if state.is_mirror_call(self.operation, self.priority) {
                state.mirror.give_back(now);
            }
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
    fn has_mirror_limit(&self, operation: Operation) -> bool {
        operation == Operation::RegisterInstance && self.last_page.is_some()
    }

    /// Whether the call must pass the mirror's limit too.
    fn is_mirror_call(&self, operation: Operation, priority: Priority) -> bool {
        self.has_mirror_limit(operation) && priority > Priority::Pages
    }

    /// Whether a call is owed its turn among pages.
    fn is_owed(&self, (priority, operation): (Priority, Operation)) -> bool {
        priority > Priority::Pages && self.pages_in_a_row.get(&operation) >= Some(&PAGES_IN_A_ROW)
    }

    fn ready_at(&self, (priority, operation): (Priority, Operation), now: Instant) -> Instant {
        let limit = &self.limits[operation as usize];
        let ready =
            if self.is_mirror_call(operation, priority) && !self.is_owed((priority, operation)) {
                (self.mirror.ready_leaving(RESERVE, now)).max(limit.ready_leaving(RESERVE, now))
            } else {
                limit.ready_at(priority, now)
            };
        ready.max(self.ceiling.ready_at(now))
    }

    fn take(&mut self, (priority, operation): (Priority, Operation), now: Instant) {
        let is_owed = self.is_owed((priority, operation));
        let limit = &mut self.limits[operation as usize];
        limit.take(priority, now);
        self.ceiling.take(now);
        let in_a_row = self.pages_in_a_row.entry(operation).or_default();
        match priority {
            Priority::Feed => {}
            Priority::Pages => {
                *in_a_row = in_a_row.saturating_add(1);
                if operation == Operation::RegisterInstance {
                    self.last_page = Some(now);
                }
            }
            _ => {
                *in_a_row = 0;
                let is_busy = self.last_page.is_some_and(|at| now < at + RESERVE);
                let share = if is_busy && !is_owed {
                    SHARE_BESIDE_PAGES
                } else {
                    1.0
                };
                if self.has_mirror_limit(operation) {
                    self.mirror.take_within(share, now);
                }
            }
        }
    }

    /// Hands out the tokens that are there, and says when the next one will be.
    fn grant(&mut self, now: Instant) -> Option<Instant> {
        let limits = self.limits.iter_mut().chain([&mut self.mirror]);
        limits.for_each(|limit| limit.recover(now));
        loop {
            self.waiting.retain(|_, queue| {
                while queue.pop_front_if(|(_, grant)| grant.is_closed()).is_some() {}
                !queue.is_empty()
            });
            let heads = self.waiting.iter().filter_map(|(&call, queue)| {
                let goes_first = call.0 == Priority::Feed || self.is_owed(call);
                Some((
                    self.ready_at(call, now),
                    !goes_first,
                    call.0,
                    queue.front()?.0,
                    call,
                ))
            });
            let (ready, .., call) = heads.min()?;
            if ready > now {
                return Some(ready);
            }
            let (_, grant) = self.waiting.get_mut(&call)?.pop_front()?;
            if grant.send(()).is_ok() {
                self.take(call, now);
            }
        }
    }
}

#[cfg(test)]
mod tests;
