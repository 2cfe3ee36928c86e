//! The API calls that the simulator knows.

/// Cloud Map's two endpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plane {
    Control,
    Discovery,
}

/// Every Cloud Map operation that the simulator serves.
pub const OPERATIONS: &[&str] = &[
    "CreateHttpNamespace",
    "CreatePrivateDnsNamespace",
    "CreatePublicDnsNamespace",
    "CreateService",
    "DeleteNamespace",
    "DeleteService",
    "DeregisterInstance",
    "DiscoverInstances",
    "DiscoverInstancesRevision",
    "GetInstance",
    "GetNamespace",
    "GetOperation",
    "GetService",
    "ListInstances",
    "ListNamespaces",
    "ListOperations",
    "ListServices",
    "ListTagsForResource",
    "RegisterInstance",
    "UpdateInstanceCustomHealthStatus",
];

pub(crate) const STS_OPERATIONS: &[&str] = &["AssumeRole", "GetCallerIdentity"];

/// `None` for STS.
pub(crate) fn plane_of(operation: &str) -> Option<Plane> {
    if STS_OPERATIONS.contains(&operation) {
        None
    } else if operation.starts_with("Discover") {
        Some(Plane::Discovery)
    } else {
        Some(Plane::Control)
    }
}

pub(crate) fn is_write(operation: &str) -> bool {
    [
        "Create",
        "Delete",
        "Register",
        "Deregister",
        "Tag",
        "Change",
        "Update",
    ]
    .iter()
    .any(|verb| operation.starts_with(verb))
}
