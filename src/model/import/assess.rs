//! Which exports and endpoints of an import can be trusted: by `--peer`, by who else has their
//! addresses, and by the checks.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use super::findings::{self, Objection};
use super::merge::{Export, Member};
use super::objects::{Existing, SliceEndpoint};
use crate::model::conditions::ConditionUpdate;
use crate::model::health::{
    Answer, Check, Checks, Directory, Heartbeat, Listed, Owner, PeerList, Pods,
};
use crate::model::policy::{Clusters, Reason};
use crate::model::{ClusterId, Protocol, ServiceKey, Share, Source, Target, Writer};

/// What is known across imports.
#[derive(Default)]
pub(crate) struct Health {
    pub directory: Directory,
    /// Absent without `--check-reachability`.
    pub checks: Option<Checks>,
    /// The services that must be decided again.
    pub affected: BTreeSet<ServiceKey>,
}

impl Health {
    pub(crate) fn list(&mut self, key: &ServiceKey, listings: Vec<(Arc<Owner>, Vec<Listed>)>) {
        self.affected.extend(self.directory.list(key, listings));
        if let Some(checks) = &mut self.checks {
            checks.forget(&self.directory, key);
        }
    }

    pub(crate) fn record(&mut self, result: (Check, Answer), now: Instant) {
        if let Some(checks) = &mut self.checks {
            (self.affected).extend(checks.record(&self.directory, result, now));
        }
    }

    /// Draws the checks' conclusions, and returns those to begin now.
    pub(crate) fn step(&mut self, overruled: &Clusters, now: Instant) -> Vec<Check> {
        let Some(checks) = &mut self.checks else {
            return Vec::new();
        };
        for source in checks.conclude(&self.directory, overruled) {
            (self.affected).extend(self.directory.services_of(&source.cluster).cloned());
        }
        checks.due(&self.directory, now)
    }
}

pub(crate) struct Assessor<'a> {
    pub key: &'a ServiceKey,
    pub own: &'a ClusterId,
    pub peers: &'a PeerList,
    /// Says so if a pod or a Service of this cluster has the address.
    pub local: &'a dyn Fn(IpAddr) -> Option<Reason>,
    /// Another controller imports the service, so nothing of it is dialled.
    pub is_foreign: bool,
    pub health: &'a mut Health,
    pub now: Instant,
}

/// What an import's slices record of each endpoint, and whether its slice is stale.
type Recorded<'a> = BTreeMap<(&'a ClusterId, IpAddr), (&'a SliceEndpoint, bool)>;

fn recorded(existing: &Existing) -> Recorded<'_> {
    let mut all = Recorded::new();
    for content in existing.slices.iter().map(|slice| &slice.content) {
        for (cluster, entry) in content.cluster.iter().cycle().zip(&content.endpoints) {
            if entry.pods.is_some() || entry.withheld == Some(Reason::Reused) {
                all.insert((cluster, entry.endpoint.address), (entry, content.stale));
            }
        }
    }
    all
}

fn tcp_port(target: &Target) -> Option<u16> {
    let mut bindings = target.bindings.iter();
    Some(
        bindings
            .find(|one| one.protocol == Protocol::Tcp)?
            .endpoint_port,
    )
}

/// AWS serves metadata, DNS, time and credentials there on every node.
fn is_node_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(v6) if v6.segments()[..2] == [0xfd00, 0xec2])
}

