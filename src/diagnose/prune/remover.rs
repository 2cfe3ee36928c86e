//! Removes things from Cloud Map, and sees that they are gone.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use futures::stream;
use tokio::time::{Instant, sleep, sleep_until};

use super::plan::{Held, Order};
use crate::cloudmap::client::wire::{
    Call, DeleteNamespace, DeleteService, DeregisterInstance, GetNamespace, GetOperation,
    Namespace, OperationProgress,
};
use crate::cloudmap::{Access, Error, ErrorKind, Operation};
use crate::diagnose::output::{counted, progress};
use crate::diagnose::survey::pace;
use crate::model::format::attributes::Attributes;
use crate::model::{Location, Priority, printable};

const AT_ONCE: usize = 16;
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// A deregistration that has not shown by then is asked after.
const OVERDUE: Duration = Duration::from_secs(5);
/// Cloud Map may go on refusing a deletion for a while after the last content has gone.
const IN_USE_FOR: Duration = Duration::from_secs(20);
const PROGRESS_EVERY: Duration = Duration::from_secs(3);

pub struct Remover<'a> {
    access: &'a Access,
    patience: Duration,
    last_progress: Cell<Instant>,
    deregistered: Cell<usize>,
}

struct Sent {
    at: Instant,
    operation: Option<String>,
    attributes: Attributes,
}

impl<'a> Remover<'a> {
    pub fn new(access: &'a Access, patience: Duration) -> Self {
        Self {
            access,
            patience,
            last_progress: Cell::new(Instant::now()),
            deregistered: Cell::new(0),
        }
    }

    fn advance(&self) {
        self.last_progress.set(Instant::now());
    }

    async fn stalled(&self) {
        while self.last_progress.get().elapsed() < self.patience {
            sleep_until(self.last_progress.get() + self.patience).await;
        }
    }

    /// Runs `remove` for each item and shows progress. Returns each item's outcome, in order.
    pub async fn each<T>(
        &self,
        what: &str,
        items: &[T],
        remove: impl AsyncFn(&T) -> Result<()>,
    ) -> Vec<Result<(), String>> {
        let patience = humantime::format_duration(self.patience);
        let unanswered = format!("Cloud Map made no progress for {patience}. Run this again");
        let mut outcomes = vec![Err(unanswered); items.len()];
        if items.is_empty() {
            return outcomes;
        }
        let (done, remove) = (Cell::new(0), &remove);
        self.deregistered.set(0);
        // One service may hold most of the instances, so those are counted too.
        let tell = || {
            let sent = Some(self.deregistered.get()).filter(|count| *count > 0);
            let sent = sent.map(|count| format!(", {} sent", counted(count, "deregistration")));
            let (done, all) = (done.get(), items.len());
            progress(&format!(
                "{what}: {done} of {all} done{}",
                sent.unwrap_or_default()
            ));
        };
        let work = stream::iter(items.iter().enumerate())
            .map(|(index, item)| async move { (index, remove(item).await) })
            .buffer_unordered(AT_ONCE * 4)
            .for_each(|(index, outcome)| {
                if outcome.is_ok() {
                    done.set(done.get() + 1);
                    self.advance();
                }
                outcomes[index] = outcome.map_err(|error| error.to_string());
                std::future::ready(())
            });
        let telling = async {
            loop {
                tell();
                sleep(PROGRESS_EVERY).await;
            }
        };
        tokio::select! {
            biased;
            () = telling => {}
            () = self.stalled() => {}
            () = work => {}
        }
        tell();
        outcomes
    }

    async fn call<C: Call>(&self, request: C) -> Result<C::Output, Error> {
        self.access.gateway.call(Priority::Change, &request).await
    }

    async fn handle(&self, location: &Location) -> Result<String> {
        let Access {
            services,
            namespaces,
            ..
        } = self.access;
        if services.get(location).is_none()
            && let Some(namespace) = namespaces.lookup(&location.namespace)?
        {
            services.list_namespace(&namespace, &pace(&|_| ())).await?;
        }
        let service = services.get(location);
        let service = service.context("Cloud Map does not list the service yet. Run this again")?;
        Ok(service.handle.to_string())
    }

