//! What several topics need.

use anyhow::{Result, ensure};
use mcs_e2e::sentry::{Export, Route};
use mcs_lab::{
    Cluster, Condition, Controller, Endpoint, Format, Kind, LONGEST_SWITCH, Lab, Launch,
    POLLED_REMOVAL, eventually, split_key, within,
};
use serde_json::{Value, json};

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
            let ready = self.endpoints.iter().filter(|endpoint| endpoint.ready);
            importer
                .await_ready_within(POLLED_REMOVAL, &self.key, ready)
                .await?;
        }
        Ok(())
    }

    /// Replaces the first endpoint, and waits until the importers have followed.
    pub async fn change(&mut self, importers: &[Cluster]) -> Result<()> {
        self.endpoints[0] = Endpoint::ready(self.cluster.new_address());
        self.write(importers).await
    }

    /// Replaces all endpoints by `count` new ones, and waits until the importers have followed.
    pub async fn scale(&mut self, count: usize, importers: &[Cluster]) -> Result<()> {
        self.endpoints = self.cluster.new_endpoints(count);
        self.write(importers).await
    }

    /// Writes `endpoints` to the slice, and waits until the importers have followed.
    pub async fn write(&self, importers: &[Cluster]) -> Result<()> {
        self.cluster
            .write_slice(&self.key, 0, &self.endpoints)
            .await?;
        self.await_in(importers).await
    }

    /// Sets one of our annotations on the export, or with `null` removes it.
    pub async fn annotate(&self, annotation: &str, value: impl Into<Value>) -> Result<()> {
        let (namespace, name) = split_key(&self.key)?;
        let annotations = json!({format!("cloudmap-mcs.internal/{annotation}"): value.into()});
        let patch = json!({"metadata": {"annotations": annotations}});
        self.cluster
            .patch(Kind::EXPORT, namespace, name, &patch)
            .await
            .map(drop)
    }

    /// Waits for a condition of the export whose message has all of `words`.
    pub async fn await_condition(&self, expected: &str, words: &[&str]) -> Result<()> {
        eventually(
            &format!("{expected} on {} with {words:?}", self.key),
            async || {
                let found =
                    Condition::expect(&self.cluster.service_export(&self.key).await?, expected)?;
                ensure!(
                    words.iter().all(|word| found.message.contains(word)),
                    "{found:?}"
                );
                Ok(())
            },
        )
        .await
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

/// A controller in each cluster that mirrors every export, whatever `LAB_FORMAT` says.
pub async fn start_mirroring(lab: &Lab) -> Result<Vec<Controller>> {
    lab.start_controllers_with(&["--cloud-map-format=instances"])
        .await
}

/// Stops a controller, and starts another in its place.
pub async fn replace(controller: &mut Controller, next: Launch) -> Result<()> {
    ensure!(controller.terminate().await?.success(), "it failed");
    *controller = next.start().await?;
    Ok(())
}

/// A packed exporter that sees instances before their beacon writes a mirror for their writer.
pub async fn await_beacons(lab: &Lab, count: usize) -> Result<()> {
    within(LONGEST_SWITCH, &format!("{count} beacons"), async || {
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
