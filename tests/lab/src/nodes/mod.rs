//! Two dual-stack clusters with real kubelets, kube-proxy, CoreDNS and pods. It needs root and Go.
//!
//! `scripts/nodes.sh` builds them in namespaces of their own, with no route out. A test
//! [enters](enter_test) them, and from then on drives the usual [`Cluster`]s and controllers.
//! Logs stay in `target/lab`.

pub mod conformance;
mod dns;
mod entry;
mod loss;
mod pods;
mod programs;
mod steady;

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use cloudmap_sim::{Config, Server, Simulator};
use futures::future::try_join_all;
use serde_json::{Value, json};

pub use self::dns::CorefileForm;
pub(crate) use self::entry::inside;
pub use self::entry::{enter_program, enter_test, enter_test_with};
pub use self::loss::{LossStage, Outcome};
pub use self::pods::{ClientPod, SERVER_PORT, STATEFUL_SET};
use self::programs::GoProgram;
pub use self::programs::gateway_api_crds;
pub use self::steady::{SteadyRequests, Tally};
use crate::process::{self, scratch_folder};
use crate::tools::repository;
use crate::{Cluster, Controller, Crds, Launch};

/// Where pods reach the API servers and whatever the test serves.
pub const HUB: Ipv4Addr = Ipv4Addr::new(10, 200, 0, 1);

/// The lab as seen from inside: the clusters `a` and `b`, and a simulator with its default settings.
pub struct NodeLab {
    pub cloud_map: Simulator,
    server: Server,
    clusters: [Cluster; 2],
    folder: PathBuf,
}

impl NodeLab {
    async fn connect(folder: &Path, crds: &Crds) -> Result<Self> {
        let attach = async |name: &str, number| {
            Cluster::attach(name, number, &folder.join(format!("{name}.kubeconfig"))).await
        };
        let cloud_map = Simulator::new(Config::default());
        let lab = Self {
            // Every address in here is the lab's own.
            server: cloud_map.serve((Ipv4Addr::UNSPECIFIED, 0).into()).await?,
            cloud_map,
            clusters: [attach("a", 1).await?, attach("b", 2).await?],
            folder: folder.to_owned(),
        };
        // The script has installed our own.
        if *crds != Crds::Ours {
            try_join_all(lab.clusters.iter().map(|cluster| crds.install(cluster))).await?;
        }
        if *crds != Crds::None {
            lab.start_dns().await?;
        }
        Ok(lab)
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

    /// The simulator's address on loopback.
    pub fn cloud_map_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.server.addr().port()).into()
    }

    /// The value of `AWS_ENDPOINT_URL` for a pod.
    pub fn cloud_map_url_for_pods(&self) -> String {
        format!("http://{HUB}:{}", self.server.addr().port())
    }

    /// Describes a controller that runs beside `cluster`, not as a pod.
    pub fn controller(&self, cluster: &Cluster) -> Launch {
        Launch::new(cluster, &format!("http://{}", self.cloud_map_address()))
    }

    /// Creates a namespace in both clusters.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        try_join_all(
            self.clusters
                .iter()
                .map(|cluster| cluster.create_namespace(name)),
        )
        .await
        .map(drop)
    }

    /// Starts a controller for each cluster, and waits until both are ready. They run until dropped.
    pub async fn start_controllers(&self) -> Result<Vec<Controller>> {
        try_join_all(
            self.clusters
                .iter()
                .map(|cluster| self.controller(cluster).start()),
        )
        .await
    }

    /// Starts CoreDNS in both clusters. It needs the ServiceImport CRD.
    pub async fn start_dns(&self) -> Result<()> {
        self.assemble_image(
            dns::IMAGE,
            &json!({"Entrypoint": ["/bin/coredns"]}),
            &[&GoProgram::CoreDns.path()],
        )
        .await?;
        try_join_all(
            self.clusters
                .iter()
                .zip(1..)
                .map(|(cluster, number)| dns::start(cluster, number)),
        )
        .await
        .map(drop)
    }

    /// Gives both nodes an image that has these programs of this machine in `/bin`, with their libraries.
    ///
    /// `config` is its configuration, as `{"Entrypoint": ["/bin/app"], "User": "65532"}`. Its tag
    /// should not be `latest`, which the kubelet would try to pull.
    pub async fn assemble_image(
        &self,
        name: &str,
        config: &Value,
        programs: &[&Path],
    ) -> Result<()> {
        let folder = scratch_folder("image")?;
        let archive = folder.path().join("image.tar");
        run(Command::new(script("image.sh"))
            .arg(&archive)
            .arg(name)
            .arg(config.to_string())
            .args(programs))
        .await?;
        self.import_image(&archive).await
    }

    /// Gives both nodes the image in a Docker or OCI archive.
    pub async fn import_image(&self, archive: &Path) -> Result<()> {
        let import = async |cluster: &Cluster| {
            let socket = self.folder.join(format!("{}.sock", cluster.name()));
            run(Command::new("ctr")
                .arg("-a")
                .arg(socket)
                .args(["-n", "k8s.io", "images", "import"])
                .arg(archive))
            .await
        };
        try_join_all(self.clusters.iter().map(import))
            .await
            .map(drop)
    }
}

async fn run(command: &mut Command) -> Result<()> {
    let output = process::run(command.envs(env::vars_os()), Duration::from_secs(300)).await?;
    output
        .success()
        .with_context(|| format!("{} failed", command.get_program().display()))
        .map(drop)
}

pub(crate) fn script(name: &str) -> PathBuf {
    repository().join("tests/lab/scripts").join(name)
}

/// Where the lab keeps its logs.
pub fn output_folder() -> PathBuf {
    repository().join("target/lab")
}
