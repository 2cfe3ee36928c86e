//! Where Cloud Map and this cluster disagree on one service.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::Serialize;

use super::local::{LocalObjects, troubles};
use crate::api::{Condition, ServiceType};
use crate::diagnose::feed::Feed;
use crate::diagnose::output::{counted, joined, some_of};
use crate::diagnose::summary::{addresses, describe_port, exports};
use crate::diagnose::survey::StoredService;
use crate::model::export::local::Invalid;
use crate::model::import::merge::{Export, Shape, merge};
use crate::model::import::objects::Manager;
use crate::model::import::routes::{groups, routes};
use crate::model::{ClusterId, LocalExport, Port, Writer, ZoneMap, printable};

#[derive(Debug, Default, Serialize)]
pub(crate) struct Comparison {
    /// What this cluster has, in words.
    pub export: String,
    pub import: String,
    /// The conditions of both that show a problem.
    pub conditions: Vec<String>,
    pub disagreements: Vec<String>,
    /// Differences that are intended.
    pub notes: Vec<String>,
}

type Addresses = BTreeMap<ClusterId, BTreeSet<IpAddr>>;

pub(crate) fn compare(
    here: &LocalObjects,
    stored: &StoredService,
    feed: Option<&Feed>,
) -> Comparison {
    let mut comparison = Comparison::default();
    let local_export = here.export.as_ref().filter(|(object, _)| !object.deleting);
    let local_export = local_export.and_then(|(_, local_export)| local_export.as_ref().ok());
    comparison.describe_export(here);
    if here.mode.exports() {
        comparison.compare_export(here, local_export, stored);
    }

    // An import takes this cluster's share from local state, not from Cloud Map.
    let mut all = exports(&stored.shares, feed);
    if let Some(local_export) = local_export {
        let stored = all
            .extract_if(.., |export| export.cluster == here.source.cluster)
            .next();
        let mut local = Export::local(&here.source.cluster, local_export);
        let drained = stored.is_some_and(|stored| stored.spec.cluster_drained);
        local
            .members
            .iter_mut()
            .for_each(|member| member.drained |= drained);
        all.push(local);
    }
    all.retain(|export| export.is_imported_by(&here.source.cluster));
    comparison.compare_import(here, all);

    let skipped = stored
        .skipped
        .iter()
        .map(|(id, flaw)| format!("{} (bad {})", printable(id), flaw.as_str()));
    if !stored.skipped.is_empty() {
        comparison.notes.push(format!(
            "Cloud Map has instances that cannot be read in full: {}",
            some_of(skipped)
        ));
    }
    comparison
}

fn shape(service_type: ServiceType, ports: &[Port]) -> String {
    let ports: BTreeSet<_> = ports.iter().map(describe_port).collect();
    format!("{} [{}]", service_type.as_str(), joined(ports))
}

impl Comparison {
    fn add_conditions(&mut self, kind: &str, conditions: &[Condition]) {
        self.conditions.extend(troubles(kind, conditions));
    }

    fn differ(&mut self, more: &BTreeSet<IpAddr>, fewer: &BTreeSet<IpAddr>, what: &str) {
        if !more.is_subset(fewer) {
            self.disagreements
                .push(format!("{what}: {}", some_of(more.difference(fewer))));
        }
    }

    fn describe_export(&mut self, here: &LocalObjects) {
        self.export = match &here.export {
            None if !here.mode.exports() => "none: the controller runs with --mode=import".into(),
            None => "none".into(),
            Some((object, _)) if object.deleting => "being deleted".into(),
            Some((_, Ok(local_export))) => {
                let ready = addresses(&Export::local(&here.source.cluster, local_export), true);
                counted(ready.len(), "ready endpoint")
            }
            Some((_, Err(Invalid::NoService))) => {
                "not valid: there is no Service of that name".into()
            }
            Some((_, Err(Invalid::ExternalName))) => {
                "not valid: the Service is an ExternalName".into()
            }
            Some((_, Err(Invalid::Derived))) => {
                "not valid: the Service stands in for an import".into()
            }
            Some((_, Err(Invalid::BadAnnotation(_) | Invalid::LastUnknown))) => {
                "an annotation does not parse".into()
            }
            Some((_, Err(Invalid::ExportsToItsSource))) => {
                "not valid: its endpoints come from this Cloud Map service".into()
            }
            Some((_, Err(Invalid::OutOfScope))) => {
                "not valid: the controller leaves this namespace out".into()
            }
        };
        if let Some((object, _)) = &here.export {
            self.add_conditions("ServiceExport", &object.conditions);
            if object.conditions.is_empty() {
                self.notes.push(
                    "The ServiceExport has no conditions, so cloudmap-mcs has not handled it"
                        .into(),
                );
            }
        }
    }

