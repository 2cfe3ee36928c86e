//! Decides what an import should be. Where Cloud Map has not been read, remote endpoints are kept.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::assess::Assessor;
use super::merge::{Export, Shape, merge, union_of_ports};
use super::metadata::OwnMetadata;
use super::objects::{Existing, ImportedSlice, Manager};
use super::plan::{DesiredImport, PerCluster};
use super::routes::{Route, groups, routes};
use super::steer::{History, Policies, Steering, Viewpoint, has_peers, steer};
use super::{freshness, held};
use crate::api::marks;
use crate::model::ZoneMap;
use crate::model::health::{Heartbeat, Owner};
use crate::model::policy::Reason;
use crate::model::view::{Awaited, View};
use crate::model::{
    ClusterId, KeyFilter, Liveness, LocalExport, Origin, Port, Share, Source, Target,
};

/// What is known of one service, apart from the import's own objects.
pub(crate) struct ImportInputs<'a> {
    pub cluster: &'a ClusterId,
    /// What this cluster exports. It replaces our instances, so it stays current without Cloud Map.
    pub local: Option<&'a LocalExport>,
    /// The sources in Cloud Map that are this cluster's.
    pub own_sources: &'a [Source],
    /// Another cluster has our id, so `local` is not in Cloud Map. It still serves this cluster.
    pub id_is_taken: bool,
    pub view: Option<&'a View>,
    /// There is no view because reads have failed, and not because none has been made yet.
    pub reads_failing: bool,
    /// Absent where nothing is written.
    pub origin: Option<&'a Origin>,
    /// Why the import must not follow Cloud Map: it came from another origin.
    pub frozen: Option<String>,
}

/// How this importer chooses among endpoints.
pub(crate) struct Policy<'a> {
    pub viewpoint: Viewpoint<'a>,
    pub zones: &'a ZoneMap,
    pub history: &'a History,
    pub now: Instant,
}

impl Policy<'_> {
    /// This leader's, or else what the import records of an earlier one's.
    fn history(&self, existing: &Existing) -> Cow<'_, History> {
        match self.history.is_empty() {
            true => Cow::Owned(History::inherit(existing.annotation(marks::FALLBACK))),
            false => Cow::Borrowed(self.history),
        }
    }

    /// Also records in `metadata` what the next leader needs. `kept` are the policies of unread clusters.
    fn steer<'a>(
        &self,
        (shape, exports): (&'a Shape, &'a [Export]),
        (existing, kept): (&Existing, Policies),
        metadata: &mut OwnMetadata,
    ) -> (Vec<Route<'a>>, Steering) {
        let history = self.history(existing);
        let (routes, steering) = steer(shape, exports, &self.viewpoint, &history, self.now);
        metadata.annotate(marks::FALLBACK, steering.history.record());
        metadata.annotate(marks::POLICIES, kept.record((shape, exports, &routes)));
        (routes, steering)
    }
}

#[derive(Debug)]
pub(crate) enum Goal {
    /// Too little is known to change anything.
    Wait,
    /// No cluster exports the service.
    Nothing,
    Import(Box<DesiredImport>),
}

/// The previous leader's verdict on a share's heartbeat.
fn inherited(share: &Share, view: Option<&View>, existing: &Existing) -> Heartbeat {
    // Slices do not tell which of two clusters with one id they mark.
    let is_namesake =
        |one: &Share| one.source.cluster == share.source.cluster && one.source != share.source;
    let lives_on = view.is_some_and(|view| {
        view.is_beaconless(&share.source) || view.shares.iter().any(is_namesake)
    });
    match share.status {
        Some(_) => existing.heartbeat_of(&share.source.cluster),
        None if !lives_on && existing.has_given_up(share) => Heartbeat::Expired,
        // It has no heartbeat that could stop.
        None => Heartbeat::Live,
    }
}

