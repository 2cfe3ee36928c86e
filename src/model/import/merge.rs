//! Merges every cluster's export of a service, by the rules of KEP-1645.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::api::ServiceType;
use crate::model::health::{Heartbeat, Owner, Pods, verdict};
use crate::model::policy::{Reason, Weight};
use crate::model::spec::{Routing, Spec};
use crate::model::{
    ClusterId, Description, IpFamily, LocalExport, Metadata, Port, Share, Target, Version,
};

/// One cluster's export.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Export {
    pub cluster: ClusterId,
    pub spec: Arc<Spec>,
    /// False if `spec` is inferred from plain attributes, which say nothing of routing or labels.
    pub described: bool,
    pub members: Vec<Member>,
    pub local: bool,
    /// It is lost, or has endpoints of a stale cluster with its id.
    pub stale: bool,
    /// All that describe it are, so it wins no conflict against one that is not.
    pub lost: bool,
    /// For its slices to record.
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Member {
    pub target: Target,
    pub owner: Arc<Owner>,
    /// What the checks have shown.
    pub pods: Option<Pods>,
    /// Why its address must never be served.
    pub refused: Option<Reason>,
    /// Present if it is known only from a slice: why that withholds it, if it does.
    pub held: Option<Option<Reason>>,
    /// Its export or its cluster is drained.
    pub drained: bool,
    /// In a headless import it stays ready even so, since its name would go otherwise.
    pub keeps_name: bool,
    pub cluster_weight: Weight,
    /// An endpoint is first stored when it is ready, so only a local one may never have been.
    pub has_been_ready: bool,
}

impl Member {
    /// Of which nothing is asked.
    pub(crate) fn new(target: Target, owner: Arc<Owner>) -> Self {
        Self {
            target,
            owner,
            pods: None,
            refused: None,
            held: None,
            drained: false,
            keeps_name: false,
            cluster_weight: Weight::FULL,
            has_been_ready: true,
        }
    }

    /// Why traffic should leave it, by its cluster's heartbeat and the checks.
    pub(crate) fn verdict(&self) -> Option<Reason> {
        verdict(self.owner.heartbeat, self.pods)
    }

    /// What its slice records for the next leader: the checks, where they change the verdict.
    pub(crate) fn recorded_pods(&self) -> Option<Pods> {
        let matters = self.verdict() != verdict(self.owner.heartbeat, None);
        self.pods.filter(|_| matters && self.target.endpoint.ready)
    }
}

impl Export {
    pub(crate) fn local(cluster: &ClusterId, export: &LocalExport) -> Self {
        let owner = Arc::new(Owner::local(cluster));
        let member = |target: &Target| Member {
            drained: export.spec.drained || export.spec.cluster_drained,
            keeps_name: keeps_names(&export.spec),
            cluster_weight: export.spec.traffic.cluster_weight,
            has_been_ready: target.endpoint.ready,
            ..Member::new(target.clone(), owner.clone())
        };
        Self {
            cluster: cluster.clone(),
            spec: export.spec.clone(),
            described: true,
            members: export.targets.iter().map(member).collect(),
            local: true,
            stale: false,
            lost: false,
            version: Version::default(),
        }
    }

    /// Of several exports, the least has its way.
    pub(crate) fn precedence(&self) -> impl Ord {
        (self.lost, self.spec.created, &self.cluster)
    }

