//! `prune --empty`: the services and namespaces of ours that hold nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use parking_lot::Mutex;

use super::plan::require_complete;
use super::remover::Remover;
use super::report::{Item, Kind, PruneReport};
use crate::cloudmap::Operation;
use crate::cloudmap::wire::Namespace;
use crate::diagnose::output::some_of;
use crate::diagnose::read::{Reader, WaitFor, pace};
use crate::model::{Location, NAMESPACE_DESCRIPTION};

pub(super) async fn prune(
    mut reader: Reader<'_>,
    remover: &Remover<'_>,
    report: &mut PruneReport,
) -> Result<()> {
    reader.wait_for = WaitFor::Nobody;
    let (access, set) = (reader.access, require_complete(reader.read().await)?);
    let feed = access.layout.feed(reader.clusterset);
    let services = (set.services.iter()).filter(|(_, one)| one.instances.counts.total == 0);
    let mut to_delete = BTreeSet::from_iter(services.map(|(key, _)| access.layout.locate(key)));
    to_delete.extend(set.feed.instances.is_empty().then(|| feed.clone()));
    let mut unnamed = BTreeSet::new();
    for pages in &set.pages {
        match &pages.source {
            _ if pages.ids.is_empty() => to_delete.extend([pages.location.clone()]),
            Some(source) if !pages.is_named => unnamed.extend([&source.cluster]),
            _ => {}
        }
    }
    to_delete.retain(|location| access.services.get(location).is_some_and(|one| one.ours));

    let mut namespaces = access.services.covered();
    if !access.layout.covers(&feed.namespace) {
        namespaces.extend(access.namespaces.lookup(&feed.namespace)?);
    }
    // The read misses a service whose name no Kubernetes Service could have.
    let candidates = emptied(&namespaces, &set.listed, &to_delete);
    let listed = Mutex::new(set.listed.clone());
    let note = |location: &Location| listed.lock().extend([location.clone()]);
    let pace = pace(&note);
    let listings = (candidates.iter()).map(|one| access.services.list_namespace(one, &pace));
    let deadline = reader.deadline.capped(Duration::MAX);
    let listing = deadline.call(access, Operation::ListServices, try_join_all(listings));
    let unlisted = listing.await.err();
    let emptied = emptied(&candidates, &listed.lock(), &to_delete);
    let names = BTreeSet::from_iter(emptied.iter().map(|one| one.name.clone()));
    let namespaces = names.into_iter().map(|namespace| {
        let service = "".into();
        (Kind::Namespace, Location { namespace, service })
    });
    let services = to_delete.into_iter().map(|one| (Kind::Service, one));
    let item = |(kind, location)| Item::new(kind, &location, Vec::new());
    report.items.extend(services.chain(namespaces).map(item));
    let beacons = Vec::from_iter(set.peers.iter().map(|(source, _)| &source.cluster));
    let notes = [
        (!unnamed.is_empty()).then(|| {
            let ids = some_of(unnamed);
            format!("Pages that no beacon names stay, of {ids}. `prune --cluster ID --yes` removes them.")
        }),
        unlisted.map(|error| {
            format!("A namespace above may hold a service that was not listed, and would then stay: {error}.")
        }),
        (!beacons.is_empty()).then(|| {
            let ids = some_of(beacons);
            format!("The change feed stays for the beacons of {ids}. `prune --cluster ID --yes` removes a retired cluster's.")
        }),
    ];
    report.notes.extend(notes.into_iter().flatten());
    if !report.dry_run {
        remover.remove(report, Kind::Service, |_, _| true).await;
        remover.remove(report, Kind::Namespace, |_, _| true).await;
    }
    Ok(())
}

/// The namespaces of ours that hold nothing but `to_delete`.
fn emptied(
    namespaces: &[Arc<Namespace>],
    listed: &BTreeSet<Location>,
    to_delete: &BTreeSet<Location>,
) -> Vec<Arc<Namespace>> {
    let occupied: BTreeSet<_> = listed
        .difference(to_delete)
        .map(|location| &location.namespace)
        .collect();
    let is_removed = |namespace: &&Arc<Namespace>| {
        namespace.description.as_deref() == Some(NAMESPACE_DESCRIPTION)
            && !occupied.contains(&namespace.name)
    };
    namespaces.iter().filter(is_removed).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_goes_only_if_it_is_ours_and_all_its_services_go() {
        let namespace = |name: &str, description: &str| {
            Arc::new(Namespace {
                name: name.into(),
                description: Some(description.into()),
                ..Namespace::default()
            })
        };
        let at = |namespace: &str, service: &str| Location {
            namespace: namespace.into(),
            service: service.into(),
        };
        let all = [
            namespace("bare", NAMESPACE_DESCRIPTION),
            namespace("drained", NAMESPACE_DESCRIPTION),
            namespace("used", NAMESPACE_DESCRIPTION),
            namespace("theirs", "Terraform"),
        ];
        let to_delete = [at("drained", "x"), at("used", "x")];
        let listed = to_delete.iter().cloned().chain([at("used", "y")]).collect();
        assert_eq!(emptied(&all, &listed, &to_delete.into()), all[..2]);
    }
}