    fn compare_export(
        &mut self,
        here: &LocalObjects,
        local_export: Option<&LocalExport>,
        stored: &StoredService,
    ) {
        let cluster = &here.source.cluster;
        let same_id = stored
            .shares
            .iter()
            .filter(|share| share.source.cluster == *cluster);
        let (duplicates, own): (Vec<_>, Vec<_>) = same_id.cloned().partition(|share| {
            share.source != here.source && matches!(share.source.writer, Writer::Uid(_))
        });
        self.disagreements.extend(duplicates.iter().map(|share| {
            format!(
                "Another cluster has {} under this cluster's id. Run `cloudmap-mcs doctor`",
                counted(share.instances, "instance")
            )
        }));
        match (local_export, exports(&own, None).pop()) {
            (None, None) => {}
            (None, Some(_)) if own.iter().all(|share| share.instances == 0) => self
                .disagreements
                .push("This cluster's pages have the service, which it does not export".into()),
            (None, Some(_)) => self.disagreements.push(format!(
                "Cloud Map has {} of this cluster, which exports nothing",
                counted(own.iter().map(|share| share.instances).sum(), "instance")
            )),
            (Some(_), None) => self.disagreements.push(
                "This cluster exports the service, but Cloud Map has no instance of it".into(),
            ),
            (Some(local_export), Some(in_cloud_map)) => {
                let (wanted, actual) = (
                    addresses(&Export::local(cluster, local_export), true),
                    addresses(&in_cloud_map, true),
                );
                let via_balancer = local_export.spec.offer.via_load_balancer;
                if via_balancer {
                    self.notes
                        .push("Other clusters reach this one through its load balancer".into());
                }
                // A balancer is ready while any pod is.
                if !via_balancer || wanted.is_empty() != actual.is_empty() {
                    self.differ(&wanted, &actual, "Ready here, but not in Cloud Map");
                    self.differ(&actual, &wanted, "Ready in Cloud Map, but not here");
                }
                let [wanted, actual] = [&local_export.spec, &in_cloud_map.spec]
                    .map(|spec| shape(spec.service_type, &spec.ports));
                if wanted != actual {
                    self.disagreements.push(format!(
                        "The Service is {wanted}, but Cloud Map has {actual}"
                    ));
                }
            }
        }
    }

