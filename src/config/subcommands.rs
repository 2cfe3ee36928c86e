//! The flags of `status`, `doctor` and `prune`.

use std::time::Duration;

use clap::{ArgAction, ArgGroup, Args, ValueEnum};

use super::flags::{CommonFlags, Switch};
use super::service_name::ServiceName;
use super::{connect, integrations, values};
use crate::model::format::Format;
use crate::model::health::PeerList;
use crate::model::policy::{Preference, Weight};
use crate::model::{ClusterId, LabelSelector, Mode, ServiceKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum OutputFormat {
    Text,
    Json,
}

#[derive(Args, Debug)]
pub(crate) struct SharedFlags {
    /// The form of the answer
    #[arg(short, long, default_value = "text", ignore_case = true)]
    pub output: OutputFormat,
    /// Give up after this long. While prune removes things, it counts from the last progress
    #[arg(long, value_name = "DURATION", default_value = "55s", value_parser = values::positive_duration)]
    pub timeout: Duration,
    /// The kubeconfig's context to use. Default: its current one
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    #[command(flatten)]
    pub common: CommonFlags,
}

/// Those flags of the controller that change what is to be expected of it.
#[derive(Args, Debug, Default)]
#[command(next_help_heading = "How the controller runs, if its Deployment does not tell")]
pub(crate) struct RunFlags {
    /// The sides that it runs
    #[arg(long, env = "CLOUDMAP_MCS_MODE", value_name = "both|export|import")]
    pub mode: Option<Mode>,
    /// Whether it uses the change feed
    #[arg(long, env = "CLOUDMAP_MCS_CHANGE_FEED", ignore_case = true)]
    pub change_feed: Option<Switch>,
    /// Which exports it mirrors as instances
    #[arg(
        long,
        env = "CLOUDMAP_MCS_CLOUD_MAP_FORMAT",
        value_name = "instances|packed",
        ignore_case = true,
        hide_possible_values = true
    )]
    pub cloud_map_format: Option<Format>,
    /// The namespaces that it keeps to
    #[arg(long, env = "CLOUDMAP_MCS_NAMESPACE_SELECTOR", value_name = "SELECTOR")]
    pub namespace_selector: Option<LabelSelector>,
    /// The namespaces that it leaves out
    #[arg(long, env = "CLOUDMAP_MCS_EXCLUDE_NAMESPACES", value_name = "NAMES", value_delimiter = ',', value_parser = values::namespace)]
    pub exclude_namespaces: Vec<String>,
    /// The managers whose EndpointSlices it does not export
    #[arg(long, env = "CLOUDMAP_MCS_IGNORE_SLICE_MANAGERS", value_name = "NAMES", value_delimiter = ',', value_parser = values::slice_manager)]
    pub ignore_slice_managers: Vec<String>,
    /// The Cloud Map namespaces from which it takes endpoints
    #[arg(long, env = "CLOUDMAP_MCS_EXTERNAL_NAMESPACES", value_name = "NAMES", value_delimiter = ',', value_parser = integrations::external_namespace)]
    pub external_namespaces: Vec<String>,
    /// The Services that it exports by their labels
    #[arg(long, env = "CLOUDMAP_MCS_AUTO_EXPORT_SELECTOR", value_name = "SELECTOR", value_parser = integrations::auto_export_selector)]
    pub auto_export_selector: Option<LabelSelector>,
    /// The share of ready endpoints that other clusters must hold before traffic leaves one
    #[arg(long, env = "CLOUDMAP_MCS_FAILOVER_MIN_SHARE", value_name = "SHARE", value_parser = values::share)]
    pub failover_min_share: Option<f64>,
    /// Whether it starts drained
    #[arg(long, env = "CLOUDMAP_MCS_DRAINED", value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = values::boolean)]
    pub drained: Option<bool>,
    /// The weight that it starts with
    #[arg(long, env = "CLOUDMAP_MCS_WEIGHT", value_name = "PERCENT")]
    pub weight: Option<Weight>,
    /// The clusters that it prefers
    #[arg(long, env = "CLOUDMAP_MCS_PREFER", value_name = "CLUSTERS")]
    pub prefer: Option<Preference>,
    /// How long it lets a cluster be silent
    #[arg(long, env = "CLOUDMAP_MCS_CLUSTER_TTL", value_name = "DURATION", value_parser = values::duration)]
    pub cluster_ttl: Option<Duration>,
    /// The only clusters that it imports from
    #[arg(long, env = "CLOUDMAP_MCS_PEER", value_name = "ID[=CIDR,...]")]
    pub peer: Vec<PeerList>,
    /// Whether it keeps the admission policy's parameters
    #[arg(long, env = "CLOUDMAP_MCS_WRITE_SELECTORS", value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = values::boolean)]
    pub write_selectors: Option<bool>,
    /// The origins that it has moved from
    #[arg(long, env = "CLOUDMAP_MCS_CONFIRM_MOVE_FROM", value_name = "ORIGIN")]
    pub confirm_move_from: Vec<String>,
    /// Whether it needs the Lease
    #[arg(long, env = "CLOUDMAP_MCS_LEADER_ELECT", value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = values::boolean)]
    pub leader_elect: Option<bool>,
    /// The Lease's namespace
    #[arg(long, env = "CLOUDMAP_MCS_LEADER_ELECTION_NAMESPACE", value_name = "NAME", value_parser = values::namespace)]
    pub leader_election_namespace: Option<String>,
}

