//! Sums up clusters and services from what was read.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::Serialize;

use super::feed::Feed;
use super::output::some_of;
use super::survey::StoredService;
use super::traffic::{TrafficShare, typical_shares};
use crate::api::ServiceType;
use crate::model::import::merge::{Export, merge};
use crate::model::policy::{Clusters, Weight};
use crate::model::{ClusterId, Liveness, PeerStatus, Port, ServiceKey, Share, Source, Writer};

const AWS_CONTROLLER: &str = "AWS controller";

pub(crate) type Services = BTreeMap<ServiceKey, StoredService>;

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
    /// Absent unless it exports in the packed format.
    pub pages: Option<usize>,
}

impl ClusterSummary {
    pub(crate) fn is_aws_controller(&self) -> bool {
        self.controller == AWS_CONTROLLER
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
    pub conflicts: Vec<ConflictSummary>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Exporter {
    pub cluster: ClusterId,
    pub ready: BTreeSet<IpAddr>,
    pub not_ready: BTreeSet<IpAddr>,
    pub silent: bool,
    pub drained: bool,
    /// The only others that import it, if it names any.
    pub import_clusters: Option<Clusters>,
    /// For an importer that has no settings of its own, unless this cluster's slices were read.
    #[serde(flatten)]
    pub traffic: TrafficShare,
}

#[derive(Debug, Serialize)]
pub(crate) struct ConflictSummary {
    pub reason: &'static str,
    pub field: &'static str,
    pub oldest: ClusterId,
    pub differing: ClusterId,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Polling {
    pub on: bool,
    /// As the label of the metric `cloudmap_mcs_polling`.
    pub reason: Option<&'static str>,
    pub message: String,
}

pub(crate) fn describe_port(port: &Port) -> String {
    let separator = if port.name.is_empty() { "" } else { ":" };
    format!(
        "{}{separator}{}/{}",
        port.name,
        port.port,
        port.protocol.as_str()
    )
}

fn ready_addresses(share: &Share) -> BTreeSet<IpAddr> {
    let endpoints = share.targets.iter().map(|target| &target.endpoint);
    endpoints
        .filter(|endpoint| endpoint.ready)
        .map(|endpoint| endpoint.address)
        .collect()
}

/// Every writer of a beacon or an instance. Without the feed, their states are unknown.
pub(crate) fn clusters(services: &Services, feed: Option<&Feed>) -> Vec<ClusterSummary> {
    let beacons = feed.iter().flat_map(|feed| feed.beacons.keys());
    let mut by_source: BTreeMap<_, Vec<&Share>> =
        beacons.map(|source| (source, Vec::new())).collect();
    for share in services.values().flat_map(|service| &service.shares) {
        by_source.entry(&share.source).or_default().push(share);
    }
    let summarize = |(source, shares): (&Source, Vec<&Share>)| {
        let peer = feed.and_then(|feed| feed.beacons.get(source));
        let mut specs = shares.iter().filter_map(|share| share.spec());
        let (controller, uid) = match &source.writer {
            Writer::Uid(uid) => ("cloudmap-mcs", Some(uid.to_string())),
            Writer::AwsController => (AWS_CONTROLLER, None),
            Writer::Unknown => ("unknown", None),
        };
        let pages = peer.and_then(|peer| Some(peer.beacon.pages.as_ref()?.pages));
        let records: usize = shares.iter().map(|share| share.instances).sum();
        ClusterSummary {
            id: source.cluster.clone(),
            uid,
            controller,
            state: match peer.map(|peer| peer.liveness) {
                Some(Liveness::Live) => State::Live,
                Some(Liveness::Stale) => State::Silent,
                None if feed.is_some() => State::NoBeacon,
                Some(Liveness::Unproven) | None => State::Unknown,
            },
            drained: peer.map_or_else(
                || specs.any(|spec| spec.cluster_drained),
                |peer| peer.beacon.drained,
            ),
            weight: peer.and_then(|peer| peer.beacon.weight).unwrap_or_else(|| {
                let specs = shares.iter().filter_map(|share| share.spec());
                specs
                    .map(|spec| spec.traffic.cluster_weight)
                    .min()
                    .unwrap_or_default()
            }),
            blind: peer.is_some_and(|peer| peer.beacon.blind),
            heartbeat_age_seconds: peer.and_then(|peer| Some(peer.age?.as_secs())),
            services: shares.len(),
            ready_endpoints: shares
                .iter()
                .map(|share| ready_addresses(share).len())
                .sum(),
            instances: records.saturating_add(pages.unwrap_or(0)),
            pages,
        }
    };
    by_source.into_iter().map(summarize).collect()
}

/// Each cluster's export, as an importer would read it.
pub(crate) fn exports(shares: &[Share], feed: Option<&Feed>) -> Vec<Export> {
    let mut shares = shares.to_vec();
    for share in &mut shares {
        share.status = feed
            .and_then(|feed| feed.beacons.get(&share.source))
            .map(|peer| PeerStatus {
                liveness: peer.liveness,
                drained: peer.beacon.drained,
                weight: peer.beacon.weight,
            });
    }
    Export::remote(&shares, |_| false)
}

pub(crate) fn addresses(export: &Export, ready: bool) -> BTreeSet<IpAddr> {
    let endpoints = export.members.iter().map(|member| &member.target.endpoint);
    endpoints
        .filter(|endpoint| endpoint.ready == ready)
        .map(|endpoint| endpoint.address)
        .collect()
}

/// `None` if no cluster of this clusterset exports it.
pub(crate) fn service(
    key: &ServiceKey,
    stored: &StoredService,
    feed: Option<&Feed>,
    failover_min_share: f64,
) -> Option<ServiceSummary> {
    let exports = exports(&stored.shares, feed);
    let merged = merge(&exports)?;
    let mut shares = typical_shares(&exports, failover_min_share);
    let exporter = |export: &Export| {
        let ready = addresses(export, true);
        let mut beacons = feed
            .iter()
            .flat_map(|feed| feed.beacons.values())
            .map(|peer| &peer.beacon);
        Exporter {
            cluster: export.cluster.clone(),
            not_ready: &addresses(export, false) - &ready,
            ready,
            traffic: shares.remove(&export.cluster).unwrap_or_default(),
            import_clusters: export.spec.traffic.import_clusters.clone(),
            silent: export.stale,
            drained: export.spec.drained
                || beacons
                    .find(|beacon| beacon.cluster == export.cluster)
                    .map_or(export.spec.cluster_drained, |beacon| beacon.drained),
        }
    };
    let exporters: Vec<_> = exports.iter().map(exporter).collect();
    let conflicts = merged
        .conflicts
        .into_iter()
        .map(|conflict| ConflictSummary {
            reason: conflict.reason,
            field: conflict.field,
            oldest: conflict.winner,
            differing: conflict.loser,
        });
    Some(ServiceSummary {
        name: key.clone(),
        service_type: merged.shape.service_type,
        ports: merged.shape.ports.iter().map(describe_port).collect(),
        ready_endpoints: exporters.iter().map(|exporter| exporter.ready.len()).sum(),
        instances: stored.total,
        exporters,
        conflicts: conflicts.collect(),
    })
}

/// Whether controllers poll, by the rule that they follow themselves.
pub(crate) fn polling(
    change_feed: bool,
    feed: Option<&Feed>,
    clusters: &[ClusterSummary],
) -> Polling {
    let on = |reason, message: String| Polling {
        on: true,
        reason: Some(reason),
        message,
    };
    let without_beacon = clusters
        .iter()
        .filter(|cluster| cluster.state == State::NoBeacon);
    let without_beacon: Vec<_> = without_beacon
        .map(|cluster| format!("{} ({})", cluster.id, cluster.controller))
        .collect();
    match feed {
        _ if !change_feed => on(
            "feed_off",
            "this cluster runs with --change-feed=off".into(),
        ),
        None => on("feed_unavailable", "the change feed cannot be read".into()),
        Some(feed) if feed.namespace_missing => on(
            "feed_unavailable",
            "the change feed's Cloud Map namespace does not exist".into(),
        ),
        Some(_) if !without_beacon.is_empty() => on(
            "peer_without_beacon",
            format!(
                "there is no beacon for the instances of {}",
                some_of(without_beacon)
            ),
        ),
        Some(_) => Polling {
            on: false,
            reason: None,
            message: "the change feed is in use".into(),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::fixtures::*;

    #[test]
    fn an_endpoint_counts_once_whatever_its_ports() {
        let second_port = with(
            record("a", "u", "10.0.0.1"),
            &[("SERVICE_PORT_NAME", "admin")],
        );
        let all = services(&[
            record("a", "u", "10.0.0.1"),
            second_port,
            not_ready(record("a", "u", "10.0.0.2")),
        ]);
        let feed = feed(&[("a", "u", Liveness::Stale), ("idle", "v", Liveness::Live)]);
        let rows = clusters(&all, Some(&feed));
        let rows: Vec<_> = rows
            .iter()
            .map(|row| {
                (
                    row.id.as_str(),
                    row.state,
                    row.ready_endpoints,
                    row.instances,
                )
            })
            .collect();
        assert_eq!(
            rows,
            [("a", State::Silent, 1, 3), ("idle", State::Live, 0, 0)]
        );

        let summary = service(&web(), &all[&web()], Some(&feed), 0.1).unwrap();
        assert_eq!(
            (
                summary.ready_endpoints,
                summary.exporters[0].not_ready.len()
            ),
            (1, 1)
        );
        assert!(summary.exporters[0].silent);
    }

    #[test]
    fn polling_has_the_first_reason_that_applies() {
        // The cluster went back to the AWS controller, and left its beacon behind.
        let (all, feed) = (
            services(&[record("a", "", "10.0.0.1")]),
            feed(&[("a", "u", Liveness::Stale)]),
        );
        let rows = clusters(&all, Some(&feed));
        assert_eq!(polling(false, Some(&feed), &rows).reason, Some("feed_off"));
        assert_eq!(polling(true, None, &rows).reason, Some("feed_unavailable"));
        assert!(
            polling(true, Some(&feed), &rows)
                .message
                .ends_with("of a (AWS controller)")
        );
        assert!(!polling(true, Some(&feed), &rows[..1]).on);
        assert_eq!(clusters(&all, None)[0].state, State::Unknown);
    }
}
