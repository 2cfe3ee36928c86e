//! Where Cloud Map and this cluster disagree on one service.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Instant;

use serde::Serialize;

use super::local::LocalObjects;
use crate::api::{Condition, ServiceType};
use crate::diagnose::output::{counted, joined, some_of};
use crate::diagnose::read::Service;
use crate::diagnose::summary::{addresses, describe_port, troubles};
use crate::model::Share;
use crate::model::conditions::DUPLICATE_CLUSTER_ID;
use crate::model::export::conditions::why_invalid;
use crate::model::import::assess::{Assessor, Health};
use crate::model::import::goal::{Goal, ImportInputs, Policy, goal};
use crate::model::import::merge::{Export, Shape};
use crate::model::import::objects::{Existing, Manager, SliceEndpoint};
use crate::model::import::steer::History;
use crate::model::{ClusterId, IpFamily, KeyFilter, Port, Source, Writer, ZoneMap, printable};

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

/// A condition of an object of this kind.
pub(super) fn describe_condition(kind: &str, condition: &Condition) -> String {
    let (name, status) = (&condition.kind, condition.status.as_str());
    let (reason, message) = (&condition.reason, &condition.message);
    printable(&format!("{kind} {name}={status} ({reason}): {message}"))
}

pub(crate) fn compare(source: &Source, here: &LocalObjects, read: &Service) -> Comparison {
    let (mut comparison, mut own) = (Comparison::default(), Vec::new());
    comparison.describe_export(here);
    if here.settings.mode.exports() {
        let mut predecessor = source.clone();
        predecessor.writer = Writer::AwsController;
        own = vec![source.clone(), predecessor];
        comparison.compare_export((&source.cluster, here), &own, read);
    }
    comparison.compare_import(here, wanted_import(&source.cluster, here, &own, read));
    if here.objects.import.is_none() && read.view.shares.iter().any(is_heir) {
        comparison.note("A cluster that has taken another's id is not imported while that one's pods accept connections");
    }
    if !read.instances.skipped.is_empty() {
        let flaws = read.instances.skipped.iter();
        let flaws = flaws.map(|(id, flaw)| format!("{} (bad {})", printable(id), flaw.as_str()));
        let note = "Cloud Map has instances that cannot be read in full";
        comparison.notes.push(format!("{note}: {}", some_of(flaws)));
    }
    comparison
}

fn is_heir(share: &Share) -> bool {
    share.status.is_some_and(|status| status.replaces)
}

/// What a controller that started now would import.
fn wanted_import(cluster: &ClusterId, here: &LocalObjects, own: &[Source], read: &Service) -> Goal {
    // Only the controller's checks can tell that an id was copied by mistake.
    let mut view = read.view.clone();
    let imports = here.objects.import.iter();
    let mut conditions = imports.flat_map(|import| &import.status.conditions);
    if conditions.any(|one| &*one.reason == DUPLICATE_CLUSTER_ID) {
        view.shares.retain(|share| !is_heir(share));
    }
    let inputs = ImportInputs {
        cluster,
        local: here.local_export(),
        own_sources: own,
        id_is_taken: false,
        view: Some(&view),
        reads_failing: false,
        origin: None,
        frozen: None,
    };
    let policy = Policy {
        viewpoint: here.viewpoint(cluster),
        zones: &ZoneMap::default(),
        history: &History::default(),
        now: Instant::now(),
    };
    let (existing, filter) = (Existing::default(), KeyFilter::default());
    let mut assessor = Assessor {
        key: &here.key,
        own: inputs.cluster,
        peers: &here.settings.peers,
        local: &|_| None,
        is_foreign: false,
        health: &mut Health::default(),
        now: policy.now,
    };
    goal(
        &inputs,
        &existing,
        &BTreeMap::new(),
        &filter,
        (&policy, &mut assessor),
    )
}

fn shape(service_type: ServiceType, ports: &[Port]) -> String {
    let ports: BTreeSet<_> = ports.iter().map(describe_port).collect();
    format!("{} [{}]", service_type.as_str(), joined(ports))
}

/// Its address if it is ready in its own cluster. What is withheld depends on the controller's past.
fn ready_at_home(entry: &SliceEndpoint) -> Option<IpAddr> {
    (entry.endpoint.ready || entry.withheld.is_some()).then_some(entry.endpoint.address)
}

impl Comparison {
    fn add_conditions(&mut self, kind: &str, conditions: &[Condition]) {
        let all = troubles(conditions).map(|one| describe_condition(kind, one));
        self.conditions.extend(all);
    }

    fn note(&mut self, note: &str) {
        self.notes.push(note.into());
    }

    fn disagree(&mut self, what: impl Into<String>) {
        self.disagreements.push(what.into());
    }

