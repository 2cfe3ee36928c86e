//! What goes wrong, and for how long.

use std::time::Duration;

use cloudmap_mcs::api::marks;
use cloudmap_sim::{Effect, Fault, FaultId, Plane, Quotas};
use fastrand::Rng;
use serde_json::json;
use tokio::time::Instant;
use tracing::info;

use super::cluster::{Cluster, FEED_OFF, INSTANCES, PACKED};
use super::referee::Referee;
use super::workload::Pod;
use super::world::World;
use crate::api_server::{Author, Kind, Trouble};
use crate::past::OldReads;

#[derive(Debug)]
enum Remedy {
    CloudMap(FaultId),
    Quota,
    OldReads,
    Route(&'static str, &'static str),
    Pods(&'static str),
    Avoid { cluster: usize },
    ApiServer { cluster: usize },
    Start { cluster: usize, replica: usize },
}

#[derive(Default)]
pub struct Faults {
    remedies: Vec<(Instant, Remedy)>,
}

impl Faults {
    pub fn strike(&mut self, world: &mut World, referee: &mut Referee) {
        // Now and then one outlasts the cluster TTL.
        let longest = match world.rng.u8(..40) {
            0 => 240_000,
            1..8 => 50_000,
            8..24 => 15_000,
            _ => 3_000,
        };
        let end = Instant::now() + Duration::from_millis(world.rng.u64(..longest));
        let cluster = world.any_cluster();
        if world.rng.u8(..6) == 0 {
            return self.strike_pods(world, referee, cluster, end);
        }
        let kinds = if world.is_harsh { 36 } else { 24 };
        let remedy = match world.rng.u8(..kinds) {
            0..9 => Remedy::CloudMap(upset_cloud_map(world, cluster)),
            9..16 => {
                let replica = world.rng.usize(..world.clusters[cluster].replicas());
                let (victim, killed) = (&mut world.clusters[cluster], world.rng.bool());
                info!(killed, "{} stops replica {replica}", victim.name);
                victim.stop(replica, killed);
                Remedy::Start { cluster, replica }
            }
            16 if world.rng.bool() => return silence_connections(world, referee, cluster),
            17 if world.rng.u8(..3) == 0 => return restore_etcd(world, referee, cluster),
            16..20 => {
                upset_api_server(world, cluster);
                referee.expect_late_watches(cluster, end);
                Remedy::ApiServer { cluster }
            }
            20 => {
                let quota = world.rng.usize(2..12);
                info!("a namespace has room for {quota} instances");
                let simulator = &world.simulator;
                simulator.configure(|config| config.quotas.instances_per_namespace = quota);
                Remedy::Quota
            }
            21 => return damage_cloud_map(world, referee),
            22 | 23 => return damage_import(world, cluster),
            24 | 25 => return damage_pages(world, referee, cluster),
            26..30 => {
                let flags = other_flags(world, cluster);
                let victim = &mut world.clusters[cluster];
                info!("{} switches to {flags}", victim.name);
                victim.add_flags(flags);
                for replica in 0..victim.replicas() {
                    victim.stop(replica, world.rng.bool());
                    self.remedies
                        .push((end, Remedy::Start { cluster, replica }));
                }
                return;
            }
            _ => {
                show_the_past(world, cluster);
                referee.note_old_reads();
                // What a process has read protects it. A new one has only what the last left behind.
                if world.rng.bool() {
                    let victim = &mut world.clusters[cluster];
                    info!("{} restarts", victim.name);
                    for replica in 0..victim.replicas() {
                        victim.stop(replica, true);
                        self.remedies
                            .push((Instant::now(), Remedy::Start { cluster, replica }));
                    }
                }
                self.remedies
                    .retain(|(_, remedy)| !matches!(remedy, Remedy::OldReads));
                Remedy::OldReads
            }
        };
        self.remedies.push((end, remedy));
    }

    /// A route breaks, the cluster is avoided, or it dies and another may get one of its addresses.
    fn strike_pods(
        &mut self,
        world: &mut World,
        referee: &mut Referee,
        cluster: usize,
        end: Instant,
    ) {
        // Long enough for the checks to notice.
        let end = end + Duration::from_secs(world.rng.u64(..40));
        let other = (cluster + world.rng.usize(1..world.clusters.len())) % world.clusters.len();
        let (name, id, from) = (
            world.clusters[cluster].name,
            world.clusters[cluster].id,
            world.clusters[other].name,
        );
        let remedy = match world.rng.u8(..3) {
            0 => {
                info!("the route from {from} to {name} breaks");
                world.network.state().cut.insert((from, name));
                referee.note_shunned(Some(other), id);
                Remedy::Route(from, name)
            }
            1 => {
                info!("{from} avoids {id}");
                world.clusters[other].annotate(marks::AVOID, Some(id));
                referee.note_shunned(Some(other), id);
                Remedy::Avoid { cluster: other }
            }
            _ => {
                info!("{name} dies");
                world.network.state().dead.insert(name);
                referee.note_shunned(None, id);
                for replica in 0..world.clusters[cluster].replicas() {
                    world.clusters[cluster].stop(replica, true);
                    self.remedies
                        .push((end, Remedy::Start { cluster, replica }));
                }
                reuse_an_address(world, cluster, other);
                Remedy::Pods(name)
            }
        };
        self.remedies.push((end, remedy));
    }

