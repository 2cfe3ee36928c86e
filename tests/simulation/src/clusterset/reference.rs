//! The reference model: what every cluster and Cloud Map must hold once the faults have stopped.
//! It works from what users want, and shares no logic with the controller.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use cloudmap_mcs::api::marks;
use cloudmap_mcs::testing::ServiceKey;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::routes::{self, Route, Routes, items, text};
use super::world::World;
use crate::api_server::Kind;
use crate::peer::CLUSTERSET;

const FAILOVER_MIN_SHARE: f64 = 0.1;

struct Import {
    headless: bool,
    families: usize,
    ports: BTreeSet<(String, u64)>,
    clusters: Value,
    routes: Routes,
}

/// Fails with the first difference.
pub fn compare(world: &World) -> anyhow::Result<()> {
    for key in &world.keys {
        for cluster in &world.clusters {
            let import = import_of(world, cluster, key);
            compare_instances(world, cluster, key)
                .and_then(|()| compare_export(world, cluster, key))
                .and_then(|()| compare_import(cluster, key, import.as_ref()))
                .with_context(|| format!("{key} in {}", cluster.name))?;
        }
    }
    for cluster in &world.clusters {
        compare_pages(world, cluster).with_context(|| format!("the pages of {}", cluster.name))?;
    }
    let feed = world.layout.feed(&CLUSTERSET.parse()?);
    let beacons = world
        .simulator
        .admin()
        .instances(&feed.namespace, &feed.service);
    let speakers: BTreeSet<_> = beacons.values().map(|beacon| &beacon["MCS_UID"]).collect();
    ensure!(
        speakers.len() == beacons.len(),
        "a beacon has leaked: {:?}",
        beacons.keys()
    );
    for cluster in world.clusters.iter().filter(|one| !one.is_duplicate()) {
        let uid = cluster.uid();
        let beacon = beacons.values().find(|beacon| beacon["MCS_UID"] == uid);
        let index = beacon.and_then(|beacon| beacon.get("MCS_PAGES"));
        let is_complete = index.is_some_and(|index| index.split(';').nth(4) == Some("true"));
        ensure!(
            beacon.is_some() == has_pages(cluster) && is_complete == has_pages(cluster),
            "{} has the beacon {beacon:?}",
            cluster.name
        );
    }
    Ok(())
}

/// A cluster with another's id exports only to itself.
fn import_of(world: &World, importer: &Cluster, key: &ServiceKey) -> Option<Import> {
    let exporters = || {
        let clusters = world.clusters.iter();
        let clusters =
            clusters.filter(|cluster| !cluster.is_duplicate() || cluster.name == importer.name);
        clusters.filter_map(|cluster| Some((cluster, cluster.offers(key)?)))
    };
    let (_, oldest) = exporters().min_by_key(|(cluster, _)| {
        let name = Kind::ServiceExport.named(key.namespace(), key.name());
        let export = cluster.api.objects().get(&name).unwrap();
        (
            text(&export["metadata"]["creationTimestamp"]),
            cluster.id,
            cluster.is_duplicate(),
        )
    })?;
    let mut all = Vec::new();
    for (cluster, workload) in exporters() {
        let drained = cluster.drained || workload.drained;
        let offered = routes::offered(cluster, key).into_iter();
        all.extend(offered.map(|(route, ready)| (route, ready, drained)));
    }
    let others_can_serve = |route: &Route| {
        let ready = all.iter().filter(|(other, ready, _)| {
            *ready
                && other.port_name == route.port_name
                && other.address.contains(':') == route.address.contains(':')
        });
        let live = ready.clone().filter(|(.., drained)| !drained).count();
        live as f64 / ready.count() as f64 >= FAILOVER_MIN_SHARE
    };
    let routes = all.iter().map(|(route, ready, drained)| {
        (
            route.clone(),
            *ready && !(*drained && others_can_serve(route)),
        )
    });
    let ports = exporters().flat_map(|(_, workload)| workload.ports());
    Some(Import {
        headless: oldest.headless,
        ports: ports
            .map(|(name, port, _)| (name.into(), port.into()))
            .collect(),
        families: 1 + usize::from(exporters().any(|(_, workload)| workload.dual_stack)),
        clusters: BTreeSet::from_iter(exporters().map(|(cluster, _)| cluster.id))
            .into_iter()
            .map(|id| json!({"cluster": id}))
            .collect(),
        routes: routes.collect(),
    })
}

