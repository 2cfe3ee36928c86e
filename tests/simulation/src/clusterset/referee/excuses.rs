//! What users want, and what has happened that excuses an import from having it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cloudmap_mcs::api::marks;
use cloudmap_mcs::testing::ServiceKey;
use tokio::time::Instant;

use super::Referee;
use crate::api_server::Kind;
use crate::clusterset::routes::{self, Route};
use crate::clusterset::world::{CLUSTER_TTL, World};
use crate::peer::CLUSTERSET;

/// From the end of an API server's trouble until every watch has caught up.
const CATCHING_UP: Duration = Duration::from_secs(30);
/// How much longer a beacon can seem to stand still than it does.
const LONGEST_LAG: Duration = Duration::from_secs(35);

/// What has happened since the clusters last agreed, and may still be on its way to an import.
#[derive(Default)]
pub(super) struct Excuses {
    pub interrupted: BTreeSet<(ServiceKey, Route)>,
    /// Pods that have not been ready all along. An import that has one as not ready may let it go.
    pub unready: BTreeSet<(ServiceKey, Route)>,
    /// Imports went back to older endpoints, and exports to older pods.
    pub restored_etcd: bool,
    /// Somebody damaged the instances of these. That excuses nothing that comes from pages.
    pub damaged: BTreeSet<ServiceKey>,
    /// Clusters that had the feed off, so that readers may go from their pages to their instances.
    pub feed_off: BTreeSet<&'static str>,
    /// Clusters whose beacons have named incomplete pages, with the same effect.
    pub incomplete: BTreeSet<&'static str>,
    /// A change of type needs another derived Service.
    pub headless: BTreeSet<ServiceKey>,
    /// Clusters that were drained or silent. Their endpoints may be not ready, but not missing.
    pub sidelined: BTreeSet<&'static str>,
    /// The same for one importer, or all, that could not reach the cluster or avoided it.
    pub shunned: BTreeSet<(Option<usize>, &'static str)>,
    /// The clusters that have had each address. Of several, one that seems silent loses it.
    pub users: BTreeMap<String, BTreeSet<&'static str>>,
    /// Those that were silent. If their pages were lost too, a restart shows older ones or none.
    pub silent: BTreeSet<&'static str>,
    pub lost_pages: BTreeSet<&'static str>,
    /// Clusters that may themselves publish something older: their watches were late, or their id is shared.
    pub may_go_back: BTreeSet<&'static str>,
    /// Exports that have said that the quota cuts them short. The cut spares what their leader knows
    /// its pages to have, so not what came from instances, nor what old reads or damage hid from it.
    pub cut_short: BTreeSet<(&'static str, ServiceKey)>,
    pub old_reads: bool,
    /// Clusters that got a new leader after their pages were damaged.
    pub inherited_damage: BTreeSet<&'static str>,
}

impl Referee {
    pub fn expect_late_watches(&mut self, cluster: usize, trouble_ends: Instant) {
        let until = &mut self.clusters[cluster].watches_late_until;
        *until = (trouble_ends + CATCHING_UP).max(*until);
    }

    pub fn note_restored_etcd(&mut self) {
        self.excuses.restored_etcd = true;
    }

    pub fn note_damaged_mirror(&mut self, key: ServiceKey) {
        self.excuses.damaged.insert(key);
    }

    pub fn note_shunned(&mut self, importer: Option<usize>, cluster: &'static str) {
        self.excuses.shunned.insert((importer, cluster));
    }

    pub fn note_old_reads(&mut self) {
        self.excuses.old_reads = true;
    }

    pub fn note_lost_pages(&mut self, cluster: &'static str) {
        self.excuses.lost_pages.insert(cluster);
    }

    /// The cluster has a new process, or a new leader.
    pub(super) fn note_restart(&mut self, cluster: usize, at: Instant) {
        self.returns.note_restart(cluster, at);
        let damaged = self.excuses.lost_pages.get(self.clusters[cluster].name);
        self.excuses.inherited_damage.extend(damaged);
    }

    /// For when the clusters agree with the reference model.
    pub fn forget_excuses(&mut self, world: &World) {
        self.excuses = Excuses::default();
        let slices = self
            .clusters
            .iter()
            .flat_map(|record| record.slices.values().flat_map(BTreeMap::values));
        let stamps = slices.filter_map(|slice| {
            routes::text(&slice["metadata"]["annotations"][marks::STAMP])
                .parse()
                .ok()
        });
        self.agreed = (Instant::now(), stamps.max().unwrap_or(0));
        self.returns.note_agreement(|importer, key| {
            let name = Kind::ServiceImport.named(key.namespace(), key.name());
            world.clusters[importer].api.objects().get(&name).is_ok()
        });
        self.note_wishes(world);
    }

    /// Takes in what users want now. Every earlier write must have been judged.
    pub fn note_wishes(&mut self, world: &World) {
        let (mut offered, mut ready) = (BTreeSet::new(), BTreeSet::new());
        let excuses = &mut self.excuses;
        for (cluster, record) in world.clusters.iter().zip(&mut self.clusters) {
            let late = record.watches_late_until > Instant::now();
            record.ended_unseen.retain(|_| late);
            if late || cluster.is_duplicate() {
                excuses.may_go_back.insert(cluster.id);
            }
            if !cluster.uses_the_feed() {
                excuses.feed_off.insert(cluster.id);
            }
            for key in &world.keys {
                match cluster.offers(key) {
                    Some(workload) => {
                        excuses
                            .headless
                            .extend(workload.headless.then(|| key.clone()));
                        (self.ever_headless)
                            .extend(workload.headless.then(|| (cluster.id, key.clone())));
                        if workload.drained || cluster.drained {
                            excuses.sidelined.insert(cluster.id);
                        }
                    }
                    None => record.ended_unseen.extend(late.then(|| key.clone())),
                }
                for (route, is_ready) in routes::offered(cluster, key) {
                    offered.insert((key.clone(), route.clone()));
                    (world.network.state().owners).insert(route.address.clone(), cluster.id);
                    (excuses.users.entry(route.address.clone()).or_default()).insert(cluster.name);
                    self.duplicates_routes
                        .extend(cluster.is_duplicate().then(|| route.clone()));
                    if !is_ready {
                        excuses.unready.insert((key.clone(), route));
                        continue;
                    }
                    // Late watches can likewise show a port's old removal after its new pods.
                    if record.ended_unseen.contains(key) || late && route.port_name != "http" {
                        excuses.interrupted.insert((key.clone(), route.clone()));
                    }
                    ready.insert((key.clone(), route));
                }
            }
            excuses
                .sidelined
                .extend(cluster.drained.then_some(cluster.id));
        }
        let with_readiness = offered.iter().map(|one| (one.clone(), ready.contains(one)));
        (self.returns).note_wishes(with_readiness.collect(), |id| {
            excuses.may_go_back.contains(id)
        });
        let before = std::mem::replace(&mut self.ready, ready);
        excuses.interrupted.extend(&before - &self.ready);
        let before = std::mem::replace(&mut self.offered, offered);
        excuses.interrupted.extend(&before - &self.offered);
    }

    /// Call it every few seconds.
    pub fn note_beacons(&mut self, world: &World) {
        let feed = world.layout.feed(&CLUSTERSET.parse().unwrap());
        let beacons = world
            .simulator
            .admin()
            .instances(&feed.namespace, &feed.service);
        for (cluster, record) in world.clusters.iter().zip(&mut self.clusters) {
            let uid = cluster.uid();
            let own = beacons.values().filter(|b| b["MCS_UID"] == uid);
            let mut indexes = own.clone().filter_map(|beacon| beacon.get("MCS_PAGES"));
            if indexes.any(|index| index.contains(";false;")) {
                self.excuses.incomplete.insert(cluster.id);
            }
            let newest = own
                .map(|beacon| vec![beacon["MCS_EPOCH"].clone(), beacon["MCS_HEARTBEAT"].clone()])
                .max_by_key(|position| (position[0].clone(), position[1].parse::<u64>().unwrap()));
            let Some(newest) = newest else { continue };
            if std::mem::replace(&mut record.beacon, newest) != record.beacon {
                record.beacon_moved = Instant::now();
            }
            if record.beacon_moved.elapsed() + LONGEST_LAG >= CLUSTER_TTL {
                self.excuses.sidelined.insert(cluster.id);
                self.excuses.silent.insert(cluster.id);
            }
        }
    }
}
