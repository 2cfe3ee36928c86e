//! Lists services, and remembers their ids.
//!
//! A filtered listing costs every page of the account. So where several namespaces are wanted, one
//! unfiltered pass places our services by their descriptions, and only the others cost more: one
//! filtered listing of each namespace in which the caller wants them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::namespaces::Namespaces;
use super::placements::Placements;
use crate::cloudmap::client::wire::{Cursor, GetService, ListServices, Namespace, ServiceSummary};
use crate::cloudmap::client::{Error, ErrorKind, Gateway};
use crate::model::{Layout, Location, Priority, described_namespace, is_dns_label};
use crate::tasks::until;

/// This many new services are always placed by `GetService`.
const FEW: usize = 8;
const RECENT_LISTING: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceRef {
    /// Its id or ARN.
    pub handle: Arc<str>,
    /// A cloudmap-mcs created it.
    pub ours: bool,
    /// Its instances get DNS records.
    pub dns: bool,
}

/// How fast a listing runs, and where its results go.
pub struct Pace<'a> {
    pub priority: Priority,
    /// Between two pages.
    pub pause: &'a (dyn Fn() -> Duration + Sync),
    /// Whether it would matter if a service that others created had this name.
    pub wanted: &'a (dyn Fn(&Location) -> bool + Sync),
    /// Called with each service as soon as its page is in.
    pub found: &'a (dyn Fn(&Location) + Sync),
}

impl Pace<'_> {
    /// Whether the service can be in the namespace, and would be wanted there.
    fn would_want(&self, service: &ServiceSummary, namespace: &Namespace) -> bool {
        !service.predates(namespace) && (self.wanted)(&locate(namespace, service))
    }
}

