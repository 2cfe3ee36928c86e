//! What both sides need to know of this cluster: its caches, read through the settings.

use std::sync::Arc;

use super::Caches;
use crate::model::export::local::{ExportContext, Invalid, assemble};
use crate::model::export::settings::LastPublished;
use crate::model::external::parse_source;
use crate::model::import::objects::Manager;
use crate::model::policy::{Annotations, ClusterFlags, ClusterPolicy};
use crate::model::{Layout, LocalExport, NamespaceScope, ServiceKey, ZoneMap};

pub(crate) struct LocalState {
    pub caches: Caches,
    pub scope: NamespaceScope,
    pub layout: Layout,
    pub zones: ZoneMap,
    pub ignored_slice_managers: Vec<String>,
    pub flags: ClusterFlags,
}

/// What this cluster has to export under one name.
pub(crate) enum ExportState {
    /// There is no ServiceExport, or it is being deleted.
    Absent,
    /// The watch of namespaces is behind that of exports, or the last value of a bad annotation is
    /// yet to be read.
    Unknown,
    Invalid(Invalid),
    Valid(LocalExport),
}

impl LocalState {
    /// The annotations of `kube-system`.
    pub(crate) fn settings(&self) -> Annotations {
        let system = self.caches.namespaces.named("kube-system");
        system
            .map(|system| system.settings.clone())
            .unwrap_or_default()
    }

    pub(crate) fn policy(&self) -> ClusterPolicy {
        ClusterPolicy::new(self.flags, &self.settings())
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

    pub(crate) fn export_state(
        &self,
        key: &ServiceKey,
        last: impl FnOnce() -> Option<LastPublished>,
    ) -> ExportState {
        let caches = &self.caches.export;
        let Some(export) = caches.exports.get(key).filter(|export| !export.deleting) else {
            return ExportState::Absent;
        };
        let Some(in_scope) = self.in_scope(key.namespace()) else {
            return ExportState::Unknown;
        };
        let external = self.caches.external.services.get(key);
        if external
            .is_some_and(|service| parse_source(&service.source) == Some(self.layout.locate(key)))
        {
            return ExportState::Invalid(Invalid::ExportsToItsSource);
        }
        let last = last();
        let facts = ExportContext {
            in_scope,
            policy: &self.policy(),
            last: last.as_ref(),
            zones: &self.zones,
            ignored_managers: &self.ignored_slice_managers,
        };
        let (service, slices) = (caches.services.get(key), caches.slices.of_service(key));
        let slices = slices.iter().map(Arc::as_ref);
        match assemble(&export, service.as_deref(), slices, &facts) {
            Ok(export) => ExportState::Valid(export),
            Err(Invalid::LastUnknown) => ExportState::Unknown,
            Err(Invalid::NoService) if self.caches.import.services.get(key).is_some() => {
                ExportState::Invalid(Invalid::Derived)
            }
            Err(invalid) => ExportState::Invalid(invalid),
        }
    }

    /// Whether a user's objects show that a Service of this name is theirs, even while there is none.
    pub(crate) fn is_users_name(&self, key: &ServiceKey) -> bool {
        let (export, import) = (&self.caches.export, self.caches.import.imports.get(key));
        export.exports.get(key).is_some()
            || !export.slices.of_service(key).is_empty()
            || import.is_some_and(|one| one.manager == Manager::Other || one.declared.is_some())
    }
}
