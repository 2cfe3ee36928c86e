//! Exported services that remember their endpoints, and the state that they should lead to.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cloudmap_sim::OUTSIDE;
use futures::future::try_join_all;
use mcs_e2e::sentry::{Export, Route};
use mcs_lab::{Cluster, Endpoint, Lab, PATIENCE, split_key, within};

use super::FEED_NAMESPACE;

/// One cluster's export of one service.
#[derive(Clone)]
pub struct Exported {
    pub cluster: Cluster,
    pub key: String,
    pub endpoints: Vec<Endpoint>,
}

impl Export for Exported {
    fn routes(&self) -> Vec<Route> {
        let route = |address| (self.key.clone(), address);
        self.addresses().into_iter().map(route).collect()
    }
}

impl Exported {
    /// Also creates the namespace, in every cluster.
    pub async fn create(lab: &Lab, cluster: &Cluster, key: &str, count: usize) -> Result<Self> {
        let endpoints = cluster.new_endpoints(count);
        lab.create_namespace(split_key(key)?.0).await?;
        cluster
            .create_service_with_endpoints(key, &endpoints)
            .await?;
        cluster.export(key).await?;
        Ok(Self {
            cluster: cluster.clone(),
            key: key.to_owned(),
            endpoints,
        })
    }

    /// The services `<prefix>-0`, `<prefix>-1` and so on, with two endpoints each.
    pub async fn create_many(
        lab: &Lab,
        cluster: &Cluster,
        prefix: &str,
        services: usize,
    ) -> Result<Vec<Self>> {
        try_join_all(
            (0..services).map(async |number| {
                Self::create(lab, cluster, &format!("{prefix}-{number}"), 2).await
            }),
        )
        .await
    }

    /// Only the first endpoint, which [`Self::roll`] never touches.
    pub fn steady(&self) -> Self {
        Self {
            endpoints: self.endpoints[..1].to_vec(),
            ..self.clone()
        }
    }

    /// Replaces every endpoint but the first.
    pub async fn roll(&mut self) -> Result<()> {
        let successors = self.cluster.new_endpoints(self.endpoints.len() - 1);
        self.endpoints.splice(1.., successors);
        self.write().await
    }

    pub async fn grow(&mut self, count: usize) -> Result<()> {
        self.endpoints.extend(self.cluster.new_endpoints(count));
        self.write().await
    }

    pub async fn shrink(&mut self) -> Result<()> {
        self.endpoints.pop();
        self.write().await
    }

    /// Writes `endpoints`, of which there are at most 100, to the Service's slice.
    pub async fn write(&self) -> Result<()> {
        self.cluster
            .write_slice(&self.key, 0, &self.endpoints)
            .await
            .map(drop)
    }

    /// Lets its instances into a Cloud Map service that others use.
    pub async fn join(&self) -> Result<()> {
        self.cluster.ask_for_instances(&self.key).await
    }

    pub fn addresses(&self) -> BTreeSet<String> {
        self.endpoints
            .iter()
            .map(|endpoint| endpoint.address.clone())
            .collect()
    }
}

/// The address of each instance that a controller has registered, sorted. A placeholder's is empty.
pub fn registered(lab: &Lab) -> BTreeMap<String, Vec<String>> {
    let mut services: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for instance in lab.all_instances().expect("a page is damaged") {
        if instance.namespace != FEED_NAMESPACE && instance.written_by != OUTSIDE {
            let address = instance.attributes.get("AWS_INSTANCE_IPV4").cloned();
            services
                .entry(format!("{}/{}", instance.namespace, instance.service))
                .or_default()
                .push(address.unwrap_or_default());
        }
    }
    services.values_mut().for_each(|addresses| addresses.sort());
    services
}

pub async fn await_converged<'a>(
    lab: &Lab,
    exports: impl IntoIterator<Item = &'a Exported>,
) -> Result<()> {
    await_converged_within(PATIENCE, lab, exports).await
}

/// Waits until Cloud Map holds one instance for each endpoint of `exports` and no other, every
/// export is ready and registered, and every cluster imports exactly those endpoints.
pub async fn await_converged_within<'a>(
    patience: Duration,
    lab: &Lab,
    exports: impl IntoIterator<Item = &'a Exported>,
) -> Result<()> {
    let exports: Vec<&Exported> = exports.into_iter().collect();
    let mut wanted: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for export in &exports {
        let addresses = wanted.entry(export.key.clone()).or_default();
        addresses.extend(export.addresses());
        addresses.sort();
    }
    within(patience, "the clusterset to converge", async || {
        let mut found = registered(lab);
        for (key, addresses) in &wanted {
            let instances = found.remove(key).unwrap_or_default();
            ensure!(
                instances == *addresses,
                "Cloud Map has {instances:?} for {key}, not {addresses:?}"
            );
        }
        ensure!(found.is_empty(), "Cloud Map still has {found:?}");
        for export in &exports {
            export
                .cluster
                .check_registered(&export.key)
                .await
                .with_context(|| {
                    format!("the export {} in {}", export.key, export.cluster.name())
                })?;
        }
        for cluster in lab.clusters() {
            for (key, addresses) in &wanted {
                check_import(cluster, key, addresses).await?;
            }
        }
        Ok(())
    })
    .await
}

async fn check_import(cluster: &Cluster, key: &str, addresses: &[String]) -> Result<()> {
    let endpoints = cluster.imported_endpoints(key).await?;
    let mut imported: Vec<(&String, bool)> = endpoints
        .iter()
        .map(|endpoint| (&endpoint.address, endpoint.ready))
        .collect();
    imported.sort();
    let all_ready = addresses.iter().map(|address| (address, true));
    ensure!(
        imported.iter().copied().eq(all_ready),
        "cluster {} imports {imported:?} for {key}, not {addresses:?}",
        cluster.name()
    );
    ensure!(
        cluster.import(key).await?["spec"]["ips"][0].is_string(),
        "the import {key} has no IP in cluster {}",
        cluster.name()
    );
    Ok(())
}
