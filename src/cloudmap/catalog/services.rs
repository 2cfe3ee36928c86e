//! Lists services, and remembers their ids.
//!
//! A filtered listing costs every page of the account. So where several namespaces are wanted, one
//! unfiltered pass places our services by their descriptions, and only the others cost more.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::namespaces::Namespaces;
use super::placements::Placements;
use crate::cloudmap::client::wire::{GetService, ListServices, Namespace, ServiceSummary};
use crate::cloudmap::client::{Error, Gateway};
use crate::model::{Layout, Location, Priority, described_namespace, is_dns_label};
use crate::tasks::watch;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceRef {
    /// Its id or ARN.
    pub handle: Arc<str>,
    /// A cloudmap-mcs created it.
    pub ours: bool,
}

/// How fast a listing runs, and where its results go.
pub struct Pace<'a> {
    pub priority: Priority,
    /// Between two pages.
    pub pause: &'a (dyn Fn() -> Duration + Sync),
    /// Called with each service as soon as its page is in.
    pub found: &'a (dyn Fn(&Location) + Sync),
}

pub struct ServiceIdCache {
    gateway: Arc<Gateway>,
    namespaces: Arc<Namespaces>,
    layout: Layout,
    /// Ids do not expire; a not-found error evicts them. moka's async cache would wake tasks by the
    /// real clock, so that no simulation replays.
    ids: Cache<Location, ServiceRef>,
    /// Sent after each page.
    progress: watch::Sender<()>,
    /// Pages in the last listing.
    pages: AtomicUsize,
    placements: Mutex<Placements>,
}

impl ServiceIdCache {
    pub fn new(gateway: Arc<Gateway>, namespaces: Arc<Namespaces>, layout: Layout) -> Self {
        Self {
            gateway,
            namespaces,
            layout,
            ids: Cache::builder().build(),
            progress: watch::Sender::new(()),
            pages: AtomicUsize::new(1),
            placements: Mutex::default(),
        }
    }

    pub fn get(&self, location: &Location) -> Option<ServiceRef> {
        self.ids.get(location)
    }

    pub fn insert(&self, location: Location, service: ServiceRef) {
        self.ids.insert(location, service);
    }

    pub fn evict(&self, location: &Location) {
        self.ids.invalidate(location);
    }

    /// Waits until a listing has shown the service.
    pub async fn wait_for(&self, location: &Location) -> ServiceRef {
        let mut pages = self.progress.subscribe();
        loop {
            if let Some(service) = self.get(location) {
                return service;
            }
            let _ = pages.changed().await;
        }
    }

    pub fn pages(&self) -> usize {
        self.pages.load(Ordering::Relaxed)
    }

    /// The namespaces that can hold exported services.
    pub fn covered(&self) -> Vec<Arc<Namespace>> {
        let mut namespaces = self.namespaces.all();
        namespaces
            .retain(|namespace| self.layout.covers(&namespace.name) && self.is_chosen(namespace));
        namespaces
    }

    fn is_chosen(&self, namespace: &Namespace) -> bool {
        self.namespaces
            .lookup(&namespace.name)
            .is_ok_and(|chosen| chosen.is_some_and(|chosen| chosen.id == namespace.id))
    }

    /// Lists the known namespaces that can hold exported services, in as few calls as it can.
    pub async fn list_covered(&self, pace: &Pace<'_>) -> Result<(), Error> {
        match &self.covered()[..] {
            [] => Ok(()),
            [namespace] => self.list_namespace(namespace, pace).await,
            _ => self.list_all(pace).await,
        }
    }

    pub async fn list_namespace(
        &self,
        namespace: &Namespace,
        pace: &Pace<'_>,
    ) -> Result<(), Error> {
        let mut pages = Pages::new(Some(namespace.handle().into()));
        let id: Arc<str> = namespace.id.as_str().into();
        while let Some(services) = pages.next(self, pace).await? {
            for service in services {
                if !self.record(namespace, &service, pace) {
                    self.placements.lock().insert(service.id, id.clone());
                }
            }
            self.progress.send_replace(());
        }
        Ok(())
    }

