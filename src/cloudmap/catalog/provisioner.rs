//! Finds the service that a write needs, or creates it and its namespace.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tracing::{instrument, warn};

use super::creator::NamespaceCreator;
use super::namespaces::Namespaces;
use super::services::{Pace, ServiceIdCache, ServiceRef};
use crate::cloudmap::client::wire::{CreateService, Namespace, ServiceSummary, Tags, new_token};
use crate::cloudmap::client::{Error, ErrorKind, Gateway, Operation};
use crate::cloudmap::settings::Settings;
use crate::model::{Location, Priority, describe_service};
use crate::tasks::Watched;

/// How long a write waits for the first listing. After that, `CreateService` tells the id, even of
/// a service that exists.
const LISTING_WAIT: Duration = Duration::from_secs(5);
const BATCH_WINDOW: Duration = Duration::from_millis(500);

pub(crate) struct Provisioner {
    gateway: Arc<Gateway>,
    namespaces: Arc<Namespaces>,
    services: Arc<ServiceIdCache>,
    creator: NamespaceCreator,
    tags: Tags,
    /// Namespaces that refuse tags, as shared ones do.
    untaggable: Mutex<BTreeSet<Arc<str>>>,
    /// Services that exist, and whose ids are waited for; `true` if only a listing can tell.
    lookups: Mutex<BTreeSet<(Location, bool)>>,
    lookup_requested: Notify,
    /// The first listing has ended.
    listed: Watched<bool>,
}

impl Provisioner {
    pub(crate) fn new(
        gateway: Arc<Gateway>,
        namespaces: Arc<Namespaces>,
        services: Arc<ServiceIdCache>,
        settings: Arc<Settings>,
        feed_namespace: Arc<str>,
    ) -> Self {
        Self {
            tags: settings.tags.clone(),
            creator: NamespaceCreator::new(
                gateway.clone(),
                namespaces.clone(),
                settings,
                feed_namespace,
            ),
            gateway,
            namespaces,
            services,
            untaggable: Mutex::default(),
            lookups: Mutex::default(),
            lookup_requested: Notify::new(),
            listed: Watched::new(false),
        }
    }

    /// Returns the service's id or ARN.
    ///
    /// `exists` says that a read has shown instances there. A location has one writer, so misses never race.
    pub(crate) async fn ensure(
        &self,
        location: &Location,
        exists: bool,
        priority: Priority,
    ) -> Result<Arc<str>, Error> {
        let known = self.services.get(location);
        let result = if known.is_some() { "hit" } else { "miss" };
        self.gateway
            .metrics()
            .cache_requests_total
            .with_label_values(&["service_ids", result])
            .inc();
        if let Some(service) = known {
            return Ok(service.handle);
        }
        // Boxed, since thousands of services may wait here at once.
        let service = Box::pin(self.find_or_create(location, exists, priority)).await?;
        self.services.insert(location.clone(), service.clone());
        Ok(service.handle)
    }

    /// The mirror's writes wait a little for the first listing, which saves them a `CreateService` each.
    pub(crate) fn finish_first_listing(&self) {
        self.listed.set(true);
    }

    pub(crate) fn is_first_listing_done(&self) -> bool {
        *self.listed.borrow()
    }

    async fn find_or_create(
        &self,
        location: &Location,
        exists: bool,
        priority: Priority,
    ) -> Result<ServiceRef, Error> {
        let namespace = self.creator.ensure(&location.namespace).await?;
        if exists {
            self.request_lookup(location, false);
        }
        loop {
            let admitted = async {
                if priority > Priority::Pages {
                    let _ = timeout(LISTING_WAIT, self.listed.wait_for(|listed| *listed)).await;
                }
                self.gateway.admit(Operation::CreateService, priority).await
            };
            let permit = tokio::select! {
                biased;
                service = self.services.wait_for(location) => return Ok(service),
                permit = admitted => permit,
            };
            let tagged = !self.tags.is_empty() && !self.untaggable.lock().contains(&namespace.name);
            let mut request = creation(&namespace, location);
            if tagged {
                request.tags = self.tags.clone();
            }
            match self.gateway.attempt(permit, &request).await {
                Err(error) if error.kind == ErrorKind::Throttled => {}
                Err(error)
                    if tagged
                        && (error.is_permission_denied() || error.kind == ErrorKind::Invalid) =>
                {
                    return self.create_untagged(&namespace, location, priority).await;
                }
                answer => return self.created(&namespace, location, answer).await,
            }
        }
    }

