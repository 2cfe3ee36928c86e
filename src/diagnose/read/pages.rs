//! Fetches the services that hold pages.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;

use super::Reader;
use crate::cloudmap::{Access, Error, Operation};
use crate::model::format::pages::{Group, PAGES_IN_A_REPLY, Page};
use crate::model::format::{RawInstance, attributes};
use crate::model::peers::Peers;
use crate::model::{Location, Priority, Source};

#[derive(Debug)]
pub(crate) struct PageService {
    pub location: Location,
    /// Absent if it is another clusterset's, or nothing tells whose it is.
    pub source: Option<Source>,
    /// Its source's beacon names it. Without that it counts for nothing.
    pub is_named: bool,
    /// Of all its instances, sorted.
    pub ids: Vec<String>,
    /// The highest of their versions.
    pub newest: u64,
}

pub(super) type Read = (PageService, Vec<RawInstance>);
/// Where to read, with the source whose beacon says so and its number of pages.
type Wanted = BTreeMap<Location, Option<(Source, usize)>>;

pub(super) fn named(reader: &Reader, peers: &Peers) -> Wanted {
    let named = peers.iter().filter_map(|(source, peer)| {
        let location = reader.access.layout.pages(reader.clusterset, source);
        let count = peer.beacon.pages.as_ref()?.pages;
        Some((location, Some((source.clone(), count))))
    });
    named.collect()
}

pub(super) fn unnamed(reader: &Reader, listed: &BTreeSet<Location>, named: &Wanted) -> Wanted {
    let others = listed.iter().filter(|one| !named.contains_key(one));
    let pages = others.filter(|one| reader.access.layout.holds_pages(reader.clusterset, one));
    pages.map(|location| (location.clone(), None)).collect()
}

/// Reads group by group if there may be too many for one reply. `expected` is how many there are.
pub(crate) async fn discover_pages(
    access: &Access,
    location: &Location,
    expected: Option<usize>,
) -> Result<Vec<RawInstance>, Error> {
    let read = |group| access.discover_group(location, Some(group), Priority::First);
    let is_large = match expected {
        Some(count) => count > PAGES_IN_A_REPLY,
        // A writer gives every group a page before it gives the first another.
        None => read(Group::of_number(0)).await?.instances.len() > 1,
    };
    if !is_large {
        return Ok(access.discover(location, Priority::First).await?.instances);
    }
    let groups = try_join_all(Group::all().map(read)).await?;
    Ok(groups.into_iter().flat_map(|one| one.instances).collect())
}

impl Reader<'_> {
    pub(super) async fn read_pages(&self, wanted: Wanted) -> Result<Vec<Read>, Error> {
        let reads = wanted.into_iter().map(async |(location, named)| {
            let (named, expected) = named.unzip();
            let raw = discover_pages(self.access, &location, expected).await?;
            let all = || raw.iter().map(|one| &one.attributes);
            let is_owner =
                |one: &Source| self.access.layout.pages(self.clusterset, one) == location;
            let service = PageService {
                is_named: named.is_some(),
                source: named.or_else(|| all().filter_map(Page::claimed_source).find(is_owner)),
                ids: Vec::from_iter(BTreeSet::from_iter(raw.iter().map(|one| one.id.clone()))),
                newest: all().map(attributes::stamp).max().unwrap_or(0),
                location,
            };
            Ok((service, raw))
        });
        let reads = try_join_all(reads);
        (self.deadline)
            .call(self.access, Operation::DiscoverInstances, reads)
            .await
    }
}
