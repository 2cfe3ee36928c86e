//! Which clusterset a command is about, and how its controller runs: from flags, else from the cluster.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use kube::api::ListParams;
use serde::Serialize;

use super::deadline::Deadline;
use super::deployment::ControllerDeployment;
use super::kubernetes::{Kubernetes, ReadError, ReadResult, or_none};
use super::output::joined;
use crate::api::ClusterProperty;
use crate::cloudmap::{Access, Aws, Operation};
use crate::cluster::{IdentitySource, Unidentified};
use crate::config::connect;
use crate::config::flags::{
    CloudMapFlags, DEFAULT_FAILOVER_MIN_SHARE, DEFAULT_INSTANCE_QUOTA, DEFAULT_NAMESPACE_QUOTA,
    Switch,
};
use crate::config::subcommands::{RunFlags, SharedFlags};
use crate::model::policy::{ClusterFlags, Preference};
use crate::model::{
    ClusterId, ClustersetId, Integrations, Mode, NamespaceScope, Priority, printable,
};
use crate::tasks::Fence;
use crate::telemetry::Metrics;

/// For the first calls to the cluster, so that time is left for Cloud Map.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A private network may have no way to STS, and nothing depends on it.
pub(crate) const STS_TIMEOUT: Duration = Duration::from_secs(8);

/// How much a command needs of the cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// Nothing, if the clusterset id is given.
    Clusterset,
    Cluster,
}

pub(crate) struct Context {
    pub deadline: Deadline,
    pub kubernetes: ReadResult<Kubernetes>,
    pub installed: ReadResult<Option<ControllerDeployment>>,
    /// Each error names its remedy.
    pub cluster: Result<ClusterId, String>,
    pub clusterset: Result<ClustersetId, String>,
    pub cloud_map: CloudMapFlags,
    /// Whether `cloud_map` was completed from the Deployment.
    inherited: bool,
    metrics: Arc<Metrics>,
}

/// Where a command looked. Clusters that differ in any of this see nothing of each other.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Site {
    pub clusterset: Option<ClustersetId>,
    pub cluster: Option<ClusterId>,
    pub account: Option<String>,
    pub region: Option<String>,
    pub layout: String,
    /// The Deployment that settings were taken from.
    pub settings_from: Option<String>,
    /// A role that the Deployment assumes and this command does not, so the account may differ.
    #[serde(skip)]
    pub other_role: Option<String>,
}

/// The settings of the controller that change what to expect of it.
#[derive(Clone, Debug)]
pub(crate) struct ControllerSettings {
    pub mode: Mode,
    pub change_feed: bool,
    pub scope: NamespaceScope,
    pub ignored_slice_managers: Vec<String>,
    pub integrations: Integrations,
    pub failover_min_share: f64,
    pub traffic: ClusterFlags,
    pub prefer: Option<Preference>,
    pub leader_elect: bool,
    pub lease_namespace: Option<String>,
}

