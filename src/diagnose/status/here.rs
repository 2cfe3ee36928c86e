//! Reads what this cluster has of one service.

use std::sync::Arc;

use kube::Api;
use kube::api::ListParams;

use crate::api::{ServiceExport, ServiceImport, marks};
use crate::diagnose::context::Running;
use crate::diagnose::kubernetes::{Kubernetes, Read, Unread, named, or_none};
use crate::model::export::local::{
    ExportContext, ExportObject, Invalid, LocalExport, ServiceObject, SliceObject, assemble,
};
use crate::model::import::objects::{ImportObject, ImportedSlice};
use crate::model::{ClusterId, Mode, ServiceKey, Source, Writer, ZoneMap};

pub struct Here {
    pub source: Source,
    pub mode: Mode,
    /// `None` if the namespace does not exist.
    pub in_scope: Option<bool>,
    pub export: Option<(ExportObject, Result<LocalExport, Invalid>)>,
    pub import: Option<ImportObject>,
    pub slices: Vec<ImportedSlice>,
}

fn values<T>(found: Vec<(ServiceKey, T)>) -> Vec<T> {
    found.into_iter().map(|(_, value)| value).collect()
}

impl Here {
    pub async fn read(
        kubernetes: &Kubernetes,
        cluster: ClusterId,
        running: &Running,
        key: &ServiceKey,
    ) -> Read<Self> {
        let (api, namespace, name) = (&kubernetes.api, key.namespace(), key.name());
        let labelled = |label: &str| ListParams::default().labels(&format!("{label}={name}"));
        let slices = || Api::namespaced(kubernetes.client(), namespace);
        let (system, home) = tokio::try_join!(
            kubernetes.namespace("kube-system"),
            kubernetes.namespace(namespace)
        )?;
        let system = system.ok_or(Unread::Missing("namespace kube-system"))?;
        let mut here = Self {
            source: Source {
                cluster,
                writer: Writer::Uid(Arc::clone(&system.uid)),
            },
            mode: running.mode,
            in_scope: home.map(|home| running.scope.admits(namespace, &home.labels)),
            export: None,
            import: None,
            slices: Vec::new(),
        };
        if running.mode.exports() {
            let exports = kubernetes.project(
                "ServiceExports",
                api.custom::<ServiceExport>(namespace),
                named(name),
            );
            let export: Option<ExportObject> = values(or_none(exports.await)?).pop();
            let services = kubernetes.project(
                "Services",
                Api::namespaced(kubernetes.client(), namespace),
                named(name),
            );
            let service: Option<ServiceObject> = values(services.await?).pop();
            let slices =
                kubernetes.project("EndpointSlices", slices(), labelled(marks::SLICE_SERVICE));
            let slices: Vec<SliceObject> = values(slices.await?);
            let facts = ExportContext {
                in_scope: here.in_scope == Some(true),
                drained: system.drained.unwrap_or(false),
                zones: &ZoneMap::default(),
            };
            here.export = export.map(|export| {
                let offer = assemble(&export, service.as_ref(), &slices, &facts);
                (export, offer)
            });
        }
        if running.mode.imports() {
            let imports = kubernetes.project(
                "ServiceImports",
                api.custom::<ServiceImport>(namespace),
                named(name),
            );
            here.import = values(or_none(imports.await)?).pop();
            here.slices = values(
                kubernetes
                    .project("EndpointSlices", slices(), labelled(marks::MCS_SERVICE))
                    .await?,
            );
        }
        Ok(here)
    }
}
