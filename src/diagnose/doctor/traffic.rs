//! Judges the traffic policies: their annotations, and whether every cluster follows them.

use std::collections::BTreeSet;

use super::Observations;
use super::finding::Finding;
use crate::api::marks;
use crate::diagnose::feed::Feed;
use crate::diagnose::output::some_of;
use crate::diagnose::summary::{self, Services};
use crate::diagnose::traffic::{Ignores, ignoring_peers};
use crate::model::export::local::ExportObject;
use crate::model::export::settings::traffic_faults;
use crate::model::policy::{Annotations, ClusterFlags, ClusterPolicy, Weight};
use crate::model::{ClusterId, ServiceKey};

impl Observations<'_> {
    pub(super) fn traffic_findings(&self) -> [(&'static str, Finding); 2] {
        let (local, settings) = (&self.local, self.settings);
        let exports = local.exports.iter().flatten();
        let exports =
            exports.filter(|(key, _)| self.namespace.is_none_or(|name| name == key.namespace()));
        let annotations = self.judge(&local.annotations, |system| {
            annotations(settings.traffic, system, exports)
        });

        let system = local.annotations.clone().unwrap_or_default();
        let avoid = ClusterPolicy::new(settings.traffic, &system).avoid;
        let avoided = avoid.good().into_iter().flat_map(|avoid| avoid.ids());
        let named: Vec<_> = avoided
            .chain(settings.prefer.iter().flat_map(|prefer| prefer.ids()))
            .cloned()
            .collect();
        let feed = self
            .remote
            .as_ref()
            .ok()
            .and_then(|remote| remote.feed.as_ref()?.as_ref().ok());
        let policies = match self.services() {
            Some(services) => policies(services, feed, settings.failover_min_share, &named),
            None => Finding::skip("it needs the clusterset's services and beacons"),
        };
        [("Annotations", annotations), ("Traffic policies", policies)]
    }
}

/// `system` are the annotations of `kube-system`.
fn annotations<'a>(
    flags: ClusterFlags,
    system: &Annotations,
    exports: impl Iterator<Item = &'a (ServiceKey, ExportObject)>,
) -> Finding {
    let policy = ClusterPolicy::new(flags, system);
    let of_cluster = [
        policy.faults(),
        system.unknown(marks::CLUSTER_KEYS),
        policy.overrides(),
    ]
    .concat();
    let mut problems: Vec<_> = of_cluster
        .iter()
        .map(|one| format!("kube-system: {one}"))
        .collect();
    for (key, export) in exports {
        let found = [
            traffic_faults(&export.settings),
            export.settings.unknown(marks::EXPORT_KEYS),
        ];
        problems.extend(found.iter().flatten().map(|one| format!("{key}: {one}")));
    }
    if problems.is_empty() {
        return Finding::ok("all are known and parse, and none overrides a flag");
    }
    let rest = problems.split_off(problems.len().min(5)).len();
    problems.extend((rest > 0).then(|| format!("And {rest} more")));
    Finding::warn(
        problems.join(". "),
        "Correct or remove each, with kubectl annotate --overwrite",
    )
}

/// `named` are the clusters that this importer's own settings name.
fn policies(
    services: &Services,
    feed: Option<&Feed>,
    min_share: f64,
    named: &[ClusterId],
) -> Finding {
    let specs = || {
        services
            .values()
            .flat_map(|service| &service.shares)
            .filter_map(|share| share.spec())
    };
    let beacons = || {
        feed.iter()
            .flat_map(|feed| feed.beacons.values())
            .map(|peer| &peer.beacon)
    };
    let has_drain = specs().any(|spec| spec.drained || spec.cluster_drained)
        || beacons().any(|one| one.drained);
    let has_policy = specs().any(|spec| !spec.traffic.is_default())
        || beacons().any(|beacon| beacon.weight != Some(Weight::FULL));

    let ignoring = ignoring_peers(services, feed).into_iter();
    let ignoring = ignoring.filter(|(_, ignores)| match ignores {
        Ignores::OldRelease => has_policy,
        Ignores::AwsController => has_policy || has_drain,
        Ignores::NoBeacon | Ignores::OutOfTouch => false,
    });
    let ignoring =
        some_of(ignoring.map(|(peer, ignores)| format!("{peer} {}", ignores.predicate())));

    let known: BTreeSet<_> = summary::clusters(services, feed)
        .into_iter()
        .map(|one| one.id)
        .collect();
    let preferred = specs()
        .flat_map(|spec| &spec.traffic.prefer)
        .flat_map(|prefer| prefer.ids());
    let unknown: BTreeSet<_> = preferred
        .chain(named)
        .filter(|id| !known.contains(*id))
        .collect();

    let summaries = services.iter().filter(|_| has_policy || has_drain);
    let summaries =
        summaries.filter_map(|(key, stored)| summary::service(key, stored, feed, min_share));
    let overridden = summaries.filter(|one| one.exporters.iter().any(|one| one.traffic.overridden));
    let problems = [
        (
            "these clusters ignore traffic policies",
            ignoring,
            "Upgrade those clusters before you rely on a policy",
        ),
        (
            "prefer or avoid names a cluster that exports nothing",
            some_of(unknown),
            "Check the spelling of the ids",
        ),
        (
            "a drain or a weight of 0 is overridden",
            some_of(overridden.map(|one| one.name)),
            "See why: cloudmap-mcs status NAMESPACE/NAME",
        ),
    ];
    let problems = problems
        .into_iter()
        .filter(|(_, which, _)| !which.is_empty());
    let (messages, remedies): (Vec<_>, Vec<_>) = problems
        .map(|(what, which, remedy)| (format!("{what}: {which}"), remedy))
        .unzip();
    match (messages.is_empty(), has_policy || has_drain) {
        (false, _) => Finding::warn(messages.join("; "), remedies.join(". ")),
        (true, true) => Finding::ok("no known cluster ignores or overrides one"),
        (true, false) => Finding::ok("no export has one"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::diagnose::fixtures::*;
    use crate::model::Liveness;

    #[test]
    fn a_peer_is_named_only_where_it_ignores_a_policy_that_is_in_use() {
        let mut feed = feed(&[("a", "a", Liveness::Live), ("b", "b", Liveness::Live)]);
        for peer in feed.beacons.values_mut() {
            peer.beacon.reads_pages = peer.beacon.cluster.as_str() == "a";
        }
        let message = |changes| {
            let own = with_spec(record("a", "a", "10.1.0.1"), &changes);
            let records = [
                own,
                record("b", "b", "10.2.0.1"),
                record("c", "", "10.3.0.1"),
            ];
            policies(&services(&records), Some(&feed), 0.1, &[]).message
        };
        assert_eq!(message(json!({})), "no export has one");
        assert!(message(json!({"drained": true})).ends_with("policies: c runs the AWS controller"));
        assert_eq!(
            message(json!({"traffic": {"prefer": "b,wset"}})),
            "these clusters ignore traffic policies: b runs release 0.1.0, c runs the AWS controller; prefer or \
             avoid names a cluster that exports nothing: wset"
        );
    }
}
