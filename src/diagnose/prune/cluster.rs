//! `prune --cluster`. A missing page tells a reader nothing, so readers are told first what counts in
//! its place: an empty page over all keys or, for a rollback, the instances that stay.

use std::cell::RefCell;

use anyhow::{Result, anyhow};

use super::plan::{Selection, require_complete};
use super::remover::{Change, Remover};
use super::report::{Item, Kind, PruneReport};
use crate::cloudmap::Error;
use crate::diagnose::output::{progress, roughly};
use crate::diagnose::read::{Clusterset, PageService, Reader, WaitFor, unix_millis};
use crate::diagnose::summary::{clusters, no_such_cluster};
use crate::model::export::handover::{LEAVE_WAIT, READER_WAIT};
use crate::model::format::RawInstance;
use crate::model::format::beacon::Beacon;
use crate::model::format::pages::{Group, PAGES_IN_A_REPLY, Page};
use crate::model::{ClustersetId, Identity, Location, Writer};

pub(super) async fn prune(
    selection: &Selection<'_>,
    reader: Reader<'_>,
    remover: &Remover<'_>,
    report: &mut PruneReport,
) -> Result<()> {
    let (layout, found) = (&reader.access.layout, RefCell::new(Vec::new()));
    let inspect = |location: &Location, raw: &[RawInstance]| {
        (found.borrow_mut()).push(selection.item(Kind::Instances, location, raw));
    };
    let wait_for = match selection.force {
        true => WaitFor::Nobody,
        false => WaitFor::Cluster(selection.cluster),
    };
    let reader = Reader {
        wait_for,
        inspect: &inspect,
        ..reader
    };
    let set = require_complete(reader.read().await)?;
    let (mut found, feed) = (found.take(), layout.feed(selection.clusterset));
    found.push(selection.item(Kind::Beacon, &feed, &set.feed.instances));
    let plan = selection.plan(found, &set, report);
    plan.map_err(|refusal| anyhow!("nothing was removed: {refusal}"))?;

    if report.items.is_empty() {
        let why = no_such_cluster(selection.cluster, &clusters(&set));
        report.notes.extend(why.map(|why| format!("Note: {why}.")));
    }
    if !report.dry_run {
        // The report comes only when it is too late.
        report.warning.iter().for_each(|warning| progress(warning));
        remove(selection, &set, remover, report).await;
    }
    Ok(())
}

/// The beacon goes after the instances, so that a run which fails leaves the next one a beacon to
/// check. It goes before an empty page, since its absence makes readers look at the pages.
async fn remove(
    selection: &Selection<'_>,
    set: &Clusterset,
    remover: &Remover<'_>,
    report: &mut PruneReport,
) {
    use Kind::{Beacon, Instances, Pages, Service};
    let (before, wait, after): (&[_], _, &[_]) = match selection.for_rollback {
        true => (&[], READER_WAIT, &[Instances, Pages, Service, Beacon]),
        false => (&[Instances, Beacon], LEAVE_WAIT, &[Pages, Service]),
    };
    let remove = async |kinds: &[Kind], report: &mut PruneReport| {
        for kind in kinds {
            if report.errors.is_empty() {
                let is_planned = |item: &_, raw: &_| selection.is_planned(item, raw);
                remover.remove(report, *kind, is_planned).await;
            }
        }
    };
    announce(selection, set, remover, report).await;
    remove(before, report).await;
    if report.errors.is_empty() && report.of(Pages).next().is_some() {
        progress(&format!("Waiting {} for other clusters", roughly(wait)));
        tokio::time::sleep(wait).await;
    }
    remove(after, report).await;
}

/// Writes the last beacon, or the empty pages.
async fn announce(
    selection: &Selection<'_>,
    set: &Clusterset,
    remover: &Remover<'_>,
    report: &mut PruneReport,
) {
    let (clusterset, clock) = (selection.clusterset, unix_millis());
    let (kind, what) = match selection.for_rollback {
        true => (Kind::Beacon, "Writing a last beacon"),
        false => (Kind::Pages, "Emptying the pages"),
    };
    let write = async |item: &Item| {
        let pages = set.pages.iter().find(|one| one.location == item.location);
        let change = |raw: &RawInstance| match pages {
            _ if !selection.is_planned(item, raw) => None,
            Some(pages) => empty_page(raw, pages, set, (clusterset, clock)),
            None => last_beacon(raw, clusterset),
        };
        remover.apply(item, change).await
    };
    let outcomes = remover.each(what, report.of(kind).collect(), write).await;
    let is_denial = |error: &anyhow::Error| {
        error
            .downcast_ref()
            .is_some_and(Error::is_permission_denied)
    };
    match outcomes.into_iter().filter_map(Result::err).min_by_key(is_denial) {
        Some(error) if is_denial(&error) => report.notes.push(
            "IAM denies servicediscovery:RegisterInstance, so other clusters were not told, and keep the \
             endpoints in the pages for up to 4 minutes. The policy config/iam/prune.json allows it."
                .into(),
        ),
        error => report.errors.extend(error.map(|one| format!("{one:#}"))),
    }
}

