//! The services that would lose their last endpoint with a cluster.

use std::collections::BTreeMap;

use crate::diagnose::output::{counted, joined};
use crate::diagnose::pages::ClusterPages;
use crate::diagnose::survey::StoredService;
use crate::model::{ClusterId, ServiceKey, Share, Source};

/// The most that one source has of a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Holds {
    Export,
    Endpoint,
    ReadyEndpoint,
}

/// Much less than the shares themselves, since `prune` may run within the controller's memory limit.
#[derive(Default)]
pub(crate) struct Holdings(Vec<(Source, Holds)>);

impl Holdings {
    pub(crate) fn add(&mut self, shares: &[Share]) {
        for share in shares.iter().filter(|share| share.description.is_some()) {
            let holds = match share
                .targets
                .iter()
                .map(|target| target.endpoint.ready)
                .max()
            {
                Some(true) => Holds::ReadyEndpoint,
                Some(false) => Holds::Endpoint,
                None => Holds::Export,
            };
            self.0.push((share.source.clone(), holds));
        }
    }
}

pub(crate) fn add_pages(services: &mut BTreeMap<ServiceKey, Holdings>, pages: &ClusterPages) {
    for key in pages.stored.cover().services() {
        let mut stored = StoredService::default();
        pages.add_to(&key, &mut stored);
        services.entry(key).or_default().add(&stored.shares);
    }
}

/// The services that would be left with no ready endpoint, no endpoint or no export, and have one now.
pub(crate) fn last_exporter_of(
    services: &BTreeMap<ServiceKey, Holdings>,
    is_removed: impl Fn(&Source) -> bool,
) -> Vec<ServiceKey> {
    let loses = |Holdings(all): &Holdings| {
        let left = all.iter().filter(|(source, _)| !is_removed(source));
        left.map(|(_, holds)| holds).max() < all.iter().map(|(_, holds)| holds).max()
    };
    let losing = services.iter().filter(|(_, holdings)| loses(holdings));
    losing.map(|(key, _)| key.clone()).collect()
}

pub(crate) fn warning(cluster: &ClusterId, services: &[ServiceKey]) -> Option<String> {
    (!services.is_empty()).then(|| {
        format!(
            "WARNING: without cluster {cluster}, {} would have no endpoint to send traffic to: {}",
            counted(services.len(), "service"),
            joined(services)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::fixtures::*;

    #[test]
    fn a_service_is_named_unless_another_cluster_has_as_much_of_it() {
        let (a, b) = (
            || record("a", "u", "10.1.0.1"),
            || record("b", "v", "10.2.0.1"),
        );
        for (records, is_named) in [
            (vec![a()], true),
            (vec![not_ready(a())], true),
            (vec![a(), not_ready(b())], true),
            (vec![a(), b()], false),
            (vec![not_ready(a()), not_ready(b())], false),
            (vec![b()], false),
            (vec![a(), record("a", "rebuilt", "10.3.0.1")], false),
        ] {
            let mut holdings = Holdings::default();
            holdings.add(&decoded(&records).shares);
            let named =
                last_exporter_of(&[(web(), holdings)].into(), |one| *one == source("a", "u"));
            assert_eq!(named == [web()], is_named, "{records:?}");
        }
    }
}
