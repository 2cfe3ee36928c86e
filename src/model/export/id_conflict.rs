//! Who may export under a cluster id that two clusters use.

use std::sync::Arc;

use crate::model::peers::Peers;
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
pub(crate) enum Replace {
    Never,
    OnceStale,
    /// It has begun to, perhaps under an earlier leader, and goes on until the other is seen live.
    UntilLive,
}

impl Claim {
    /// `own` is absent if this cluster does not export. It has used its id since `claimed`.
    pub(crate) fn judge(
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
    /// `others` have instances of the service, and no beacon. Such a cluster shows only by those, so
    /// whoever has the service first keeps it: `is_exported` says that this cluster does.
    pub fn find(id: &ClusterId, claim: &Claim, others: &[Source], is_exported: bool) -> Self {
        if let Claim::Lost(uid) = claim {
            return Self {
                obstacle: Some(explain_duplicate(id, uid)),
                predecessor: false,
            };
        }
        let namesakes = || others.iter().filter(|source| source.cluster == *id);
        let mut blocking = namesakes().filter(|_| !is_exported);
        Self {
            obstacle: blocking.find_map(|source| match &source.writer {
                Writer::Uid(uid) => Some(explain_duplicate(id, uid)),
                Writer::AwsController => Some(explain_aws_duplicate(id)),
                Writer::Unknown => None,
            }),
            predecessor: namesakes().any(|source| source.writer == Writer::AwsController),
        }
    }
}

pub(crate) fn explain_duplicate(id: &ClusterId, uid: &str) -> String {
    format!(
        "Duplicate cluster id: \"{id}\" is already used by the cluster whose kube-system namespace has the UID {uid}, so \
         nothing is exported from here. Give this cluster another id or, if it replaces that one, run \
         `cloudmap-mcs prune --cluster {id} --yes`. Unless --replace-silent-cluster is false, exports begin once that one is stale"
    )
}

fn explain_aws_duplicate(id: &ClusterId) -> String {
    format!(
        "Duplicate cluster id: the AWS controller exports this service as \"{id}\", and nothing shows that it ran in this \
         cluster. Give this cluster another id or, if it replaces that one, run `cloudmap-mcs prune --cluster {id} --yes`"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::identity;

    #[test]
    fn without_a_beacon_whoever_has_instances_keeps_the_service() {
        let id = identity("a").cluster;
        let by = |writer| {
            let cluster = id.clone();
            vec![Source { cluster, writer }]
        };
        let other = || by(Writer::Uid("other".into()));
        for (claim, others, is_exported, blocked, predecessor) in [
            (Claim::Ours, vec![], false, false, false),
            (Claim::Lost("other".into()), vec![], true, true, false),
            (Claim::Ours, other(), false, true, false),
            (Claim::Ours, other(), true, false, false),
            (
                Claim::Ours,
                vec![identity("b").source()],
                false,
                false,
                false,
            ),
            (Claim::Ours, by(Writer::AwsController), false, true, true),
            (Claim::Ours, by(Writer::AwsController), true, false, true),
            (Claim::Ours, by(Writer::Unknown), false, false, false),
        ] {
            let found = IdConflict::find(&id, &claim, &others, is_exported);
            assert_eq!(
                (found.obstacle.is_some(), found.predecessor),
                (blocked, predecessor),
                "{claim:?} {others:?} {is_exported}"
            );
        }
    }
}
