//! The reflectors of one process, and the watches that feed them.

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use kube::api::DynamicObject;
use kube_runtime::watcher::Config;

use super::api_server::all_custom;
use super::projections::{AwsSlice, NamespaceObject};
use super::store::Reflect;
use super::watch::watch;
use super::{ApiServer, Store};
use crate::api::{ExportedSelectors, ServiceExport, ServiceImport, marks};
use crate::model::export::automatic::{AnnotatedService, Candidate};
use crate::model::export::local::{ExportObject, ServiceObject, SliceObject};
use crate::model::export::selectors::SelectorsObject;
use crate::model::external::{ExternalService, ExternalSlice};
use crate::model::import::objects::{DerivedService, Existing, ImportObject, ImportedSlice};
use crate::model::{Integrations, Mode, ServiceKey};

/// The stores of a side that does not run stay empty, but for that of derived Services.
pub(crate) struct Caches {
    pub mode: Mode,
    pub namespaces: Store<NamespaceObject>,
    pub annotated: Store<AnnotatedService>,
    pub export: ExportCaches,
    pub import: ImportCaches,
    pub integrations: Integrations,
    pub external: ExternalCaches,
    pub candidates: Store<Candidate>,
}

#[derive(Default)]
pub(crate) struct ExternalCaches {
    pub services: Store<ExternalService>,
    pub slices: Store<ExternalSlice>,
}

#[derive(Default)]
pub(crate) struct ExportCaches {
    pub exports: Store<ExportObject>,
    pub services: Store<ServiceObject>,
    pub slices: Store<SliceObject>,
    pub aws_slices: Store<AwsSlice>,
    pub selectors: Store<SelectorsObject>,
}

#[derive(Default)]
pub(crate) struct ImportCaches {
    pub imports: Store<ImportObject>,
    pub services: Store<DerivedService>,
    pub slices: Store<ImportedSlice>,
}

impl ImportCaches {
    pub(crate) fn existing(&self, key: &ServiceKey) -> Existing {
        let (services, slices) = (self.services.of_service(key), self.slices.of_service(key));
        let (per_cluster_services, services) = services
            .into_iter()
            .partition(|one| one.content.per_cluster);
        let (per_cluster_slices, slices) =
            slices.into_iter().partition(|one| one.content.per_cluster);
        Existing {
            import: self.imports.get(key),
            services,
            slices,
            per_cluster_services,
            per_cluster_slices,
            ..Existing::default()
        }
    }
}

impl Caches {
    pub(crate) fn new(mode: Mode, integrations: Integrations) -> Self {
        Self {
            mode,
            namespaces: Store::default(),
            annotated: Store::default(),
            export: ExportCaches::default(),
            import: ImportCaches::default(),
            integrations,
            external: ExternalCaches::default(),
            candidates: Store::default(),
        }
    }

    /// Runs until dropped. Where both sides need a kind, they share one watch.
    pub(crate) async fn run(&self, api: &ApiServer) {
        let (mode, export, import) = (self.mode, &self.export, &self.import);
        let mut services: Vec<&dyn Reflect<Service>> = vec![&import.services, &self.annotated];
        let mut slices: Vec<&dyn Reflect<EndpointSlice>> = Vec::new();
        let mut exports: Vec<&dyn Reflect<DynamicObject>> = Vec::new();
        let mut imports: Vec<&dyn Reflect<DynamicObject>> = Vec::new();
        let mut selectors: Vec<&dyn Reflect<DynamicObject>> = Vec::new();
        if mode.exports() {
            exports.push(&export.exports);
            services.push(&export.services);
            slices.push(&export.slices);
            slices.push(&export.aws_slices);
        }
        if mode.imports() {
            imports.push(&import.imports);
            slices.push(&import.slices);
        }
        if self.integrations.external {
            services.push(&self.external.services);
            slices.push(&self.external.slices);
        }
        if self.integrations.auto_export {
            services.push(&self.candidates);
        }
        if self.integrations.selectors {
            selectors.push(&export.selectors);
        }
        let all = Config::default;
        let not_ours = format!("{}!={}", marks::SLICE_MANAGED_BY, marks::CONTROLLER);
        let imported = format!(
            "{} in ({},{})",
            marks::SLICE_MANAGED_BY,
            marks::CONTROLLER,
            marks::AWS_CONTROLLER
        );
        let (which_services, which_slices) = match mode {
            Mode::Both => (all(), all()),
            Mode::Export => (all(), all().labels(&not_ours)),
            // No selector can ask for an annotation.
            Mode::Import if self.integrations.external => (all(), all()),
            Mode::Import => (all().labels(marks::MCS_SERVICE), all().labels(&imported)),
        };
        let (all_exports, all_imports) = (all_custom::<ServiceExport>, all_custom::<ServiceImport>);
        tokio::join!(
            biased;
            async { watch(api, "Namespace", Api::all, all(), &[&self.namespaces]).await },
            watch(api, "Service", Api::all, which_services, &services),
            watch(api, "EndpointSlice", Api::all, which_slices, &slices),
            watch(api, "ServiceExport", all_exports, all(), &exports),
            watch(api, "ServiceImport", all_imports, all(), &imports),
            watch(api, "ExportedSelectors", all_custom::<ExportedSelectors>, all(), &selectors),
        );
    }

    pub(crate) async fn synced(&self) {
        self.namespaces.synced().await;
        self.import.services.synced().await;
        if self.integrations.external {
            self.external.services.synced().await;
            self.external.slices.synced().await;
        }
        if self.integrations.auto_export {
            self.candidates.synced().await;
        }
        if self.mode.exports() {
            self.export.exports.synced().await;
            self.export.services.synced().await;
            self.export.slices.synced().await;
        }
        if self.mode.imports() {
            self.import.imports.synced().await;
            self.import.slices.synced().await;
        }
    }
}
