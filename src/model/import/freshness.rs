//! The guard for restarts. An import records the versions that it reflects, and a cluster's endpoints
//! stay as they are until reads have reached those.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::objects::{Existing, ImportedSlice, Recorded};
use super::plan::{Step, put_metadata};
use crate::api::marks;
use crate::model::view::{Awaited, Imported, View};
use crate::model::{ClusterId, Versions};

fn slices_of<'a>(
    existing: &'a Existing,
    cluster: &ClusterId,
) -> impl Iterator<Item = &'a ImportedSlice> {
    let slices = existing.all_slices().map(AsRef::as_ref);
    slices.filter(move |slice: &&ImportedSlice| slice.content.cluster.as_ref() == Some(cluster))
}

/// The import's own record, of what no slice records.
fn of_import(existing: &Existing) -> BTreeMap<ClusterId, Versions> {
    let text = existing.annotation(marks::PAGES).unwrap_or_default();
    let parse = |entry: &str| {
        let (cluster, versions) = entry.split_once(':')?;
        Some((cluster.parse().ok()?, Versions::parse(versions)?))
    };
    text.split(' ').filter_map(parse).collect()
}

/// Every version that the import's objects record, or are remembered to.
pub(crate) fn recorded(existing: &Existing) -> Recorded {
    let slices = existing.all_slices();
    let of_slices =
        slices.filter_map(|one| one.content.cluster.clone().zip(one.version.pages.clone()));
    let remembered = existing.remembered.iter().cloned();
    of_slices
        .chain(of_import(existing))
        .chain(remembered)
        .collect()
}

/// `view`, in the form that is no older than the import.
pub(crate) fn for_import(mut view: View, existing: &Existing) -> View {
    view.keep_later_instances(|cluster| {
        let polled = slices_of(existing, cluster).filter(|slice| slice.version.pages.is_none());
        polled.map(|slice| slice.version.stamp).max()
    });
    view
}

/// The clusters of which `view` knows nothing, or may be older than the import. `listed` are those
/// that the import has.
pub(crate) fn awaited(
    view: &View,
    existing: &Existing,
    listed: &BTreeSet<ClusterId>,
) -> BTreeMap<ClusterId, Awaited> {
    let recorded = recorded(existing);
    let departed = recorded.iter().map(|(cluster, _)| cluster);
    let clusters = departed
        .filter(|cluster| view.is_paged(cluster))
        .chain(listed);
    let awaits = |cluster: &ClusterId| {
        let served = ports_by_address(view, cluster);
        let slices = slices_of(existing, cluster).map(|slice| Imported {
            version: slice.version.clone(),
            has_more: has_more(slice, &served),
        });
        let versions = recorded.iter().filter(|(of, _)| of == cluster);
        let versions = Vec::from_iter(versions.map(|(_, versions)| versions));
        let awaited = view.awaits(cluster, &Vec::from_iter(slices), &versions)?;
        Some((cluster.clone(), awaited))
    };
    let clusters = BTreeSet::from_iter(clusters);
    clusters.into_iter().filter_map(awaits).collect()
}

/// The ports that the cluster's endpoints serve.
fn ports_by_address(view: &View, cluster: &ClusterId) -> BTreeMap<IpAddr, Vec<u16>> {
    let shares = view.shares.iter();
    let shares = shares.filter(|share| share.source.cluster == *cluster);
    let mut served: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for target in shares.flat_map(|share| &share.targets) {
        let ports = served.entry(target.endpoint.address).or_default();
        ports.extend(target.bindings.iter().map(|binding| binding.endpoint_port));
    }
    served
}

/// Whether the slice has an endpoint or a port that is not `served`.
fn has_more(slice: &ImportedSlice, served: &BTreeMap<IpAddr, Vec<u16>>) -> bool {
    let content = &slice.content;
    content.endpoints.iter().any(|held| {
        let ports = served.get(&held.endpoint.address);
        ports.is_none_or(|ports| content.ports.iter().any(|one| !ports.contains(&one.port)))
    })
}

/// The import records the versions that no slice does: those that delete a slice, and those of a
/// change that leaves every slice as it is.
pub(crate) fn record_versions(mut steps: Vec<Step>, view: &View, existing: &Existing) -> Vec<Step> {
    let old = of_import(existing);
    let mut new = old.clone();
    for slice in existing.all_slices() {
        let (Some(cluster), 1..) = (&slice.content.cluster, slice.version.stamp) else {
            continue;
        };
        let deletes =
            |step: &Step| matches!(step, Step::DeleteSlice { name, .. } if *name == slice.name);
        let version = if steps.iter().any(deletes) {
            // An old read of the feed could name pages that still have what instances have withdrawn.
            let stamps = slices_of(existing, cluster).map(|slice| slice.version.stamp);
            let stamps = stamps.chain(view.newest_stamp(cluster));
            let of_instances = || Versions::of(stamps.max().unwrap_or(0).saturating_add(1));
            Some(view.version_of(cluster).unwrap_or_else(of_instances))
        } else if steps.is_empty()
            && has_unrecorded_change(view, existing, cluster, old.get(cluster))
        {
            view.version_of(cluster)
        } else {
            None
        };
        let version = version.filter(|_| view.may_have_pages(cluster));
        new.extend(version.map(|version| (cluster.clone(), version)));
    }
    let stays = !steps
        .iter()
        .any(|step| matches!(step, Step::DeleteImport { .. }));
    let import = existing.import.as_ref().filter(|_| new != old && stays);
    let Some(put) = import.and_then(|import| put_metadata(import, import.metadata())) else {
        return steps;
    };
    new.retain(|cluster, _| view.may_have_pages(cluster));
    if !matches!(steps.first(), Some(Step::PutImport { .. })) {
        steps.insert(0, put);
    }
    if let Some(Step::PutImport { metadata, .. }) = steps.first_mut() {
        let entries: Vec<_> = new
            .iter()
            .map(|(cluster, versions)| format!("{cluster}:{versions}"))
            .collect();
        metadata
            .annotations
            .insert(marks::PAGES.into(), entries.join(" "));
    }
    steps
}

fn has_unrecorded_change(
    view: &View,
    existing: &Existing,
    cluster: &ClusterId,
    of_import: Option<&Versions>,
) -> bool {
    let of_slices = slices_of(existing, cluster).filter_map(|slice| slice.version.pages.as_ref());
    let newest = of_slices.chain(of_import).map(Versions::newest).max();
    newest.is_some_and(|newest| view.has_change_after(cluster, newest))
        && view.awaits(cluster, &[], of_import.as_slice()).is_none()
}

#[cfg(test)]
mod tests;