/// Every export that this cluster may import, with this cluster's from local state, and the shares
/// that it may not.
fn exports<'a>(
    inputs: &ImportInputs,
    view: Option<&'a View>,
    existing: &Existing,
    assessor: &Assessor,
) -> (Vec<Export>, Vec<&'a Share>) {
    // Another cluster with our id may be the dead one that this replaces. It is used only if it is
    // known to be live, or if we have no ready pod.
    let uses_duplicate = |local: &LocalExport, share: &Share| {
        let is_live = share
            .status
            .is_some_and(|status| status.liveness == Liveness::Live);
        inputs.id_is_taken && (is_live || !local.targets.iter().any(|target| target.endpoint.ready))
    };
    let shares = view.into_iter().flat_map(|view| &view.shares);
    let remote = shares
        .filter(|share| !inputs.own_sources.contains(&share.source))
        .filter(|share| {
            share.source.cluster != *inputs.cluster
                || inputs
                    .local
                    .is_none_or(|local| uses_duplicate(local, share))
        });
    let (remote, mut left_out): (Vec<_>, Vec<_>) =
        remote.partition(|one| assessor.objection(one).is_none());
    let mut exports = Export::inheriting(remote.iter().copied(), |share| {
        inherited(share, view, existing)
    });
    for export in exports.extract_if(.., |export| !export.is_imported_by(inputs.cluster)) {
        left_out.extend(
            remote
                .iter()
                .filter(|share| share.source.cluster == export.cluster),
        );
    }
    if let Some(local) = inputs.local {
        let mut local = Export::local(inputs.cluster, local);
        let own = view.iter().flat_map(|view| &view.shares);
        let own = own.filter(|share| inputs.own_sources.contains(&share.source));
        let stored = own.flat_map(|share| &share.targets);
        let stored: BTreeSet<_> = stored.flat_map(Target::sockets).collect();
        for member in &mut local.members {
            member.has_been_ready |= member.target.sockets().any(|one| stored.contains(&one));
        }
        exports.push(local);
    }
    (exports, left_out)
}

/// The Services that lead to each of `clusters`. They withhold what the import's `steered` routes
/// do, unless that is for a policy.
fn per_cluster(
    name: &str,
    clusters: impl IntoIterator<Item = ClusterId>,
    (shape, exports, steered): (&Shape, &[Export], &[Route]),
    zones: &ZoneMap,
) -> Vec<PerCluster> {
    let service = |cluster: ClusterId| {
        let unfit = held::unfit(steered, &cluster);
        let mut routes = routes(shape, exports);
        routes.retain(|route| route.export.cluster == cluster);
        // A cluster that was rebuilt leaves endpoints that are dead.
        let has_heir = routes
            .iter()
            .any(|one| one.is_offered() && !one.member.owner.heartbeat.is_stale());
        for route in &mut routes {
            let replaced = route
                .member
                .verdict()
                .filter(|why| has_heir && *why == Reason::Stale);
            route.withheld = unfit
                .get(&route.endpoint().address)
                .and_then(|(why, ..)| *why)
                .or(replaced);
        }
        PerCluster::new(name, cluster, groups(shape, &routes, zones))
    };
    clusters.into_iter().map(service).collect()
}

/// The clusters in the import whose endpoints can only be learned from Cloud Map.
fn remote_sources(inputs: &ImportInputs, existing: &Existing) -> BTreeSet<ClusterId> {
    let listed = existing.import.iter().flat_map(|import| import.clusters());
    let slices = existing.slices.iter();
    let stamped = slices.filter_map(|one| Some((one.content.cluster.clone()?, one.version.stamp)));
    let sources = listed.map(|cluster| (cluster, 0)).chain(stamped);
    // A slice of our own cluster has a stamp only if it was imported from another cluster with our id.
    let remote = sources.filter(|(cluster, stamp)| {
        cluster != inputs.cluster
            || inputs.local.is_none() && (inputs.own_sources.is_empty() || *stamp > 0)
    });
    remote.map(|(cluster, _)| cluster).collect()
}

/// The clusters of which the view knows nothing, or less than an earlier leader did.
pub(crate) fn awaited(inputs: &ImportInputs, existing: &Existing) -> BTreeMap<ClusterId, Awaited> {
    let awaited = |view| freshness::awaited(view, existing, &remote_sources(inputs, existing));
    inputs.view.map(awaited).unwrap_or_default()
}

