//! One cluster's Cloud Map access, with a map of addresses in place of Kubernetes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use cloudmap_mcs::api::ServiceType;
use cloudmap_mcs::testing::{
    Access, AccessSettings, Binding, CloudMap, Earlier, Endpoint, Fence, Format, Identity,
    Imported, IpFamily, Layout, Limits, LocalExport, Metrics, Mirroring, Mode, Port, Progress,
    Protocol, Published, ServiceKey, Settings, Spec, Target, Transport, Version, WallClock,
};
use cloudmap_sim::{DEFAULT_REGION, Simulator};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::line::Line;

pub const CLUSTERSET: &str = "set";
/// The namespace of beacons and pages, in the default layout.
pub const FEED: &str = "cloudmap-mcs.internal";
const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// Added to a host, it makes the endpoint not ready.
pub const UNREADY: u32 = 1 << 31;

/// Numbers that stand for addresses.
pub type Hosts = BTreeSet<u32>;
pub type Exports = BTreeMap<ServiceKey, Hosts>;

pub struct Peer {
    pub name: String,
    pub cloud_map: Arc<CloudMap>,
    pub metrics: Arc<Metrics>,
    exports: Arc<Mutex<Exports>>,
    /// Services that Cloud Map is not yet known to hold as wanted.
    unfinished: Arc<Mutex<BTreeSet<ServiceKey>>>,
    changed: mpsc::UnboundedSender<ServiceKey>,
    tasks: Mutex<JoinSet<()>>,
}

pub fn key(namespace: impl ToString, name: impl ToString) -> ServiceKey {
    ServiceKey::new(&namespace.to_string(), &name.to_string()).unwrap()
}

pub fn address(host: u32) -> IpAddr {
    Ipv4Addr::from_bits(10 << 24 | host).into()
}

/// Random, so that they do not compress to nothing.
pub fn scattered(count: u32) -> Hosts {
    (0..count).map(|_| fastrand::u32(1..1 << 24)).collect()
}

/// The value of one series, such as `polling{reason="feed_off"}`.
pub fn metric(metrics: &Metrics, series: &str) -> Option<f64> {
    let (text, prefix) = (metrics.render().unwrap(), format!("cloudmap_mcs_{series} "));
    text.lines()
        .find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
}

/// The time of day, which starts with the simulator.
pub fn time_of_day(simulator: &Simulator) -> Timestamp {
    START + simulator.elapsed()
}

/// Looks every `step` until `done`, and returns how long that took, or `None` after `limit` seconds.
pub async fn until(limit: u64, step: Duration, mut done: impl FnMut() -> bool) -> Option<Duration> {
    let began = Instant::now();
    while !done() {
        if began.elapsed().as_secs() >= limit {
            return None;
        }
        sleep(step).await;
    }
    Some(began.elapsed())
}

impl Peer {
    /// On a line without faults of its own.
    pub fn direct(name: &str, simulator: &Simulator, exports: Exports) -> Self {
        Self::start(
            name,
            simulator,
            Arc::new(Line::new(simulator, name)),
            exports,
        )
    }

    pub fn metric(&self, series: &str) -> Option<f64> {
        metric(&self.metrics, series)
    }

    /// Ends the controller, as a kill would.
    pub fn kill(&self) {
        *self.tasks.lock() = JoinSet::new();
    }

    pub fn start(
        name: &str,
        simulator: &Simulator,
        transport: Arc<dyn Transport>,
        exports: Exports,
    ) -> Self {
        Self::start_in(Layout::PerNamespace, name, simulator, transport, exports)
    }

    pub fn start_in(
        layout: Layout,
        name: &str,
        simulator: &Simulator,
        transport: Arc<dyn Transport>,
        exports: Exports,
    ) -> Self {
        Self::start_with(
            (layout, Format::Instances),
            name,
            simulator,
            transport,
            exports,
        )
    }

