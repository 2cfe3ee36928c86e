//! Reads what this cluster has of one service.

use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Service as KubeService;
use kube::Api;
use kube::api::ListParams;

use crate::api::{ServiceExport, ServiceImport, marks};
use crate::cluster::Projection;
use crate::diagnose::context::Context;
use crate::diagnose::doctor::{Finding, unserved};
use crate::diagnose::kubernetes::{Kubernetes, ReadResult, named, or_none};
use crate::diagnose::read::{Clusterset, Service};
use crate::diagnose::settings::ControllerSettings;
use crate::diagnose::summary::{ServiceSummary, exports};
use crate::diagnose::traffic::{TrafficShare, shares};
use crate::model::export::local::{
    ExportContext, ExportObject, Invalid, ServiceObject, SliceObject, assemble,
};
use crate::model::export::settings::LastPublished;
use crate::model::import::objects::{DerivedService, ImportObject, ImportedSlice};
use crate::model::import::steer::Viewpoint;
use crate::model::policy::{ClusterPolicy, Clusters};
use crate::model::{LocalExport, ServiceKey, Source, Writer, ZoneMap, printable};

pub(crate) struct LocalObjects {
    pub source: Source,
    pub settings: ControllerSettings,
    pub policy: ClusterPolicy,
    pub avoid: Clusters,
    /// `None` if the namespace does not exist.
    pub in_scope: Option<bool>,
    pub objects: Objects,
}

#[derive(Default)]
pub(crate) struct Objects {
    pub export: Option<(ExportObject, Result<LocalExport, Invalid>)>,
    /// The Service of this name, with its selector as kubectl takes it.
    pub service: Option<(Option<ServiceObject>, String)>,
    pub own_slices: Vec<SliceObject>,
    pub import: Option<ImportObject>,
    pub slices: Vec<ImportedSlice>,
    /// The cluster IPs of the import's derived Services.
    pub derived_ips: Vec<IpAddr>,
    /// Why `clusterset.local` does not resolve here.
    pub dns: Option<Finding>,
}

fn values<T>(found: ReadResult<Vec<(ServiceKey, T)>>) -> ReadResult<Vec<T>> {
    Ok(or_none(found)?.into_iter().map(|(_, one)| one).collect())
}

impl Objects {
    async fn read(cluster: &Kubernetes, context: &Context, key: &ServiceKey) -> ReadResult<Self> {
        let (mode, namespace, name) = (context.settings.mode, key.namespace(), key.name());
        let labelled = |label: &str| ListParams::default().labels(&format!("{label}={name}"));
        let slices = || Api::namespaced(cluster.client(), namespace);
        let services = || Api::namespaced(cluster.client(), namespace);
        let with_selector = |service: &KubeService| {
            let pairs = service.spec.as_ref()?.selector.iter().flatten();
            let pairs: Vec<_> = pairs.map(|(key, value)| format!("{key}={value}")).collect();
            Some((ServiceObject::project(service), printable(&pairs.join(","))))
        };
        let service = cluster.list("Services", services(), named(name), with_selector);
        let mut found = Self {
            service: service.await?.pop(),
            ..Self::default()
        };
        if mode.exports() {
            let api = cluster.api.custom::<ServiceExport>(namespace);
            let export = values(cluster.project("ServiceExports", api, named(name)).await)?.pop();
            found.export = export.map(|export| (export, Err(Invalid::LastUnknown)));
            let own = labelled(marks::SLICE_SERVICE);
            found.own_slices = values(cluster.project("EndpointSlices", slices(), own).await)?;
        }
        if mode.imports() {
            let api = cluster.api.custom::<ServiceImport>(namespace);
            found.import = values(cluster.project("ServiceImports", api, named(name)).await)?.pop();
            let ours = || labelled(marks::MCS_SERVICE);
            found.slices = values(cluster.project("EndpointSlices", slices(), ours()).await)?;
            let derived = cluster.project::<DerivedService>("Services", services(), ours());
            found.derived_ips = derived
                .await?
                .into_iter()
                .flat_map(|one| one.1.ips)
                .collect();
            found.dns = unserved(cluster).await?;
        }
        Ok(found)
    }
}

impl LocalObjects {
    pub(crate) async fn read(context: &Context, key: &ServiceKey) -> Result<Self, String> {
        let read = async { Objects::read(context.kubernetes()?, context, key).await };
        let objects = read.await.map_err(|why| why.to_string())?;
        let system = context.system().map_err(|why| why.to_string())?;
        let policy = ClusterPolicy::new(context.settings.traffic, &system.settings);
        let mut here = Self {
            source: Source {
                cluster: context.cluster.clone()?,
                writer: Writer::Uid(system.uid.clone()),
            },
            settings: context.settings.clone(),
            avoid: policy.avoid.good().cloned().unwrap_or_default(),
            policy,
            in_scope: context.in_scope(key.namespace()),
            objects,
        };
        here.assemble(None);
        Ok(here)
    }

    fn assemble(&mut self, last: Option<&LastPublished>) {
        let context = ExportContext {
            in_scope: self.in_scope == Some(true),
            policy: &self.policy,
            last,
            zones: &ZoneMap::default(),
            ignored_managers: &self.settings.ignored_slice_managers,
        };
        let objects = &mut self.objects;
        let service = objects.service.as_ref().and_then(|(one, _)| one.as_ref());
        if let Some((object, export)) = &mut objects.export {
            *export = assemble(object, service, &objects.own_slices, &context);
        }
    }

    /// Gives annotations that do not parse their last published values, as the controller does.
    pub(crate) fn keep_last_values(&mut self, read: &Service, set: &Clusterset) {
        let own = read.view.share_of(&self.source);
        self.assemble(Some(&LastPublished {
            spec: own.and_then(|share| share.spec()).cloned().map(Arc::new),
            cluster: (set.peers.get(&self.source)).map(|peer| peer.beacon.traffic()),
        }));
    }

    /// What this cluster exports.
    pub(crate) fn local_export(&self) -> Option<&LocalExport> {
        let (object, export) = self.objects.export.as_ref()?;
        export.as_ref().ok().filter(|_| !object.deleting)
    }

    pub(crate) fn viewpoint(&self) -> Viewpoint<'_> {
        Viewpoint {
            cluster: &self.source.cluster,
            failover_min_share: self.settings.failover_min_share,
            prefer: self.settings.prefer.as_ref(),
            avoid: &self.avoid,
        }
    }

    /// Replaces each exporter's share with the one that it has in this cluster's slices.
    pub(crate) fn set_real_shares(&self, service: Option<&mut ServiceSummary>, read: &Service) {
        let mut real = shares(
            &exports(read),
            &self.viewpoint(),
            Some(&self.objects.slices),
        );
        let service = service.filter(|_| self.objects.import.is_some());
        for exporter in service.into_iter().flat_map(|one| &mut one.exporters) {
            exporter.traffic = real.remove(&exporter.cluster).unwrap_or(TrafficShare {
                why: Some("is left out by its import-clusters".into()),
                ..TrafficShare::default()
            });
        }
    }
}