/// What the import should be now. The endpoints of the `awaited` clusters stay as they are.
pub(crate) fn goal(
    inputs: &ImportInputs,
    existing: &Existing,
    awaited: &BTreeMap<ClusterId, Awaited>,
    filter: &KeyFilter,
    (policy, assessor): (&Policy, &mut Assessor),
) -> Goal {
    let view = inputs.view.filter(|_| inputs.frozen.is_none());
    let mut unread_clusters = remote_sources(inputs, existing);
    unread_clusters.retain(|cluster| view.is_none() || awaited.contains_key(cluster));
    let (mut exports, left_out) = exports(inputs, view, existing, assessor);
    exports.retain(|export| export.local || !awaited.contains_key(&export.cluster));
    let only_local_exports = inputs.reads_failing
        && inputs.frozen.is_none()
        && unread_clusters.is_empty()
        && !exports.is_empty();
    if view.is_none() && !only_local_exports || !unread_clusters.is_empty() {
        let known = (exports, &*left_out);
        return keep_remote_endpoints(inputs, existing, known, unread_clusters, (policy, assessor))
            .map_or(Goal::Wait, |desired| Goal::Import(desired.into()));
    }
    let findings = assessor.assess(&mut exports, &left_out, existing);
    let Some(merged) = merge(&exports) else {
        return Goal::Nothing;
    };

    // The account is not known before a listing, nor while the namespace is missing.
    let recorded = existing.annotation(marks::ORIGIN);
    let origin = inputs.origin.map(|origin| match recorded {
        Some(recorded) if origin.account.is_none() && origin.matches_settings(recorded) => {
            recorded.into()
        }
        _ => origin.to_string(),
    });
    let (shape, zones) = (&merged.shape, policy.zones);
    let has_own_services = exports
        .iter()
        .any(|export| export.spec.traffic.per_cluster_services);
    let addressed = merged.clusters.iter().filter(|_| has_own_services).cloned();
    let mut metadata = OwnMetadata::for_import(
        &merged.labels,
        &merged.annotations,
        |key| filter.admits(key),
        origin.unwrap_or_default(),
    );
    let keeps_names = exports.iter().any(|export| has_peers(shape, export));
    metadata.annotate(marks::KEEPS_NAMES, keeps_names.then(|| "true".into()));
    let versions = existing.annotation(marks::PAGES);
    metadata.annotate(marks::PAGES, versions.map(Into::into));
    let recorded = (existing, Policies::default());
    let (routes, steering) = policy.steer((shape, &exports), recorded, &mut metadata);
    Goal::Import(Box::new(DesiredImport {
        metadata,
        groups: groups(shape, &routes, zones),
        per_cluster: per_cluster(
            assessor.key.name(),
            addressed,
            (shape, &exports, &routes),
            zones,
        ),
        steering,
        restated: Vec::new(),
        is_disputed: false,
        findings,
        shape: merged.shape,
        clusters: merged.clusters,
        unread_clusters: BTreeSet::new(),
        frozen: None,
    }))
}

/// The owner of a slice whose cluster is unread. Reads that are too old for its endpoints may still
/// tell of its heartbeat.
fn held_owner(inputs: &ImportInputs, existing: &Existing, cluster: &ClusterId) -> Arc<Owner> {
    let view = inputs.view.filter(|_| inputs.frozen.is_none());
    let shares = view.into_iter().flat_map(|view| &view.shares);
    let shares = Vec::from_iter(shares.filter(|share| share.source.cluster == *cluster));
    let inherited = existing.heartbeat_of(cluster);
    let is_remote = |slice: &Arc<ImportedSlice>| slice.version.stamp > 0;
    let is_local = cluster == inputs.cluster && !existing.slices_of(cluster).any(is_remote);
    Arc::new(match shares[..] {
        _ if is_local => Owner::local(cluster),
        [only] if only.status.is_some() => Owner::of(only, inherited),
        _ if inputs.reads_failing => Owner::named(cluster, inherited.max(Heartbeat::Silent)),
        _ => Owner::named(cluster, inherited),
    })
}

