//! Pods that feed the real EndpointSlice controller. No kubelet runs, so the lab writes their status.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Cluster, split_key};
use crate::api::{Kind, name_of};

/// A Pod to be created. Unless told otherwise it is ready, and has a new address of each family.
#[must_use]
pub struct NewPod {
    cluster: Cluster,
    key: String,
    ip: String,
    ipv6: String,
    ready: bool,
    hostname: Option<String>,
    zone: Option<String>,
    ports: Vec<Value>,
}

#[derive(Clone)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub ip: String,
    pub ipv6: String,
    cluster: Cluster,
}

impl Cluster {
    /// Describes a Pod behind the Service `key`.
    pub fn pod(&self, key: &str) -> NewPod {
        let (ip, ipv6) = self.new_address_pair();
        let (cluster, key) = (self.clone(), key.to_owned());
        NewPod {
            cluster,
            key,
            ip,
            ipv6,
            ready: true,
            hostname: None,
            zone: None,
            ports: Vec::new(),
        }
    }

    /// Creates a ready Pod behind the Service `key`.
    pub async fn add_pod(&self, key: &str) -> Result<Pod> {
        self.pod(key).create().await
    }

    pub async fn add_pods(&self, key: &str, count: usize) -> Result<Vec<Pod>> {
        futures::future::try_join_all((0..count).map(|_| self.add_pod(key))).await
    }
}

impl NewPod {
    pub fn unready(self) -> Self {
        Self {
            ready: false,
            ..self
        }
    }

    pub fn ip(self, address: &str) -> Self {
        Self {
            ip: address.to_owned(),
            ..self
        }
    }

    pub fn ipv6(self, address: &str) -> Self {
        Self {
            ipv6: address.to_owned(),
            ..self
        }
    }

    pub fn hostname(self, hostname: &str) -> Self {
        Self {
            hostname: Some(hostname.to_owned()),
            ..self
        }
    }

    pub fn zone(self, zone: &str) -> Self {
        Self {
            zone: Some(zone.to_owned()),
            ..self
        }
    }

    /// A container port, for a Service whose target port is a name.
    pub fn port(mut self, name: &str, number: u16) -> Self {
        self.ports
            .push(json!({"name": name, "containerPort": number}));
        self
    }

    pub async fn create(self) -> Result<Pod> {
        let (namespace, service) = split_key(&self.key)?;
        // The EndpointSlice controller leaves out a Pod whose Node it does not know.
        let node = match &self.zone {
            Some(zone) => {
                json!({"name": format!("node-{zone}"), "labels": {"topology.kubernetes.io/zone": zone}})
            }
            None => json!({"name": "node"}),
        };
        self.cluster
            .apply(Kind::NODE, "", &json!({"metadata": node}))
            .await?;
        let pod = json!({
            "metadata": {"generateName": format!("{service}-"), "labels": {"app": service}},
            "spec": {
                "nodeName": node["name"],
                "hostname": self.hostname,
                "subdomain": self.hostname.as_ref().map(|_| service),
                "containers": [{"name": "main", "image": "never-pulled", "ports": self.ports}],
            },
        });
        let name = name_of(&self.cluster.create(Kind::POD, namespace, &pod).await?).to_owned();
        let pod = Pod {
            namespace: namespace.to_owned(),
            name,
            ip: self.ip,
            ipv6: self.ipv6,
            cluster: self.cluster,
        };
        pod.set_ready(self.ready).await?;
        Ok(pod)
    }
}

impl Pod {
    pub async fn set_ready(&self, ready: bool) -> Result<()> {
        let status = json!({"status": {
            "phase": "Running",
            "podIP": self.ip,
            "podIPs": [{"ip": self.ip}, {"ip": self.ipv6}],
            "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}],
        }});
        self.cluster
            .patch(
                Kind::POD,
                &self.namespace,
                &format!("{}/status", self.name),
                &status,
            )
            .await
            .map(drop)
    }

    /// Starts its deletion. It stays terminating, and serving, until [`Self::remove`].
    pub async fn terminate(&self) -> Result<()> {
        self.cluster
            .delete(Kind::POD, &self.namespace, &self.name)
            .await
    }

    pub async fn remove(&self) -> Result<()> {
        self.cluster
            .force_delete(Kind::POD, &self.namespace, &self.name)
            .await
    }
}

/// A Pod stands for its IPv4 address wherever addresses are expected.
impl AsRef<str> for Pod {
    fn as_ref(&self) -> &str {
        &self.ip
    }
}
