//! The one table that decides whether an endpoint's traffic leaves it.

use crate::model::policy::Reason;
use crate::model::{ClusterId, Liveness, PeerStatus, Share, Source, Writer};

/// What a cluster's heartbeat says, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Heartbeat {
    Live,
    /// It has not been watched for long enough.
    Unknown,
    /// It is overdue, or the change feed cannot be read.
    Silent,
    /// It has been silent for `--cluster-ttl`.
    Stale,
    /// For so long that its addresses may be somebody else's.
    Expired,
}

impl Heartbeat {
    /// `inherited` is the previous leader's verdict, which holds until this one has its own.
    fn of(status: Option<PeerStatus>, inherited: Self) -> Self {
        let Some(status) = status else {
            return inherited;
        };
        match status.liveness {
            Liveness::Stale if status.expired => Self::Expired,
            Liveness::Stale => Self::Stale,
            Liveness::Unproven if status.silent => inherited.max(Self::Silent),
            Liveness::Unproven => inherited,
            Liveness::Live if status.silent => Self::Silent,
            Liveness::Live => Self::Live,
        }
    }

    pub(crate) fn has_stopped(self) -> bool {
        self >= Self::Silent
    }

    pub(crate) fn is_stale(self) -> bool {
        self >= Self::Stale
    }
}

/// What connections say of one endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Pods {
    /// Its service accepts them.
    Accepting,
    /// Its cluster answered before, and now no endpoint of that does.
    Unreachable,
    /// It, or all of its cluster, has stopped accepting them while the heartbeat was stopped.
    Stopped,
}

impl Pods {
    pub(crate) const ALL: [Self; 3] = [Self::Accepting, Self::Unreachable, Self::Stopped];

    /// In a slice's annotation.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Accepting => "accepting",
            Self::Unreachable => "unreachable",
            Self::Stopped => "stopped",
        }
    }
}

/// Why traffic should leave an endpoint. `pods` is absent where checks are off or have shown nothing.
pub(crate) fn verdict(heartbeat: Heartbeat, pods: Option<Pods>) -> Option<Reason> {
    use Heartbeat::{Expired, Live, Silent, Stale, Unknown};
    match (heartbeat, pods) {
        (Live | Unknown, Some(Pods::Unreachable)) => Some(Reason::Unreachable),
        (Live, _) => None,
        (_, Some(Pods::Unreachable | Pods::Stopped)) => Some(Reason::Down),
        (Unknown | Silent, _) | (Stale, Some(Pods::Accepting)) => None,
        (Stale | Expired, _) => Some(Reason::Stale),
    }
}

/// The cluster that an endpoint is from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Owner {
    pub source: Source,
    pub heartbeat: Heartbeat,
    /// When it was last heard from, in Unix milliseconds by its own clock.
    pub heard: u64,
    /// Absent if it has no beacon, or none has been read.
    pub status: Option<PeerStatus>,
    /// It is this cluster, as its own objects show it.
    pub is_local: bool,
}

impl Owner {
    /// `inherited` is the previous leader's verdict.
    pub(crate) fn of(share: &Share, inherited: Heartbeat) -> Self {
        let heard = share.status.map_or(0, |status| status.heard);
        Self {
            source: share.source.clone(),
            heartbeat: Heartbeat::of(share.status, inherited),
            heard: if heard > 0 {
                heard
            } else {
                share.version.stamp
            },
            status: share.status,
            is_local: false,
        }
    }

    /// A cluster of which only the id is known.
    pub(crate) fn named(cluster: &ClusterId, heartbeat: Heartbeat) -> Self {
        Self {
            source: Source {
                cluster: cluster.clone(),
                writer: Writer::Unknown,
            },
            heartbeat,
            heard: 0,
            status: None,
            is_local: false,
        }
    }

    pub(crate) fn local(cluster: &ClusterId) -> Self {
        Self {
            is_local: true,
            ..Self::named(cluster, Heartbeat::Live)
        }
    }

    /// Two sources with one id are one cluster, unless both give their UIDs.
    pub(crate) fn is_other_than(&self, other: &Self) -> bool {
        match (&self.source.writer, &other.source.writer) {
            (Writer::Uid(_), Writer::Uid(_)) => self.source != other.source,
            _ => self.source.cluster != other.source.cluster,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table() {
        let (unreachable, down) = (Some(Reason::Unreachable), Some(Reason::Down));
        let stale = Some(Reason::Stale);
        // Nothing is known; accepting; unreachable; stopped.
        for (heartbeat, row) in [
            (Heartbeat::Live, [None, None, unreachable, None]),
            (Heartbeat::Unknown, [None, None, unreachable, down]),
            (Heartbeat::Silent, [None, None, down, down]),
            (Heartbeat::Stale, [stale, None, down, down]),
            (Heartbeat::Expired, [stale, stale, down, down]),
        ] {
            let columns = [None].into_iter().chain(Pods::ALL.map(Some));
            let found = Vec::from_iter(columns.map(|pods| verdict(heartbeat, pods)));
            assert_eq!(found, row, "{heartbeat:?}");
        }
    }
}
