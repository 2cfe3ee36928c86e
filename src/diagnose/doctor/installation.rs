//! Judges the cluster's side: CRDs, identity, the controller and its exports.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::finding::Finding;
use crate::api::INSTALL_COMMAND;
use crate::cloudmap::Error;
use crate::cluster::{active_holder, is_ours};
use crate::config::connect::access_settings;
use crate::diagnose::context::Site;
use crate::diagnose::deployment::ControllerDeployment;
use crate::diagnose::output::{counted, joined, some_of};
use crate::diagnose::summary::{note, troubles};
use crate::model::conditions::{FROZEN, REGISTERED, find};
use crate::model::export::local::ExportObject;
use crate::model::import::objects::{ImportObject, Manager};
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
        let (spec, holder) = (lease.spec.as_ref()?, active_holder(lease)?);
        (age(spec.renew_time.as_ref()?.0) < LEASE_EXPIRY).then(|| Leader {
            namespace: lease.namespace().unwrap_or_default(),
            is_ours: is_ours(holder),
            since: (spec.acquire_time.as_ref()).map_or(Duration::ZERO, |time| age(time.0)),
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
    let lacking = || needed().filter(|(.., kind)| !current.contains(&format!("{kind}/status")));
    let names = joined(lacking().map(|(_, kind, _)| kind));
    if names.is_empty() {
        let names = joined(needed().map(|(_, kind, _)| kind));
        Finding::ok(format!("served at v1beta1: {names}"))
    } else if lacking().any(|(.., plural)| old.contains(*plural) || current.contains(*plural)) {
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
    fn pair<T: Display>(theirs: &Option<T>, ours: &Option<T>) -> Option<(String, String)> {
        Some((theirs.as_ref()?.to_string(), ours.as_ref()?.to_string()))
    }
    let (common, ids) = (&installed.flags.common, &installed.flags.common.identity);
    let region = &common.cloud_map.cloud_map_region;
    let pairs = [
        ("cluster-id", pair(&ids.cluster_id, &site.cluster)),
        ("clusterset-id", pair(&ids.clusterset_id, &site.clusterset)),
        ("cloud-map-region", pair(region, &site.region)),
    ];
    let flags = pairs.into_iter().filter_map(|(flag, pair)| {
        let (theirs, _) = pair.filter(|(theirs, ours)| theirs != ours)?;
        Some(format!("--{flag}={theirs}"))
    });
    let layout = match access_settings(&common.cloud_map).layout {
        same if same == site.layout => None,
        Layout::Single(name) => Some(format!("--cloud-map-namespace={name}")),
        Layout::PerNamespace => Some("no --cloud-map-namespace".into()),
    };
    flags.chain(layout).collect()
}

/// `installed` is `None` if Deployments cannot be read, as from within the pod.
pub(crate) fn controller(
    installed: Option<Option<&ControllerDeployment>>,
    leaders: &[Leader],
    site: &Site,
) -> Finding {
    let find = |is_ours| leaders.iter().find(|one| one.is_ours == is_ours);
    let [ours, theirs] = [true, false].map(|is_ours| Some(&find(is_ours)?.namespace));
    if let (Some(ours), Some(theirs)) = (ours, theirs) {
        return Finding::fail(
            format!(
                "both cloudmap-mcs (in {ours}) and the AWS controller (in {theirs}) lead, and undo each other's work"
            ),
            format!("Scale the AWS controller to zero, and set leaderElection.namespace={theirs}"),
        );
    }
    if let Some(found) = installed.flatten() {
        let (namespace, name) = (&found.namespace, &found.name);
        let (ready, replicas) = (found.ready, found.replicas);
        let flags = printable(&joined(differences(found, site)));
        if !found.flags.refused.is_empty() {
            return Finding::fail(
                format!(
                    "new pods of the Deployment {found} exit at once: {}",
                    found.flags.refused.join("; ")
                ),
                "Correct that in the chart's values, or in its variables and arguments",
            );
        } else if ready == 0 {
            return Finding::fail(
                format!("the Deployment {found} has no ready replica, of {replicas} wanted"),
                format!(
                    "See why: kubectl -n {namespace} describe deployment/{name}; kubectl -n {namespace} logs deployment/{name}"
                ),
            );
        } else if !flags.is_empty() {
            return Finding::warn(
                format!("the Deployment {found} runs with {flags}, unlike this command"),
                "Leave the identity flags out, and doctor takes the Deployment's settings",
            );
        } else if found.flags.controller.leader_elect && ours.or(theirs).is_none() {
            return Finding::warn(
                format!(
                    "the Deployment {found} has ready replicas, but no Lease shows one leading"
                ),
                format!(
                    "If this lasts, see what they wait for: kubectl -n {namespace} logs deployment/{name}"
                ),
            );
        } else if theirs.is_none() {
            return Finding::ok(format!(
                "the Deployment {found} has {ready} of {replicas} replicas ready"
            ));
        }
    }
    match (ours, theirs, installed) {
        (Some(ours), ..) => Finding::ok(format!("a replica holds the Lease in {ours}")),
        (_, Some(theirs), _) => Finding::warn(
            format!("the AWS controller holds the Lease in {theirs}"),
            format!(
                "To take over, install with leaderElection.namespace={theirs}, then scale the AWS controller to zero"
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

/// What the controller has reported of a call that IAM refused. A condition quotes AWS's error code.
pub(crate) fn denial(exports: &[(ServiceKey, ExportObject)]) -> Option<String> {
    exports.iter().find_map(|(key, export)| {
        let mut messages = troubles(&export.conditions).map(|one| &one.message);
        let message = messages.find(|one| one.split(['(', ':']).any(Error::is_code_of_denial))?;
        Some(printable(&format!("the export {key} reports: {message}")))
    })
}

/// Of `all` objects, those that are `unhealthy`, each with the reason. `None` if there are none.
fn in_trouble(unhealthy: Vec<(&ServiceKey, String)>, all: usize) -> Option<Finding> {
    let (first, _) = unhealthy.first()?;
    let describe = |(key, why): &(_, _)| printable(&format!("{key} ({why})"));
    let (count, which) = (unhealthy.len(), some_of(unhealthy.iter().map(describe)));
    Some(Finding::warn(
        format!("{count} of {all} in trouble: {which}"),
        format!("See the cause: cloudmap-mcs status {first}"),
    ))
}

/// `namespace` is the only one that the `exports` were taken from.
pub(crate) fn exports(
    exports: Vec<&(ServiceKey, ExportObject)>,
    namespace: Option<&str>,
) -> Finding {
    let unhealthy = exports.iter().filter_map(|(key, export)| {
        let why = match troubles(&export.conditions).next() {
            Some(one) if &*one.kind == REGISTERED => format!("not registered: {}", one.reason),
            Some(one) => one.reason.to_string(),
            None if export.deleting => "being deleted".into(),
            None if export.conditions.is_empty() => "not handled yet".into(),
            None => return None,
        };
        Some((key, why))
    });
    let all = exports.len();
    match (in_trouble(unhealthy.collect(), all), namespace) {
        (Some(warning), _) => warning,
        _ if all > 0 => {
            let notes = exports.iter().filter_map(|(key, export)| {
                Some(printable(&format!(
                    ". {key} notes: {}",
                    note(&export.conditions)?.message
                )))
            });
            let notes = String::from_iter(notes.take(3));
            Finding::ok(counted(all, "ServiceExport") + ", all ready and without conflict" + &notes)
        }
        (_, Some(name)) => Finding::ok(format!("the namespace {name} has no ServiceExport")),
        (_, None) => Finding::ok("this cluster has no ServiceExport"),
    }
}

/// A frozen import fails, and its message names the setting.
pub(crate) fn imports(mut ours: Vec<&(ServiceKey, ImportObject)>) -> Finding {
    ours.retain(|(_, import)| import.manager == Manager::Us);
    let frozen = ours
        .iter()
        .filter_map(|(_, one)| find(&one.status.conditions, FROZEN));
    if let frozen @ [first, ..] = &Vec::from_iter(frozen)[..] {
        let message = format!(
            "{} of {} are frozen, and keep pods that have gone",
            frozen.len(),
            ours.len()
        );
        return Finding::fail(message, printable(&first.message));
    }
    let unhealthy = ours.iter().filter_map(|(key, import)| {
        let reason = &troubles(&import.status.conditions).next()?.reason;
        Some((key, reason.to_string()))
    });
    let healthy = counted(ours.len(), "ServiceImport") + ", and none reports a problem";
    in_trouble(unhealthy.collect(), ours.len()).unwrap_or(Finding::ok(healthy))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::diagnose::doctor::finding::Outcome;
    use crate::diagnose::fixtures::{installed, site};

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
    fn a_denial_that_an_export_reports_is_told_from_other_failures() {
        let reported = |code| {
            let error = Error::answered(crate::cloudmap::Operation::RegisterInstance, code, "no");
            let conditions = json!([{
                "type": "Registered", "status": "False", "reason": "Failed", "message": error.to_string(),
                "lastTransitionTime": "2030-01-01T00:00:00Z",
            }]);
            let export = ExportObject {
                conditions: serde_json::from_value(conditions).unwrap(),
                ..ExportObject::default()
            };
            denial(&[("shop/web".parse().unwrap(), export)]).is_some()
        };
        let codes = [
            "AccessDeniedException",
            "ACCESS_DENIED",
            "ExpiredTokenException",
            "InvalidInput",
        ];
        assert_eq!(codes.map(reported), [true, true, false, false]);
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
                &site(),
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
            ..site()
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
