//! What several topics need.

use anyhow::{Result, ensure};
use mcs_e2e::sentry::{Export, Route};
use mcs_lab::{Cluster, Controller, Endpoint, Format, Lab, Launch, eventually};

pub const ONE_NAMESPACE: &str = "--cloud-map-namespace=mesh";

/// A service of one cluster, with a hand-written slice.
pub struct Exported {
    pub key: String,
    pub endpoints: Vec<Endpoint>,
    cluster: Cluster,
}

impl Exported {
    pub async fn new(cluster: &Cluster, key: &str, endpoints: usize) -> Result<Self> {
        let endpoints = cluster.new_endpoints(endpoints);
        cluster
            .create_service_with_endpoints(key, &endpoints)
            .await?;
        cluster.export(key).await?;
        Ok(Self {
            key: key.to_owned(),
            endpoints,
            cluster: cluster.clone(),
        })
    }

    pub async fn await_in(&self, importers: &[Cluster]) -> Result<()> {
        for importer in importers {
            importer.await_ready(&self.key, &self.endpoints).await?;
        }
        Ok(())
    }

    /// Replaces the first endpoint, and waits until the importers have followed.
    pub async fn change(&mut self, importers: &[Cluster]) -> Result<()> {
        self.endpoints[0] = Endpoint::ready(self.cluster.new_address());
        self.cluster
            .write_slice(&self.key, 0, &self.endpoints)
            .await?;
        self.await_in(importers).await
    }
}

impl Export for Exported {
    fn routes(&self) -> Vec<Route> {
        let route = |endpoint: &Endpoint| (self.key.clone(), endpoint.address.clone());
        self.endpoints.iter().map(route).collect()
    }
}

pub async fn shop(clusters: usize) -> Result<Lab> {
    let lab = Lab::start(clusters).await?;
    lab.create_namespace("shop").await?;
    Ok(lab)
}

pub fn packed(lab: &Lab, cluster: &Cluster) -> Launch {
    lab.controller(cluster).format(Format::Packed)
}

/// Stops a controller, and starts another in its place.
pub async fn replace(controller: &mut Controller, next: Launch) -> Result<()> {
    ensure!(controller.terminate().await?.success(), "it failed");
    *controller = next.start().await?;
    Ok(())
}

/// An exporter that sees instances before their beacon takes their writer for an old one.
pub async fn await_beacons(lab: &Lab, count: usize) -> Result<()> {
    eventually(&format!("{count} beacons"), async || {
        let all = lab.cloud_map.admin().all_instances();
        let beacons = all
            .iter()
            .filter(|one| one.attributes.contains_key("MCS_BEACON"));
        ensure!(beacons.count() == count, "{all:#?}");
        Ok(())
    })
    .await
}

/// The names of all Cloud Map services, sorted, with each of pages as `_pages`.
pub fn service_names(lab: &Lab) -> Vec<String> {
    let services = lab.cloud_map.admin().all_services().into_iter();
    let mut names: Vec<_> = services
        .map(|service| {
            if service.name.starts_with("_pages.") {
                "_pages".to_owned()
            } else {
                service.name
            }
        })
        .collect();
    names.sort();
    names
}
