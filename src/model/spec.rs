//! What a cluster says of a service besides its endpoints. The JSON form is stored in Cloud Map, and
//! docs/formats.md specifies it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::intern::Interner;
use super::names::{is_label_value, is_qualified_name};
use super::policy::Traffic;
use super::{IpFamily, Metadata, Port};
use crate::api::{ClientIpConfig, ServiceType, SessionAffinityConfig};

/// What a Service takes when `ClientIP` affinity has no timeout.
const DEFAULT_AFFINITY_SECONDS: i32 = 10800;

/// One cluster's description of a service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    #[serde(rename = "type")]
    pub service_type: ServiceType,
    /// When the ServiceExport was created, in Unix milliseconds.
    pub created: i64,
    #[serde(default)]
    pub ports: Vec<Port>,
    #[serde(default)]
    pub ip_families: Vec<IpFamily>,
    #[serde(flatten)]
    pub routing: Routing,
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    pub labels: Metadata,
    #[serde(default, skip_serializing_if = "Metadata::is_empty")]
    pub annotations: Metadata,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drained: bool,
    /// For readers that have no beacon of this cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cluster_drained: bool,
    /// A headless Service with `publishNotReadyAddresses`: its members find each other by name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub publish_not_ready: bool,
    /// Some of its pods are ready, but under half, if those count that have never been.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub mostly_unready: bool,
    #[serde(default, skip_serializing_if = "Traffic::is_default")]
    pub traffic: Traffic,
    #[serde(flatten)]
    pub offer: Offer,
}

/// What the exporter publishes in place of its pods, or beside them. Importers need none of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    /// The endpoints are the addresses of the Service's load balancer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub via_load_balancer: bool,
    /// Present, if only empty, where programs other than this controller read the instances.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attributes: Option<Metadata>,
}

/// How a Service chooses among its endpoints.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Routing {
    /// Present with `ClientIP` affinity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub affinity_seconds: Option<i32>,
    /// `internalTrafficPolicy: Local`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub node_local: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic_distribution: Option<Arc<str>>,
}

/// A spec with its version. The counter rises with each change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Published {
    pub counter: u64,
    pub spec: Arc<Spec>,
}

pub(crate) fn is_label(key: &str, value: &str) -> bool {
    is_qualified_name(key) && is_label_value(value)
}

pub(crate) fn is_annotation_key(key: &str) -> bool {
    is_qualified_name(&key.to_ascii_lowercase())
}

impl Spec {
    /// Without ports or settings.
    pub(crate) fn new(service_type: ServiceType, created: i64) -> Self {
        Self {
            service_type,
            created,
            ports: Vec::new(),
            ip_families: Vec::new(),
            routing: Routing::default(),
            labels: Metadata::new(),
            annotations: Metadata::new(),
            drained: false,
            cluster_drained: false,
            publish_not_ready: false,
            mostly_unready: false,
            traffic: Traffic::default(),
            offer: Offer::default(),
        }
    }

    /// An exporter holds each spec as wanted, and as read back.
    pub(crate) fn interned(mut self) -> Arc<Self> {
        static SPECS: Interner<Spec> = Interner::new();
        self.ports.shrink_to_fit();
        SPECS.get(self)
    }

    /// Whether an API server would take an import made from it.
    pub fn is_valid(&self) -> bool {
        let names: BTreeSet<_> = self.ports.iter().map(|port| &port.name).collect();
        let numbers: BTreeSet<_> = self.ports.iter().map(Port::number).collect();
        let families: BTreeSet<_> = self.ip_families.iter().collect();
        self.ports.iter().all(Port::is_valid)
            && names.len() == self.ports.len()
            && numbers.len() == self.ports.len()
            && families.len() == self.ip_families.len()
            && self
                .routing
                .affinity_seconds
                .is_none_or(|seconds| (1..=86400).contains(&seconds))
            && self
                .routing
                .traffic_distribution
                .as_deref()
                .is_none_or(is_qualified_name)
            && self.labels.iter().all(|(key, value)| is_label(key, value))
            && self.annotations.keys().all(|key| is_annotation_key(key))
    }
}

impl Routing {
    /// From the fields that a Service and a ServiceImport have in common.
    pub fn from_fields(
        affinity: Option<&str>,
        affinity_seconds: Option<i32>,
        internal_traffic_policy: Option<&str>,
        traffic_distribution: Option<&str>,
    ) -> Self {
        Self {
            affinity_seconds: (affinity == Some("ClientIP"))
                .then(|| affinity_seconds.unwrap_or(DEFAULT_AFFINITY_SECONDS)),
            node_local: internal_traffic_policy == Some("Local"),
            traffic_distribution: traffic_distribution.map(Into::into),
        }
    }

    pub fn affinity(&self) -> &'static str {
        if self.affinity_seconds.is_some() {
            "ClientIP"
        } else {
            "None"
        }
    }

    pub fn affinity_config(&self) -> Option<SessionAffinityConfig> {
        let timeout_seconds = Some(self.affinity_seconds?);
        Some(SessionAffinityConfig {
            client_ip: Some(ClientIpConfig { timeout_seconds }),
        })
    }

    pub fn internal_traffic_policy(&self) -> &'static str {
        if self.node_local { "Local" } else { "Cluster" }
    }
}
