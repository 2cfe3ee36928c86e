//! The scenarios that share one set-up: cluster a exports 600 services, and cluster b imports them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use mcs_lab::{Endpoint, Kind, within};
use tokio::time::sleep;

use super::{Pacing, Scenario, churn, kubernetes, scale};
use crate::report::{Column, Report, Run, Target};
use crate::stage::{Stage, in_bulk, is_beacon, is_page, keys};

pub const NAMESPACE: &str = "shop";
const EXPORTS: usize = 600;
/// 600 services, less a burst of 50, at 5 a second.
const FLOOR_SECONDS: f64 = 110.0;

pub async fn run(
    group: &[Scenario],
    column: Column,
    pacing: &Pacing,
    report: &Report,
) -> Result<()> {
    let first = report.run(*group.first().context("the group is empty")?, column);
    let mut stage = Stage::start(first, 2).await?;
    stage
        .export(0, keys(NAMESPACE, "service", EXPORTS), 3)
        .await?;

    let measures_all = group.contains(&Scenario::SixHundredExports);
    if measures_all {
        scale::cold_start(&mut stage, first, 45.0, FLOOR_SECONDS, 1.25).await?;
        stage.record_rest(first).await?;
        stage.record_added_delay(first).await?;
        restart(&mut stage, first).await?;
        first.record(
            "peak memory (MiB)",
            stage.peak_memory_mib()?,
            Target::AtMost(40.0),
        );
    } else {
        stage.fill_quickly(first).await?;
        stage.start_controllers(&[]).await?;
        stage.await_synced(first).await?;
    }

    for &scenario in group {
        let run = report.run(scenario, column);
        let outcome = match scenario {
            Scenario::Rollout => rollout(&mut stage, run).await,
            Scenario::SlowCloudMap => slow_cloud_map(&mut stage, run).await,
            Scenario::Burst => kubernetes::burst(&stage, run).await,
            Scenario::LongChurn => churn::run(&stage, run, pacing).await,
            _ => continue,
        };
        ensure!(
            run.conclude(outcome),
            "what shares its set-up with {scenario} cannot go on"
        );
    }
    if measures_all {
        delete_all(&mut stage, first).await?;
    }
    Ok(())
}

async fn restart(stage: &mut Stage, run: Run<'_>) -> Result<()> {
    stage.await_imports(run).await?;
    stage.await_no_writes(run).await?;
    run.progress("restarting both controllers");
    let (mark, audit_marks) = (stage.lab.cloud_map.mark(), stage.audit_marks()?);
    stage.stop_controllers().await?;
    stage.start_controllers(&[]).await?;
    stage.await_synced(run).await?;
    // Longer than an import that is wrongly thought unexported would take to go.
    sleep(Duration::from_secs(10)).await;
    let writes = stage
        .lab
        .cloud_map
        .calls_since(mark)
        .writes()
        .matching(|call| !is_beacon(call));
    run.count(
        "restart: Cloud Map writes, beacon aside",
        writes.count(),
        Target::ZERO,
    );
    run.count(
        "restart: Kubernetes writes, lease aside",
        stage.kubernetes_writes(&audit_marks)?.len(),
        Target::ZERO,
    );
    Ok(())
}

async fn delete_all(stage: &mut Stage, run: Run<'_>) -> Result<()> {
    run.progress("deleting every export");
    let (mark, started) = (stage.lab.cloud_map.mark(), Instant::now());
    let services = std::mem::take(&mut stage.services);
    in_bulk(
        services
            .iter()
            .map(|service| service.cluster.unexport(&service.key)),
    )
    .await?;
    let emptied = stage.await_imports(run).await?;
    within(
        Duration::from_secs(240),
        "the exports and their instances to go",
        async || {
            let mut instances = stage.lab.cloud_map.admin().all_instances();
            instances.retain(|instance| instance.namespace == NAMESPACE);
            ensure!(
                instances.is_empty(),
                "{} instances are left",
                instances.len()
            );
            let exports = stage.lab.a().list(Kind::EXPORT, NAMESPACE, "").await?;
            ensure!(exports.is_empty(), "{} exports are left", exports.len());
            Ok(())
        },
    )
    .await?;

    let calls = stage.lab.cloud_map.calls_since(mark);
    let polls = calls.operation("GetOperation").count() + calls.operation("ListOperations").count();
    let writes = calls
        .writes()
        .succeeded()
        .matching(|call| !is_beacon(call))
        .count();
    run.record(
        "deleting all: until no endpoint is imported (s)",
        (emptied - started).as_secs_f64(),
        Target::None,
    );
    run.record(
        "deleting all: operation polls per ten writes",
        10.0 * polls as f64 / writes as f64,
        Target::AtMost(1.0),
    );
    Ok(())
}

