//! Turns an export's annotations into values. One that does not parse keeps the value last published.

use std::fmt::Display;
use std::sync::Arc;

use super::invalid::Invalid;
use crate::api::marks;
use crate::model::policy::{
    Annotations, ClusterPolicy, ClusterTraffic, Clusters, Setting, Traffic, boolean,
};
use crate::model::spec::Spec;

/// What this cluster last published, of one service and of itself.
#[derive(Clone, Debug, Default)]
pub(crate) struct LastPublished {
    pub spec: Option<Arc<Spec>>,
    /// By its beacon.
    pub cluster: Option<ClusterTraffic>,
}

pub(crate) struct Settings<'a> {
    annotations: &'a Annotations,
    /// Absent until Cloud Map has been read.
    last: Option<&'a LastPublished>,
    /// Each bad value's fault, and what holds until it is mended.
    faults: Vec<(String, &'static str)>,
}

impl<'a> Settings<'a> {
    pub(crate) fn new(annotations: &'a Annotations, last: Option<&'a LastPublished>) -> Self {
        Self {
            annotations,
            last,
            faults: Vec::new(),
        }
    }

    /// `None` if it is not set. For a bad value, `published` picks the one to keep out of the last
    /// spec; if there is no such spec, it counts as not set.
    pub(crate) fn optional<T, E: Display>(
        &mut self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
        published: impl FnOnce(&Spec) -> Option<T>,
    ) -> Result<Option<T>, Invalid> {
        match self.gate(key, parse, published) {
            Err(Invalid::BadAnnotation(fault)) => {
                self.ignore(fault);
                Ok(None)
            }
            value => value,
        }
    }

    fn ignore(&mut self, fault: String) {
        self.faults.push((fault, "it is ignored"));
    }

    /// A sentence for each bad value.
    pub(crate) fn faults(self) -> Vec<String> {
        self.faults.into_iter().map(|(fault, _)| fault).collect()
    }

    /// The same, each with what holds meanwhile.
    pub(crate) fn explained_faults(self) -> Vec<String> {
        let explain = |(fault, outcome)| format!("{fault}. Until then {outcome}");
        self.faults.into_iter().map(explain).collect()
    }

    /// Like [`Self::optional`], but a bad value without a last spec exports nothing.
    pub(crate) fn gate<T, E: Display>(
        &mut self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
        published: impl FnOnce(&Spec) -> Option<T>,
    ) -> Result<Option<T>, Invalid> {
        let fault = match self.annotations.get(key, parse) {
            Setting::Unset => return Ok(None),
            Setting::Good(value) => return Ok(Some(value)),
            Setting::Bad(fault) => fault,
        };
        let Some(spec) = &self.last.ok_or(Invalid::LastUnknown)?.spec else {
            return Err(Invalid::BadAnnotation(fault));
        };
        self.faults.push((fault, "its last value holds"));
        Ok(published(spec))
    }

    /// Sets the spec's drains and traffic policy.
    pub(crate) fn steer(&mut self, spec: &mut Spec, policy: &ClusterPolicy) -> Result<(), Invalid> {
        let cluster = policy.resolve(self.last_of_cluster(policy)?);
        let Some(cluster_weight) = cluster.weight else {
            let fault = policy.weight.fault().unwrap_or_default();
            return Err(Invalid::BadAnnotation(format!(
                "On the namespace kube-system: {fault}"
            )));
        };
        let drained = self.optional(marks::DRAIN, boolean, |last| Some(last.drained))?;
        let weight = self.gate(marks::WEIGHT, str::parse, |last| Some(last.traffic.weight))?;
        let prefer = self.optional(marks::PREFER, str::parse, |last| {
            last.traffic.prefer.clone()
        })?;
        let import_clusters = self.gate(marks::IMPORT_CLUSTERS, importers, |last| {
            last.traffic.import_clusters.clone()
        })?;
        let per_cluster = self.optional(marks::PER_CLUSTER_SERVICES, boolean, |last| {
            Some(last.traffic.per_cluster_services)
        })?;
        if let Setting::Bad(fault) = self.annotations.get(marks::PRE_STOP, boolean) {
            self.ignore(fault);
        }
        (spec.drained, spec.cluster_drained) = (drained == Some(true), cluster.drained);
        spec.traffic = Traffic {
            weight: weight.unwrap_or_default(),
            cluster_weight,
            prefer,
            import_clusters,
            per_cluster_services: per_cluster == Some(true),
        };
        Ok(())
    }

