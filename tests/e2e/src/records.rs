//! Instances that a test puts into Cloud Map itself, and the Lease of the AWS controller that it plays.

use anyhow::Result;
use cloudmap_sim::Attributes;
use k8s_openapi::jiff::Timestamp;
use mcs_lab::{CLUSTERSET, Cluster, Kind};
use serde_json::json;

pub const AWS_NAMESPACE: &str = "cloud-map-mcs-system";
pub const LEASE: &str = "aws-cloud-map-mcs-controller-for-k8s-lock";

pub fn attributes(pairs: &[(&str, &str)]) -> Attributes {
    let owned = |(key, value): &(&str, &str)| (key.to_string(), value.to_string());
    pairs.iter().map(owned).collect()
}

/// A ready endpoint of the port `http`, as the AWS controller writes it. Its export was `created`
/// at that time, in Unix milliseconds.
pub fn aws_controller_record(cluster: &str, address: &str, created: u64) -> Attributes {
    let family = if address.contains(':') {
        "AWS_INSTANCE_IPV6"
    } else {
        "AWS_INSTANCE_IPV4"
    };
    attributes(&[
        (family, address),
        ("AWS_INSTANCE_PORT", "8080"),
        ("CLUSTER_ID", cluster),
        ("CLUSTERSET_ID", CLUSTERSET),
        ("ENDPOINT_PORT_NAME", "http"),
        ("ENDPOINT_PROTOCOL", "TCP"),
        ("READY", "true"),
        ("SERVICE_EXPORT_CREATION_TIMESTAMP", &created.to_string()),
        ("SERVICE_PORT", "80"),
        ("SERVICE_PORT_NAME", "http"),
        ("SERVICE_PROTOCOL", "TCP"),
        ("SERVICE_TARGET_PORT", "8080"),
        ("SERVICE_TYPE", "ClusterSetIP"),
    ])
}

/// Creates or renews the AWS controller's Lease.
pub async fn hold_lease(cluster: &Cluster, seconds: u32) -> Result<()> {
    cluster.create_namespace(AWS_NAMESPACE).await?;
    let lease = json!({"metadata": {"name": LEASE}, "spec": {
        "holderIdentity": "cloud-map-mcs-controller-manager-5d8f7_0b1c6d52-6f0e-4a77-9c1d-2f6f3f1f9a10",
        "leaseDurationSeconds": seconds,
        "renewTime": format!("{:.6}", Timestamp::now()),
    }});
    cluster
        .apply(Kind::LEASE, AWS_NAMESPACE, &lease)
        .await
        .map(drop)
}
