//! Judges a write to an import: without an excuse, no steady endpoint loses its place or its traffic.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, ensure};
use cloudmap_mcs::api::marks;
use cloudmap_mcs::testing::ServiceKey;
use serde_json::Value;

use super::Referee;
use crate::api_server::{Change, Kind, Name};
use crate::clusterset::routes::{self, Route, Routes};

impl Referee {
    /// Whether the slice was made after the clusters last agreed, from pages that were written before.
    fn is_new_but_stamped_earlier(&self, cluster: usize, name: &Name, slice: &Value) -> bool {
        let annotations = &slice["metadata"]["annotations"];
        let stamp = routes::text(&annotations[marks::STAMP]).parse::<u64>();
        self.clusters[cluster]
            .made
            .get(name)
            .is_some_and(|at| *at > self.agreed.0)
            && annotations[marks::PAGES].is_string()
            && stamp.is_ok_and(|stamp| stamp < self.agreed.1)
    }

    /// A duplicate's pods are promised only to itself, and the original's to everybody else, unless
    /// they have died and the duplicate may be its heir.
    fn is_promised(&self, cluster: usize, route: &Route) -> bool {
        let (silent, shunned) = (&self.excuses.silent, &self.excuses.shunned);
        self.duplicate.is_none_or(|(duplicate, id)| {
            let is_duplicates = self.duplicates_routes.contains(route);
            let has_died = silent.contains(id) && shunned.contains(&(None, id));
            route.cluster != id
                || is_duplicates == (cluster == duplicate) && (is_duplicates || !has_died)
        })
    }

    /// Without checks, a duplicate is the heir of a silent original, and decides the ports and families.
    fn is_dropped_by_heir(&self, route: &Route, imported: &Routes) -> bool {
        let kind = |of: &Route| (of.port_name.clone(), of.address.contains(':'));
        let of_heir = imported
            .keys()
            .filter(|one| one.cluster == route.cluster && self.duplicates_routes.contains(one));
        let kinds = BTreeSet::from_iter(of_heir.map(kind));
        self.excuses.silent.contains(&*route.cluster)
            && !kinds.is_empty()
            && !kinds.contains(&kind(route))
    }

    pub(super) fn judge_import(
        &self,
        cluster: usize,
        key: &ServiceKey,
        change: &Change,
        before: &Routes,
        after: &Routes,
    ) -> anyhow::Result<()> {
        let excuses = &self.excuses;
        // A deregistration has no version, so an old read of instances brings back any earlier type.
        let may_seem_headless = excuses.old_reads
            && (self.ever_headless.iter()).any(|(id, of)| {
                let mut ends = [*id, self.clusters[cluster].name].into_iter();
                of == key && ends.any(|end| excuses.feed_off.contains(end))
            });
        let loses_its_ip = change.name.kind != Kind::EndpointSlice
            && change.after.is_none()
            && !excuses.headless.contains(key)
            && !may_seem_headless;
        let record = &self.clusters[cluster];
        let others = record.slices[key].iter();
        let others = others.filter_map(|(name, slice)| (*name != change.name).then_some(slice));
        let slices = others.chain(&change.before).map(Arc::as_ref);
        let polled: BTreeSet<_> = slices.filter_map(polled_source).collect();
        let rests_on_instances = |id: &str| {
            id != record.name && polled.contains(id)
                || excuses.feed_off.contains(id)
                || excuses.silent.contains(id)
                || excuses.incomplete.contains(id)
                    && change.after.as_deref().and_then(polled_source) == Some(id)
        };
        let is_from_the_past = excuses.old_reads
            && (change.before.as_ref())
                .is_some_and(|slice| self.is_new_but_stamped_earlier(cluster, &change.name, slice));
        for (route, was_ready) in before {
            let held = (key.clone(), route.clone());
            if !self.ready.contains(&held)
                || excuses.interrupted.contains(&held)
                || !was_ready && excuses.unready.contains(&held)
                || excuses.restored_etcd
                || excuses.damaged.contains(key) && rests_on_instances(&route.cluster)
                || excuses.cut_short.contains(&(&route.cluster, key.clone()))
                    && (excuses.old_reads
                        || excuses.inherited_damage.contains(&*route.cluster)
                        || polled.contains(&*route.cluster))
                || self
                    .returns
                    .may_replay(cluster, key, route, is_from_the_past)
                || excuses.silent.contains(&*route.cluster)
                    && excuses.lost_pages.contains(&*route.cluster)
                || !self.is_promised(cluster, route)
                || !record.has_checks && self.is_dropped_by_heir(route, after)
            {
                continue;
            }
            ensure!(!loses_its_ip, "{key} lost its IP in spite of {route:?}");
            let is_ready = after
                .get(route)
                .with_context(|| format!("{key} lost {route:?}"))?;
            let is_excused = || {
                let mut importers = [None, Some(cluster)].into_iter();
                excuses.sidelined.contains(&*route.cluster)
                    || importers.any(|one| excuses.shunned.contains(&(one, &route.cluster)))
                    || excuses
                        .users
                        .get(&route.address)
                        .is_some_and(|users| users.len() > 1)
            };
            ensure!(
                *is_ready || !was_ready || is_excused(),
                "{key} took the traffic from {route:?}"
            );
        }
        Ok(())
    }
}

/// The cluster that a slice is from, unless it came from that cluster's pages.
fn polled_source(slice: &Value) -> Option<&str> {
    let metadata = &slice["metadata"];
    let source = metadata["labels"][marks::SOURCE_CLUSTER].as_str();
    source.filter(|_| metadata["annotations"][marks::PAGES].is_null())
}
