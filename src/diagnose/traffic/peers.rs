//! The clusters that may not do what a traffic policy says.

use std::collections::{BTreeMap, BTreeSet};

use crate::diagnose::feed::Feed;
use crate::diagnose::summary::Services;
use crate::model::{ClusterId, Liveness, Share, Writer};

/// From the least that is ignored to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ignores {
    /// Nothing shows its release.
    NoBeacon,
    /// It knows drains, and no other policy.
    OldRelease,
    /// Its controller cannot update its imports.
    OutOfTouch,
    AwsController,
}

impl Ignores {
    /// Completes a sentence that starts with the cluster.
    pub(crate) fn predicate(self) -> &'static str {
        match self {
            Self::NoBeacon => "has no beacon, and may run release 0.1.0",
            Self::OldRelease => "runs release 0.1.0",
            Self::OutOfTouch => "is silent or cannot see its API server",
            Self::AwsController => "runs the AWS controller",
        }
    }

    pub(crate) fn follows_drains(self) -> bool {
        self <= Self::OldRelease
    }
}

/// Clusters that only import leave no trace in Cloud Map, so they are never among these.
pub(crate) fn ignoring_peers(
    services: &Services,
    feed: Option<&Feed>,
) -> BTreeMap<ClusterId, Ignores> {
    let beacons = || feed.iter().flat_map(|feed| feed.beacons.values());
    let shares = || services.values().flat_map(|service| &service.shares);
    let live = beacons().filter(|peer| peer.liveness != Liveness::Stale);
    let live: BTreeSet<_> = live.map(|peer| &peer.beacon.cluster).collect();
    let has_policy = |share: &&Share| share.spec().is_some_and(|spec| !spec.traffic.is_default());
    let with_policy: BTreeSet<_> = shares()
        .filter(has_policy)
        .map(|share| &share.source)
        .collect();

    let of_beacons = beacons().filter_map(|peer| {
        let (beacon, is_stale) = (&peer.beacon, peer.liveness == Liveness::Stale);
        let is_rebuilt = is_stale && live.contains(&beacon.cluster);
        let out_of_touch = (is_stale || beacon.blind).then_some(Ignores::OutOfTouch);
        let ignores = out_of_touch.or((!beacon.reads_pages).then_some(Ignores::OldRelease));
        Some((&beacon.cluster, ignores.filter(|_| !is_rebuilt)?))
    });
    let of_shares = shares().map(|share| &share.source).filter_map(|source| {
        let has_beacon = feed.is_some_and(|feed| feed.beacons.contains_key(source));
        let ignores = match source.writer {
            _ if has_beacon || live.contains(&source.cluster) || with_policy.contains(source) => {
                return None;
            }
            Writer::AwsController => Ignores::AwsController,
            Writer::Uid(_) | Writer::Unknown => Ignores::NoBeacon,
        };
        Some((&source.cluster, ignores))
    });
    let mut peers = BTreeMap::new();
    for (cluster, ignores) in of_beacons.chain(of_shares) {
        let most = peers.entry(cluster.clone()).or_insert(ignores);
        *most = ignores.max(*most);
    }
    peers
}
