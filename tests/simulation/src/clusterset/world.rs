//! Three clusters around one Cloud Map, set up by the seed.

use std::time::Duration;

use cloudmap_mcs::testing::{Layout, ServiceKey};
use cloudmap_sim::{Config, Latency, Simulator, Switch};
use fastrand::Rng;
use k8s_openapi::jiff::SignedDuration;
use serde_json::json;
use tracing::info;

use super::cluster::{Cluster, PACKED};
use super::network::Network;
use crate::api_server::{Author, Kind};
use crate::past::Past;
use crate::peer::key;

pub const NAMESPACES: [&str; 2] = ["bank", "shop"];
pub const CLUSTER_TTL: Duration = Duration::from_secs(120);
/// A service in Cloud Map that is empty, and somebody else's.
pub const FOREIGN_SERVICE: &str = "ledger";

pub struct World {
    pub rng: Rng,
    pub simulator: Simulator,
    pub layout: Layout,
    pub clusters: Vec<Cluster>,
    pub keys: Vec<ServiceKey>,
    /// Clusters change their format and turn the feed off and on, pages are damaged, and reads show
    /// the past.
    pub is_harsh: bool,
    /// An ECS task is in this service, so its exports must ask to join it.
    pub shared_with_ecs: Option<ServiceKey>,
    pub past: Past,
    pub network: Network,
    /// How wrong a node's clock can be, in milliseconds.
    skew: i64,
}

fn cloud_map(rng: &mut Rng) -> Config {
    let mut config = Config {
        seed: rng.u64(..),
        page_size: rng.choice([3, 100]).unwrap(),
        ..Config::default()
    };
    if rng.u8(..4) == 0 {
        config.latency = Latency::slow();
    }
    config.latency.call = Duration::from_millis(rng.u64(..80));
    match rng.u8(..6) {
        0 | 1 => {}
        2 => _ = config.turn_all_on(),
        _ => {
            for switch in Switch::all().iter().filter(|_| rng.u8(..3) == 0) {
                config.turn_on(*switch);
            }
        }
    }
    info!("Cloud Map: {:?}, {:?}", config.latency, config.switches);
    config
}

fn flags(layout: &Layout, rng: &mut Rng) -> String {
    let mut flags = format!("--cluster-ttl={}s", CLUSTER_TTL.as_secs());
    if let Layout::Single(namespace) = layout {
        flags += &format!(" --cloud-map-namespace={namespace}");
    }
    for (one_in, more) in [
        (2, " --empty-service-ttl=20s"),
        (2, " --kube-api-page-size=4"),
        (
            3,
            " --cloud-map-qps=8 --cloud-map-rate=RegisterInstance=2/3,DeregisterInstance=1/2",
        ),
        (6, " --leader-elect"),
        (10, " --change-feed=off"),
    ] {
        if rng.u8(..one_in) == 0 {
            flags += more;
        }
    }
    flags
}

impl World {
    pub fn new(seed: u64) -> Self {
        // The controllers draw from the seed itself.
        let mut rng = Rng::with_seed(!seed).fork();
        let config = cloud_map(&mut rng);
        // Such a lag makes a heartbeat overdue now and then, which costs a cluster its shared addresses.
        let needs_ranges =
            config.is_on(Switch::LongDiscoveryLag) && config.is_on(Switch::ReadsGoBackwards);
        let simulator = Simulator::new(config);
        let layout = match rng.u8(..4) {
            0 => Layout::Single("mcs".into()),
            _ => Layout::PerNamespace,
        };
        let (is_harsh, past) = (!seed.is_multiple_of(4), Past::default());
        // Otherwise all clusters count their pods from one, so they use the same addresses.
        let (has_ranges, network) = (rng.u8(..4) > 0 || needs_ranges, Network::default());
        let cluster = |(name, first_host)| {
            let mut flags = flags(&layout, &mut rng);
            if has_ranges && rng.bool() {
                flags += " --check-reachability";
            }
            let mut cluster = Cluster::new(name, &flags, &simulator, rng.fork());
            cluster.last_host = if has_ranges { first_host } else { 0 };
            cluster.join(&network);
            if is_harsh && cluster.uses_the_feed() && rng.bool() {
                cluster.add_flags(PACKED);
            }
            info!(packed = cluster.is_packed(), "{name} runs with {flags}");
            cluster.past = past.clone();
            for namespace in NAMESPACES {
                cluster.create_namespace(namespace);
            }
            cluster
        };
        let mut world = Self {
            clusters: [("east", 0), ("north", 1024), ("west", 2048)]
                .map(cluster)
                .into(),
            keys: [
                ("bank", "api"),
                ("shop", "api"),
                ("shop", "db"),
                ("shop", "web"),
            ]
            .map(|(namespace, name)| key(namespace, name))
            .into(),
            skew: rng.choice([0, 0, 500, 20_000]).unwrap(),
            is_harsh,
            shared_with_ecs: rng.bool().then(|| key("shop", "web")),
            past,
            network,
            rng,
            simulator,
            layout,
        };
        world.add_foreign_things();
        for cluster in 0..world.clusters.len() {
            for replica in 0..world.clusters[cluster].replicas() {
                world.start(cluster, replica);
            }
        }
        world
    }

