//! A rolling upgrade from the previous release and back, one cluster at a time, while endpoints change.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use mcs_e2e::rest::{await_rest, mirror_writes};
use mcs_e2e::sentry::Sentry;
use mcs_lab::{
    Cluster, Controller, Endpoint, Footprint, Format, Lab, POLLED_REMOVAL, controller_binary,
    previous_controller_binary,
};

use crate::scenario::{self, Storage};

/// The scenario's ready endpoints, by service.
const READY: [(&str, &[&str]); 4] = [
    ("shop/web", &["10.1.0.1"]),
    ("shop/db", &["10.1.1.1"]),
    ("shop/dual", &["10.1.2.1", "fd00:1::1"]),
    ("shop/cart", &["10.2.1.1"]),
];
/// How the names of the services that change start.
const ROLLING: &str = "rolling";

/// A service whose oldest endpoint is replaced again and again. Its endpoints are numbered.
struct Rolling<'a> {
    cluster: &'a Cluster,
    key: String,
    /// The second byte of its addresses.
    network: usize,
    /// The number of the oldest endpoint that it has.
    oldest: usize,
}

impl<'a> Rolling<'a> {
    const SIZE: usize = 3;

    async fn export(cluster: &'a Cluster, network: usize) -> Result<Self> {
        let service = Self {
            cluster,
            key: format!("shop/{ROLLING}-{}", cluster.name()),
            network,
            oldest: 1,
        };
        cluster
            .create_service_with_endpoints(&service.key, &service.after(0))
            .await?;
        cluster.export(&service.key).await?;
        Ok(service)
    }

    fn endpoints(&self, numbers: impl Iterator<Item = usize>) -> Vec<Endpoint> {
        let endpoint = |number| Endpoint::ready(format!("10.{}.9.{number}", self.network));
        numbers.map(endpoint).collect()
    }

    /// The endpoints that it has after this many more changes.
    fn after(&self, changes: usize) -> Vec<Endpoint> {
        self.endpoints((self.oldest + changes..).take(Self::SIZE))
    }

    /// For the next two changes: what outlasts them stays, and what has gone never returns.
    async fn guard(&self, lab: &Lab) -> Result<[Sentry; 2]> {
        Ok([
            Sentry::keeping_addresses(lab.clusters(), &self.key, self.after(2)).await?,
            Sentry::barring(lab.clusters(), &self.key, self.endpoints(1..self.oldest)).await?,
        ])
    }

    async fn change(&mut self) -> Result<()> {
        self.oldest += 1;
        let endpoints = self.after(0);
        self.cluster.write_slice(&self.key, 0, &endpoints).await?;
        Ok(())
    }

    async fn await_imported(&self, lab: &Lab) -> Result<()> {
        for cluster in lab.clusters() {
            cluster
                .await_ready_within(POLLED_REMOVAL, &self.key, self.after(0))
                .await?;
        }
        Ok(())
    }
}

struct Clusterset<'a> {
    lab: &'a Lab,
    layout: Storage,
    formats: [Format; 2],
    controllers: Vec<Controller>,
    rolling: Vec<Rolling<'a>>,
}

