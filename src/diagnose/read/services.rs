//! Lists the services, and reads the instances of each once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::channel::mpsc;
use parking_lot::Mutex;

use super::{Reader, Unread};
use crate::cloudmap::{Operation, Pace};
use crate::model::format::attributes::Flaw;
use crate::model::format::{Counts, KnownInstances, RawInstance, Snapshot};
use crate::model::{ClustersetId, Location, Priority, ServiceKey, Source};

const CONCURRENCY: usize = 32;
/// After this many in a row, the rest would fail too.
const MAX_FAILURES: usize = 8;

/// What is kept of one service's instances.
#[derive(Default)]
pub(crate) struct Instances {
    /// Absent if the service was not read, and once it is resolved.
    pub(super) known: Option<KnownInstances>,
    /// How many each source has, whether or not they count.
    pub by_source: BTreeMap<Source, usize>,
    pub counts: Counts,
    pub has_dns_records: bool,
    pub skipped: Vec<(String, Flaw)>,
}

impl Instances {
    /// Of the `unneeded` sources, only the number of instances is kept.
    pub(crate) fn decode(raw: &[RawInstance], set: &ClustersetId, unneeded: &[Source]) -> Self {
        let mut snapshot = Snapshot::decode(raw, None, set, None);
        let all = snapshot.instances.iter();
        let by_source = all.map(|(of, all)| (of.clone(), all.len())).collect();
        snapshot.instances.retain(|of, _| !unneeded.contains(of));
        let known = KnownInstances::of(&snapshot, Instant::now());
        Self {
            counts: known.counts,
            known: Some(known),
            by_source,
            has_dns_records: false,
            skipped: snapshot.skipped,
        }
    }
}

/// The services that were read, all that were listed, and why either may lack some.
type Found = (
    BTreeMap<ServiceKey, Instances>,
    BTreeSet<Location>,
    Vec<Unread>,
);

pub(crate) fn pace(found: &(dyn Fn(&Location) + Sync)) -> Pace<'_> {
    Pace {
        priority: Priority::First,
        pause: &Duration::default,
        wanted: &|_| true,
        found,
    }
}

impl Reader<'_> {
    pub(super) async fn read_services(&self, unneeded: &[Source]) -> Found {
        let access = self.access;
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
            match self.only {
                Some(key) => found(&access.layout.locate(key)),
                None => listing_failure = access.services.list_all(&pace(&found)).await.err(),
            }
            sender.close_channel();
        };
        let read = async |(key, location)| {
            let raw = access.discover(&location, Priority::First).await?.instances;
            (self.inspect)(&location, &raw);
            let mut instances = Instances::decode(&raw, self.clusterset, unneeded);
            instances.has_dns_records = access.services.get(&location).is_some_and(|one| one.dns);
            Ok((key, instances))
        };
        let reading = async {
            let (mut answers, mut failures) = (receiver.map(read).buffer_unordered(CONCURRENCY), 0);
            while failures < MAX_FAILURES
                && let Some(answer) = answers.next().await
            {
                failures = if answer.is_ok() { 0 } else { failures + 1 };
                match answer {
                    Ok(read) => services.extend([read]),
                    Err(error) => _ = read_failure.get_or_insert(error),
                }
            }
        };
        let both = async { tokio::join!(listing, reading) };
        let finished = self.deadline.run(both).await;

        // The listing skips a name that several namespaces have.
        let mut covered = access.namespaces.all();
        covered.retain(|one| self.only.is_none() && access.layout.covers(&one.name));
        let ambiguity = (covered.iter()).find_map(|one| access.namespaces.lookup(&one.name).err());
        let failures = [ambiguity, listing_failure, read_failure];
        let mut errors = Vec::from_iter(failures.into_iter().flatten().map(Unread::Services));
        if finished.is_none() {
            // Calls that were still being retried have not returned their errors.
            let retried = [Operation::ListServices, Operation::DiscoverInstances].into_iter();
            let retried = retried.filter_map(|operation| access.gateway.latest_failure(operation));
            if errors.is_empty() {
                errors.extend(retried.map(Unread::Services));
            }
            errors.push(Unread::Unfinished(self.deadline, services.len()));
        }
        (services, listed.into_inner(), errors)
    }
}