/// An endpoint that is not ready may be left out, since one that never was is not registered.
fn compare_routes(found: &Routes, wanted: &Routes) -> anyhow::Result<()> {
    for (route, ready) in found {
        let wanted = wanted.get(route);
        ensure!(
            wanted == Some(ready),
            "{route:?} has ready={ready}, not {wanted:?}"
        );
    }
    for (route, ready) in wanted {
        ensure!(!ready || found.contains_key(route), "{route:?} is missing");
    }
    Ok(())
}

/// A stand-in keeps its beacon, and an empty page.
fn has_pages(cluster: &Cluster) -> bool {
    cluster.uses_the_feed() && (!cluster.is_duplicate() || cluster.is_stand_in())
}

/// Their ranges cover each key once. The imports show whether they hold the right things.
fn compare_pages(world: &World, cluster: &Cluster) -> anyhow::Result<()> {
    let (namespace, service) = cluster.pages(&world.layout);
    let pages = world.simulator.admin().instances(&namespace, &service);
    let mut ranges: Vec<_> = pages
        .values()
        .map(|page| (page.get("MCS_FROM"), page.get("MCS_TO")))
        .collect();
    ranges.sort();
    let (starts, ends): (Vec<_>, Vec<_>) = ranges.iter().copied().unzip();
    let has_service = world.simulator.admin().service(&namespace, &service);
    ensure!(
        cluster.uses_the_feed() || has_service.is_none(),
        "their service is left over"
    );
    let is_right = match has_pages(cluster) {
        true => {
            [&starts[..], &[None]].concat() == [&[None], &ends[..]].concat()
                && (1..=world.keys.len() + 1).contains(&pages.len())
        }
        false => pages.is_empty(),
    };
    ensure!(is_right, "they are {ranges:?}");
    Ok(())
}

/// Whether the export is mirrored. A cluster with instances and no beacon may be unable to read pages.
fn has_instances(world: &World, cluster: &Cluster, key: &ServiceKey) -> bool {
    let mut without_beacon = world.clusters.iter().filter(|other| !other.uses_the_feed());
    let Some(workload) = cluster.offers(key).filter(|_| !cluster.is_duplicate()) else {
        return false;
    };
    !cluster.is_packed()
        || workload.asks_for_instances
        || without_beacon.any(|other| {
            // A cluster does not look into the namespaces that it lacks.
            let mut seen = (world.keys.iter()).filter(|key| cluster.has_namespace(key.namespace()));
            seen.any(|key| other.offers(key).is_some())
        })
}

fn compare_instances(world: &World, cluster: &Cluster, key: &ServiceKey) -> anyhow::Result<()> {
    let location = world.layout.locate(key);
    let mut own = world
        .simulator
        .admin()
        .instances(&location.namespace, &location.service);
    let uid = cluster.uid();
    own.retain(|_, instance| {
        instance
            .get("MCS_SPEC")
            .is_some_and(|spec| spec.split(';').nth(1) == Some(&uid))
    });
    if !has_instances(world, cluster, key) {
        ensure!(
            own.is_empty(),
            "Cloud Map has {:?}, and should have no instances",
            own.keys()
        );
        return Ok(());
    }
    let endpoints = own
        .values()
        .filter(|instance| !instance.contains_key("MCS_PLACEHOLDER"));
    let found: Routes = endpoints
        .map(|instance| {
            let route = Route {
                cluster: cluster.name.into(),
                address: instance
                    .get("AWS_INSTANCE_IPV4")
                    .unwrap_or_else(|| &instance["AWS_INSTANCE_IPV6"])
                    .clone(),
                port_name: instance
                    .get("SERVICE_PORT_NAME")
                    .cloned()
                    .unwrap_or_default(),
                port: instance
                    .get("AWS_INSTANCE_PORT")
                    .map_or(0, |port| port.parse().unwrap()),
            };
            (route, instance["READY"] == "true")
        })
        .collect();
    compare_routes(&found, &routes::offered(cluster, key)).context("in Cloud Map")?;
    let due = found.len().max(cluster.offers(key).iter().len());
    ensure!(
        own.len() == due,
        "Cloud Map has {:?}, not {due} instances",
        own.keys()
    );
    Ok(())
}

