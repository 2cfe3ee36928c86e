//! Which cluster and clusterset a command is about: from flags, else from the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use kube::api::{DynamicObject, ListParams};
use serde::{Serialize, Serializer};

use super::deadline::Deadline;
use super::deployment::ControllerDeployment;
use super::kubernetes::{Kubernetes, ReadError, ReadResult, or_none};
use super::output::joined;
use super::read::{Reader, WaitFor};
use super::settings::ControllerSettings;
use crate::api::{ClusterProperty, ServiceExport, ServiceImport};
use crate::cloudmap::{Access, Aws, Error, Operation};
use crate::cluster::projections::NamespaceObject;
use crate::cluster::{IdentitySource, Unidentified};
use crate::config::connect;
use crate::config::flags::{CloudMapFlags, DEFAULT_INSTANCE_QUOTA, DEFAULT_NAMESPACE_QUOTA};
use crate::config::subcommands::{RunFlags, SharedFlags};
use crate::model::export::local::ExportObject;
use crate::model::import::objects::ImportObject;
use crate::model::{
    ClusterId, ClustersetId, Layout, Origin, Priority, ServiceKey, Source, Writer, printable,
};
use crate::tasks::Fence;
use crate::telemetry::Metrics;

/// For the first calls to the cluster, so that time is left for Cloud Map.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A private network may have no way to STS, and nothing depends on it.
const STS_TIMEOUT: Duration = Duration::from_secs(8);

pub(crate) struct Context {
    pub deadline: Deadline,
    /// A kubeconfig or a pod names a cluster, whether or not it answers.
    pub has_cluster: bool,
    pub is_in_pod: bool,
    pub kubernetes: ReadResult<Kubernetes>,
    pub installed: ReadResult<Option<ControllerDeployment>>,
    pub settings: ControllerSettings,
    /// Each error names its remedy.
    pub cluster: Result<ClusterId, String>,
    pub clusterset: Result<ClustersetId, String>,
    pub cloud_map: CloudMapFlags,
    namespaces: ReadResult<BTreeMap<String, NamespaceObject>>,
    /// Whether `cloud_map` was completed from the Deployment.
    inherited: bool,
    metrics: Arc<Metrics>,
}

/// Where a command looked. Clusters that differ in any of this see nothing of each other.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Site {
    pub clusterset: Option<ClustersetId>,
    pub cluster: Option<ClusterId>,
    pub account: Option<String>,
    pub region: Option<String>,
    #[serde(serialize_with = "as_text")]
    pub layout: Layout,
    /// The Deployment that settings were taken from.
    pub settings_from: Option<String>,
    /// A role that the Deployment assumes and this command does not, so the account may differ.
    #[serde(skip)]
    pub other_role: Option<String>,
}

fn as_text<S: Serializer>(layout: &Layout, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(layout)
}

impl Context {
    /// Unless the command `is_local`, the cluster is not asked if the clusterset id is given.
    pub(crate) async fn find(flags: &SharedFlags, run: &RunFlags, is_local: bool) -> Result<Self> {
        let (deadline, context) = (Deadline::after(flags.timeout), flags.context.clone());
        let flags = &flags.common;
        let (given, metrics) = (&flags.identity, Arc::new(Metrics::new()?));
        let mut kubernetes = if !is_local && given.clusterset_id.is_some() {
            Err(ReadError::Unavailable("the cluster was not asked".into()))
        } else {
            let first = deadline.capped(CONNECT_TIMEOUT);
            Kubernetes::connect(&flags.kubernetes, context, metrics.clone(), first).await
        };
        let has_cluster = kubernetes.is_ok();
        let (installed, namespaces) = match &kubernetes {
            Ok(cluster) => tokio::join!(ControllerDeployment::find(cluster), cluster.namespaces()),
            Err(unread) => (Err(unread.clone()), Err(unread.clone())),
        };
        if let Err(down @ ReadError::Unavailable(_)) = &installed {
            kubernetes = Err(down.clone());
        }

        let deployed = installed.as_ref().ok().and_then(Option::as_ref);
        let ids = deployed.map(|deployed| &deployed.flags.common.identity);
        let source = IdentitySource::new(
            (given.cluster_id.clone()).or_else(|| ids?.cluster_id.clone()),
            (given.clusterset_id.clone()).or_else(|| ids?.clusterset_id.clone()),
        );
        let properties = match &kubernetes {
            _ if source.cluster().is_ok() && source.clusterset().is_ok() => Ok(()),
            Ok(kubernetes) => read_properties(kubernetes, &source).await,
            Err(unread) => Err(unread.clone()),
        };
        let explain = |why: Unidentified| match (&why, &properties, &installed) {
            (Unidentified::Missing { flag, .. }, Err(unread), _) => {
                let other_way = match unread {
                    ReadError::Forbidden(_) => {
                        "With rights in one namespace, name a service, or run `doctor -n`"
                    }
                    _ => "Or name another cluster of the clusterset with --context",
                };
                format!(
                    "the cluster cannot be asked who it is, so pass {flag}: {unread}. {other_way}"
                )
            }
            (Unidentified::Missing { .. }, _, Err(unread)) => {
                format!("the controller's Deployment may have the id, but {unread}; {why}")
            }
            _ => why.to_string(),
        };

        // With --clusterset-id, the user may mean another clusterset than this cluster's.
        let inherited = deployed.filter(|_| given.clusterset_id.is_none());
        Ok(Self {
            deadline,
            has_cluster,
            is_in_pod: connect::is_in_pod(&flags.kubernetes),
            settings: ControllerSettings::new(run, deployed),
            cluster: source.cluster().map_err(explain),
            clusterset: source.clusterset().map_err(explain),
            cloud_map: inherit(flags.cloud_map.clone(), inherited),
            namespaces,
            inherited: inherited.is_some(),
            kubernetes: kubernetes.map(|first| Kubernetes { deadline, ..first }),
            installed,
            metrics,
        })
    }

