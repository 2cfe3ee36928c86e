//! One read of the clusterset, through the controller's own table of peers and its resolver.
//!
//! The feed is read first. Then the pages that it names and the services' instances are read, while
//! the feed is watched for heartbeats.

mod feed;
mod pages;
mod services;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::deadline::Deadline;
use super::output::counted;
use crate::cloudmap::{Access, Discovered, Error, Operation};
use crate::config::flags::DEFAULT_CLUSTER_TTL;
use crate::model::format::RawInstance;
use crate::model::format::pages::{Scope, StoredPages};
use crate::model::peers::{Peers, Probe};
use crate::model::view::View;
use crate::model::{ClusterId, ClustersetId, Liveness, Location, ServiceKey, Share, Source};
pub(crate) use feed::{POLL_INTERVAL, WaitFor, unix_millis};
pub(crate) use pages::{PageService, discover_pages};
pub(crate) use services::{Instances, pace};

/// Why a read may lack something.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Unread {
    #[error("the change feed cannot be read: {0}")]
    Feed(Error),
    #[error("services may be missing: {0}")]
    Services(Error),
    #[error("services may be missing: Cloud Map was not read to the end within {0}, only {read}. If it is just large, raise --timeout", read = counted(*.1, "service"))]
    Unfinished(Deadline, usize),
}

pub(crate) struct Reader<'a> {
    pub access: &'a Access,
    pub clusterset: &'a ClustersetId,
    pub deadline: Deadline,
    pub wait_for: WaitFor<'a>,
    /// The cluster that asks, if any.
    pub own: Option<Source>,
    /// Without it, all services are listed and read.
    pub only: Option<&'a ServiceKey>,
    /// Sees each service's instances. They are not kept, since this may run in the controller's pod.
    pub inspect: &'a dyn Fn(&Location, &[RawInstance]),
}

pub(crate) struct Clusterset {
    pub peers: Peers,
    /// Its first read.
    pub feed: Discovered,
    /// Since each beacon was written.
    pub ages: BTreeMap<Source, Duration>,
    pub services: BTreeMap<ServiceKey, Service>,
    pub pages: Vec<PageService>,
    /// Every service whose namespace the listing could find out, exported or not.
    pub listed: BTreeSet<Location>,
    /// The first of each kind. With any, what the other fields lack is unknown.
    pub errors: Vec<Unread>,
}

pub(crate) struct Service {
    /// As an importer has it.
    pub view: View,
    pub instances: Instances,
    /// The silent clusters that are not stale yet, with the time until they are.
    pub stale_in: BTreeMap<ClusterId, Duration>,
}

impl Reader<'_> {
    /// The namespaces must have been listed.
    pub(crate) async fn read(&self) -> Clusterset {
        let mut probe = Probe::new(self.wait_for == WaitFor::All);
        let feed = self.read_feed(&mut probe);
        let feed = (self.deadline).call(self.access, Operation::DiscoverInstances, feed);
        let feed = feed.await;
        let failure = feed.as_ref().err().cloned();
        let named = pages::named(self, probe.peers());
        let unneeded = Vec::from_iter(probe.with_current_pages().cloned());
        let listing = async {
            let (services, listed, errors) = self.read_services(&unneeded).await;
            let unnamed = self.read_pages(pages::unnamed(self, &listed, &named)).await;
            (services, listed, errors, unnamed)
        };
        let (watched, named, (services, listed, errors, unnamed)) = tokio::join!(
            self.watch_feed(&mut probe),
            self.read_pages(named.clone()),
            listing
        );

        let mut set = Clusterset::new(feed.unwrap_or_default(), probe, self.own.clone());
        (set.listed, set.errors) = (listed, errors);
        set.errors
            .extend(failure.or(watched.err()).map(Unread::Feed));
        let errors = [&named, &unnamed].map(|read| read.as_ref().err().cloned());
        (set.errors).extend(errors.into_iter().flatten().map(Unread::Services));
        let in_scope = |name: &str| self.only.is_none_or(|key| key.namespace() == name);
        for (service, raw) in [named, unnamed].into_iter().flatten().flatten() {
            if let Some(source) = &service.source {
                (set.peers).take_in_pages((source, Scope::All), &raw, Instant::now(), &in_scope);
            }
            set.pages.push(service);
        }
        set.resolve(services, self.only);
        set
    }
}