impl Context {
    pub(crate) async fn find(flags: &SharedFlags, need: Need) -> Result<Self> {
        let (deadline, context) = (Deadline::after(flags.timeout), flags.context.clone());
        let flags = &flags.common;
        let (given, metrics) = (&flags.identity, Arc::new(Metrics::new()?));
        let mut kubernetes = if need == Need::Clusterset && given.clusterset_id.is_some() {
            Err(ReadError::Unavailable("the cluster was not asked".into()))
        } else {
            let first = deadline.capped(CONNECT_TIMEOUT);
            Kubernetes::connect(&flags.kubernetes, context, metrics.clone(), first).await
        };
        let installed =
            async { ControllerDeployment::find(kubernetes.as_ref().map_err(Clone::clone)?).await };
        let installed = installed.await;
        if let Err(down @ ReadError::Unavailable(_)) = &installed {
            kubernetes = Err(down.clone());
        }

        let deployed = installed.as_ref().ok().and_then(Option::as_ref);
        let source = IdentitySource::new(
            given
                .cluster_id
                .clone()
                .or_else(|| deployed?.flags.common.identity.cluster_id.clone()),
            given
                .clusterset_id
                .clone()
                .or_else(|| deployed?.flags.common.identity.clusterset_id.clone()),
        );
        let properties = match &kubernetes {
            _ if source.cluster().is_ok() && source.clusterset().is_ok() => Ok(()),
            Ok(kubernetes) => read_properties(kubernetes, &source).await,
            Err(unread) => Err(unread.clone()),
        };
        let explain = |why: Unidentified| match (&why, &properties) {
            (Unidentified::Missing { flag, .. }, Err(unread)) => {
                format!("the cluster cannot be asked who it is, so pass {flag}: {unread}")
            }
            _ => match &installed {
                Err(unread) if matches!(why, Unidentified::Missing { .. }) => {
                    format!("the controller's Deployment may have the id, but {unread}; {why}")
                }
                _ => why.to_string(),
            },
        };

        // With --clusterset-id, the user may mean another clusterset than this cluster's.
        let inherited = deployed.filter(|_| given.clusterset_id.is_none());
        Ok(Self {
            deadline,
            cluster: source.cluster().map_err(explain),
            clusterset: source.clusterset().map_err(explain),
            cloud_map: inherit(flags.cloud_map.clone(), inherited),
            inherited: inherited.is_some(),
            kubernetes: kubernetes.map(|first| Kubernetes { deadline, ..first }),
            installed,
            metrics,
        })
    }

    pub(crate) fn deployment(&self) -> Option<&ControllerDeployment> {
        self.installed.as_ref().ok()?.as_ref()
    }

    pub(crate) fn require_clusterset(&self) -> Result<&ClustersetId> {
        self.clusterset.as_ref().map_err(|why| anyhow!("{why}"))
    }

    /// Makes no call to Cloud Map.
    pub(crate) async fn connect(&self) -> Result<(Aws, Access)> {
        let aws = self.deadline.run(connect::aws(&self.cloud_map)).await;
        let aws =
            aws.context("AWS's configuration could not be loaded in time. Set AWS_REGION")??;
        let settings = connect::access_settings(&self.cloud_map);
        let access = Access::new(
            aws.transport(),
            &settings,
            Fence::default(),
            self.metrics.clone(),
        );
        Ok((aws, access))
    }

    pub(crate) fn site(&self, region: Option<&str>, account: Option<String>) -> Site {
        let role = self.deployment().and_then(|installed| {
            installed
                .flags
                .common
                .cloud_map
                .cloud_map_role_arn
                .as_deref()
        });
        Site {
            other_role: role
                .filter(|_| self.cloud_map.cloud_map_role_arn.is_none())
                .map(printable),
            clusterset: self.clusterset.clone().ok(),
            cluster: self.cluster.clone().ok(),
            account: account.as_deref().map(printable),
            region: region.map(printable),
            layout: connect::access_settings(&self.cloud_map).layout.to_string(),
            settings_from: self
                .deployment()
                .filter(|_| self.inherited)
                .map(ToString::to_string),
        }
    }

    /// Connects, and lists the namespaces.
    pub(crate) async fn open(&self) -> Result<(Access, Site)> {
        let clusterset = self.require_clusterset()?;
        let (aws, access) = self.connect().await?;
        let listing = access.namespaces.list(Priority::First);
        self.deadline
            .call(&access, Operation::ListNamespaces, listing)
            .await?;
        let account = match owning_account(&access, clusterset) {
            Some(account) => Some(account),
            None => {
                let caller = self
                    .deadline
                    .capped(STS_TIMEOUT)
                    .run(aws.caller(STS_TIMEOUT));
                caller
                    .await
                    .and_then(Result::ok)
                    .map(|(account, _)| account)
            }
        };
        Ok((access, self.site(Some(&aws.region), account)))
    }
}

