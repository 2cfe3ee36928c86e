//! Creates namespaces. That is slow and tightly limited, and clusters that start together want the
//! same ones: so each takes them in a random order, and chooses only once it has its token.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tracing::{info, instrument};

use super::namespaces::Namespaces;
use crate::cloudmap::client::wire::{
    CreateHttpNamespace, GetNamespace, GetOperation, Namespace, OperationProgress, new_token,
};
use crate::cloudmap::client::{Error, ErrorKind, Gateway, Operation, Permit};
use crate::cloudmap::settings::Settings;
use crate::model::{NAMESPACE_DESCRIPTION, Priority};
use crate::tasks::{Backoff, jitter, sleep_until};

const CREATE: Operation = Operation::CreateHttpNamespace;
/// A creation needs a listing this recent: it would succeed beside a namespace of the same name that
/// has another type or account.
const MAX_LISTING_AGE: Duration = Duration::from_secs(3);
const OPERATION_POLL: Backoff = Backoff::from_millis(700, 1000);
const OPERATION_TIMEOUT: Duration = Duration::from_secs(180);
const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(20);
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(4);

pub(crate) struct NamespaceCreator {
    gateway: Arc<Gateway>,
    namespaces: Arc<Namespaces>,
    settings: Arc<Settings>,
    /// The feed's namespace, which goes first.
    first: Arc<str>,
    wants: Mutex<BTreeMap<Arc<str>, Wanted>>,
    changes: Notify,
}

struct Wanted {
    /// Each waiter holds a clone.
    waiters: Arc<()>,
    since: Instant,
    creating: bool,
    /// Until that time, every caller gets this error.
    failure: Option<(Instant, Error)>,
}

impl NamespaceCreator {
    pub(crate) fn new(
        gateway: Arc<Gateway>,
        namespaces: Arc<Namespaces>,
        settings: Arc<Settings>,
        first: Arc<str>,
    ) -> Self {
        Self {
            gateway,
            namespaces,
            settings,
            first,
            wants: Mutex::default(),
            changes: Notify::new(),
        }
    }

    /// Returns the namespace, once it exists.
    pub(crate) async fn ensure(&self, name: &Arc<str>) -> Result<Arc<Namespace>, Error> {
        if let Some(namespace) = self.namespaces.lookup(name)? {
            return Ok(namespace);
        }
        let _waiting = {
            let mut wants = self.wants.lock();
            let want = wants.entry(name.clone()).or_insert_with(|| Wanted {
                waiters: Arc::default(),
                since: Instant::now(),
                creating: false,
                failure: None,
            });
            want.waiters.clone()
        };
        self.changes.notify_waiters();
        loop {
            if let Some(namespace) = self.namespaces.lookup(name)? {
                return Ok(namespace);
            }
            if let Some(want) = self.wants.lock().get(name)
                && let Some((_, error)) = &want.failure
            {
                return Err(error.clone());
            }
            tokio::select! {
                biased;
                () = self.namespaces.changed() => {}
                () = self.changes.notified() => {}
            }
        }
    }

    #[instrument(name = "create_namespaces", skip_all)]
    pub(crate) async fn run(&self) {
        let mut creations = FuturesUnordered::new();
        loop {
            let mut next = std::pin::pin!(self.next());
            let (name, permit) = loop {
                tokio::select! {
                    biased;
                    Some(()) = creations.next() => {}
                    chosen = &mut next => break chosen,
                }
            };
            creations.push(self.create(name, permit));
        }
    }

    /// Clears failures that are due for a retry, and forgets names that nobody waits for.
    fn expire(&self) {
        let (now, mut wants) = (Instant::now(), self.wants.lock());
        wants.retain(|_, want| {
            if want.failure.take_if(|(until, _)| *until <= now).is_some() {
                want.since = now;
            }
            Arc::strong_count(&want.waiters) > 1 || want.creating || want.failure.is_some()
        });
    }

    /// The names to create, each with the time since when it has been wanted.
    fn missing(&self) -> Vec<(Arc<str>, Instant)> {
        let wants = self.wants.lock();
        let open = wants
            .iter()
            .filter(|(_, want)| !want.creating && want.failure.is_none());
        let missing = open.filter(|(name, _)| self.namespaces.lookup(name) == Ok(None));
        missing
            .map(|(name, want)| (name.clone(), want.since))
            .collect()
    }

    /// Waits for a name to create, and for the token to do it with.
    async fn next(&self) -> (Arc<str>, Permit) {
        loop {
            self.expire();
            let Some(oldest) = self.missing().into_iter().map(|(_, since)| since).min() else {
                let retry = self
                    .wants
                    .lock()
                    .values()
                    .filter_map(|want| Some(want.failure.as_ref()?.0))
                    .min();
                tokio::select! {
                    biased;
                    () = self.changes.notified() => {}
                    () = sleep_until(retry) => {}
                }
                continue;
            };
            let recently = oldest.checked_sub(MAX_LISTING_AGE).unwrap_or(oldest);
            if let Err(error) = self.namespaces.listed_since(recently).await {
                self.fail_all(|_| error.clone());
                continue;
            }
            if !self.settings.create_namespaces {
                self.fail_all(creation_disabled);
                continue;
            }
            let permit = self.gateway.admit(CREATE, Priority::First).await;
            let listed = self.namespaces.listed();
            self.expire();
            let mut names = self.missing();
            names.retain(|(_, since)| {
                listed.is_some_and(|listed| listed + MAX_LISTING_AGE >= *since)
            });
            fastrand::shuffle(&mut names);
            if names.len() > 1
                && listed.is_some_and(|listed| listed.elapsed() > MAX_LISTING_AGE / 2)
            {
                self.namespaces.refresh();
            }
            if let Some((name, _)) = names
                .into_iter()
                .max_by_key(|(name, _)| *name == self.first)
            {
                self.update(&name, |want| want.creating = true);
                return (name, permit);
            }
        }
    }