    /// Ends the faults whose time is up, and returns whether any is left.
    pub fn heal(&mut self, world: &mut World) -> bool {
        let now = Instant::now();
        for (_, remedy) in self.remedies.extract_if(.., |(end, _)| *end <= now) {
            info!("a fault ends: {remedy:?}");
            match remedy {
                Remedy::CloudMap(fault) => world.simulator.clear_fault(fault),
                Remedy::Quota => world.simulator.configure(|c| c.quotas = Quotas::default()),
                Remedy::OldReads => world.past.set(None),
                Remedy::Route(from, to) => _ = world.network.state().cut.remove(&(from, to)),
                Remedy::Pods(name) => _ = world.network.state().dead.remove(name),
                Remedy::Avoid { cluster } => world.clusters[cluster].annotate(marks::AVOID, None),
                Remedy::ApiServer { cluster } => {
                    let api = &world.clusters[cluster].api;
                    api.set_trouble(None);
                    if world.rng.bool() {
                        api.objects().expire_watches();
                    }
                }
                Remedy::Start { cluster, replica } => world.start(cluster, replica),
            }
        }
        !self.remedies.is_empty()
    }
}

/// A pod of one cluster ends, and a new one in another gets its address.
fn reuse_an_address(world: &mut World, from: usize, to: usize) {
    let (old, new) = (world.any_key(), world.any_key());
    let Ok([from, to]) = world.clusters.get_disjoint_mut([from, to]) else {
        return;
    };
    // Routes go by cluster id.
    if from.id == to.id || from.is_duplicate() || to.is_duplicate() {
        return;
    }
    if let (Some(giver), Some(taker)) = (from.workloads.get_mut(&old), to.workloads.get_mut(&new))
        && let Some((host, _)) = giver.pods.pop_first()
    {
        info!(
            "the host {host} goes from {old} in {} to {new} in {}",
            from.name, to.name
        );
        taker.pods.insert(host, Pod::Ready);
        giver.apply(&old, &mut from.api.objects());
        taker.apply(&new, &mut to.api.objects());
    }
}

/// Another format, or the feed off or on.
fn other_flags(world: &mut World, cluster: usize) -> &'static str {
    let (cluster, all) = (&world.clusters[cluster], &world.clusters);
    // Only beacons tell which of two clusters may use an id.
    let shares_its_id = all.iter().filter(|other| other.id == cluster.id).count() > 1;
    match (cluster.uses_the_feed(), world.rng.bool()) {
        (false, true) => PACKED,
        (true, true) if !shares_its_id => FEED_OFF,
        (true, _) if !cluster.is_packed() => PACKED,
        _ => INSTANCES,
    }
}

fn delay(rng: &mut Rng) -> Duration {
    Duration::from_millis(rng.u64(..14_000))
}

fn upset_cloud_map(world: &mut World, cluster: usize) -> FaultId {
    let rng = &mut world.rng;
    let members = [
        "Instances",
        "InstanceId",
        "Attributes",
        "OperationId",
        "Status",
        "Id",
        "Name",
    ];
    let effects = [
        Effect::Throttle,
        Effect::ServerError,
        Effect::Outage,
        Effect::AccessDenied,
        Effect::Disconnect,
        Effect::Hang,
        Effect::Delay(delay(rng)),
        Effect::DelayResponse(delay(rng)),
        Effect::LoseResponse,
        Effect::EmptyReply,
        Effect::OmitMember(rng.choice(members).unwrap().into()),
        Effect::EndlessListing,
        Effect::FailOperation("INTERNAL_FAILURE".into()),
        Effect::StallOperation,
    ];
    let mut fault = Fault::new(rng.choice(effects).unwrap());
    fault = fault.probability(rng.choice([0.2, 0.6, 1.0, 1.0]).unwrap());
    fault = match rng.u8(..6) {
        0 => fault.writes(),
        1 => fault.plane(Plane::Discovery),
        2 => fault.plane(Plane::Control),
        _ => fault,
    };
    if rng.bool() {
        fault = fault.caller(world.clusters[cluster].name);
    }
    let id = world.simulator.inject(fault.clone());
    info!("Cloud Map has {id:?}: {fault:?}");
    id
}

fn upset_api_server(world: &mut World, cluster: usize) {
    let kinds = [
        Kind::Service,
        Kind::EndpointSlice,
        Kind::ServiceExport,
        Kind::ServiceImport,
    ];
    let troubles = [
        Trouble::Down,
        Trouble::Down,
        Trouble::Overloaded,
        Trouble::LosingAnswers,
        Trouble::Lagging(delay(&mut world.rng)),
        Trouble::Refusing(world.rng.choice(kinds).unwrap()),
        Trouble::Defaulting,
        Trouble::Overriding(world.rng.choice(kinds).unwrap()),
    ];
    let (cluster, trouble) = (&world.clusters[cluster], world.rng.choice(troubles));
    info!("the API server of {} is {trouble:?}", cluster.name);
    cluster.api.set_trouble(trouble);
}

