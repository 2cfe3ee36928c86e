//! Whole controllers beside a cluster that is silent, dead, cut off or rebuilt, by script.

mod addresses;
mod checked;
mod lost;
mod policies;

use std::ops::RangeInclusive;
use std::time::Duration;

use cloudmap_mcs::testing::ServiceKey;
use cloudmap_sim::{Config, Simulator};
use fastrand::Rng;
use k8s_openapi::jiff::SignedDuration;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::api_server::Kind;
use crate::clusterset::cluster::Cluster;
use crate::clusterset::network::Network;
use crate::clusterset::routes::{items, text};
use crate::hazards::driver::{web, within};

const CHECKS: &str = "--check-reachability";
const GREEN: RangeInclusive<u32> = 101..=102;

struct Set {
    simulator: Simulator,
    network: Network,
}

impl Set {
    fn new() -> Self {
        Self {
            simulator: Simulator::new(Config::default()),
            network: Network::default(),
        }
    }

    fn start(&self, name: &'static str, flags: &str) -> Cluster {
        let mut cluster = Cluster::new(name, flags, &self.simulator, Rng::with_seed(0));
        cluster.join(&self.network);
        cluster.create_namespace("shop");
        cluster.start(0, SignedDuration::ZERO);
        cluster
    }

    /// `blue` exports `web` with so many pods, and `green`, which has these flags, with [`GREEN`].
    async fn with(pods: u32, flags: &str) -> (Self, Cluster, Cluster) {
        let set = Self::new();
        let (blue, green) = (set.start("blue", ""), set.start("green", flags));
        blue.run(&web(), 1..=pods);
        wait(2).await;
        green.run(&web(), GREEN);
        within(60, || green.serves(&web(), (1..=pods).chain(GREEN))).await;
        wait(30).await;
        (set, blue, green)
    }

    /// Ends its controller and its pods.
    fn kill(&self, cluster: &mut Cluster) {
        cluster.stop(0, true);
        self.network.state().dead.insert(cluster.name);
    }
}

async fn wait(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

impl Cluster {
    /// The reason of one of the import's conditions, or nothing.
    fn finding(&self, key: &ServiceKey, kind: &str) -> String {
        let name = Kind::ServiceImport.named(key.namespace(), key.name());
        let import = self.api.objects().get(&name).unwrap();
        let found = items(&import["status"]["conditions"]).find(|one| one["type"] == kind);
        found.map(|one| text(&one["reason"])).unwrap_or_default()
    }

    fn annotate_export(&self, key: &ServiceKey, annotation: &str, value: Value) {
        let name = Kind::ServiceExport.named(key.namespace(), key.name());
        let patch = json!({"metadata": {"annotations": {annotation: value}}});
        self.edit(&name, &patch);
    }
}
