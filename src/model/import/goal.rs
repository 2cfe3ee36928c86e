//! Decides what an import should be.

mod inputs;
mod per_cluster;
mod unread;

use std::collections::{BTreeMap, BTreeSet};

use super::assess::Assessor;
use super::freshness;
use super::merge::{Export, merge};
use super::metadata::OwnMetadata;
use super::objects::Existing;
use super::plan::DesiredImport;
use super::routes::groups;
use super::steer::{History, Policies, has_peers};
use crate::api::marks;
use crate::model::health::Heartbeat;
use crate::model::view::{Awaited, View};
use crate::model::{ClusterId, KeyFilter, Liveness, LocalExport, Share, Target};
pub(crate) use inputs::{ImportInputs, Policy};
use per_cluster::per_cluster;
use unread::keep_remote_endpoints;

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

/// The clusters in the import whose endpoints can only be learned from Cloud Map.
fn remote_sources(inputs: &ImportInputs, existing: &Existing) -> BTreeSet<ClusterId> {
    let listed = existing.import.iter().flat_map(|import| import.clusters());
    let of_slices = (existing.slices.iter()).filter_map(|one| one.content.cluster.clone());
    let own_id_is_remote = inputs.local.is_none()
        && (inputs.own_sources.is_empty() || existing.has_stamps_of(inputs.cluster));
    let all = listed.chain(of_slices);
    all.filter(|id| id != inputs.cluster || own_id_is_remote)
        .collect()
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
    // Until this leader has a history, the one that the import records counts.
    let recorded =
        (policy.history.is_empty()).then(|| History::inherit(existing.annotation(marks::FALLBACK)));
    let history = recorded.as_ref().unwrap_or(policy.history);
    let policy = &Policy { history, ..*policy };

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
    let (routes, steering) = policy.steer((shape, &exports), Policies::default(), &mut metadata);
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
