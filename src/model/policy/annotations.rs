//! Reads the annotations that users set under our prefix.

use std::fmt::Display;

use crate::api::marks;
use crate::model::{Metadata, parse_bool, printable};

/// The most unknown keys or ids of one object that are named.
pub(super) const MAX_UNKNOWN: usize = 3;

/// An object's annotations under our prefix, as they were written.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Annotations(Box<[(String, String)]>);

/// One annotation.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Setting<T> {
    #[default]
    Unset,
    Good(T),
    /// A sentence that names the annotation, its value and the remedy.
    Bad(String),
}

impl<T> Setting<T> {
    pub(crate) fn good(&self) -> Option<&T> {
        match self {
            Self::Good(value) => Some(value),
            Self::Unset | Self::Bad(_) => None,
        }
    }

    pub(crate) fn fault(&self) -> Option<&str> {
        match self {
            Self::Bad(fault) => Some(fault),
            Self::Unset | Self::Good(_) => None,
        }
    }
}

impl Annotations {
    pub(crate) fn ours_among(all: &Metadata) -> Self {
        let ours = all.iter().filter(|(key, _)| key.starts_with(marks::PREFIX));
        Self(
            ours.map(|(key, text)| (key.clone(), text.clone()))
                .collect(),
        )
    }

    /// With those of an export's keys that only `service` has.
    pub(crate) fn or(&self, service: &Self) -> Self {
        let added = service
            .0
            .iter()
            .filter(|(key, _)| marks::EXPORT_KEYS.contains(&&**key));
        // `get` takes the first.
        Self(self.0.iter().chain(added).cloned().collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A sentence for each annotation of a Service that has no effect there.
    pub(crate) fn misplaced(&self, is_automatic: bool, reads_external: bool) -> Vec<String> {
        let explain = |(key, _): &(String, String)| {
            let remedy = match key.as_str() {
                marks::ENDPOINTS_FROM if reads_external => return None,
                marks::ENDPOINTS_FROM => {
                    "List its Cloud Map namespace in --external-namespaces (the chart's externalNamespaces)"
                }
                key if !marks::EXPORT_KEYS.contains(&key) => "Check its spelling",
                _ if is_automatic => return None,
                _ => {
                    "It belongs on the ServiceExport, unless --auto-export-selector (the chart's autoExportSelector) made that"
                }
            };
            Some(format!(
                "The annotation {} has no effect on this Service. {remedy}",
                printable(key)
            ))
        };
        self.0
            .iter()
            .filter_map(explain)
            .take(MAX_UNKNOWN)
            .collect()
    }

    /// `parse` gets the text without outer spaces. Its error is the remedy, such as "write true or false".
    pub(crate) fn get<T, E: Display>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Setting<T> {
        let Some((_, text)) = self.0.iter().find(|(own, _)| own == key) else {
            return Setting::Unset;
        };
        match parse(text.trim()) {
            Ok(value) => Setting::Good(value),
            Err(remedy) => Setting::Bad(format!(
                "The annotation {key} cannot be {}: {remedy}",
                quoted(text)
            )),
        }
    }

    /// A sentence for each key that is not among `known`, with the nearest that is.
    pub(crate) fn unknown(&self, known: &[&str]) -> Vec<String> {
        let explain = |key: &str| {
            let lower = key.to_ascii_lowercase();
            let nearest = known
                .iter()
                .min_by_key(|known| strsim::damerau_levenshtein(&lower, known));
            let advice = if marks::EXPORT_KEYS.contains(&key) {
                "It belongs on a ServiceExport".into()
            } else if marks::CLUSTER_KEYS.contains(&key) {
                "It belongs on the namespace kube-system".into()
            } else {
                format!("The nearest known one is {}", nearest.unwrap_or(&"none"))
            };
            let key = printable(key);
            format!("The annotation {key} is unknown here, and has no effect. {advice}")
        };
        let keys = self.0.iter().map(|(key, _)| key.as_str());
        let unknown = keys.filter(|key| !known.contains(key));
        unknown.take(MAX_UNKNOWN).map(explain).collect()
    }
}

/// The start of a user's text, fit for a message.
pub(crate) fn quoted(text: &str) -> String {
    let start: String = text.chars().take(80).collect();
    let rest = if start.len() < text.len() { "..." } else { "" };
    format!("\"{}{rest}\"", printable(&start))
}

pub(crate) fn boolean(text: &str) -> Result<bool, &'static str> {
    parse_bool(&text.to_ascii_lowercase()).ok_or("write true or false")
}

#[cfg(test)]
impl Annotations {
    /// From keys without the prefix.
    pub(crate) fn of(pairs: &[(&str, &str)]) -> Self {
        let pairs = pairs.iter();
        let pairs = pairs.map(|(key, text)| (format!("{}{key}", marks::PREFIX), text.to_string()));
        Self::ours_among(&pairs.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_value_is_quoted_briefly_and_harmlessly_with_the_remedy() {
        let drain = |text: &str| Annotations::of(&[("drain", text)]).get(marks::DRAIN, boolean);
        assert_eq!(drain(" tRUE\n"), Setting::Good(true));
        assert_eq!(
            drain("maybe\u{1b}[2J").fault(),
            Some(
                "The annotation cloudmap-mcs.internal/drain cannot be \"maybe\\u{1b}[2J\": write true or false"
            )
        );
        assert!(drain(&"x".repeat(200_000)).fault().unwrap().len() < 200);
    }

    #[test]
    fn an_unknown_key_is_reported_with_the_nearest_or_with_its_place() {
        for (key, advice) in [
            ("wieght", "cloudmap-mcs.internal/weight"),
            ("Prefer", "cloudmap-mcs.internal/prefer"),
            ("drained", "cloudmap-mcs.internal/drain"),
            ("importClusters", "cloudmap-mcs.internal/import-clusters"),
            ("avoid", "the namespace kube-system"),
        ] {
            let found = Annotations::of(&[(key, ""), ("weight", "")]).unknown(marks::EXPORT_KEYS);
            assert!(
                matches!(&found[..], [only] if only.ends_with(advice)),
                "{found:?}"
            );
        }
        let misplaced = Annotations::of(&[("prefer", "a")]).unknown(marks::CLUSTER_KEYS);
        assert!(misplaced[0].ends_with("a ServiceExport"));
    }
}