impl Clusterset {
    pub(crate) fn new(feed: Discovered, probe: Probe, own: Option<Source>) -> Self {
        let (peers, ages) = probe.finish(own);
        Self {
            peers,
            feed,
            ages,
            services: BTreeMap::new(),
            pages: Vec::new(),
            listed: BTreeSet::new(),
            errors: Vec::new(),
        }
    }

    /// Resolves the services that have been `read`, and those in the pages.
    pub(crate) fn resolve(
        &mut self,
        mut read: BTreeMap<ServiceKey, Instances>,
        only: Option<&ServiceKey>,
    ) {
        let now = Instant::now();
        for key in self.peers.services().filter(|_| only.is_none()) {
            read.entry(key).or_default();
        }
        for (key, mut instances) in read {
            let known = instances.known.take();
            let view = self.peers.resolve(&key, known.as_ref(), (now, now));
            let stale_in = BTreeMap::new();
            self.services.insert(
                key,
                Service {
                    view,
                    instances,
                    stale_in,
                },
            );
        }
    }

    /// A command gives a beacon up sooner than the controller, which waits for its `--cluster-ttl`.
    /// This makes the shares what the controller takes them for.
    pub(crate) fn wait_out(&mut self, ttl: Option<Duration>) {
        for service in self.services.values_mut() {
            for Share { source, status, .. } in &mut service.view.shares {
                let shown = || self.peers.get(source)?.beacon.short_ttl();
                let left = match ttl.or_else(shown).unwrap_or(DEFAULT_CLUSTER_TTL) {
                    Duration::ZERO => Some(Duration::MAX),
                    ttl => self.ages.get(source).and_then(|age| ttl.checked_sub(*age)),
                };
                if let (Some(status), Some(left)) = (status, left)
                    && status.liveness == Liveness::Stale
                {
                    (status.liveness, status.silent) = (Liveness::Live, true);
                    service.stale_in.insert(source.cluster.clone(), left);
                }
            }
        }
    }

    pub(crate) fn is_feed_read(&self) -> bool {
        !(self.errors.iter()).any(|error| matches!(error, Unread::Feed(_)))
    }

    pub(crate) fn shares(&self) -> impl Iterator<Item = &Share> {
        self.services.values().flat_map(|one| &one.view.shares)
    }

    /// The pages that count, of each cluster that has any.
    pub(crate) fn paged(&self) -> impl Iterator<Item = (&ClusterId, &StoredPages)> {
        let peers = self.peers.iter();
        peers.filter_map(|(source, peer)| Some((&source.cluster, peer.pages()?)))
    }

    /// The errors, and the clusters whose pages leave something unknown, in words.
    pub(crate) fn unknowns(&self) -> Vec<String> {
        let gaps = self.paged().filter_map(|(cluster, pages)| {
            let awaits = |one: &Service| one.view.awaits(cluster, &[], &[]).is_some();
            let is_partial = pages.is_absent() || self.services.values().any(awaits);
            let what = match pages.skipped().len() {
                0 if is_partial && pages.is_read() => "some pages".into(),
                0 => return None,
                count => counted(count, "page"),
            };
            Some(format!(
                "services may be missing: {what} of cluster {cluster} cannot be read. Run `cloudmap-mcs doctor`"
            ))
        });
        let errors = self.errors.iter().map(ToString::to_string);
        errors.chain(gaps).collect()
    }
}

impl Service {
    pub(crate) fn instances_of(&self, source: &Source) -> usize {
        self.instances.by_source.get(source).copied().unwrap_or(0)
    }
}