#[derive(Args, Debug)]
pub(crate) struct StatusFlags {
    /// Say whether traffic can flow from this cluster to this service. Also NAME.NAMESPACE.svc.clusterset.local, or NAME with -n
    #[arg(value_name = "NAMESPACE/NAME")]
    service: Option<ServiceName>,
    /// The service's namespace or, without a service, the only one to show
    #[arg(short, long, value_name = "NAME", value_parser = values::namespace)]
    pub namespace: Option<String>,
    /// Show only what needs attention
    #[arg(long, conflicts_with = "service")]
    pub problems: bool,
    /// Exit with 1 if traffic cannot flow to the service or, without one, if --problems shows any
    #[arg(long)]
    pub check: bool,
    /// List the services that still send traffic to this cluster. Exit with 1 if there is one, or a doubt
    #[arg(long, value_name = "ID", conflicts_with_all = ["service", "namespace", "problems"])]
    pub serving: Option<ClusterId>,
    #[command(flatten)]
    pub shared: SharedFlags,
    #[command(flatten)]
    pub controller: RunFlags,
}

impl StatusFlags {
    /// The error is one of usage.
    pub(crate) fn service(&self) -> Result<Option<ServiceKey>, String> {
        let (flags, context) = (&self.shared.common.kubernetes, &self.shared.context);
        let of_context = || connect::context_namespace(flags, context.as_deref());
        let resolve = |name: &ServiceName| name.resolve(self.namespace.as_deref(), of_context);
        self.service.as_ref().map(resolve).transpose()
    }
}

#[derive(Args, Debug)]
pub(crate) struct DoctorFlags {
    /// Of this cluster's exports and imports, check only those in this namespace. With rights there alone, that is all it checks
    #[arg(short, long, value_name = "NAME", value_parser = values::namespace)]
    pub namespace: Option<String>,
    /// Preview what replacing the AWS controller in this cluster would do
    #[arg(long)]
    pub takeover: bool,
    #[command(flatten)]
    pub shared: SharedFlags,
    #[command(flatten)]
    pub controller: RunFlags,
}

#[derive(Args, Debug)]
#[command(group = ArgGroup::new("what").required(true).args(["cluster", "empty"]))]
pub(crate) struct PruneFlags {
    /// Remove the instances, the pages and the beacon of the cluster with this id
    #[arg(long, value_name = "ID")]
    pub cluster: Option<ClusterId>,
    /// Of that cluster, remove only the beacon, the pages and the records that the AWS controller cannot see
    #[arg(long, conflicts_with = "empty")]
    pub for_rollback: bool,
    /// Go on even if that cluster is live, or has no beacon to judge by
    #[arg(long, conflicts_with = "empty")]
    pub force: bool,
    /// Remove the empty services and namespaces that cloudmap-mcs created
    #[arg(long)]
    pub empty: bool,
    /// Do it. Without this, prune only shows what it would remove
    #[arg(long)]
    pub yes: bool,
    /// Refused by name, since whoever passes it expects less to be removed.
    #[arg(short, long, hide = true, value_name = "NAME", value_parser = no_namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    pub shared: SharedFlags,
}

fn no_namespace(_: &str) -> Result<String, &'static str> {
    Err("prune acts on every namespace of the clusterset. Leave -n out, and read the preview")
}
