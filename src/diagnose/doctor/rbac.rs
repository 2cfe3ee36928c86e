//! Asks the API server whether the controller may do what its mode needs.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};
use kube::Api;
use kube::api::PostParams;

use super::finding::Finding;
use crate::api::marks;
use crate::config::flags::IdentityFlags;
use crate::diagnose::context::ControllerSettings;
use crate::diagnose::deployment::ControllerDeployment;
use crate::diagnose::kubernetes::{Kubernetes, ReadResult};
use crate::diagnose::output::joined;

pub(crate) const MCS: &str = "multicluster.x-k8s.io";
pub(crate) const WATCH: &[&str] = &["list", "watch"];

/// A service account's namespace and name.
pub(crate) type Account<'a> = (&'a str, &'a str);

pub(crate) fn rights(group: &str, resource: &str, verbs: &[&str]) -> Vec<ResourceAttributes> {
    let (resource, subresource) = resource
        .split_once('/')
        .map_or((resource, None), |(require_complete, part)| {
            (require_complete, Some(part))
        });
    let right = |verb: &&str| ResourceAttributes {
        group: Some(group.into()),
        resource: Some(resource.into()),
        subresource: subresource.map(Into::into),
        verb: Some((*verb).into()),
        ..ResourceAttributes::default()
    };
    verbs.iter().map(right).collect()
}

fn needed(
    settings: &ControllerSettings,
    reads_properties: bool,
    own_namespace: &str,
) -> Vec<ResourceAttributes> {
    let (exports, imports) = (settings.mode.exports(), settings.mode.imports());
    let change: &[&str] = &["get", "create", "patch", "delete"];
    let table: [(bool, &str, &str, &[&str]); 13] = [
        (true, "", "namespaces", WATCH),
        (true, "", "services", WATCH),
        (true, "discovery.k8s.io", "endpointslices", WATCH),
        (true, "events.k8s.io", "events", &["create"]),
        (reads_properties, "about.k8s.io", "clusterproperties", WATCH),
        (exports, MCS, "serviceexports", &["list", "watch", "patch"]),
        (exports, MCS, "serviceexports/status", &["patch"]),
        (imports, "", "services", change),
        (imports, "discovery.k8s.io", "endpointslices", change),
        (
            imports,
            MCS,
            "serviceimports",
            &["list", "watch", "create", "patch", "delete"],
        ),
        (imports, MCS, "serviceimports/status", &["patch"]),
        (
            settings.integrations.auto_export,
            MCS,
            "serviceexports",
            &["create", "delete"],
        ),
        (
            settings.integrations.external && !imports,
            "discovery.k8s.io",
            "endpointslices",
            &["create", "patch", "delete"],
        ),
    ];
    let applying = table.into_iter().filter(|(applies, ..)| *applies);
    let mut all: Vec<_> = applying
        .flat_map(|(_, group, resource, verbs)| rights(group, resource, verbs))
        .collect();
    if settings.leader_elect {
        let on_leases = rights(
            "coordination.k8s.io",
            "leases",
            &["get", "list", "watch", "create", "update"],
        );
        all.extend(on_leases.into_iter().map(|right| {
            ResourceAttributes {
                namespace: Some(
                    settings
                        .lease_namespace
                        .as_deref()
                        .unwrap_or(own_namespace)
                        .into(),
                ),
                name: (right.verb.as_deref() != Some("create")).then(|| marks::LEASE.into()),
                ..right
            }
        }));
    }
    all
}

/// The rights that an account lacks, in words; without an account, those that the caller lacks. A
/// review stores nothing.
pub(crate) async fn lacking(
    kubernetes: &Kubernetes,
    account: Option<Account<'_>>,
    rights: &[ResourceAttributes],
) -> ReadResult<Vec<String>> {
    let (post, what) = (PostParams::default(), "others' permissions");
    let allowed = async |right: &ResourceAttributes| {
        let resource_attributes = Some(right.clone());
        let status = if let Some((namespace, name)) = account {
            let groups = [
                "system:authenticated".into(),
                "system:serviceaccounts".into(),
                format!("system:serviceaccounts:{namespace}"),
            ];
            let spec = SubjectAccessReviewSpec {
                user: Some(format!("system:serviceaccount:{namespace}:{name}")),
                groups: Some(groups.into()),
                resource_attributes,
                ..Default::default()
            };
            let review = SubjectAccessReview {
                spec,
                ..Default::default()
            };
            kubernetes
                .call(what, Api::all(kubernetes.client()).create(&post, &review))
                .await?
                .status
        } else {
            let spec = SelfSubjectAccessReviewSpec {
                resource_attributes,
                ..Default::default()
            };
            let review = SelfSubjectAccessReview {
                spec,
                ..Default::default()
            };
            kubernetes
                .call(what, Api::all(kubernetes.client()).create(&post, &review))
                .await?
                .status
        };
        ReadResult::Ok(status.is_some_and(|status| status.allowed))
    };
    let answers = try_join_all(rights.iter().map(allowed)).await?;
    let mut verbs: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (right, _) in rights.iter().zip(answers).filter(|(_, allowed)| !allowed) {
        let resource = [&right.resource, &right.subresource]
            .into_iter()
            .flatten()
            .cloned()
            .collect::<Vec<_>>()
            .join("/");
        let place = right
            .namespace
            .as_ref()
            .map(|namespace| format!(" in {namespace}"));
        verbs
            .entry(resource + &place.unwrap_or_default())
            .or_default()
            .extend(right.verb.as_deref());
    }
    Ok(verbs
        .into_iter()
        .map(|(resource, verbs)| format!("{} {resource}", joined(verbs)))
        .collect())
}

/// Checks the Deployment's service account. Without a Deployment, it checks the caller's.
pub(crate) async fn check(
    kubernetes: &Kubernetes,
    installed: Option<&ControllerDeployment>,
    settings: &ControllerSettings,
    identity: &IdentityFlags,
) -> ReadResult<Finding> {
    let identity = installed.map_or(identity, |installed| &installed.flags.common.identity);
    let has_identity = identity.cluster_id.is_some() && identity.clusterset_id.is_some();
    let rights = needed(
        settings,
        !has_identity,
        kubernetes.api.client.default_namespace(),
    );
    let account = installed.map(|installed| (&*installed.namespace, &*installed.service_account));
    let who = account.map_or(
        "these Kubernetes credentials".into(),
        |(namespace, name)| format!("the service account {namespace}/{name}"),
    );
    Ok(match &lacking(kubernetes, account, &rights).await?[..] {
        [] => Finding::ok(format!("{who} may do all that the controller needs")),
        lacking => Finding::fail(
            format!("{who} may not {}", lacking.join("; ")),
            "Grant these to the controller's service account. The chart does, with rbac.create=true",
        ),
    })
}
