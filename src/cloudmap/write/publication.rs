//! The task that takes writes into one Cloud Map service. It only waits and calls: its `Writes`
//! decide what to send, and take in the answers.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::outbox::{Outbox, Polled, WriteCall};
use super::retry::Lane;
use crate::cloudmap::client::wire::{GetOperation, OperationProgress};
use crate::cloudmap::client::{Error, Operation, Permit};
use crate::cloudmap::read::Context;
use crate::model::Priority;
use crate::model::format::Write;
use crate::tasks::sleep_until;

/// About how long discovery takes to show a write.
pub(crate) const USUAL_LAG: Duration = Duration::from_millis(1600);

/// What is written to one Cloud Map service.
pub(crate) trait Writes<'a> {
    fn outbox(&mut self) -> &mut Outbox<'a>;

    /// Whether a read has shown instances in the service.
    fn service_exists(&self) -> bool;

    /// Plans anew, from the latest wish and the latest read.
    fn plan(&mut self);

    /// Passes the progress on to the exporter, and returns whether the work is done.
    fn report(&mut self) -> bool;

    /// The priority of the lane's next write, if one may be sent now.
    fn next(&self, lane: Lane) -> Option<Priority>;

    /// When to plan again, whatever happens.
    fn next_timer(&self) -> Option<Instant>;

    /// Takes the lane's next write, and counts it as sent. The service has been located.
    fn begin_write(&mut self, lane: Lane) -> Option<(Write, WriteCall)>;

    /// `answer` has the id of the write's operation.
    fn answered(&mut self, write: &Write, answer: Result<String, Error>);

    fn polled(&mut self, id: &Arc<str>, polled: Polled);
}

enum Event {
    Woken,
    Located(Result<Arc<str>, Error>),
    Admitted(Lane, Permit),
    Answered(Box<Write>, Result<String, Error>),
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
pub(crate) async fn publish<'a>(mut writes: impl Writes<'a>, wake: &Notify) {
    let (context, location) = (writes.outbox().context, &writes.outbox().location.clone());
    let (gateway, provisioner) = (&context.access.gateway, &context.provisioner);
    let mut calls = FuturesUnordered::new();
    let (mut locating, mut admissions) = (Wait(None), [Wait(None), Wait(None)]);
    writes.plan();
    while !writes.report() {
        let priorities = Lane::BOTH.map(|lane| {
            let next = writes.next(lane)?;
            writes.outbox().admit(lane, next, calls.len())
        });
        let (located, exists) = (writes.outbox().service.is_some(), writes.service_exists());
        let most_urgent = priorities.into_iter().flatten().min().filter(|_| !located);
        locating.set(
            // Withdrawals and changes share a place in line.
            most_urgent.map(|priority| match priority {
                Priority::Urgent => Priority::Change,
                other => other,
            }),
            |priority| provisioner.ensure(location, exists, priority).boxed(),
        );
        for lane in Lane::BOTH {
            let priority = priorities[lane as usize].filter(|_| located);
            admissions[lane as usize].set(priority, |priority| {
                gateway.admit(lane.operation(), priority).boxed()
            });
        }
        if let Some((id, operation)) = writes.outbox().begin_poll() {
            calls.push(poll(context, &location.namespace, id, operation).boxed());
        }
        let timers = [writes.outbox().next_timer(), writes.next_timer()];
        let [registering, deregistering] = &mut admissions;
        let event = tokio::select! {
            biased;
            () = wake.notified() => Event::Woken,
            Some(event) = calls.next() => event,
            () = sleep_until(timers.into_iter().flatten().min()) => Event::Woken,
            service = locating.end() => Event::Located(service),
            permit = deregistering.end() => Event::Admitted(Lane::Deregister, permit),
            permit = registering.end() => Event::Admitted(Lane::Register, permit),
        };
        match event {
            Event::Woken => writes.plan(),
            Event::Located(service) => {
                writes.outbox().located(service);
                writes.plan();
            }
            Event::Admitted(lane, permit) => {
                let next = writes.begin_write(lane);
                calls.extend(next.map(|(write, call)| send(context, permit, write, call).boxed()));
            }
            Event::Answered(write, answer) => writes.answered(&write, answer),
            Event::Polled(id, operation, progress) => {
                let polled = writes.outbox().polled(&id, &operation, progress);
                writes.polled(&id, polled);
            }
        }
    }
}

async fn send(context: &Context, permit: Permit, write: Write, call: WriteCall) -> Event {
    let gateway = &context.access.gateway;
    let answer = match &call {
        WriteCall::Register(call) => gateway.attempt(permit, call).await,
        WriteCall::Deregister(call) => gateway.attempt(permit, call).await,
    };
    let operation = answer.map(|accepted| accepted.operation_id);
    Event::Answered(Box::new(write), operation)
}

async fn poll(context: &Context, namespace: &str, id: Arc<str>, operation: String) -> Event {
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
