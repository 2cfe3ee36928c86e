//! Each exporter's share of one importer's traffic, with the reasons that steering gives.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use super::output::joined;
use crate::model::health::Heartbeat;
use crate::model::import::merge::{Export, merge};
use crate::model::import::objects::ImportedSlice;
use crate::model::import::routes::Route;
use crate::model::import::steer::{History, Viewpoint, standing, steer};
use crate::model::policy::{Clusters, Weight};
use crate::model::{ClusterId, IpFamily, Port, Socket};

/// Stands for the clusters that neither export a service nor are named by its exports.
pub(crate) const ANY_OTHER: &str = "any-other-cluster";

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TrafficShare {
    /// The lower of the export's and the cluster's.
    pub weight: Weight,
    /// Its endpoints that get traffic.
    pub offered: usize,
    pub share_percent: f64,
    /// It gets traffic against a drain, a weight of 0 or `avoid`.
    pub overridden: bool,
    pub why: Option<String>,
}

/// Of the exporters that one importer may import.
pub(crate) type Shares = BTreeMap<ClusterId, TrafficShare>;

/// An endpoint of a cluster, for the port of that name.
type Choice<'a> = (&'a ClusterId, &'a str, Socket);

fn choices<'a>(
    cluster: &'a ClusterId,
    address: IpAddr,
    ports: &'a [Port],
) -> impl Iterator<Item = Choice<'a>> {
    let named = ports.iter().map(|port| (&*port.name, port.port));
    let named = named.chain(ports.is_empty().then_some(("", 0)));
    named.map(move |(name, number)| (cluster, name, (address, number)))
}

fn choices_of<'a>(route: &'a Route) -> impl Iterator<Item = Choice<'a>> {
    choices(
        &route.export.cluster,
        route.endpoint().address,
        &route.ports,
    )
}

/// By what the importer's `slices` record or, without them, by what it would decide now.
pub(crate) fn shares(
    exports: &[Export],
    viewpoint: &Viewpoint,
    slices: Option<&[ImportedSlice]>,
) -> Shares {
    let mut exports = exports.to_vec();
    exports.retain(|export| export.is_imported_by(viewpoint.cluster));
    for export in &mut exports {
        export.local = export.cluster == *viewpoint.cluster;
        // The controller's verdict and its checks, as its slices record them.
        let own = slices.into_iter().flatten().map(|slice| &slice.content);
        let own = own.filter(|slice| slice.cluster.as_ref() == Some(&export.cluster));
        let is_not_given_up = own.clone().any(|slice| !slice.stale);
        let checked = own.flat_map(|slice| &slice.endpoints);
        let checked = BTreeMap::from_iter(checked.map(|one| (one.endpoint.address, one.pods)));
        for member in &mut export.members {
            if is_not_given_up && member.owner.heartbeat.is_stale() {
                Arc::make_mut(&mut member.owner).heartbeat = Heartbeat::Silent;
            }
            member.pods = checked
                .get(&member.target.endpoint.address)
                .copied()
                .flatten();
        }
    }
    let Some(shape) = merge(&exports).map(|merged| merged.shape) else {
        return Shares::new();
    };
    let (history, now) = (History::default(), Instant::now());
    let (mut routes, _) = steer(&shape, &exports, viewpoint, &history, now);
    let mut offered = BTreeSet::new();
    if let Some(slices) = slices {
        let mut withheld = BTreeMap::new();
        for content in slices.iter().map(|slice| &slice.content) {
            for (cluster, entry) in content.cluster.iter().cycle().zip(&content.endpoints) {
                for choice in choices(cluster, entry.endpoint.address, &content.ports) {
                    offered.extend(entry.endpoint.ready.then_some(choice));
                    withheld.extend(entry.withheld.map(|reason| (choice, reason)));
                }
            }
        }
        routes.retain_mut(|route| {
            let serves = choices_of(route).any(|choice| offered.contains(&choice));
            let reason = choices_of(route).find_map(|choice| withheld.get(&choice).copied());
            route.withheld = reason.filter(|_| !serves);
            route.withheld.is_some() || serves || !route.endpoint().ready
        });
    } else {
        let decided = routes.iter().filter(|route| route.is_offered());
        offered.extend(decided.flat_map(choices_of));
    }

    let share = |export: &Export| {
        let count = |(family, name): (&IpFamily, &str)| {
            let is_alike =
                |(_, port, (at, _)): &&Choice| *port == name && IpFamily::of(*at) == *family;
            let all = || offered.iter().filter(is_alike);
            let own = all().filter(|(id, ..)| **id == export.cluster);
            (own.count(), all().count())
        };
        // A client uses one family and port, so this is of the first where the cluster gets any traffic.
        let names = || shape.ports.iter().map(|port| &*port.name).chain([""]);
        let families = shape.families.iter().chain(&[IpFamily::V4, IpFamily::V6]);
        let pools = families.flat_map(|family| names().map(move |name| (family, name)));
        let counts = pools.map(count).find(|(own, _)| *own > 0);
        let (offered, all) = counts.unwrap_or((0, 1));
        let standing = standing(export, (&shape, &exports, &routes), viewpoint);
        let share = TrafficShare {
            weight: standing.weight,
            offered,
            share_percent: (1000.0 * offered as f64 / all as f64).round() / 10.0,
            overridden: standing.overridden,
            why: (!standing.why.is_empty()).then(|| joined(standing.why)),
        };
        (export.cluster.clone(), share)
    };
    exports.iter().map(share).collect()
}

/// The shares in each importer that the exports tell apart, and first those in any other. None of
/// them has settings of its own, or has lately fallen back.
pub(crate) fn by_importer(
    exports: &[Export],
    failover_min_share: f64,
) -> impl Iterator<Item = (ClusterId, Shares)> {
    let mut named = BTreeSet::new();
    for Export { spec, .. } in exports {
        let allowed = spec.traffic.import_clusters.as_ref();
        named.extend(allowed.into_iter().flat_map(Clusters::ids).cloned());
        if spec.traffic.prefer.is_some() || allowed.is_some() || spec.routing.node_local {
            named.extend(exports.iter().map(|export| export.cluster.clone()));
        }
    }
    let importers = ANY_OTHER.parse().into_iter().chain(named);
    importers.map(move |importer| {
        let viewpoint = Viewpoint {
            cluster: &importer,
            failover_min_share,
            prefer: None,
            avoid: &Clusters::default(),
        };
        let shares = shares(exports, &viewpoint, None);
        (importer, shares)
    })
}

/// Each exporter's share in an importer that overrides its drain or weight, or else in the first
/// that may import it.
pub(crate) fn typical_shares(exports: &[Export], failover_min_share: f64) -> Shares {
    let mut typical = Shares::new();
    for (cluster, share) in by_importer(exports, failover_min_share).flat_map(|(_, all)| all) {
        if (typical.get(&cluster)).is_none_or(|first| share.overridden && !first.overridden) {
            typical.insert(cluster, share);
        }
    }
    typical
}