    fn compare_import(&mut self, here: &LocalObjects, exports: Vec<Export>) {
        let why_no_import = match here.in_scope {
            _ if !here.mode.imports() => Some("the controller runs with --mode=export"),
            None => Some("this cluster does not have the namespace"),
            Some(false) => Some("the controller leaves this namespace out"),
            Some(true) => None,
        };
        let merged = merge(&exports).filter(|_| why_no_import.is_none());
        let Some(import) = &here.import else {
            self.import = why_no_import.map_or("none".into(), |why_no_import| {
                format!("none: {why_no_import}")
            });
            self.disagreements.extend(
                merged.map(|_| {
                    "The service is exported, but this cluster has no ServiceImport".into()
                }),
            );
            return;
        };
        let (mut present, mut ready) = (Addresses::new(), Addresses::new());
        let (mut withheld, mut stale) = (Addresses::new(), BTreeSet::new());
        for content in here.slices.iter().map(|slice| &slice.content) {
            let Some(cluster) = &content.cluster else {
                continue;
            };
            stale.extend(content.stale.then(|| cluster.clone()));
            let marked = content
                .endpoints
                .iter()
                .filter(|actual| actual.withheld.is_some());
            withheld
                .entry(cluster.clone())
                .or_default()
                .extend(marked.map(|actual| actual.endpoint.address));
            for endpoint in content.endpoints.iter().map(|actual| &actual.endpoint) {
                present
                    .entry(cluster.clone())
                    .or_default()
                    .insert(endpoint.address);
                ready
                    .entry(cluster.clone())
                    .or_default()
                    .extend(endpoint.ready.then_some(endpoint.address));
            }
        }
        let ips = import.ips();
        let place = if ips.is_empty() {
            "no IP".into()
        } else {
            joined(&ips)
        };
        self.import = format!(
            "{place}, {}",
            counted(ready.values().map(BTreeSet::len).sum(), "ready endpoint")
        );
        self.add_conditions("ServiceImport", &import.status.conditions);
        match import.manager {
            Manager::Us => {}
            Manager::AwsController => self
                .notes
                .push("The ServiceImport is the AWS controller's".into()),
            Manager::Other => {
                return self
                    .notes
                    .push("The ServiceImport is another controller's, and is left alone".into());
            }
        }
        let Some(merged) = merged else {
            let why = why_no_import.unwrap_or("no cluster exports the service");
            return self
                .disagreements
                .push(format!("There is a ServiceImport, though {why}"));
        };
        let actual = import.spec.as_ref().map(Shape::from_spec);
        let actual = actual.map_or("unreadable".into(), |actual| {
            shape(actual.service_type, &actual.ports)
        });
        let wanted = shape(merged.shape.service_type, &merged.shape.ports);
        if wanted != actual {
            self.disagreements.push(format!(
                "The exports make {wanted}, but the ServiceImport is {actual}"
            ));
        }

        // Whether a drained or stale cluster gets traffic is the controller's choice, by its settings.
        let mut stale_or_drained = stale;
        for export in &exports {
            let applies = export
                .members
                .iter()
                .any(|member| member.stale || member.drained);
            stale_or_drained.extend(applies.then(|| export.cluster.clone()));
        }
        let routes = routes(&merged.shape, &exports);
        let mut offered = Addresses::new();
        for group in groups(&merged.shape, &routes, &ZoneMap::default()) {
            let addresses = group
                .endpoints
                .values()
                .filter(|one| one.endpoint.ready)
                .map(|one| one.endpoint.address);
            let has_family = |address: &IpAddr| {
                ips.is_empty() || ips.iter().any(|ip| ip.is_ipv4() == address.is_ipv4())
            };
            offered
                .entry(group.cluster)
                .or_default()
                .extend(addresses.filter(has_family));
        }
        for cluster in offered.keys().chain(ready.keys()).collect::<BTreeSet<_>>() {
            let [offered, ready, present, withheld] = [&offered, &ready, &present, &withheld]
                .map(|all| all.get(cluster).cloned().unwrap_or_default());
            let is_out = stale_or_drained.contains(cluster);
            let expected = &if is_out { present } else { &ready | &withheld };
            self.differ(
                &offered,
                expected,
                &format!("Ready in cluster {cluster}, but not in the import"),
            );
            self.differ(
                &ready,
                &offered,
                &format!("Ready in the import, but not in cluster {cluster}"),
            );
            if is_out && !(&offered & expected).is_subset(&ready) {
                self.notes.push(format!(
                    "The import withholds traffic from cluster {cluster}, which is drained or stale"
                ));
            }
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::Projection;
    use crate::diagnose::fixtures::*;
    use crate::model::export::local::ExportObject;
    use crate::model::import::objects::{ImportObject, ImportedSlice};
    use crate::model::{Liveness, Mode};

    pub(crate) fn here(mode: Mode) -> LocalObjects {
        LocalObjects {
            source: source("a", "u"),
            mode,
            in_scope: Some(true),
            export: None,
            import: None,
            slices: Vec::new(),
            policy: Default::default(),
            reassemble: None,
        }
    }

    fn exporting(addresses: &[&str]) -> LocalObjects {
        let records: Vec<_> = addresses
            .iter()
            .map(|address| record("a", "u", address))
            .collect();
        let export = exports(&decoded(&records).shares, None).remove(0);
        let local_export = LocalExport {
            spec: export.spec,
            targets: export
                .members
                .into_iter()
                .map(|member| member.target)
                .collect(),
            left_out: None,
            copied_by: None,
            needs_instances: false,
        };
        LocalObjects {
            export: Some((ExportObject::default(), Ok(local_export))),
            ..here(Mode::Export)
        }
    }

    fn importing(port: u16, address: &str, ready: bool) -> LocalObjects {
        let import = json!({
            "metadata": {"labels": {"app.kubernetes.io/managed-by": "cloudmap-mcs"}},
            "spec": {"type": "ClusterSetIP", "ips": ["172.16.0.1"], "ports": [{"name": "http", "port": port}]},
        });
        let slice = json!({
            "metadata": {"labels": {
                "endpointslice.kubernetes.io/managed-by": "cloudmap-mcs",
                "multicluster.kubernetes.io/service-name": "web",
                "multicluster.kubernetes.io/source-cluster": "b",
            }},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [address], "conditions": {"ready": ready}}],
        });
        LocalObjects {
            import: ImportObject::project(&serde_json::from_value(import).unwrap()),
            slices: vec![ImportedSlice::project(&serde_json::from_value(slice).unwrap()).unwrap()],
            ..here(Mode::Import)
        }
    }

