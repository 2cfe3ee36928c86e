//! Removes things from Cloud Map, and confirms that they are gone.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::report::{Item, Kind, PruneReport};
use crate::cloudmap::wire::{
    Call, DeleteNamespace, DeleteService, DeregisterInstance, GetNamespace, GetOperation,
    OperationProgress, RegisterInstance, new_token,
};
use crate::cloudmap::{Access, Error, ErrorKind, Operation};
use crate::diagnose::output::{counted, progress};
use crate::diagnose::read::{POLL_INTERVAL, discover_pages, pace};
use crate::model::export::pending::OVERDUE;
use crate::model::format::RawInstance;
use crate::model::format::attributes::Attributes;
use crate::model::{Location, MAX_LAG, Priority, printable};

const CONCURRENCY: usize = 16;

/// Of one instance.
pub(super) enum Change {
    Remove,
    Replace(Attributes),
}

/// A change that no read has shown yet.
#[derive(Clone)]
struct Sent {
    /// What the instance had before.
    old: Attributes,
    /// When to ask about its operation or, without one, to send it again.
    due: Instant,
    operation: Option<(String, Operation)>,
}

pub(super) struct Remover<'a> {
    access: &'a Access,
    /// How long it goes on without progress.
    timeout: Duration,
    /// The changes that Cloud Map has accepted. One service may hold most of the instances.
    accepted: Cell<usize>,
    /// The last error that led to a retry, to explain a timeout.
    retried: RefCell<Option<Error>>,
}

impl<'a> Remover<'a> {
    pub(super) fn new(access: &'a Access, timeout: Duration) -> Self {
        Self {
            access,
            timeout,
            accepted: Cell::new(0),
            retried: RefCell::default(),
        }
    }

    /// Removes the report's items of one kind, and of their instances those that are still planned.
    pub(super) async fn remove(
        &self,
        report: &mut PruneReport,
        kind: Kind,
        is_planned: impl Fn(&Item, &RawInstance) -> bool,
    ) {
        let remove = async |item: &Item| match kind {
            Kind::Service => self.service(&item.location).await,
            Kind::Namespace => self.namespace(&item.location.namespace).await,
            _ => (self.apply(item, |raw| is_planned(item, raw).then_some(Change::Remove))).await,
        };
        let what = format!("Removing {}s", kind.noun());
        let outcomes = self.each(&what, report.of(kind).collect(), remove).await;
        report.record_outcomes(kind, outcomes);
    }

    /// Runs `act` for each item while there is progress, and shows that. Returns each outcome, in order.
    pub(super) async fn each(
        &self,
        what: &str,
        items: Vec<&Item>,
        act: impl AsyncFn(&Item) -> Result<()>,
    ) -> Vec<Result<()>> {
        let (mut outcomes, done, all) = (BTreeMap::new(), Cell::new(0), items.len());
        self.accepted.set(0);
        let state = || (done.get(), self.accepted.get());
        let show = |(done, accepted)| {
            let sent = counted(accepted, "write");
            progress(&format!("{what}: {done} of {all} done, {sent} sent"));
        };
        let work = stream::iter(items.into_iter().enumerate())
            .map(async |(index, item)| (index, act(item).await))
            .buffer_unordered(CONCURRENCY * 4)
            .for_each(|(index, outcome)| {
                done.update(|done| done + usize::from(outcome.is_ok()));
                outcomes.insert(index, outcome);
                std::future::ready(())
            });
        let until_stalled = async {
            let (mut shown, mut since) = (state(), Instant::now());
            while since.elapsed() < self.timeout {
                sleep(POLL_INTERVAL).await;
                if state() != shown {
                    (shown, since) = (state(), Instant::now());
                    show(shown);
                }
            }
        };
        tokio::select! {
            () = until_stalled => {}
            () = work => {}
        }
        if all > 0 {
            show(state());
        }
        let outcome = |index| outcomes.remove(&index).unwrap_or_else(|| Err(self.stall()));
        (0..all).map(outcome).collect()
    }

    fn stall(&self) -> anyhow::Error {
        let timeout = humantime::format_duration(self.timeout);
        let retried = self.retried.borrow().clone().or_else(|| {
            let mut operations = Operation::ALL.iter().copied();
            operations.find_map(|operation| self.access.gateway.latest_failure(operation))
        });
        let cause = retried.map(|error| format!(" (last error: {error})"));
        let cause = cause.unwrap_or_default();
        anyhow!("Cloud Map made no progress for {timeout}{cause}. Run this again")
    }

    async fn call<C: Call>(&self, request: C) -> Result<C::Output, Error> {
        self.access.gateway.call(Priority::Change, &request).await
    }

    /// The service's handle, and the owner of its namespace.
    async fn find(&self, location: &Location) -> Result<(String, Option<String>)> {
        let services = &self.access.services;
        let namespace = self.access.namespaces.lookup(&location.namespace)?;
        if let (None, Some(namespace)) = (services.get(location), &namespace) {
            services.list_namespace(namespace, &pace(&|_| ())).await?;
        }
        let service = services.get(location);
        let service = service.context("Cloud Map does not list the service yet. Run this again")?;
        let owner = namespace.and_then(|namespace| namespace.owner.clone());
        Ok((service.handle.to_string(), owner))
    }