/// The next heartbeat of a beacon that names pages, without them.
fn last_beacon(raw: &RawInstance, clusterset: &ClustersetId) -> Option<Change> {
    let mut last = Beacon::decode(&raw.attributes).ok()?;
    last.pages.take()?;
    last.heartbeat = last.heartbeat.saturating_add(1);
    last.written = unix_millis();
    Some(Change::Replace(last.encode(clusterset)))
}

/// Of many pages, a reader polls one group at a time, so each group needs an empty one. They replace
/// the first pages, and so need no room in the quota.
fn empty_page(
    raw: &RawInstance,
    pages: &PageService,
    set: &Clusterset,
    (clusterset, clock): (&ClustersetId, u64),
) -> Option<Change> {
    let source = pages.source.as_ref()?;
    let Writer::Uid(uid) = &source.writer else {
        return None;
    };
    let index = (set.peers.get(source)).and_then(|peer| peer.beacon.pages.as_ref());
    let (count, as_of) = index.map_or((0, 0), |index| (index.pages, index.as_of));
    let is_large = count.max(pages.ids.len()) > PAGES_IN_A_REPLY;
    let mut groups = Group::all().take(if is_large { usize::MAX } else { 1 });
    let group = groups.nth(pages.ids.binary_search(&raw.id).ok()?)?;
    let identity = Identity {
        cluster: source.cluster.clone(),
        clusterset: clusterset.clone(),
        uid: uid.clone(),
    };
    let version = pages.newest.max(as_of).max(clock).saturating_add(1);
    let attributes = Page::empty().in_group(group).encode(&identity, version);
    (attributes != raw.attributes).then_some(Change::Replace(attributes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::fixtures::{NOW, beacon, clusterset, identity, read_feed, source, with};
    use crate::model::Layout;
    use crate::model::format::attributes::stamp;
    use crate::model::format::pages::PageIndex;

    fn naming_pages(as_of: u64) -> RawInstance {
        let mut index = PageIndex::default();
        index.as_of = as_of;
        with(beacon("a", "u", 1, NOW), &[("MCS_PAGES", &index.encode())])
    }

    /// The versions of the empty pages that replace some of `count`.
    fn emptied(count: usize, newest: u64, as_of: u64) -> Vec<u64> {
        let pages = PageService {
            location: Layout::PerNamespace.pages(&clusterset(), &source("a", "u")),
            source: Some(source("a", "u")),
            is_named: true,
            ids: (0..count).map(|number| format!("{number:03}")).collect(),
            newest,
        };
        let set = read_feed(vec![naming_pages(as_of)]);
        let version = |id: &String| {
            let (id, attributes) = (id.clone(), Page::empty().encode(&identity("a", "u"), 1));
            let raw = RawInstance { id, attributes };
            match empty_page(&raw, &pages, &set, (&clusterset(), NOW))? {
                Change::Replace(attributes) => Some(stamp(&attributes)),
                Change::Remove => None,
            }
        };
        pages.ids.iter().filter_map(version).collect()
    }

    #[test]
    fn the_empty_page_is_newer_than_every_page_the_beacon_and_the_clock() {
        assert_eq!(emptied(1, 5, 5), [NOW + 1]);
        assert_eq!(emptied(2, NOW + 7, 5), [NOW + 8]);
        assert_eq!(emptied(2, NOW + 7, NOW + 20), [NOW + 21]);
    }

    #[test]
    fn every_group_gets_an_empty_page_where_readers_go_by_group() {
        let counts = [1, 40, 41].map(|count| emptied(count, 5, 5).len());
        assert_eq!(counts, [1, 1, 32]);
    }

    #[test]
    fn the_last_beacon_is_a_later_one_without_pages_and_is_written_once() {
        let mut raw = naming_pages(5);
        let Some(Change::Replace(attributes)) = last_beacon(&raw, &clusterset()) else {
            panic!("nothing is written");
        };
        let last = Beacon::decode(&attributes).unwrap();
        assert_eq!((last.position(), last.pages), ((1, 2), None));
        raw.attributes = attributes;
        assert!(last_beacon(&raw, &clusterset()).is_none());
    }
}
