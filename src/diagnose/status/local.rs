//! Reads what this cluster has of one service.

use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Service as KubeService;
use kube::api::ListParams;

use super::dns;
use crate::api::marks;
use crate::cluster::Projection;
use crate::diagnose::context::Context;
use crate::diagnose::doctor::{Finding, Outcome};
use crate::diagnose::kubernetes::{ReadResult, named, or_none};
use crate::diagnose::read::{Clusterset, Service};
use crate::diagnose::settings::ControllerSettings;
use crate::diagnose::summary::{ServiceSummary, exports, note};
use crate::diagnose::traffic::{TrafficShare, shares};
use crate::model::export::conditions::why_invalid;
use crate::model::export::local::{
    ExportContext, ExportObject, Invalid, ServiceObject, SliceObject, assemble,
};
use crate::model::export::settings::LastPublished;
use crate::model::import::objects::{DerivedService, ImportObject, ImportedSlice};
use crate::model::import::steer::Viewpoint;
use crate::model::policy::{Annotations, ClusterPolicy, Clusters, Reason};
use crate::model::{ClusterId, LocalExport, ServiceKey, Source, Writer, ZoneMap, printable};

pub(crate) struct LocalObjects {
    pub key: ServiceKey,
    /// This cluster. Absent for a developer, who may read nothing outside the namespace.
    pub own: Option<Source>,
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
    pub service: Option<ServiceObject>,
    pub own_slices: Vec<SliceObject>,
    pub import: Option<ImportObject>,
    pub slices: Vec<ImportedSlice>,
    /// The cluster IPs of the import's derived Services.
    pub derived_ips: Vec<IpAddr>,
    /// Whether its name resolves here. Absent without an import.
    pub dns: Option<Finding>,
}

/// This cluster's exports and imports. An export that has failed shows nowhere else.
#[derive(Default)]
pub(crate) struct OwnObjects {
    pub exports: Vec<(ServiceKey, ExportObject)>,
    pub imports: Vec<(ServiceKey, ImportObject)>,
}

impl OwnObjects {
    pub(crate) async fn read(
        context: &Context,
        namespace: Option<&str>,
        which: ListParams,
    ) -> ReadResult<Self> {
        Ok(Self {
            exports: or_none(context.exports(namespace, which.clone()).await)?,
            imports: or_none(context.imports(namespace, which).await)?,
        })
    }
}

impl Objects {
    async fn read(context: &Context, key: &ServiceKey) -> ReadResult<Self> {
        let (cluster, mode) = (context.kubernetes()?, context.settings.mode);
        let (namespace, name) = (key.namespace(), key.name());
        let labelled = |label: &str| ListParams::default().labels(&format!("{label}={name}"));
        let slices = || cluster.within(Some(namespace));
        let services = || cluster.within(Some(namespace));
        let service = cluster.list("Services", services(), named(name), ServiceObject::project);
        let service = service.await?.pop();
        let mut own = OwnObjects::read(context, Some(namespace), named(name)).await?;
        let mut found = Self {
            service,
            export: (own.exports.pop()).map(|(_, export)| (export, Err(Invalid::LastUnknown))),
            import: own.imports.pop().map(|(_, import)| import),
            ..Self::default()
        };
        if mode.exports() {
            let which = labelled(marks::SLICE_SERVICE);
            let all = cluster.list("EndpointSlices", slices(), which, SliceObject::project);
            found.own_slices = or_none(all.await)?;
        }
        if mode.imports() {
            let ours = || labelled(marks::MCS_SERVICE);
            let all = cluster.list("EndpointSlices", slices(), ours(), ImportedSlice::project);
            found.slices = or_none(all.await)?;
            let ips = |one: &KubeService| Some(DerivedService::project(one)?.ips);
            let all = cluster.list("Services", services(), ours(), ips);
            found.derived_ips = all.await?.concat();
        }
        if let Some(import) = &found.import {
            found.dns = Some(dns::check(context, key, &import.ips()).await?);
        }
        Ok(found)
    }
}