    /// It has no mirror.
    pub fn packed(name: &str, simulator: &Simulator, exports: Exports) -> Self {
        let line = Arc::new(Line::new(simulator, name));
        Self::start_with(
            (Layout::PerNamespace, Format::Packed),
            name,
            simulator,
            line,
            exports,
        )
    }

    fn start_with(
        (layout, format): (Layout, Format),
        name: &str,
        simulator: &Simulator,
        transport: Arc<dyn Transport>,
        exports: Exports,
    ) -> Self {
        let metrics = Arc::new(Metrics::new().unwrap());
        let access = AccessSettings {
            layout,
            limits: Limits {
                qps: 200.0,
                rates: Vec::new(),
                timeout: Duration::from_secs(10),
            },
            preferred_namespaces: Vec::new(),
        };
        let clock = WallClock::starting_at(time_of_day(simulator));
        let settings = Settings {
            identity: Identity {
                cluster: name.parse().unwrap(),
                clusterset: CLUSTERSET.parse().unwrap(),
                uid: format!("uid-{name}").into(),
            },
            mode: Mode::Both,
            region: DEFAULT_REGION.into(),
            format,
            change_feed: true,
            poll_interval: Duration::from_secs(6),
            cluster_ttl: Duration::from_secs(120),
            replace_silent_cluster: false,
            empty_service_ttl: Duration::from_secs(300),
            instance_quota: 2000,
            create_namespaces: true,
            tags: Vec::new(),
            clock,
            stamp_clock: clock,
            in_scope: Box::new(|_| true),
            interest: Box::new(|_| true),
        };
        let access = Access::new(transport, &access, Fence::default(), metrics.clone());
        let (changed, changes) = mpsc::unbounded_channel();
        let peer = Self {
            name: name.into(),
            cloud_map: Arc::new(CloudMap::new(access, settings)),
            metrics,
            exports: Arc::default(),
            unfinished: Arc::default(),
            changed: changed.clone(),
            tasks: Mutex::default(),
        };
        peer.cloud_map
            .listen(Box::new(move |key| drop(changed.send(key.clone()))));
        peer.cloud_map.expect(exports.keys().cloned());
        for (key, hosts) in exports {
            peer.export(&key, Some(hosts));
        }
        peer.spawn(changes);
        peer
    }

    fn spawn(&self, mut changes: mpsc::UnboundedReceiver<ServiceKey>) {
        let (cloud_map, exports, unfinished) = (
            self.cloud_map.clone(),
            self.exports.clone(),
            self.unfinished.clone(),
        );
        let work = async move {
            let reconcile = async {
                while let Some(key) = changes.recv().await {
                    let wanted = exports.lock().get(&key).map(local_export);
                    let earlier = match unfinished.lock().contains(&key) {
                        true => Earlier::Exported,
                        false => Earlier::NotExported,
                    };
                    let Published { progress, mirror } = cloud_map.publish(&key, wanted, earlier);
                    let is_mirrored =
                        matches!(mirror, Mirroring::Off | Mirroring::On(Progress::Done));
                    if progress == Progress::Done && is_mirrored {
                        unfinished.lock().remove(&key);
                    }
                }
            };
            tokio::join!(biased; cloud_map.run(), reconcile);
        };
        self.tasks.lock().spawn(work);
    }

    /// `None` withdraws the export.
    pub fn export(&self, key: &ServiceKey, hosts: Option<Hosts>) {
        match hosts {
            Some(hosts) => self.exports.lock().insert(key.clone(), hosts),
            None => self.exports.lock().remove(key),
        };
        self.unfinished.lock().insert(key.clone());
        self.changed.send(key.clone()).unwrap();
    }

    pub fn exports(&self) -> Exports {
        self.exports.lock().clone()
    }

    pub fn exported(&self, key: &ServiceKey) -> Option<Hosts> {
        self.exports.lock().get(key).cloned()
    }

    pub fn is_done(&self) -> bool {
        assert!(
            self.tasks.lock().try_join_next().is_none(),
            "{} has panicked",
            self.name
        );
        self.unfinished.lock().is_empty()
    }

