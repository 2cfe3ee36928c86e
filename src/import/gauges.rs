//! Counts the imports and their endpoints.

use std::collections::{BTreeMap, BTreeSet};

use super::Importer;
use crate::model::conditions::{FROZEN, is_true};
use crate::model::import::objects::Manager;
use crate::telemetry::UnhealthyObjects;

const REASONS: &[&str] = &[
    "Failed",
    "Frozen",
    "OnlyStaleEndpoints",
    "NoReadyEndpoints",
    "Foreign",
];

pub struct Gauges {
    unhealthy: UnhealthyObjects,
}

impl Gauges {
    pub fn new() -> Self {
        Self {
            unhealthy: UnhealthyObjects::new("ServiceImport", REASONS),
        }
    }

    pub fn update(&mut self, importer: &Importer) {
        let (caches, metrics) = (&importer.local.caches.import, &importer.metrics);
        let mut imports = caches.imports.all();
        imports.retain(|(_, import)| import.manager == Manager::Us);
        metrics.imports.set(imports.len() as i64);

        let mut unhealthy: Vec<_> = importer
            .work
            .rejected()
            .into_iter()
            .map(|key| ("Failed", key))
            .collect();
        let notes = importer.notes.lock().clone();
        unhealthy.extend(
            notes
                .into_iter()
                .filter(|(_, notes)| notes.foreign)
                .map(|(key, _)| ("Foreign", key)),
        );
        let mut counts = BTreeMap::new();
        for (key, import) in imports {
            let slices = caches.slices.of_service(&key);
            // An address is in several slices if its ports differ, and during a takeover.
            let endpoints: BTreeSet<_> = slices
                .iter()
                .flat_map(|slice| {
                    let (content, held) = (&slice.content, slice.content.endpoints.iter());
                    held.map(|held| (&content.cluster, held.endpoint.address, held.endpoint.ready))
                })
                .collect();
            for (cluster, _, ready) in &endpoints {
                if let Some(cluster) = cluster {
                    counts.entry(cluster.clone()).or_insert([0, 0])[usize::from(*ready)] += 1;
                }
            }
            let mut serving = slices
                .iter()
                .filter(|s| s.content.endpoints.iter().any(|held| held.endpoint.ready))
                .peekable();
            if serving.peek().is_none() {
                unhealthy.push(("NoReadyEndpoints", key.clone()));
            } else if serving.all(|slice| slice.content.stale) {
                unhealthy.push(("OnlyStaleEndpoints", key.clone()));
            }
            if is_true(&import.status.conditions, FROZEN) {
                unhealthy.push(("Frozen", key));
            }
        }
        metrics.imported_endpoints.reset();
        for (cluster, counts) in counts {
            for (ready, count) in ["false", "true"].into_iter().zip(counts) {
                metrics
                    .imported_endpoints
                    .with_label_values(&[cluster.as_str(), ready])
                    .set(count);
            }
        }
        self.unhealthy.publish(metrics, &unhealthy);
    }
}