async fn rollout(stage: &mut Stage, run: Run<'_>) -> Result<()> {
    // A namespace of its own, since the other is near its quota of instances.
    const KEY: &str = "big/rolling";
    const ENDPOINTS: usize = 500;
    run.progress(&format!("exporting a service with {ENDPOINTS} endpoints"));
    stage.export(0, [KEY.to_owned()], ENDPOINTS).await?;
    stage.await_imports(run).await?;
    stage.await_no_writes(run).await?;

    run.progress("replacing them all, while ten other services change");
    let rolling = stage.services.pop().context("the service was just added")?;
    let old = rolling.endpoints.lock().clone();
    let new = rolling.cluster.new_endpoints(ENDPOINTS);
    let (mark, started) = (stage.lab.cloud_map.mark(), Instant::now());
    let roll = async {
        try_join_all(
            new.chunks(100)
                .enumerate()
                .map(|(number, slice)| rolling.cluster.write_slice(KEY, number, slice)),
        )
        .await?;
        let ready = |endpoints: &[Endpoint], imported: &crate::observer::Imported| {
            endpoints
                .iter()
                .filter(|endpoint| imported.is_ready(&endpoint.address))
                .count()
        };
        let replaced = stage.remote().until(|imported| {
            (ready(&new, imported) == ENDPOINTS && ready(&old, imported) == 0).then(Instant::now)
        });
        let status = || {
            format!(
                "{} new endpoints imported",
                stage.remote().read(|imported| ready(&new, imported))
            )
        };
        stage.supervise(run, status, replaced).await
    };
    // The rate limits alone stretch the roll's mirror over eight seconds, so these fall within it.
    let (replaced, others) =
        tokio::try_join!(roll, stage.time_changes(10, Duration::from_millis(800)))?;
    stage.await_no_writes(run).await?;

    let writes = stage
        .lab
        .cloud_map
        .calls_since(mark)
        .writes()
        .matching(|call| !call.is_throttled());
    run.record(
        "until all are replaced remotely (s)",
        (replaced - started).as_secs_f64(),
        Target::None,
    );
    run.record(
        "others' added delay: worst of 10 (s)",
        others.worst(),
        Target::AtMost(2.5),
    );
    run.count(
        "the mirror's writes for 500 endpoints added and 500 removed",
        writes.namespace("big").count(),
        Target::AtMost(2.0 * ENDPOINTS as f64),
    );
    run.count(
        "pages written meanwhile, the others' changes included",
        writes.matching(is_page).count(),
        Target::None,
    );

    rolling.cluster.unexport(KEY).await?;
    stage.await_imports(run).await.map(drop)
}

async fn slow_cloud_map(stage: &mut Stage, run: Run<'_>) -> Result<()> {
    stage.await_no_writes(run).await?;
    run.progress("restarting with every call taking 2 s, and ten services changed meanwhile");
    stage.stop_controllers().await?;
    try_join_all(
        stage
            .services
            .iter()
            .step_by(EXPORTS / 10)
            .map(|service| service.replace_one()),
    )
    .await?;
    stage
        .lab
        .cloud_map
        .configure(|config| config.latency.call = Duration::from_secs(2));
    let mark = stage.lab.cloud_map.mark();
    let started = stage.start_controllers(&[]).await?;
    stage.await_synced(run).await?;
    // The controller's own word for being in sync is checked against the simulator's log. The
    // importer reads pages, so only the exporter has to read each service.
    let services_read = || {
        let reads = stage.lab.cloud_map.calls_since(mark).by("a");
        let reads = reads
            .operation("DiscoverInstances")
            .namespace(NAMESPACE)
            .succeeded();
        BTreeSet::from_iter(reads.iter().map(|call| &call.service)).len()
    };
    let all_read = async {
        while services_read() < EXPORTS {
            sleep(Duration::from_millis(250)).await;
        }
        Ok(Instant::now())
    };
    let status = || format!("{} services read", services_read());
    let (read, imported, mirrored) = tokio::try_join!(
        stage.supervise(run, status, all_read),
        stage.await_imports(run),
        stage.await_mirror(run)
    )?;
    let in_sync = read.max(imported).max(mirrored);
    stage
        .lab
        .cloud_map
        .configure(|config| config.latency.call = Duration::ZERO);

    run.count(
        "services read by the exporter",
        services_read(),
        Target::AtLeast(EXPORTS as f64),
    );
    run.record(
        "until all are read and in sync (s)",
        (in_sync - started).as_secs_f64(),
        Target::AtMost(60.0),
    );
    Ok(())
}
