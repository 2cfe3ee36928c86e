//! One cluster: its API server, what its users want, and its controller's processes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use cloudmap_mcs::api::marks;
use cloudmap_mcs::testing::{
    Cli, Connections, Format, Identity, Layout, Metrics, ServiceKey, Switch, WallClock,
    run_controller,
};
use cloudmap_sim::{DEFAULT_REGION, Simulator};
use fastrand::Rng;
use k8s_openapi::jiff::SignedDuration;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinSet};
use tracing::{Instrument, info_span};

use super::meter::Meter;
use super::network::Network;
use super::workload::Workload;
use crate::api_server::{ApiServer, Author, Backup, Kind, Name};
use crate::line::Line;
use crate::past::Past;
use crate::peer::{CLUSTERSET, time_of_day};

pub const INSTANCES: &str = "--change-feed=on --cloud-map-format=instances";
pub const PACKED: &str = "--change-feed=on --cloud-map-format=packed";
pub const FEED_OFF: &str = "--change-feed=off --cloud-map-format=instances";

pub struct Cluster {
    pub name: &'static str,
    /// The same, unless it has taken another cluster's.
    pub id: &'static str,
    pub api: ApiServer,
    pub workloads: BTreeMap<ServiceKey, Workload>,
    pub drained: bool,
    pub last_host: u32,
    /// It answers the reads that are older than any lag.
    pub past: Past,
    /// How many processes have started.
    pub starts: usize,
    network: Network,
    line: String,
    cli: Arc<Cli>,
    simulator: Simulator,
    replicas: Vec<Option<Process>>,
    tasks: JoinSet<()>,
    pub meters: Vec<Arc<Meter>>,
    /// Of the process that started last.
    pub metrics: Arc<Metrics>,
    /// With the workloads, and whether the cluster was drained.
    backup: Option<(Backup, BTreeMap<ServiceKey, Workload>, bool)>,
}

struct Process {
    task: AbortHandle,
    /// Dropping it is SIGTERM.
    _running: oneshot::Sender<()>,
}

impl Cluster {
    pub fn new(name: &'static str, flags: &str, simulator: &Simulator, rng: Rng) -> Self {
        let line = format!("cloudmap-mcs --cluster-id={name} --clusterset-id={CLUSTERSET} {flags}");
        let cli = Cli::try_parse_from(line.split_whitespace()).unwrap();
        let replicas = 1 + usize::from(cli.controller.leader_elect);
        let cluster = Self {
            name,
            id: name,
            api: ApiServer::new(name, WallClock::starting_at(time_of_day(simulator)), rng),
            workloads: BTreeMap::new(),
            drained: false,
            last_host: 0,
            past: Past::default(),
            starts: 0,
            network: Network::default(),
            line,
            cli: Arc::new(cli),
            simulator: simulator.clone(),
            replicas: (0..replicas).map(|_| None).collect(),
            tasks: JoinSet::new(),
            meters: Vec::new(),
            metrics: Arc::new(Metrics::new().unwrap()),
            backup: None,
        };
        cluster.create_namespace("kube-system");
        cluster
    }

    /// Its pods answer there, and its controllers that start from now on dial there.
    pub fn join(&mut self, network: &Network) {
        network.join(self.name, &self.api);
        self.network = network.clone();
    }

    pub fn is_duplicate(&self) -> bool {
        self.id != self.name
    }

    pub fn is_stand_in(&self) -> bool {
        self.cli.controller.replace_silent_cluster
    }

    pub fn uses_the_feed(&self) -> bool {
        self.cli.controller.change_feed == Switch::On
    }

    pub fn is_packed(&self) -> bool {
        self.cli.controller.cloud_map_format == Format::Packed
    }

    /// For the processes that start from now on. A later flag replaces an earlier one, and `+` is a space.
    pub fn add_flags(&mut self, flags: &str) {
        self.line += &format!(" {flags}");
        let words = self
            .line
            .split_whitespace()
            .map(|word| word.replace('+', " "));
        self.cli = Arc::new(Cli::try_parse_from(words).unwrap());
    }

    pub fn has_checks(&self) -> bool {
        self.line.contains("--check-reachability")
    }

    pub fn confirm_move_from(&mut self, origin: &str) {
        self.add_flags(&format!("--confirm-move-from={}", origin.replace(' ', "+")));
    }

