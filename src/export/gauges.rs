//! Counts the exports by their conditions.

use crate::api::ConditionStatus::{False, True, Unknown};
use crate::model::conditions::{
    CONFLICT, FAILED, FOREIGN_SERVICE, READY, REGISTERED, SERVING, VALID, find, is_true,
};
use crate::telemetry::UnhealthyObjects;
use crate::worker::Context;

pub(super) const REASONS: &[&str] = &[
    "Failed",
    "Conflict",
    "Invalid",
    "NotRegistered",
    FOREIGN_SERVICE,
];

pub(super) fn update(context: &Context, published: &UnhealthyObjects) {
    let exports = context.local.caches.export.exports.all();
    for kind in [VALID, READY, SERVING, CONFLICT, REGISTERED] {
        for status in [True, False, Unknown] {
            let shown = exports
                .iter()
                .map(|(_, export)| find(&export.conditions, kind));
            let count = shown
                .filter(|shown| shown.map_or(Unknown, |c| c.status) == status)
                .count();
            context
                .metrics
                .exports
                .with_label_values(&[kind, status.as_str()])
                .set(count as i64);
        }
    }
    let mut unhealthy = Vec::new();
    for (key, export) in &exports {
        let conditions = &export.conditions;
        let registered = find(conditions, REGISTERED).map(|one| &*one.reason);
        if find(conditions, VALID).is_some_and(|valid| valid.status == False) {
            unhealthy.push(("Invalid", key.clone()));
        } else if find(conditions, READY).is_some_and(|ready| &*ready.reason == FAILED) {
            unhealthy.push(("Failed", key.clone()));
        } else if registered == Some(FAILED) {
            unhealthy.push(("NotRegistered", key.clone()));
        } else if registered == Some(FOREIGN_SERVICE) {
            unhealthy.push((FOREIGN_SERVICE, key.clone()));
        }
        if is_true(conditions, CONFLICT) {
            unhealthy.push(("Conflict", key.clone()));
        }
    }
    published.publish(&context.metrics, &unhealthy);
}