    /// Of the ready addresses in two places.
    fn differ(&mut self, one: (&str, &BTreeSet<IpAddr>), other: (&str, &BTreeSet<IpAddr>)) {
        for ((here, more), (there, fewer)) in [(one, other), (other, one)] {
            if !more.is_subset(fewer) {
                let extra = some_of(more.difference(fewer));
                self.disagree(format!("Ready {here}, but not {there}: {extra}"));
            }
        }
    }

    fn describe_export(&mut self, here: &LocalObjects) {
        let Some((object, export)) = &here.objects.export else {
            self.export = match here.settings.mode.exports() {
                true => "none".into(),
                false => "none: the controller runs with --mode=import".into(),
            };
            return;
        };
        self.export = match export {
            _ if object.deleting => "being deleted".into(),
            Ok(export) => counted(addresses(&export.targets, true).len(), "ready endpoint"),
            Err(invalid) => format!("not valid. {}", why_invalid(invalid).1),
        };
        self.add_conditions("ServiceExport", &object.conditions);
        self.notes.extend(here.note());
        if object.conditions.is_empty() {
            self.note("The ServiceExport has no conditions, so cloudmap-mcs has not handled it");
        }
    }

    fn compare_export(
        &mut self,
        (cluster, here): (&ClusterId, &LocalObjects),
        own: &[Source],
        read: &Service,
    ) {
        let sources = read.view.shares.iter().map(|share| &share.source);
        let mut same_id = sources.filter(|source| source.cluster == *cluster);
        if same_id.any(|source| matches!(source.writer, Writer::Uid(_)) && !own.contains(source)) {
            self.disagree(
                "Another cluster exports under this cluster's id. Run `cloudmap-mcs doctor`",
            );
        }
        let shares = own.iter().filter_map(|source| read.view.share_of(source));
        let is_mirrored = own.iter().any(|source| read.instances_of(source) > 0);
        let (local, stored) = match (here.local_export(), Export::remote(shares).pop()) {
            (Some(local), Some(stored)) => (local, stored),
            (Some(_), None) => return self.disagree("Exported here, but Cloud Map lacks that"),
            (None, None) if !is_mirrored => return,
            (None, _) => return self.disagree("Cloud Map has an export that this cluster lacks"),
        };
        let wanted = addresses(&local.targets, true);
        let actual = addresses(stored.members.iter().map(|member| &member.target), true);
        let via_balancer = local.spec.offer.via_load_balancer;
        if via_balancer {
            self.note("Other clusters reach this one through its load balancer");
        }
        // A balancer is ready while any pod is.
        if !via_balancer || wanted.is_empty() != actual.is_empty() {
            self.differ(("here", &wanted), ("in Cloud Map", &actual));
        }
        let [wanted, actual] =
            [&local.spec, &stored.spec].map(|one| shape(one.service_type, &one.ports));
        if wanted != actual {
            self.disagree(format!(
                "The Service is {wanted}, but Cloud Map has {actual}"
            ));
        }
    }

