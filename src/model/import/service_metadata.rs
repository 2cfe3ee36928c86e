//! The labels and annotations that an operator wants on derived Services. Annotations on the Service
//! list their keys, so that they can be removed again while those of others stay.

use std::sync::Arc;

use crate::api::marks::{self, is_mark};
use crate::model::{KeyPattern, Metadata};

/// `--derived-service-label`, `--derived-service-annotation` and `--derived-service-inherit`.
#[derive(Clone, Debug, Default)]
pub(crate) struct MetadataRules {
    pub labels: Metadata,
    pub annotations: Metadata,
    pub inherit: Vec<KeyPattern>,
}

/// Most clusters want none, so a Service holds it behind an `Option`.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub(crate) struct ServiceMetadata {
    pub labels: Metadata,
    pub annotations: Metadata,
}

impl MetadataRules {
    /// From the import's labels and annotations. The operator's values win, so that no exporter can undo them.
    pub(crate) fn apply(
        &self,
        labels: &Metadata,
        annotations: &Metadata,
    ) -> Option<Arc<ServiceMetadata>> {
        let combine = |exported: &Metadata, fixed: &Metadata| {
            let inherited = exported.iter().filter(|(key, _)| {
                !is_mark(key) && self.inherit.iter().any(|pattern| pattern.matches(key))
            });
            let all = inherited.chain(fixed);
            all.map(|(key, value)| (key.clone(), value.clone()))
                .collect()
        };
        ServiceMetadata::new(
            combine(labels, &self.labels),
            combine(annotations, &self.annotations),
        )
    }
}

impl ServiceMetadata {
    fn new(labels: Metadata, annotations: Metadata) -> Option<Arc<Self>> {
        let is_empty = labels.is_empty() && annotations.is_empty();
        (!is_empty).then(|| {
            Arc::new(Self {
                labels,
                annotations,
            })
        })
    }

    /// Picks what we set out of everything that a Service has.
    pub(crate) fn ours_among(labels: &Metadata, annotations: &Metadata) -> Option<Arc<Self>> {
        let listed = |all: &Metadata, list: &str| {
            let keys = annotations
                .get(list)
                .into_iter()
                .flat_map(|keys| keys.split(','));
            let held = keys
                .filter(|key| !is_mark(key))
                .filter_map(|key| all.get_key_value(key));
            held.map(|(key, value)| (key.clone(), value.clone()))
                .collect()
        };
        Self::new(
            listed(labels, marks::SET_LABELS),
            listed(annotations, marks::SET_ANNOTATIONS),
        )
    }

    /// The annotations, with the two that list the keys.
    pub(crate) fn annotations_with_lists(&self) -> Metadata {
        let mut all = self.annotations.clone();
        for (list, set) in [
            (marks::SET_LABELS, &self.labels),
            (marks::SET_ANNOTATIONS, &self.annotations),
        ] {
            if !set.is_empty() {
                let keys: Vec<_> = set.keys().map(String::as_str).collect();
                all.insert(list.into(), keys.join(","));
            }
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::import::objects::ImportMetadata;

    fn map(pairs: &[(&str, &str)]) -> Metadata {
        pairs
            .iter()
            .map(|(k, v)| ((*k).into(), (*v).into()))
            .collect()
    }

    #[test]
    fn chosen_keys_are_inherited_under_the_operators_own_and_found_again() {
        let exported = map(&[
            ("team", "pay"),
            ("tier", "1"),
            ("x.io/a", "b"),
            ("other", "c"),
        ]);
        let import = ImportMetadata::new(&exported, &exported, |_| true, "origin".into());
        assert_eq!(
            MetadataRules::default().apply(&import.labels, &import.annotations),
            None
        );

        let patterns = [
            "team",
            "tier",
            "x.io/*",
            "app.kubernetes.io/*",
            "cloudmap-mcs.internal/*",
        ];
        let rules = MetadataRules {
            labels: map(&[("tier", "2")]),
            annotations: map(&[("note", "a, b")]),
            inherit: patterns.map(|key| key.parse().unwrap()).into(),
        };
        let wanted = rules.apply(&import.labels, &import.annotations).unwrap();
        assert_eq!(
            wanted.labels,
            map(&[("team", "pay"), ("tier", "2"), ("x.io/a", "b")])
        );
        assert_eq!(
            Vec::from_iter(wanted.annotations.keys()),
            ["note", "team", "tier", "x.io/a"]
        );

        let mut labels = wanted.labels.clone();
        labels.insert("webhook".into(), "added".into());
        let found = ServiceMetadata::ours_among(&labels, &wanted.annotations_with_lists());
        assert_eq!(found, Some(wanted));
    }
}
