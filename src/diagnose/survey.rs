//! Reads every service of the clusterset once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc;
use parking_lot::Mutex;

use super::deadline::Deadline;
use super::output::counted;
use crate::cloudmap::{Access, Discovered, Error, Operation, Pace};
use crate::model::format::attributes::Flaw;
use crate::model::format::{RawInstance, Snapshot};
use crate::model::{ClustersetId, Location, Priority, ServiceKey, Share};

const CONCURRENCY: usize = 32;
/// After this many in a row, the rest would fail too.
const MAX_FAILURES: usize = 8;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum SurveyError {
    #[error(transparent)]
    Failed(Error),
    #[error("Cloud Map was not read to the end within {0}, only {read}. If it is just large, raise --timeout", read = counted(*.1, "service"))]
    Unfinished(Deadline, usize),
}

pub(crate) struct Survey<T> {
    pub services: BTreeMap<ServiceKey, T>,
    /// Every service whose namespace the listing could find out, exported or not.
    pub listed: BTreeSet<Location>,
    /// Why `services` may lack some. The first of each kind.
    pub errors: Vec<SurveyError>,
}

pub(crate) fn pace(found: &(dyn Fn(&Location) + Sync)) -> Pace<'_> {
    Pace {
        priority: Priority::First,
        pause: &Duration::default,
        wanted: &|_| true,
        found,
    }
}

/// What one read shows of a service, whichever format it is stored in.
#[derive(Default)]
pub(crate) struct StoredService {
    pub shares: Vec<Share>,
    /// Every instance, other systems' too: all count against the quota.
    pub total: usize,
    pub skipped: Vec<(String, Flaw)>,
}

impl StoredService {
    pub(crate) fn decode(instances: &[RawInstance], clusterset: &ClustersetId) -> Self {
        let snapshot = Snapshot::decode(instances, None, clusterset, None);
        Self {
            shares: snapshot.shares(),
            total: snapshot.total,
            skipped: snapshot.skipped,
        }
    }
}

/// The namespaces must have been listed. Only what `reduce` makes of each answer is kept, since this
/// may run within the controller's memory limit.
pub(crate) async fn survey<T>(
    access: &Access,
    deadline: Deadline,
    reduce: impl Fn(Discovered) -> T,
) -> Survey<T> {
    let (listed, (sender, receiver)) = (Mutex::new(BTreeSet::new()), mpsc::unbounded());
    let (mut services, mut listing_failure, mut read_failure) = (BTreeMap::new(), None, None);
    let found = |location: &Location| {
        if listed.lock().insert(location.clone())
            && let Some(key) = access.layout.key_at(location)
        {
            // It fails only once the reading has been given up.
            sender.unbounded_send((key, location.clone())).ok();
        }
    };
    let listing = async {
        listing_failure = access.services.list_all(&pace(&found)).await.err();
        sender.close_channel();
    };
    let reading = async {
        let read = async |(key, location)| (key, access.discover(&location, Priority::First).await);
        let (mut answers, mut failures) = (receiver.map(read).buffer_unordered(CONCURRENCY), 0);
        while failures < MAX_FAILURES
            && let Some((key, answer)) = answers.next().await
        {
            match answer {
                Ok(answer) => {
                    services.insert(key, reduce(answer));
                    failures = 0;
                }
                Err(error) => {
                    read_failure.get_or_insert(error);
                    failures += 1;
                }
            }
        }
    };
    let finished = deadline.run(async { tokio::join!(listing, reading) }).await;

    // The listing skips a name that several namespaces have.
    let namespaces = access.namespaces.all();
    let mut covered = namespaces
        .iter()
        .filter(|one| access.layout.covers(&one.name));
    let ambiguity = covered.find_map(|one| access.namespaces.lookup(&one.name).err());
    let failures = [ambiguity, listing_failure, read_failure];
    let mut errors: Vec<_> = failures
        .into_iter()
        .flatten()
        .map(SurveyError::Failed)
        .collect();
    if finished.is_none() {
        // Calls that were still being retried have not returned their errors.
        let retried = [Operation::ListServices, Operation::DiscoverInstances].into_iter();
        let retried = retried.filter_map(|operation| access.gateway.latest_failure(operation));
        if errors.is_empty() {
            errors.extend(retried.map(SurveyError::Failed));
        }
        errors.push(SurveyError::Unfinished(deadline, services.len()));
    }
    Survey {
        services,
        listed: listed.into_inner(),
        errors,
    }
}
