//! Judges the clusters: this one's beacon, the others, and their ids and addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use super::finding::Finding;
use crate::diagnose::context::Site;
use crate::diagnose::output::{counted, joined, roughly, some_of};
use crate::diagnose::read::Clusterset;
use crate::diagnose::summary::{ClusterSummary, State};
use crate::model::peers::PollReason;
use crate::model::{ClusterId, Liveness, Source, Writer};

/// Time enough to create the feed's namespace and write a first beacon.
const STARTUP_TIME: Duration = Duration::from_secs(180);

/// `own` is absent if the cluster is unknown or exports nothing. `leading` is how long our controller has led.
pub(crate) fn feed(set: &Clusterset, own: Option<&Source>, leading: Option<Duration>) -> Finding {
    let absence = match (own, set.feed.namespace_missing) {
        (None, false) => {
            let beacons = counted(set.peers.iter().count(), "beacon");
            return Finding::ok(format!("it can be read, and has {beacons}"));
        }
        (None, true) => {
            return Finding::warn(
                "its Cloud Map namespace does not exist, so controllers poll",
                "Start cloudmap-mcs in a cluster that exports, which creates it",
            );
        }
        (_, true) => "its Cloud Map namespace does not exist",
        (_, false) => "this cluster has no beacon in it",
    };
    let causes =
        "The usual causes are IAM, a duplicate cluster id, and a quota with no room for the feed";
    let status = own.and_then(|own| Some(set.peers.get(own)?.status()));
    match status.map(|status| (status.liveness, status.drained)) {
        Some((Liveness::Live, true)) => Finding::warn(
            "this cluster's beacon is live, and says that it is drained",
            "If that is no longer meant: kubectl annotate namespace kube-system cloudmap-mcs.internal/drain-, and see that the chart's value drained is false",
        ),
        Some((Liveness::Live, false)) => Finding::ok("this cluster's beacon is live"),
        Some((Liveness::Unproven, _)) => {
            Finding::skip("this cluster's beacon was not watched for long enough. Raise --timeout")
        }
        Some((Liveness::Stale, _)) => {
            let age = own.and_then(|own| set.ages.get(own));
            let age = age.map_or(String::new(), |age| {
                format!(" (last written {} ago)", roughly(*age))
            });
            Finding::fail(
                format!("this cluster's beacon is silent{age}, so others move traffic away"),
                format!("Check that the controller runs, and read its log. {causes}"),
            )
        }
        None if leading > Some(STARTUP_TIME) => Finding::fail(
            format!("{absence}, so others poll"),
            format!("Read the controller's log. {causes}"),
        ),
        None => Finding::warn(
            absence,
            format!("Give a new controller a minute, then read its log. {causes}"),
        ),
    }
}

pub(crate) fn peers(
    clusters: &[ClusterSummary],
    polling: Option<(PollReason, String)>,
    alone: Option<String>,
    site: &Site,
) -> Finding {
    let own = site.cluster.as_ref();
    let others = || clusters.iter().filter(|cluster| Some(&cluster.id) != own);
    let polling = polling.map_or(String::new(), |(_, why)| format!(". Polling is on. {why}"));
    let silent = others().filter(|one| one.state == State::Silent);
    let silent = Vec::from_iter(silent.map(|one| &one.id));
    let ids = BTreeSet::from_iter(others().map(|cluster| &cluster.id));
    if let Some(first) = silent.first() {
        let went_back = others().any(|one| one.id == **first && one.is_aws_controller());
        let flag = if went_back { " --for-rollback" } else { "" };
        Finding::warn(
            format!("silent: {}{polling}", some_of(&silent)),
            format!(
                "Look at the controller there. If it is gone for good: {}{flag}",
                site.prune_command(first)
            ),
        )
    } else if let Some(alone) = alone {
        Finding::warn(
            alone,
            "If it belongs to one of those, correct --clusterset-id (the chart's clustersetId)",
        )
    } else if ids.is_empty() {
        Finding::ok(
            "this cluster is alone: none exports here. Any that should must have the same clusterset, account, region and layout",
        )
    } else {
        Finding::ok(some_of(ids) + &polling)
    }
}

