//! Services, and hand-written EndpointSlices for when Pods would be too slow or too tame.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::atomic::Ordering;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Cluster, split_key};
use crate::api::{Kind, merge};

/// One entry of a hand-written slice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub address: String,
    pub ready: bool,
    pub terminating: bool,
}

impl Endpoint {
    pub fn ready(address: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            ready: true,
            terminating: false,
        }
    }

    pub fn unready(address: impl Into<String>) -> Self {
        Self {
            ready: false,
            ..Self::ready(address)
        }
    }

    /// Shutting down, but still serving.
    pub fn terminating(address: impl Into<String>) -> Self {
        Self {
            terminating: true,
            ..Self::unready(address)
        }
    }

    fn to_json(&self) -> Value {
        let serving = self.ready || self.terminating;
        json!({
            "addresses": [self.address],
            "conditions": {"ready": self.ready, "serving": serving, "terminating": self.terminating},
        })
    }
}

impl Cluster {
    /// A ClusterIP Service for the Pods of [`Self::pod`], with the port `http`, 80 to 8080.
    pub async fn create_service(&self, key: &str) -> Result<Value> {
        self.create_service_with(key, json!({})).await
    }

    /// Like [`Self::create_service`], with a merge patch to its spec, as `{"clusterIP": "None"}`.
    pub async fn create_service_with(&self, key: &str, changes: Value) -> Result<Value> {
        let (namespace, name) = split_key(key)?;
        let mut spec = json!({"selector": {"app": name}, "ports": [{"name": "http", "port": 80, "targetPort": 8080}]});
        merge(&mut spec, &changes);
        self.create(
            Kind::SERVICE,
            namespace,
            &json!({"metadata": {"name": name}, "spec": spec}),
        )
        .await
    }

    /// A Service with no selector, and hand-written slices of 100 endpoints, numbered from 0.
    pub async fn create_service_with_endpoints(
        &self,
        key: &str,
        endpoints: &[Endpoint],
    ) -> Result<()> {
        self.create_service_with(key, json!({"selector": null}))
            .await?;
        for (number, endpoints) in endpoints.chunks(100).enumerate() {
            self.write_slice(key, number, endpoints).await?;
        }
        Ok(())
    }

    pub async fn patch_service(&self, key: &str, spec: Value) -> Result<Value> {
        let (namespace, name) = split_key(key)?;
        self.patch(Kind::SERVICE, namespace, name, &json!({"spec": spec}))
            .await
    }

    pub async fn delete_service(&self, key: &str) -> Result<()> {
        let (namespace, name) = split_key(key)?;
        self.delete(Kind::SERVICE, namespace, name).await
    }

    /// Creates or rewrites the Service's slice `<name>-<number>`, with the port `http`, 8080.
    pub async fn write_slice(
        &self,
        key: &str,
        number: usize,
        endpoints: &[Endpoint],
    ) -> Result<Value> {
        self.write_slice_with(key, number, endpoints, json!({}))
            .await
    }

    /// Like [`Self::write_slice`], with a merge patch to the slice, as `{"ports": [...]}`.
    pub async fn write_slice_with(
        &self,
        key: &str,
        number: usize,
        endpoints: &[Endpoint],
        changes: Value,
    ) -> Result<Value> {
        let (namespace, name) = split_key(key)?;
        let ipv6 = endpoints
            .first()
            .is_some_and(|endpoint| endpoint.address.contains(':'));
        let mut slice = json!({
            "metadata": {
                "name": format!("{name}-{number}"),
                "labels": {"kubernetes.io/service-name": name, "endpointslice.kubernetes.io/managed-by": "lab"},
            },
            "addressType": if ipv6 { "IPv6" } else { "IPv4" },
            "ports": [{"name": "http", "port": 8080, "protocol": "TCP"}],
            "endpoints": endpoints.iter().map(Endpoint::to_json).collect::<Vec<_>>(),
        });
        merge(&mut slice, &changes);
        self.apply(Kind::SLICE, namespace, &slice).await
    }

    /// `count` ready endpoints at addresses that this cluster has not used.
    pub fn new_endpoints(&self, count: usize) -> Vec<Endpoint> {
        (0..count)
            .map(|_| Endpoint::ready(self.new_address()))
            .collect()
    }

    /// An IPv4 pod address that this cluster has not used.
    pub fn new_address(&self) -> String {
        self.new_address_pair().0
    }

    pub(super) fn new_address_pair(&self) -> (String, String) {
        let serial = self.0.addresses_given.fetch_add(1, Ordering::Relaxed) as u32 + 1;
        let ipv4 = Ipv4Addr::new(10, self.0.number, 0, 0).to_bits() + serial;
        let ipv6 = Ipv6Addr::new(0xfd00, self.0.number.into(), 0, 0, 0, 0, 0, 0).to_bits()
            + u128::from(serial);
        (
            Ipv4Addr::from_bits(ipv4).to_string(),
            Ipv6Addr::from_bits(ipv6).to_string(),
        )
    }
}

impl AsRef<str> for Endpoint {
    fn as_ref(&self) -> &str {
        &self.address
    }
}