pub struct ServiceIdCache {
    gateway: Arc<Gateway>,
    namespaces: Arc<Namespaces>,
    layout: Layout,
    /// Ids do not expire; a not-found error evicts them. moka's async cache would wake tasks by the
    /// real clock, so that no simulation replays.
    ids: Cache<Location, ServiceRef>,
    /// Notified after each page.
    progress: Notify,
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
            progress: Notify::new(),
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
        until(&self.progress, || self.get(location)).await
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
        let (id, began) = (Arc::<str>::from(namespace.id.as_str()), Instant::now());
        let take = |service: ServiceSummary| {
            self.record(namespace, &service, pace);
            if own_namespace_id(&service).is_none() {
                self.placements.lock().insert(service.id, id.clone());
            }
        };
        self.list(Some(namespace.handle().into()), pace, take)
            .await?;
        self.placements
            .lock()
            .record_search(namespace.id.clone(), began);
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
        let (mut foreign, mut listed) = (Vec::new(), BTreeSet::new());
        let take = |service: ServiceSummary| {
            if let Some(id) = own_namespace_id(&service) {
                self.place(id, &service, pace);
            } else if is_dns_label(&service.name) {
                listed.insert(service.id.clone());
                let placement = self.placements.lock().get(&service.id);
                match placement {
                    Some(id) => self.place(&id, &service, pace),
                    None => foreign.push(service),
                }
            }
        };
        self.list(None, pace, take).await?;
        self.placements
            .lock()
            .retain(&listed, |id| self.namespaces.by_id(id).is_some());
        self.place_new(&foreign, pace).await?;
        self.search_wanted_namespaces(&foreign, pace).await
    }

    /// Passes each service to `take`, page by page.
    async fn list(
        &self,
        namespace: Option<String>,
        pace: &Pace<'_>,
        mut take: impl FnMut(ServiceSummary),
    ) -> Result<(), Error> {
        let (page, mut count) = (Cursor::default(), 0);
        let mut call = ListServices { namespace, page };
        loop {
            let page = self.gateway.call(pace.priority, &call).await?;
            page.items.into_iter().for_each(&mut take);
            self.progress.notify_waiters();
            count += 1;
            let Some(token) = page.next else { break };
            call.page.advance(token);
            sleep((pace.pause)()).await;
        }
        self.pages.store(count, Ordering::Relaxed);
        Ok(())
    }

    /// Asks for the namespace of each new service, unless a search takes fewer calls.
    async fn place_new(&self, foreign: &[ServiceSummary], pace: &Pace<'_>) -> Result<(), Error> {
        let mut new: Vec<_> = foreign
            .iter()
            .filter(|service| !self.placements.lock().contains(&service.id))
            .collect();
        let mut wanted = self.covered();
        wanted.retain(|namespace| {
            new.iter()
                .any(|service| pace.would_want(service, namespace))
        });
        while new.len() <= FEW.max(wanted.len() * self.pages())
            && let Some(service) = new.last()
        {
            let call = GetService {
                service: service.reference().into(),
            };
            match self.gateway.call(pace.priority, &call).await {
                Ok(namespace) => {
                    let id = namespace.rsplit('/').next().unwrap_or_default();
                    if self.namespaces.by_id(id).is_none() {
                        self.namespaces.list(pace.priority).await?;
                    }
                    self.placements.lock().insert(service.id.clone(), id.into());
                    self.place(id, service, pace);
                }
                Err(error) if error.kind == ErrorKind::NotFound => {
                    self.placements.lock().add_unplaced(service.id.clone())
                }
                // The gateway has logged it, and the search does without this operation.
                Err(_) => break,
            }
            new.pop();
        }
        // They may be in a namespace that is new to us.
        if !new.is_empty()
            && self
                .namespaces
                .listed()
                .is_none_or(|listed| listed.elapsed() > RECENT_LISTING)
        {
            self.namespaces.list(pace.priority).await?;
        }
        let mut placements = self.placements.lock();
        new.iter()
            .for_each(|service| placements.add_unplaced(service.id.clone()));
        Ok(())
    }

    /// Lists each namespace in which one of these services may be, and would be wanted.
    async fn search_wanted_namespaces(
        &self,
        foreign: &[ServiceSummary],
        pace: &Pace<'_>,
    ) -> Result<(), Error> {
        let unpaused = Pace {
            pause: &Duration::default,
            ..*pace
        };
        for namespace in self.covered() {
            let is_sought = |service: &ServiceSummary| {
                let may_be_here = self.placements.lock().may_be_in(&service.id, &namespace.id);
                may_be_here && pace.would_want(service, &namespace)
            };
            if !foreign.iter().any(is_sought) {
                continue;
            }
            match self.list_namespace(&namespace, &unpaused).await {
                Err(error) if error.code == "NamespaceNotFound" => {
                    self.namespaces.record_found(&namespace, false)
                }
                result => result?,
            }
        }
        Ok(())
    }

    fn place(&self, namespace_id: &str, service: &ServiceSummary, pace: &Pace<'_>) {
        match self.namespaces.by_id(namespace_id) {
            Some(namespace) if self.is_chosen(&namespace) => self.record(&namespace, service, pace),
            Some(_) => {}
            None => self.namespaces.refresh(),
        }
    }

    fn record(&self, namespace: &Namespace, service: &ServiceSummary, pace: &Pace<'_>) {
        let location = locate(namespace, service);
        let reference = ServiceRef {
            handle: namespace.service_handle(service.reference()),
            ours: own_namespace_id(service).is_some(),
            dns: service.dns,
        };
        if self.ids.get(&location).as_ref() != Some(&reference) {
            self.ids.insert(location.clone(), reference);
        }
        (pace.found)(&location);
    }
}

/// The id of the service's namespace, if a cloudmap-mcs created the service.
fn own_namespace_id(service: &ServiceSummary) -> Option<&str> {
    described_namespace(service.description.as_deref()?)
}

fn locate(namespace: &Namespace, service: &ServiceSummary) -> Location {
    Location {
        namespace: namespace.name.clone(),
        service: service.name.as_str().into(),
    }
}
