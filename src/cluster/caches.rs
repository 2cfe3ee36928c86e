//! The reflectors of one process, and the watches that feed them.

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use kube_runtime::watcher::Config;

use super::api_server::all_custom;
use super::projections::{AwsSlice, NamespaceObject};
use super::store::Reflect;
use super::watch::watch;
use super::{ApiServer, Store};
use crate::api::{ServiceExport, ServiceImport, marks};
use crate::model::export::local::{ExportObject, ServiceObject, SliceObject};
use crate::model::import::objects::{DerivedService, Existing, ImportObject, ImportedSlice};
use crate::model::{Mode, ServiceKey};

/// The stores of a side that does not run stay empty.
pub(crate) struct Caches {
    pub mode: Mode,
    pub namespaces: Store<NamespaceObject>,
    pub export: ExportCaches,
    pub import: ImportCaches,
}

#[derive(Default)]
pub(crate) struct ExportCaches {
    pub exports: Store<ExportObject>,
    pub services: Store<ServiceObject>,
    pub slices: Store<SliceObject>,
    pub aws_slices: Store<AwsSlice>,
}

#[derive(Default)]
pub(crate) struct ImportCaches {
    pub imports: Store<ImportObject>,
    pub services: Store<DerivedService>,
    pub slices: Store<ImportedSlice>,
}

impl ImportCaches {
    pub(crate) fn existing(&self, key: &ServiceKey) -> Existing {
        Existing {
            import: self.imports.get(key),
            services: self.services.of_service(key),
            slices: self.slices.of_service(key),
        }
    }
}

impl Caches {
    pub(crate) fn new(mode: Mode) -> Self {
        Self {
            mode,
            namespaces: Store::default(),
            export: ExportCaches::default(),
            import: ImportCaches::default(),
        }
    }

    /// Runs until dropped. Where both sides need a kind, they share one watch.
    pub(crate) async fn run(&self, api: &ApiServer) {
        let Self {
            mode,
            export,
            import,
            ..
        } = self;
        let mut services: Vec<&dyn Reflect<Service>> = Vec::new();
        let mut slices: Vec<&dyn Reflect<EndpointSlice>> = Vec::new();
        if mode.exports() {
            services.push(&export.services);
            slices.push(&export.slices);
            slices.push(&export.aws_slices);
        }
        if mode.imports() {
            services.push(&import.services);
            slices.push(&import.slices);
        }
        let all = Config::default;
        let not_ours = format!("{}!={}", marks::SLICE_MANAGED_BY, marks::CONTROLLER);
        let (which_services, which_slices) = match mode {
            Mode::Both => (all(), all()),
            Mode::Export => (all(), all().labels(&not_ours)),
            Mode::Import => (
                all().labels(marks::MCS_SERVICE),
                all().labels(marks::MCS_SERVICE),
            ),
        };
        tokio::join!(
            biased;
            async { watch(api, "Namespace", Api::all, all(), &[&self.namespaces]).await },
            watch(api, "Service", Api::all, which_services, &services),
            watch(api, "EndpointSlice", Api::all, which_slices, &slices),
            async {
                if mode.exports() {
                    let exports = all_custom::<ServiceExport>;
                    watch(api, "ServiceExport", exports, all(), &[&export.exports]).await;
                }
            },
            async {
                if mode.imports() {
                    let imports = all_custom::<ServiceImport>;
                    watch(api, "ServiceImport", imports, all(), &[&import.imports]).await;
                }
            },
        );
    }

    pub(crate) async fn synced(&self) {
        self.namespaces.synced().await;
        if self.mode.exports() {
            self.export.exports.synced().await;
            self.export.services.synced().await;
            self.export.slices.synced().await;
        }
        if self.mode.imports() {
            self.import.imports.synced().await;
            self.import.services.synced().await;
            self.import.slices.synced().await;
        }
    }
}
