//! A keyed work queue. Requests for one key coalesce, and the earliest time wins, so a busy key
//! cannot postpone itself. A key never runs twice at once. Each lane has workers of its own, so
//! that slow work cannot use up those of urgent work.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;

pub(crate) struct Queue<K, const LANES: usize> {
    state: Mutex<State<K, LANES>>,
    changed: [Notify; LANES],
}

struct State<K, const LANES: usize> {
    due: BTreeMap<K, [Option<Instant>; LANES]>,
    /// The entries of `due` whose keys are not running.
    order: [BTreeSet<(Instant, K)>; LANES],
    running: BTreeSet<K>,
}

/// A key's turn. It ends when this is dropped.
pub(crate) struct Job<K: Ord + Clone, const LANES: usize> {
    pub key: K,
    queue: Arc<Queue<K, LANES>>,
}

impl<K: Ord + Clone, const LANES: usize> Queue<K, LANES> {
    pub(crate) fn new() -> Arc<Self> {
        let state = State {
            due: BTreeMap::new(),
            order: std::array::from_fn(|_| BTreeSet::new()),
            running: BTreeSet::new(),
        };
        Arc::new(Self {
            state: Mutex::new(state),
            changed: std::array::from_fn(|_| Notify::new()),
        })
    }

    pub(crate) fn schedule(&self, key: &K, lane: usize, at: Instant) {
        let state = &mut *self.state.lock();
        let due = &mut state.due.entry(key.clone()).or_insert([None; LANES])[lane];
        if due.is_some_and(|due| due <= at) {
            return;
        }
        if let Some(later) = due.replace(at) {
            state.order[lane].remove(&(later, key.clone()));
        }
        if !state.running.contains(key) {
            state.order[lane].insert((at, key.clone()));
            self.changed[lane].notify_waiters();
        }
    }

    /// Keys that are due and wait for a worker.
    pub(crate) fn depth(&self) -> usize {
        let now = Instant::now();
        let state = self.state.lock();
        state
            .order
            .iter()
            .map(|lane| lane.iter().take_while(|(at, _)| *at <= now).count())
            .sum()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.state.lock().running.is_empty() && self.depth() == 0
    }

    /// Works off one lane until dropped. `admit` is awaited before a key is chosen, so that the
    /// choice is made when its resource is there. A key's turn cancels all its earlier requests.
    pub(crate) async fn serve<Ticket, Admission, Work>(
        self: &Arc<Self>,
        lane: usize,
        workers: usize,
        admit: impl Fn() -> Admission,
        work: impl Fn(Job<K, LANES>, Ticket) -> Work,
    ) where
        Admission: Future<Output = Ticket>,
        Work: Future<Output = ()> + Send + 'static,
    {
        let mut tasks = JoinSet::new();
        loop {
            let mut admitted = pin!(async {
                self.await_due(lane).await;
                admit().await
            });
            let ticket = loop {
                tokio::select! {
                    biased;
                    Some(joined) = tasks.join_next() => { super::propagate(joined); }
                    ticket = &mut admitted, if tasks.len() < workers => break ticket,
                }
            };
            if let Some(job) = self.pop(lane) {
                tasks.spawn(work(job, ticket));
            }
        }
    }

    async fn await_due(&self, lane: usize) {
        loop {
            let changed = self.changed[lane].notified();
            let next = self.state.lock().order[lane].first().map(|(at, _)| *at);
            if next.is_some_and(|at| at <= Instant::now()) {
                return;
            }
            tokio::select! {
                biased;
                () = changed => {}
                () = super::sleep_until(next) => {}
            }
        }
    }

    fn pop(self: &Arc<Self>, lane: usize) -> Option<Job<K, LANES>> {
        let state = &mut *self.state.lock();
        let (_, key) = state.order[lane]
            .first()
            .filter(|(at, _)| *at <= Instant::now())?
            .clone();
        for (order, at) in state.order.iter_mut().zip(state.due.remove(&key)?) {
            if let Some(at) = at {
                order.remove(&(at, key.clone()));
            }
        }
        state.running.insert(key.clone());
        Some(Job {
            key,
            queue: self.clone(),
        })
    }
}

impl<K: Ord + Clone, const LANES: usize> Drop for Job<K, LANES> {
    fn drop(&mut self) {
        let state = &mut *self.queue.state.lock();
        state.running.remove(&self.key);
        for (lane, at) in state.due.get(&self.key).into_iter().flatten().enumerate() {
            if let Some(at) = at {
                state.order[lane].insert((*at, self.key.clone()));
                self.queue.changed[lane].notify_waiters();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    type Starts = Arc<Mutex<Vec<(&'static str, u64)>>>;

    /// Two lanes with one worker each. A job takes 10 s.
    fn start() -> (Arc<Queue<&'static str, 2>>, Starts) {
        let (queue, starts, zero) = (Queue::new(), Starts::default(), Instant::now());
        for lane in 0..2 {
            let (queue, starts) = (queue.clone(), starts.clone());
            tokio::spawn(async move {
                let work = move |job: Job<_, 2>, ()| {
                    starts.lock().push((job.key, zero.elapsed().as_secs()));
                    async move {
                        sleep(Duration::from_secs(10)).await;
                        drop(job);
                    }
                };
                queue.serve(lane, 1, || async {}, work).await;
            });
        }
        (queue, starts)
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_key_runs_at_its_first_deadline_and_never_twice_at_once() {
        let (queue, starts) = start();
        for second in 0..8 {
            queue.schedule(&"busy", second % 2, Instant::now() + Duration::from_secs(2));
            sleep(Duration::from_secs(1)).await;
        }
        sleep(Duration::from_secs(60)).await;
        assert_eq!(*starts.lock(), [("busy", 2), ("busy", 12)]);
        assert!(queue.is_idle());
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_lane_does_not_hold_up_another() {
        let (queue, starts) = start();
        for key in ["a", "b", "c"] {
            queue.schedule(&key, 1, Instant::now());
        }
        sleep(Duration::from_secs(1)).await;
        queue.schedule(&"c", 0, Instant::now());
        sleep(Duration::from_secs(60)).await;
        assert_eq!(*starts.lock(), [("a", 0), ("c", 1), ("b", 10)]);
    }
}