    /// Now and then a fourth cluster starts under the id of the first, which has its beacon by now.
    pub fn maybe_add_duplicate(&mut self) {
        let (original, rng) = (&self.clusters[0], &mut self.rng);
        if rng.u8(..3) > 0 || !original.uses_the_feed() {
            return;
        }
        let (id, replaces) = (original.id, rng.bool());
        let flags = flags(&self.layout, rng)
            + &format!(" --change-feed=on --cluster-id={id} --replace-silent-cluster={replaces}");
        info!("a duplicate of {id} runs with {flags}");
        let mut cluster = Cluster::new("duplicate", &flags, &self.simulator, rng.fork());
        (cluster.id, cluster.last_host) = (id, 5000);
        cluster.join(&self.network);
        if self.is_harsh && rng.bool() {
            cluster.add_flags(PACKED);
        }
        NAMESPACES
            .iter()
            .for_each(|namespace| cluster.create_namespace(namespace));
        let (index, replicas) = (self.clusters.len(), cluster.replicas());
        self.clusters.push(cluster);
        (0..replicas).for_each(|replica| self.start(index, replica));
    }

    fn add_foreign_things(&mut self) {
        let (admin, shared) = (self.simulator.admin(), self.layout.locate(&self.keys[3]));
        let empty = self.layout.locate(&key("shop", FOREIGN_SERVICE));
        admin.create_service(&empty.namespace, &empty.service);
        let task = [
            ("AWS_INSTANCE_IPV4", "10.9.9.1"),
            ("AWS_INSTANCE_PORT", "80"),
        ];
        if self.shared_with_ecs.is_some() {
            admin.put_instance(&shared.namespace, &shared.service, "ecs-task", task);
        }
        let namesake = [
            ("CLUSTER_ID", "east"),
            ("CLUSTERSET_ID", "another"),
            ("READY", "true"),
            ("SERVICE_TYPE", "ClusterSetIP"),
        ];
        let namesake = task.into_iter().chain(namesake);
        admin.put_instance(&shared.namespace, &shared.service, "namesake", namesake);

        let import = json!({"spec": {"type": "ClusterSetIP", "ports": [], "ips": ["10.9.9.2"]}});
        let name = Kind::ServiceImport.named("shop", "db");
        let mut objects = self.clusters[1].api.objects();
        objects.create(Author::Somebody, &name, import).unwrap();
    }

    pub fn start(&mut self, cluster: usize, replica: usize) {
        let skew = SignedDuration::from_millis(self.rng.i64(-self.skew..=self.skew));
        let cluster = &mut self.clusters[cluster];
        info!(
            "{} starts replica {replica}, its clock off by {skew:#}",
            cluster.name
        );
        cluster.start(replica, skew);
    }

    pub fn any_cluster(&mut self) -> usize {
        self.rng.usize(..self.clusters.len())
    }

    pub fn any_key(&mut self) -> ServiceKey {
        self.rng.choice(&self.keys).unwrap().clone()
    }
}