    /// Each instance is read again first: the AWS controller may have taken its id since the plan.
    pub async fn instances(
        &self,
        location: &Location,
        planned: &[Held],
        order: &Order<'_>,
    ) -> Result<()> {
        let service = self.handle(location).await?;
        let namespace = self.access.namespaces.lookup(&location.namespace)?;
        let owner = namespace.and_then(|namespace| namespace.owner.clone());
        let (mut sent, mut accepted) = (BTreeMap::<String, Sent>::new(), BTreeSet::new());
        loop {
            let mut left = self
                .access
                .discover(location, Priority::Change)
                .await?
                .instances;
            // One that has changed since its deregistration was written anew, by a controller that runs.
            left.retain(|raw| {
                order.held(raw).is_some_and(|held| planned.contains(&held))
                    && sent
                        .get(&raw.id)
                        .is_none_or(|sent| sent.attributes == raw.attributes)
            });
            if left.is_empty() {
                return Ok(());
            }
            let mut due = Vec::new();
            for raw in left {
                match sent.get_mut(&raw.id) {
                    Some(earlier) if earlier.at.elapsed() < OVERDUE => {}
                    Some(earlier) => {
                        earlier.at = Instant::now();
                        if !self
                            .is_underway(
                                earlier.operation.clone(),
                                &owner,
                                Operation::DeregisterInstance,
                            )
                            .await?
                        {
                            due.push(raw);
                        }
                    }
                    None => due.push(raw),
                }
            }
            let service = &service;
            let mut answers = stream::iter(due)
                .map(|raw| async move {
                    let (service, id) = (service.clone(), raw.id.clone());
                    (raw, self.call(DeregisterInstance { service, id }).await)
                })
                .buffer_unordered(AT_ONCE);
            while let Some((raw, answer)) = answers.next().await {
                let operation = match answer {
                    Ok(answer) => answer.operation_id,
                    Err(error) if error.kind == ErrorKind::NotFound => None,
                    Err(error) if error.is_transient() && !error.is_outage() => continue,
                    Err(error) => return Err(error.into()),
                };
                if accepted.insert(raw.id.clone()) {
                    self.deregistered.update(|count| count + 1);
                    self.advance();
                }
                let (at, attributes) = (Instant::now(), raw.attributes);
                sent.insert(
                    raw.id,
                    Sent {
                        at,
                        operation,
                        attributes,
                    },
                );
            }
            sleep(LOOK_AGAIN).await;
        }
    }

    /// Fails if the operation has failed in a way that another attempt would too.
    async fn is_underway(
        &self,
        id: Option<String>,
        owner: &Option<String>,
        of: Operation,
    ) -> Result<bool> {
        let Some(id) = id else {
            return Ok(false);
        };
        let answer = self
            .call(GetOperation {
                id,
                owner: owner.clone(),
            })
            .await;
        match answer {
            Ok(OperationProgress::Running) => Ok(true),
            Ok(OperationProgress::Failed { code, message }) => {
                let error = Error::answered(of, &code, &message);
                if error.is_transient() {
                    Ok(false)
                } else {
                    Err(error.into())
                }
            }
            Ok(OperationProgress::Succeeded { .. }) | Err(_) => Ok(false),
        }
    }

    pub async fn service(&self, location: &Location) -> Result<()> {
        let service = self.handle(location).await?;
        self.delete(DeleteService { service }, |()| None)
            .await
            .map(drop)
    }

    pub async fn namespace(&self, namespace: &Namespace) -> Result<()> {
        let handle = || namespace.handle().to_owned();
        let mut operation = self
            .delete(
                DeleteNamespace {
                    namespace: handle(),
                },
                |accepted| accepted.operation_id,
            )
            .await?;
        self.advance();
        loop {
            sleep(LOOK_AGAIN).await;
            if self
                .is_underway(
                    operation.clone(),
                    &namespace.owner,
                    Operation::DeleteNamespace,
                )
                .await?
            {
                continue;
            }
            match self
                .call(GetNamespace {
                    namespace: handle(),
                })
                .await
            {
                Err(error) if error.kind == ErrorKind::NotFound => return Ok(()),
                Err(error) => return Err(error.into()),
                Ok(_) => {
                    operation = self
                        .delete(
                            DeleteNamespace {
                                namespace: handle(),
                            },
                            |accepted| accepted.operation_id,
                        )
                        .await?
                }
            }
        }
    }

    /// Returns the operation, if there is one. Cloud Map itself refuses to delete what is not empty.
    async fn delete<C: Call + Clone>(
        &self,
        request: C,
        operation: fn(C::Output) -> Option<String>,
    ) -> Result<Option<String>> {
        let began = Instant::now();
        loop {
            match self.call(request.clone()).await {
                Ok(answer) => return Ok(operation(answer)),
                Err(error) if error.kind == ErrorKind::NotFound => return Ok(None),
                Err(error) if error.code == "DuplicateRequest" => return Ok(error.reference),
                Err(error) if error.kind != ErrorKind::Conflict => return Err(error.into()),
                Err(error) if began.elapsed() >= IN_USE_FOR.min(self.patience / 2) => {
                    bail!(
                        "Cloud Map says that it is in use ({}), so it stays",
                        printable(&error.code)
                    )
                }
                Err(_) => sleep(LOOK_AGAIN * 2).await,
            }
        }
    }
}