impl Assessor<'_> {
    pub(crate) fn objection(&self, share: &Share) -> Option<Objection> {
        let cluster = &share.source.cluster;
        if !self.peers.admits(cluster, self.own) {
            return Some(Objection::Unlisted);
        }
        let heir = share.status.filter(|status| status.replaces)?;
        let (checks, directory) = (self.health.checks.as_ref()?, &self.health.directory);
        (checks.has_living_predecessor(directory, cluster, heir.claimed))
            .then_some(Objection::DuplicateId)
    }

    /// Why the address must never be served.
    fn refusal(&self, member: &Member, recorded: &Recorded) -> Option<Reason> {
        let (owner, address) = (&*member.owner, member.target.endpoint.address);
        let cluster = &owner.source.cluster;
        let was_reused = || {
            let entry = recorded.get(&(cluster, address));
            entry.is_some_and(|(entry, _)| entry.withheld == Some(Reason::Reused))
        };
        if !self.peers.admits(cluster, self.own) {
            Some(Reason::Unlisted)
        } else if is_node_local(address) {
            Some(Reason::NodeLocal)
        } else if !self.peers.is_in_range(cluster, address) {
            Some(Reason::OutOfRange)
        } else if let Some(local) = (self.local)(address) {
            Some(local)
        } else {
            let mut others = self.health.directory.live_others_at(address, owner);
            let is_reused =
                owner.heartbeat.has_stopped() && (was_reused() || others.next().is_some());
            is_reused.then_some(Reason::Reused)
        }
    }

    /// What the checks say of the member. They begin with what its slice records.
    fn pods(&mut self, member: &Member, recorded: &Recorded) -> Option<Pods> {
        let (checks, owner) = (self.health.checks.as_mut()?, &member.owner);
        let endpoint @ (source, key, address) =
            (&owner.source, self.key, member.target.endpoint.address);
        let is_live_heir = owner.heartbeat == Heartbeat::Live
            && owner.status.is_some_and(|status| status.replaces);
        if let Some((entry, is_stale)) = recorded.get(&(&source.cluster, address))
            && let Some(pods) = entry.pods
            && !self.health.directory.lists(source, key)
            // That record would be of its predecessor's pod.
            && !(is_live_heir && entry.withheld == Some(Reason::Down))
        {
            // A stale slice may mix a cluster and its heir, so it speaks for no whole cluster.
            let is_mixed = *is_stale && source.writer == Writer::Unknown;
            let pods = if is_mixed && pods == Pods::Unreachable {
                Pods::Stopped
            } else {
                pods
            };
            let evidence = checks.evidence_mut(source, self.now);
            evidence.inherit(key, address, pods);
        }
        let pods = checks.pods(endpoint, tcp_port(&member.target).is_some());
        if owner.heartbeat.is_stale()
            && pods.is_none()
            && member.held.is_none()
            && member.refused.is_none()
        {
            checks.evidence_mut(source, self.now).give_up(key, address);
        }
        pods
    }

    /// Says of each member whether it is refused, and what the checks have shown. Returns the
    /// import's conditions. The shares that are `left_out` are not imported, but have their addresses.
    pub(crate) fn assess(
        &mut self,
        exports: &mut [Export],
        left_out: &[&Share],
        existing: &Existing,
    ) -> Vec<ConditionUpdate> {
        let recorded = recorded(existing);
        let mut listings: BTreeMap<Source, (Arc<Owner>, Vec<Listed>)> = BTreeMap::new();
        let mut list = |owner: &Arc<Owner>, target: &Target, is_dialled: bool| {
            let (new, address) = (|| (owner.clone(), Vec::new()), target.endpoint.address);
            let (_, listed) = listings.entry(owner.source.clone()).or_insert_with(new);
            listed.extend(target.endpoint.ready.then(|| Listed {
                address,
                port: tcp_port(target).filter(|_| is_dialled && !is_node_local(address)),
                is_silent: owner.heartbeat.has_stopped(),
            }));
        };
        let mut objections = BTreeSet::new();
        for share in left_out {
            let objection = self.objection(share);
            objections.extend(objection.map(|objection| (objection, &share.source.cluster)));
            if objection != Some(Objection::Unlisted) {
                let owner = Arc::new(Owner::of(share, Heartbeat::Unknown));
                (share.targets.iter()).for_each(|target| list(&owner, target, false));
            }
        }
        for member in exports.iter_mut().flat_map(|export| &mut export.members) {
            if !member.owner.is_local {
                member.refused = self.refusal(member, &recorded);
                member.pods = self.pods(member, &recorded);
            }
            list(
                &member.owner,
                &member.target,
                member.refused.is_none() && !self.is_foreign,
            );
        }
        self.health.list(self.key, listings.into_values().collect());

        let members = exports.iter().flat_map(|export| &export.members);
        let ready = Vec::from_iter(members.filter(|one| one.target.endpoint.ready));
        let conditions = [
            (self.health.checks.as_ref()).and_then(|checks| findings::unreachable(&ready, checks)),
            findings::refused(&ready, objections),
            findings::shared(&ready, &self.health.directory),
        ];
        conditions.into_iter().flatten().collect()
    }
}

#[cfg(test)]
pub(crate) mod tests;