impl LocalObjects {
    pub(crate) async fn read(context: &Context, key: &ServiceKey) -> anyhow::Result<Self> {
        let objects = Objects::read(context, key).await?;
        let (own, system, in_scope) = if context.is_confined() {
            let mut conditions = objects.export.iter().flat_map(|(one, _)| &one.conditions);
            let excluded = why_invalid(&Invalid::OutOfScope).0;
            let in_scope = conditions.all(|one| &*one.reason != excluded);
            (None, &Annotations::default(), Some(in_scope))
        } else {
            let (system, in_scope) = (context.system()?, context.in_scope(key.namespace()));
            let own = Source {
                cluster: context.cluster.clone().map_err(anyhow::Error::msg)?,
                writer: Writer::Uid(system.uid.clone()),
            };
            (Some(own), &system.settings, in_scope)
        };
        let policy = ClusterPolicy::new(context.settings.traffic, system);
        let mut here = Self {
            key: key.clone(),
            own,
            settings: context.settings.clone(),
            avoid: policy.avoid.good().cloned().unwrap_or_default(),
            policy,
            in_scope,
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
        let service = objects.service.as_ref();
        if let Some((object, export)) = &mut objects.export {
            *export = assemble(object, service, &objects.own_slices, &context);
        }
    }

    /// Gives annotations that do not parse their last published values, as the controller does.
    pub(crate) fn keep_last_values(&mut self, source: &Source, read: &Service, set: &Clusterset) {
        let own = read.view.share_of(source);
        self.assemble(Some(&LastPublished {
            spec: own.and_then(|share| share.spec()).cloned().map(Arc::new),
            cluster: (set.peers.get(source)).map(|peer| peer.beacon.traffic()),
        }));
    }

    /// What this cluster exports.
    pub(crate) fn local_export(&self) -> Option<&LocalExport> {
        let (object, export) = self.objects.export.as_ref()?;
        export.as_ref().ok().filter(|_| !object.deleting)
    }

    /// What its export notes of itself.
    pub(crate) fn note(&self) -> Option<String> {
        let (export, _) = self.objects.export.as_ref()?;
        note(&export.conditions).map(|one| printable(&one.message))
    }

    /// What the verdict does not rest on.
    pub(crate) fn unchecked(&self, has_cloud_map: bool) -> Vec<String> {
        let beyond = self.own.is_none().then_some(match has_cloud_map {
            true => "the controller and its settings, which need rights beyond this namespace",
            false => "Cloud Map, the other clusters and the controller, which need rights beyond this namespace",
        });
        let dns = (self.objects.dns.iter())
            .filter(|one| matches!(one.result, Outcome::Skip | Outcome::Warn));
        let dns = dns.map(|one| format!("DNS, since {}", one.message));
        beyond.map(String::from).into_iter().chain(dns).collect()
    }

    pub(crate) fn viewpoint<'a>(&'a self, cluster: &'a ClusterId) -> Viewpoint<'a> {
        Viewpoint {
            cluster,
            failover_min_share: self.settings.failover_min_share,
            prefer: self.settings.prefer.as_ref(),
            avoid: &self.avoid,
        }
    }

    /// Replaces each exporter's share with the one that it has in this cluster's slices.
    pub(crate) fn set_real_shares(
        &self,
        own: &ClusterId,
        service: Option<&mut ServiceSummary>,
        read: &Service,
    ) {
        let slices = &self.objects.slices;
        let is_listed = |id: &ClusterId| self.settings.peers.admits(id, own);
        let mut exports = exports(read);
        exports.retain(|export| is_listed(&export.cluster));
        let mut real = shares(&exports, &self.viewpoint(own), Some(slices));
        let service = service.filter(|_| self.objects.import.is_some());
        for exporter in service.into_iter().flat_map(|one| &mut one.exporters) {
            let why = match is_listed(&exporter.cluster) {
                true => "is left out by its import-clusters",
                false => Reason::Unlisted.predicate(),
            };
            exporter.traffic = real.remove(&exporter.cluster).unwrap_or(TrafficShare {
                why: Some(why.into()),
                ..TrafficShare::default()
            });
        }
    }
}
