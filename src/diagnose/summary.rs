//! Sums up clusters and services from what was read.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::Serialize;

use super::context::{Context, Site};
use super::output::some_of;
use super::read::{Clusterset, Service};
use super::traffic::{TrafficShare, typical_shares};
use crate::api::{Condition, ConditionStatus, ServiceType};
use crate::model::conditions::{
    DERIVED_SERVICE, FAILED, FOREIGN_SERVICE, NOT_EXPORTED, READY, REGISTERED, SERVING,
    UNLISTED_CLUSTER, VALID, find,
};
use crate::model::import::merge::{Conflict, Export, merge};
use crate::model::peers::PollReason;
use crate::model::policy::{Clusters, Weight};
use crate::model::{
    ClusterId, Liveness, Port, ServiceKey, Share, Source, Target, Writer, printable,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum State {
    Live,
    Silent,
    NoBeacon,
    Unknown,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ClusterSummary {
    pub id: ClusterId,
    pub uid: Option<String>,
    pub controller: &'static str,
    pub state: State,
    pub drained: bool,
    pub weight: Weight,
    /// Its controller cannot see its API server.
    pub blind: bool,
    pub heartbeat_age_seconds: Option<u64>,
    pub services: usize,
    pub ready_endpoints: usize,
    /// Pages included.
    pub instances: usize,
    /// Absent unless its beacon names any.
    pub pages: Option<usize>,
    #[serde(skip)]
    pub source: Source,
}

impl ClusterSummary {
    pub(crate) fn is_aws_controller(&self) -> bool {
        self.source.writer == Writer::AwsController
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ServiceSummary {
    pub name: ServiceKey,
    #[serde(rename = "type")]
    pub service_type: ServiceType,
    pub ports: Vec<String>,
    pub ready_endpoints: usize,
    /// Other clustersets' and systems' too: all count against Cloud Map's limit.
    pub instances: usize,
    pub exporters: Vec<Exporter>,
    pub conflicts: Vec<Conflict>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Exporter {
    pub cluster: ClusterId,
    pub ready: BTreeSet<IpAddr>,
    pub not_ready: BTreeSet<IpAddr>,
    pub silent: bool,
    /// The time until it is stale, if it is silent and not stale yet.
    #[serde(skip)]
    pub stale_in: Option<Duration>,
    pub drained: bool,
    /// The only others that import it, if it names any.
    pub import_clusters: Option<Clusters>,
    /// For an importer that has no settings of its own, unless this cluster's slices were read.
    #[serde(flatten)]
    pub traffic: TrafficShare,
}

impl ServiceSummary {
    pub(crate) fn describe_conflicts(&self) -> impl Iterator<Item = String> {
        self.conflicts.iter().map(|one| {
            let (oldest, other, field) = (&one.winner, &one.loser, one.field);
            format!("{oldest} and {other} differ in {field}. The export of {oldest} is the older")
        })
    }
}

pub(crate) fn describe_port(port: &Port) -> String {
    let separator = if port.name.is_empty() { "" } else { ":" };
    let (name, protocol) = (&port.name, port.protocol.as_str());
    format!("{name}{separator}{}/{protocol}", port.port)
}

/// The addresses that are `ready`, or those that are not.
pub(crate) fn addresses<'a>(
    targets: impl IntoIterator<Item = &'a Target>,
    ready: bool,
) -> BTreeSet<IpAddr> {
    let endpoints = targets.into_iter().map(|target| &target.endpoint);
    let wanted = endpoints.filter(|endpoint| endpoint.ready == ready);
    wanted.map(|endpoint| endpoint.address).collect()
}

/// What an export notes of itself, which stops nothing.
pub(crate) fn note(conditions: &[Condition]) -> Option<&Condition> {
    find(conditions, VALID)
        .filter(|one| one.status == ConditionStatus::True && &*one.reason != VALID)
}

/// The conditions of an export or an import that show a problem. `Serving` comes last, since any
/// other may be its cause.
pub(crate) fn troubles(conditions: &[Condition]) -> impl Iterator<Item = &Condition> {
    let (serving, others): (Vec<_>, Vec<_>) =
        conditions.iter().partition(|one| &*one.kind == SERVING);
    others
        .into_iter()
        .chain(serving)
        .filter(|one| match &*one.kind {
            VALID => one.status == ConditionStatus::False,
            READY => one.status != ConditionStatus::True,
            // Where nothing is exported, or the import is frozen, another condition says so.
            SERVING => one.status == ConditionStatus::False && &*one.reason != NOT_EXPORTED,
            DERIVED_SERVICE => false,
            // An invalid export has no mirror either, and a packed one needs none.
            REGISTERED => [FAILED, FOREIGN_SERVICE].contains(&&*one.reason),
            _ => one.status == ConditionStatus::True && &*one.reason != UNLISTED_CLUSTER,
        })
}

/// Every writer of a beacon or an instance.
pub(crate) fn clusters(set: &Clusterset) -> Vec<ClusterSummary> {
    let mut by_source = BTreeMap::from_iter(set.peers.iter().map(|(source, _)| (source, vec![])));
    for share in set.shares() {
        by_source.entry(&share.source).or_default().push(share);
    }
    let summarize = |(source, shares): (&Source, Vec<&Share>)| {
        let peer = set.peers.get(source);
        let (beacon, status) = peer.map(|peer| (&peer.beacon, peer.status())).unzip();
        let specs = || shares.iter().filter_map(|share| share.spec());
        let (controller, uid) = match &source.writer {
            Writer::Uid(uid) => ("cloudmap-mcs", Some(uid.to_string())),
            Writer::AwsController => ("AWS controller", None),
            Writer::Unknown => ("unknown", None),
        };
        let pages = beacon.and_then(|beacon| Some(beacon.pages.as_ref()?.pages));
        let mirrored = set.services.values().map(|one| one.instances_of(source));
        let ready = shares.iter().map(|one| addresses(&one.targets, true).len());
        let weight = beacon.and_then(|beacon| beacon.weight);
        let weight = weight.or_else(|| specs().map(|spec| spec.traffic.cluster_weight).min());
        ClusterSummary {
            id: source.cluster.clone(),
            uid,
            controller,
            state: match status.map(|status| status.liveness) {
                Some(Liveness::Live) => State::Live,
                Some(Liveness::Stale) => State::Silent,
                None if set.is_feed_read() => State::NoBeacon,
                Some(Liveness::Unproven) | None => State::Unknown,
            },
            drained: beacon.map_or(specs().any(|spec| spec.cluster_drained), |one| one.drained),
            weight: weight.unwrap_or_default(),
            blind: beacon.is_some_and(|beacon| beacon.blind),
            heartbeat_age_seconds: set.ages.get(source).map(|age| age.as_secs()),
            services: shares.len(),
            ready_endpoints: ready.sum(),
            instances: mirrored.fold(pages.unwrap_or(0), usize::saturating_add),
            pages,
            source: source.clone(),
        }
    };
    by_source.into_iter().map(summarize).collect()
}

/// Says so if this clusterset has no other cluster, and another clusterset is in the same place.
pub(crate) fn alone(set: &Clusterset, site: &Site, clusters: &[ClusterSummary]) -> Option<String> {
    let own = site.clusterset.as_ref()?;
    let others = set.listed.iter();
    let others = some_of(
        others
            .filter_map(|one| site.layout.other_feed_at(own, one))
            .map(printable),
    );
    let is_alone = (clusters.iter()).all(|one| Some(&one.id) == site.cluster.as_ref());
    (is_alone && !others.is_empty()).then(|| {
        format!("this cluster is alone in the clusterset \"{own}\", and the same account, region and layout also hold: {others}")
    })
}

/// Says so if `cluster` is not among the `known`.
pub(crate) fn no_such_cluster(cluster: &ClusterId, known: &[ClusterSummary]) -> Option<String> {
    let known = BTreeSet::from_iter(known.iter().map(|one| &one.id));
    let others = (!known.is_empty()).then(|| some_of(&known));
    let others = others.as_deref().unwrap_or("none at all");
    (!known.contains(cluster)).then(|| {
        format!("the clusterset has no cluster \"{cluster}\" in this account, region and layout. It has {others}")
    })
}

/// Whether the cluster's id is in use by the AWS controller alone, which follows no traffic policy.
pub(crate) fn runs_aws_controller(cluster: &ClusterSummary, all: &[ClusterSummary]) -> bool {
    cluster.is_aws_controller() && !has_controller(&cluster.id, all)
}

/// Whether a beacon under this id may be live.
pub(crate) fn has_controller(id: &ClusterId, all: &[ClusterSummary]) -> bool {
    (all.iter()).any(|one| one.id == *id && matches!(one.state, State::Live | State::Unknown))
}

/// Each cluster's export, as an importer reads it.
pub(crate) fn exports(service: &Service) -> Vec<Export> {
    Export::remote(&service.view.shares)
}

/// `None` if no cluster of this clusterset exports it.
pub(crate) fn service(key: &ServiceKey, read: &Service, min_share: f64) -> Option<ServiceSummary> {
    let exports = exports(read);
    let merged = merge(&exports)?;
    let mut shares = typical_shares(&exports, min_share);
    let exporter = |export: &Export| {
        let targets = || export.members.iter().map(|member| &member.target);
        let ready = addresses(targets(), true);
        let mut own = (read.view.shares.iter()).filter(|one| one.source.cluster == export.cluster);
        let status = own.find_map(|share| share.status);
        Exporter {
            cluster: export.cluster.clone(),
            not_ready: &addresses(targets(), false) - &ready,
            ready,
            traffic: shares.remove(&export.cluster).unwrap_or_default(),
            import_clusters: export.spec.traffic.import_clusters.clone(),
            silent: export.stale || read.stale_in.contains_key(&export.cluster),
            stale_in: read.stale_in.get(&export.cluster).copied(),
            drained: export.spec.drained
                || status.map_or(export.spec.cluster_drained, |status| status.drained),
        }
    };
    let exporters: Vec<_> = exports.iter().map(exporter).collect();
    Some(ServiceSummary {
        name: key.clone(),
        service_type: merged.shape.service_type,
        ports: merged.shape.ports.iter().map(describe_port).collect(),
        ready_endpoints: exporters.iter().map(|exporter| exporter.ready.len()).sum(),
        instances: read.instances.counts.total,
        exporters,
        conflicts: merged.conflicts,
    })
}

/// Why this cluster's controller polls, if it does. Without a cluster, one that has every namespace.
pub(crate) fn polling(set: &Clusterset, context: &Context) -> Option<(PollReason, String)> {
    let own = context.own();
    let is_of_interest = |(key, service): &(&ServiceKey, &Service)| {
        let in_scope = context.in_scope(key.namespace()) == Some(true);
        let is_imported = in_scope && context.settings.mode.imports();
        (own.as_ref()).is_none_or(|own| is_imported || service.view.share_of(own).is_some())
    };
    let services = set.services.iter().filter(is_of_interest);
    let sources = services.flat_map(|(_, service)| service.instances.by_source.keys());
    let unavailable = |cause: &str| Some((PollReason::FeedUnavailable, cause.into()));
    if !context.settings.change_feed {
        Some(PollReason::FeedOff.explained(""))
    } else if !set.is_feed_read() {
        unavailable("The change feed cannot be read")
    } else if set.feed.namespace_missing {
        unavailable("The change feed's Cloud Map namespace does not exist")
    } else {
        set.peers.polling(sources)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::fixtures::*;

    #[test]
    fn an_endpoint_counts_once_whatever_its_ports() {
        let mut second_port = record("a", "u", "10.0.0.1");
        second_port.id += "-admin";
        let records = [
            record("a", "u", "10.0.0.1"),
            with(second_port, &[("SERVICE_PORT_NAME", "admin")]),
            not_ready(record("a", "u", "10.0.0.2")),
        ];
        let beacons = [("a", "u", Liveness::Stale), ("idle", "v", Liveness::Live)];
        let set = read(&beacons, &records);
        let rows = clusters(&set);
        let rows = rows.iter();
        let rows = rows.map(|row| {
            (
                row.id.as_str(),
                row.state,
                row.ready_endpoints,
                row.instances,
            )
        });
        assert_eq!(
            Vec::from_iter(rows),
            [("a", State::Silent, 1, 3), ("idle", State::Live, 0, 0)]
        );

        let summary = service(&web(), &set.services[&web()], 0.1).unwrap();
        assert_eq!(summary.ready_endpoints, 1);
        assert_eq!(summary.exporters[0].not_ready.len(), 1);
        assert!(summary.exporters[0].silent);
    }

    #[test]
    fn the_mirror_is_a_trouble_only_where_it_has_failed_or_is_foreign() {
        for (status, reason, is_trouble) in [
            ("True", "Registered", false),
            ("False", "Pending", false),
            ("False", "NotMirrored", false),
            ("False", "Failed", true),
            ("False", "ForeignService", true),
        ] {
            let condition = serde_json::json!([{
                "type": "Registered", "status": status, "reason": reason, "message": "",
                "lastTransitionTime": "2030-01-01T00:00:00Z",
            }]);
            let conditions: Vec<Condition> = serde_json::from_value(condition).unwrap();
            assert_eq!(troubles(&conditions).count() == 1, is_trouble, "{reason}");
        }
    }
}
