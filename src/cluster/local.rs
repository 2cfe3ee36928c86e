//! What both sides need to know of this cluster: its caches, read through the settings.

use std::sync::Arc;

use super::Caches;
use crate::model::export::local::{ExportContext, Invalid, assemble};
use crate::model::{CurrentOrigin, LocalExport, NamespaceScope, ServiceKey, ZoneMap};

pub(crate) struct LocalState {
    pub caches: Caches,
    pub scope: NamespaceScope,
    pub zones: ZoneMap,
    pub ignored_slice_managers: Vec<String>,
    /// Applies unless `kube-system` has the annotation.
    pub starts_drained: bool,
    /// Origins whose imports may be removed: `--confirm-move-from`.
    pub confirmed_moves: Vec<String>,
}

/// What this cluster has to export under one name.
pub(crate) enum ExportState {
    /// There is no ServiceExport, or it is being deleted.
    Absent,
    /// The watch of namespaces is behind that of exports.
    Unknown,
    Invalid(Invalid),
    Valid(LocalExport),
}

impl LocalState {
    pub(crate) fn is_drained(&self) -> bool {
        let system = self.caches.namespaces.named("kube-system");
        system
            .and_then(|system| system.drained)
            .unwrap_or(self.starts_drained)
    }

    /// `None` if the namespace does not exist.
    pub(crate) fn in_scope(&self, namespace: &str) -> Option<bool> {
        let object = self.caches.namespaces.named(namespace)?;
        Some(self.scope.admits(namespace, &object.labels))
    }

    /// Whether the namespace exists and is not terminating.
    pub(crate) fn is_active(&self, namespace: &str) -> bool {
        let object = self.caches.namespaces.named(namespace);
        object.is_some_and(|object| !object.terminating)
    }

    /// Whether this cluster exports the service, or would import it.
    pub(crate) fn is_interested_in(&self, key: &ServiceKey) -> bool {
        self.caches.export.exports.get(key).is_some()
            || self.caches.mode.imports() && self.in_scope(key.namespace()) == Some(true)
    }

    pub(crate) fn export_state(&self, key: &ServiceKey) -> ExportState {
        let caches = &self.caches.export;
        let Some(export) = caches.exports.get(key).filter(|export| !export.deleting) else {
            return ExportState::Absent;
        };
        let Some(in_scope) = self.in_scope(key.namespace()) else {
            return ExportState::Unknown;
        };
        let facts = ExportContext {
            in_scope,
            drained: self.is_drained(),
            zones: &self.zones,
            ignored_managers: &self.ignored_slice_managers,
        };
        let (service, slices) = (caches.services.get(key), caches.slices.of_service(key));
        assemble(
            &export,
            service.as_deref(),
            slices.iter().map(Arc::as_ref),
            &facts,
        )
        .map_or_else(ExportState::Invalid, ExportState::Valid)
    }

    /// Why the service must stay as it is: its import came from somewhere else than `place`.
    pub(crate) fn frozen(&self, key: &ServiceKey, place: &CurrentOrigin) -> Option<String> {
        let import = self.caches.import.imports.get(key)?;
        let recorded = import.origin()?;
        let confirmed = self.confirmed_moves.iter().any(|origin| origin == recorded);
        (!confirmed && place.differs_from(recorded)).then(|| place.explain(recorded))
    }
}
