//! The labels and annotations that an operator wants on derived Services.

use std::sync::Arc;

use super::metadata::OwnMetadata;
use crate::model::{KeyPattern, Metadata};

/// `--derived-service-label`, `--derived-service-annotation` and `--derived-service-inherit`.
#[derive(Clone, Debug, Default)]
pub(crate) struct MetadataRules {
    pub labels: Metadata,
    pub annotations: Metadata,
    pub inherit: Vec<KeyPattern>,
}

impl MetadataRules {
    /// From the import's labels and annotations. The operator's values win, so that no exporter can undo them.
    pub(crate) fn apply(&self, import: &OwnMetadata) -> Option<Arc<OwnMetadata>> {
        let inherits = |key: &str| self.inherit.iter().any(|pattern| pattern.matches(key));
        let mut own = OwnMetadata::admitted(&import.labels, &import.annotations, inherits);
        own.labels.extend(self.labels.clone());
        own.annotations.extend(self.annotations.clone());
        own.unless_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::import::metadata::SERVICE_LISTS;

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
        let import = OwnMetadata::for_import(&exported, &exported, |_| true, "origin".into());
        assert_eq!(MetadataRules::default().apply(&import), None);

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
        let wanted = rules.apply(&import).unwrap();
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
        let found = OwnMetadata::on_service(&labels, &wanted.annotations_with_lists(SERVICE_LISTS));
        assert_eq!(found, Some(wanted));
    }
}
