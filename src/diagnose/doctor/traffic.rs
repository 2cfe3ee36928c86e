//! Judges the traffic policies: their annotations, and whether every cluster follows them.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::Finding;
use super::local::Local;
use crate::api::marks;
use crate::diagnose::context::Context;
use crate::diagnose::output::some_of;
use crate::diagnose::read::Clusterset;
use crate::diagnose::settings::ControllerSettings;
use crate::diagnose::summary::{ClusterSummary, exports, runs_aws_controller};
use crate::diagnose::traffic::typical_shares;
use crate::model::export::local::{ServiceObject, annotation_faults};
use crate::model::policy::{Annotations, ClusterPolicy, unknown_clusters};
use crate::model::{ClusterId, ServiceKey};

/// `system` are the annotations of `kube-system`.
pub(crate) fn annotations(
    context: &Context,
    system: &Annotations,
    local: &Local,
    is_asked: impl Fn(&ServiceKey) -> bool,
) -> Finding {
    let (settings, services) = (&context.settings, local.services.as_ref().ok());
    let exports = local.exports.iter().flatten().map(|(key, one)| (key, one));
    let exports = BTreeMap::from_iter(exports.filter(|(key, _)| is_asked(key)));
    let policy = ClusterPolicy::new(settings.traffic, system);
    let unknown = system.unknown(marks::CLUSTER_KEYS);
    let of_cluster = [policy.faults(), unknown, policy.overrides()].concat();
    let mut problems = Vec::from_iter(of_cluster.iter().map(|one| format!("kube-system: {one}")));
    let selector = settings.auto_export_selector.as_ref();
    let is_followed = |key: &ServiceKey| {
        settings.mode.exports() && context.in_scope(key.namespace()) == Some(true)
    };
    let annotated = services.iter().flat_map(|found| &found.annotated);
    for (key, service) in annotated.filter(|(key, _)| is_asked(key) && is_followed(key)) {
        let export = exports.get(key).copied();
        let found = service.misplaced(export, selector, settings.integrations.external);
        problems.extend(found.iter().map(|one| format!("{key}: {one}")));
    }
    for (key, export) in exports {
        let faults = match services.and_then(|found| found.all.get(key)) {
            Some(ServiceObject::Exportable(service)) => annotation_faults(export, service),
            _ => Vec::new(),
        };
        let found = [faults, export.settings.unknown(marks::EXPORT_KEYS)];
        problems.extend(found.iter().flatten().map(|one| format!("{key}: {one}")));
    }
    if problems.is_empty() {
        let message = "all are known, those of valid exports parse, and none overrides a flag";
        let is_read = local.exports.is_ok() && services.is_some();
        return Finding::ok(message).needs(is_read, "the ServiceExports and the Services");
    }
    let rest = problems.split_off(problems.len().min(5)).len();
    problems.extend((rest > 0).then(|| format!("And {rest} more")));
    Finding::warn(
        problems.join(". "),
        "Correct or remove each, with kubectl annotate --overwrite",
    )
}

pub(crate) fn policies(
    set: &Clusterset,
    clusters: &[ClusterSummary],
    settings: &ControllerSettings,
    (own, system): (Option<&ClusterId>, Option<&Annotations>),
) -> Finding {
    let specs = || set.shares().filter_map(|share| share.spec());
    let is_used = specs().any(|spec| spec.drained || !spec.traffic.is_default())
        || (clusters.iter()).any(|one| one.drained || !one.weight.is_full());
    let ignoring = (clusters.iter()).filter(|one| is_used && runs_aws_controller(one, clusters));

    let policy = system.map(|system| ClusterPolicy::new(settings.traffic, system));
    let preferences = specs().flat_map(|spec| &spec.traffic.prefer);
    let preferred = preferences
        .chain(&settings.prefer)
        .flat_map(|one| one.ids());
    let mut named = BTreeSet::from_iter(preferred.map(|id| ("prefer", id)));
    named.extend(policy.iter().flat_map(ClusterPolicy::named_clusters));
    named.extend(settings.peers.ids().map(|id| ("peers", id)));
    let known = clusters.iter().map(|one| &one.id).chain(own).cloned();
    let unknown = unknown_clusters(&Vec::from_iter(named), &known.collect());

    let overridden = set.services.iter().filter(|(_, one)| {
        let shares = || typical_shares(&exports(one), settings.failover_min_share);
        is_used && shares().values().any(|share| share.overridden)
    });
    let problems = [
        (
            "these clusters ignore traffic policies",
            some_of(ignoring.map(|one| format!("{} runs the AWS controller", one.id))),
            "Replace it there before you rely on a policy",
        ),
        (
            "a setting names a cluster that exports nothing",
            unknown.join(". "),
            "Check the spelling of the ids",
        ),
        (
            "a drain or a weight of 0 is overridden",
            some_of(overridden.map(|(key, _)| key)),
            "See why: cloudmap-mcs status NAMESPACE/NAME",
        ),
    ];
    Finding::warn_of_listed(&problems).unwrap_or(Finding::ok(match is_used {
        true => "no known cluster ignores or overrides one",
        false => "no export has one",
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::diagnose::fixtures::*;
    use crate::diagnose::summary::clusters;
    use crate::model::Liveness;

    #[test]
    fn a_peer_is_named_only_where_it_ignores_a_policy_that_is_in_use() {
        let beacons = [("a", "a", Liveness::Live), ("b", "b", Liveness::Live)];
        let message = |changes| {
            let own = with_spec(record("a", "a", "10.1.0.1"), &changes);
            let records = [
                own,
                record("b", "b", "10.2.0.1"),
                record("c", "", "10.3.0.1"),
            ];
            let set = read(&beacons, &records);
            policies(&set, &clusters(&set), &settings(), (None, None)).message
        };
        assert_eq!(message(json!({})), "no export has one");
        assert!(message(json!({"drained": true})).ends_with("policies: c runs the AWS controller"));
        assert_eq!(
            message(json!({"traffic": {"prefer": "b,wset"}})),
            "these clusters ignore traffic policies: c runs the AWS controller; a setting names a \
             cluster that exports nothing: prefer names \"wset\", which matches no known cluster. The nearest is \"a\". \
             A cluster that only imports is not known"
        );
    }
}