/// `aws_controller_ran` is what this cluster shows, if that could be read.
pub(crate) fn duplicate_ids(
    clusters: &[ClusterSummary],
    own: Option<&Source>,
    aws_controller_ran: Option<bool>,
    site: &Site,
) -> Finding {
    let remedy = |id| {
        let remedy = "Give one of the two another id or, if one replaces the other, run";
        format!("{remedy}: {}", site.prune_command(id))
    };
    let mut claims = BTreeSet::from_iter(own.cloned());
    for ClusterSummary { id, source, .. } in clusters {
        let is_own_id = own.is_some_and(|own| own.cluster == *id);
        let is_taken = claims.iter().any(|one| one.cluster == *id && one != source);
        match &source.writer {
            Writer::Uid(uid) if is_taken => {
                let other = format!("the cluster whose kube-system has the UID {uid}");
                return Finding::fail(format!("\"{id}\" is also the id of {other}"), remedy(id));
            }
            Writer::Uid(_) => claims.extend([source.clone()]),
            Writer::AwsController if is_own_id && aws_controller_ran == Some(false) => {
                let doubt = "nothing shows that it ran in this cluster";
                let message = format!("the AWS controller exports as \"{id}\", and {doubt}");
                return Finding::fail(message, remedy(id) + " --force");
            }
            _ => {}
        }
    }
    Finding::ok("no id is used twice")
}

/// Pod ranges are not known, and may rightly be shared, so only equal addresses count as an overlap.
/// Pages name no node, so an address in them is known to be a pod's only from this cluster's slices.
pub(crate) fn addresses(set: &Clusterset, own: Option<(&ClusterId, &BTreeSet<IpAddr>)>) -> Finding {
    let mut users: BTreeMap<IpAddr, (BTreeSet<&ClusterId>, bool)> = BTreeMap::new();
    for share in set.shares() {
        let endpoints = share.targets.iter().map(|target| &target.endpoint);
        for endpoint in endpoints.filter(|endpoint| endpoint.ready) {
            let (clusters, is_pod) = users.entry(endpoint.address).or_default();
            let may_be_pod = endpoint.place.node.is_some() || share.version.pages.is_some();
            let here = own.filter(|(_, pods)| may_be_pod && pods.contains(&endpoint.address));
            clusters.insert(&share.source.cluster);
            clusters.extend(here.map(|(cluster, _)| cluster));
            *is_pod |= endpoint.place.node.is_some() || here.is_some();
        }
    }
    let exported = users.len();
    users.retain(|_, (clusters, _)| clusters.len() > 1);
    let shared = users.iter();
    let shared = some_of(shared.map(|(address, (ids, _))| format!("{address} ({})", joined(ids))));
    if users.is_empty() {
        Finding::ok(format!(
            "no address is in use in two clusters, of {exported} exported"
        ))
    } else if users.values().any(|(_, is_pod)| *is_pod) {
        Finding::fail(
            format!(
                "pods of several clusters have one address, so traffic can reach the wrong one: {shared}"
            ),
            "Give the clusters pod ranges that do not overlap, or prune a cluster that is gone",
        )
    } else {
        Finding::warn(
            format!("several clusters export one address: {shared}"),
            "Make sure that each means the same host, such as a shared database, and not pods in ranges that overlap",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::doctor::finding::Outcome;
    use crate::diagnose::doctor::finding::Outcome::{Fail, Warn};
    use crate::diagnose::fixtures::{read, record, site, source, with};
    use crate::diagnose::summary::clusters;

    #[test]
    fn a_missing_beacon_fails_only_once_the_controller_has_had_time() {
        let judge = |beacons: &[(&str, &str, Liveness)], leading: u64| {
            feed(
                &read(beacons, &[]),
                Some(&source("a", "u")),
                Some(Duration::from_secs(leading)),
            )
            .result
        };
        assert_eq!([judge(&[], 30), judge(&[], 600)], [Warn, Fail]);
        assert_eq!(judge(&[("a", "u", Liveness::Live)], 600), Outcome::Ok);
        assert_eq!(judge(&[("a", "u", Liveness::Stale)], 30), Fail);
    }

    #[test]
    fn the_aws_controllers_instances_are_a_duplicate_unless_it_ran_here() {
        let judge = |uid, ran| {
            let all = clusters(&read(&[], &[record("a", uid, "10.0.0.1")]));
            duplicate_ids(&all, Some(&source("a", "u")), Some(ran), &site()).result
        };
        assert_eq!([judge("u", false), judge("", true)], [Outcome::Ok; 2]);
        assert_eq!([judge("other", true), judge("", false)], [Fail; 2]);
    }

    #[test]
    fn only_pods_of_different_clusters_overlap() {
        let (a, b) = (record("a", "u", "10.0.0.1"), record("b", "v", "10.0.0.1"));
        let judge = |raw: &[_]| addresses(&read(&[], raw), None).result;
        assert_eq!(
            judge(&[a.clone(), record("a", "", "10.0.0.1")]),
            Outcome::Ok
        );
        assert_eq!(judge(&[a.clone(), b.clone()]), Fail);
        assert_eq!(
            judge(&[a, b.clone()].map(|raw| with(raw, &[("NODENAME", "")]))),
            Warn
        );
        let unexported = ["10.0.0.1".parse().unwrap()].into();
        assert_eq!(
            addresses(&read(&[], &[b]), Some((&"a".parse().unwrap(), &unexported))).result,
            Fail
        );
    }
}
