//! Labels, annotations and other names on Kubernetes objects. Clusters store them, so they are stable.

/// Our name, in `managed-by` labels, Events and field managers.
pub const CONTROLLER: &str = "cloudmap-mcs";
/// Shared with the AWS controller, so that either can finish what the other began.
pub const FINALIZER: &str = "multicluster.k8s.aws/service-export-finalizer";

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const SLICE_MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
pub const SLICE_SERVICE: &str = "kubernetes.io/service-name";
pub const MCS_SERVICE: &str = "multicluster.kubernetes.io/service-name";
pub const SOURCE_CLUSTER: &str = "multicluster.kubernetes.io/source-cluster";
/// Makes kube-proxy ignore a slice.
pub const HEADLESS: &str = "service.kubernetes.io/headless";

/// The prefix of every annotation of our own.
pub const PREFIX: &str = "cloudmap-mcs.internal/";
/// Set by users, on a ServiceExport or on the `kube-system` namespace.
pub const DRAIN: &str = "cloudmap-mcs.internal/drain";
/// On either of those: the percentage of the ready endpoints that are offered.
pub const WEIGHT: &str = "cloudmap-mcs.internal/weight";
/// On `kube-system`: the clusters that this one sends no traffic to.
pub const AVOID: &str = "cloudmap-mcs.internal/avoid";
/// On `kube-system`: the clusters that no failed check counts against.
pub const ASSUME_REACHABLE: &str = "cloudmap-mcs.internal/assume-reachable";
/// On a ServiceExport: the clusters that get its traffic first.
pub const PREFER: &str = "cloudmap-mcs.internal/prefer";
/// On a ServiceExport: the only other clusters that import it.
pub const IMPORT_CLUSTERS: &str = "cloudmap-mcs.internal/import-clusters";
/// On a ServiceExport: importers get a Service for each exporter.
pub const PER_CLUSTER_SERVICES: &str = "cloudmap-mcs.internal/per-cluster-services";
/// On a ServiceExport: how it is stored.
pub const FORMAT: &str = "cloudmap-mcs.internal/format";
/// On a ServiceExport: custom attributes for its instances.
pub const ATTRIBUTES: &str = "cloudmap-mcs.internal/attributes";
/// On a ServiceExport: what is exported in place of the pods.
pub const VIA: &str = "cloudmap-mcs.internal/via";
/// On a ServiceExport: the only ports that are exported.
pub const PORTS: &str = "cloudmap-mcs.internal/ports";
/// On a ServiceExport or a pod: `false` keeps the admission policy away.
pub const PRE_STOP: &str = "cloudmap-mcs.internal/pre-stop";
/// The annotations of ours that a ServiceExport may have. Any other is reported.
pub const EXPORT_KEYS: &[&str] = &[
    DRAIN,
    WEIGHT,
    PREFER,
    IMPORT_CLUSTERS,
    PER_CLUSTER_SERVICES,
    FORMAT,
    ATTRIBUTES,
    VIA,
    PORTS,
    PRE_STOP,
];
/// The same for `kube-system`.
pub const CLUSTER_KEYS: &[&str] = &[DRAIN, WEIGHT, AVOID, ASSUME_REACHABLE];

/// Set by users on a Service: the Cloud Map service that its endpoints come from.
pub const ENDPOINTS_FROM: &str = "cloudmap-mcs.internal/endpoints-from";
/// The `managed-by` label of such a Service's slices.
pub const EXTERNAL_MANAGER: &str = "cloudmap-mcs-external";
/// A label on a ServiceExport that we created. Its value is the export's name, so a copy is not ours.
pub const AUTO_EXPORT: &str = "cloudmap-mcs.internal/auto-export";
/// On a derived Service: the keys of the labels that the operator's flags put there.
pub const SET_LABELS: &str = "cloudmap-mcs.internal/set-labels";
/// On a derived Service: the same for annotations.
pub const SET_ANNOTATIONS: &str = "cloudmap-mcs.internal/set-annotations";
/// On an import: the clusterset, region, account and layout that it came from.
pub const ORIGIN: &str = "cloudmap-mcs.internal/origin";
/// On an import: the exported label keys, so that labels which others add are left alone.
pub const EXPORTED_LABELS: &str = "cloudmap-mcs.internal/exported-labels";
/// On an import: the same for annotations.
pub const EXPORTED_ANNOTATIONS: &str = "cloudmap-mcs.internal/exported-annotations";
/// On an import that a user has declared: what we would have written, as JSON. Users set it to `true`.
pub const DECLARED: &str = "cloudmap-mcs.internal/declared";
/// On an import: the tiers and weights that traffic has fallen back from.
pub const FALLBACK: &str = "cloudmap-mcs.internal/fallback";
/// On an import: its exports' weights and preferences, as JSON.
pub const POLICIES: &str = "cloudmap-mcs.internal/policies";
/// On a headless import: an export has `publishNotReadyAddresses`.
pub const KEEPS_NAMES: &str = "cloudmap-mcs.internal/keeps-names";
/// On a slice: the newest write of its source cluster that it reflects.
pub const STAMP: &str = "cloudmap-mcs.internal/stamp";
/// On a slice: the versions of the pages that it reflects. On an import: for each cluster, those of
/// the last change that no slice records.
pub const PAGES: &str = "cloudmap-mcs.internal/pages";
/// On a slice: its source cluster was stale.
pub const STALE: &str = "cloudmap-mcs.internal/stale";
/// On a slice: its endpoints that are ready in their own cluster and get no traffic here, by reason.
pub const WITHHELD: &str = "cloudmap-mcs.internal/withheld";
/// On a slice: what the checks have shown of its endpoints, where that decides anything.
pub const CHECKED: &str = "cloudmap-mcs.internal/checked";
/// The label of a per-cluster Service and of its slices, with the name of their import.
pub const PER_CLUSTER_OF: &str = "cloudmap-mcs.internal/per-cluster-of";
/// On a spare derived Service of the AWS controller: when it will be deleted.
pub const RETIRE_AT: &str = "cloudmap-mcs.internal/retire-at";
/// On a derived Service: the optional fields that we set, so that defaults from others are left alone.
pub const SET_FIELDS: &str = "cloudmap-mcs.internal/set-fields";
/// On a Lease that we created, as opposed to one that the AWS controller left.
pub const CREATED: &str = "cloudmap-mcs.internal/created";
/// On the Lease: the holder that has stepped down.
pub const RELEASED_BY: &str = "cloudmap-mcs.internal/released-by";

pub const AWS_CONTROLLER: &str = "aws-cloud-map-mcs-controller-for-k8s";
pub const AWS_NAMESPACE: &str = "cloud-map-mcs-system";
/// The AWS controller's mark on its imports.
pub const AWS_DERIVED_SERVICES: &str = "multicluster.k8s.aws/derived-service";
/// The AWS controller's Lease name: holding it keeps that controller idle.
pub const LEASE: &str = "aws-cloud-map-mcs-controller-for-k8s-lock";

/// Whether a label or annotation shows who manages an object.
pub(crate) fn is_mark(key: &str) -> bool {
    key.starts_with(PREFIX)
        || [
            MANAGED_BY,
            MCS_SERVICE,
            SOURCE_CLUSTER,
            AWS_DERIVED_SERVICES,
        ]
        .contains(&key)
}
