//! Removes things from Cloud Map, and confirms that they are gone.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use futures::stream;
use tokio::time::{Instant, sleep, sleep_until};

use super::plan::{ClusterInstance, Selection};
use crate::cloudmap::wire::{
    Call, DeleteNamespace, DeleteService, DeregisterInstance, GetNamespace, GetOperation,
    Namespace, OperationProgress, RegisterInstance, new_token,
};
use crate::cloudmap::{Access, Error, ErrorKind, Operation};
use crate::diagnose::output::{counted, progress};
use crate::diagnose::pages::discover_pages;
use crate::diagnose::survey::pace;
use crate::model::export::pending::{PendingWrites, State};
use crate::model::format::pages::{Group, Page};
use crate::model::format::{Instance, RawInstance};
use crate::model::{Location, Priority, printable};
use crate::telemetry::logs::describe;

const CONCURRENCY: usize = 16;
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Cloud Map may go on refusing a deletion for a while after the last content has gone.
const IN_USE_TIMEOUT: Duration = Duration::from_secs(20);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

pub(crate) struct Remover<'a> {
    access: &'a Access,
    /// How long it goes on without progress.
    timeout: Duration,
    last_progress: Cell<Instant>,
    deregistered: Cell<usize>,
    /// The last error that led to a retry, to explain a timeout.
    retried: RefCell<Option<Error>>,
}

impl<'a> Remover<'a> {
    pub(crate) fn new(access: &'a Access, timeout: Duration) -> Self {
        Self {
            access,
            timeout,
            last_progress: Cell::new(Instant::now()),
            deregistered: Cell::new(0),
            retried: RefCell::default(),
        }
    }

    pub(crate) fn note_progress(&self) {
        self.last_progress.set(Instant::now());
    }

    async fn stalled(&self) {
        while self.last_progress.get().elapsed() < self.timeout {
            sleep_until(self.last_progress.get() + self.timeout).await;
        }
    }

