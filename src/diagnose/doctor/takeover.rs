//! What replacing the AWS controller in this cluster would do. It only reads.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Resource};
use serde::Serialize;

use super::finding::Finding;
use super::local::OLD_API;
use crate::api::{ServiceExport, ServiceImport, marks};
use crate::cluster::{IdentitySource, custom_resource};
use crate::diagnose::context::{Context, Site, read_properties};
use crate::diagnose::kubernetes::{Kubernetes, ReadResult, if_allowed, or_none};
use crate::diagnose::output::{counted, joined, some_of};
use crate::diagnose::read::Clusterset;
use crate::model::export::local::ExportObject;
use crate::model::import::objects::{DerivedService, ImportObject, Manager};
use crate::model::{ClusterId, ClustersetId, Layout, ServiceKey, Writer};

/// What the AWS controller has in the cluster.
#[derive(Default)]
pub(crate) struct AwsControllerObjects {
    /// From the ClusterProperty objects, its only source of ids.
    identity: Option<(ClusterId, ClustersetId)>,
    exports: BTreeSet<ServiceKey>,
    imports: Vec<(ServiceKey, ImportObject)>,
    services: Vec<(ServiceKey, DerivedService)>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Preview {
    pub exports: usize,
    /// The AWS controller's instances under this cluster's id, by service.
    pub adopted_instances: BTreeMap<ServiceKey, usize>,
    /// The same, for services without a ServiceExport.
    pub removed_instances: BTreeMap<ServiceKey, usize>,
    pub adopted_imports: Vec<Adoption>,
    pub removed_imports: Vec<ServiceKey>,
    pub foreign_imports: Vec<ServiceKey>,
    /// The other clusters that run the AWS controller.
    pub unmigrated: BTreeSet<ClusterId>,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Adoption {
    pub name: ServiceKey,
    /// Absent for a headless import.
    pub kept_ip: Option<IpAddr>,
    pub retired_ips: Vec<IpAddr>,
}

fn at_old_version<K: Resource<DynamicType = ()>>(kubernetes: &Kubernetes) -> Api<DynamicObject> {
    let resource = ApiResource {
        api_version: OLD_API.into(),
        version: OLD_API.rsplit('/').next().unwrap_or_default().into(),
        ..custom_resource::<K>()
    };
    Api::all_with(kubernetes.client(), &resource)
}

impl AwsControllerObjects {
    pub(crate) async fn read(context: &Context) -> ReadResult<Self> {
        let (kubernetes, all) = (context.kubernetes()?, ListParams::default);
        let source = IdentitySource::new(None, None);
        let exports = at_old_version::<ServiceExport>(kubernetes);
        let imports = at_old_version::<ServiceImport>(kubernetes);
        let derived = all().labels(marks::MCS_SERVICE);
        let (properties, exports, imports, services) = tokio::join!(
            read_properties(kubernetes, &source),
            kubernetes.project::<ExportObject>("ServiceExports", exports, all()),
            kubernetes.project("ServiceImports", imports, all()),
            kubernetes.project("Services", kubernetes.all(), derived),
        );
        Ok(Self {
            identity: if_allowed(properties)?
                .and(source.cluster().ok().zip(source.clusterset().ok())),
            exports: or_none(exports)?.into_iter().map(|(key, _)| key).collect(),
            imports: or_none(imports)?,
            services: services?,
        })
    }

    /// Whether a takeover with these settings would find what the AWS controller wrote.
    pub(crate) fn judge(&self, site: &Site, ran_here: bool, lease_in: Option<&str>) -> Finding {
        if let Some((cluster, clusterset)) = &self.identity
            && (site.cluster.as_ref() != Some(cluster)
                || site.clusterset.as_ref() != Some(clusterset))
        {
            return Finding::fail(
                format!(
                    "the AWS controller is \"{cluster}\" of \"{clusterset}\", so under other ids its instances would stay behind"
                ),
                "Leave clusterId and clustersetId unset, and the ClusterProperty objects decide",
            );
        }
        if site.layout != Layout::PerNamespace {
            return Finding::fail(
                "the AWS controller knows only one Cloud Map namespace for each Kubernetes namespace",
                "Leave cloudMap.namespace unset",
            );
        }
        if !ran_here {
            return Finding::warn(
                "neither an EndpointSlice nor a Lease shows that the AWS controller ran here, so nothing would be adopted",
                "Check the kubeconfig's context. If it did run here, set leaderElection.namespace to the namespace of its Lease",
            );
        }
        Finding::ok(match lease_in {
            Some(namespace) => format!("the AWS controller ran here. Install with leaderElection.namespace={namespace}, so that the two never run at once"),
            None => "the AWS controller ran here. It has no Lease, so stop it before cloudmap-mcs starts".into(),
        })
    }

    pub(crate) fn preview(&self, cluster: &ClusterId, set: &Clusterset, ran_here: bool) -> Preview {
        let mut preview = Preview {
            exports: self.exports.len(),
            ..Preview::default()
        };
        let mut exported = self.exports.clone();
        for (key, stored) in &set.services {
            for share in &stored.view.shares {
                let id = &share.source.cluster;
                let by_aws = share.source.writer == Writer::AwsController;
                if id != cluster {
                    exported.insert(key.clone());
                    preview.unmigrated.extend(by_aws.then(|| id.clone()));
                } else if by_aws && ran_here {
                    let outcome = match self.exports.contains(key) {
                        true => &mut preview.adopted_instances,
                        false => &mut preview.removed_instances,
                    };
                    outcome.insert(key.clone(), share.instances);
                }
            }
        }
        // The controller deletes no import that an unread page may have.
        let is_partial = !set.unknowns().is_empty();
        for (key, import) in &self.imports {
            match import.manager {
                Manager::Us => {}
                Manager::Other if import.is_blank() => {}
                Manager::Other => preview.foreign_imports.push(key.clone()),
                Manager::AwsController if is_partial || exported.contains(key) => {
                    preview.adopted_imports.push(self.adoption(key, import))
                }
                Manager::AwsController => preview.removed_imports.push(key.clone()),
            }
        }
        preview
    }

    /// The Service with the import's first IP stays, else the first by name.
    fn adoption(&self, key: &ServiceKey, import: &ImportObject) -> Adoption {
        let first = import.ips().first().copied();
        let own = self.services.iter().filter(|(of, _)| of == key);
        let ips = own.filter_map(|(_, service)| Some((*service.ips.first()?, &service.name)));
        let mut ips = Vec::from_iter(ips);
        ips.sort_by_key(|(ip, name)| (Some(*ip) != first, *name));
        let mut ips = ips.into_iter().map(|(ip, _)| ip);
        Adoption {
            name: key.clone(),
            kept_ip: ips.next(),
            retired_ips: ips.collect(),
        }
    }
}

impl Preview {
    pub(crate) fn lines(&self) -> Vec<String> {
        let instances = |all: &BTreeMap<ServiceKey, usize>| {
            let count = counted(all.values().sum(), "instance");
            format!("{count} in {}", counted(all.len(), "service"))
        };
        let [adopted, removed] = [&self.adopted_instances, &self.removed_instances].map(instances);
        let mut lines = vec![
            "\nNothing was changed. A takeover would:".into(),
            format!("  keep {}", counted(self.exports, "ServiceExport")),
            format!("  adopt {adopted}, under their ids"),
            format!(
                "  adopt {}",
                counted(self.adopted_imports.len(), "ServiceImport")
            ),
        ];
        for import in &self.adopted_imports {
            let (name, retired) = (&import.name, joined(&import.retired_ips));
            lines.extend(import.kept_ip.filter(|_| !retired.is_empty()).map(|kept| {
                format!(
                    "  keep {kept} for {name}, and retire {retired} after --takeover-grace-period"
                )
            }));
        }
        let deregister = format!("deregister {removed} with no ServiceExport:");
        let mut add = |step: &str, which: String| {
            lines.extend((!which.is_empty()).then(|| format!("  {step} {which}")));
        };
        add(&deregister, some_of(self.removed_instances.keys()));
        let (removed, foreign) = (&self.removed_imports, &self.foreign_imports);
        add("delete the imports that nobody exports:", some_of(removed));
        add("leave other controllers' imports alone:", some_of(foreign));
        let unmigrated = some_of(&self.unmigrated);
        add("poll for as long as the AWS controller runs in", unmigrated);
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloudmap::{Error, Operation};
    use crate::diagnose::doctor::finding::Outcome;
    use crate::diagnose::fixtures::*;
    use crate::diagnose::read::Unread;

    #[test]
    fn instances_are_adopted_only_with_evidence_and_kept_only_with_an_export() {
        let all = read(
            &[],
            &[
                record("a", "", "10.0.0.1"),
                record("b", "", "10.1.0.1"),
                record("c", "w", "10.2.0.1"),
            ],
        );
        let preview = |exports: &[ServiceKey], ran_here| {
            let aws_objects = AwsControllerObjects {
                exports: exports.iter().cloned().collect(),
                ..AwsControllerObjects::default()
            };
            aws_objects.preview(&"a".parse().unwrap(), &all, ran_here)
        };
        assert_eq!(
            preview(&[web()], true).adopted_instances,
            [(web(), 1)].into()
        );
        assert_eq!(preview(&[], true).removed_instances, [(web(), 1)].into());
        assert!(preview(&[web()], false).adopted_instances.is_empty());
        assert_eq!(joined(preview(&[], true).unmigrated), "b");
    }

    #[test]
    fn no_import_is_said_to_go_while_a_part_of_the_clusterset_is_unknown() {
        let import = ImportObject {
            declared: None,
            uid: "uid".into(),
            manager: Manager::AwsController,
            deleting: false,
            labels: Vec::new(),
            annotations: Vec::new(),
            spec: None,
            status: Default::default(),
        };
        let aws_objects = AwsControllerObjects {
            imports: vec![(web(), import)],
            ..AwsControllerObjects::default()
        };
        let removed = |set: &Clusterset| {
            let preview = aws_objects.preview(&"a".parse().unwrap(), set, true);
            preview.removed_imports
        };
        let mut set = read(&[], &[]);
        assert_eq!(removed(&set), [web()]);
        let error = Error::answered(Operation::DiscoverInstances, "InternalFailure", "");
        set.errors.push(Unread::Services(error));
        assert_eq!(removed(&set), []);
    }

    #[test]
    fn another_id_or_layout_would_find_nothing_to_adopt() {
        let aws_objects = AwsControllerObjects {
            identity: Some(("a".parse().unwrap(), clusterset())),
            ..AwsControllerObjects::default()
        };
        let judge = |cluster: &str, layout: Layout| {
            let site = Site {
                cluster: cluster.parse().ok(),
                clusterset: Some(clusterset()),
                layout,
                ..site()
            };
            aws_objects.judge(&site, true, None).result
        };
        assert_eq!(judge("a", Layout::PerNamespace), Outcome::Ok);
        assert_eq!(judge("east", Layout::PerNamespace), Outcome::Fail);
        assert_eq!(judge("a", Layout::Single("mesh".into())), Outcome::Fail);
    }
}
