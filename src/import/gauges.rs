//! Counts the imports and their endpoints.

use std::collections::{BTreeMap, BTreeSet};

use super::state::ImportState;
use crate::model::ServiceKey;
use crate::model::conditions::{
    ADDRESS_SHARED, DECLARATION_DIFFERS, ENDPOINTS_REFUSED, FROZEN, SERVICE_SKIPPED, find_problem,
};
use crate::model::import::lifecycle::endpoint_problem;
use crate::model::import::objects::Manager;
use crate::worker::Context;

/// Only so many imports are named, in this order: causes before their effects.
pub(crate) const REASONS: &[&str] = &[
    "Failed",
    "Frozen",
    ENDPOINTS_REFUSED,
    "NoReadyEndpoints",
    "Foreign",
    SERVICE_SKIPPED,
    DECLARATION_DIFFERS,
    ADDRESS_SHARED,
    "TrafficOverridden",
    "OnlyStaleEndpoints",
];

/// The conditions that are also an Event, of which only the first is recorded.
pub(super) const WARNINGS: [&str; 4] = [
    ENDPOINTS_REFUSED,
    SERVICE_SKIPPED,
    ADDRESS_SHARED,
    DECLARATION_DIFFERS,
];

/// Returns the unhealthy imports, each with one of the [`REASONS`].
pub(crate) fn update(
    context: &Context,
    states: &BTreeMap<ServiceKey, ImportState>,
    rejected: Vec<ServiceKey>,
) -> Vec<(&'static str, ServiceKey)> {
    let (caches, metrics) = (&context.local.caches.import, &context.metrics);
    let mut imports = caches.imports.all();
    imports.retain(|(_, import)| import.manager == Manager::Us);
    metrics.imports.set(imports.len() as i64);

    let (mut failed, mut unhealthy) = (BTreeSet::from_iter(rejected), Vec::new());
    metrics.overridden_imports.reset();
    for (key, state) in states {
        let overridden = &state.last.steering.overridden;
        for (cluster, asked) in overridden {
            let labels = [cluster.as_str(), asked.as_str()];
            metrics.overridden_imports.with_label_values(&labels).inc();
        }
        unhealthy.extend((!overridden.is_empty()).then(|| ("TrafficOverridden", key.clone())));
        unhealthy.extend(state.last.foreign.then(|| ("Foreign", key.clone())));
        failed.extend(state.held_back.is_some().then(|| key.clone()));
    }
    unhealthy.extend(failed.into_iter().map(|key| ("Failed", key)));
    let (mut counts, mut stale) = (BTreeMap::new(), BTreeSet::new());
    metrics.refused_endpoints.reset();
    for (key, import) in imports {
        let slices = caches.existing(&key).slices;
        // An address is in several slices if its ports differ, and during a takeover.
        let (mut endpoints, mut refused) = (BTreeSet::new(), BTreeSet::new());
        for content in slices.iter().map(|slice| &slice.content) {
            stale.extend(content.cluster.clone().filter(|_| content.stale));
            for (cluster, entry) in content.cluster.iter().cycle().zip(&content.endpoints) {
                endpoints.insert((cluster, entry.endpoint.address, entry.endpoint.ready));
                let reason = entry.withheld.filter(|reason| reason.is_refusal());
                refused.extend(reason.map(|reason| (cluster, reason, entry.endpoint.address)));
            }
        }
        for (cluster, _, ready) in endpoints {
            counts.entry(cluster.clone()).or_insert([0, 0])[usize::from(ready)] += 1;
        }
        unhealthy.extend(endpoint_problem(&slices).map(|reason| (reason, key.clone())));
        for (cluster, reason, _) in refused {
            let labels = [cluster.as_str(), reason.as_str()];
            metrics.refused_endpoints.with_label_values(&labels).inc();
        }
        for kind in WARNINGS.into_iter().chain([FROZEN]) {
            unhealthy
                .extend(find_problem(&import.status.conditions, kind).map(|_| (kind, key.clone())));
        }
    }
    context.cloud_map.set_imported_as_stale(stale);
    metrics.imported_endpoints.reset();
    for (cluster, counts) in counts {
        for (ready, count) in ["false", "true"].into_iter().zip(counts) {
            metrics
                .imported_endpoints
                .with_label_values(&[cluster.as_str(), ready])
                .set(count);
        }
    }
    unhealthy
}
