//! Why instances are read on a timer, and who else reads this cluster's.

use crate::model::format::pages::InScope;
use crate::model::{ClusterId, ServiceKey, Source};

/// Whether the cluster `own` knows that `source`, which has instances of `services`, reads its mirror.
/// It does not look into the namespaces that it lacks.
pub(crate) fn reads_the_mirror<'a>(
    (source, has_beacon): (&Source, bool),
    services: impl IntoIterator<Item = &'a ServiceKey>,
    own: &ClusterId,
    in_scope: InScope,
) -> bool {
    let mut services = services.into_iter();
    !has_beacon && source.cluster != *own && services.any(|key| in_scope(key.namespace()))
}

/// Where several hold, the first is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PollReason {
    FeedOff,
    FeedUnavailable,
    PeerWithoutBeacon,
    PeerStale,
    PeerWithoutPages,
}

impl PollReason {
    pub(crate) const ALL: [Self; 5] = [
        Self::FeedOff,
        Self::FeedUnavailable,
        Self::PeerWithoutBeacon,
        Self::PeerStale,
        Self::PeerWithoutPages,
    ];

    /// As a metric's label.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::FeedOff => "feed_off",
            Self::FeedUnavailable => "feed_unavailable",
            Self::PeerWithoutBeacon => "peer_without_beacon",
            Self::PeerStale => "peer_stale",
            Self::PeerWithoutPages => "peer_without_pages",
        }
    }

    /// `peers` are the ids of those that it holds for.
    pub(crate) fn explained(self, peers: &str) -> (Self, String) {
        let words = match self {
            Self::FeedOff => "--change-feed is off".into(),
            Self::FeedUnavailable => format!("The pages of {peers} cannot be read"),
            Self::PeerWithoutBeacon => format!("No beacon speaks for instances of {peers}"),
            Self::PeerStale => format!("The beacon of {peers} has stopped"),
            Self::PeerWithoutPages => format!("The beacon of {peers} names no complete pages"),
        };
        (self, words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::identity;

    #[test]
    fn a_peer_reads_the_mirror_if_it_has_no_beacon_and_instances_in_one_of_our_namespaces() {
        let (own, peer) = (identity("a"), identity("b"));
        for (source, has_beacon, services, reads) in [
            (
                peer.predecessor(),
                false,
                &["bank/db", "shop/web"][..],
                true,
            ),
            (peer.source(), false, &["shop/web"], true),
            (peer.source(), true, &["shop/web"], false),
            (peer.predecessor(), false, &["bank/db"], false),
            (peer.predecessor(), false, &[], false),
            (own.predecessor(), false, &["shop/web"], false),
        ] {
            let keys = Vec::from_iter(services.iter().map(|key| key.parse().unwrap()));
            let in_scope = |name: &str| name == "shop";
            let found = reads_the_mirror((&source, has_beacon), &keys, &own.cluster, &in_scope);
            assert_eq!(found, reads, "{source:?} {has_beacon} {services:?}");
        }
    }
}