    fn compare_import(&mut self, here: &LocalObjects, goal: Goal) {
        let why_none = match here.in_scope {
            _ if !here.settings.mode.imports() => Some("the controller runs with --mode=export"),
            None => Some("this cluster does not have the namespace"),
            Some(false) => Some("the controller leaves this namespace out"),
            Some(true) => None,
        };
        let wanted = match goal {
            Goal::Import(wanted) if why_none.is_none() => Some(wanted),
            _ => None,
        };
        let Some(import) = &here.objects.import else {
            self.import = why_none.map_or("none".into(), |why| format!("none: {why}"));
            if wanted.is_some() {
                self.disagree("The service is exported, but this cluster has no ServiceImport");
            }
            return;
        };
        // Each cluster's ready addresses: as wanted, and as imported.
        let mut ready: BTreeMap<&ClusterId, [BTreeSet<IpAddr>; 2]> = BTreeMap::new();
        let (mut serving, mut withheld) = (BTreeSet::new(), BTreeSet::new());
        for content in here.objects.slices.iter().map(|slice| &slice.content) {
            for (cluster, entry) in content.cluster.iter().cycle().zip(&content.endpoints) {
                ready.entry(cluster).or_default()[1].extend(ready_at_home(entry));
                serving.extend((entry.endpoint.ready).then_some((cluster, entry.endpoint.address)));
                withheld.extend(entry.withheld.map(|reason| (cluster, reason.predicate())));
            }
        }
        let ips = import.ips();
        let place = (!ips.is_empty()).then(|| joined(&ips));
        let place = place.as_deref().unwrap_or("no IP");
        self.import = format!("{place}, {}", counted(serving.len(), "ready endpoint"));
        self.add_conditions("ServiceImport", &import.status.conditions);
        match import.manager {
            Manager::Us => {}
            Manager::AwsController => self.note("The ServiceImport is the AWS controller's"),
            Manager::Other if import.is_blank() && wanted.is_none() => return,
            Manager::Other => {
                return self.note("The ServiceImport is another controller's, and is left alone");
            }
        }
        let Some(wanted) = &wanted else {
            let why = why_none.unwrap_or("no cluster exports the service");
            return self.disagree(format!("There is a ServiceImport, though {why}"));
        };
        let describe = |one: &Shape| shape(one.service_type, &one.ports);
        let (made, actual) = (describe(&wanted.shape), import.spec.as_ref());
        let actual = actual.map(Shape::from_spec);
        let actual = actual.as_ref().map_or("unreadable".into(), describe);
        if made != actual {
            self.disagree(format!(
                "The exports make {made}, but the ServiceImport is {actual}"
            ));
        }
        for group in &wanted.groups {
            if ips.is_empty() || ips.iter().any(|ip| IpFamily::of(*ip) == group.family) {
                let all = group.endpoints.values().filter_map(ready_at_home);
                ready.entry(&group.cluster).or_default()[0].extend(all);
            }
        }
        for (cluster, [wanted, actual]) in &ready {
            let home = format!("in cluster {cluster}");
            self.differ((&home, wanted), ("in the import", actual));
        }
        self.notes.extend(withheld.iter().map(|(cluster, why)| {
            format!("The import withholds traffic from cluster {cluster}, which {why}")
        }));
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::Projection;
    use crate::diagnose::fixtures::*;
    use crate::diagnose::settings::ControllerSettings;
    use crate::diagnose::status::local::Objects;
    use crate::diagnose::summary::exports;
    use crate::model::export::local::ExportObject;
    use crate::model::format::RawInstance;
    use crate::model::import::objects::{ImportObject, ImportedSlice};
    use crate::model::policy::Reason;
    use crate::model::{LocalExport, Mode};

    pub(crate) fn here(mode: Mode) -> LocalObjects {
        LocalObjects {
            key: web(),
            own: Some(source("a", "u")),
            settings: ControllerSettings { mode, ..settings() },
            policy: Default::default(),
            avoid: Default::default(),
            in_scope: Some(true),
            objects: Objects::default(),
        }
    }

    fn compared(here: &LocalObjects, records: &[RawInstance]) -> Comparison {
        compare(
            &source("a", "u"),
            here,
            &read(&[], records).services[&web()],
        )
    }

    fn exporting(addresses: &[&str]) -> LocalObjects {
        let records = Vec::from_iter(addresses.iter().map(|address| record("a", "u", address)));
        let export = exports(&read(&[], &records).services[&web()]).remove(0);
        let local_export = LocalExport {
            spec: export.spec,
            targets: export.members.into_iter().map(|one| one.target).collect(),
            left_out: None,
            copied_by: None,
            needs_instances: false,
        };
        let mut here = here(Mode::Export);
        here.objects.export = Some((ExportObject::default(), Ok(local_export)));
        here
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
        let mut here = here(Mode::Import);
        here.objects.import = ImportObject::project(&serde_json::from_value(import).unwrap());
        let slice = ImportedSlice::project(&serde_json::from_value(slice).unwrap());
        here.objects.slices.push(slice.unwrap());
        here
    }

    #[test]
    fn an_export_is_compared_in_both_directions() {
        let stored = [record("a", "u", "10.0.0.1"), record("a", "u", "10.0.0.2")];
        let found = |here: LocalObjects| compared(&here, &stored).disagreements;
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
            ["Cloud Map has an export that this cluster lacks"]
        );
    }

    #[test]
    fn instances_of_another_cluster_with_our_id_are_not_taken_for_ours() {
        let found = compared(
            &exporting(&["10.0.0.1"]),
            &[record("a", "other", "10.0.0.1")],
        );
        assert!(
            found.disagreements[0].starts_with("Another cluster"),
            "{found:?}"
        );
        assert!(found.disagreements[1].contains("lacks that"), "{found:?}");
    }

    #[test]
    fn an_import_is_compared_by_shape_and_endpoints() {
        let stored = [record("b", "v", "10.1.0.1")];
        let found = |here: LocalObjects| compared(&here, &stored).disagreements;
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
    fn an_endpoint_that_is_not_ready_here_disagrees_unless_it_is_withheld() {
        let (mut here, stored) = (
            importing(80, "10.1.0.1", false),
            [record("b", "v", "10.1.0.1")],
        );
        assert_eq!(compared(&here, &stored).disagreements.len(), 1);
        here.objects.slices[0].content.endpoints[0].withheld = Some(Reason::Stale);
        let found = compared(&here, &stored);
        assert!(found.disagreements.is_empty(), "{found:?}");
        assert!(found.notes[0].ends_with("b, which is stale"), "{found:?}");
    }
}
