//! What a controller makes in an importing cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Cluster, Condition, split_key};
use crate::api::{Kind, elements, name_of, text};
use crate::wait::{PATIENCE, eventually, throughout, within};

const SERVICE_NAME: &str = "multicluster.kubernetes.io/service-name";
const SOURCE_CLUSTER: &str = "multicluster.kubernetes.io/source-cluster";

/// One address in an imported slice. Unset conditions have the meaning that Kubernetes gives them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImportedEndpoint {
    pub cluster: String,
    pub address: String,
    pub ready: bool,
    pub serving: bool,
    pub terminating: bool,
    pub hostname: Option<String>,
    pub zone: Option<String>,
    pub zone_hints: Vec<String>,
    /// Its slice's ports, sorted, each as `http:8080/TCP`.
    pub ports: Vec<String>,
}

impl ImportedEndpoint {
    pub fn all_in(slice: &Value) -> Vec<Self> {
        let mut ports: Vec<String> = elements(&slice["ports"])
            .iter()
            .map(|port| {
                format!(
                    "{}:{}/{}",
                    text(&port["name"]),
                    port["port"],
                    text(&port["protocol"])
                )
            })
            .collect();
        ports.sort();
        let parse = |endpoint: &Value| {
            let condition = |name: &str| endpoint["conditions"][name].as_bool();
            let ready = condition("ready").unwrap_or(true);
            Self {
                cluster: text(&slice["metadata"]["labels"][SOURCE_CLUSTER]),
                address: text(&endpoint["addresses"][0]),
                ready,
                serving: condition("serving").unwrap_or(ready),
                terminating: condition("terminating").unwrap_or(false),
                hostname: endpoint["hostname"].as_str().map(str::to_owned),
                zone: endpoint["zone"].as_str().map(str::to_owned),
                zone_hints: elements(&endpoint["hints"]["forZones"])
                    .iter()
                    .map(|zone| text(&zone["name"]))
                    .collect(),
                ports: ports.clone(),
            }
        };
        elements(&slice["endpoints"]).iter().map(parse).collect()
    }
}

impl Cluster {
    pub async fn import(&self, key: &str) -> Result<Value> {
        let (namespace, name) = split_key(key)?;
        self.get(Kind::IMPORT, namespace, name).await
    }

    /// Waits for the ServiceImport, with its IPs unless it is headless.
    pub async fn await_import(&self, key: &str) -> Result<Value> {
        self.await_import_where(key, |import| {
            import["spec"]["type"] == "Headless" || import["spec"]["ips"][0].is_string()
        })
        .await
    }

    pub async fn await_import_where(
        &self,
        key: &str,
        check: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        let (namespace, name) = split_key(key)?;
        self.await_object(Kind::IMPORT, namespace, name, check)
            .await
    }

    /// Waits for a condition of the import, written as `Ready=False/IPFamilyNotSupported`.
    pub async fn await_import_condition(&self, key: &str, expected: &str) -> Result<Condition> {
        let what = format!("{expected} on the import {key} in cluster {}", self.name());
        eventually(&what, async || {
            Condition::expect(&self.import(key).await?, expected)
        })
        .await
    }

    /// Waits until the ServiceImport, its derived Services and its slices are all gone.
    pub async fn await_no_import(&self, key: &str) -> Result<()> {
        eventually(
            &format!("no import of {key} in cluster {}", self.name()),
            async || self.check_no_import(key).await,
        )
        .await
    }

    pub async fn ensure_no_import(&self, key: &str, period: Duration) -> Result<()> {
        let what = format!("no import of {key} in cluster {}", self.name());
        throughout(period, &what, async || self.check_no_import(key).await).await
    }

    /// The Services that stand for this import, whichever controller made them.
    pub async fn derived_services(&self, key: &str) -> Result<Vec<Value>> {
        self.made_for(Kind::SERVICE, key).await
    }

    /// Fails unless there is exactly one.
    pub async fn derived_service(&self, key: &str) -> Result<Value> {
        let mut services = self.derived_services(key).await?;
        ensure!(
            services.len() == 1,
            "{key} has the derived Services {:?}",
            names(&services)
        );
        Ok(services.remove(0))
    }

