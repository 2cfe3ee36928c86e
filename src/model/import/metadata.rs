//! The labels and annotations that we set on an import or a derived Service. Two annotations list
//! their keys, so that they can be removed again while those of others stay.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::api::marks::{self, is_mark};
use crate::model::Metadata;

/// The annotations that list the keys of labels, and of annotations.
type Lists = [&'static str; 2];
const IMPORT_LISTS: Lists = [marks::EXPORTED_LABELS, marks::EXPORTED_ANNOTATIONS];
pub(crate) const SERVICE_LISTS: Lists = [marks::SET_LABELS, marks::SET_ANNOTATIONS];

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub(crate) struct OwnMetadata {
    pub labels: Metadata,
    pub annotations: Metadata,
}

fn filtered(all: &Metadata, keep: impl Fn(&str) -> bool) -> Metadata {
    let kept = all.iter().filter(|(key, _)| keep(key));
    kept.map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

fn listed_keys(annotations: &Metadata, lists: Lists) -> [BTreeSet<&str>; 2] {
    let keys = |list| annotations.get(list).map(|keys| keys.split(',').collect());
    lists.map(|list| keys(list).unwrap_or_default())
}

impl OwnMetadata {
    /// Exported keys never replace the labels and annotations that show who manages an object.
    pub(super) fn admitted(
        labels: &Metadata,
        annotations: &Metadata,
        admits: impl Fn(&str) -> bool,
    ) -> Self {
        let keep = |key: &str| admits(key) && !is_mark(key);
        Self {
            labels: filtered(labels, keep),
            annotations: filtered(annotations, keep),
        }
    }

    pub(crate) fn for_import(
        labels: &Metadata,
        annotations: &Metadata,
        admits: impl Fn(&str) -> bool,
        origin: String,
    ) -> Self {
        let own = Self::admitted(labels, annotations, admits);
        let (mut annotations, mut labels) = (own.annotations_with_lists(IMPORT_LISTS), own.labels);
        annotations.insert(marks::ORIGIN.into(), origin);
        labels.insert(marks::MANAGED_BY.into(), marks::CONTROLLER.into());
        Self {
            labels,
            annotations,
        }
    }

    /// `None` removes the annotation.
    pub(super) fn annotate(&mut self, key: &str, text: Option<String>) {
        self.annotations.remove(key);
        self.annotations.extend(text.map(|text| (key.into(), text)));
    }

    /// Picks what we set out of everything that an import has.
    pub(crate) fn on_import(labels: &Metadata, annotations: &Metadata) -> Self {
        let [label_keys, annotation_keys] = listed_keys(annotations, IMPORT_LISTS);
        Self {
            labels: filtered(labels, |key| {
                key == marks::MANAGED_BY || label_keys.contains(key)
            }),
            annotations: filtered(annotations, |key| {
                key.starts_with(marks::PREFIX) || annotation_keys.contains(key)
            }),
        }
    }

    /// Picks what the operator's flags set out of everything that a Service has.
    pub(crate) fn on_service(labels: &Metadata, annotations: &Metadata) -> Option<Arc<Self>> {
        let [label_keys, annotation_keys] = listed_keys(annotations, SERVICE_LISTS);
        let own = Self {
            labels: filtered(labels, |key| label_keys.contains(key) && !is_mark(key)),
            annotations: filtered(annotations, |key| {
                annotation_keys.contains(key) && !is_mark(key)
            }),
        };
        own.unless_empty()
    }

    /// Most clusters want none on Services, so a Service holds it behind an `Option`.
    pub(super) fn unless_empty(self) -> Option<Arc<Self>> {
        (self != Self::default()).then(|| Arc::new(self))
    }

    pub(crate) fn annotations_with_lists(&self, lists: Lists) -> Metadata {
        let mut all = self.annotations.clone();
        for (list, set) in lists.into_iter().zip([&self.labels, &self.annotations]) {
            if !set.is_empty() {
                let keys: Vec<_> = set.keys().map(String::as_str).collect();
                all.insert(list.into(), keys.join(","));
            }
        }
        all
    }
}