    pub(crate) fn kubernetes(&self) -> ReadResult<&Kubernetes> {
        self.kubernetes.as_ref().map_err(Clone::clone)
    }

    pub(crate) fn deployment(&self) -> Option<&ControllerDeployment> {
        self.installed.as_ref().ok()?.as_ref()
    }

    /// Whether the credentials are a developer's, for single namespaces.
    pub(crate) fn is_confined(&self) -> bool {
        matches!(self.namespaces, Err(ReadError::Forbidden(_)))
    }

    /// The namespace `kube-system`.
    pub(crate) fn system(&self) -> ReadResult<&NamespaceObject> {
        let all = self.namespaces.as_ref().map_err(Clone::clone)?;
        (all.get("kube-system")).ok_or(ReadError::Missing("namespace kube-system"))
    }

    /// This cluster as a writer, if it is known.
    pub(crate) fn own(&self) -> Option<Source> {
        Some(Source {
            cluster: self.cluster.clone().ok()?,
            writer: Writer::Uid(self.system().ok()?.uid.clone()),
        })
    }

    /// The same, unless it only imports.
    pub(crate) fn exporter(&self) -> Option<Source> {
        self.own().filter(|_| self.settings.mode.exports())
    }

    /// Whether the controller works in the namespace. `None` if no such namespace was read.
    pub(crate) fn in_scope(&self, name: &str) -> Option<bool> {
        let namespace = self.namespaces.as_ref().ok()?.get(name)?;
        Some(self.settings.scope.admits(name, &namespace.labels))
    }

    /// In one namespace or in all. A controller that only imports has none.
    pub(crate) async fn exports(
        &self,
        namespace: Option<&str>,
        which: ListParams,
    ) -> ReadResult<Vec<(ServiceKey, ExportObject)>> {
        let kubernetes = self.kubernetes()?;
        let api = kubernetes.custom::<ServiceExport>(namespace);
        match self.settings.mode.exports() {
            true => kubernetes.project("ServiceExports", api, which).await,
            false => Ok(Vec::new()),
        }
    }

    /// The same for imports.
    pub(crate) async fn imports(
        &self,
        namespace: Option<&str>,
        which: ListParams,
    ) -> ReadResult<Vec<(ServiceKey, ImportObject)>> {
        let kubernetes = self.kubernetes()?;
        let api = kubernetes.custom::<ServiceImport>(namespace);
        match self.settings.mode.imports() {
            true => kubernetes.project("ServiceImports", api, which).await,
            false => Ok(Vec::new()),
        }
    }

    /// Makes no call to Cloud Map.
    pub(crate) async fn connect(&self) -> Result<(Aws, Access)> {
        let aws = self.deadline.run(connect::aws(&self.cloud_map)).await;
        let aws =
            aws.context("AWS's configuration could not be loaded in time. Set AWS_REGION")??;
        let settings = connect::access_settings(&self.cloud_map);
        let metrics = self.metrics.clone();
        let access = Access::new(aws.transport(), &settings, Fence::default(), metrics);
        Ok((aws, access))
    }

    /// The account and ARN of the credentials.
    pub(crate) async fn caller(&self, aws: &Aws) -> Result<(String, String), String> {
        let deadline = self.deadline.capped(STS_TIMEOUT);
        let answer = deadline.run(aws.caller(STS_TIMEOUT)).await;
        answer.unwrap_or_else(|| Err("STS did not answer in time".into()))
    }

    pub(crate) fn site(&self, region: Option<&str>, account: Option<String>) -> Site {
        let deployed = self.deployment();
        let role = deployed.and_then(|one| one.flags.common.cloud_map.cloud_map_role_arn.as_ref());
        let role = role.filter(|_| self.cloud_map.cloud_map_role_arn.is_none());
        Site {
            other_role: role.map(|role| printable(role)),
            clusterset: self.clusterset.clone().ok(),
            cluster: self.cluster.clone().ok(),
            account: account.as_deref().map(printable),
            region: region.map(printable),
            layout: connect::access_settings(&self.cloud_map).layout,
            settings_from: deployed.filter(|_| self.inherited).map(ToString::to_string),
        }
    }

