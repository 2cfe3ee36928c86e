//! The command line. Each flag also has a `CLOUDMAP_MCS_` environment variable.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, ValueEnum};
use tracing::level_filters::LevelFilter;

use super::integrations::IntegrationFlags;
use super::values;
use crate::cloudmap::RateOverride;
use crate::model::format::Format;
use crate::model::health::PeerList;
use crate::model::policy::{Preference, Weight};
use crate::model::{ClusterId, ClustersetId, KeyPattern, LabelSelector, Mode};
use crate::telemetry::logs::LogFormat;
use crate::telemetry::probes::BindAddress;

pub(crate) const DEFAULT_FAILOVER_MIN_SHARE: f64 = 0.1;
/// As the flag's.
pub(crate) const DEFAULT_CLUSTER_TTL: Duration = Duration::from_secs(120);
/// AWS's default quotas.
pub(crate) const DEFAULT_NAMESPACE_QUOTA: u32 = 50;
pub(crate) const DEFAULT_INSTANCE_QUOTA: u32 = 2000;

/// What the controller and the diagnostic subcommands have in common.
#[derive(Args, Clone, Debug)]
pub struct CommonFlags {
    #[command(flatten)]
    pub identity: IdentityFlags,
    #[command(flatten)]
    pub kubernetes: KubernetesFlags,
    #[command(flatten)]
    pub cloud_map: CloudMapFlags,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Identity")]
pub struct IdentityFlags {
    /// This cluster's id, a DNS label. Default: the ClusterProperty cluster.clusterset.k8s.io
    #[arg(long, env = "CLOUDMAP_MCS_CLUSTER_ID", value_name = "ID")]
    pub cluster_id: Option<ClusterId>,
    /// The clusterset's id. Default: the ClusterProperty clusterset.k8s.io
    #[arg(long, env = "CLOUDMAP_MCS_CLUSTERSET_ID", value_name = "ID")]
    pub clusterset_id: Option<ClustersetId>,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubernetesFlags {
    /// A kubeconfig file. Default: KUBECONFIG, ~/.kube/config, or the pod's service account
    #[arg(long, env = "CLOUDMAP_MCS_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Requests a second to the API server. Lease renewals do not count
    #[arg(long, env = "CLOUDMAP_MCS_KUBE_API_QPS", value_name = "RATE", default_value = "100", value_parser = values::rate)]
    pub kube_api_qps: f64,
    /// Requests that may go to the API server at once after a quiet time
    #[arg(long, env = "CLOUDMAP_MCS_KUBE_API_BURST", value_name = "COUNT", default_value = "200", value_parser = values::count)]
    pub kube_api_burst: u32,
    /// Deadline of one request. It does not cut lists or watches
    #[arg(long, env = "CLOUDMAP_MCS_KUBE_API_TIMEOUT", value_name = "DURATION", default_value = "10s", value_parser = values::positive_duration)]
    pub kube_api_timeout: Duration,
    /// Deadline of one page of a list
    #[arg(long, env = "CLOUDMAP_MCS_KUBE_API_LIST_TIMEOUT", value_name = "DURATION", default_value = "60s", value_parser = values::positive_duration)]
    pub kube_api_list_timeout: Duration,
    /// Objects in one page of a list
    #[arg(long, env = "CLOUDMAP_MCS_KUBE_API_PAGE_SIZE", value_name = "COUNT", default_value = "500", value_parser = values::count)]
    pub kube_api_page_size: u32,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Cloud Map")]
pub struct CloudMapFlags {
    /// The region that holds the clusterset. Default: AWS_REGION or the AWS profile's
    #[arg(long, env = "CLOUDMAP_MCS_CLOUD_MAP_REGION", value_name = "REGION", value_parser = values::region)]
    pub cloud_map_region: Option<String>,
    /// Keep the whole clusterset in this one Cloud Map namespace. Default: one for each Kubernetes namespace
    #[arg(long, env = "CLOUDMAP_MCS_CLOUD_MAP_NAMESPACE", value_name = "NAME", value_parser = values::cloud_map_namespace)]
    pub cloud_map_namespace: Option<String>,
    /// Where namespaces share a name, use the one with this id, ARN or owner account. Repeatable
    #[arg(
        long,
        env = "CLOUDMAP_MCS_PREFER_NAMESPACE",
        value_name = "ID",
        value_delimiter = ','
    )]
    pub prefer_namespace: Vec<String>,
    /// An IAM role to assume for Cloud Map, as in another account
    #[arg(long, env = "CLOUDMAP_MCS_CLOUD_MAP_ROLE_ARN", value_name = "ARN", value_parser = values::role_arn)]
    pub cloud_map_role_arn: Option<String>,
    /// The external id that the role's trust policy demands
    #[arg(
        long,
        env = "CLOUDMAP_MCS_CLOUD_MAP_EXTERNAL_ID",
        value_name = "ID",
        hide_env_values = true,
        requires = "cloud_map_role_arn"
    )]
    pub cloud_map_external_id: Option<String>,
    /// URL of Cloud Map's control plane. Default: AWS_ENDPOINT_URL or the region's
    #[arg(long, env = "CLOUDMAP_MCS_CLOUD_MAP_ENDPOINT", value_name = "URL", value_parser = values::url)]
    pub cloud_map_endpoint: Option<String>,
    /// URL of Cloud Map's discovery plane, used as it is. Default: the control plane's, with data- before a host name
    #[arg(long, env = "CLOUDMAP_MCS_CLOUD_MAP_DISCOVERY_ENDPOINT", value_name = "URL", value_parser = values::url)]
    pub cloud_map_discovery_endpoint: Option<String>,
    /// Deadline of one attempt at a call
    #[arg(long, env = "CLOUDMAP_MCS_CLOUD_MAP_TIMEOUT", value_name = "DURATION", default_value = "10s", value_parser = values::positive_duration)]
    pub cloud_map_timeout: Duration,
    /// Calls a second, over all operations
    #[arg(long, env = "CLOUDMAP_MCS_CLOUD_MAP_QPS", value_name = "RATE", default_value = "200", value_parser = values::rate)]
    pub cloud_map_qps: f64,
    /// One operation's calls a second and burst, such as RegisterInstance=4/80. Repeatable
    #[arg(
        long,
        env = "CLOUDMAP_MCS_CLOUD_MAP_RATE",
        value_name = "OP=RATE/BURST",
        value_delimiter = ','
    )]
    pub cloud_map_rate: Vec<RateOverride>,
    /// The account's quota of namespaces, for metrics and doctor
    #[arg(long, env = "CLOUDMAP_MCS_NAMESPACE_QUOTA", value_name = "COUNT", default_value_t = DEFAULT_NAMESPACE_QUOTA, value_parser = values::count)]
    pub namespace_quota: u32,
    /// The account's quota of instances in one namespace, for metrics and doctor. With --cloud-map-namespace, the mirror stops short of it
    #[arg(long, env = "CLOUDMAP_MCS_INSTANCE_QUOTA", value_name = "COUNT", default_value_t = DEFAULT_INSTANCE_QUOTA, value_parser = values::count)]
    pub instance_quota: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Switch {
    On,
    Off,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Controller")]
pub struct ControllerFlags {
    /// Which side to run. import never writes to Cloud Map
    #[arg(
        long,
        env = "CLOUDMAP_MCS_MODE",
        value_name = "both|export|import",
        default_value = "both"
    )]
    pub mode: Mode,
    /// Export from and import to only the namespaces that match this label selector
    #[arg(long, env = "CLOUDMAP_MCS_NAMESPACE_SELECTOR", value_name = "SELECTOR")]
    pub namespace_selector: Option<LabelSelector>,
    /// Never export from or import to these namespaces. Repeatable
    #[arg(long, env = "CLOUDMAP_MCS_EXCLUDE_NAMESPACES", value_name = "NAMES", value_delimiter = ',', value_parser = values::namespace)]
    pub exclude_namespaces: Vec<String>,
    /// Never export EndpointSlices with these managed-by labels, besides those of the known multi-cluster tools. Repeatable
    #[arg(long, env = "CLOUDMAP_MCS_IGNORE_SLICE_MANAGERS", value_name = "NAMES", value_delimiter = ',', value_parser = values::slice_manager)]
    pub ignore_slice_managers: Vec<String>,
    /// Import only the exported labels and annotations with these keys; a final * matches any rest. Repeatable
    #[arg(
        long,
        env = "CLOUDMAP_MCS_IMPORT_METADATA_ALLOW",
        value_name = "KEYS",
        value_delimiter = ','
    )]
    pub import_metadata_allow: Vec<KeyPattern>,
    /// Never import the exported labels and annotations with these keys. Repeatable
    #[arg(
        long,
        env = "CLOUDMAP_MCS_IMPORT_METADATA_DENY",
        value_name = "KEYS",
        value_delimiter = ','
    )]
    pub import_metadata_deny: Vec<KeyPattern>,
    /// What a zone's name means in this account, such as us-west-2a=usw2-az1. Repeatable
    #[arg(long, env = "CLOUDMAP_MCS_ZONE_ID", value_name = "NAME=ID", value_delimiter = ',', value_parser = values::zone_id)]
    pub zone_id: Vec<(String, String)>,
    /// Which exports are mirrored as instances, for other clients of Cloud Map: all, or with packed those that ask. packed needs the change feed
    #[arg(
        long,
        env = "CLOUDMAP_MCS_CLOUD_MAP_FORMAT",
        value_name = "FORMAT",
        ignore_case = true,
        default_value = "instances"
    )]
    pub cloud_map_format: Format,
    /// off takes this cluster's pages and beacon away, and polls. Other clusters then poll its instances
    #[arg(
        long,
        env = "CLOUDMAP_MCS_CHANGE_FEED",
        ignore_case = true,
        default_value = "on"
    )]
    pub change_feed: Switch,
    /// How often instances are read while a cluster cannot be followed by its beacon and its pages
    #[arg(long, env = "CLOUDMAP_MCS_POLL_INTERVAL", value_name = "DURATION", default_value = "6s", value_parser = values::positive_duration)]
    pub poll_interval: Duration,
    /// How long a cluster may be silent before it is stale, and traffic leaves it. 0 means for ever
    #[arg(long, env = "CLOUDMAP_MCS_CLUSTER_TTL", value_name = "DURATION", default_value = "2m", value_parser = values::duration)]
    pub cluster_ttl: Duration,
    /// Open TCP connections to imported endpoints, to tell whether other clusters' pods are alive
    #[arg(long, env = "CLOUDMAP_MCS_CHECK_REACHABILITY", value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = values::boolean)]
    pub check_reachability: bool,
    /// Import only from these clusters, and only addresses in their ranges, such as blue=10.1.0.0/16. Repeatable
    #[arg(long, env = "CLOUDMAP_MCS_PEER", value_name = "ID[=CIDR,...]")]
    pub peer: Vec<PeerList>,
    /// Export once an older cluster with this id is stale, as after a rebuild, and stop if that returns
    #[arg(long, env = "CLOUDMAP_MCS_REPLACE_SILENT_CLUSTER", value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value = "true", default_missing_value = "true", value_parser = values::boolean)]
    pub replace_silent_cluster: bool,
    /// Traffic leaves a stale, unreachable or drained cluster only if the others hold this share of the ready endpoints
    #[arg(long, env = "CLOUDMAP_MCS_FAILOVER_MIN_SHARE", value_name = "SHARE", default_value_t = DEFAULT_FAILOVER_MIN_SHARE, value_parser = values::share)]
    pub failover_min_share: f64,
    /// Start drained. The annotation cloudmap-mcs.internal/drain on the kube-system namespace overrides this
    #[arg(long, env = "CLOUDMAP_MCS_DRAINED", value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = values::boolean)]
    pub drained: bool,
    /// This cluster's weight: the percentage of its ready endpoints that serve beside a healthy cluster at 100. An annotation on kube-system overrides it
    #[arg(
        long,
        env = "CLOUDMAP_MCS_WEIGHT",
        value_name = "PERCENT",
        default_value = "100"
    )]
    pub weight: Weight,
    /// Send traffic to these clusters first, in order, where no export says otherwise: SameCluster or cluster ids, with commas
    #[arg(long, env = "CLOUDMAP_MCS_PREFER", value_name = "CLUSTERS")]
    pub prefer: Option<Preference>,
    /// Let go of imports that came from this origin, as the Frozen condition prints it. Repeatable
    #[arg(long, env = "CLOUDMAP_MCS_CONFIRM_MOVE_FROM", value_name = "ORIGIN")]
    pub confirm_move_from: Vec<String>,
    /// false never creates a Cloud Map namespace
    #[arg(long, env = "CLOUDMAP_MCS_CREATE_NAMESPACES", value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value = "true", default_missing_value = "true", value_parser = values::boolean)]
    pub create_namespaces: bool,
    /// A tag for the namespaces and services that the controller creates. Repeatable
    #[arg(long, env = "CLOUDMAP_MCS_CLOUD_MAP_TAG", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = values::tag)]
    pub cloud_map_tag: Vec<(String, String)>,
    /// How long a Cloud Map service of ours stands empty before it is deleted. 0 means for ever
    #[arg(long, env = "CLOUDMAP_MCS_EMPTY_SERVICE_TTL", value_name = "DURATION", default_value = "5m", value_parser = values::duration)]
    pub empty_service_ttl: Duration,
    /// How long the AWS controller's spare cluster IPs keep serving after a takeover
    #[arg(long, env = "CLOUDMAP_MCS_TAKEOVER_GRACE_PERIOD", value_name = "DURATION", default_value = "10m", value_parser = values::duration)]
    pub takeover_grace_period: Duration,
    /// Work only while holding the Lease, so that several replicas can run
    #[arg(long, env = "CLOUDMAP_MCS_LEADER_ELECT", value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = values::boolean)]
    pub leader_elect: bool,
    /// The Lease's namespace. Default: the pod's
    #[arg(long, env = "CLOUDMAP_MCS_LEADER_ELECTION_NAMESPACE", value_name = "NAME", value_parser = values::namespace)]
    pub leader_election_namespace: Option<String>,
    /// Where /metrics is served. 0 switches it off
    #[arg(
        long,
        env = "CLOUDMAP_MCS_METRICS_BIND_ADDRESS",
        value_name = "ADDRESS",
        default_value = ":8080"
    )]
    pub metrics_bind_address: BindAddress,
    /// Where /healthz and /readyz are served. 0 switches them off
    #[arg(
        long,
        env = "CLOUDMAP_MCS_HEALTH_PROBE_BIND_ADDRESS",
        value_name = "ADDRESS",
        default_value = ":8081"
    )]
    pub health_probe_bind_address: BindAddress,
    #[command(flatten)]
    pub integrations: IntegrationFlags,
}

