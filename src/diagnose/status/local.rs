//! Reads what this cluster has of one service.

use std::sync::Arc;

use kube::Api;
use kube::api::ListParams;

use crate::api::{Condition, ConditionStatus, ServiceExport, ServiceImport, marks};
use crate::diagnose::context::ControllerSettings;
use crate::diagnose::feed::Feed;
use crate::diagnose::kubernetes::{Kubernetes, ReadError, ReadResult, named, or_none};
use crate::diagnose::summary::ServiceSummary;
use crate::diagnose::survey::StoredService;
use crate::diagnose::traffic::ImporterView;
use crate::model::conditions::{READY, VALID};
use crate::model::export::local::{
    ExportContext, ExportObject, Invalid, ServiceObject, SliceObject, assemble,
};
use crate::model::export::settings::LastPublished;
use crate::model::import::merge::Export;
use crate::model::import::objects::{ImportObject, ImportedSlice};
use crate::model::policy::ClusterPolicy;
use crate::model::{ClusterId, LocalExport, Mode, ServiceKey, Source, Writer, ZoneMap, printable};

pub(crate) struct LocalObjects {
    pub source: Source,
    pub mode: Mode,
    /// `None` if the namespace does not exist.
    pub in_scope: Option<bool>,
    pub export: Option<(ExportObject, Result<LocalExport, Invalid>)>,
    pub import: Option<ImportObject>,
    pub slices: Vec<ImportedSlice>,
    pub policy: ClusterPolicy,
    /// Makes the export again, with what Cloud Map says was last published.
    pub reassemble: Option<Box<Reassemble>>,
}

type Reassemble = dyn Fn(&ExportObject, Option<&LastPublished>) -> Result<LocalExport, Invalid>;

fn values<T>(found: Vec<(ServiceKey, T)>) -> Vec<T> {
    found.into_iter().map(|(_, value)| value).collect()
}

/// The conditions of an object of this kind that show a problem, in words.
pub(crate) fn troubles(kind: &str, conditions: &[Condition]) -> impl Iterator<Item = String> {
    let is_problem = |condition: &&Condition| {
        [VALID, READY].contains(&condition.kind.as_str())
            != (condition.status == ConditionStatus::True)
            && (condition.status != ConditionStatus::Unknown || condition.kind == READY)
    };
    conditions.iter().filter(is_problem).map(move |one| {
        let (name, status) = (&one.kind, one.status.as_str());
        printable(&format!(
            "{kind} {name}={status} ({}): {}",
            one.reason, one.message
        ))
    })
}

impl LocalObjects {
    /// Gives annotations that do not parse their last published values, as the controller does.
    pub(crate) fn keep_last_values(&mut self, stored: &StoredService, feed: Option<&Feed>) {
        let own = stored
            .shares
            .iter()
            .find(|share| share.source == self.source);
        let beacon = feed.and_then(|feed| feed.beacons.get(&self.source));
        let last = LastPublished {
            spec: own.and_then(|share| share.spec()).cloned().map(Arc::new),
            cluster: beacon.map(|peer| peer.beacon.traffic()),
        };
        if let (Some((object, export)), Some(reassemble)) = (&mut self.export, &self.reassemble) {
            *export = reassemble(object, Some(&last));
        }
    }

    /// Replaces each exporter's share with the one that it has in this cluster's slices.
    pub(crate) fn set_real_shares(&self, service: &mut ServiceSummary, exports: &[Export]) {
        let (cluster, avoid) = (
            self.source.cluster.clone(),
            self.policy.avoid.good().cloned(),
        );
        let view =
            ImporterView::by_slices(cluster, exports, avoid.unwrap_or_default(), &self.slices);
        if let Some(view) = view.filter(|_| self.import.is_some()) {
            for exporter in &mut service.exporters {
                exporter.traffic = view.share_of(&exporter.cluster);
            }
        }
    }

    pub(crate) async fn read(
        kubernetes: &Kubernetes,
        cluster: ClusterId,
        settings: &ControllerSettings,
        key: &ServiceKey,
    ) -> ReadResult<Self> {
        let (api, namespace, name) = (&kubernetes.api, key.namespace(), key.name());
        let labelled = |label: &str| ListParams::default().labels(&format!("{label}={name}"));
        let slices = || Api::namespaced(kubernetes.client(), namespace);
        let (system, own_namespace) = tokio::try_join!(
            kubernetes.namespace("kube-system"),
            kubernetes.namespace(namespace)
        )?;
        let system = system.ok_or(ReadError::Missing("namespace kube-system"))?;
        let mut here = Self {
            source: Source {
                cluster,
                writer: Writer::Uid(Arc::clone(&system.uid)),
            },
            mode: settings.mode,
            in_scope: own_namespace
                .map(|own_namespace| settings.scope.admits(namespace, &own_namespace.labels)),
            export: None,
            import: None,
            slices: Vec::new(),
            policy: ClusterPolicy::new(settings.traffic, &system.settings),
            reassemble: None,
        };
        if settings.mode.exports() {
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
            let (in_scope, policy) = (here.in_scope == Some(true), here.policy.clone());
            let ignored_managers = settings.ignored_slice_managers.clone();
            let reassemble = move |export: &ExportObject, last: Option<&LastPublished>| {
                let context = ExportContext {
                    in_scope,
                    policy: &policy,
                    last,
                    zones: &ZoneMap::default(),
                    ignored_managers: &ignored_managers,
                };
                assemble(export, service.as_ref(), &slices, &context)
            };
            here.export = export.map(|export| {
                let assembled = reassemble(&export, None);
                (export, assembled)
            });
            here.reassemble = Some(Box::new(reassemble));
        }
        if settings.mode.imports() {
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
