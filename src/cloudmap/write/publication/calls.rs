//! A publication's calls to Cloud Map, and what their answers do to its ledger.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Either};
use tokio::time::Instant;
use tracing::debug;

use super::{Event, Publication, WRITES, lane_of, setbacks};
use crate::cloudmap::client::Permit;
use crate::cloudmap::client::wire::{
    DeregisterInstance, GetOperation, OperationProgress, RegisterInstance, new_token,
};
use crate::cloudmap::{Error, ErrorKind, Operation};
use crate::model::Priority;
use crate::model::export::pending::State;
use crate::model::format::attributes;
use crate::model::format::instances::diff::Write;
use crate::model::format::snapshot::Instance;

impl Publication {
    pub(super) fn send(
        &mut self,
        lane: usize,
        permit: Permit,
    ) -> Option<BoxFuture<'static, Event>> {
        let service = self.service.as_deref()?.to_owned();
        let write = self
            .next_in(lane)
            .and_then(|index| self.unsent[lane].remove(index))?;
        let (id, now) = (write.id.to_string(), Instant::now());
        let changed = self
            .publisher
            .orders
            .lock()
            .get(&self.key)
            .and_then(|order| order.changed)
            .unwrap_or(now);
        let mut token = new_token();
        let (request, instance) = match &write.record {
            None => (Either::Left(DeregisterInstance { service, id }), None),
            Some(record) => {
                let pending = self.ledger.get(&id);
                let previous = pending.and_then(|pending| pending.instance.as_ref());
                let mut stamp = self
                    .publisher
                    .next_stamp(&self.shown)
                    .max(previous.map_or(0, |p| p.stamp.saturating_add(1)));
                // A write whose answer was lost is repeated as it was, so that it counts once.
                if let Some((pending, previous)) = pending.zip(previous)
                    && pending.state == State::Uncertain
                    && previous.record == write.record
                {
                    (token, stamp) = (pending.token.clone(), previous.stamp);
                }
                let mut attributes =
                    attributes::encode(&self.publisher.settings.identity, record, stamp);
                if self.setbacks.needs_padding() {
                    attributes::pad_for_dns(&mut attributes);
                }
                if let Some(shown) = self.shown.iter().find(|shown| shown.id == write.id) {
                    attributes::keep_foreign(&mut attributes, &shown.foreign);
                }
                let instance = Arc::new(Instance::new(&id, &attributes, write.record.clone()));
                (
                    Either::Right(RegisterInstance {
                        service,
                        id,
                        attributes,
                        token: token.clone(),
                    }),
                    Some(instance),
                )
            }
        };
        self.ledger.send(
            &write.id,
            instance,
            token,
            changed.into_std(),
            now.into_std(),
        );
        let gateway = self.publisher.access.gateway.clone();
        let call = async move {
            let answer = match &request {
                Either::Left(call) => gateway.attempt(permit, call).await,
                Either::Right(call) => gateway.attempt(permit, call).await,
            };
            Event::Answered(
                Box::new(write),
                answer.map(|accepted| accepted.operation_id),
            )
        };
        Some(call.boxed())
    }

    /// Returns whether the plan has changed.
    pub(super) fn answered(
        &mut self,
        write: &Write,
        answer: Result<Option<String>, Error>,
    ) -> bool {
        let error = match answer {
            Ok(operation) => {
                self.ledger.answered(&write.id, State::Accepted(operation));
                let had_no_room = self.setbacks.accepted(lane_of(write), write);
                if had_no_room {
                    self.publisher
                        .full_until
                        .lock()
                        .remove(&self.location.namespace);
                }
                self.announce();
                self.watch();
                return had_no_room;
            }
            Err(error) => error,
        };
        debug!(service = %self.key, instance = ?write.id, "{error}");
        // "No such instance" may also mean that a registration has not spread yet.
        if error.uncertain || error.code == "InstanceNotFound" {
            self.ledger.answered(&write.id, State::Uncertain);
        } else {
            self.ledger.failed(&write.id);
        }
        self.suffer(lane_of(write), Some(write), error);
        true
    }

    fn suffer(&mut self, lane: usize, write: Option<&Write>, error: Error) {
        if error.kind == ErrorKind::NotFound && error.code != "InstanceNotFound" {
            self.service = None;
            self.publisher.access.services.evict(&self.location);
            self.publisher
                .directory
                .read_at(&self.key, Priority::Change, Instant::now());
        }
        if error.kind == ErrorKind::Quota {
            let until = Instant::now() + setbacks::BETWEEN_QUOTA_PROBES;
            self.publisher
                .full_until
                .lock()
                .insert(self.location.namespace.clone(), until);
        }
        self.setbacks.record(lane, write, error);
    }

    /// Asks about one overdue write at a time.
    pub(super) fn ask(&mut self) -> Option<BoxFuture<'static, Event>> {
        let (at, id, operation) = self.ledger.next_to_ask()?;
        if self.asking || Instant::from_std(at) > Instant::now() {
            return None;
        }
        self.asking = true;
        let (access, id, operation) = (
            self.publisher.access.clone(),
            id.clone(),
            operation.to_owned(),
        );
        let owner = access
            .namespaces
            .lookup(&self.location.namespace)
            .ok()
            .flatten()
            .and_then(|found| found.owner.clone());
        let call = async move {
            let permit = access
                .gateway
                .admit(Operation::GetOperation, Priority::First)
                .await;
            let answer = access
                .gateway
                .attempt(
                    permit,
                    &GetOperation {
                        id: operation.clone(),
                        owner,
                    },
                )
                .await;
            Event::Asked {
                id,
                operation,
                progress: answer,
            }
        };
        Some(call.boxed())
    }

    /// Returns whether the plan has changed.
    pub(super) fn asked(
        &mut self,
        id: &Arc<str>,
        operation: &str,
        progress: Result<OperationProgress, Error>,
    ) -> bool {
        self.asking = false;
        if !self.ledger.is_operation(id, operation) {
            return false;
        }
        let succeeded = match progress {
            Ok(OperationProgress::Failed { code, message }) => {
                let lane = usize::from(
                    self.ledger
                        .get(id)
                        .is_some_and(|pending| pending.instance.is_none()),
                );
                self.ledger.failed(id);
                self.suffer(lane, None, Error::answered(WRITES[lane], &code, &message));
                return true;
            }
            Ok(OperationProgress::Succeeded { .. }) => Some(true),
            Ok(OperationProgress::Running) => Some(false),
            Err(_) => None,
        };
        self.ledger.asked(id, succeeded, Instant::now().into_std());
        false
    }
}
