//! What the verdict needs of this cluster besides the export and the import.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use kube::Api;
use kube::api::ListParams;

use crate::api::marks;
use crate::diagnose::doctor::{Finding, unserved};
use crate::diagnose::kubernetes::{Kubernetes, ReadResult, named};
use crate::model::import::objects::DerivedService;
use crate::model::{ServiceKey, printable};

#[derive(Default)]
pub(crate) struct Surroundings {
    /// The selector of the local Service of this name, as kubectl takes it. Empty if it has none.
    pub selector: Option<String>,
    /// The cluster IPs of the import's derived Services.
    pub derived_ips: Vec<IpAddr>,
    /// Why `clusterset.local` does not resolve here.
    pub dns: Option<Finding>,
}

impl Surroundings {
    pub(crate) async fn read(kubernetes: &Kubernetes, key: &ServiceKey) -> ReadResult<Self> {
        let services = || Api::<Service>::namespaced(kubernetes.client(), key.namespace());
        let selector = |service: &Service| {
            let pairs = service.spec.as_ref()?.selector.iter().flatten();
            let pairs: Vec<_> = pairs.map(|(key, value)| format!("{key}={value}")).collect();
            Some(printable(&pairs.join(",")))
        };
        let derived = format!("{}={}", marks::MCS_SERVICE, key.name());
        let derived = ListParams::default().labels(&derived);
        let (own, derived, dns) = tokio::join!(
            kubernetes.list("Services", services(), named(key.name()), selector),
            kubernetes.project::<DerivedService>("Services", services(), derived),
            unserved(kubernetes),
        );
        Ok(Self {
            selector: own?.pop(),
            derived_ips: derived?.into_iter().flat_map(|(_, one)| one.ips).collect(),
            dns,
        })
    }
}
