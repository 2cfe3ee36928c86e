//! Decides what an import should be, from what is known and, just as much, from what is not.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::merge::{Export, Shape, merge};
use super::objects::{DerivedService, Existing, ImportMetadata, ImportedSlice, Manager};
use super::plan::Wanted;
use super::routes::{Policy, groups};
use crate::api::ServiceType;
use crate::model::export::local::LocalExport;
use crate::model::view::View;
use crate::model::{ClusterId, KeyFilter, Origin, Port, Source};

pub struct Knowledge<'a> {
    pub cluster: &'a ClusterId,
    /// What this cluster exports. It is taken from here, so that it stays current without Cloud Map.
    pub local: Option<&'a LocalExport>,
    /// The sources in Cloud Map that `local` speaks for.
    pub own: &'a [Source],
    pub view: Option<&'a View>,
    /// Without a view: reads have failed, rather than not happened yet.
    pub blind: bool,
    pub origin: &'a Origin,
    /// Why the import is not this clusterset's to change.
    pub frozen: Option<String>,
}

#[derive(Debug)]
pub enum Goal {
    /// Too little is known to change anything.
    Wait,
    /// No cluster exports the service.
    Nothing,
    Import(Box<Wanted>),
}

/// Every cluster's export, with this cluster's from local state.
pub fn exports(knowledge: &Knowledge, view: Option<&View>, existing: &Existing) -> Vec<Export> {
    let remote = view
        .iter()
        .flat_map(|view| &view.shares)
        .filter(|share| match knowledge.local {
            Some(_) => share.source.cluster != *knowledge.cluster,
            None => !knowledge.own.contains(&share.source),
        });
    let mut exports = Export::remote(remote, |cluster| existing.was_stale(cluster));
    exports.extend(
        knowledge
            .local
            .map(|local| Export::local(knowledge.cluster, local)),
    );
    exports
}

/// The clusters in the import whose endpoints can only be learned from Cloud Map.
fn remote_sources(knowledge: &Knowledge, existing: &Existing) -> Vec<(ClusterId, u64)> {
    let mut sources = existing.sources();
    // A slice of our own cluster has a stamp only if it was imported from a twin.
    sources.retain(|(cluster, stamp)| {
        cluster != knowledge.cluster
            || knowledge.local.is_none() && (knowledge.own.is_empty() || *stamp > 0)
    });
    sources
}

/// Whether the view may be older than what an earlier leader made of the import.
pub fn is_behind(knowledge: &Knowledge, existing: &Existing) -> bool {
    let sources = remote_sources(knowledge, existing);
    let misses_a_late_write = |view: &View, slice: &ImportedSlice| {
        let is_its_source =
            |(cluster, _): &&(ClusterId, u64)| Some(cluster) == slice.content.cluster.as_ref();
        let source = sources.iter().find(is_its_source);
        source.is_some_and(|(cluster, _)| view.misses_a_late_write(cluster, slice))
    };
    knowledge.view.is_some_and(|view| {
        sources
            .iter()
            .any(|(cluster, stamp)| view.is_behind(cluster, *stamp))
            || existing
                .slices
                .iter()
                .any(|slice| misses_a_late_write(view, slice))
    })
}

pub fn goal(
    knowledge: &Knowledge,
    existing: &Existing,
    filter: &KeyFilter,
    policy: &Policy,
) -> Goal {
    let view = knowledge
        .view
        .filter(|_| knowledge.frozen.is_none() && !is_behind(knowledge, existing));
    let standing: BTreeSet<_> = remote_sources(knowledge, existing)
        .into_iter()
        .map(|(cluster, _)| cluster)
        .collect();
    let exports = exports(knowledge, view, existing);
    let on_its_own =
        knowledge.blind && knowledge.frozen.is_none() && standing.is_empty() && !exports.is_empty();
    if view.is_none() && !on_its_own {
        return hold(knowledge, existing, &exports, standing, policy)
            .map_or(Goal::Wait, |wanted| Goal::Import(wanted.into()));
    }
    let Some(merged) = merge(&exports) else {
        return Goal::Nothing;
    };

    // The account is not known before a listing, nor while the namespace is missing.
    let recorded = existing.import.as_ref().and_then(|import| import.origin());
    let origin = match recorded {
        Some(recorded)
            if knowledge.origin.account.is_none() && knowledge.origin.is_like(recorded) =>
        {
            recorded.into()
        }
        _ => knowledge.origin.to_string(),
    };
    Goal::Import(Box::new(Wanted {
        metadata: ImportMetadata::new(
            &merged.labels,
            &merged.annotations,
            |key| filter.admits(key),
            origin,
        ),
        groups: groups(&merged.shape, &exports, &[], policy),
        shape: merged.shape,
        clusters: merged.clusters,
        standing: BTreeSet::new(),
        frozen: None,
    }))
}

/// The import stands as it is, but for this cluster's own endpoints.
fn hold(
    knowledge: &Knowledge,
    existing: &Existing,
    local: &[Export],
    standing: BTreeSet<ClusterId>,
    policy: &Policy,
) -> Option<Wanted> {
    let import = existing
        .import
        .as_ref()
        .filter(|import| import.manager == Manager::Us)?;
    let shape = Shape::from_spec(import.spec.as_ref()?);
    // Something was edited, and only Cloud Map can tell what.
    if existing.services.iter().any(|service| {
        contradicts(service, &shape) || lacks_a_local_port(service, existing, knowledge.cluster)
    }) {
        return None;
    }
    let remote = existing.slices.iter().map(Arc::as_ref);
    let remote: Vec<_> = remote
        .filter(|s| {
            s.content
                .cluster
                .as_ref()
                .is_some_and(|id| standing.contains(id))
        })
        .collect();
    Some(Wanted {
        metadata: ImportMetadata::of(import),
        clusters: import
            .status
            .clusters
            .iter()
            .filter_map(|status| status.cluster.parse().ok())
            .collect(),
        groups: groups(&shape, local, &remote, policy),
        shape,
        standing,
        frozen: knowledge.frozen.clone(),
    })
}

fn lacks_a_local_port(service: &DerivedService, existing: &Existing, cluster: &ClusterId) -> bool {
    let offered = &service.content.ports;
    let local = existing.slices.iter().filter(|slice| {
        slice.manager == Manager::Us && slice.content.cluster.as_ref() == Some(cluster)
    });
    let mut ports = local.flat_map(|slice| &slice.content.ports);
    service.manager == Manager::Us
        && ports.any(|port| !offered.iter().any(|other| other.name == port.name))
}

fn contradicts(service: &DerivedService, shape: &Shape) -> bool {
    let numbers = |ports: &[Port]| ports.iter().map(Port::number).collect::<BTreeSet<_>>();
    service.manager == Manager::Us
        && (service.ips.is_empty() != (shape.service_type == ServiceType::Headless)
            || numbers(&service.content.ports) != numbers(&shape.ports))
}
