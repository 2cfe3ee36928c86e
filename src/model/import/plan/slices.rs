//! Packs groups of endpoints into EndpointSlices, touching as few as it can.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use super::inputs::DesiredImport;
use super::step::{SliceWrite, Step, delete_slice};
use crate::model::Port;
use crate::model::import::objects::{ImportedSlice, ServiceContent, SliceContent, SliceEndpoint};
use crate::model::import::routes::EndpointGroup;
use crate::model::names::short_hash;

pub(crate) const MAX_ENDPOINTS: usize = 100;

/// Returns the writes and the deletions that give each of `services`, which have `parent` as their
/// content, a copy of the groups. The slices of unread clusters are left alone.
///
/// The writes are independent: in whatever order they land or fail, no endpoint is missing
/// meanwhile. One that moves stays in its old slice until a later plan finds it in the new one.
pub(super) fn plan(
    desired: &DesiredImport,
    parent: &ServiceContent,
    services: &[Arc<str>],
    groups: &[EndpointGroup],
    existing: &[Arc<ImportedSlice>],
) -> (Vec<Step>, Vec<Step>) {
    let movable = existing
        .iter()
        .filter(|slice| !slice.is_from(&desired.unread_clusters));
    let mut unclaimed = BTreeMap::from_iter(movable.map(|slice| (&*slice.name, slice)));
    let mut packings = Vec::new();
    let mut unplaced: BTreeSet<IpAddr> = BTreeSet::new();
    for service in services {
        for group in groups {
            let prefix = name_prefix(service, group);
            let slices: Vec<_> = unclaimed
                .extract_if(.., |name, _| name.starts_with(&prefix))
                .map(|(_, s)| s)
                .collect();
            let placed: BTreeSet<_> = slices.iter().flat_map(|slice| addresses(slice)).collect();
            unplaced.extend(
                group
                    .endpoints
                    .keys()
                    .filter(|address| !placed.contains(address)),
            );
            packings.push((service, group, prefix, slices));
        }
    }

    let (mut writes, mut deletions) = (Vec::new(), Vec::new());
    for (service, group, prefix, slices) in packings {
        for (name, old, endpoints) in pack(&prefix, group, &slices, &unplaced) {
            let content = SliceContent {
                owner: parent.owner.clone(),
                service: service.clone(),
                cluster: Some(group.cluster.clone()),
                family: group.family,
                headless: desired.shape.is_headless(),
                ports: group.ports.clone(),
                endpoints,
                stale: group.stale,
                per_cluster: parent.per_cluster,
            };
            match old {
                Some(old) if content.endpoints.is_empty() => deletions.push(delete_slice(old)),
                Some(old)
                    if old.intact
                        && old.content == content
                        && old.version.pages.is_some() == group.version.pages.is_some() => {}
                _ => writes.push(SliceWrite {
                    name,
                    old: old.cloned(),
                    content,
                    version: group.version.clone(),
                }),
            }
        }
    }
    // Traffic gets its new endpoints before it loses the old ones.
    writes.sort_by_key(|write| {
        !write
            .content
            .endpoints
            .iter()
            .any(|entry| entry.endpoint.ready)
    });
    let vacated = unclaimed
        .into_values()
        .filter(|slice| !addresses(slice).any(|address| unplaced.contains(&address)));
    deletions.extend(vacated.map(delete_slice));
    (writes.into_iter().map(Step::PutSlice).collect(), deletions)
}

fn addresses(slice: &ImportedSlice) -> impl Iterator<Item = IpAddr> {
    slice
        .content
        .endpoints
        .iter()
        .map(|entry| entry.endpoint.address)
}

/// A slice's name identifies its group, so that edited ports or labels are restored in place.
fn name_prefix(service: &str, group: &EndpointGroup) -> String {
    let ports = Port::list(&group.ports);
    format!(
        "{service}-{}-",
        short_hash([group.cluster.as_str(), group.family.as_str(), &ports])
    )
}

/// A slice's name, its present state if it exists, and its new endpoints.
type Packed<'a> = (Arc<str>, Option<&'a Arc<ImportedSlice>>, Vec<SliceEndpoint>);

/// Leaves endpoints in their slices, and adds the new ones. `unplaced` are the addresses that are
/// not yet in a slice of their own group.
fn pack<'a>(
    prefix: &str,
    group: &EndpointGroup,
    slices: &[&'a Arc<ImportedSlice>],
    unplaced: &BTreeSet<IpAddr>,
) -> Vec<Packed<'a>> {
    let mut waiting = group.endpoints.clone();
    let mut packed: Vec<Packed> = Vec::new();
    for slice in slices {
        let staying = slice.content.endpoints.iter().filter_map(|entry| {
            let address = entry.endpoint.address;
            let moving = !group.endpoints.contains_key(&address) && unplaced.contains(&address);
            waiting
                .remove(&address)
                .or_else(|| moving.then(|| entry.clone()))
        });
        let mut staying: Vec<_> = staying.collect();
        // Only an edit by someone else overfills a slice. The excess moves to other slices.
        for extra in staying.split_off(staying.len().min(MAX_ENDPOINTS)) {
            let address = extra.endpoint.address;
            let wanted = group.endpoints.get(&address);
            waiting.extend(wanted.map(|entry| (address, entry.clone())));
        }
        packed.push((slice.name.clone(), Some(slice), staying));
    }

    // Slices that are written anyway are filled first.
    packed.sort_by_key(|(_, old, endpoints)| {
        old.is_some_and(|old| old.content.endpoints == *endpoints)
    });
    let mut waiting = waiting.into_values().peekable();
    for (_, _, endpoints) in &mut packed {
        endpoints.extend(waiting.by_ref().take(MAX_ENDPOINTS - endpoints.len()));
    }
    let mut index = 0;
    while waiting.peek().is_some() {
        let name: Arc<str> = format!("{prefix}{index}").into();
        index += 1;
        if slices.iter().all(|slice| slice.name != name) {
            packed.push((name, None, waiting.by_ref().take(MAX_ENDPOINTS).collect()));
        }
    }
    packed
}