    pub(crate) async fn list_namespaces(&self, access: &Access) -> Result<(), Error> {
        let (deadline, all) = (self.deadline, access.namespaces.list(Priority::First));
        deadline.call(access, Operation::ListNamespaces, all).await
    }

    /// Connects, and lists the namespaces.
    pub(crate) async fn open(&self) -> Result<(Access, Site)> {
        let clusterset = self.clusterset.as_ref().map_err(|why| anyhow!("{why}"))?;
        let (aws, access) = self.connect().await?;
        self.list_namespaces(&access).await?;
        let account = match owning_account(&access, clusterset) {
            Some(account) => Some(account),
            None => self.caller(&aws).await.ok().map(|(account, _)| account),
        };
        Ok((access, self.site(Some(&aws.region), account)))
    }

    /// For every service, and every cluster's liveness.
    pub(crate) fn reader<'a>(&'a self, access: &'a Access) -> Result<Reader<'a>> {
        Ok(Reader {
            access,
            clusterset: self.clusterset.as_ref().map_err(|why| anyhow!("{why}"))?,
            deadline: self.deadline,
            wait_for: WaitFor::All,
            own: self.exporter(),
            only: None,
            inspect: &|_, _| (),
        })
    }
}

pub(crate) async fn read_properties(
    kubernetes: &Kubernetes,
    source: &IdentitySource,
) -> ReadResult<()> {
    let all = kubernetes.api.all_custom::<ClusterProperty>();
    let keep = |one: &DynamicObject| Some(one.clone());
    let all = kubernetes.list("ClusterProperties", all, ListParams::default(), keep);
    for property in or_none(all.await)? {
        source.properties.written(&property);
    }
    Ok(())
}

/// The owner of the feed's namespace or, without one, the owners of the others.
pub(crate) fn owning_account(access: &Access, clusterset: &ClustersetId) -> Option<String> {
    let feed = access.layout.feed(clusterset);
    let namespaces = match access.namespaces.lookup(&feed.namespace) {
        Ok(Some(namespace)) => vec![namespace],
        _ => access.services.covered(),
    };
    let owners: BTreeSet<_> = namespaces.iter().filter_map(|one| one.account()).collect();
    (!owners.is_empty()).then(|| joined(owners))
}

/// Takes the settings that locate the clusterset from the Deployment. Credentials and endpoints stay the caller's own.
fn inherit(mut flags: CloudMapFlags, installed: Option<&ControllerDeployment>) -> CloudMapFlags {
    let Some(installed) = installed else {
        return flags;
    };
    let deployed = installed.flags.common.cloud_map.clone();
    flags.cloud_map_region = flags.cloud_map_region.or(deployed.cloud_map_region);
    flags.cloud_map_namespace = flags.cloud_map_namespace.or(deployed.cloud_map_namespace);
    if flags.prefer_namespace.is_empty() {
        flags.prefer_namespace = deployed.prefer_namespace;
    }
    // AWS only ever raises a quota, so of two settings the higher is the later.
    if deployed.namespace_quota != DEFAULT_NAMESPACE_QUOTA {
        flags.namespace_quota = flags.namespace_quota.max(deployed.namespace_quota);
    }
    if deployed.instance_quota != DEFAULT_INSTANCE_QUOTA {
        flags.instance_quota = flags.instance_quota.max(deployed.instance_quota);
    }
    flags
}

impl Site {
    /// The command that removes a cluster's records from here, whichever context is current.
    pub(crate) fn prune_command(&self, cluster: &ClusterId) -> String {
        let (Some(clusterset), Some(region)) = (self.clusterset.clone(), self.region.clone())
        else {
            return format!("cloudmap-mcs prune --cluster={cluster} --yes");
        };
        let origin = Origin {
            clusterset,
            region,
            layout: self.layout.clone(),
            account: None,
        };
        origin.prune_command(cluster)
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let clusterset = self.clusterset.as_ref().map(ClustersetId::as_str);
        let [clusterset, account, region] =
            [clusterset, self.account.as_deref(), self.region.as_deref()]
                .map(|text| text.unwrap_or("unknown"));
        let layout = &self.layout;
        let mut lines = vec![
            format!("Clusterset:\t{clusterset}"),
            format!("Cloud Map:\taccount {account}, region {region}, layout {layout}"),
        ];
        lines.extend(self.cluster.iter().map(|id| format!("This cluster:\t{id}")));
        if let Some(deployment) = &self.settings_from {
            lines.push(format!("Settings:\tfrom the Deployment {deployment}"));
        }
        lines.extend(self.other_role.iter().map(|role| {
            format!("Note:\tto look where the controller does, pass --cloud-map-role-arn={role}")
        }));
        lines
    }
}
