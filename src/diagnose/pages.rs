//! Reads the pages of the clusters that export in the packed format.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use tokio::time::Instant;

use super::deadline::Deadline;
use super::feed::{Feed, WaitFor, unix_millis, watch_feed};
use super::output::counted;
use super::survey::{StoredService, Survey, SurveyError, survey};
use crate::cloudmap::{Access, Error, Operation};
use crate::model::format::RawInstance;
use crate::model::format::pages::{Group, PAGES_IN_A_REPLY, Page, PageIndex, Scope, StoredPages};
use crate::model::{ClustersetId, Layout, Location, Priority, ServiceKey, Share, Source};

/// One service of pages, as one read shows it.
#[derive(Debug)]
pub(crate) struct ClusterPages {
    pub location: Location,
    /// Absent if it is another clusterset's, or nothing tells whose it is.
    pub source: Option<Source>,
    /// What the source's beacon says of them. Without that they count for nothing.
    pub index: Option<PageIndex>,
    /// Of all its instances, sorted.
    pub ids: Vec<String>,
    pub stored: StoredPages,
}

impl ClusterPages {
    pub(crate) fn decode(
        location: Location,
        raw: &[RawInstance],
        feed: &Feed,
        (layout, clusterset): (&Layout, &ClustersetId),
    ) -> Self {
        let claimed = raw
            .iter()
            .filter_map(|raw| Page::claimed_source(&raw.attributes));
        let mut sources = feed.beacons.keys().cloned().chain(claimed);
        let source = sources.find(|source| layout.pages(clusterset, source) == location);
        let peer = source.as_ref().and_then(|source| feed.beacons.get(source));
        let index = peer.and_then(|peer| peer.beacon.pages.clone());
        let (mut stored, now) = (StoredPages::default(), Instant::now().into_std());
        stored.take_in(Scope::All, raw, now);
        if let Some(index) = &index {
            stored.announce(index, now, unix_millis());
        }
        let mut ids = Vec::from_iter(raw.iter().map(|raw| raw.id.clone()));
        ids.sort();
        Self {
            location,
            source,
            index,
            ids,
            stored,
        }
    }

    /// Gives the service the share that an importer would take from these pages, if it would.
    pub(crate) fn add_to(&self, key: &ServiceKey, service: &mut StoredService) {
        let (Some(source), Some(index)) = (&self.source, &self.index) else {
            return;
        };
        let shares = &mut service.shares;
        let place = shares.iter().position(|share| share.source == *source);
        if place.is_some() && !index.complete {
            return;
        }
        let instances = place.map_or(0, |place| shares.remove(place).instances);
        let share = self.stored.cover().find(key, index.since).share(source);
        shares.extend(share.map(|share| Share { instances, ..share }));
        shares.sort_by(|a, b| a.source.cmp(&b.source));
    }

    pub(crate) fn add_to_all(&self, services: &mut BTreeMap<ServiceKey, StoredService>) {
        for key in self
            .index
            .iter()
            .flat_map(|_| self.stored.cover().services())
        {
            services.entry(key).or_default();
        }
        for (key, service) in services {
            self.add_to(key, service);
        }
    }

    /// Says so if pages that count cannot be read.
    pub(crate) fn unreadable(&self) -> Option<String> {
        let (source, count) = (self.source.as_ref()?, self.stored.skipped().len());
        (count > 0 && self.index.is_some()).then(|| {
            let pages = counted(count, "page");
            format!(
                "{pages} of cluster {} cannot be read. Run `cloudmap-mcs doctor`",
                source.cluster
            )
        })
    }
}

/// Reads group by group if there may be too many for one reply. `expected` is how many there are.
pub(crate) async fn discover_pages(
    access: &Access,
    location: &Location,
    expected: Option<usize>,
) -> Result<Vec<RawInstance>, Error> {
    let read = |group| access.discover_group(location, group, Priority::First);
    let is_large = match expected {
        Some(count) => count > PAGES_IN_A_REPLY,
        // A writer gives every group a page before it gives the first another.
        None => read(Group::of_number(0)).await?.instances.len() > 1,
    };
    if !is_large {
        return Ok(access.discover(location, Priority::First).await?.instances);
    }
    let groups = try_join_all(Group::all().map(read)).await?;
    Ok(groups
        .into_iter()
        .flat_map(|group| group.instances)
        .collect())
}

/// The pages that beacons name, and those among the `listed` services.
pub(crate) async fn read_pages(
    access: &Access,
    clusterset: &ClustersetId,
    feed: &Feed,
    listed: &BTreeSet<Location>,
    deadline: Deadline,
) -> Result<Vec<ClusterPages>, Error> {
    let layout = &access.layout;
    let listed = listed
        .iter()
        .filter(|location| layout.holds_pages(clusterset, location));
    let mut expected: BTreeMap<_, _> = listed.map(|location| (location.clone(), None)).collect();
    for (source, peer) in &feed.beacons {
        let index = peer.beacon.pages.iter();
        expected.extend(index.map(|index| (layout.pages(clusterset, source), Some(index.pages))));
    }
    let reads = expected.into_iter().map(async |(location, expected)| {
        let raw = discover_pages(access, &location, expected).await?;
        Ok(ClusterPages::decode(
            location,
            &raw,
            feed,
            (layout, clusterset),
        ))
    });
    deadline
        .call(access, Operation::DiscoverInstances, try_join_all(reads))
        .await
}

/// The same, with a read of the feed of its own: the wait for heartbeats may use up the deadline.
/// Without the feed no page is read. Its failure is reported by whoever watches it.
pub(crate) async fn find_pages(
    access: &Access,
    clusterset: &ClustersetId,
    listed: &BTreeSet<Location>,
    deadline: Deadline,
) -> Result<Vec<ClusterPages>, Error> {
    match watch_feed(access, clusterset, WaitFor::Nobody, deadline).await {
        Ok(feed) => read_pages(access, clusterset, &feed, listed, deadline).await,
        Err(_) => Ok(Vec::new()),
    }
}

/// Every service of the clusterset, in whichever format, and the pages that were found.
pub(crate) async fn survey_both_formats(
    access: &Access,
    clusterset: &ClustersetId,
    deadline: Deadline,
) -> (Survey<StoredService>, Vec<ClusterPages>) {
    let mut found = survey(access, deadline, |found| {
        StoredService::decode(&found.instances, clusterset)
    })
    .await;
    let pages = find_pages(access, clusterset, &found.listed, deadline).await;
    let pages = pages.unwrap_or_else(|error| {
        found.errors.push(SurveyError::Failed(error));
        Vec::new()
    });
    for pages in &pages {
        pages.add_to_all(&mut found.services);
    }
    (found, pages)
}
