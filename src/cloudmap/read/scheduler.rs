//! Makes every read of services and of pages, under the budget, and backs off from those that fail.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{Instrument, info_span, warn};

use crate::cloudmap::access::{Access, Discovered};
use crate::cloudmap::client::{Error, ErrorKind, Operation, Permit, REPORT_FAILURE_AFTER};
use crate::model::format::pages::Scope;
use crate::model::{ClustersetId, Priority, ServiceKey, Source};
use crate::tasks::{Backoff, Job, Queue};

/// Each has a lane of the queue.
const PRIORITIES: [Priority; 4] = [
    Priority::Pages,
    Priority::Change,
    Priority::First,
    Priority::Background,
];
/// Reads under way at once, for each priority.
const READERS: usize = 48;
const RETRY: Backoff = Backoff::from_millis(500, 10_000);

/// A Cloud Map service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Service(ServiceKey),
    Pages(Source),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Read {
    pub subject: Subject,
    pub scope: Scope,
}

pub(crate) struct Answer {
    /// When the read was sent.
    pub began: Instant,
    pub result: Result<Discovered, Error>,
    /// It is the first to fail, or the first to succeed after that.
    pub is_turn: bool,
}

pub(crate) struct Scheduler {
    access: Arc<Access>,
    clusterset: ClustersetId,
    /// It holds each read once, so concurrent requests share one call.
    queue: Arc<Queue<Read, { PRIORITIES.len() }>>,
    /// When each read was last sent.
    sent: Mutex<BTreeMap<Read, Instant>>,
    failures: Mutex<BTreeMap<Subject, Failure>>,
}

struct Failure {
    since: Instant,
    count: u32,
    error: Error,
    paused_until: Instant,
}

/// When to read again for something that has been awaited for `age`.
pub(crate) fn recheck_delay(age: Duration) -> Duration {
    (age / 3).clamp(Duration::from_millis(300), Duration::from_secs(8))
}

impl Read {
    pub(crate) fn of_service(key: &ServiceKey) -> Self {
        let (subject, scope) = (Subject::Service(key.clone()), Scope::All);
        Self { subject, scope }
    }

    pub(crate) fn of_pages(source: &Source, scope: Scope) -> Self {
        let subject = Subject::Pages(source.clone());
        Self { subject, scope }
    }
}

impl Scheduler {
    pub(crate) fn new(access: Arc<Access>, clusterset: ClustersetId) -> Self {
        Self {
            access,
            clusterset,
            queue: Queue::new(),
            sent: Mutex::default(),
            failures: Mutex::default(),
        }
    }

    /// Where reads fail, it waits for their backoff, and in the end behind all others.
    pub(crate) fn schedule(&self, read: &Read, priority: Priority, at: Instant) {
        let (priority, at) = match self.failures.lock().get(&read.subject) {
            None => (priority, at),
            Some(failure) if failure.count > 3 && priority != Priority::Pages => {
                (Priority::Background, at.max(failure.paused_until))
            }
            Some(failure) => (priority, at.max(failure.paused_until)),
        };
        let lane = PRIORITIES.partition_point(|lane| *lane < priority);
        self.queue.schedule(read, lane, at);
    }

    /// Has each scope read from its time on, and again with growing pauses while it is asked for.
    pub(crate) fn await_pages(&self, source: &Source, scopes: Vec<(Scope, std::time::Instant)>) {
        for (scope, since) in scopes {
            let (read, since) = (Read::of_pages(source, scope), Instant::from_std(since));
            let of_all = self.last_sent(&Read::of_pages(source, Scope::All));
            let last = self.last_sent(&read).max(of_all);
            let last = last.filter(|last| *last >= since);
            let at = last.map_or(since, |last| last + recheck_delay(last - since));
            self.schedule(&read, Priority::Pages, at);
        }
    }

    pub(crate) fn last_sent(&self, read: &Read) -> Option<Instant> {
        self.sent.lock().get(read).copied()
    }

    pub(crate) fn is_failing(&self, subject: &Subject) -> bool {
        self.failures.lock().contains_key(subject)
    }

    /// Why it cannot be read, once that has lasted or cannot pass by itself.
    pub(crate) fn lasting_failure(&self, subject: &Subject) -> Option<Error> {
        let needed = match self.access.namespaces.listed() {
            Some(_) => Operation::DiscoverInstances,
            None => Operation::ListNamespaces,
        };
        let failures = self.failures.lock();
        let lasting = failures.get(subject).filter(|failure| {
            !failure.error.is_transient() || failure.since.elapsed() >= REPORT_FAILURE_AFTER
        });
        let own = lasting.map(|failure| failure.error.clone());
        own.or_else(|| self.access.gateway.lasting_outage(needed))
    }

    pub(crate) fn forget(&self, read: &Read) {
        self.sent.lock().remove(read);
        self.failures.lock().remove(&read.subject);
    }

    pub(crate) fn backlog(&self) -> usize {
        self.queue.depth()
    }

    /// Runs until dropped.
    pub(crate) async fn run(
        self: &Arc<Self>,
        take_in: impl Fn(&Read, Answer) + Send + Sync + 'static,
    ) {
        let take_in = &Arc::new(take_in);
        let lanes = PRIORITIES.into_iter().enumerate().map(|(lane, priority)| {
            let admit = move || (self.access.gateway).admit(Operation::DiscoverInstances, priority);
            let read = move |job: Job<Read, _>, permit| {
                let (this, take_in) = (self.clone(), take_in.clone());
                let span = match &job.key.subject {
                    Subject::Service(key) => info_span!("read", service = %key),
                    Subject::Pages(source) => info_span!("read", peer = %source.cluster),
                };
                async move { take_in(&job.key, this.read(&job.key, permit).await) }.instrument(span)
            };
            self.queue.serve(lane, READERS, admit, read)
        });
        futures::future::join_all(lanes).await;
    }

    async fn read(&self, read: &Read, permit: Permit) -> Answer {
        let (layout, began) = (&self.access.layout, Instant::now());
        self.sent.lock().insert(read.clone(), began);
        let location = match &read.subject {
            Subject::Service(key) => layout.locate(key),
            Subject::Pages(source) => layout.pages(&self.clusterset, source),
        };
        let group = match read.scope {
            Scope::All => None,
            Scope::Group(group) => Some(group),
        };
        let result = self.access.discover_once(&location, group, permit).await;

        let (now, mut failures) = (Instant::now(), self.failures.lock());
        let earlier = failures.remove(&read.subject);
        let is_turn = earlier.is_some() == result.is_ok();
        if let Err(error) = result.as_ref().map_err(Error::clone) {
            if is_turn && !error.is_transient() {
                warn!(cause = %error, "{location} cannot be read, so what was imported from it stays as it is");
            }
            if error.kind == ErrorKind::Invalid {
                // Of two namespaces with one name, one may be gone by now.
                self.access.namespaces.refresh();
            }
            let (since, count) = earlier.map_or((now, 1), |old| (old.since, old.count + 1));
            let failure = Failure {
                since,
                count,
                error,
                paused_until: now + RETRY.after(count),
            };
            failures.insert(read.subject.clone(), failure);
        }
        Answer {
            began,
            result,
            is_turn,
        }
    }
}
