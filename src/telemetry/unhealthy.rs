//! The one series that names objects, and the cap that keeps it small.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::Metrics;
use crate::model::ServiceKey;

/// For each kind of object.
const MAX_NAMED_OBJECTS: usize = 100;

/// The unhealthy objects of one kind, as last published.
pub(crate) struct UnhealthyObjects {
    kind: &'static str,
    reasons: &'static [&'static str],
    named: Mutex<BTreeSet<(&'static str, ServiceKey)>>,
}

impl UnhealthyObjects {
    pub(crate) fn new(kind: &'static str, reasons: &'static [&'static str]) -> Self {
        Self {
            kind,
            reasons,
            named: Mutex::default(),
        }
    }

    /// Where the cap cuts, objects with an earlier reason are named first.
    pub(crate) fn publish(&self, metrics: &Metrics, objects: &[(&'static str, ServiceKey)]) {
        let mut named = BTreeSet::new();
        for reason in self.reasons {
            let affected = objects.iter().filter(|(why, _)| why == reason);
            let count = affected.clone().count();
            metrics
                .unhealthy_objects
                .with_label_values(&[self.kind, reason])
                .set(count as i64);
            named.extend(affected.take(MAX_NAMED_OBJECTS - named.len()).cloned());
        }
        let mut last = self.named.lock();
        for (reason, key) in last.symmetric_difference(&named) {
            let labels = [self.kind, reason, key.namespace(), key.name()];
            // Removal fails for a series that is not there, which is then a new one.
            if metrics
                .unhealthy_object
                .remove_label_values(&labels)
                .is_err()
            {
                metrics.unhealthy_object.with_label_values(&labels).set(1);
            }
        }
        *last = named;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_capped_counts_are_not_and_recovered_objects_go() {
        let metrics = Metrics::new().unwrap();
        let named = || {
            metrics
                .render()
                .unwrap()
                .matches("_unhealthy_object{")
                .count()
        };
        let objects: Vec<_> = (0..150)
            .map(|n| ("Failed", ServiceKey::new("demo", &format!("s{n}")).unwrap()))
            .collect();
        let unhealthy = UnhealthyObjects::new("ServiceExport", &["Failed"]);
        unhealthy.publish(&metrics, &objects);
        assert_eq!(named(), 100);
        assert_eq!(
            metrics
                .unhealthy_objects
                .with_label_values(&["ServiceExport", "Failed"])
                .get(),
            150
        );
        unhealthy.publish(&metrics, &objects[148..]);
        assert_eq!(named(), 2);
    }
}