    /// One export for each cluster id, by its beacon alone.
    pub(crate) fn remote<'a>(shares: impl IntoIterator<Item = &'a Share>) -> Vec<Self> {
        Self::inheriting(shares, |_| Heartbeat::Unknown)
    }

    /// `inherited` is the previous leader's verdict, which holds until this one has its own.
    pub(crate) fn inheriting<'a>(
        shares: impl IntoIterator<Item = &'a Share>,
        inherited: impl Fn(&Share) -> Heartbeat,
    ) -> Vec<Self> {
        let mut clusters: BTreeMap<&ClusterId, Vec<&Share>> = BTreeMap::new();
        for share in shares {
            clusters
                .entry(&share.source.cluster)
                .or_default()
                .push(share);
        }
        clusters
            .into_iter()
            .filter_map(|(id, shares)| Self::of_cluster(id, &shares, &inherited))
            .collect()
    }

    /// By its `import-clusters`.
    pub(crate) fn is_imported_by(&self, importer: &ClusterId) -> bool {
        let allowed = self.spec.traffic.import_clusters.as_ref();
        self.cluster == *importer || allowed.is_none_or(|allowed| allowed.contains(importer))
    }

    /// A cluster has several shares during a takeover or a rollback, and after it was rebuilt.
    fn of_cluster(
        cluster: &ClusterId,
        shares: &[&Share],
        inherited: &dyn Fn(&Share) -> Heartbeat,
    ) -> Option<Self> {
        // After a rebuild, the inherited verdict is about the old cluster, not the one that wrote last.
        let with_beacon = || {
            shares
                .iter()
                .filter(|share| share.status.is_some() && share.description.is_some())
        };
        let rebuilt = with_beacon()
            .max_by_key(|share| share.version.stamp)
            .filter(|_| with_beacon().count() > 1);
        let is_rebuilt =
            |share: &Share| rebuilt.is_some_and(|rebuilt| rebuilt.source == share.source);
        let owner = |share: &Share| match is_rebuilt(share) {
            true => Owner::of(share, Heartbeat::Unknown),
            false => Owner::of(share, inherited(share)),
        };
        let is_stale = |share: &Share| owner(share).heartbeat.is_stale();
        let mut members = Vec::new();
        for share in shares {
            let spec = share.spec();
            let cluster_drained = match share.status {
                Some(status) => status.drained,
                None => spec.is_some_and(|spec| spec.cluster_drained),
            };
            let cluster_weight = share.status.and_then(|status| status.weight);
            let cluster_weight = cluster_weight.or(spec.map(|spec| spec.traffic.cluster_weight));
            // The rebuilt cluster's pods have the same names as the dead ones.
            let is_replaced = is_stale(share) && with_beacon().any(|other| !is_stale(other));
            let keeps_name = spec.is_some_and(keeps_names) && !is_replaced;
            let (targets, owner) = (share.targets.iter().cloned(), Arc::new(owner(share)));
            members.extend(targets.map(|target| Member {
                drained: cluster_drained || spec.is_some_and(|spec| spec.drained),
                keeps_name,
                cluster_weight: cluster_weight.unwrap_or_default(),
                ..Member::new(target, owner.clone())
            }));
        }
        let present = || {
            shares
                .iter()
                .copied()
                .filter(|share| share.description.is_some())
        };
        let all_stale = present().all(is_stale);
        let current: Vec<&Share> = present()
            .filter(|share| all_stale || !is_stale(share))
            .collect();
        let description = current.iter().flat_map(|share| &share.description).max()?;
        let newest = (shares.iter())
            .max_by_key(|share| (share.version.pages.is_some(), share.version.stamp))?;
        Some(Self {
            cluster: cluster.clone(),
            spec: match *description {
                Description::Full(ref published) => published.spec.clone(),
                Description::Basic {
                    created,
                    service_type,
                } => infer_spec(created, service_type, &current).into(),
            },
            described: matches!(description, Description::Full(_)),
            stale: all_stale || members.iter().any(|one| one.owner.heartbeat.is_stale()),
            members,
            local: false,
            lost: all_stale,
            version: newest.version.clone(),
        })
    }
}

fn keeps_names(spec: &Spec) -> bool {
    spec.publish_not_ready && !spec.drained
}

/// The AWS controller publishes no spec, so its ports and families are those of its endpoints.
fn infer_spec(created: i64, service_type: ServiceType, shares: &[&Share]) -> Spec {
    let targets = || shares.iter().flat_map(|share| &share.targets);
    let ports: BTreeSet<Port> = targets()
        .map(|target| &target.bindings)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .flat_map(|bindings| bindings.iter())
        .map(|b| Port {
            name: b.name.clone(),
            protocol: b.protocol,
            port: b.service_port,
            app_protocol: None,
        })
        .collect();
    let families: BTreeSet<IpFamily> = targets().map(|target| target.endpoint.family()).collect();
    Spec {
        ports: union_of_ports(&ports),
        ip_families: families.into_iter().collect(),
        ..Spec::new(service_type, created)
    }
}

/// An earlier port keeps its name and its number.
pub(super) fn union_of_ports<'a>(ports: impl IntoIterator<Item = &'a Port>) -> Vec<Port> {
    let mut union: Vec<Port> = Vec::new();
    for port in ports {
        if !union
            .iter()
            .any(|kept| kept.name == port.name || kept.number() == port.number())
        {
            union.push(port.clone());
        }
    }
    union
}

/// What clients see of a service, in every cluster.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Shape {
    pub service_type: ServiceType,
    pub ports: Vec<Port>,
    pub families: Vec<IpFamily>,
    pub routing: Routing,
}

impl Shape {
    pub(crate) fn is_headless(&self) -> bool {
        self.service_type == ServiceType::Headless
    }
}

/// As `status` prints it.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub(crate) struct Conflict {
    pub reason: &'static str,
    pub field: &'static str,
    #[serde(rename = "oldest")]
    pub winner: ClusterId,
    /// The oldest export that differs from the winner's.
    #[serde(rename = "differing")]
    pub loser: ClusterId,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Merged {
    pub shape: Shape,
    pub labels: Metadata,
    pub annotations: Metadata,
    pub clusters: Vec<ClusterId>,
    pub conflicts: Vec<Conflict>,
}