    /// Reads the item's service and changes its instances, until a read shows none that needs it.
    pub(super) async fn apply(
        &self,
        item: &Item,
        change: impl Fn(&RawInstance) -> Option<Change>,
    ) -> Result<()> {
        let (service, owner) = &self.find(&item.location).await?;
        let pages = usize::from(item.kind == Kind::Pages) * item.instances.len();
        let mut sent: BTreeMap<String, Sent> = BTreeMap::new();
        loop {
            let mut left = discover_pages(self.access, &item.location, Some(pages)).await?;
            // One that differs from what it was has been changed, or written anew by a controller that runs.
            left.retain(|raw| {
                sent.get(&raw.id)
                    .is_none_or(|one| one.old == raw.attributes)
            });
            let left = Vec::from_iter(left.iter().filter_map(|raw| Some((raw, change(raw)?))));
            if left.is_empty() {
                return Ok(());
            }
            let advance = async |(raw, change): (&RawInstance, Change)| {
                let earlier = sent.get(&raw.id);
                let next = match self.follow(earlier, owner).await? {
                    None => self.send(service, raw, change).await?,
                    underway => underway,
                };
                let is_first = earlier.is_none() && next.is_some();
                self.accepted.update(|count| count + usize::from(is_first));
                anyhow::Ok(next.map(|next| (raw.id.clone(), next)))
            };
            let answers = stream::iter(left).map(advance);
            let answers: Vec<_> = answers.buffer_unordered(CONCURRENCY).try_collect().await?;
            sent.extend(answers.into_iter().flatten());
            sleep(POLL_INTERVAL).await;
        }
    }

    /// `None` if the change must be sent.
    async fn follow(&self, sent: Option<&Sent>, owner: &Option<String>) -> Result<Option<Sent>> {
        let Some(mut sent) = sent.cloned().filter(|sent| sent.due <= Instant::now()) else {
            return Ok(sent.cloned());
        };
        match self.has_succeeded(sent.operation.clone(), owner).await? {
            None => return Ok(None),
            Some(true) => (sent.due, sent.operation) = (Instant::now() + MAX_LAG, None),
            Some(false) => sent.due = Instant::now() + OVERDUE,
        }
        Ok(Some(sent))
    }

    /// `None` after a failure that may pass.
    async fn send(&self, service: &str, raw: &RawInstance, change: Change) -> Result<Option<Sent>> {
        let (service, id) = (service.to_owned(), raw.id.clone());
        let (answer, of) = match change {
            Change::Remove => {
                let request = DeregisterInstance { service, id };
                (self.call(request).await, Operation::DeregisterInstance)
            }
            Change::Replace(attributes) => {
                let token = new_token();
                let request = RegisterInstance {
                    service,
                    id,
                    attributes,
                    token,
                };
                (self.call(request).await, Operation::RegisterInstance)
            }
        };
        let operation = match answer {
            Ok(answer) => Some((answer.operation_id, of)),
            Err(error) if error.kind == ErrorKind::NotFound => None,
            Err(error) if error.is_outage() => return Err(error.into()),
            Err(error) => return self.retry(error),
        };
        let (old, due) = (raw.attributes.clone(), Instant::now() + OVERDUE);
        Ok(Some(Sent {
            old,
            due,
            operation,
        }))
    }

    /// A failure that another attempt would meet too is an error.
    fn retry<T>(&self, error: Error) -> Result<Option<T>> {
        if !error.is_transient() {
            return Err(error.into());
        }
        self.retried.replace(Some(error));
        Ok(None)
    }

    /// `false` while the operation runs, and `None` if it failed or cannot be read.
    async fn has_succeeded(
        &self,
        operation: Option<(String, Operation)>,
        owner: &Option<String>,
    ) -> Result<Option<bool>> {
        let (Some((id, of)), owner) = (operation, owner.clone()) else {
            return Ok(None);
        };
        match self.call(GetOperation { id, owner }).await {
            Ok(OperationProgress::Running) => Ok(Some(false)),
            Ok(OperationProgress::Succeeded { .. }) => Ok(Some(true)),
            Ok(OperationProgress::Failed { code, message }) => {
                self.retry(Error::answered(of, &code, &message))
            }
            Err(error) => self.retry(error).or(Ok(None)),
        }
    }

    async fn service(&self, location: &Location) -> Result<()> {
        let (service, _) = self.find(location).await?;
        let deleted = self.delete(DeleteService { service }, |()| None);
        deleted.await.map(drop)
    }

    async fn namespace(&self, name: &str) -> Result<()> {
        let Some(found) = self.access.namespaces.lookup(name)? else {
            return Ok(());
        };
        self.accepted.update(|count| count + 1);
        loop {
            let namespace = found.handle().to_owned();
            let request = DeleteNamespace { namespace };
            let id = self.delete(request, |sent| Some(sent.operation_id)).await?;
            let operation = id.map(|id| (id, Operation::DeleteNamespace));
            sleep(POLL_INTERVAL).await;
            while self.has_succeeded(operation.clone(), &found.owner).await? == Some(false) {
                sleep(POLL_INTERVAL).await;
            }
            let namespace = found.handle().to_owned();
            match self.call(GetNamespace { namespace }).await {
                Err(error) if error.kind == ErrorKind::NotFound => return Ok(()),
                answer => answer?,
            };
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
                // It may go on refusing for a while after the last content has gone.
                Err(error) if began.elapsed() >= self.timeout / 2 => {
                    let (code, detail) = (printable(&error.code), printable(&error.detail));
                    bail!("Cloud Map says that it is in use ({code}: {detail}), so it stays")
                }
                Err(_) => sleep(POLL_INTERVAL * 2).await,
            }
        }
    }
}