    fn last_of_cluster(&self, policy: &ClusterPolicy) -> Result<Option<ClusterTraffic>, Invalid> {
        if !policy.needs_last() {
            return Ok(None);
        }
        let last = self.last.ok_or(Invalid::LastUnknown)?;
        let of_spec = last.spec.as_ref().map(|spec| ClusterTraffic {
            drained: spec.cluster_drained,
            weight: Some(spec.traffic.cluster_weight),
        });
        Ok(last
            .cluster
            .filter(|beacon| beacon.weight.is_some())
            .or(of_spec))
    }
}

/// An empty list may be a template's missing value, and could mean all as well as none.
fn importers(text: &str) -> Result<Clusters, String> {
    let clusters: Clusters = text.parse()?;
    if clusters.ids().is_empty() {
        return Err("name at least one cluster, if only this one, or remove the annotation".into());
    }
    Ok(clusters)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::spec;
    use crate::model::policy::{ClusterFlags, Weight};

    type Pairs<'a> = &'a [(&'a str, &'a str)];

    const ALL: Pairs = &[
        ("drain", "TRUE"),
        ("weight", "10 %"),
        ("prefer", "samecluster, B"),
        ("import-clusters", "c b"),
        ("per-cluster-services", "True"),
    ];

    fn steer(
        export: Pairs,
        system: Pairs,
        last: Option<&LastPublished>,
    ) -> Result<(Spec, Vec<String>), Invalid> {
        let (annotations, mut spec) = (Annotations::of(export), spec(1, &[]));
        let policy = ClusterPolicy::new(ClusterFlags::default(), &Annotations::of(system));
        let mut settings = Settings::new(&annotations, last);
        settings.steer(&mut spec, &policy)?;
        Ok((spec, settings.explained_faults()))
    }

    #[test]
    fn only_what_is_set_is_stored() {
        let json =
            |export, system| serde_json::to_value(steer(export, system, None).unwrap().0).unwrap();
        assert_eq!(json(&[("weight", "100")], &[]).get("traffic"), None);
        let stored = json(ALL, &[("weight", "0")]);
        assert_eq!(
            stored["traffic"],
            serde_json::json!({
                "weight": 10, "clusterWeight": 0, "prefer": "SameCluster,b", "importClusters": "b,c",
                "perClusterServices": true,
            })
        );
        let read: Spec = serde_json::from_value(stored).unwrap();
        assert_eq!(read, steer(ALL, &[("weight", "0")], None).unwrap().0);
    }

    #[test]
    fn a_bad_value_keeps_the_last_and_without_one_only_a_gate_stops_the_export() {
        let good = steer(ALL, &[], None).unwrap().0;
        let last = LastPublished {
            spec: Some(Arc::new(good.clone())),
            cluster: None,
        };
        for (index, (key, _)) in ALL.iter().enumerate() {
            let mut export = ALL.to_vec();
            export[index].1 = "?";
            let (kept, faults) = steer(&export, &[], Some(&last)).unwrap();
            assert!(kept == good && faults[0].contains(key), "{key}");
            assert_eq!(steer(&export, &[], None), Err(Invalid::LastUnknown));
            let first = steer(&export, &[], Some(&LastPublished::default()));
            let is_gate = ["weight", "import-clusters"].contains(key);
            assert_eq!(
                matches!(first, Err(Invalid::BadAnnotation(_))),
                is_gate,
                "{key}"
            );
        }
        assert!(
            steer(
                &[("import-clusters", " ")],
                &[],
                Some(&LastPublished::default())
            )
            .is_err()
        );
    }

    #[test]
    fn a_bad_weight_of_the_cluster_keeps_that_of_its_beacon_for_new_exports_too() {
        let (system, mut last) = ([("weight", "1O")], LastPublished::default());
        assert!(matches!(
            steer(&[], &system, Some(&last)),
            Err(Invalid::BadAnnotation(_))
        ));
        last.cluster = Some(ClusterTraffic {
            drained: false,
            weight: Some(Weight::ZERO),
        });
        let (spec, _) = steer(&[], &system, Some(&last)).unwrap();
        assert_eq!(spec.traffic.cluster_weight, Weight::ZERO);
    }
}
