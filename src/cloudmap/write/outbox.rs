//! The writes to one Cloud Map service that were sent and are not yet seen, and how they have failed.

use std::sync::Arc;

use tokio::time::Instant;
use tracing::debug;

use super::retry::{Lane, RetryState};
use crate::cloudmap::client::wire::{DeregisterInstance, OperationProgress, RegisterInstance};
use crate::cloudmap::client::{Error, ErrorKind};
use crate::cloudmap::read::Context;
use crate::model::export::pending::{PendingWrites, State};
use crate::model::format::{Instance, Write};
use crate::model::{Location, Priority};

const CALLS_AT_ONCE: usize = 32;
/// With more writes pending than this, a service takes turns with the others' ordinary changes.
pub(super) const URGENT_WRITES: usize = 8;

pub(crate) enum WriteCall {
    Register(RegisterInstance),
    Deregister(DeregisterInstance),
}

pub(crate) struct Outbox<'a> {
    pub context: &'a Context,
    pub location: Location,
    /// The Cloud Map service's id or ARN.
    pub service: Option<Arc<str>>,
    pub pending: PendingWrites,
    pub retries: RetryState,
    polling: bool,
}

/// What `GetOperation` has said of a write.
pub(crate) enum Polled {
    Running,
    Failed(Error),
    /// It has succeeded, or nothing is known.
    Other,
}

impl<'a> Outbox<'a> {
    pub(crate) fn new(context: &'a Context, location: Location) -> Self {
        Self {
            context,
            location,
            service: None,
            pending: PendingWrites::default(),
            retries: RetryState::default(),
            polling: false,
        }
    }

    pub(crate) fn located(&mut self, service: Result<Arc<str>, Error>) {
        match service {
            Ok(service) => self.service = Some(service),
            Err(error) => self.retries.pause_all(error),
        }
    }

    /// When a pause ends, or a write becomes overdue.
    pub(crate) fn next_timer(&self) -> Option<Instant> {
        let overdue = self.pending.next_to_ask().filter(|_| !self.polling);
        let overdue = overdue.map(|(at, ..)| Instant::from_std(at));
        overdue.into_iter().chain(self.retries.next_expiry()).min()
    }

    /// Whether a write to the instance may be sent now.
    pub(crate) fn is_free(&self, id: &str) -> bool {
        let pending = self.pending.get(id);
        pending.is_none_or(|pending| pending.state != State::InFlight) && !self.retries.blocks(id)
    }

    /// The priority at which the lane's next write waits, if it may be sent beside `calls` others.
    pub(crate) fn admit(&self, lane: Lane, next: Priority, calls: usize) -> Option<Priority> {
        // After failures one call goes ahead as a probe, behind other services' work.
        let probing = self.retries.is_probing(lane);
        let at_once = if probing {
            1 + usize::from(self.polling)
        } else {
            CALLS_AT_ONCE
        };
        (calls < at_once && !self.retries.is_paused(lane)).then(|| match self.pending.len() {
            _ if next == Priority::Pages => next,
            _ if probing => Priority::Background,
            0..=URGENT_WRITES => next,
            _ => next.max(Priority::Change),
        })
    }

    /// Counts the write as sent. `replaced` is the instance that it overwrites.
    pub(crate) fn send(
        &mut self,
        write: &Write,
        (token, stamp): (String, u64),
        replaced: Option<&Instance>,
        changed: Instant,
    ) -> Option<WriteCall> {
        let (service, id) = (self.service.as_deref()?.to_owned(), write.id.to_string());
        let (call, instance) = match &write.content {
            None => (
                WriteCall::Deregister(DeregisterInstance { service, id }),
                None,
            ),
            Some(content) => {
                let identity = &self.context.settings.identity;
                let attributes = content.encode(identity, stamp, replaced);
                let instance = Arc::new(Instance::new(&id, &attributes, Some(content.clone())));
                let token = token.clone();
                let call = RegisterInstance {
                    service,
                    id,
                    attributes,
                    token,
                };
                (WriteCall::Register(call), Some(instance))
            }
        };
        let now = Instant::now().into_std();
        self.pending
            .send(&write.id, instance, token, changed.into_std(), now);
        Some(call)
    }

    /// Returns whether this ends a shortage of quota.
    pub(crate) fn accepted(&mut self, write: &Write, operation: String) -> bool {
        self.pending
            .answered(&write.id, State::Accepted(Some(operation)));
        self.retries.accepted(write)
    }

    pub(crate) fn refused(&mut self, write: &Write, error: Error) {
        debug!(instance = ?write.id, "{error}");
        // "No such instance" may also mean that a registration has not spread yet.
        if error.uncertain || error.code == "InstanceNotFound" {
            self.pending.answered(&write.id, State::Uncertain);
        } else {
            self.pending.failed(&write.id);
        }
        self.record_error(Lane::of(write), Some(write), error);
    }

    fn record_error(&mut self, lane: Lane, write: Option<&Write>, error: Error) {
        if error.kind == ErrorKind::NotFound && error.code != "InstanceNotFound" {
            self.service = None;
            self.context.access.services.evict(&self.location);
        }
        self.retries.record_error(lane, write, error);
    }

    /// The instance and the operation of an overdue write. One is polled at a time.
    pub(crate) fn begin_poll(&mut self) -> Option<(Arc<str>, String)> {
        let (at, id, operation) = self.pending.next_to_ask()?;
        if self.polling || Instant::from_std(at) > Instant::now() {
            return None;
        }
        self.polling = true;
        Some((id.clone(), operation.to_owned()))
    }

    pub(crate) fn polled(
        &mut self,
        id: &Arc<str>,
        operation: &str,
        progress: Result<OperationProgress, Error>,
    ) -> Polled {
        self.polling = false;
        if !self.pending.is_operation(id, operation) {
            return Polled::Other;
        }
        self.retries.record_poll(progress.as_ref().err());
        let (succeeded, polled) = match progress {
            Ok(OperationProgress::Failed { code, message }) => {
                let lane = match self.pending.get(id) {
                    Some(pending) if pending.instance.is_none() => Lane::Deregister,
                    _ => Lane::Register,
                };
                self.pending.failed(id);
                let error = Error::answered(lane.operation(), &code, &message);
                self.record_error(lane, None, error.clone());
                return Polled::Failed(error);
            }
            Ok(OperationProgress::Succeeded { .. }) => (Some(true), Polled::Other),
            Ok(OperationProgress::Running) => (Some(false), Polled::Running),
            Err(_) => (None, Polled::Other),
        };
        self.pending.asked(id, succeeded, Instant::now().into_std());
        polled
    }
}
