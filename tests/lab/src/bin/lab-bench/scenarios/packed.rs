//! The packed format, within AWS's default quotas and at 4 writes a second.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cloudmap_sim::Quotas;
use mcs_lab::Kind;
use mcs_lab::api::elements;
use mcs_lab::within;

use super::Pacing;
use crate::observer::Imported;
use crate::report::{Run, Target};
use crate::stage::{Shape, Stage, in_bulk, is_page};

pub async fn six_hundred(run: Run<'_>, pacing: &Pacing) -> Result<()> {
    let mut stage = start(run).await?;
    stage.export(0, spread(sized(600, pacing), 60), 3).await?;
    if run.column.is_packed() {
        let seconds = cold_start(&mut stage, run, &[]).await?;
        run.record("cold start (s)", seconds, Target::AtMost(60.0));
        let calls = stage.lab.cloud_map.calls();
        run.count("cold start: calls", calls.count(), Target::AtMost(600.0));
    } else {
        // As instances it needs more namespaces than the quota has, and a quarter of an hour.
        stage
            .lab
            .cloud_map
            .configure(|config| config.quotas = Quotas::lifted());
        stage.fill_quickly(run).await?;
        stage.make_writes_scarce();
        stage.start_controllers(&[]).await?;
        stage.await_synced(run).await?;
    }
    stage.record_rest(run).await?;
    record_instances(&stage, run, Target::AtMost(20.0));
    stage.record_added_delay(run).await?;
    fail_a_zone(&stage, run).await?;
    run.record(
        "peak memory (MiB)",
        stage.peak_memory_mib()?,
        Target::AtMost(40.0),
    );
    Ok(())
}

async fn fail_a_zone(stage: &Stage, run: Run<'_>) -> Result<()> {
    stage.await_imports(run).await?;
    stage.await_no_writes(run).await?;
    run.progress("one endpoint of every second service goes unready");
    let mark = stage.lab.cloud_map.mark();
    let failed = in_bulk(
        stage
            .services
            .iter()
            .step_by(2)
            .map(|service| service.fail(0)),
    )
    .await?;
    let last_change = Instant::now();
    let seen = await_unready(stage, run, &failed).await?;
    stage.await_no_writes(run).await?;
    let writes = stage.lab.cloud_map.calls_since(mark).writes();
    run.record(
        "a zone fails: from the last change until it is right remotely (s)",
        (seen - last_change).as_secs_f64(),
        Target::AtMost(6.0),
    );
    run.count(
        "a zone fails: writes, beacons included",
        writes.succeeded().count(),
        Target::AtMost(80.0),
    );
    Ok(())
}

pub async fn blue_and_green(run: Run<'_>, pacing: &Pacing) -> Result<()> {
    let mut stage = start(run).await?;
    for index in 0..2 {
        stage
            .export(index, spread(sized(800, pacing), 1), 3)
            .await?;
    }
    let seconds = cold_start(&mut stage, run, &[]).await?;
    run.record("cold start (s)", seconds, Target::None);
    let ready = within(
        Duration::from_secs(120),
        "every export to be ready",
        async || {
            let (ready, all) = (ready_exports(&stage).await?, stage.services.len());
            ensure!(ready == all, "{ready} of {all} are");
            Ok(())
        },
    )
    .await;
    if let Err(error) = &ready {
        run.progress(&format!("{error:#}"));
    }
    run.confirm("every export is Ready", ready.is_ok());
    stage.await_no_writes(run).await?;
    record_instances(&stage, run, Target::AtMost(60.0));
    Ok(())
}

async fn ready_exports(stage: &Stage) -> Result<usize> {
    let mut ready = 0;
    for cluster in stage.lab.clusters() {
        let exports = cluster.list(Kind::EXPORT, "", "").await?;
        ready += exports
            .iter()
            .flat_map(|export| elements(&export["status"]["conditions"]))
            .filter(|condition| condition["type"] == "Ready" && condition["status"] == "True")
            .count();
    }
    Ok(ready)
}

