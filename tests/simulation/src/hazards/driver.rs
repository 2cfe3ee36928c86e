//! What a script does to a cluster, and what it looks at.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use cloudmap_mcs::api::marks;
use cloudmap_mcs::testing::{Attributes, Layout, ServiceKey};
use cloudmap_sim::{Config, Simulator};
use fastrand::Rng;
use k8s_openapi::jiff::SignedDuration;
use serde_json::Value;

use crate::api_server::{Author, Kind};
use crate::clusterset::cluster::Cluster;
use crate::clusterset::routes::{self, items, text};
use crate::clusterset::workload::{Pod, Workload};
use crate::peer::{CLUSTERSET, FEED, Hosts, key, metric, until};

const STEP: Duration = Duration::from_millis(250);

pub fn web() -> ServiceKey {
    key("shop", "web")
}

/// An export with the annotation that asks for a mirror.
pub fn asking() -> Workload {
    Workload {
        asks_for_instances: true,
        ..Workload::default()
    }
}

/// A running cluster with the namespace `shop`.
pub fn start(name: &'static str, flags: &str, simulator: &Simulator) -> Cluster {
    let mut cluster = Cluster::new(name, flags, simulator, Rng::with_seed(0));
    cluster.create_namespace("shop");
    cluster.start(0, SignedDuration::ZERO);
    cluster
}

/// `east`, which has these flags and exports `web` with the host 1, and `west`, which has imported it.
pub async fn pair(flags: &str) -> (Simulator, Cluster, Cluster) {
    let simulator = Simulator::new(Config::default());
    let (east, west) = (
        start("east", flags, &simulator),
        start("west", "", &simulator),
    );
    east.run(&web(), [1]);
    within(60, || west.serves(&web(), [1])).await;
    (simulator, east, west)
}

#[track_caller]
pub fn within(seconds: u64, done: impl FnMut() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    async move {
        let took = until(seconds, STEP, done).await;
        assert!(took.is_some(), "{caller}: not within {seconds} s");
    }
}

#[track_caller]
pub fn throughout(seconds: u64, mut holds: impl FnMut() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    async move {
        let broken = until(seconds, STEP, || !holds()).await;
        assert_eq!(broken, None, "{caller}: it stopped holding");
    }
}

impl Cluster {
    /// Kills the controller, and starts one with more flags.
    pub fn restart(&mut self, flags: &str) {
        self.stop(0, true);
        self.add_flags(flags);
        self.start(0, SignedDuration::ZERO);
    }

    /// Exports a Service with these ready pods.
    pub fn run(&self, key: &ServiceKey, hosts: impl IntoIterator<Item = u32>) {
        self.run_as(key, hosts, Workload::default());
    }

    pub fn run_as(&self, key: &ServiceKey, hosts: impl IntoIterator<Item = u32>, rest: Workload) {
        let workload = Workload {
            has_service: true,
            exported: true,
            pods: hosts.into_iter().map(|host| (host, Pod::Ready)).collect(),
            ..rest
        };
        workload.apply(key, &mut self.api.objects());
    }

    pub fn end_export(&self, key: &ServiceKey) {
        let name = Kind::ServiceExport.named(key.namespace(), key.name());
        self.api.objects().delete(Author::Somebody, &name).unwrap();
    }

    pub fn has_import(&self, key: &ServiceKey) -> bool {
        let name = Kind::ServiceImport.named(key.namespace(), key.name());
        self.api.objects().get(&name).is_ok()
    }

    /// The hosts that the import sends traffic to.
    pub fn serving(&self, key: &ServiceKey) -> Hosts {
        let host = |address: String| address.parse::<Ipv4Addr>().unwrap().to_bits() & 0xff_ffff;
        self.serving_addresses(key).into_iter().map(host).collect()
    }

    /// The same as addresses, of either family.
    pub fn serving_addresses(&self, key: &ServiceKey) -> BTreeSet<String> {
        let objects = self.api.objects();
        let slices = objects
            .all(Kind::EndpointSlice)
            .filter(|(name, slice)| routes::imported_for(name, slice).as_ref() == Some(key));
        let endpoints = slices.flat_map(|(_, slice)| items(&slice["endpoints"]));
        let ready = endpoints.filter(|endpoint| endpoint["conditions"]["ready"] != false);
        ready
            .map(|endpoint| text(&endpoint["addresses"][0]))
            .collect()
    }

    pub fn serves(&self, key: &ServiceKey, hosts: impl IntoIterator<Item = u32>) -> bool {
        self.serving(key) == hosts.into_iter().collect()
    }

    /// Whether any slice of the import says that it came from pages.
    pub fn imports_by_pages(&self, key: &ServiceKey) -> bool {
        let objects = self.api.objects();
        objects.all(Kind::EndpointSlice).any(|(name, slice)| {
            routes::imported_for(name, slice).as_ref() == Some(key)
                && slice["metadata"]["annotations"][marks::PAGES].is_string()
        })
    }

    /// A condition of the export, or null.
    pub fn condition(&self, key: &ServiceKey, kind: &str) -> Value {
        let name = Kind::ServiceExport.named(key.namespace(), key.name());
        let export = self.api.objects().get(&name).unwrap();
        let found = items(&export["status"]["conditions"]).find(|one| one["type"] == kind);
        found.cloned().unwrap_or_default()
    }

    pub fn is(&self, key: &ServiceKey, condition: &str) -> bool {
        self.condition(key, condition)["status"] == "True"
    }

    pub fn metric(&self, series: &str) -> Option<f64> {
        metric(&self.metrics, series)
    }

    /// With its id. In the default layout.
    pub fn beacon(&self, simulator: &Simulator) -> Option<(String, Attributes)> {
        let (uid, beacons) = (self.uid(), simulator.admin().instances(FEED, CLUSTERSET));
        let is_own = |beacon: &Attributes| beacon.get("MCS_UID") == Some(&uid);
        beacons.into_iter().find(|(_, beacon)| is_own(beacon))
    }

    pub fn names_pages(&self, simulator: &Simulator) -> bool {
        let beacon = self.beacon(simulator);
        beacon.is_some_and(|(_, beacon)| beacon.contains_key("MCS_PAGES"))
    }

    /// In the default layout, in which its name is the same as in any other.
    pub fn pages_service(&self) -> String {
        self.pages(&Layout::PerNamespace).1
    }

    /// In the default layout.
    pub fn stored_pages(&self, simulator: &Simulator) -> BTreeMap<String, Attributes> {
        simulator.admin().instances(FEED, &self.pages_service())
    }
}

/// How many instances the mirror of `key` has, in the default layout.
pub fn mirrored(simulator: &Simulator, key: &ServiceKey) -> usize {
    let admin = simulator.admin();
    admin.instances(key.namespace(), key.name()).len()
}
