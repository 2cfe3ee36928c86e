//! Asks the API server whether the controller may do what its mode needs.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SubjectAccessReview,
};
use kube::Api;
use kube::api::PostParams;

use super::finding::Finding;
use crate::api::marks;
use crate::config::flags::IdentityFlags;
use crate::diagnose::context::Context;
use crate::diagnose::kubernetes::{Kubernetes, ReadResult};
use crate::diagnose::output::joined;
use crate::diagnose::settings::ControllerSettings;

pub(crate) const MCS: &str = "multicluster.x-k8s.io";
pub(crate) const WATCH: &[&str] = &["list", "watch"];

/// A service account's namespace and name.
pub(crate) type Account<'a> = (&'a str, &'a str);

pub(crate) fn rights(group: &str, resource: &str, verbs: &[&str]) -> Vec<ResourceAttributes> {
    let mut parts = resource.split('/');
    let (resource, subresource) = (parts.next(), parts.next());
    let right = |verb: &&str| ResourceAttributes {
        group: Some(group.into()),
        resource: resource.map(Into::into),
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
    let (slices, events, about) = ("discovery.k8s.io", "events.k8s.io", "about.k8s.io");
    let automatic = settings.integrations.auto_export;
    let (selectors, ours) = (settings.integrations.selectors, "cloudmap-mcs.internal");
    let writes_slices = imports || settings.integrations.external;
    let write: &[&str] = &["create", "patch", "delete"];
    let table: [(bool, &str, &str, &[&str]); 17] = [
        (true, "", "namespaces", WATCH),
        (true, "", "services", WATCH),
        (true, slices, "endpointslices", WATCH),
        (true, events, "events", &["create"]),
        (reads_properties, about, "clusterproperties", WATCH),
        (exports, MCS, "serviceexports", &["list", "watch", "patch"]),
        (exports, MCS, "serviceexports/status", &["patch"]),
        (automatic, MCS, "serviceexports", &["create", "delete"]),
        (selectors, ours, "exportedselectors", WATCH),
        (selectors, ours, "exportedselectors", write),
        (imports, "", "services", &["get"]),
        (imports, "", "services", write),
        (imports, slices, "endpointslices", &["get"]),
        (writes_slices, slices, "endpointslices", write),
        (imports, MCS, "serviceimports", WATCH),
        (imports, MCS, "serviceimports", write),
        (imports, MCS, "serviceimports/status", &["patch"]),
    ];
    let applying = table.into_iter().filter(|(applies, ..)| *applies);
    let all = applying.flat_map(|(_, group, resource, verbs)| rights(group, resource, verbs));
    let namespace = settings.lease_namespace.as_deref().unwrap_or(own_namespace);
    let verbs = ["get", "list", "watch", "create", "update"];
    let on_leases = rights("coordination.k8s.io", "leases", &verbs).into_iter();
    let on_leases = on_leases.map(|right| ResourceAttributes {
        namespace: Some(namespace.into()),
        name: (right.verb.as_deref() != Some("create")).then(|| marks::LEASE.into()),
        ..right
    });
    (all.chain(on_leases.filter(|_| settings.leader_elect))).collect()
}

/// A review stores nothing.
async fn is_allowed(
    kubernetes: &Kubernetes,
    account: Option<Account<'_>>,
    right: &ResourceAttributes,
) -> ReadResult<bool> {
    let (client, post, what) = (kubernetes.client(), PostParams::default(), "permissions");
    let status = if let Some((namespace, name)) = account {
        let mut review = SubjectAccessReview::default();
        review.spec.resource_attributes = Some(right.clone());
        review.spec.user = Some(format!("system:serviceaccount:{namespace}:{name}"));
        review.spec.groups = Some(vec![
            "system:authenticated".into(),
            "system:serviceaccounts".into(),
            format!("system:serviceaccounts:{namespace}"),
        ]);
        let api = Api::all(client);
        (kubernetes.call(what, api.create(&post, &review)).await?).status
    } else {
        let (mut review, api) = (SelfSubjectAccessReview::default(), Api::all(client));
        review.spec.resource_attributes = Some(right.clone());
        (kubernetes.call(what, api.create(&post, &review)).await?).status
    };
    Ok(status.is_some_and(|status| status.allowed))
}

/// The rights that an account lacks, in words; without an account, those that the caller lacks.
pub(crate) async fn lacking(
    kubernetes: &Kubernetes,
    account: Option<Account<'_>>,
    rights: &[ResourceAttributes],
) -> ReadResult<Vec<String>> {
    let review = |right| is_allowed(kubernetes, account, right);
    let answers = try_join_all(rights.iter().map(review)).await?;
    let mut verbs: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (right, _) in rights.iter().zip(answers).filter(|(_, allowed)| !allowed) {
        let mut name = right.resource.clone().unwrap_or_default();
        name.extend(right.subresource.iter().map(|part| format!("/{part}")));
        name.extend(right.namespace.iter().map(|place| format!(" in {place}")));
        verbs.entry(name).or_default().extend(right.verb.as_deref());
    }
    let describe = |(resource, verbs)| format!("{} {resource}", joined(verbs));
    Ok(verbs.into_iter().map(describe).collect())
}

/// Checks the Deployment's service account. Without a Deployment, it checks the caller's.
pub(crate) async fn check(context: &Context, identity: &IdentityFlags) -> ReadResult<Finding> {
    let (kubernetes, installed) = (context.kubernetes()?, context.deployment());
    let identity = installed.map_or(identity, |installed| &installed.flags.common.identity);
    let has_identity = identity.cluster_id.is_some() && identity.clusterset_id.is_some();
    let own_namespace = kubernetes.api.client.default_namespace();
    let rights = needed(&context.settings, !has_identity, own_namespace);
    let account = installed.map(|installed| (&*installed.namespace, &*installed.service_account));
    let who = match account {
        Some((namespace, name)) => format!("the service account {namespace}/{name}"),
        None => "these Kubernetes credentials".into(),
    };
    Ok(match &lacking(kubernetes, account, &rights).await?[..] {
        [] => Finding::ok(format!("{who} may do all that the controller needs")),
        lacking => Finding::fail(
            format!("{who} may not {}", lacking.join("; ")),
            "Grant these to the controller's service account. The chart does, with rbac.create=true",
        ),
    })
}
