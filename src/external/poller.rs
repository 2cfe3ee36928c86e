//! Reads each external service once in each interval, however many Services name it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::cloudmap::{Access, Operation};
use crate::model::external::{Reads, Server};
use crate::model::{Location, Priority, ServiceKey};

/// A listing gives a namespace's `HttpName` and owner. Without one, its name is tried.
const LISTING_TIMEOUT: Duration = Duration::from_secs(5);

/// Locked during a read, so that others wait for its answer.
type Source = tokio::sync::Mutex<(Reads, Instant)>;

pub(super) struct Poller {
    access: Arc<Access>,
    interval: Duration,
    listing_deadline: Instant,
    sources: Mutex<BTreeMap<Location, Weak<Source>>>,
    /// Keeps a source for as long as a Service names it.
    users: Mutex<BTreeMap<ServiceKey, Arc<Source>>>,
}

impl Poller {
    pub(super) fn new(access: Arc<Access>, interval: Duration) -> Self {
        Self {
            access,
            interval,
            listing_deadline: Instant::now() + LISTING_TIMEOUT,
            sources: Mutex::default(),
            users: Mutex::default(),
        }
    }

    /// Reads the service if that is due. Returns what is known, and when the next read is due.
    pub(super) async fn poll(&self, user: &ServiceKey, at: &Location) -> (Reads, Instant) {
        let source = self.source(at);
        self.users.lock().insert(user.clone(), source.clone());
        let (reads, due) = &mut *source.lock().await;
        if *due <= Instant::now() {
            reads.take_in(self.read(at).await, Instant::now().into_std());
            *due = Instant::now() + self.interval;
        }
        (reads.clone(), *due)
    }

    pub(super) fn forget(&self, user: &ServiceKey) {
        self.users.lock().remove(user);
    }

    fn source(&self, location: &Location) -> Arc<Source> {
        let mut sources = self.sources.lock();
        if let Some(source) = sources.get(location).and_then(Weak::upgrade) {
            return source;
        }
        sources.retain(|_, source| source.strong_count() > 0);
        let source = Arc::new(Source::new((Reads::default(), Instant::now())));
        sources.insert(location.clone(), Arc::downgrade(&source));
        source
    }

    async fn read(&self, location: &Location) -> Result<Vec<Server>, String> {
        let access = &self.access;
        let wait = self.listing_deadline - Instant::now();
        timeout(wait, access.namespaces.first_listed()).await.ok();
        let permit = (access.gateway).admit(Operation::DiscoverInstances, Priority::First);
        let found = access.discover_once(location, None, permit.await).await;
        let found = found.map_err(|error| error.to_string())?;
        let instances = found.instances.iter();
        let servers =
            instances.filter_map(|one| Server::of(one, found.unhealthy.contains(&one.id)));
        Ok(servers.collect())
    }
}
