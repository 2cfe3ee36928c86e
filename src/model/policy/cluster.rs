//! What is asked of a whole cluster: by its controller's flags, and by annotations on `kube-system`.

use super::annotations::{Annotations, Setting, boolean};
use super::lists::Clusters;
use super::weight::Weight;
use crate::api::marks;
use crate::model::ClusterId;

/// `--drained` and `--weight`. Each applies unless `kube-system` has the annotation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ClusterFlags {
    pub drained: bool,
    pub weight: Weight,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ClusterPolicy {
    pub flags: ClusterFlags,
    pub drain: Setting<bool>,
    pub weight: Setting<Weight>,
    pub avoid: Setting<Clusters>,
    pub assume_reachable: Setting<Clusters>,
}

/// What a cluster publishes of itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ClusterTraffic {
    pub drained: bool,
    /// Absent while the annotation does not parse, and no earlier value is known.
    pub weight: Option<Weight>,
}

impl ClusterPolicy {
    pub(crate) fn new(flags: ClusterFlags, annotations: &Annotations) -> Self {
        Self {
            flags,
            drain: annotations.get(marks::DRAIN, boolean),
            weight: annotations.get(marks::WEIGHT, str::parse),
            avoid: annotations.get(marks::AVOID, str::parse),
            assume_reachable: annotations.get(marks::ASSUME_REACHABLE, str::parse),
        }
    }

    /// Whether [`Self::resolve`] looks at what was last published.
    pub(crate) fn needs_last(&self) -> bool {
        self.drain.fault().or(self.weight.fault()).is_some()
    }

    /// A value that does not parse keeps the `last` one.
    pub(crate) fn resolve(&self, last: Option<ClusterTraffic>) -> ClusterTraffic {
        ClusterTraffic {
            drained: match (&self.drain, last) {
                (Setting::Good(drained), _) => *drained,
                (Setting::Bad(_), Some(last)) => last.drained,
                _ => self.flags.drained,
            },
            weight: match self.weight {
                Setting::Unset => Some(self.flags.weight),
                Setting::Good(weight) => Some(weight),
                Setting::Bad(_) => last.and_then(|last| last.weight),
            },
        }
    }

    /// The clusters that it names, by annotation.
    pub(crate) fn named_clusters(&self) -> Vec<(&'static str, &ClusterId)> {
        let lists = [
            (marks::AVOID, &self.avoid),
            (marks::ASSUME_REACHABLE, &self.assume_reachable),
        ];
        let named = lists.into_iter().flat_map(|(key, list)| {
            let ids = list.good().into_iter().flat_map(Clusters::ids);
            ids.map(move |id| (key, id))
        });
        named.collect()
    }

    /// A sentence for each value that does not parse.
    pub(crate) fn faults(&self) -> Vec<String> {
        let faults = [self.drain.fault(), self.weight.fault(), self.avoid.fault()];
        let faults = faults
            .into_iter()
            .flatten()
            .chain(self.assume_reachable.fault());
        faults
            .map(|fault| format!("{fault}. Until then its last value holds"))
            .collect()
    }

    /// A sentence for each flag that was given and that an annotation contradicts.
    pub(crate) fn overrides(&self) -> Vec<String> {
        let ClusterFlags { drained, weight } = self.flags;
        let explain = |key: &str, value: String, flag: String| {
            format!(
                "The annotation {key}={value} on kube-system overrides {flag}. To follow the flag: kubectl annotate \
                 namespace kube-system {key}-"
            )
        };
        let drain = self.drain.good().filter(|set| drained && !**set);
        let drain = drain.map(|set| explain(marks::DRAIN, set.to_string(), "--drained".into()));
        let set = self
            .weight
            .good()
            .filter(|set| !weight.is_full() && **set != weight);
        let set =
            set.map(|set| explain(marks::WEIGHT, set.to_string(), format!("--weight={weight}")));
        drain.into_iter().chain(set).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(drained: bool, weight: &str, annotations: &[(&str, &str)]) -> ClusterPolicy {
        let weight = weight.parse().unwrap();
        ClusterPolicy::new(
            ClusterFlags { drained, weight },
            &Annotations::of(annotations),
        )
    }

    fn traffic(drained: bool, weight: &str) -> ClusterTraffic {
        let weight = weight.parse().ok();
        ClusterTraffic { drained, weight }
    }

    #[test]
    fn an_annotation_comes_before_its_flag_and_a_bad_one_keeps_the_last_value() {
        let last = Some(traffic(true, "30"));
        let (good, bad) = (
            [("drain", "False"), ("weight", "5%")],
            [("drain", "?"), ("weight", "?")],
        );
        assert_eq!(policy(false, "0", &[]).resolve(last), traffic(false, "0"));
        assert_eq!(policy(true, "0", &good).resolve(last), traffic(false, "5"));
        assert_eq!(policy(false, "0", &bad).resolve(last), traffic(true, "30"));
        assert_eq!(
            policy(true, "100", &bad).resolve(None),
            traffic(true, "unknown")
        );
        assert_eq!(policy(true, "100", &bad).faults().len(), 2);
    }

    #[test]
    fn only_a_flag_that_was_given_counts_as_overridden() {
        let annotations = [("drain", "false"), ("weight", "50")];
        assert!(policy(false, "100", &annotations).overrides().is_empty());
        assert!(policy(false, "50", &annotations).overrides().is_empty());
        let found = policy(true, "0", &annotations).overrides();
        assert!(
            found[0].contains("overrides --drained") && found[1].contains("overrides --weight=0")
        );
    }
}
