//! Reads what `doctor` needs of the cluster. Each part may fail by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ListParams;
use kube::{Api, Resource, ResourceExt};

use crate::api::{ServiceExport, marks};
use crate::cluster::projections::AwsSlice;
use crate::cluster::{Projection, shows_aws_controller};
use crate::diagnose::context::Context;
use crate::diagnose::kubernetes::{Kubernetes, ReadResult, if_allowed, named, or_none};
use crate::diagnose::settings::ControllerSettings;
use crate::model::ServiceKey;
use crate::model::export::automatic::AnnotatedService;
use crate::model::export::local::{ExportObject, ServiceObject, SliceObject};
use crate::model::import::objects::{DerivedService, ImportObject, Manager};

/// The version that the AWS controller's CRDs have, and that CoreDNS reads.
pub(crate) const OLD_API: &str = "multicluster.x-k8s.io/v1alpha1";

pub(crate) struct Local {
    pub version: ReadResult<String>,
    /// The resources and subresources of the controller's API version, and of the old one.
    pub served: ReadResult<(BTreeSet<String>, BTreeSet<String>)>,
    pub exports: ReadResult<Vec<(ServiceKey, ExportObject)>>,
    pub imports: ReadResult<Vec<(ServiceKey, ImportObject)>>,
    pub services: ReadResult<Services>,
    pub slices: ReadResult<Slices>,
    /// Those with the Lease's name.
    pub leases: ReadResult<Vec<Lease>>,
}

pub(crate) struct Services {
    pub all: BTreeMap<ServiceKey, ServiceObject>,
    pub annotated: BTreeMap<ServiceKey, AnnotatedService>,
    /// How many derived Services of ours there are.
    pub derived: usize,
}

pub(crate) struct Slices {
    /// Of the ready pods behind any Service here, exported or not.
    pub pod_addresses: BTreeSet<IpAddr>,
    pub by_aws_controller: bool,
}

impl Local {
    /// With `only`, exports, imports and Services are read in that namespace alone.
    pub(crate) async fn read(context: &Context, only: Option<&str>) -> Self {
        let version = async {
            let (kubernetes, client) = (context.kubernetes()?, context.kubernetes()?.client());
            let version = kubernetes.call("its version", client.apiserver_version());
            Ok(version.await?.git_version)
        };
        let served = async {
            let current = served(context.kubernetes()?, &ServiceExport::api_version(&())).await?;
            Ok((current, served(context.kubernetes()?, OLD_API).await?))
        };
        let exports = context.exports(only, ListParams::default());
        let imports = context.imports(only, ListParams::default());
        let (version, served, exports, imports, services, slices, leases) = tokio::join!(
            version,
            served,
            exports,
            imports,
            services(context, only),
            slices(context),
            leases(context)
        );
        Self {
            version,
            served,
            exports,
            imports,
            services,
            slices,
            leases,
        }
    }

    /// The namespace of a Lease that the AWS controller has held.
    pub(crate) fn aws_lease(&self) -> Option<&str> {
        let mut leases = self.leases.iter().flatten();
        let lease = leases.find(|lease| shows_aws_controller(lease))?;
        lease.metadata.namespace.as_deref()
    }

    /// By the evidence that the controller accepts. An error if some of it is unknown.
    pub(crate) fn aws_controller_ran(&self, settings: &ControllerSettings) -> ReadResult<bool> {
        let slices = self.slices.as_ref().map_err(Clone::clone)?;
        if slices.by_aws_controller {
            return Ok(true);
        }
        let leases = self.leases.as_ref().map_err(Clone::clone)?;
        let mut leases = leases.iter().filter(|lease| {
            let namespace = lease.metadata.namespace.as_deref();
            namespace == Some(marks::AWS_NAMESPACE)
                || namespace == settings.lease_namespace.as_deref()
        });
        Ok(leases.any(shows_aws_controller))
    }
}

pub(super) async fn served(
    kubernetes: &Kubernetes,
    api_version: &str,
) -> ReadResult<BTreeSet<String>> {
    let client = kubernetes.client();
    let list = client.list_api_group_resources(api_version);
    let list = kubernetes.call("API discovery", list).await;
    let resources = or_none(list.map(|list| list.resources))?;
    Ok(resources.into_iter().map(|one| one.name).collect())
}

async fn services(context: &Context, only: Option<&str>) -> ReadResult<Services> {
    let kubernetes = context.kubernetes()?;
    let (mut annotated, mut derived) = (BTreeMap::new(), 0);
    let keep = |service: &Service| {
        let key = ServiceKey::unchecked(&service.namespace()?, &service.name_any());
        let manager = DerivedService::project(service).map(|one| one.manager);
        derived += usize::from(manager == Some(Manager::Us));
        annotated.extend(AnnotatedService::project(service).map(|one| (key.clone(), one)));
        Some((key, ServiceObject::project(service)?))
    };
    let (api, which) = (kubernetes.within(only), ListParams::default());
    let all = kubernetes.list("Services", api, which, keep).await?;
    Ok(Services {
        all: all.into_iter().collect(),
        annotated,
        derived,
    })
}

async fn slices(context: &Context) -> ReadResult<Slices> {
    let kubernetes = context.kubernetes()?;
    let ignored = &context.settings.ignored_slice_managers;
    let mut by_aws_controller = false;
    let keep = |slice: &EndpointSlice| {
        by_aws_controller |= AwsSlice::project(slice).is_some();
        let own = SliceObject::project(slice).filter(|own| own.copied_by(ignored).is_none())?;
        let pods = (own.endpoints.iter()).filter(|one| one.ready && one.place.node.is_some());
        Some(Vec::from_iter(pods.map(|pod| pod.address)))
    };
    let not_ours = format!("{}!={}", marks::SLICE_MANAGED_BY, marks::CONTROLLER);
    let not_ours = ListParams::default().labels(&not_ours);
    let all = kubernetes.list("EndpointSlices", kubernetes.all(), not_ours, keep);
    Ok(Slices {
        pod_addresses: all.await?.into_iter().flatten().collect(),
        by_aws_controller,
    })
}

async fn leases(context: &Context) -> ReadResult<Vec<Lease>> {
    let (kubernetes, client) = (context.kubernetes()?, context.kubernetes()?.client());
    let keep = |one: &Lease| Some(one.clone());
    let all = kubernetes.list("Leases", kubernetes.all(), named(marks::LEASE), keep);
    if let Some(all) = if_allowed(all.await)? {
        return Ok(all);
    }
    // The controller's role allows only a get by name.
    let own = context.settings.lease_namespace.as_deref();
    let (own, mut found) = (own.unwrap_or(client.default_namespace()), Vec::new());
    for namespace in BTreeSet::from([own, marks::AWS_NAMESPACE]) {
        let leases = Api::<Lease>::namespaced(client.clone(), namespace);
        let lease = kubernetes.call("Leases", leases.get_opt(marks::LEASE));
        found.extend(if_allowed(lease.await)?.flatten());
    }
    Ok(found)
}
