//! What the clusters' users do.

use fastrand::Rng;
use tracing::info;

use super::workload::{Pod, Workload};
use super::world::{NAMESPACES, World};
use crate::api_server::Kind;

pub fn make_one(world: &mut World) {
    let (index, key) = (world.any_cluster(), world.any_key());
    let (cluster, rng) = (&mut world.clusters[index], &mut world.rng);
    if !cluster.has_namespace(key.namespace()) {
        info!("{} creates the namespace {}", cluster.name, key.namespace());
        return cluster.create_namespace(key.namespace());
    }
    match rng.u8(..120) {
        0 => {
            let namespace = rng.choice(NAMESPACES).unwrap();
            info!("{} deletes the namespace {namespace}", cluster.name);
            cluster.delete_namespace(namespace);
        }
        draw if draw == 1 || cluster.drained && draw < 20 => {
            cluster.set_drained(!cluster.drained);
            info!("{} is drained: {}", cluster.name, cluster.drained);
        }
        _ => {
            let workload = cluster.workloads.entry(key.clone()).or_default();
            let was_exported = workload.exported;
            alter(workload, &mut cluster.last_host, rng);
            if !was_exported {
                workload.is_bulky = world.is_harsh && rng.bool();
                workload.asks_for_instances =
                    world.shared_with_ecs.as_ref() == Some(&key) || rng.u8(..8) == 0;
            }
            info!("{} has {key}: {workload:?}", cluster.name);
            let mut objects = cluster.api.objects();
            if was_exported != workload.exported && (workload.exported || rng.u8(..3) == 0) {
                objects.purge(&Kind::ServiceExport.named(key.namespace(), key.name()));
            }
            workload.apply(&key, &mut objects);
        }
    }
}

fn alter(workload: &mut Workload, last_host: &mut u32, rng: &mut Rng) {
    let mut add = |workload: &mut Workload, pod| {
        *last_host += 1;
        workload.pods.insert(*last_host, pod);
    };
    if !workload.is_offered() {
        if !workload.has_service {
            workload.headless = rng.u8(..10) == 0;
            workload.dual_stack = rng.u8(..4) == 0;
        }
        (workload.has_service, workload.exported) = (true, true);
        return (0..rng.u8(..3)).for_each(|_| add(workload, Pod::Ready));
    }
    let any = rng.choice(workload.pods.keys()).copied();
    match (rng.u8(..40), any) {
        (0..3, _) => workload.exported = false,
        (3, _) => workload.has_service = false,
        (4..6, _) => workload.has_admin_port ^= true,
        (6, _) => workload.moved_port ^= true,
        (draw, _) if draw == 7 || workload.drained && draw < 16 => workload.drained ^= true,
        (8..10, _) => workload.pods.clear(),
        (10..13, _) => {
            workload.pods.clear();
            (0..rng.u8(1..4)).for_each(|_| add(workload, Pod::Ready));
        }
        (13..24, Some(host)) => {
            match (workload.pods[&host], rng.bool()) {
                (Pod::Ready, true) => workload.pods.insert(host, Pod::Unready),
                (Pod::Ready, false) => workload.pods.insert(host, Pod::Terminating),
                (Pod::Unready, _) => workload.pods.insert(host, Pod::Ready),
                (Pod::Terminating, _) => workload.pods.remove(&host),
            };
        }
        (24..32, Some(host)) => {
            workload.pods.remove(&host);
            if rng.bool() {
                add(workload, Pod::Ready);
            }
        }
        (34..36, _) => workload.has_unusable_parts ^= true,
        (32..34, _) => add(workload, Pod::Unready),
        _ => add(workload, Pod::Ready),
    }
}