    /// What this peer knows of `exporter`'s ready endpoints; `None` if it knows of no export.
    pub fn sees(&self, exporter: &Self, key: &ServiceKey) -> Option<Hosts> {
        let view = self.cloud_map.view_or_request(key)?;
        let source = exporter.cloud_map.identity().source();
        let share = view.share_of(&source)?;
        let ready = share.targets.iter().filter(|target| target.endpoint.ready);
        let hosts = ready.filter_map(|target| match target.endpoint.address {
            IpAddr::V4(address) => Some(address.to_bits() & 0xff_ffff),
            IpAddr::V6(_) => None,
        });
        Some(hosts.collect())
    }

    /// Takes what it sees into `import`, unless an importer would keep that as it is.
    pub fn follow(&self, exporter: &Self, key: &ServiceKey, import: &mut (Hosts, Version)) {
        let Some(view) = self.cloud_map.view_or_request(key) else {
            return;
        };
        let source = exporter.cloud_map.identity().source();
        let seen = self.sees(exporter, key).unwrap_or_default();
        let slice = (!import.0.is_empty()).then(|| Imported {
            version: import.1.clone(),
            has_more: !import.0.is_subset(&seen),
        });
        let recorded = Vec::from_iter(&import.1.pages);
        if view
            .awaits(&source.cluster, slice.as_slice(), &recorded)
            .is_some()
        {
            return self.cloud_map.poll(key);
        }
        let version = view.share_of(&source).map(|share| share.version.clone());
        *import = (seen, version.unwrap_or_default());
    }

    /// Like [`Self::sees`] for every service that it has heard of. Asking for others would tell it of them.
    pub fn sees_all(&self, exporter: &Self) -> Exports {
        let keys = self.cloud_map.keys().into_iter();
        keys.filter_map(|key| self.sees(exporter, &key).map(|hosts| (key, hosts)))
            .collect()
    }
}

/// `services` services named by `name`, each with `endpoints` hosts of its own.
pub fn numbered_exports(
    services: u32,
    endpoints: u32,
    name: impl Fn(u32) -> ServiceKey,
) -> Exports {
    let hosts = |n: u32| (1..=endpoints).map(|host| n * endpoints + host).collect();
    (0..services).map(|n| (name(n), hosts(n))).collect()
}

/// The exporter `a` and the importer `b`, once they agree and are at rest.
pub async fn pair(simulator: &Simulator, exports: Exports) -> (Peer, Peer) {
    let a = Peer::direct("a", simulator, exports.clone());
    let b = Peer::direct("b", simulator, Exports::new());
    let agree = || a.is_done() && b.sees_all(&a) == exports;
    until(600, Duration::from_secs(5), agree)
        .await
        .expect("the clusters never agreed");
    sleep(Duration::from_secs(45)).await;
    (a, b)
}

fn local_export(hosts: &Hosts) -> LocalExport {
    let target = |host: &u32| Target {
        endpoint: Endpoint::new(address(host & !UNREADY), host & UNREADY == 0),
        bindings: Arc::new([Binding {
            name: "http".into(),
            protocol: Protocol::Tcp,
            service_port: 80,
            target_port: "8080".into(),
            endpoint_port: 8080,
        }]),
    };
    let spec = Spec {
        service_type: ServiceType::ClusterSetIp,
        created: START.as_millisecond(),
        ports: vec![Port {
            name: "http".into(),
            protocol: Protocol::Tcp,
            port: 80,
            app_protocol: None,
        }],
        ip_families: vec![IpFamily::V4],
        routing: Default::default(),
        labels: Default::default(),
        annotations: Default::default(),
        drained: false,
        cluster_drained: false,
        mostly_unready: false,
        publish_not_ready: false,
        traffic: Default::default(),
        offer: Default::default(),
    };
    LocalExport {
        spec: Arc::new(spec),
        targets: hosts.iter().map(target).collect(),
        left_out: None,
        copied_by: None,
        needs_instances: false,
    }
}