impl Clusterset<'_> {
    async fn start(&self, index: usize, binary: &Path) -> Result<Controller> {
        let launch = scenario::controller(self.lab, &self.lab.clusters()[index], self.layout);
        let launch = launch.format(self.formats[index]).program(binary);
        launch.start().await
    }

    /// Replaces one cluster's controller as a Deployment does: the new one is ready before the old
    /// stops. Both clusters change an endpoint just before that, and another just after.
    async fn roll(&mut self, index: usize, to: &Path) -> Result<()> {
        let (lab, mark) = (self.lab, self.lab.cloud_map.mark());
        let sentries = try_join_all(self.rolling.iter().map(|one| one.guard(lab))).await?;
        let new = self.start(index, to).await?;
        let old = std::mem::replace(&mut self.controllers[index], new);
        try_join_all(self.rolling.iter_mut().map(Rolling::change)).await?;
        ensure!(old.terminate().await?.success(), "the old one failed");
        try_join_all(self.rolling.iter_mut().map(Rolling::change)).await?;
        self.await_settled().await?;
        try_join_all(sentries.into_iter().flatten().map(Sentry::finish)).await?;

        let rewritten = mirror_writes(&lab.cloud_map.calls_since(mark)).matching(|call| {
            let service = call.service.as_deref();
            call.instance.is_some() && !service.is_some_and(|name| name.starts_with(ROLLING))
        });
        ensure!(
            rewritten.is_empty(),
            "instances were rewritten:\n{rewritten}"
        );
        let mut beacons = lab.all_instances()?;
        beacons.retain(|one| one.attributes.contains_key("MCS_BEACON"));
        ensure!(beacons.len() == 2, "the beacons are {beacons:#?}");
        for controller in &self.controllers {
            let metrics = controller.metrics().await?;
            let skipped = metrics.get("cloudmap_mcs_skipped_records_total", &[]);
            ensure!(skipped.unwrap_or(0.0) == 0.0, "a record was skipped");
        }
        Ok(())
    }

    async fn await_settled(&self) -> Result<()> {
        for service in &self.rolling {
            service.await_imported(self.lab).await?;
        }
        await_rest(self.lab, &self.controllers).await
    }

    /// Waits until Cloud Map holds what the previous release stores: instances or pages, not both.
    async fn await_stored_as_before(&self) -> Result<()> {
        let cloud_map = &self.lab.cloud_map;
        for (cluster, format) in self.lab.clusters().iter().zip(self.formats) {
            match format {
                Format::Instances => Footprint::await_no_pages(cloud_map, cluster.name()).await?,
                Format::Packed => Footprint::await_only(cloud_map, cluster.name(), format).await?,
            }
        }
        Ok(())
    }
}

async fn upgrade_and_roll_back(layout: Storage, formats: [Format; 2]) -> Result<()> {
    let Some(previous) = previous_controller_binary().await? else {
        return Ok(());
    };
    let current = controller_binary()?;
    let lab = Lab::start(2).await?;
    scenario::set_up(&lab).await?;
    let mut set = Clusterset {
        lab: &lab,
        layout,
        formats,
        controllers: Vec::new(),
        rolling: Vec::new(),
    };
    for (index, cluster) in lab.clusters().iter().enumerate() {
        set.controllers.push(set.start(index, &previous).await?);
        set.rolling.push(Rolling::export(cluster, index + 1).await?);
    }
    scenario::play(&lab, &set.controllers).await?;
    set.await_stored_as_before().await?;
    set.await_settled().await?;
    let mut sentries = Vec::new();
    for (key, addresses) in READY {
        lab.await_ready(key, addresses).await?;
        sentries.push(Sentry::keeping_addresses(lab.clusters(), key, addresses).await?);
    }

    set.roll(0, &current).await.context("upgrading a")?;
    set.roll(1, &current).await.context("upgrading b")?;
    for ((cluster, format), controller) in ["a", "b"].into_iter().zip(formats).zip(&set.controllers)
    {
        Footprint::await_only(&lab.cloud_map, cluster, format).await?;
        controller
            .await_metric("cloudmap_mcs_polling", &[], |reasons| reasons == 0.0)
            .await?;
    }
    set.roll(0, &previous).await.context("rolling a back")?;
    set.roll(1, &previous).await.context("rolling b back")?;

    // The previous release removes the pages that it does not want, a while after it has started.
    for service in &set.rolling {
        let (key, endpoints) = (&service.key, service.after(0));
        sentries.push(Sentry::keeping_addresses(lab.clusters(), key, endpoints).await?);
    }
    set.await_stored_as_before().await?;
    set.await_settled().await?;
    try_join_all(sentries.into_iter().map(Sentry::finish))
        .await
        .map(drop)
}

#[tokio::test]
async fn with_instances_it_loses_no_endpoint_and_changes_no_ip() -> Result<()> {
    upgrade_and_roll_back(Storage::PerNamespace, [Format::Instances; 2]).await
}

#[tokio::test]
async fn nor_when_packed() -> Result<()> {
    upgrade_and_roll_back(Storage::PerNamespace, [Format::Packed; 2]).await
}

#[tokio::test]
async fn nor_with_both_formats_in_a_single_namespace() -> Result<()> {
    upgrade_and_roll_back(Storage::Single, [Format::Instances, Format::Packed]).await
}