fn holds(object: &Value, condition: &str) -> bool {
    let mut conditions = items(&object["status"]["conditions"]);
    conditions.any(|found| found["type"] == condition && found["status"] == "True")
}

fn compare_export(world: &World, cluster: &Cluster, key: &ServiceKey) -> anyhow::Result<()> {
    let name = Kind::ServiceExport.named(key.namespace(), key.name());
    let Ok(export) = cluster.api.objects().get(&name) else {
        return Ok(());
    };
    let (metadata, offered) = (&export["metadata"], cluster.offers(key).is_some());
    ensure!(
        metadata["deletionTimestamp"].is_null(),
        "the deleted export is still there"
    );
    let causes = match cluster.offers(key) {
        Some(_) if cluster.is_duplicate() => vec!["Duplicate cluster id"],
        Some(workload) if workload.has_unusable_parts => {
            let zone = (!workload.pods.is_empty()).then_some("rack 1");
            ["FQDN", "239.1.1.1"].into_iter().chain(zone).collect()
        }
        _ => Vec::new(),
    };
    let status = export["status"].to_string();
    ensure!(
        holds(&export, "Registered") == has_instances(world, cluster, key),
        "Registered is wrong in {status}"
    );
    ensure!(
        holds(&export, "Valid") == offered
            && holds(&export, "Ready") == (offered && causes.is_empty())
            && causes.iter().all(|cause| status.contains(cause)),
        "the export has the status {}",
        export["status"]
    );
    ensure!(
        !offered || metadata["finalizers"] == json!([marks::FINALIZER]),
        "no finalizer"
    );
    Ok(())
}

fn ports(object: &Value) -> BTreeSet<(String, u64)> {
    let port = |port: &Value| (text(&port["name"]), port["port"].as_u64().unwrap());
    items(&object["spec"]["ports"]).map(port).collect()
}

fn compare_import(
    cluster: &Cluster,
    key: &ServiceKey,
    wanted: Option<&Import>,
) -> anyhow::Result<()> {
    let wanted = wanted.filter(|_| cluster.has_namespace(key.namespace()));
    let objects = cluster.api.objects();
    let parts = |kind| -> Vec<&Value> {
        let all = objects.all(kind);
        let own = all.filter(|(name, part)| routes::imported_for(name, part).as_ref() == Some(key));
        own.map(|(_, part)| &**part).collect()
    };
    let (services, slices) = (parts(Kind::Service), parts(Kind::EndpointSlice));
    let import = objects
        .get(&Kind::ServiceImport.named(key.namespace(), key.name()))
        .ok();
    let foreign = import
        .as_ref()
        .is_some_and(|import| import["metadata"]["annotations"].is_null());
    let Some(wanted) = wanted.filter(|_| !foreign) else {
        ensure!(foreign || import.is_none(), "the import is left over");
        ensure!(
            services.is_empty() && slices.is_empty(),
            "parts of an import are left over"
        );
        return Ok(());
    };
    let import = import.context("the import is missing")?;
    compare_routes(&routes::imported(slices.iter().copied()), &wanted.routes)?;
    ensure!(
        services.len() == 1,
        "there are {} derived Services",
        services.len()
    );
    let (service, spec) = (services[0], &import["spec"]);
    let (kind, ip) = match wanted.headless {
        true => ("Headless", json!("None")),
        false => ("ClusterSetIP", spec["ips"][0].clone()),
    };
    ensure!(
        spec["type"] == kind
            && (wanted.headless || items(&spec["ips"]).count() == wanted.families)
            && ports(&import) == wanted.ports
            && import["status"]["clusters"] == wanted.clusters
            && holds(&import, "Ready"),
        "the import is not a ready {kind} with {:?} from {}: {import}",
        wanted.ports,
        wanted.clusters
    );
    ensure!(
        service["spec"]["clusterIP"] == ip && ports(service) == wanted.ports,
        "the derived Service differs from its import: {service}"
    );
    let feeds_it = |slice: &&Value| {
        slice["metadata"]["labels"][marks::SLICE_SERVICE] == service["metadata"]["name"]
    };
    ensure!(slices.iter().all(feeds_it), "a slice feeds another Service");
    Ok(())
}