    /// Lists every service that can be an exported one, also in namespaces that are new to us.
    pub async fn list_all(&self, pace: &Pace<'_>) -> Result<(), Error> {
        if matches!(self.layout, Layout::Single(_)) {
            let Some(namespace) = self.covered().pop() else {
                self.namespaces.refresh();
                return Ok(());
            };
            return self
                .list_namespace(&namespace, pace)
                .await
                .inspect_err(|error| {
                    self.namespaces
                        .record_found(&namespace, error.code != "NamespaceNotFound");
                });
        }
        let (mut pages, mut foreign, mut listed) = (Pages::new(None), Vec::new(), BTreeSet::new());
        let covered = self
            .covered()
            .into_iter()
            .map(|namespace| namespace.id.clone());
        self.placements.lock().set_searched(covered.collect());
        while let Some(services) = pages.next(self, pace).await? {
            for service in services {
                match service.description.as_deref().and_then(described_namespace) {
                    Some(id) => self.place(id, &service, pace),
                    None if is_dns_label(&service.name) => {
                        listed.insert(service.id.clone());
                        let placement = self.placements.lock().get(&service.id);
                        match placement {
                            Some(Some(id)) => self.place(&id, &service, pace),
                            Some(None) => {}
                            None => foreign.push(service),
                        }
                    }
                    None => {}
                }
            }
            self.progress.send_replace(());
        }
        self.placements.lock().retain(&listed);
        self.place_foreign(foreign, pace).await
    }

    /// Finds the namespaces of others' services, one by one or by listing, whichever takes fewer calls.
    async fn place_foreign(
        &self,
        mut foreign: Vec<ServiceSummary>,
        pace: &Pace<'_>,
    ) -> Result<(), Error> {
        let by_listing = (self.covered().len() * self.pages()).max(8);
        while foreign.len() <= by_listing
            && let Some(service) = foreign.last()
        {
            let request = GetService {
                service: service.reference().into(),
            };
            let Ok(answer) = self.gateway.call(pace.priority, &request).await else {
                break;
            };
            let id = answer.namespace_id.rsplit('/').next().unwrap_or_default();
            if self.namespaces.by_id(id).is_none() {
                self.namespaces.list(pace.priority).await?;
            }
            self.placements.lock().insert(service.id.clone(), id.into());
            self.place(id, service, pace);
            foreign.pop();
        }
        if foreign.is_empty() {
            return Ok(());
        }
        if self
            .namespaces
            .listed()
            .is_none_or(|listed| listed.elapsed() > Duration::from_secs(5))
        {
            self.namespaces.list(pace.priority).await?;
        }
        for namespace in self.covered() {
            foreign.retain(|service| self.placements.lock().get(&service.id).is_none());
            if foreign.is_empty() {
                break;
            }
            match self
                .list_namespace(
                    &namespace,
                    &Pace {
                        pause: &Duration::default,
                        ..*pace
                    },
                )
                .await
            {
                Err(error) if error.code == "NamespaceNotFound" => {
                    self.namespaces.record_found(&namespace, false)
                }
                result => result?,
            }
        }
        for service in foreign {
            self.placements.lock().mark_not_found(service.id);
        }
        Ok(())
    }

    fn place(&self, namespace_id: &str, service: &ServiceSummary, pace: &Pace<'_>) {
        match self.namespaces.by_id(namespace_id) {
            Some(namespace) if self.is_chosen(&namespace) => {
                self.record(&namespace, service, pace);
            }
            Some(_) => {}
            None => self.namespaces.refresh(),
        }
    }

    /// Returns whether the service is one of ours.
    fn record(&self, namespace: &Namespace, service: &ServiceSummary, pace: &Pace<'_>) -> bool {
        let location = Location {
            namespace: namespace.name.clone(),
            service: service.name.as_str().into(),
        };
        let ours = service
            .description
            .as_deref()
            .and_then(described_namespace)
            .is_some();
        let reference = ServiceRef {
            handle: namespace.service_handle(service.reference()),
            ours,
        };
        if self.ids.get(&location).as_ref() != Some(&reference) {
            self.ids.insert(location.clone(), reference);
        }
        (pace.found)(&location);
        ours
    }
}

/// An empty page can have a successor, so only a missing token ends a listing.
struct Pages {
    namespace: Option<String>,
    token: Option<String>,
    count: usize,
}

impl Pages {
    fn new(namespace: Option<String>) -> Self {
        Self {
            namespace,
            token: None,
            count: 0,
        }
    }

    async fn next(
        &mut self,
        catalog: &ServiceIdCache,
        pace: &Pace<'_>,
    ) -> Result<Option<Vec<ServiceSummary>>, Error> {
        if self.count > 0 {
            if self.token.is_none() {
                catalog.pages.store(self.count, Ordering::Relaxed);
                return Ok(None);
            }
            sleep((pace.pause)()).await;
        }
        let request = ListServices {
            namespace: self.namespace.clone(),
            page: self.token.take(),
        };
        let answer = catalog.gateway.call(pace.priority, &request).await?;
        (self.token, self.count) = (answer.next, self.count + 1);
        Ok(Some(answer.items))
    }
}
