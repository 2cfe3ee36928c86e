//! Judges the cluster's side: CRDs, identity, the controller and its exports.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::finding::Finding;
use crate::api::{Condition, ConditionStatus, INSTALL_COMMAND, marks};
use crate::diagnose::context::Site;
use crate::diagnose::deployment::ControllerDeployment;
use crate::diagnose::output::{counted, joined, some_of};
use crate::model::conditions::{CONFLICT, READY, VALID};
use crate::model::export::local::ExportObject;
use crate::model::{Layout, Mode, ServiceKey, printable};

/// The holder of a Lease that was renewed longer ago has stopped.
const LEASE_EXPIRY: Duration = Duration::from_secs(60);

pub(crate) struct Leader {
    pub namespace: String,
    pub is_ours: bool,
    pub since: Duration,
}

/// Whoever holds one of these Leases now.
pub(crate) fn leaders(leases: &[Lease], now: Timestamp) -> Vec<Leader> {
    let leader = |lease: &Lease| {
        let age =
            |time: Timestamp| Duration::try_from(now.duration_since(time)).unwrap_or_default();
        let spec = lease.spec.as_ref()?;
        let holder = spec
            .holder_identity
            .as_ref()
            .filter(|holder| !holder.is_empty())?;
        let released = lease.annotations().get(marks::RELEASED_BY) == Some(holder);
        (age(spec.renew_time.as_ref()?.0) < LEASE_EXPIRY && !released).then(|| Leader {
            namespace: lease.namespace().unwrap_or_default(),
            is_ours: holder.rsplit('_').nth(1) == Some(marks::CONTROLLER),
            since: spec
                .acquire_time
                .as_ref()
                .map_or(Duration::ZERO, |time| age(time.0)),
        })
    };
    leases.iter().filter_map(leader).collect()
}

pub(crate) fn crds(current: &BTreeSet<String>, old: &BTreeSet<String>, mode: Mode) -> Finding {
    let kinds = [
        (mode.exports(), "ServiceExport", "serviceexports"),
        (mode.imports(), "ServiceImport", "serviceimports"),
    ];
    let needed = || kinds.iter().filter(|(needed, ..)| *needed);
    let lacking: Vec<_> = needed()
        .filter(|(.., plural)| !current.contains(&format!("{plural}/status")))
        .collect();
    let names = joined(lacking.iter().map(|(_, kind, _)| kind));
    if lacking.is_empty() {
        Finding::ok(format!(
            "served at v1beta1: {}",
            joined(needed().map(|(_, kind, _)| kind))
        ))
    } else if lacking
        .iter()
        .any(|(.., plural)| old.contains(*plural) || current.contains(*plural))
    {
        Finding::fail(
            format!("too old, without v1beta1 and its status: {names}"),
            format!(
                "Stop the AWS controller if it runs. This upgrade keeps every object: {INSTALL_COMMAND}"
            ),
        )
    } else {
        Finding::fail(
            format!("not installed: {names}"),
            format!("Install the chart with crds.install=true, or run: {INSTALL_COMMAND}"),
        )
    }
}

/// The flags that would make this command look where the Deployment does.
fn differences(installed: &ControllerDeployment, site: &Site) -> Vec<String> {
    let common = &installed.flags.common;
    let pairs = [
        (
            "cluster-id",
            common.identity.cluster_id.as_ref().map(|id| id.as_str()),
            site.cluster.as_ref().map(|id| id.as_str()),
        ),
        (
            "clusterset-id",
            common.identity.clusterset_id.as_ref().map(|id| id.as_str()),
            site.clusterset.as_ref().map(|id| id.as_str()),
        ),
        (
            "cloud-map-region",
            installed.region.as_deref(),
            site.region.as_deref(),
        ),
    ];
    let mut flags: Vec<_> = pairs
        .into_iter()
        .filter_map(|(flag, theirs, ours)| Some((flag, theirs?, ours?)))
        .filter(|(_, theirs, ours)| theirs != ours)
        .map(|(flag, theirs, _)| format!("--{flag}={theirs}"))
        .collect();
    let single = common.cloud_map.cloud_map_namespace.as_deref();
    if single
        .map_or(Layout::PerNamespace, |name| Layout::Single(name.into()))
        .to_string()
        != site.layout
    {
        flags.push(single.map_or("no --cloud-map-namespace".into(), |name| {
            format!("--cloud-map-namespace={name}")
        }));
    }
    flags
}

/// `installed` is `None` if Deployments cannot be read, as from within the pod.
pub(crate) fn controller(
    installed: Option<Option<&ControllerDeployment>>,
    leaders: &[Leader],
    site: &Site,
) -> Finding {
    let (ours, theirs): (Vec<_>, Vec<_>) = leaders.iter().partition(|leader| leader.is_ours);
    if let (Some(ours), Some(theirs)) = (ours.first(), theirs.first()) {
        return Finding::fail(
            format!(
                "both cloudmap-mcs (in {}) and the AWS controller (in {}) lead, and undo each other's work",
                ours.namespace, theirs.namespace
            ),
            format!(
                "Scale the AWS controller to zero, and set leaderElection.namespace={}",
                theirs.namespace
            ),
        );
    }
    if let Some(installed) = installed.flatten() {
        let ControllerDeployment {
            namespace,
            name,
            ready,
            replicas,
            ..
        } = installed;
        let differences = differences(installed, site);
        if *ready == 0 {
            return Finding::fail(
                format!("the Deployment {installed} has no ready replica, of {replicas} wanted"),
                format!(
                    "See why: kubectl -n {namespace} describe deployment/{name}; kubectl -n {namespace} logs deployment/{name}"
                ),
            );
        } else if !differences.is_empty() {
            return Finding::warn(
                printable(&format!(
                    "the Deployment {installed} runs with {}, unlike this command",
                    joined(differences)
                )),
                "Leave the identity flags out, and doctor takes the Deployment's settings",
            );
        } else if theirs.is_empty() {
            return Finding::ok(format!(
                "the Deployment {installed} has {ready} of {replicas} replicas ready"
            ));
        }
    }
    match (ours.first(), theirs.first(), installed) {
        (Some(leader), ..) => {
            Finding::ok(format!("a replica holds the Lease in {}", leader.namespace))
        }
        (_, Some(leader), _) => Finding::warn(
            format!("the AWS controller holds the Lease in {}", leader.namespace),
            format!(
                "To take over, install with leaderElection.namespace={}, then scale the AWS controller to zero",
                leader.namespace
            ),
        ),
        (.., Some(_)) => Finding::warn(
            "no Deployment of cloudmap-mcs was found, and no Lease that can be read shows one running",
            "Install the chart, unless the controller runs in another way",
        ),
        (.., None) => {
            Finding::skip("these Kubernetes credentials show neither a Deployment nor a Lease")
        }
    }
}

