//! A clusterset for one test: clusters, and a Cloud Map simulator of its own.

use std::net::Ipv4Addr;
use std::sync::LazyLock;
use std::thread::available_parallelism;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cloudmap_sim::{Config, InstanceView, Profile, Server, Simulator};
use futures::future::try_join_all;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use crate::cluster::{Cluster, split_key};
use crate::control_plane::ClusterSpec;
use crate::controller::{CLUSTERSET, Controller, Launch, REGION, aws_controller_binary};
use crate::format::{Format, holds_pages, records_in};
use crate::tls_front::TlsFront;
use crate::wait::eventually;

/// How many clusters the labs of this process may hold at once. Further labs wait.
static CAPACITY: LazyLock<usize> = LazyLock::new(|| {
    let chosen = std::env::var("LAB_CLUSTERS")
        .ok()
        .and_then(|count| count.parse().ok());
    chosen
        .unwrap_or_else(|| (5 * available_parallelism().map_or(2, usize::from)).min(16))
        .clamp(1, 1000)
});
static ROOM: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*CAPACITY));

/// Simulator settings for tests whose point is not timing: no rate limits, and writes that are
/// still asynchronous but ten times as quick.
pub fn quick_cloud_map() -> Config {
    let mut config = Config::profile(Profile::Fast);
    config.latency.namespace_operation = Duration::from_millis(300);
    config.latency.instance_operation = Duration::from_millis(100);
    config.latency.discovery_lag = Duration::from_millis(50);
    config
}

/// The clusters are named `a`, `b`, `c` and so on.
pub struct Lab {
    pub cloud_map: Simulator,
    server: Server,
    tls_front: OnceCell<TlsFront>,
    clusters: Vec<Cluster>,
    _room: SemaphorePermit<'static>,
}

impl Lab {
    /// `clusters` clusters from the pool, and a [quick](quick_cloud_map) Cloud Map.
    pub async fn start(clusters: usize) -> Result<Self> {
        Self::start_with(&vec![ClusterSpec::default(); clusters], quick_cloud_map()).await
    }

    /// A test holds one lab at a time, since a second could wait for the first for ever.
    pub async fn start_with(specs: &[ClusterSpec], cloud_map: Config) -> Result<Self> {
        ensure!(specs.len() <= 26, "a lab has at most 26 clusters");
        let room = ROOM
            .acquire_many(specs.len().min(*CAPACITY).try_into()?)
            .await?;
        let clusters = try_join_all(specs.iter().zip(0u8..).map(async |(spec, index)| {
            Cluster::start(&char::from(b'a' + index).to_string(), index + 1, spec).await
        }))
        .await?;
        let cloud_map = Simulator::new(cloud_map);
        let server = cloud_map.serve((Ipv4Addr::LOCALHOST, 0).into()).await?;
        Ok(Self {
            cloud_map,
            server,
            tls_front: OnceCell::new(),
            clusters,
            _room: room,
        })
    }

    pub fn clusters(&self) -> &[Cluster] {
        &self.clusters
    }

    pub fn a(&self) -> &Cluster {
        &self.clusters[0]
    }

    pub fn b(&self) -> &Cluster {
        &self.clusters[1]
    }

    pub fn c(&self) -> &Cluster {
        &self.clusters[2]
    }

    /// The simulator's listener.
    pub fn cloud_map_server(&self) -> &Server {
        &self.server
    }

    /// Describes a controller in `cluster`, to be started or to run a subcommand.
    pub fn controller(&self, cluster: &Cluster) -> Launch {
        Launch::new(cluster, &self.server.url())
    }

    /// Describes the AWS controller in `cluster`, and creates the ClusterProperty objects that it needs.
    pub async fn aws_controller(&self, cluster: &Cluster) -> Result<Launch> {
        let binary = aws_controller_binary()?
            .context("set LAB_AWS_CONTROLLER to the AWS controller's binary")?;
        let front = self
            .tls_front
            .get_or_try_init(|| TlsFront::start(REGION, self.server.addr()))
            .await?;
        cluster.set_identity(cluster.name(), CLUSTERSET).await?;
        Ok(front.aws_controller(self.controller(cluster), &binary))
    }

    /// Starts a controller in each cluster, and waits until all are ready. They run until dropped.
    pub async fn start_controllers(&self) -> Result<Vec<Controller>> {
        self.start_controllers_with(&[]).await
    }

    pub async fn start_controllers_with(&self, flags: &[&str]) -> Result<Vec<Controller>> {
        try_join_all(
            self.clusters
                .iter()
                .map(|cluster| self.controller(cluster).flags(flags).start()),
        )
        .await
    }

    /// Creates a namespace in every cluster.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        try_join_all(
            self.clusters
                .iter()
                .map(|cluster| cluster.create_namespace(name)),
        )
        .await
        .map(drop)
    }

    /// Waits until exactly these addresses, Pods or endpoints are ready in every cluster's import.
    pub async fn await_ready(
        &self,
        key: &str,
        expected: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<()> {
        let expected: Vec<_> = expected.into_iter().collect();
        try_join_all(
            self.clusters
                .iter()
                .map(|cluster| cluster.await_ready(key, &expected)),
        )
        .await
        .map(drop)
    }

    /// Waits until nothing is left of the import in any cluster.
    pub async fn await_no_import(&self, key: &str) -> Result<()> {
        try_join_all(
            self.clusters
                .iter()
                .map(|cluster| cluster.await_no_import(key)),
        )
        .await
        .map(drop)
    }

    /// Every instance in Cloud Map but the pages. Under `LAB_FORMAT=packed` there is no mirror, so
    /// the records that the pages stand for take its place, and one test can look into both formats.
    pub fn all_instances(&self) -> Result<Vec<InstanceView>> {
        let mut all = Vec::new();
        for instance in self.cloud_map.admin().all_instances() {
            if !holds_pages(&instance.service) {
                all.push(instance);
            } else if Format::under_test() == Format::Packed {
                all.extend(records_in(&instance)?);
            }
        }
        Ok(all)
    }

    /// Of those, a service's, in the layout of one namespace for each namespace. The mirror may be
    /// behind imports and `Ready`: see [`Self::await_instances`] and [`Cluster::await_registered`].
    pub fn instances(&self, key: &str) -> Result<Vec<InstanceView>> {
        let (namespace, name) = split_key(key)?;
        let mut instances = self.all_instances()?;
        instances.retain(|instance| instance.namespace == namespace && instance.service == name);
        Ok(instances)
    }

    /// Waits until Cloud Map holds exactly `count` instances of a service.
    pub async fn await_instances(&self, key: &str, count: usize) -> Result<Vec<InstanceView>> {
        eventually(
            &format!("{count} instances of {key} in Cloud Map"),
            async || {
                let instances = self.instances(key)?;
                let ids: Vec<&str> = instances
                    .iter()
                    .map(|instance| instance.id.as_str())
                    .collect();
                ensure!(
                    instances.len() == count,
                    "there are {}: {ids:?}",
                    instances.len()
                );
                Ok(instances)
            },
        )
        .await
    }
}
