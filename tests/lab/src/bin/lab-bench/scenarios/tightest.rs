//! Within AWS's default quotas and at 4 writes a second. With default flags the mirror cannot keep up
//! here, and only the failure of a zone waits for it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mcs_lab::Kind;
use mcs_lab::api::elements;
use mcs_lab::within;

use super::Pacing;
use crate::observer::Imported;
use crate::report::{Run, Target};
use crate::stage::{Shape, Stage, in_bulk, is_page};

const COLD_START: &str = "cold start: until imported (s)";

pub async fn six_hundred(run: Run<'_>, pacing: &Pacing) -> Result<()> {
    let mut stage = start(run).await?;
    stage.export(0, spread(pacing.sized(600), 60), 3).await?;
    let seconds = cold_start(&mut stage, run, &[]).await?;
    run.record(COLD_START, seconds, Target::AtMost(60.0));
    let calls = stage.lab.cloud_map.calls().count();
    run.cost()
        .count("cold start: calls", calls, Target::AtMost(600.0));
    record_rest_and_instances(&stage, run, 20.0).await?;
    stage.record_added_delay(run).await?;
    if !run.column.is_packed() {
        let seconds = fail_a_zone(&stage, run, 1).await?.0;
        run.record(
            "a zone fails while the first mirror takes all writes: until right (s)",
            seconds,
            Target::None,
        );
        // The mirror would take a quarter of an hour to get as far as the quotas let it.
        stage.stop_controllers().await?;
        stage.fill_quickly(run).await?;
        stage.make_writes_scarce();
        stage.start_controllers(&[]).await?;
        stage.await_synced(run).await?;
    }
    let (seconds, writes) = fail_a_zone(&stage, run, 0).await?;
    run.record(
        "a zone fails: from the last change until it is right remotely (s)",
        seconds,
        Target::AtMost(6.0),
    );
    run.cost().count(
        "a zone fails: writes until the pages rest, beacons included",
        writes,
        Target::AtMost(80.0),
    );
    record_memory(&stage, run, 40.0)
}

/// Fails one endpoint of every second service, from the one at `first`. Returns the seconds until
/// that has arrived, and the writes.
async fn fail_a_zone(stage: &Stage, run: Run<'_>, first: usize) -> Result<(f64, usize)> {
    stage.await_imports(run).await?;
    stage.await_no_page_writes(run).await?;
    run.progress("one endpoint of every second service goes unready");
    let mark = stage.lab.cloud_map.mark();
    let services = stage.services.iter().skip(first).step_by(2);
    let failed = in_bulk(services.map(|service| service.fail(0))).await?;
    let last_change = Instant::now();
    let seen = await_unready(stage, run, &failed).await?;
    stage.await_no_page_writes(run).await?;
    let writes = stage.lab.cloud_map.calls_since(mark).writes();
    Ok((
        (seen - last_change).as_secs_f64(),
        writes.succeeded().count(),
    ))
}

pub async fn blue_and_green(run: Run<'_>, pacing: &Pacing) -> Result<()> {
    let mut stage = start(run).await?;
    for index in 0..2 {
        stage.export(index, spread(pacing.sized(800), 1), 3).await?;
    }
    let seconds = cold_start(&mut stage, run, &[]).await?;
    run.record(COLD_START, seconds, Target::None);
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
    record_instances(&stage, run, Target::AtMost(60.0)).await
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
    let endpoints = pacing.sized(5_000);
    let mut stage = start(run).await?;
    stage.export(0, spread(1, 1), endpoints).await?;
    let seconds = cold_start(&mut stage, run, &[]).await?;
    run.record(COLD_START, seconds, Target::None);
    run.count(
        "endpoints imported",
        stage.remote().read(Imported::ready_count),
        Target::AtLeast(endpoints as f64),
    );
    record_instances(&stage, run, Target::None).await?;
    stage.await_no_page_writes(run).await?;

    let service = stage.services.first().context("it was just exported")?;
    let mut most = 0;
    for change in 0..CHANGES {
        let mark = stage.lab.cloud_map.mark();
        let address = service.fail(change * endpoints / CHANGES).await?;
        await_unready(&stage, run, &[address]).await?;
        stage.await_no_page_writes(run).await?;
        let writes = stage.lab.cloud_map.calls_since(mark).writes().succeeded();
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
    let services = pacing.sized(10_000);
    run.progress(&format!("creating {services} exports"));
    stage.export(0, spread(services, 100), 10).await?;
    // At the default rate, the writes to Kubernetes alone would take a quarter of an hour.
    let seconds = cold_start(&mut stage, run, &["--kube-api-qps=1000".to_owned()]).await?;
    run.record(COLD_START, seconds, Target::None);
    record_rest_and_instances(&stage, run, 500.0).await?;
    stage.record_added_delay(run).await?;
    record_memory(&stage, run, 120.0)
}

async fn start(run: Run<'_>) -> Result<Stage> {
    let mut stage = Stage::start(run, 2).await?;
    stage.shape = Shape::varied();
    stage.make_writes_scarce();
    Ok(stage)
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

/// A mirror would still be growing, so these are taken only when packed.
async fn record_rest_and_instances(stage: &Stage, run: Run<'_>, most: f64) -> Result<()> {
    if run.column.is_packed() {
        stage.record_rest(run).await?;
    } else {
        stage.await_no_page_writes(run).await?;
    }
    record_instances(stage, run, Target::AtMost(most)).await
}

async fn record_instances(stage: &Stage, run: Run<'_>, target: Target) -> Result<()> {
    if run.column.is_packed() {
        stage.await_no_writes(run).await?;
        let instances = stage.lab.cloud_map.admin().instance_count();
        run.cost()
            .count("instances, beacons included", instances, target);
    }
    Ok(())
}

fn record_memory(stage: &Stage, run: Run<'_>, most_mib: f64) -> Result<()> {
    let mib = stage.peak_memory_mib()?;
    run.cost()
        .record("peak memory (MiB)", mib, Target::AtMost(most_mib));
    Ok(())
}

/// Waits until cluster b has none of these addresses ready, and says when that was.
pub async fn await_unready(stage: &Stage, run: Run<'_>, addresses: &[String]) -> Result<Instant> {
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