    /// The slices of this import, whichever controller made them.
    pub async fn imported_slices(&self, key: &str) -> Result<Vec<Value>> {
        self.made_for(Kind::SLICE, key).await
    }

    /// Sorted by source cluster, then by address as text.
    pub async fn imported_endpoints(&self, key: &str) -> Result<Vec<ImportedEndpoint>> {
        let mut endpoints: Vec<_> = self
            .imported_slices(key)
            .await?
            .iter()
            .flat_map(ImportedEndpoint::all_in)
            .collect();
        endpoints.sort();
        Ok(endpoints)
    }

    pub async fn await_endpoints_where(
        &self,
        key: &str,
        check: impl Fn(&[ImportedEndpoint]) -> bool,
    ) -> Result<Vec<ImportedEndpoint>> {
        eventually(
            &format!("the endpoints of {key} in cluster {}", self.name()),
            async || {
                let endpoints = self.imported_endpoints(key).await?;
                ensure!(check(&endpoints), "they are {endpoints:#?}");
                Ok(endpoints)
            },
        )
        .await
    }

    /// Waits until exactly these addresses, Pods or endpoints are ready in the import.
    pub async fn await_ready(
        &self,
        key: &str,
        expected: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<()> {
        self.await_ready_within(PATIENCE, key, expected).await
    }

    pub async fn await_ready_within(
        &self,
        patience: Duration,
        key: &str,
        expected: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<()> {
        let expected = address_set(expected);
        let what = format!("the ready endpoints of {key} in cluster {}", self.name());
        within(patience, &what, async || {
            self.check_ready(key, &expected).await
        })
        .await
    }

    /// Waits until the import has no ready endpoint.
    pub async fn await_none_ready(&self, key: &str) -> Result<()> {
        self.await_ready(key, BTreeSet::<String>::new()).await
    }

    /// Checks that exactly these addresses, Pods or endpoints stay ready in the import.
    pub async fn ensure_ready(
        &self,
        key: &str,
        expected: impl IntoIterator<Item: AsRef<str>>,
        period: Duration,
    ) -> Result<()> {
        let expected = address_set(expected);
        let what = format!(
            "the same ready endpoints of {key} in cluster {}",
            self.name()
        );
        throughout(period, &what, async || {
            self.check_ready(key, &expected).await
        })
        .await
    }

    async fn check_ready(&self, key: &str, expected: &BTreeSet<String>) -> Result<()> {
        let endpoints = self.imported_endpoints(key).await?;
        let ready = address_set(
            endpoints
                .iter()
                .filter(|endpoint| endpoint.ready)
                .map(|endpoint| &endpoint.address),
        );
        ensure!(
            ready == *expected,
            "missing {:?}, unexpected {:?} ({} ready of {})",
            expected.difference(&ready).collect::<Vec<_>>(),
            ready.difference(expected).collect::<Vec<_>>(),
            ready.len(),
            endpoints.len(),
        );
        Ok(())
    }

    pub async fn check_no_import(&self, key: &str) -> Result<()> {
        let (namespace, name) = split_key(key)?;
        ensure!(
            self.find(Kind::IMPORT, namespace, name).await?.is_none(),
            "the ServiceImport exists"
        );
        for kind in [Kind::SERVICE, Kind::SLICE] {
            let objects = self.made_for(kind, key).await?;
            ensure!(
                objects.is_empty(),
                "the {}s {:?} exist",
                kind.name,
                names(&objects)
            );
        }
        Ok(())
    }

    async fn made_for(&self, kind: Kind, key: &str) -> Result<Vec<Value>> {
        let (namespace, name) = split_key(key)?;
        self.list(kind, namespace, &format!("{SERVICE_NAME}={name}"))
            .await
    }
}

fn address_set(addresses: impl IntoIterator<Item: AsRef<str>>) -> BTreeSet<String> {
    addresses
        .into_iter()
        .map(|address| address.as_ref().to_owned())
        .collect()
}

fn names(objects: &[Value]) -> Vec<&str> {
    objects.iter().map(name_of).collect()
}
