//! Judges what Cloud Map holds: quotas, the feed, the other clusters, ids and addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use super::finding::Finding;
use crate::diagnose::context::ControllerSettings;
use crate::diagnose::feed::Feed;
use crate::diagnose::output::{counted, joined, roughly, some_of};
use crate::diagnose::summary::{ClusterSummary, Services, State, polling};
use crate::model::format::MAX_INSTANCES;
use crate::model::{ClusterId, Layout, Liveness, Location, Share, Source, Writer};

/// The same threshold as in the alerts.
const NEARLY_FULL: f64 = 0.8;
/// Time enough to create the feed's namespace and write a first beacon.
const STARTUP_TIME: Duration = Duration::from_secs(180);

pub(crate) struct Quotas {
    pub namespaces: u32,
    pub instances: u32,
}

/// `namespaces` counts the account's own. `pages` has the size of each service of pages.
pub(crate) fn quotas<'a>(
    namespaces: usize,
    services: &Services,
    pages: impl IntoIterator<Item = (&'a Location, usize)>,
    layout: &Layout,
    quotas: &Quotas,
) -> Finding {
    let mut by_namespace: BTreeMap<_, usize> = BTreeMap::new();
    for (location, count) in pages {
        *by_namespace.entry(location.namespace.clone()).or_default() += count;
    }
    // Packed services have no instance, and no namespace, of their own.
    let services = || {
        services
            .iter()
            .filter(|(_, stored)| stored.total > 0 || stored.shares.is_empty())
    };
    for (key, stored) in services() {
        *by_namespace
            .entry(layout.locate(key).namespace)
            .or_default() += stored.total;
    }
    let namespace = by_namespace.into_iter().max_by_key(|(_, count)| *count);
    let service = services().max_by_key(|(_, stored)| stored.total);
    // One namespace that exists is all that this layout needs.
    let needs_more = *layout == Layout::PerNamespace || namespace.is_none();
    let uses = [
        needs_more.then(|| (
            namespaces,
            quotas.namespaces as usize,
            "namespaces".to_owned(),
            "Run `cloudmap-mcs prune --empty`, export with --cloud-map-format=packed, or have AWS raise \"Namespaces per Region\" and set --namespace-quota to match",
        )),
        namespace.map(|(name, count)| (
            count,
            quotas.instances as usize,
            format!("instances in the namespace {name}"),
            "Prune retired clusters, export with --cloud-map-format=packed, or have AWS raise \"Instances per namespace\" and set --instance-quota to match",
        )),
        service.map(|(key, stored)| (
            stored.total,
            MAX_INSTANCES,
            format!("instances in the service {key}"),
            "AWS does not raise the limit of a service: use --cloud-map-format=packed, export fewer ports or endpoints, or split it",
        )),
    ];
    let uses = || uses.iter().flatten();
    let describe =
        |(used, limit, what, _): &(usize, usize, String, &str)| format!("{used} of {limit} {what}");
    let nearly_full: Vec<_> = uses()
        .filter(|(used, limit, ..)| *used as f64 > *limit as f64 * NEARLY_FULL)
        .collect();
    if nearly_full.is_empty() {
        return Finding::ok(joined(uses().map(describe)));
    }
    let remedies: Vec<_> = nearly_full.iter().map(|(.., remedy)| *remedy).collect();
    Finding::fail(
        joined(nearly_full.iter().map(|one| describe(one))),
        remedies.join(". "),
    )
    .only_warn_if(nearly_full.iter().all(|(used, limit, ..)| used < limit))
}

