//! Instances that a test puts into Cloud Map itself.

use cloudmap_sim::Attributes;
use mcs_lab::CLUSTERSET;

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
