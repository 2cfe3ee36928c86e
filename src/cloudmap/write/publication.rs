//! The task that takes one service into Cloud Map. It only waits and calls: `service_writes`
//! decides what to send, and takes in the answers.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::context::WriteContext;
use super::retry::Lane;
use super::service_writes::{ServiceWrites, WriteCall};
use crate::cloudmap::client::wire::{GetOperation, OperationProgress};
use crate::cloudmap::client::{Error, Operation, Permit};
use crate::model::format::Write;
use crate::model::{MAX_LAG, Priority, ServiceKey};
use crate::tasks::sleep_until;

/// About how long a read takes, unless Cloud Map is in trouble.
const READ_TIME: Duration = Duration::from_millis(250);

enum Event {
    Woken,
    Located(Result<Arc<str>, Error>),
    Admitted(Lane, Permit),
    Answered(Box<Write>, Result<Option<String>, Error>),
    Polled(Arc<str>, String, Result<OperationProgress, Error>),
}

/// A wait for the budget. It keeps its place in line for as long as its priority stays the same.
struct Wait<'a, T>(Option<(Priority, BoxFuture<'a, T>)>);

impl<'a, T> Wait<'a, T> {
    fn set(
        &mut self,
        priority: Option<Priority>,
        start: impl FnOnce(Priority) -> BoxFuture<'a, T>,
    ) {
        if self.0.as_ref().map(|(waiting, _)| *waiting) != priority {
            self.0 = priority.map(|priority| (priority, start(priority)));
        }
    }

    /// Never completes while nothing is waited for.
    async fn end(&mut self) -> T {
        let Some((_, future)) = &mut self.0 else {
            return std::future::pending().await;
        };
        let output = future.await;
        self.0 = None;
        output
    }
}

/// Returns once discovery shows what is wanted. `wake` signals a new wish or a new read.
pub(crate) async fn publish(context: Arc<WriteContext>, key: ServiceKey, wake: Arc<Notify>) {
    let context = &*context;
    let (gateway, location) = (&context.access.gateway, &context.access.layout.locate(&key));
    let mut writes = ServiceWrites::new(context, &key);
    read_again_if_inherited(context, &key, &wake).await;
    let mut calls = FuturesUnordered::new();
    let (mut locating, mut admissions) = (Wait(None), [Wait(None), Wait(None)]);
    writes.plan();
    while !writes.report() {
        let priorities = Lane::BOTH.map(|lane| writes.priority(lane, calls.len()));
        let (located, exists) = (writes.is_located(), writes.service_exists());
        let most_urgent = priorities.into_iter().flatten().min().filter(|_| !located);
        locating.set(
            most_urgent.map(|priority| priority.max(Priority::Change)),
            |priority| {
                context
                    .provisioner
                    .ensure(location, exists, priority)
                    .boxed()
            },
        );
        for lane in Lane::BOTH {
            let priority = priorities[lane as usize].filter(|_| located);
            admissions[lane as usize].set(priority, |priority| {
                gateway.admit(lane.operation(), priority).boxed()
            });
        }
        if let Some((id, operation)) = writes.begin_poll() {
            calls.push(poll(context, &location.namespace, id, operation).boxed());
        }
        let [registering, deregistering] = &mut admissions;
        let event = tokio::select! {
            biased;
            () = wake.notified() => Event::Woken,
            Some(event) = calls.next() => event,
            () = sleep_until(writes.next_timer()) => Event::Woken,
            service = locating.end() => Event::Located(service),
            permit = deregistering.end() => Event::Admitted(Lane::Deregister, permit),
            permit = registering.end() => Event::Admitted(Lane::Register, permit),
        };
        match event {
            Event::Woken => writes.plan(),
            Event::Located(service) => writes.located(service),
            Event::Admitted(lane, permit) => {
                let next = writes.begin_write(lane);
                calls.extend(next.map(|(write, call)| send(context, permit, write, call).boxed()));
            }
            Event::Answered(write, answer) => writes.answered(&write, answer),
            Event::Polled(id, operation, progress) => writes.polled(&id, &operation, progress),
        }
    }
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

async fn send(context: &WriteContext, permit: Permit, write: Write, call: WriteCall) -> Event {
    let gateway = &context.access.gateway;
    let answer = match &call {
        WriteCall::Register(call) => gateway.attempt(permit, call).await,
        WriteCall::Deregister(call) => gateway.attempt(permit, call).await,
    };
    Event::Answered(
        Box::new(write),
        answer.map(|accepted| Some(accepted.operation_id)),
    )
}

async fn poll(context: &WriteContext, namespace: &str, id: Arc<str>, operation: String) -> Event {
    let (gateway, namespaces) = (&context.access.gateway, &context.access.namespaces);
    let namespace = namespaces.lookup(namespace).ok().flatten();
    let call = GetOperation {
        id: operation,
        owner: namespace.and_then(|found| found.owner.clone()),
    };
    let permit = gateway
        .admit(Operation::GetOperation, Priority::First)
        .await;
    let progress = gateway.attempt(permit, &call).await;
    Event::Polled(id, call.id, progress)
}