fn silence_connections(world: &mut World, referee: &mut Referee, cluster: usize) {
    referee.expect_late_watches(cluster, Instant::now() + Duration::from_secs(60));
    let cluster = &world.clusters[cluster];
    info!(
        "the connections to the API server of {} go silent",
        cluster.name
    );
    cluster.api.silence_connections();
}

/// Imports go back to older endpoints, and exports to older pods, so every service need only converge.
fn restore_etcd(world: &mut World, referee: &mut Referee, cluster: usize) {
    let downtime = Duration::from_secs(world.rng.u64(2..20));
    referee.expect_late_watches(cluster, Instant::now() + downtime);
    let cluster = &mut world.clusters[cluster];
    info!("the etcd of {} is restored, in {downtime:?}", cluster.name);
    cluster.restore(downtime);
    referee.note_restored_etcd();
}

fn damage_cloud_map(world: &mut World, referee: &mut Referee) {
    let (key, admin) = (world.any_key(), world.simulator.admin());
    let location = world.layout.locate(&key);
    let (namespace, service) = (&*location.namespace, &*location.service);
    let victim = world
        .rng
        .choice(admin.instances(namespace, service).into_keys());
    match (world.rng.u8(..4), victim) {
        (0 | 1, Some(id)) => {
            info!("somebody deregisters {id} from {location}");
            admin.remove_instance(namespace, service, &id);
        }
        (2, _) if *namespace == *"bank" => {
            info!("somebody deletes the Cloud Map namespace {namespace}");
            admin.delete_namespace(namespace);
        }
        _ => {
            info!("somebody deletes the Cloud Map service {location}");
            admin.delete_service(namespace, service);
        }
    }
    referee.note_damaged_mirror(key);
}

fn show_the_past(world: &mut World, cluster: usize) {
    let (snapshots, rng) = (world.past.record(&world.simulator), &mut world.rng);
    let reads = OldReads {
        caller: rng.bool().then_some(world.clusters[cluster].name),
        probability: rng.choice([0.3, 0.9, 1.0]).unwrap(),
        frozen: rng.bool().then(|| rng.usize(..snapshots)),
        // Who may use an id is decided by the beacons, and by time.
        pages_only: rng.bool() || world.clusters.iter().any(Cluster::is_duplicate),
    };
    info!("reads show the past: {reads:?}");
    world.past.set(Some((reads, rng.fork())));
}

fn damage_pages(world: &mut World, referee: &mut Referee, cluster: usize) {
    let (cluster, admin, rng) = (
        &world.clusters[cluster],
        world.simulator.admin(),
        &mut world.rng,
    );
    let (namespace, service) = &cluster.pages(&world.layout);
    let Some((id, mut attributes)) = rng.choice(admin.instances(namespace, service)) else {
        return;
    };
    match (rng.u8(..6), world.past.any_instance(service, rng)) {
        (0, _) => {
            info!("somebody deletes the pages of {}", cluster.name);
            admin.delete_service(namespace, service);
        }
        (1, _) => {
            info!("somebody edits the page {id} of {}", cluster.name);
            attributes.insert("MCS_TO".into(), "shop/zzz".into());
            admin.put_instance(namespace, service, &id, attributes);
        }
        (2..5, Some((id, old))) => {
            info!("an old write to the page {id} of {} lands", cluster.name);
            admin.put_instance(namespace, service, &id, old);
        }
        _ => {
            info!("somebody deregisters the page {id} of {}", cluster.name);
            admin.remove_instance(namespace, service, &id);
        }
    }
    referee.note_lost_pages(cluster.id);
}

fn damage_import(world: &mut World, cluster: usize) {
    let (cluster, rng) = (&world.clusters[cluster], &mut world.rng);
    let mut objects = cluster.api.objects();
    let ours = objects.iter().filter(|(_, object)| {
        let metadata = &object["metadata"];
        metadata["labels"][marks::MCS_SERVICE].is_string()
            || metadata["annotations"][marks::ORIGIN].is_string()
    });
    let Some(name) = rng.choice(ours.map(|(name, _)| name.clone()).collect::<Vec<_>>()) else {
        return;
    };
    let edit = match name.kind {
        Kind::EndpointSlice => json!({"endpoints": [{"addresses": ["10.9.9.9"]}]}),
        _ => json!({"spec": {"ports": [{"name": "wrong", "protocol": "TCP", "port": 1}]}}),
    };
    if rng.bool() {
        info!("somebody edits {name} in {}", cluster.name);
        objects.patch(Author::Somebody, &name, &edit).unwrap();
    } else {
        info!("somebody deletes {name} in {}", cluster.name);
        objects.purge(&name);
    }
}