/// `None` if nobody exports the service.
pub(crate) fn merge(exports: &[Export]) -> Option<Merged> {
    let mut by_age: Vec<&Export> = exports.iter().collect();
    by_age.sort_by_key(|export| export.precedence());
    let oldest = by_age.first()?;
    let describing = by_age
        .iter()
        .find(|export| export.described)
        .unwrap_or(oldest);
    let mut families = Vec::new();
    for family in by_age.iter().flat_map(|export| &export.spec.ip_families) {
        if !families.contains(family) {
            families.push(*family);
        }
    }
    let mut routing = describing.spec.routing.clone();
    if oldest.spec.service_type == ServiceType::Headless {
        routing.affinity_seconds = None;
    }
    let clusters: BTreeSet<_> = exports
        .iter()
        .map(|export| export.cluster.clone())
        .collect();
    Some(Merged {
        shape: Shape {
            service_type: oldest.spec.service_type,
            ports: union_of_ports(by_age.iter().flat_map(|export| &export.spec.ports)),
            families,
            routing,
        },
        labels: describing.spec.labels.clone(),
        annotations: describing.spec.annotations.clone(),
        clusters: clusters.into_iter().collect(),
        conflicts: conflicts(&by_age),
    })
}

/// The oldest of the exports, and the oldest that differs from it.
fn first_difference<'a>(
    by_age: &[&'a Export],
    differ: impl Fn(&Export, &Export) -> bool,
) -> Option<[&'a Export; 2]> {
    let (winner, rest) = by_age.split_first()?;
    Some([winner, rest.iter().find(|other| differ(winner, other))?])
}

fn ports_differ(a: &Export, b: &Export) -> bool {
    let exact = a.described && b.described;
    let known = |port: &Port| Port {
        app_protocol: port.app_protocol.clone().filter(|_| exact),
        ..port.clone()
    };
    let [a, b] = [a, b].map(|export| BTreeSet::from_iter(export.spec.ports.iter().map(known)));
    a != b
}

fn families_differ(a: &Export, b: &Export) -> bool {
    let [a, b] = [a, b].map(|export| BTreeSet::from_iter(&export.spec.ip_families));
    !a.is_empty() && !b.is_empty() && a != b
}

fn conflicts(by_age: &[&Export]) -> Vec<Conflict> {
    let mut found = Vec::new();
    let mut add = |reason, field, pair: Option<[&Export; 2]>| {
        found.extend(pair.map(|[winner, loser]| Conflict {
            reason,
            field,
            winner: winner.cluster.clone(),
            loser: loser.cluster.clone(),
        }));
    };
    let types = first_difference(by_age, |a, b| a.spec.service_type != b.spec.service_type);
    add("TypeConflict", "type", types);
    let ports = first_difference(by_age, ports_differ);
    add("PortConflict", "ports", ports);
    let families = first_difference(by_age, families_differ);
    add("IPFamilyConflict", "IP families", families);

    // Plain attributes tell none of the rest.
    let described = Vec::from_iter(by_age.iter().copied().filter(|export| export.described));
    let routing = |differ: fn(&Routing, &Routing) -> bool| {
        first_difference(&described, |a, b| differ(&a.spec.routing, &b.spec.routing))
    };
    let affinity = routing(|a, b| a.affinity_seconds.is_some() != b.affinity_seconds.is_some());
    add("SessionAffinityConflict", "session affinity", affinity);
    let timeout = routing(
        |a, b| matches!((a.affinity_seconds, b.affinity_seconds), (Some(a), Some(b)) if a != b),
    );
    add(
        "SessionAffinityConfigConflict",
        "session affinity timeout",
        timeout,
    );
    let policy = routing(|a, b| a.node_local != b.node_local);
    add(
        "InternalTrafficPolicyConflict",
        "internal traffic policy",
        policy,
    );
    let distribution = routing(|a, b| a.traffic_distribution != b.traffic_distribution);
    add(
        "TrafficDistributionConflict",
        "traffic distribution",
        distribution,
    );
    let labels = first_difference(&described, |a, b| a.spec.labels != b.spec.labels);
    add("LabelsConflict", "exported labels", labels);
    let annotations = first_difference(&described, |a, b| a.spec.annotations != b.spec.annotations);
    add("AnnotationsConflict", "exported annotations", annotations);

    let mut stating = by_age.to_vec();
    stating.retain(|export| export.spec.traffic.prefer.is_some());
    let prefer = first_difference(&stating, |a, b| {
        a.spec.traffic.prefer != b.spec.traffic.prefer
    });
    add("PreferConflict", "prefer", prefer);
    found
}

#[cfg(test)]
mod tests;
