//! Finds the service that a write needs, or creates it and its namespace.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::creator::Creator;
use super::services::{Pace, ServiceRef};
use crate::cloudmap::client::wire::{Namespace, Request, Tags, new_token};
use crate::cloudmap::{Access, Error, ErrorKind, Operation};
use crate::model::{Location, Priority, describe_service};
use crate::tasks::watch;

/// How long a write waits for the first listing. After that, creating tells the id just as well.
const LISTING_PATIENCE: Duration = Duration::from_secs(5);
const BATCHING: Duration = Duration::from_millis(500);

pub struct Provisioner {
    access: Arc<Access>,
    creator: Creator,
    tags: Tags,
    /// Namespaces that refuse tags, as shared ones do.
    untaggable: Mutex<BTreeSet<Arc<str>>>,
    /// Services that exist, and whose ids are waited for; `true` if only a listing can tell.
    sought: Mutex<BTreeSet<(Location, bool)>>,
    more_sought: Notify,
    /// The first listing has ended.
    pub listed: watch::Sender<bool>,
}

impl Provisioner {
    pub fn new(access: Arc<Access>, creator: Creator, tags: Tags) -> Self {
        Self {
            access,
            creator,
            tags,
            untaggable: Mutex::default(),
            sought: Mutex::default(),
            more_sought: Notify::new(),
            listed: watch::Sender::new(false),
        }
    }

    /// `exists` says that a read has shown instances there. A location has one writer, so misses never race.
    pub async fn ensure(
        &self,
        location: &Location,
        exists: bool,
        priority: Priority,
    ) -> Result<Arc<str>, Error> {
        let Access {
            catalog, gateway, ..
        } = &*self.access;
        let known = catalog.get(location);
        let result = if known.is_some() { "hit" } else { "miss" };
        gateway
            .metrics
            .cache_requests_total
            .with_label_values(&["service_ids", result])
            .inc();
        if let Some(service) = known {
            return Ok(service.handle);
        }
        // Boxed, since thousands of services may wait here at once.
        let service = Box::pin(self.find_or_create(location, exists, priority)).await?;
        catalog.ids.insert(location.clone(), service.clone());
        Ok(service.handle)
    }

    pub fn evict(&self, location: &Location) {
        self.access.catalog.ids.invalidate(location);
    }

    async fn find_or_create(
        &self,
        location: &Location,
        exists: bool,
        priority: Priority,
    ) -> Result<ServiceRef, Error> {
        let namespace = self.creator.ensure(&location.namespace).await?;
        if exists {
            self.seek(location, false);
        }
        let mut listed = self.listed.subscribe();
        loop {
            let admitted = async {
                let _ = timeout(LISTING_PATIENCE, listed.wait_for(|listed| *listed)).await;
                self.access
                    .gateway
                    .admit(Operation::CreateService, priority)
                    .await
            };
            let permit = tokio::select! {
                biased;
                service = self.listed_service(location) => return Ok(service),
                permit = admitted => permit,
            };
            let tagged = !self.tags.is_empty() && !self.untaggable.lock().contains(&namespace.name);
            match self
                .access
                .gateway
                .attempt(permit, &self.creation(&namespace, location, tagged))
                .await
            {
                Err(error) if error.kind == ErrorKind::Throttled => {}
                Err(error)
                    if tagged && matches!(error.kind, ErrorKind::Denied | ErrorKind::Invalid) =>
                {
                    return self.create_untagged(&namespace, location, priority).await;
                }
                answer => return self.created(&namespace, location, answer).await,
            }
        }
    }

    fn creation(&self, namespace: &Namespace, location: &Location, tagged: bool) -> Request {
        Request::CreateService {
            namespace: namespace.handle().into(),
            name: location.service.to_string(),
            description: describe_service(&namespace.name, &namespace.id),
            api_only: namespace.dns,
            tags: if tagged {
                self.tags.clone()
            } else {
                Tags::new()
            },
            token: new_token(),
        }
    }

    async fn create_untagged(
        &self,
        namespace: &Namespace,
        location: &Location,
        priority: Priority,
    ) -> Result<ServiceRef, Error> {
        let answer = self
            .access
            .gateway
            .call(priority, &self.creation(namespace, location, false))
            .await;
        if answer.is_ok() && self.untaggable.lock().insert(namespace.name.clone()) {
            warn!(
                namespace = &*namespace.name,
                "Cloud Map refuses tags in this namespace, so its services get none. That is normal in a shared one; \
                 elsewhere, allow servicediscovery:TagResource"
            );
        }
        self.created(namespace, location, answer).await
    }

    async fn created(
        &self,
        namespace: &Namespace,
        location: &Location,
        answer: Result<crate::cloudmap::client::wire::Response, Error>,
    ) -> Result<ServiceRef, Error> {
        let known = |service: &str, ours| ServiceRef {
            handle: namespace.service_handle(service),
            ours,
        };
        let error = match answer {
            Ok(answer) => match answer.services.first() {
                Some(service) => return Ok(known(service.reference(), true)),
                None => Error::unanswered(
                    Operation::CreateService,
                    ErrorKind::Unavailable,
                    "the answer names no service",
                ),
            },
            Err(Error {
                kind: ErrorKind::Conflict,
                reference: Some(service),
                ..
            }) => return Ok(known(&service, false)),
            Err(error) => error,
        };
        if error.kind == ErrorKind::NotFound {
            self.access.namespaces.witness(namespace, false);
        }
        // A service that others manage may exist even though we may not create one.
        if matches!(error.kind, ErrorKind::Conflict | ErrorKind::Denied) {
            self.seek(location, true);
            return timeout(LISTING_PATIENCE, self.listed_service(location))
                .await
                .map_err(|_| error);
        }
        Err(error)
    }

    async fn listed_service(&self, location: &Location) -> ServiceRef {
        let mut pages = self.access.catalog.progress.subscribe();
        loop {
            if let Some(service) = self.access.catalog.get(location) {
                return service;
            }
            let _ = pages.changed().await;
        }
    }

    fn seek(&self, location: &Location, only_by_listing: bool) {
        self.sought
            .lock()
            .insert((location.clone(), only_by_listing));
        self.more_sought.notify_one();
    }

    pub async fn run(&self) {
        tokio::join!(self.creator.run(), self.list_for_the_waiting());
    }

    /// One listing of a namespace answers every key that waits there, if they outnumber its pages.
    async fn list_for_the_waiting(&self) {
        let _ = self.listed.subscribe().wait_for(|listed| *listed).await;
        let Access {
            catalog,
            namespaces,
            ..
        } = &*self.access;
        let pace = Pace {
            priority: Priority::First,
            pause: &Duration::default,
            found: &|_| {},
        };
        loop {
            self.more_sought.notified().await;
            sleep(BATCHING).await;
            let (began, sought) = (Instant::now(), std::mem::take(&mut *self.sought.lock()));
            let mut waiting = Vec::new();
            for (location, only_by_listing) in sought {
                if catalog.get(&location).is_none() {
                    waiting.push((location.namespace, only_by_listing));
                }
            }
            for keys in waiting.chunk_by(|(a, _), (b, _)| a == b) {
                if (keys.len() > catalog.pages()
                    || keys.iter().any(|(_, only_by_listing)| *only_by_listing))
                    && let Some((name, _)) = keys.first()
                    && let Ok(Some(namespace)) = namespaces.lookup(name)
                {
                    // The waiters have their own way on, and report their own errors.
                    let _ = catalog.list_namespace(&namespace, &pace).await;
                }
            }
            // Leave most of the rate to others, however many services keep asking.
            sleep(began.elapsed() * 3).await;
        }
    }
}
