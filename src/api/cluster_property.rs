use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const CLUSTER_ID_PROPERTY: &str = "cluster.clusterset.k8s.io";
pub const CLUSTERSET_ID_PROPERTY: &str = "clusterset.k8s.io";

/// The property itself.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "about.k8s.io",
    version = "v1alpha1",
    kind = "ClusterProperty",
    plural = "clusterproperties",
    doc = "A named fact about this cluster, such as its id or its clusterset.",
    category = "multicluster",
    status = "ClusterPropertyStatus",
    printcolumn = r#"{"name":"Value","type":"string","jsonPath":".spec.value"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct ClusterPropertySpec {
    /// The property's value.
    #[schemars(length(min = 1))]
    pub value: String,
}

/// Reserved; it has no fields.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClusterPropertyStatus {}
