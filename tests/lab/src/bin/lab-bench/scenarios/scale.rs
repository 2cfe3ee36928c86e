//! Many namespaces, many clusters and many exports.

use anyhow::Result;
use cloudmap_sim::Quotas;

use crate::report::{Run, Target};
use crate::stage::{Stage, keys, record_throttled_share};

/// Thirty namespaces with the feed's, less a burst of 5, at one every two seconds.
const NAMESPACES_FLOOR_SECONDS: f64 = 50.0;

pub async fn twenty_nine_namespaces(run: Run<'_>) -> Result<()> {
    let mut stage = Stage::start(run, 2).await?;
    for index in 0..2 {
        stage
            .export(
                index,
                (0..29).map(|team| format!("team-{team}/service-{index}")),
                2,
            )
            .await?;
    }
    cold_start(&mut stage, run, 15.0, NAMESPACES_FLOOR_SECONDS, 1.5).await?;
    stage.record_rest(run).await
}

/// Starts the controllers on an empty Cloud Map, and times them until every cluster imports
/// everything, and until the mirror is complete. The rate limits impose a floor on the mirror.
pub async fn cold_start(
    stage: &mut Stage,
    run: Run<'_>,
    allowed_seconds_to_import: f64,
    floor_seconds: f64,
    allowed_multiple: f64,
) -> Result<()> {
    run.progress("cold start");
    let started = stage.start_controllers(&[]).await?;
    let (imported, mirrored) = tokio::try_join!(stage.await_imports(run), stage.await_mirror(run))?;
    run.record(
        "cold start: until imported (s)",
        (imported - started).as_secs_f64(),
        Target::AtMost(allowed_seconds_to_import),
    );
    let seconds = (mirrored - started).as_secs_f64();
    run.record(
        "cold start: until mirrored (s)",
        seconds,
        Target::AtMost(floor_seconds * allowed_multiple),
    );
    run.record(
        &format!("cold start: until mirrored / floor of {floor_seconds} s"),
        seconds / floor_seconds,
        Target::None,
    );
    let calls = stage.lab.cloud_map.calls();
    run.progress(&format!(
        "calls: {:?}; throttled: {:?}",
        calls.per_operation(),
        calls.throttled().per_operation()
    ));
    record_throttled_share(run, &calls);
    Ok(())
}

pub async fn ten_clusters(run: Run<'_>) -> Result<()> {
    let mut stage = Stage::start(run, 10).await?;
    for index in 0..10 {
        stage
            .export(index, keys("shop", &format!("from-{index}"), 60), 3)
            .await?;
    }
    // The figures are of the time at rest, when nothing is created.
    run.progress("filling Cloud Map with create rates lifted");
    let flags = stage.lift_create_rates();
    stage.start_controllers(&flags).await?;
    tokio::try_join!(stage.await_imports(run), stage.await_mirror(run))?;
    stage.record_rest(run).await
}

pub async fn ten_times_the_size(run: Run<'_>) -> Result<()> {
    run.progress("first 600 exports with the same limits lifted, to compare with");
    let (stage, small) = measure_starts(run, keys("shop", "service", 600)).await?;
    drop(stage);
    let exports = (0..30)
        .flat_map(|team| keys(&format!("team-{team}"), "service", 200))
        .collect();
    let (stage, large) = measure_starts(run, exports).await?;

    for ((name, small), large) in ["cold start", "restart"].into_iter().zip(small).zip(large) {
        run.record(&format!("{name} (s)"), large.seconds, Target::None);
        run.record(
            &format!("{name}: CPU time (s)"),
            large.cpu_seconds,
            Target::None,
        );
        run.record(
            &format!("{name}: CPU time / that at 600"),
            large.cpu_seconds / small.cpu_seconds,
            Target::AtMost(12.0),
        );
        run.record(&format!("{name}: calls"), large.calls, Target::None);
        run.record(
            &format!("{name}: calls / those at 600"),
            large.calls / small.calls,
            Target::AtMost(12.0),
        );
    }
    stage.record_rest(run).await?;
    stage.record_added_delay(run).await?;
    run.record(
        "peak memory (MiB)",
        stage.peak_memory_mib()?,
        Target::AtMost(120.0),
    );
    Ok(())
}

/// What a start took, for both controllers together, until they had nothing more to write.
struct StartCost {
    seconds: f64,
    cpu_seconds: f64,
    calls: f64,
}

/// A cold start and then a restart, with quotas and create rates lifted.
async fn measure_starts(run: Run<'_>, exports: Vec<String>) -> Result<(Stage, [StartCost; 2])> {
    let mut stage = Stage::start(run, 2).await?;
    stage
        .lab
        .cloud_map
        .configure(|config| config.quotas = Quotas::lifted());
    let flags = stage.lift_create_rates();
    run.progress(&format!("creating {} exports", exports.len()));
    stage.export(0, exports, 3).await?;
    run.progress("cold start");
    let cold = measure_start(&mut stage, run, &flags).await?;
    run.progress("restart");
    stage.stop_controllers().await?;
    let again = measure_start(&mut stage, run, &flags).await?;
    Ok((stage, [cold, again]))
}

async fn measure_start(stage: &mut Stage, run: Run<'_>, flags: &[String]) -> Result<StartCost> {
    let mark = stage.lab.cloud_map.mark();
    let started = stage.start_controllers(flags).await?;
    stage.await_imports(run).await?;
    stage.await_mirror(run).await?;
    stage.await_synced(run).await?;
    let seconds = started.elapsed().as_secs_f64();
    stage.await_no_writes(run).await?;
    Ok(StartCost {
        seconds,
        cpu_seconds: stage.cpu_seconds()?.iter().sum(),
        calls: stage.lab.cloud_map.calls_since(mark).count() as f64,
    })
}
