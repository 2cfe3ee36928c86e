//! Reads each external service once in each interval, however many Services name it.

use std::collections::BTreeMap;
use std::sync::Arc;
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
    /// Services that name the same location share its source.
    sources: Mutex<BTreeMap<ServiceKey, (Location, Arc<Source>)>>,
}

impl Poller {
    pub(super) fn new(access: Arc<Access>, interval: Duration) -> Self {
        Self {
            access,
            interval,
            listing_deadline: Instant::now() + LISTING_TIMEOUT,
            sources: Mutex::default(),
        }
    }

    /// Reads the service if that is due. Returns what is known, and when the next read is due.
    pub(super) async fn poll(&self, user: &ServiceKey, at: &Location) -> (Reads, Instant) {
        let source = self.source(user, at);
        let (reads, due) = &mut *source.lock().await;
        if *due <= Instant::now() {
            reads.take_in(self.read(at).await, Instant::now().into_std());
            *due = Instant::now() + self.interval;
        }
        (reads.clone(), *due)
    }

    pub(super) fn forget(&self, user: &ServiceKey) {
        self.sources.lock().remove(user);
    }

    fn source(&self, user: &ServiceKey, location: &Location) -> Arc<Source> {
        let mut sources = self.sources.lock();
        let mut own_first = sources.get(user).into_iter().chain(sources.values());
        let source = match own_first.find(|(other, _)| other == location) {
            Some((_, source)) => source.clone(),
            None => Arc::new(Source::new((Reads::default(), Instant::now()))),
        };
        sources.insert(user.clone(), (location.clone(), source.clone()));
        source
    }

    async fn read(&self, location: &Location) -> Result<(Vec<Server>, Option<i64>), String> {
        let access = &self.access;
        let wait = self.listing_deadline - Instant::now();
        timeout(wait, access.namespaces.first_listed()).await.ok();
        let permit = (access.gateway).admit(Operation::DiscoverInstances, Priority::First);
        let found = access.discover_once(location, None, permit.await).await;
        let found = found.map_err(|error| error.to_string())?;
        let instances = found.instances.iter();
        let servers =
            instances.filter_map(|one| Server::of(one, found.unhealthy.contains(&one.id)));
        Ok((servers.collect(), found.revision))
    }
}