    fn update(&self, name: &str, change: impl FnOnce(&mut Wanted)) {
        if let Some(want) = self.wants.lock().get_mut(name) {
            change(want);
        }
        self.changes.notify_waiters();
    }

    fn fail_all(&self, error: impl Fn(&str) -> Error) {
        let until = Instant::now() + jitter(RETRY_AFTER_REFUSAL);
        self.expire();
        for (name, _) in self.missing() {
            let error = error(&name);
            let until = if error.is_transient() {
                Instant::now() + RETRY_AFTER_FAILURE
            } else {
                until
            };
            self.update(&name, |want| want.failure = Some((until, error)));
        }
    }

    async fn create(&self, name: Arc<str>, permit: Permit) {
        let request = CreateHttpNamespace {
            name: name.to_string(),
            description: NAMESPACE_DESCRIPTION.into(),
            tags: self.settings.tags.clone(),
            token: new_token(),
        };
        let result = match self.gateway.attempt(permit, &request).await {
            Ok(accepted) => {
                info!(namespace = &*name, "creating a Cloud Map namespace");
                self.await_operation(&name, accepted.operation_id).await
            }
            Err(error) if error.kind == ErrorKind::Conflict => match error.reference {
                Some(id) if error.code == "DuplicateRequest" => {
                    self.await_operation(&name, id).await
                }
                namespace => self.fetch(&name, namespace).await,
            },
            Err(error) if error.kind == ErrorKind::Throttled => Ok(()),
            Err(error) => Err(error),
        };
        self.update(&name, |want| want.creating = false);
        match result {
            Ok(()) => {}
            // The quota stops the other names too.
            Err(error) if error.kind == ErrorKind::Quota => self.fail_all(|_| error.clone()),
            Err(error) => {
                let pause = if error.is_transient() {
                    RETRY_AFTER_FAILURE
                } else {
                    RETRY_AFTER_REFUSAL
                };
                self.update(&name, |want| {
                    want.failure = Some((Instant::now() + jitter(pause), error))
                });
            }
        }
    }

    async fn await_operation(&self, name: &str, id: String) -> Result<(), Error> {
        let (began, request) = (Instant::now(), GetOperation { id, owner: None });
        let mut polls = 0;
        while self.namespaces.lookup(name)?.is_none() {
            if began.elapsed() >= OPERATION_TIMEOUT {
                return Err(still_running(name, &request.id));
            }
            polls += 1;
            sleep(OPERATION_POLL.after(polls).max(began.elapsed() / 10)).await;
            match self.gateway.call(Priority::First, &request).await {
                Ok(OperationProgress::Running) => {}
                Ok(OperationProgress::Succeeded { namespace_id }) => {
                    return self.fetch(name, namespace_id).await;
                }
                Ok(OperationProgress::Failed { code, message }) => {
                    return Err(Error::answered(CREATE, &code, &message));
                }
                // An operation may be unknown both just after it began and soon after it ended.
                Err(_) if polls < 2 => {}
                Err(error) => {
                    self.fetch(name, None).await?;
                    if error.is_outage() && self.namespaces.lookup(name)?.is_none() {
                        return Err(error);
                    }
                    break;
                }
            }
        }
        Ok(())
    }

    /// Learns a namespace that exists: by its id, which is quick, or else from a few listings.
    async fn fetch(&self, name: &str, id: Option<String>) -> Result<(), Error> {
        if let Some(namespace) = id
            && let Ok(answer) = self
                .gateway
                .call(Priority::First, &GetNamespace { namespace })
                .await
        {
            self.namespaces.add(vec![answer]);
        }
        for _ in 0..5 {
            if self.namespaces.lookup(name)?.is_some() {
                break;
            }
            self.namespaces.listed_since(Instant::now()).await?;
            if self.namespaces.lookup(name)?.is_none() {
                sleep(MAX_LISTING_AGE).await;
            }
        }
        Ok(())
    }
}

fn still_running(name: &str, operation: &str) -> Error {
    let message = format!(
        "Cloud Map has been creating the namespace \"{name}\" for minutes. See `aws servicediscovery get-operation --operation-id {operation}`"
    );
    Error::ours(CREATE, ErrorKind::Timeout, &message)
}

fn creation_disabled(name: &str) -> Error {
    let message = format!(
        "The Cloud Map namespace \"{name}\" does not exist, and --create-namespaces is false. Create it, or share it with this account"
    );
    Error::ours(CREATE, ErrorKind::Invalid, &message)
}
