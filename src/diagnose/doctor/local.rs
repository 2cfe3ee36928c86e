//! Reads what `doctor` needs of the cluster. Each part may fail by itself.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ListParams;
use kube::{Api, Resource};

use crate::api::{ServiceExport, marks};
use crate::cluster::projections::AwsSlice;
use crate::cluster::{Projection, shows_aws_controller};
use crate::diagnose::context::ControllerSettings;
use crate::diagnose::kubernetes::{Kubernetes, ReadError, ReadResult, named, or_none};
use crate::model::ServiceKey;
use crate::model::export::local::{ExportObject, SliceObject};
use crate::model::policy::Annotations;

/// The version that the AWS controller's CRDs have, and that CoreDNS reads.
pub(crate) const OLD_API: &str = "multicluster.x-k8s.io/v1alpha1";

pub(crate) struct Local {
    pub version: ReadResult<String>,
    pub uid: ReadResult<Arc<str>>,
    /// Of `kube-system`.
    pub annotations: ReadResult<Annotations>,
    /// The resources and subresources of the controller's API version, and of the old one.
    pub served: ReadResult<(BTreeSet<String>, BTreeSet<String>)>,
    pub exports: ReadResult<Vec<(ServiceKey, ExportObject)>>,
    pub slices: ReadResult<Slices>,
    /// Those with the Lease's name.
    pub leases: ReadResult<Vec<Lease>>,
}

#[derive(Default)]
pub(crate) struct Slices {
    /// Of the ready pods behind any Service here, exported or not.
    pub pod_addresses: BTreeSet<IpAddr>,
    pub by_aws_controller: usize,
}

impl Local {
    pub(crate) async fn read(kubernetes: &Kubernetes, settings: &ControllerSettings) -> Self {
        let client = kubernetes.client();
        let system = async {
            let system = kubernetes.namespace("kube-system").await?;
            system.ok_or(ReadError::Missing("namespace kube-system"))
        };
        let served = async {
            let current = served(kubernetes, &ServiceExport::api_version(&())).await?;
            Ok((current, served(kubernetes, OLD_API).await?))
        };
        let exports = async {
            if !settings.mode.exports() {
                return Ok(Vec::new());
            }
            let all = kubernetes.api.all_custom::<ServiceExport>();
            kubernetes
                .project("ServiceExports", all, ListParams::default())
                .await
        };
        let (version, system, served, exports, slices, leases) = tokio::join!(
            kubernetes.call("its version", client.apiserver_version()),
            system,
            served,
            exports,
            slices(kubernetes, settings),
            leases(kubernetes, settings),
        );
        Self {
            version: version.map(|version| version.git_version),
            uid: system
                .as_ref()
                .map(|system| system.uid.clone())
                .map_err(Clone::clone),
            annotations: system.map(|system| system.settings),
            served,
            exports,
            slices,
            leases,
        }
    }

    pub(crate) fn unread(why: &ReadError) -> Self {
        Self {
            version: Err(why.clone()),
            uid: Err(why.clone()),
            annotations: Err(why.clone()),
            served: Err(why.clone()),
            exports: Err(why.clone()),
            slices: Err(why.clone()),
            leases: Err(why.clone()),
        }
    }

    /// By the evidence that the controller accepts. An error if some of it is unknown.
    pub(crate) fn aws_controller_ran(&self, settings: &ControllerSettings) -> ReadResult<bool> {
        if self
            .slices
            .as_ref()
            .map_err(Clone::clone)?
            .by_aws_controller
            > 0
        {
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

async fn served(kubernetes: &Kubernetes, api_version: &str) -> ReadResult<BTreeSet<String>> {
    let client = kubernetes.client();
    let list = kubernetes
        .call(
            "API discovery",
            client.list_api_group_resources(api_version),
        )
        .await;
    let resources = or_none(list.map(|list| list.resources))?;
    Ok(resources
        .into_iter()
        .map(|resource| resource.name)
        .collect())
}

async fn slices(kubernetes: &Kubernetes, settings: &ControllerSettings) -> ReadResult<Slices> {
    let reduce = |slice: &EndpointSlice| {
        let endpoints = SliceObject::project(slice)
            .filter(|slice| slice.copied_by(&settings.ignored_slice_managers).is_none())
            .map(|slice| slice.endpoints)
            .unwrap_or_default();
        let pods = endpoints
            .iter()
            .filter(|endpoint| endpoint.ready && endpoint.node.is_some());
        Some((
            pods.map(|pod| pod.address).collect::<Vec<_>>(),
            AwsSlice::project(slice).is_some(),
        ))
    };
    let not_ours = format!("{}!={}", marks::SLICE_MANAGED_BY, marks::CONTROLLER);
    let all = kubernetes.list(
        "EndpointSlices",
        Api::all(kubernetes.client()),
        ListParams::default().labels(&not_ours),
        reduce,
    );
    let mut slices = Slices::default();
    for (addresses, by_aws_controller) in all.await? {
        slices.pod_addresses.extend(addresses);
        slices.by_aws_controller += usize::from(by_aws_controller);
    }
    Ok(slices)
}

async fn leases(kubernetes: &Kubernetes, settings: &ControllerSettings) -> ReadResult<Vec<Lease>> {
    let client = kubernetes.client();
    let everywhere = kubernetes.list(
        "Leases",
        Api::all(client.clone()),
        named(marks::LEASE),
        |lease: &Lease| Some(lease.clone()),
    );
    match everywhere.await {
        Err(ReadError::Forbidden(_)) => {}
        answer => return answer,
    }
    // The controller's role allows only a get by name.
    let own = settings
        .lease_namespace
        .as_deref()
        .unwrap_or(client.default_namespace());
    let mut found = Vec::new();
    for namespace in BTreeSet::from([own, marks::AWS_NAMESPACE]) {
        let leases = Api::<Lease>::namespaced(client.clone(), namespace);
        match kubernetes
            .call("Leases", leases.get_opt(marks::LEASE))
            .await
        {
            Err(ReadError::Forbidden(_)) => {}
            lease => found.extend(lease?),
        }
    }
    Ok(found)
}