pub(crate) async fn read_properties(
    kubernetes: &Kubernetes,
    source: &IdentitySource,
) -> ReadResult<()> {
    let all = kubernetes.api.all_custom::<ClusterProperty>();
    let all = kubernetes.list("ClusterProperties", all, ListParams::default(), |one| {
        Some(one.clone())
    });
    for property in or_none(all.await)? {
        source.properties.written(&property);
    }
    Ok(())
}

/// The owner of the feed's namespace or, without one, the owners of the others.
pub(crate) fn owning_account(access: &Access, clusterset: &ClustersetId) -> Option<String> {
    let feed = access
        .namespaces
        .lookup(&access.layout.feed(clusterset).namespace);
    let namespaces = match feed {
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
    flags.cloud_map_region = flags.cloud_map_region.or(installed.region.clone());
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

impl ControllerSettings {
    /// The command's own flags come first, then the Deployment's.
    pub(crate) fn new(flags: &RunFlags, installed: Option<&ControllerDeployment>) -> Self {
        let deployed = installed.map(|installed| &installed.flags.controller);
        let excluded = match deployed {
            Some(deployed) if flags.exclude_namespaces.is_empty() => &deployed.exclude_namespaces,
            _ => &flags.exclude_namespaces,
        };
        let managers = match deployed {
            Some(deployed) if flags.ignore_slice_managers.is_empty() => {
                &deployed.ignore_slice_managers
            }
            _ => &flags.ignore_slice_managers,
        };
        let mode = flags.mode.or_else(|| Some(deployed?.mode));
        let change_feed = flags.change_feed.or_else(|| Some(deployed?.change_feed));
        let leader_elect = flags.leader_elect.or_else(|| Some(deployed?.leader_elect));
        let min_share = flags
            .failover_min_share
            .or_else(|| Some(deployed?.failover_min_share));
        let selector = flags.namespace_selector.clone();
        let lease_namespace = flags.leader_election_namespace.clone();
        let mode = mode.unwrap_or(Mode::Both);
        let running = deployed.map(|deployed| deployed.integrations.running(mode));
        Self {
            mode,
            integrations: Integrations {
                external: !flags.external_namespaces.is_empty()
                    || running.is_some_and(|running| running.external),
                auto_export: flags.auto_export_selector.is_some() && mode.exports()
                    || running.is_some_and(|running| running.auto_export),
            },
            change_feed: change_feed != Some(Switch::Off),
            scope: NamespaceScope {
                selector: selector.or_else(|| deployed?.namespace_selector.clone()),
                excluded: excluded.clone(),
            },
            ignored_slice_managers: managers.clone(),
            failover_min_share: min_share.unwrap_or(DEFAULT_FAILOVER_MIN_SHARE),
            traffic: ClusterFlags {
                drained: flags.drained.or_else(|| Some(deployed?.drained)) == Some(true),
                weight: flags
                    .weight
                    .or_else(|| Some(deployed?.weight))
                    .unwrap_or_default(),
            },
            prefer: flags.prefer.clone().or_else(|| deployed?.prefer.clone()),
            leader_elect: leader_elect == Some(true),
            lease_namespace: lease_namespace
                .or_else(|| deployed?.leader_election_namespace.clone())
                .or_else(|| Some(installed?.namespace.clone())),
        }
    }
}

impl Site {
    pub(crate) fn lines(&self) -> Vec<String> {
        let known = |text: Option<&str>| text.unwrap_or("unknown").to_owned();
        let mut lines = vec![
            format!(
                "Clusterset:\t{}",
                known(self.clusterset.as_ref().map(ClustersetId::as_str))
            ),
            format!(
                "Cloud Map:\taccount {}, region {}, layout {}",
                known(self.account.as_deref()),
                known(self.region.as_deref()),
                self.layout
            ),
        ];
        lines.extend(self.cluster.iter().map(|id| format!("This cluster:\t{id}")));
        lines.extend(
            self.settings_from
                .iter()
                .map(|name| format!("Settings:\tfrom the Deployment {name}")),
        );
        lines.extend(self.other_role.iter().map(|role| {
            format!("Note:\tto look where the controller does, pass --cloud-map-role-arn={role}")
        }));
        lines
    }
}