    #[test]
    fn an_export_is_compared_in_both_directions() {
        let stored = decoded(&[record("a", "u", "10.0.0.1"), record("a", "u", "10.0.0.2")]);
        let found = |here: LocalObjects| compare(&here, &stored, None).disagreements;
        assert!(found(exporting(&["10.0.0.1", "10.0.0.2"])).is_empty());
        assert_eq!(
            found(exporting(&["10.0.0.1", "10.0.0.3"])),
            [
                "Ready here, but not in Cloud Map: 10.0.0.3",
                "Ready in Cloud Map, but not here: 10.0.0.2"
            ]
        );
        assert_eq!(
            found(here(Mode::Export)),
            ["Cloud Map has 2 instances of this cluster, which exports nothing"]
        );
    }

    #[test]
    fn instances_of_another_cluster_with_our_id_are_not_taken_for_ours() {
        let found = compare(
            &exporting(&["10.0.0.1"]),
            &decoded(&[record("a", "other", "10.0.0.1")]),
            None,
        );
        assert!(
            found.disagreements[0].starts_with("Another cluster"),
            "{found:?}"
        );
        assert!(found.disagreements[1].contains("no instance"), "{found:?}");
    }

    #[test]
    fn an_import_is_compared_by_shape_and_endpoints() {
        let stored = decoded(&[record("b", "v", "10.1.0.1")]);
        let found = |here: LocalObjects| compare(&here, &stored, None).disagreements;
        assert!(found(importing(80, "10.1.0.1", true)).is_empty());
        assert_eq!(
            found(importing(81, "10.1.0.9", true)),
            [
                "The exports make ClusterSetIP [http:80/TCP], but the ServiceImport is ClusterSetIP [http:81/TCP]",
                "Ready in cluster b, but not in the import: 10.1.0.1",
                "Ready in the import, but not in cluster b: 10.1.0.9",
            ]
        );
        assert_eq!(found(here(Mode::Import)).len(), 1);
        assert!(
            found(LocalObjects {
                in_scope: None,
                ..here(Mode::Import)
            })
            .is_empty()
        );
    }

    #[test]
    fn withholding_a_silent_clusters_endpoints_is_no_disagreement() {
        let (here, stored) = (
            importing(80, "10.1.0.1", false),
            decoded(&[record("b", "v", "10.1.0.1")]),
        );
        let found = |liveness| compare(&here, &stored, Some(&feed(&[("b", "v", liveness)])));
        assert_eq!(found(Liveness::Live).disagreements.len(), 1);
        let silent = found(Liveness::Stale);
        assert!(
            silent.disagreements.is_empty() && silent.notes[0].contains("withholds"),
            "{silent:?}"
        );
    }
}