/// `own` is absent if the cluster's identity is unknown. `leading` is how long our controller has led.
pub(crate) fn feed(
    feed: &Feed,
    own: Option<&Source>,
    settings: &ControllerSettings,
    leading: Option<Duration>,
) -> Finding {
    let beacons = counted(feed.beacons.len(), "beacon");
    let absence = if feed.namespace_missing {
        "its Cloud Map namespace does not exist"
    } else {
        "this cluster has no beacon in it"
    };
    let Some(own) = own.filter(|_| settings.mode.exports()) else {
        return if feed.namespace_missing {
            Finding::warn(
                format!("{absence}, so controllers poll"),
                "Start cloudmap-mcs in a cluster that exports, which creates it",
            )
        } else {
            Finding::ok(format!("it can be read, and has {beacons}"))
        };
    };
    let causes =
        "The usual causes are IAM, a duplicate cluster id, and a quota with no room for the feed";
    match feed.beacons.get(own) {
        Some(peer) if peer.liveness == Liveness::Live && peer.beacon.drained => Finding::warn(
            "this cluster's beacon is live, and says that it is drained",
            "If that is no longer meant: kubectl annotate namespace kube-system cloudmap-mcs.internal/drain-, and see that the chart's value drained is false",
        ),
        Some(peer) if peer.liveness == Liveness::Live => {
            Finding::ok("this cluster's beacon is live")
        }
        Some(peer) if peer.liveness == Liveness::Unproven => {
            Finding::skip("this cluster's beacon was not watched for long enough. Raise --timeout")
        }
        Some(peer) => Finding::fail(
            format!(
                "this cluster's beacon is silent{}, so others move traffic away",
                peer.age
                    .map(|age| format!(" (last written {} ago)", roughly(age)))
                    .unwrap_or_default()
            ),
            format!("Check that the controller runs, and read its log. {causes}"),
        ),
        None if leading.is_some_and(|leading| leading > STARTUP_TIME) => Finding::fail(
            format!("{absence}, so others poll"),
            format!("Read the controller's log. {causes}"),
        ),
        None => Finding::warn(
            absence,
            format!("Give a new controller a minute, then read its log. {causes}"),
        ),
    }
}

pub(crate) fn peers(clusters: &[ClusterSummary], feed: &Feed, own: Option<&ClusterId>) -> Finding {
    let others: Vec<_> = clusters
        .iter()
        .filter(|cluster| Some(&cluster.id) != own)
        .collect();
    let silent: Vec<_> = others
        .iter()
        .filter(|cluster| cluster.state == State::Silent)
        .collect();
    if let Some(first) = silent.first() {
        let went_back = others
            .iter()
            .any(|other| other.id == first.id && other.is_aws_controller());
        return Finding::warn(
            format!(
                "silent: {}",
                some_of(silent.iter().map(|cluster| &cluster.id))
            ),
            format!(
                "Look at the controller there. If it is gone for good: cloudmap-mcs prune --cluster {}{}",
                first.id,
                if went_back { " --for-rollback" } else { "" }
            ),
        );
    }
    let ids: BTreeSet<_> = others.iter().map(|cluster| &cluster.id).collect();
    let polling = polling(true, Some(feed), clusters);
    match polling.reason {
        _ if ids.is_empty() => Finding::ok(
            "none exports here. Any that should must have the same clusterset, account, region and layout",
        ),
        Some(_) => Finding::ok(format!(
            "{}. Polling is on, because {}",
            some_of(ids),
            polling.message
        )),
        None => Finding::ok(some_of(ids)),
    }
}

/// `aws_controller_ran` is what this cluster shows, if that could be read.
pub(crate) fn duplicate_ids(
    clusters: &[ClusterSummary],
    own: Option<&Source>,
    aws_controller_ran: Option<bool>,
) -> Finding {
    let mut uids: BTreeMap<&ClusterId, BTreeSet<&str>> = BTreeMap::new();
    for cluster in clusters {
        uids.entry(&cluster.id)
            .or_default()
            .extend(cluster.uid.as_deref());
    }
    let remedy = |id| {
        format!(
            "Give one of the two another id or, if one replaces the other, run: cloudmap-mcs prune --cluster {id}"
        )
    };
    if let Some(Source {
        cluster: id,
        writer: Writer::Uid(uid),
    }) = own
    {
        if let Some(other) = uids
            .get(id)
            .into_iter()
            .flatten()
            .find(|other| **other != &**uid)
        {
            return Finding::fail(
                format!(
                    "\"{id}\" is also the id of the cluster whose kube-system has the UID {other}"
                ),
                remedy(id),
            );
        }
        if aws_controller_ran == Some(false)
            && clusters
                .iter()
                .any(|cluster| cluster.id == *id && cluster.is_aws_controller())
        {
            return Finding::fail(
                format!(
                    "the AWS controller exports as \"{id}\", and nothing shows that it ran in this cluster"
                ),
                remedy(id) + " --force",
            );
        }
    }
    let shared: Vec<_> = uids
        .iter()
        .filter(|(_, uids)| uids.len() > 1)
        .map(|(id, _)| *id)
        .collect();
    match shared.first() {
        Some(id) => Finding::fail(
            format!("several clusters export as {}", some_of(&shared)),
            remedy(id),
        ),
        None => Finding::ok("no id is used twice"),
    }
}

