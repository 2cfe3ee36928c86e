//! The goal of an import while some of its clusters have not been read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::inputs::{ImportInputs, Policy};
use super::per_cluster::per_cluster;
use crate::api::marks;
use crate::model::health::{Heartbeat, Owner};
use crate::model::import::assess::Assessor;
use crate::model::import::held;
use crate::model::import::merge::{Export, Shape, union_of_ports};
use crate::model::import::objects::{Existing, ImportedSlice, Manager};
use crate::model::import::plan::{DesiredImport, PerCluster, SliceWrite};
use crate::model::import::routes::{Route, groups};
use crate::model::import::steer::Policies;
use crate::model::{ClusterId, Port, Share};

/// What the import records of each unread cluster's export, and that export's owner.
type Unread<'a> = BTreeMap<&'a ClusterId, (Export, Arc<Owner>)>;

fn source_of<'a>(unread: &'a Unread, slice: &ImportedSlice) -> Option<&'a (Export, Arc<Owner>)> {
    unread.get(slice.content.cluster.as_ref()?)
}

/// The owner of a slice whose cluster is unread. Reads that are too old for its endpoints may still
/// tell of its heartbeat.
fn held_owner(inputs: &ImportInputs, existing: &Existing, cluster: &ClusterId) -> Arc<Owner> {
    let view = inputs.view.filter(|_| inputs.frozen.is_none());
    let shares = view.into_iter().flat_map(|view| &view.shares);
    let shares = Vec::from_iter(shares.filter(|share| share.source.cluster == *cluster));
    let inherited = existing.heartbeat_of(cluster);
    let is_local = cluster == inputs.cluster && !existing.has_stamps_of(cluster);
    Arc::new(match shares[..] {
        _ if is_local => Owner::local(cluster),
        [only] if only.status.is_some() => Owner::of(only, inherited),
        _ if inputs.reads_failing => Owner::named(cluster, inherited.max(Heartbeat::Silent)),
        _ => Owner::named(cluster, inherited),
    })
}

/// Keeps the import and the endpoints of `unread_clusters`, and updates those of the known `exports`.
pub(super) fn keep_remote_endpoints(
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
    let mut shape = recorded_shape(existing, &exports)?;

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
    let policies = Policies::of(existing, &unread_clusters);
    let unread = BTreeMap::from_iter(unread_clusters.iter().map(|id| {
        let owner = held_owner(inputs, existing, id);
        let has_fallen = policy.history.has_fallen(id);
        let export = held::export(&shape, &owner, policies.get(id), has_fallen);
        (id, (export, owner))
    }));

    let kept = existing.slices.iter();
    let kept = Vec::from_iter(kept.filter_map(|one| Some((one, source_of(&unread, one)?))));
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
    let (mut routes, steering) = policy.steer((&shape, &exports), policies, &mut metadata);

    let kept = kept.iter().map(|(slice, _)| *slice).zip(&exports[known..]);
    let restated = restated(existing, kept, &unread, &routes);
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

/// The import's. It lists no family before its Service has an address of it, so those are added.
fn recorded_shape(existing: &Existing, exports: &[Export]) -> Option<Shape> {
    let mut shape = Shape::from_spec(existing.import.as_ref()?.spec.as_ref()?);
    let exported = exports.iter().flat_map(|export| &export.spec.ip_families);
    for family in exported.chain(existing.slices.iter().map(|slice| &slice.content.family)) {
        if !shape.families.contains(family) {
            shape.families.push(*family);
        }
    }
    Some(shape)
}

/// The writes that make the unread clusters' slices follow `routes`. `kept` are the import's own
/// slices of those, each with the export that stands for it.
fn restated<'a>(
    existing: &Existing,
    kept: impl Iterator<Item = (&'a Arc<ImportedSlice>, &'a Export)>,
    unread: &Unread,
    routes: &[Route],
) -> Vec<SliceWrite> {
    let of_import = kept.filter_map(|(slice, export)| {
        let own = routes.iter().filter(|one| std::ptr::eq(one.export, export));
        held::restate(slice, &held::outcomes(own), export.stale)
    });
    let per_cluster = existing.per_cluster_slices.iter().filter_map(|slice| {
        let (export, _) = source_of(unread, slice)?;
        held::restate(slice, &held::unfit(routes, &export.cluster), export.stale)
    });
    of_import.chain(per_cluster).collect()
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