    async fn create_untagged(
        &self,
        namespace: &Namespace,
        location: &Location,
        priority: Priority,
    ) -> Result<ServiceRef, Error> {
        let request = creation(namespace, location);
        let answer = self.gateway.call(priority, &request).await;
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
        answer: Result<ServiceSummary, Error>,
    ) -> Result<ServiceRef, Error> {
        let known = |service: &str, ours| ServiceRef {
            handle: namespace.service_handle(service),
            ours,
            dns: false,
        };
        let error = match answer {
            Ok(service) => return Ok(known(service.reference(), true)),
            // In a DNS namespace, only a listing tells whether the service has records.
            Err(Error {
                kind: ErrorKind::Conflict,
                reference: Some(service),
                ..
            }) if !namespace.dns || location.is_reserved() => return Ok(known(&service, false)),
            Err(error) => error,
        };
        if error.kind == ErrorKind::NotFound {
            self.namespaces.record_found(namespace, false);
        }
        // A service that others manage may exist even though we may not create one.
        if error.kind == ErrorKind::Conflict || error.is_permission_denied() {
            self.request_lookup(location, true);
            return timeout(LISTING_WAIT, self.services.wait_for(location))
                .await
                .map_err(|_| {
                    // After a conflict the service is known to exist, so the listing is at fault.
                    let listing = self.gateway.lasting_outage(Operation::ListServices);
                    listing
                        .filter(|_| error.kind == ErrorKind::Conflict)
                        .unwrap_or(error)
                });
        }
        Err(error)
    }

    fn request_lookup(&self, location: &Location, only_by_listing: bool) {
        self.lookups
            .lock()
            .insert((location.clone(), only_by_listing));
        self.lookup_requested.notify_one();
    }

    pub(crate) async fn run(&self) {
        tokio::join!(biased; self.creator.run(), self.list_for_waiters());
    }

    /// Lists a namespace when that takes fewer calls than one `CreateService` for each waiting service.
    #[instrument(name = "find_service_ids", skip_all)]
    async fn list_for_waiters(&self) {
        self.listed.wait_for(|listed| *listed).await;
        let pace = Pace {
            priority: Priority::First,
            pause: &Duration::default,
            wanted: &|_| true,
            found: &|_| {},
        };
        loop {
            self.lookup_requested.notified().await;
            sleep(BATCH_WINDOW).await;
            let (began, lookups) = (Instant::now(), std::mem::take(&mut *self.lookups.lock()));
            let mut waiting = Vec::from_iter(lookups);
            waiting.retain(|(location, _)| self.services.get(location).is_none());
            for keys in waiting.chunk_by(|(a, _), (b, _)| a.namespace == b.namespace) {
                if (keys.len() > self.services.pages()
                    || keys.iter().any(|(_, only_by_listing)| *only_by_listing))
                    && let Some((first, _)) = keys.first()
                    && let Ok(Some(namespace)) = self.namespaces.lookup(&first.namespace)
                {
                    // The waiters fall back to `CreateService`, and report its error.
                    let _ = self.services.list_namespace(&namespace, &pace).await;
                }
            }
            // Leave most of the rate to others, however many services keep asking.
            sleep(began.elapsed() * 3).await;
        }
    }
}

/// Without tags.
fn creation(namespace: &Namespace, location: &Location) -> CreateService {
    CreateService {
        namespace: namespace.handle().into(),
        name: location.service.to_string(),
        description: describe_service(&namespace.name, &namespace.id),
        api_only: namespace.dns,
        tags: Tags::new(),
        token: new_token(),
    }
}