/// Pod ranges are not known, and may rightly be shared, so only equal addresses count as an overlap.
pub(crate) fn addresses(
    services: &Services,
    own: Option<(&ClusterId, &BTreeSet<IpAddr>)>,
) -> Finding {
    let mut users: BTreeMap<IpAddr, (BTreeSet<&ClusterId>, bool)> = BTreeMap::new();
    // Pages name no node, so any address in them may be a pod's.
    let mut paged = BTreeSet::new();
    for Share {
        source,
        targets,
        instances,
        ..
    } in services.values().flat_map(|service| &service.shares)
    {
        for endpoint in targets
            .iter()
            .map(|target| &target.endpoint)
            .filter(|endpoint| endpoint.ready)
        {
            let (clusters, is_pod) = users.entry(endpoint.address).or_default();
            clusters.insert(&source.cluster);
            *is_pod |= endpoint.node.is_some();
            paged.extend((*instances == 0).then_some(endpoint.address));
        }
    }
    let exported = users.len();
    if let Some((cluster, pods)) = own {
        for (_, (clusters, _)) in users.iter_mut().filter(|(address, (_, is_pod))| {
            (*is_pod || paged.contains(*address)) && pods.contains(address)
        }) {
            clusters.insert(cluster);
        }
    }
    users.retain(|_, (clusters, _)| clusters.len() > 1);
    if users.is_empty() {
        return Finding::ok(format!(
            "no address is in use in two clusters, of {exported} exported"
        ));
    }
    let shared = some_of(
        users
            .iter()
            .map(|(address, (clusters, _))| format!("{address} ({})", joined(clusters))),
    );
    if users.values().any(|(_, is_pod)| *is_pod) {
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
    use crate::diagnose::fixtures;
    use crate::diagnose::fixtures::{record, services, settings, source, web, with};
    use crate::diagnose::summary::clusters;

    #[test]
    fn a_quota_warns_when_nearly_full_and_fails_when_full() {
        let judge = |namespaces, total, layout: &Layout| {
            let mut all = services(&[]);
            all.get_mut(&web()).unwrap().total = total;
            quotas(
                namespaces,
                &all,
                [],
                layout,
                &Quotas {
                    namespaces: 50,
                    instances: 2000,
                },
            )
            .result
        };
        let each = &Layout::PerNamespace;
        assert_eq!(
            [judge(40, 800, each), judge(41, 0, each), judge(50, 0, each)],
            [Outcome::Ok, Warn, Fail]
        );
        assert_eq!([judge(1, 801, each), judge(1, 1000, each)], [Warn, Fail]);
        assert_eq!(judge(50, 1, &Layout::Single("mesh".into())), Outcome::Ok);
    }

    #[test]
    fn a_missing_beacon_fails_only_once_the_controller_has_had_time() {
        let judge = |beacons: &[(&str, &str, Liveness)], leading: u64| {
            feed(
                &fixtures::feed(beacons),
                Some(&source("a", "u")),
                &settings(),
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
            let all = clusters(&services(&[record("a", uid, "10.0.0.1")]), None);
            duplicate_ids(&all, Some(&source("a", "u")), Some(ran)).result
        };
        assert_eq!([judge("u", false), judge("", true)], [Outcome::Ok; 2]);
        assert_eq!([judge("other", true), judge("", false)], [Fail; 2]);
    }

    #[test]
    fn only_pods_of_different_clusters_overlap() {
        let (a, b) = (record("a", "u", "10.0.0.1"), record("b", "v", "10.0.0.1"));
        let judge = |raw: &[_]| addresses(&services(raw), None).result;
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
            addresses(&services(&[b]), Some((&"a".parse().unwrap(), &unexported))).result,
            Fail
        );
    }
}
