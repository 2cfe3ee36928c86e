//! The previous release and today's binary in one clusterset.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use mcs_e2e::rest::{await_rest, record_writes};
use mcs_e2e::sentry::Sentry;
use mcs_lab::{Cluster, Controller, Lab, controller_binary, previous_controller_binary, skip};
use serde_json::json;

use crate::scenario::{self, Storage};

/// The scenario's ready endpoints, by service.
const READY: [(&str, &[&str]); 4] = [
    ("shop/web", &["10.1.0.1"]),
    ("shop/db", &["10.1.1.1"]),
    ("shop/dual", &["10.1.2.1", "fd00:1::1"]),
    ("shop/cart", &["10.2.1.1"]),
];

async fn start(lab: &Lab, cluster: &Cluster, binary: &Path) -> Result<Controller> {
    let launch = scenario::controller(lab, cluster, Storage::PerNamespace);
    launch.program(binary).start().await
}

/// Replaces one cluster's controller as a Deployment does: the new one is ready before the old stops.
async fn roll(lab: &Lab, controllers: &mut [Controller], index: usize, to: &Path) -> Result<()> {
    let (mark, admin) = (lab.cloud_map.mark(), lab.cloud_map.admin());
    let instances = admin.instance_count();
    let new = start(lab, &lab.clusters()[index], to).await?;
    let old = std::mem::replace(&mut controllers[index], new);
    ensure!(old.terminate().await?.success(), "the old one failed");
    await_rest(lab, controllers).await?;

    let writes = record_writes(&lab.cloud_map.calls_since(mark));
    ensure!(writes.is_empty(), "instances were rewritten:\n{writes}");
    ensure!(admin.instance_count() == instances, "a beacon was added");
    for controller in controllers {
        let metrics = controller.metrics().await?;
        for name in ["cloudmap_mcs_skipped_records_total", "cloudmap_mcs_polling"] {
            let value = metrics.get(name, &[]).unwrap_or(0.0);
            ensure!(value == 0.0, "{name} is {value}");
        }
    }
    Ok(())
}

/// Each cluster adds an endpoint and removes the last one that it added, and the other follows.
async fn exchange_changes(lab: &Lab, controllers: &[Controller], round: usize) -> Result<()> {
    for (cluster, number) in lab.clusters().iter().zip(1..) {
        let key = format!("shop/from-{}", cluster.name());
        let endpoints = [mcs_lab::Endpoint::ready(format!(
            "10.{number}.9.{}",
            round + 1
        ))];
        if round == 0 {
            cluster
                .create_service_with_endpoints(&key, &endpoints)
                .await?;
            cluster.export(&key).await?;
        } else {
            cluster.write_slice(&key, 0, &endpoints).await?;
        }
        lab.await_ready(&key, &endpoints).await?;
        lab.await_instances(&key, 1).await?;
    }
    await_rest(lab, controllers).await
}

#[tokio::test]
async fn an_upgrade_and_a_rollback_lose_no_endpoint_and_rewrite_no_instance() -> Result<()> {
    let Some(previous) = previous_controller_binary()? else {
        return skip("it needs LAB_PREVIOUS_CONTROLLER, the binary of an older release");
    };
    let current = controller_binary()?;
    let lab = Lab::start(2).await?;
    scenario::set_up(&lab).await?;
    let mut controllers = [
        start(&lab, lab.a(), &previous).await?,
        start(&lab, lab.b(), &previous).await?,
    ];
    scenario::play(&lab, &controllers).await?;
    exchange_changes(&lab, &controllers, 0).await?;
    let mut sentries = Vec::new();
    for (key, addresses) in READY {
        lab.await_ready(key, addresses).await?;
        sentries.push(Sentry::keeping_addresses(lab.clusters(), key, addresses).await?);
    }

    let steps = [
        ("upgrading a", 0, &current),
        ("upgrading b", 1, &current),
        ("rolling a back", 0, &previous),
        ("rolling b back", 1, &previous),
    ];
    for ((step, index, binary), round) in steps.into_iter().zip(1..) {
        // These were written since the last step, so a rollback meets records of today's binary.
        let newest = |key, number| {
            Sentry::keeping_addresses(lab.clusters(), key, [format!("10.{number}.9.{round}")])
        };
        let newest = [
            newest("shop/from-a", 1).await?,
            newest("shop/from-b", 2).await?,
        ];
        roll(&lab, &mut controllers, index, binary)
            .await
            .context(step)?;
        for sentry in newest {
            sentry.finish().await.context(step)?;
        }
        exchange_changes(&lab, &controllers, round)
            .await
            .context(step)?;
    }
    for sentry in sentries {
        sentry.finish().await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_previous_release_imports_records_with_fields_that_it_does_not_know() -> Result<()> {
    let Some(previous) = previous_controller_binary()? else {
        return skip("it needs LAB_PREVIOUS_CONTROLLER, the binary of an older release");
    };
    let lab = Lab::start(2).await?;
    lab.create_namespace("shop").await?;
    let (a, key) = (lab.a(), "shop/db");
    let _exporter = lab.controller(a).start().await?;
    let importer = lab.controller(lab.b()).program(&previous).start().await?;
    let spec = json!({"selector": null, "clusterIP": "None", "publishNotReadyAddresses": true});
    a.create_service_with(key, spec).await?;
    let hinted = json!({"addresses": ["10.1.0.1"], "hints": {"forZones": [{"name": "north"}]}});
    a.write_slice_with(key, 0, &[], json!({"endpoints": [hinted]}))
        .await?;
    a.export(key).await?;

    lab.await_ready(key, &[mcs_lab::Endpoint::ready("10.1.0.1")])
        .await?;
    let stored = format!("{:?}", lab.cloud_map.admin().instances("shop", "db"));
    ensure!(
        stored.contains("MCS_HINT") && stored.contains("publishNotReady"),
        "{stored}"
    );
    let metrics = importer.metrics().await?;
    let skipped = metrics.get("cloudmap_mcs_skipped_records_total", &[]);
    ensure!(
        skipped.unwrap_or(0.0) == 0.0,
        "it skipped a record or its spec"
    );
    Ok(())
}
