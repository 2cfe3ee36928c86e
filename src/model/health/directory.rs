//! The ready endpoints of all services that this cluster knows, by the cluster that they are from.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use super::verdict::Owner;
use crate::model::{ClusterId, ServiceKey, Source};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Listed {
    pub address: IpAddr,
    /// The TCP port to check. Absent if it has none, or must not be dialled.
    pub port: Option<u16>,
    /// Its cluster's heartbeat has stopped. After a restart, services can differ in that.
    pub is_silent: bool,
}

#[derive(Debug)]
pub(super) struct Entry {
    /// As the last reconcile saw it.
    pub owner: Arc<Owner>,
    pub services: BTreeMap<ServiceKey, Box<[Listed]>>,
    /// How many of the services have each address, with each value of `is_silent`.
    addresses: BTreeMap<(IpAddr, bool), u32>,
}

impl Entry {
    pub(super) fn has(&self, address: IpAddr) -> bool {
        let mut found = self.addresses.range((address, false)..=(address, true));
        found.next().is_some()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Directory(BTreeMap<Source, Entry>);

impl Directory {
    pub(super) fn entries(&self) -> impl Iterator<Item = (&Source, &Entry)> {
        self.0.iter()
    }

    pub(super) fn get(&self, source: &Source) -> Option<&Entry> {
        self.0.get(source)
    }

    pub(crate) fn lists(&self, source: &Source, key: &ServiceKey) -> bool {
        (self.get(source)).is_some_and(|entry| entry.services.contains_key(key))
    }

    /// Replaces the service's endpoints. Returns the services that may now share an address with
    /// another cluster, or no longer do.
    pub(crate) fn list(
        &mut self,
        key: &ServiceKey,
        listings: Vec<(Arc<Owner>, Vec<Listed>)>,
    ) -> BTreeSet<ServiceKey> {
        let mut new = BTreeMap::new();
        for (owner, mut listed) in listings {
            listed.sort_by_key(|one| (one.address, one.port.is_none(), one.port));
            listed.dedup_by_key(|one| one.address);
            new.insert(owner.source.clone(), listed);
            let entry = self.0.entry(owner.source.clone()).or_insert_with(|| Entry {
                owner: owner.clone(),
                services: BTreeMap::new(),
                addresses: BTreeMap::new(),
            });
            entry.owner = owner;
        }
        let mut changed = Vec::new();
        for (source, entry) in &mut self.0 {
            let new = new.remove(source).unwrap_or_default();
            let old = entry.services.remove(key).unwrap_or_default();
            let [before, after] = [&*old, &*new]
                .map(|all| BTreeSet::from_iter(all.iter().map(|one| (one.address, one.is_silent))));
            for listed in before.symmetric_difference(&after) {
                let count = entry.addresses.remove(listed).unwrap_or(0);
                let count = if after.contains(listed) {
                    count + 1
                } else {
                    count.saturating_sub(1)
                };
                entry
                    .addresses
                    .extend((count > 0).then_some((*listed, count)));
                changed.push((entry.owner.clone(), listed.0));
            }
            entry
                .services
                .extend((!new.is_empty()).then(|| (key.clone(), new.into())));
        }
        self.0.retain(|_, entry| !entry.services.is_empty());
        changed.retain(|(owner, address)| {
            (self.0.values()).any(|other| other.owner.is_other_than(owner) && other.has(*address))
        });
        self.services_at(
            &changed.into_iter().map(|(_, address)| address).collect(),
            |_| true,
        )
    }

    /// The clusters other than `owner` that have the address, and whose heartbeat has not stopped.
    pub(crate) fn live_others_at(
        &self,
        address: IpAddr,
        owner: &Owner,
    ) -> impl Iterator<Item = &ClusterId> {
        let has_it = move |entry: &&Entry| {
            entry.owner.is_other_than(owner) && entry.addresses.contains_key(&(address, false))
        };
        self.0
            .values()
            .filter(has_it)
            .map(|entry| &entry.owner.source.cluster)
    }

    /// The services that the clusters with this id have.
    pub(crate) fn services_of(&self, cluster: &ClusterId) -> impl Iterator<Item = &ServiceKey> {
        let entries = (self.0.iter()).filter(move |(source, _)| source.cluster == *cluster);
        entries.flat_map(|(_, entry)| entry.services.keys())
    }

    /// The services in which a cluster that is `wanted` has any of these addresses.
    pub(crate) fn services_at(
        &self,
        addresses: &BTreeSet<IpAddr>,
        wanted: impl Fn(&Owner) -> bool,
    ) -> BTreeSet<ServiceKey> {
        let has_any =
            |entry: &&Entry| wanted(&entry.owner) && addresses.iter().any(|one| entry.has(*one));
        let services = self.0.values().filter(has_any);
        let services = services.flat_map(|entry| &entry.services);
        let services =
            services.filter(|(_, all)| all.iter().any(|one| addresses.contains(&one.address)));
        services.map(|(key, _)| key.clone()).collect()
    }
}