/// Keeps the import and the endpoints of `unread_clusters`, and updates those of the known `exports`.
fn keep_remote_endpoints(
    inputs: &ImportInputs,
    existing: &Existing,
    (mut exports, left_out): (Vec<Export>, &[&Share]),
    mut unread_clusters: BTreeSet<ClusterId>,
    (policy, assessor): (&Policy, &mut Assessor),
) -> Option<DesiredImport> {
    let import = existing
        .import
        .as_ref()
        .filter(|import| import.manager == Manager::Us)?;
    let mut shape = Shape::from_spec(import.spec.as_ref()?);
    // An import lists no family before its Service has an address of it.
    let exported = exports.iter().flat_map(|export| &export.spec.ip_families);
    for family in exported.chain(existing.slices.iter().map(|slice| &slice.content.family)) {
        if !shape.families.contains(family) {
            shape.families.push(*family);
        }
    }
    let is_lasting = inputs.reads_failing || inputs.frozen.is_some();
    let is_disputed = is_inconsistent(existing, &shape, inputs.cluster);
    if is_disputed && !is_lasting {
        return None;
    } else if is_disputed {
        // No slice gets other endpoints or ports then, this cluster's included.
        let contents = || existing.slices.iter().map(|slice| &slice.content);
        exports.clear();
        unread_clusters.extend(contents().flat_map(|content| content.cluster.clone()));
        shape.ports = union_of_ports(contents().flat_map(|content| &content.ports));
    }
    let (policies, history) = (
        Policies::of(existing, &unread_clusters),
        policy.history(existing),
    );
    let unread = BTreeMap::from_iter(unread_clusters.iter().map(|id| {
        let owner = held_owner(inputs, existing, id);
        let export = held::export(&shape, &owner, policies.get(id), history.has_fallen(id));
        (id, (export, owner))
    }));
    let source_of = |slice: &ImportedSlice| unread.get(slice.content.cluster.as_ref()?);
    let kept = existing.slices.iter();
    let kept = Vec::from_iter(kept.filter_map(|one| Some((one, source_of(one)?))));
    // Release 0.2.0 did not mark them, so names stay while a first read is awaited.
    let may_be_peers = !is_lasting || existing.annotation(marks::KEEPS_NAMES).is_some();
    // Nothing tells then whether pods that have failed are the reason why other clusters serve.
    for export in exports.iter_mut().filter(|_| policies.is_absent()) {
        (export.members.iter_mut()).for_each(|member| member.has_been_ready = true);
    }
    let known = exports.len();
    for (slice, (export, owner)) in &kept {
        exports.push(held::part((export, owner), slice, may_be_peers));
    }
    let empty = (unread.iter()).filter(|(id, _)| existing.slices_of(id).next().is_none());
    exports.extend(empty.map(|(_, (export, _))| export.clone()));
    let findings = assessor.assess(&mut exports, left_out, existing);
    let (name, mut metadata) = (assessor.key.name(), import.metadata());
    let (mut routes, steering) =
        policy.steer((&shape, &exports), (existing, policies), &mut metadata);

    let mut restated = Vec::new();
    for ((slice, _), export) in kept.iter().zip(&exports[known..]) {
        let own = routes
            .iter()
            .filter(|route| std::ptr::eq(route.export, export));
        restated.extend(held::restate(slice, &held::outcomes(own), export.stale));
    }
    for slice in &existing.per_cluster_slices {
        if let Some((_, owner)) = source_of(slice) {
            let unfit = held::unfit(&routes, &owner.source.cluster);
            restated.extend(held::restate(slice, &unfit, owner.heartbeat.is_stale()));
        }
    }
    routes.retain(|route| route.member.held.is_none());
    let addressed = existing.per_cluster_services.iter();
    let addressed = addressed.filter_map(|service| PerCluster::cluster_of(name, &service.name));
    // A cluster may have come to be awaited between the writes of its first slice and of the status.
    let mut clusters = unread_clusters.clone();
    clusters.extend(import.clusters());
    Some(DesiredImport {
        metadata,
        clusters: Vec::from_iter(clusters),
        groups: groups(&shape, &routes, policy.zones),
        per_cluster: per_cluster(
            name,
            addressed,
            (&shape, &exports[..known], &routes),
            policy.zones,
        ),
        steering,
        restated,
        is_disputed,
        findings,
        shape: shape.clone(),
        unread_clusters,
        frozen: inputs.frozen.clone(),
    })
}

/// Whether a Service of ours contradicts the import's `shape`, or lacks a port of our `own` slices.
fn is_inconsistent(existing: &Existing, shape: &Shape, own: &ClusterId) -> bool {
    let numbers = |ports: &[Port]| ports.iter().map(Port::number).collect::<BTreeSet<_>>();
    let local = existing
        .slices_of(own)
        .filter(|one| one.manager == Manager::Us);
    let local_ports = Vec::from_iter(local.flat_map(|slice| &slice.content.ports));
    let services = existing.services.iter();
    services
        .filter(|one| one.manager == Manager::Us)
        .any(|service| {
            let offered = &service.content.ports;
            let is_offered = |port: &&Port| offered.iter().any(|other| other.name == port.name);
            service.ips.is_empty() != shape.is_headless()
                || numbers(offered) != numbers(&shape.ports)
                || !local_ports.iter().all(is_offered)
        })
}