impl ControllerFlags {
    /// Why these flags cannot go together, if they cannot.
    pub(crate) fn conflict(&self) -> Option<&'static str> {
        let writes_pages = self.cloud_map_format == Format::Packed && self.mode.exports();
        (writes_pages && self.change_feed == Switch::Off).then_some(
            "--cloud-map-format=packed cannot be used with --change-feed=off, since the feed tells other clusters of \
             the pages. Turn the feed on, or export with --cloud-map-format=instances",
        )
    }
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Logs")]
pub(crate) struct LogFlags {
    /// error, warn, info or debug. Default: info
    #[arg(long, env = "CLOUDMAP_MCS_LOG_LEVEL", value_name = "LEVEL", value_parser = values::log_level)]
    log_level: Option<LevelFilter>,
    /// Default: json, unless on a terminal
    #[arg(long, env = "CLOUDMAP_MCS_LOG_FORMAT", ignore_case = true)]
    log_format: Option<LogFormat>,
    // The rest are the AWS controller's, so that its arguments can stay as they are.
    #[arg(long, env = "CLOUDMAP_MCS_ZAP_LOG_LEVEL", hide = true, value_parser = values::zap_level)]
    zap_log_level: Option<LevelFilter>,
    #[arg(long, env = "CLOUDMAP_MCS_ZAP_ENCODER", hide = true, value_parser = ["json", "console"])]
    zap_encoder: Option<String>,
    #[arg(long, env = "CLOUDMAP_MCS_ZAP_DEVEL", hide = true, num_args = 0..=1, default_missing_value = "true", value_parser = values::boolean)]
    zap_devel: Option<bool>,
    #[arg(long, env = "CLOUDMAP_MCS_ZAP_STACKTRACE_LEVEL", hide = true)]
    zap_stacktrace_level: Option<String>,
    #[arg(long, env = "CLOUDMAP_MCS_ZAP_TIME_ENCODING", hide = true)]
    zap_time_encoding: Option<String>,
}

impl LogFlags {
    pub(crate) fn level(&self) -> LevelFilter {
        let default = if self.zap_devel == Some(true) {
            LevelFilter::DEBUG
        } else {
            LevelFilter::INFO
        };
        self.log_level.or(self.zap_log_level).unwrap_or(default)
    }

    pub(crate) fn format(&self) -> Option<LogFormat> {
        self.log_format
            .or(match (self.zap_encoder.as_deref(), self.zap_devel) {
                (Some("json"), _) => Some(LogFormat::Json),
                (Some(_), _) | (None, Some(true)) => Some(LogFormat::Text),
                (None, _) => None,
            })
    }
}