pub async fn huge_service(run: Run<'_>, pacing: &Pacing) -> Result<()> {
    const CHANGES: usize = 3;
    let endpoints = sized(5_000, pacing);
    let mut stage = start(run).await?;
    stage.export(0, spread(1, 1), endpoints).await?;
    let seconds = cold_start(&mut stage, run, &[]).await?;
    run.record("cold start (s)", seconds, Target::None);
    run.count(
        "endpoints imported",
        stage.remote().read(Imported::ready_count),
        Target::AtLeast(endpoints as f64),
    );
    stage.await_no_writes(run).await?;
    record_instances(&stage, run, Target::None);

    let service = stage.services.first().context("it was just exported")?;
    let mut most = 0;
    for change in 0..CHANGES {
        let mark = stage.lab.cloud_map.mark();
        let address = service.fail(change * endpoints / CHANGES).await?;
        await_unready(&stage, run, &[address]).await?;
        stage.await_no_writes(run).await?;
        let writes = stage.lab.cloud_map.calls_since(mark).writes();
        most = most.max(writes.matching(is_page).count());
    }
    run.count(
        &format!("pages written for one change, most of {CHANGES}"),
        most,
        Target::AtMost(1.0),
    );
    Ok(())
}

pub async fn ten_thousand(run: Run<'_>, pacing: &Pacing) -> Result<()> {
    let mut stage = start(run).await?;
    let services = sized(10_000, pacing);
    run.progress(&format!("creating {services} exports"));
    stage.export(0, spread(services, 100), 10).await?;
    // At the default rate, the writes to Kubernetes alone would take a quarter of an hour.
    let seconds = cold_start(&mut stage, run, &["--kube-api-qps=1000".to_owned()]).await?;
    run.record("cold start (s)", seconds, Target::None);
    stage.record_rest(run).await?;
    record_instances(&stage, run, Target::AtMost(500.0));
    stage.record_added_delay(run).await?;
    run.record(
        "peak memory (MiB)",
        stage.peak_memory_mib()?,
        Target::AtMost(150.0),
    );
    Ok(())
}

async fn start(run: Run<'_>) -> Result<Stage> {
    let mut stage = Stage::start(run, 2).await?;
    stage.shape = Shape::varied();
    stage.make_writes_scarce();
    Ok(stage)
}

fn sized(count: usize, pacing: &Pacing) -> usize {
    count * pacing.size as usize / 100
}

/// Keys for `services` services, dealt over `namespaces` namespaces.
fn spread(services: usize, namespaces: usize) -> impl Iterator<Item = String> {
    (0..services).map(move |number| format!("team-{}/service-{number}", number % namespaces))
}

/// The seconds from an empty Cloud Map until both clusters import everything.
async fn cold_start(stage: &mut Stage, run: Run<'_>, flags: &[String]) -> Result<f64> {
    run.progress("cold start");
    let started = stage.start_controllers(flags).await?;
    let seconds = (stage.await_imports(run).await? - started).as_secs_f64();
    run.progress(&format!(
        "calls: {:?}",
        stage.lab.cloud_map.calls().per_operation()
    ));
    Ok(seconds)
}

fn record_instances(stage: &Stage, run: Run<'_>, target: Target) {
    let instances = stage.lab.cloud_map.admin().instance_count();
    run.count("instances, beacons included", instances, target);
}

/// Waits until cluster b has none of these addresses ready, and says when that was.
async fn await_unready(stage: &Stage, run: Run<'_>, addresses: &[String]) -> Result<Instant> {
    let left = |imported: &Imported| {
        addresses
            .iter()
            .filter(|address| imported.is_ready(address))
            .count()
    };
    let status = || format!("{} are still ready", stage.remote().read(left));
    let gone = stage
        .remote()
        .until(|imported| (left(imported) == 0).then(Instant::now));
    stage.supervise(run, status, gone).await
}