    /// The namespace and the service that have its pages.
    pub fn pages(&self, layout: &Layout) -> (String, String) {
        let identity = Identity {
            cluster: self.id.parse().unwrap(),
            clusterset: CLUSTERSET.parse().unwrap(),
            uid: self.uid().into(),
        };
        let location = layout.pages(&identity.clusterset, &identity.source());
        (location.namespace.to_string(), location.service.to_string())
    }

    pub fn uid(&self) -> String {
        let system = self
            .api
            .objects()
            .get(&Kind::Namespace.named("", "kube-system"));
        system.unwrap()["metadata"]["uid"].as_str().unwrap().into()
    }

    pub fn has_namespace(&self, namespace: &str) -> bool {
        let name = Kind::Namespace.named("", namespace);
        self.api.objects().get(&name).is_ok()
    }

    pub fn create_namespace(&self, namespace: &str) {
        let name = Kind::Namespace.named("", namespace);
        let created = self
            .api
            .objects()
            .create(Author::Somebody, &name, json!({}));
        created.unwrap();
    }

    pub fn set_drained(&mut self, drained: bool) {
        self.drained = drained;
        self.annotate(marks::DRAIN, Some(&drained.to_string()));
    }

    /// Sets or removes an annotation of `kube-system`.
    pub fn annotate(&self, key: &str, value: Option<&str>) {
        let patch = json!({"metadata": {"annotations": {key: value}}});
        self.edit(&Kind::Namespace.named("", "kube-system"), &patch);
    }

    /// As somebody other than the controller.
    pub fn edit(&self, name: &Name, patch: &Value) {
        let patched = self.api.objects().patch(Author::Somebody, name, patch);
        patched.unwrap();
    }

    /// By force: no finalizer holds it up.
    pub fn delete_namespace(&mut self, namespace: &str) {
        self.workloads.retain(|key, _| key.namespace() != namespace);
        let mut objects = self.api.objects();
        objects.purge_where(|_, name, _| name.namespace == namespace);
        objects.purge(&Kind::Namespace.named("", namespace));
    }

    pub fn back_up(&mut self) {
        self.backup = Some((
            self.api.objects().back_up(),
            self.workloads.clone(),
            self.drained,
        ));
    }

    /// What its users want goes back too.
    pub fn restore(&mut self, downtime: Duration) {
        let (objects, workloads, drained) = self.backup.clone().expect("a backup");
        self.api.restore(&objects, downtime);
        (self.workloads, self.drained) = (workloads, drained);
    }

    pub fn offers(&self, key: &ServiceKey) -> Option<&Workload> {
        self.workloads.get(key).filter(|load| load.is_offered())
    }

    pub fn replicas(&self) -> usize {
        self.replicas.len()
    }

    pub fn stop(&mut self, replica: usize, killed: bool) {
        if let Some(process) = self.replicas[replica].take().filter(|_| killed) {
            process.task.abort();
        }
    }

    /// Does nothing if the replica runs. `skew` is how wrong its node's clock is.
    pub fn start(&mut self, replica: usize, skew: SignedDuration) {
        if self.replicas[replica].is_some() {
            return;
        }
        let (cli, (running, stopped)) = (self.cli.clone(), oneshot::channel());
        let meter = Arc::new(Meter::new(
            Line::new(&self.simulator, self.name).with_past(&self.past),
            &cli,
        ));
        self.starts += 1;
        self.meters.push(meter.clone());
        self.metrics = Arc::new(Metrics::new().unwrap());
        let connections = Connections {
            api_server: self.api.connection(),
            cloud_map: meter,
            dialer: self.network.dialer(self.name),
            region: DEFAULT_REGION.into(),
            clock: WallClock::starting_at(time_of_day(&self.simulator) + skew),
            metrics: self.metrics.clone(),
            readiness: Default::default(),
        };
        let life = async move {
            let stop = async { drop(stopped.await) };
            run_controller(&cli.common, &cli.controller, connections, stop).await;
        };
        let span = info_span!("controller", cluster = self.name, replica);
        self.replicas[replica] = Some(Process {
            task: self.tasks.spawn(life.instrument(span)),
            _running: running,
        });
    }

    pub fn has_crashed(&mut self) -> bool {
        let mut ends = std::iter::from_fn(|| self.tasks.try_join_next());
        let panicked = ends.any(|end| end.is_err_and(|error| error.is_panic()));
        let mut processes = self.replicas.iter().flatten();
        panicked || processes.any(|process| process.task.is_finished())
    }
}
