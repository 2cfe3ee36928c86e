//! Judges how the clusterset is stored: what each format would cost, and the state of the pages.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::Finding;
use crate::diagnose::feed::Feed;
use crate::diagnose::output::{counted, joined, some_of};
use crate::diagnose::pages::ClusterPages;
use crate::diagnose::summary::Services;
use crate::model::format::attributes::Flaw;
use crate::model::format::pages::Page;
use crate::model::{ClusterId, Description, LocalExport, Share, Source};

/// AWS's price of one instance for a month.
const CENTS: usize = 10;

fn priced(instances: usize) -> String {
    let cents = instances * CENTS;
    format!(
        "{} (${}.{:02} a month)",
        counted(instances, "instance"),
        cents / 100,
        cents % 100
    )
}

/// `None` for the AWS controller's, which has no other format.
fn as_export(share: &Share) -> Option<LocalExport> {
    let Description::Full(published) = share.description.as_ref()? else {
        return None;
    };
    Some(LocalExport {
        spec: published.spec.clone(),
        targets: share.targets.clone(),
        left_out: None,
        copied_by: None,
        needs_instances: false,
    })
}

/// The clusterset's instances, beacons included: now, and in each format that not all of it has.
pub(crate) fn cost(services: &Services, feed: &Feed, pages: &[ClusterPages]) -> Finding {
    let pages = pages.iter().filter(|pages| pages.source.is_some());
    let pages: usize = pages.map(|pages| pages.ids.len()).sum();
    let (mut records, mut unpacked, mut unpackable) = (0, 0, 0);
    let mut exports: BTreeMap<&Source, Vec<_>> = BTreeMap::new();
    for (key, service) in services {
        for share in &service.shares {
            records += share.instances;
            unpacked += share
                .targets
                .iter()
                .map(|target| target.bindings.len().max(1))
                .sum::<usize>()
                .max(1);
            match as_export(share) {
                Some(export) => exports
                    .entry(&share.source)
                    .or_default()
                    .push((key, export)),
                None => unpackable += share.instances,
            }
        }
    }
    let beacons = feed.beacons.len();
    let mut parts = vec![format!("{} in use", priced(records + pages + beacons))];
    if records > unpackable {
        let packed: usize = exports
            .values()
            .map(|all| Page::count_for(all.iter().map(|(key, export)| (*key, export))))
            .sum();
        parts.push(format!(
            "about {} in the format packed",
            priced(packed + unpackable + beacons)
        ));
    }
    if pages > 0 {
        parts.push(format!(
            "about {} in the format instances",
            priced(unpacked + beacons)
        ));
    }
    Finding::ok(parts.join("; "))
}

/// `None` if the clusterset has no pages.
pub(crate) fn pages(services: &Services, feed: &Feed, all: &[ClusterPages]) -> Option<Finding> {
    let ours = all
        .iter()
        .filter_map(|pages| Some((pages.source.as_ref()?, pages)));
    let (named, unnamed): (Vec<_>, Vec<_>) = ours.partition(|(_, pages)| pages.index.is_some());
    let sizes = named.iter().map(|(source, pages)| {
        format!("{} of {}", counted(pages.ids.len(), "page"), source.cluster)
    });
    let mut problems = Vec::new();
    for (source, pages) in &named {
        problems.extend(unreadable(&source.cluster, pages));
    }
    let fails = !problems.is_empty();
    let unnamed = unnamed.iter().filter(|(_, pages)| !pages.ids.is_empty());
    problems.extend(unnamed.map(|(source, pages)| left_behind(source, pages.ids.len(), feed)));
    let old = needing_instances(services, feed);
    if !named.is_empty() && !old.is_empty() {
        problems.push((
            format!("a packed exporter also writes instances, for {}, which may not read pages", some_of(&old)),
            "Upgrade the controller there, with its change feed on, or prune a cluster that is gone".into(),
        ));
    }
    if problems.is_empty() {
        return (!named.is_empty()).then(|| Finding::ok(joined(sizes)));
    }
    let (messages, mut remedies): (Vec<_>, Vec<_>) = problems.into_iter().unzip();
    remedies.dedup();
    Some(Finding::fail(messages.join("; "), remedies.join(". ")).only_warn_if(!fails))
}

/// What is wrong, and the remedy.
type Problem = (String, String);

fn unreadable(cluster: &ClusterId, pages: &ClusterPages) -> Vec<Problem> {
    let skipped = pages.stored.skipped();
    let later = skipped
        .iter()
        .filter(|(_, flaw)| *flaw == Flaw::PageVersion)
        .count();
    let kinds = [
        (
            skipped.len() - later,
            "damaged",
            "Its controller writes a damaged page again within minutes. If this lasts, check that it runs, \
             and who else writes to the feed's namespace",
        ),
        (
            later,
            "of a later version",
            "Upgrade cloudmap-mcs to that cluster's release",
        ),
    ];
    let found = kinds.into_iter().filter(|(count, ..)| *count > 0);
    let describe = |(count, what, remedy): (usize, &str, &str)| {
        let message = format!(
            "cluster {cluster} has {}, {what}, so some of its services are not updated",
            counted(count, "page")
        );
        (message, remedy.to_owned())
    };
    found.map(describe).collect()
}

fn left_behind(source: &Source, count: usize, feed: &Feed) -> Problem {
    let cluster = &source.cluster;
    let remedy = match feed.beacons.get(source) {
        Some(peer) if peer.beacon.reads_pages => {
            "Its controller removes them within two minutes of a switch, if it runs".into()
        }
        Some(_) => format!(
            "Run `cloudmap-mcs prune --cluster {cluster}`, which takes nothing else from a live cluster"
        ),
        None => {
            format!("If its controller has stopped: cloudmap-mcs prune --cluster {cluster} --force")
        }
    };
    (
        format!(
            "cluster {cluster} has left behind {} that no beacon names",
            counted(count, "page")
        ),
        remedy,
    )
}

/// By the rule of the exporters: a beacon that does not say that it reads pages, or instances without one.
fn needing_instances<'a>(services: &'a Services, feed: &'a Feed) -> BTreeSet<&'a ClusterId> {
    let old = feed
        .beacons
        .iter()
        .filter(|(_, peer)| !peer.beacon.reads_pages);
    let writers = services
        .values()
        .flat_map(|service| &service.shares)
        .map(|share| &share.source);
    let unannounced = writers.filter(|source| !feed.beacons.contains_key(source));
    let sources = old.map(|(source, _)| source).chain(unannounced);
    sources.map(|source| &source.cluster).collect()
}
