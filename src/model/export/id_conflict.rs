//! Who may export under a cluster id that two clusters use.

use std::sync::Arc;

use crate::model::peers::Peers;
use crate::model::view::View;
use crate::model::{ClusterId, Liveness, Source, Writer};

/// Whether this cluster may use its id, by the beacons in the change feed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    /// The feed has not been read.
    Unknown,
    Ours,
    /// Others had it first, but all are stale and `--replace-silent-cluster` is set.
    Replacing,
    /// The cluster with this UID had it first.
    Lost(Arc<str>),
}

/// Whether this cluster may export in place of one with an older claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replace {
    Never,
    OnceStale,
    /// It has begun to, perhaps under an earlier leader, and goes on until the other is seen live.
    UntilLive,
}

impl Claim {
    /// `own` is absent if this cluster does not export. It has used its id since `claimed`.
    pub fn judge(
        peers: &Peers,
        own: Option<&Source>,
        claimed: Option<u64>,
        replace: Replace,
    ) -> Self {
        let older = own
            .map(|own| peers.older_claims(own, claimed))
            .unwrap_or_default();
        let blocking = older
            .iter()
            .find(|peer| match (replace, peer.status().liveness) {
                (Replace::Never, _) | (_, Liveness::Live) => true,
                (_, Liveness::Unproven) => replace == Replace::OnceStale,
                (_, Liveness::Stale) => false,
            });
        match blocking {
            Some(peer) => Self::Lost(peer.beacon.uid.clone()),
            None if older.is_empty() => Self::Ours,
            None => Self::Replacing,
        }
    }
}

/// Another writer's use of this cluster's id, for one service.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IdConflict {
    /// Why this cluster must not export the service.
    pub obstacle: Option<String>,
    /// The AWS controller has instances under our id, which are ours if it ran in this cluster.
    pub predecessor: bool,
}

impl IdConflict {
    /// `own` are the sources whose instances this controller writes.
    pub fn find(id: &ClusterId, claim: &Claim, own: &[Source], view: Option<&View>) -> Self {
        if let Claim::Lost(uid) = claim {
            return Self {
                obstacle: Some(explain_duplicate(id, uid)),
                predecessor: false,
            };
        }
        // A cluster without a beacon shows only by its instances. Whoever has some keeps the service.
        let shares = view.into_iter().flat_map(View::present);
        let (ours, others): (Vec<_>, Vec<_>) = shares
            .filter(|share| share.source.cluster == *id)
            .partition(|share| own.contains(&share.source));
        let mut blocking = others
            .iter()
            .filter(|share| ours.is_empty() && share.status.is_none());
        Self {
            obstacle: blocking.find_map(|share| match &share.source.writer {
                Writer::Uid(uid) => Some(explain_duplicate(id, uid)),
                Writer::AwsController => Some(explain_aws_duplicate(id)),
                Writer::Unknown => None,
            }),
            predecessor: others
                .iter()
                .any(|share| share.source.writer == Writer::AwsController),
        }
    }
}

pub(crate) fn explain_duplicate(id: &ClusterId, uid: &str) -> String {
    format!(
        "Duplicate cluster id: \"{id}\" is already used by the cluster whose kube-system namespace has the UID {uid}, so \
         nothing is exported from here. Give this cluster another id or, if it replaces that one, run \
         `cloudmap-mcs prune --cluster {id}`. With --replace-silent-cluster=true, exports begin once that one is stale"
    )
}

fn explain_aws_duplicate(id: &ClusterId) -> String {
    format!(
        "Duplicate cluster id: the AWS controller exports this service as \"{id}\", and nothing shows that it ran in this \
         cluster. Give this cluster another id or, if it replaces that one, run `cloudmap-mcs prune --cluster {id}`"
    )
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::model::fixtures::{identity, spec};
    use crate::model::format::tests::fixtures::{record, share};
    use crate::model::{Liveness, PeerStatus, Share};

    #[test]
    fn without_a_beacon_whoever_has_instances_keeps_the_service() {
        let a = identity("a");
        let ours = share(&a, [record(&spec(1, &[]), 1, None)], 1);
        let by = |writer: Writer, has_beacon: bool| Share {
            source: Source {
                writer,
                ..a.source()
            },
            status: has_beacon.then_some(PeerStatus {
                liveness: Liveness::Live,
                drained: false,
                weight: None,
            }),
            ..ours.clone()
        };
        let other = || Writer::Uid("other".into());
        for (claim, shares, blocked, predecessor) in [
            (Claim::Ours, vec![], false, false),
            (Claim::Lost("other".into()), vec![ours.clone()], true, false),
            (Claim::Ours, vec![by(other(), false)], true, false),
            (Claim::Ours, vec![by(other(), true)], false, false),
            (
                Claim::Ours,
                vec![by(other(), false), ours.clone()],
                false,
                false,
            ),
            (
                Claim::Ours,
                vec![by(Writer::AwsController, false)],
                true,
                true,
            ),
            (Claim::Ours, vec![by(Writer::Unknown, false)], false, false),
        ] {
            let view = View {
                total: shares.len(),
                shares,
                ..View::empty(Instant::now(), Instant::now())
            };
            let found = IdConflict::find(&a.cluster, &claim, &[a.source()], Some(&view));
            assert_eq!(
                (found.obstacle.is_some(), found.predecessor),
                (blocked, predecessor),
                "{view:?}"
            );
        }
    }
}