    /// Runs `remove` for each item and shows progress. Returns each item's outcome, in order.
    pub(crate) async fn each<T>(
        &self,
        what: &str,
        items: &[T],
        remove: impl AsyncFn(&T) -> Result<()>,
    ) -> Vec<Result<(), String>> {
        if items.is_empty() {
            return Vec::new();
        }
        let mut outcomes = vec![None; items.len()];
        let (done, remove) = (Cell::new(0), &remove);
        self.deregistered.set(0);
        // One service may hold most of the instances, so those are counted too.
        let show_progress = || {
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
            .buffer_unordered(CONCURRENCY * 4)
            .for_each(|(index, outcome)| {
                if outcome.is_ok() {
                    done.set(done.get() + 1);
                    self.note_progress();
                }
                outcomes[index] = Some(outcome.map_err(|error| describe(error.as_ref())));
                std::future::ready(())
            });
        let showing = async {
            loop {
                show_progress();
                sleep(PROGRESS_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            () = showing => {}
            () = self.stalled() => {}
            () = work => {}
        }
        show_progress();
        let or_stalled = |outcome: Option<_>| outcome.unwrap_or_else(|| Err(self.explain_stall()));
        outcomes.into_iter().map(or_stalled).collect()
    }

    fn explain_stall(&self) -> String {
        let timeout = humantime::format_duration(self.timeout);
        let retried = self.retried.borrow().clone().or_else(|| {
            let mut operations = Operation::ALL.iter().copied();
            operations.find_map(|operation| self.access.gateway.latest_failure(operation))
        });
        let cause = retried.map(|error| format!(" (last error: {error})"));
        let cause = cause.unwrap_or_default();
        format!("Cloud Map made no progress for {timeout}{cause}. Run this again")
    }

    fn note_retry(&self, error: Error) {
        self.retried.replace(Some(error));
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
    pub(crate) async fn instances(
        &self,
        location: &Location,
        planned: &[ClusterInstance],
        selection: &Selection<'_>,
    ) -> Result<()> {
        let read = async || {
            Ok(self
                .access
                .discover(location, Priority::Change)
                .await?
                .instances)
        };
        let is_planned = |raw: &RawInstance| {
            selection
                .select(raw)
                .is_some_and(|instance| planned.contains(&instance))
        };
        self.deregister(location, read, is_planned).await
    }

    /// Removes the pages with these ids.
    pub(crate) async fn pages(&self, location: &Location, ids: &[String]) -> Result<()> {
        let read = async || discover_pages(self.access, location, Some(ids.len())).await;
        self.deregister(location, read, |raw| ids.contains(&raw.id))
            .await
    }

    /// Writes one page, and waits until a read shows it, or something that was written since.
    pub(crate) async fn put_page(
        &self,
        location: &Location,
        page: RawInstance,
        group: Group,
        version: u64,
    ) -> Result<()> {
        let (service, owner) = (self.handle(location).await?, self.owner(location)?);
        let mut operation = None;
        loop {
            if self
                .has_succeeded(operation.clone(), &owner, Operation::RegisterInstance)
                .await?
                .is_none()
            {
                let request = RegisterInstance {
                    service: service.clone(),
                    id: page.id.clone(),
                    attributes: page.attributes.clone(),
                    token: new_token(),
                };
                operation = match self.call(request).await {
                    Ok(answer) => Some(answer.operation_id),
                    Err(error) if error.is_transient() && !error.is_outage() => {
                        self.note_retry(error);
                        None
                    }
                    Err(error) => return Err(error.into()),
                };
            }
            sleep(POLL_INTERVAL).await;
            let found = self
                .access
                .discover_group(location, group, Priority::Change)
                .await?;
            if found
                .instances
                .iter()
                .any(|raw| Page::read(raw).0.stamp >= version)
            {
                return Ok(());
            }
        }
    }

    fn owner(&self, location: &Location) -> Result<Option<String>> {
        let namespace = self.access.namespaces.lookup(&location.namespace)?;
        Ok(namespace.and_then(|namespace| namespace.owner.clone()))
    }

    async fn deregister(
        &self,
        location: &Location,
        read: impl AsyncFn() -> Result<Vec<RawInstance>, Error>,
        is_planned: impl Fn(&RawInstance) -> bool,
    ) -> Result<()> {
        let (service, owner) = (self.handle(location).await?, self.owner(location)?);
        let (mut pending, mut deregistered) = (PendingWrites::default(), BTreeMap::new());
        loop {
            let now = Instant::now().into_std();
            let mut left = read().await?;
            // One that has changed since its deregistration was written anew, by a controller that runs.
            left.retain(|raw| {
                is_planned(raw)
                    && deregistered
                        .get(&raw.id)
                        .is_none_or(|old| *old == raw.attributes)
            });
            if left.is_empty() {
                return Ok(());
            }
            let shown = left
                .iter()
                .map(|raw| Arc::new(Instance::new(&raw.id, &raw.attributes, None)));
            pending.clear(&shown.collect::<Vec<_>>(), now);
            self.check_overdue(&mut pending, &owner).await?;

            left.retain(|raw| pending.get(&raw.id).is_none());
            let deregister = async |raw: RawInstance| {
                let (service, id) = (service.clone(), raw.id.clone());
                (raw, self.call(DeregisterInstance { service, id }).await)
            };
            let mut answers = stream::iter(left)
                .map(deregister)
                .buffer_unordered(CONCURRENCY);
            while let Some((raw, answer)) = answers.next().await {
                let operation = match answer {
                    Ok(answer) => Some(answer.operation_id),
                    Err(error) if error.kind == ErrorKind::NotFound => None,
                    Err(error) if error.is_transient() && !error.is_outage() => {
                        self.note_retry(error);
                        continue;
                    }
                    Err(error) => return Err(error.into()),
                };
                let (id, now) = (raw.id.as_str().into(), Instant::now().into_std());
                pending.send(&id, None, String::new(), now, now);
                pending.answered(&id, State::Accepted(operation));
                if deregistered.insert(raw.id, raw.attributes).is_none() {
                    self.deregistered.update(|count| count + 1);
                    self.note_progress();
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Asks about the operations of overdue deregistrations, and drops those that must be sent again.
    async fn check_overdue(
        &self,
        pending: &mut PendingWrites,
        owner: &Option<String>,
    ) -> Result<()> {
        let began = Instant::now().into_std();
        while let Some((_, id, operation)) = pending.next_to_ask().filter(|(at, ..)| *at <= began) {
            let (id, operation) = (id.clone(), Some(operation.to_owned()));
            match self
                .has_succeeded(operation, owner, Operation::DeregisterInstance)
                .await?
            {
                None => pending.failed(&id),
                succeeded => pending.asked(&id, succeeded, Instant::now().into_std()),
            }
        }
        Ok(())
    }

    /// `false` while the operation runs, and `None` if it failed or cannot be read. A failure that
    /// another attempt would meet too is an error.
    async fn has_succeeded(
        &self,
        id: Option<String>,
        owner: &Option<String>,
        of: Operation,
    ) -> Result<Option<bool>> {
        let (Some(id), owner) = (id, owner.clone()) else {
            return Ok(None);
        };
        match self.call(GetOperation { id, owner }).await {
            Ok(OperationProgress::Running) => Ok(Some(false)),
            Ok(OperationProgress::Succeeded { .. }) => Ok(Some(true)),
            Ok(OperationProgress::Failed { code, message }) => {
                match Error::answered(of, &code, &message) {
                    error if error.is_transient() => {
                        self.note_retry(error);
                        Ok(None)
                    }
                    error => Err(error.into()),
                }
            }
            Err(error) => {
                self.note_retry(error);
                Ok(None)
            }
        }
    }

    pub(crate) async fn service(&self, location: &Location) -> Result<()> {
        let service = self.handle(location).await?;
        self.delete(DeleteService { service }, |()| None)
            .await
            .map(drop)
    }

    pub(crate) async fn namespace(&self, namespace: &Namespace) -> Result<()> {
        let handle = || namespace.handle().to_owned();
        let delete = || {
            self.delete(
                DeleteNamespace {
                    namespace: handle(),
                },
                |accepted| Some(accepted.operation_id),
            )
        };
        let mut operation = delete().await?;
        self.note_progress();
        loop {
            sleep(POLL_INTERVAL).await;
            let succeeded = self.has_succeeded(
                operation.clone(),
                &namespace.owner,
                Operation::DeleteNamespace,
            );
            if succeeded.await? == Some(false) {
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
                Ok(_) => operation = delete().await?,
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
                Err(error) if began.elapsed() >= IN_USE_TIMEOUT.min(self.timeout / 2) => {
                    bail!(
                        "Cloud Map says that it is in use ({}: {}), so it stays",
                        printable(&error.code),
                        printable(&error.detail)
                    )
                }
                Err(_) => sleep(POLL_INTERVAL * 2).await,
            }
        }
    }
}