fn problem(export: &ExportObject) -> Option<&Condition> {
    [
        (VALID, ConditionStatus::False),
        (READY, ConditionStatus::False),
        (CONFLICT, ConditionStatus::True),
    ]
    .into_iter()
    .find_map(|(kind, bad)| {
        export
            .conditions
            .iter()
            .find(|one| one.kind == kind && one.status == bad)
    })
}

/// What the controller has reported of a call that IAM refused.
pub(crate) fn denial(exports: &[(ServiceKey, ExportObject)]) -> Option<String> {
    let troubles = exports
        .iter()
        .filter_map(|(key, export)| Some((key, &problem(export)?.message)));
    let mut denials = troubles.filter(|(_, message)| message.contains("Cloud Map denied"));
    denials
        .next()
        .map(|(key, message)| printable(&format!("the export {key} reports: {message}")))
}

pub(crate) fn exports(exports: &[(ServiceKey, ExportObject)], namespace: Option<&str>) -> Finding {
    let is_asked = |key: &ServiceKey| namespace.is_none_or(|name| name == key.namespace());
    let exports: Vec<_> = exports.iter().filter(|(key, _)| is_asked(key)).collect();
    let unhealthy = exports
        .iter()
        .filter_map(|(key, export)| match problem(export) {
            Some(condition) => Some((key, printable(&condition.reason))),
            None if export.deleting => Some((key, "being deleted".into())),
            None => export
                .conditions
                .is_empty()
                .then(|| (key, "not handled yet".into())),
        });
    let unhealthy: Vec<_> = unhealthy.collect();
    match unhealthy.first() {
        None if exports.is_empty() => Finding::ok(match namespace {
            Some(name) => format!("the namespace {name} has no ServiceExport"),
            None => "this cluster has no ServiceExport".into(),
        }),
        None => Finding::ok(format!(
            "{}, all ready and without conflict",
            counted(exports.len(), "ServiceExport")
        )),
        Some((first, _)) => Finding::warn(
            format!(
                "{} of {} in trouble: {}",
                unhealthy.len(),
                exports.len(),
                some_of(unhealthy.iter().map(|(key, why)| format!("{key} ({why})")))
            ),
            format!("See the cause: cloudmap-mcs status {first}"),
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::diagnose::doctor::finding::Outcome;
    use crate::diagnose::fixtures::installed;

    fn lease(namespace: &str, holder: &str, renewed: &str) -> Lease {
        let spec = json!({"holderIdentity": holder, "renewTime": format!("2030-01-01T00:{renewed}.000000Z")});
        serde_json::from_value(json!({"metadata": {"namespace": namespace}, "spec": spec})).unwrap()
    }

    #[test]
    fn only_the_crds_of_the_mode_are_needed_and_old_ones_are_told_from_none() {
        let set = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
        let (imports, none) = (set(&["serviceimports", "serviceimports/status"]), set(&[]));
        assert_eq!(crds(&imports, &none, Mode::Import).result, Outcome::Ok);
        assert_eq!(
            crds(&imports, &none, Mode::Both).message,
            "not installed: ServiceExport"
        );
        assert!(
            crds(&none, &set(&["serviceexports"]), Mode::Export)
                .message
                .starts_with("too old")
        );
    }

    #[test]
    fn two_controllers_fail_the_check_only_while_both_renew() {
        let judge = |renewed| {
            let leases = [
                lease("mcs", "pod_cloudmap-mcs_1", "09:58"),
                lease("aws", "pod_uuid", renewed),
            ];
            controller(
                None,
                &leaders(&leases, "2030-01-01T00:10:00Z".parse().unwrap()),
                &Site::default(),
            )
            .result
        };
        assert_eq!(judge("09:58"), Outcome::Fail);
        assert_eq!(judge("01:00"), Outcome::Ok);
    }

    #[test]
    fn settings_that_differ_from_the_deployments_are_pointed_out() {
        let site = Site {
            region: Some("us-east-1".into()),
            layout: Layout::PerNamespace.to_string(),
            ..Site::default()
        };
        let judge = |arguments: &[&str]| {
            controller(
                Some(Some(&installed(&[("AWS_REGION", "us-east-1")], arguments))),
                &[],
                &site,
            )
        };
        assert_eq!(judge(&[]).result, Outcome::Ok);
        let finding = judge(&["--cloud-map-region=eu-west-1", "--cloud-map-namespace=mesh"]);
        assert!(
            finding
                .message
                .contains("--cloud-map-region=eu-west-1, --cloud-map-namespace=mesh"),
            "{finding:?}"
        );
    }
}
