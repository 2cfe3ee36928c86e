//! The conditions that say what is wrong with an import's endpoints.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::merge::Member;
use crate::api::marks;
use crate::model::ClusterId;
use crate::model::conditions::{
    ADDRESS_SHARED, ConditionUpdate, DUPLICATE_CLUSTER_ID, ENDPOINTS_REFUSED, UNLISTED_CLUSTER,
    UNREACHABLE,
};
use crate::model::health::{Checks, Directory, Summary};
use crate::model::policy::Reason;

/// The most addresses that a sentence names.
const MAX_NAMED: usize = 3;
const MAX_SENTENCES: usize = 6;

/// Why a whole share is not imported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Objection {
    /// It exports in place of a cluster whose pods still accept connections.
    DuplicateId,
    Unlisted,
}

pub(super) fn unreachable(members: &[&Member], checks: &Checks) -> Option<ConditionUpdate> {
    let mut found = BTreeMap::new();
    for member in members.iter().filter(|one| one.refused.is_none()) {
        let mut summary = checks.summary(&member.owner.source);
        summary.down |= member.verdict() == Some(Reason::Down);
        let cluster = &member.owner.source.cluster;
        if !found.contains_key(cluster) {
            found.extend(explain_checks(cluster, summary).map(|words| (cluster, words)));
        }
    }
    condition(UNREACHABLE, found.into_values().take(MAX_SENTENCES))
}

pub(super) fn refused(
    members: &[&Member],
    objections: BTreeSet<(Objection, &ClusterId)>,
) -> Option<ConditionUpdate> {
    let mut refused: BTreeMap<_, BTreeSet<IpAddr>> = BTreeMap::new();
    for member in members {
        if let Some(reason) = member.refused {
            let addresses = refused.entry((reason, &member.owner.source.cluster));
            addresses
                .or_default()
                .insert(member.target.endpoint.address);
        }
    }
    let of_addresses = refused.into_iter().map(|((reason, cluster), addresses)| {
        let (addresses, why) = (some_of(&addresses), reason.predicate());
        let sentence =
            format!("No traffic goes to {addresses} of cluster \"{cluster}\", which {why}");
        (reason.as_condition(), sentence)
    });
    let of_shares = objections.into_iter().map(|(objection, cluster)| {
        let (reason, why) = match objection {
            Objection::Unlisted => (UNLISTED_CLUSTER, Reason::Unlisted.predicate()),
            Objection::DuplicateId => (
                DUPLICATE_CLUSTER_ID,
                "has taken the id of one whose pods still accept connections. Give it another id, or prune the first",
            ),
        };
        (reason, format!("Nothing is imported from a cluster \"{cluster}\", which {why}"))
    });
    let sentences = of_addresses.chain(of_shares);
    condition(ENDPOINTS_REFUSED, sentences.take(MAX_SENTENCES))
}

pub(super) fn shared(members: &[&Member], directory: &Directory) -> Option<ConditionUpdate> {
    let mut shared: BTreeMap<[&ClusterId; 2], BTreeSet<IpAddr>> = BTreeMap::new();
    for member in members {
        let (owner, address) = (&member.owner, member.target.endpoint.address);
        if member.refused.is_none() && !owner.heartbeat.has_stopped() {
            for other in directory.live_others_at(address, owner) {
                let mut pair = [&owner.source.cluster, other];
                pair.sort();
                shared.entry(pair).or_default().insert(address);
            }
        }
    }
    let sentences = shared.into_iter().map(|([one, other], addresses)| {
        let sentence = format!(
            "Clusters \"{one}\" and \"{other}\" both export {}, which can lead to only one of them. Give their pods \
             ranges that do not overlap",
            some_of(&addresses)
        );
        ("SeveralClusters", sentence)
    });
    condition(ADDRESS_SHARED, sentences.take(MAX_SENTENCES))
}

/// What the checks of a cluster have shown, if anything is wrong: a reason, and a message.
pub(crate) fn explain_checks(
    cluster: &ClusterId,
    summary: Summary,
) -> Option<(&'static str, String)> {
    let (reason, words) = if summary.down {
        let words = "have stopped accepting connections, and its heartbeat has stopped too. Traffic leaves them until \
                     that returns";
        ("Down", words)
    } else if summary.unreachable {
        let words =
            "have all stopped answering. Traffic leaves them where other clusters can take it";
        ("NoAnswer", words)
    } else {
        let message = || {
            format!(
                "Pods of cluster \"{cluster}\" have never answered this controller. They keep their traffic, which likely \
             fails. Check the routes, security groups and network policies between the clusters"
            )
        };
        return summary.never_reached.then(|| ("NeverReached", message()));
    };
    let key = marks::ASSUME_REACHABLE;
    let overrule = format!("kubectl annotate --overwrite namespace kube-system {key}={cluster}");
    Some((
        reason,
        format!("Pods of cluster \"{cluster}\" {words}. To overrule that: {overrule}"),
    ))
}

fn some_of(addresses: &BTreeSet<IpAddr>) -> String {
    let named = Vec::from_iter(addresses.iter().take(MAX_NAMED).map(IpAddr::to_string));
    let rest = if addresses.len() > MAX_NAMED {
        " and more"
    } else {
        ""
    };
    named.join(", ") + rest
}

/// True with the first reason and all sentences, if there is any.
pub(super) fn condition(
    kind: &'static str,
    findings: impl Iterator<Item = (&'static str, String)>,
) -> Option<ConditionUpdate> {
    let (reasons, sentences): (Vec<_>, Vec<_>) = findings.unzip();
    let message = sentences.join(". ");
    Some(ConditionUpdate::new(kind, true, reasons.first()?, &message))
}
