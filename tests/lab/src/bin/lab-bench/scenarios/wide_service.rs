//! One service with many pods and many ports, beside small ones.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::{sleep, sleep_until};

use super::Pacing;
use super::tightest::await_unready;
use crate::report::{Run, Target};
use crate::stage::{Exported, Shape, Stage, keys};

const OTHERS: usize = 10;
const CHANGES: usize = 5;
/// Long enough for a change to be written, confirmed and imported.
const TURN: Duration = Duration::from_secs(4);

pub async fn run(run: Run<'_>, pacing: &Pacing) -> Result<()> {
    let pods = pacing.sized(5_000);
    let mut stage = Stage::start(run, 2).await?;
    stage.make_writes_scarce();
    stage.export(0, keys("shop", "service", OTHERS), 3).await?;
    stage.shape = Shape::wide();
    stage.export(0, keys("wide", "service", 1), pods).await?;
    run.progress("cold start");
    let started = stage.start_controllers(&[]).await?;
    let seconds = (stage.await_imports(run).await? - started).as_secs_f64();
    run.record("cold start: until imported (s)", seconds, Target::None);
    stage.await_no_page_writes(run).await?;
    let wide = stage.services.pop().context("it was just exported")?;
    // Each is in another part of the service.
    let mut failing = (0..pods).step_by(pods / (CHANGES + OTHERS));

    // The mirror is still being written, so what a controller uses without a change is taken off.
    run.progress("as long without a change as with one pod changing in each turn");
    let quiet = cpu_seconds_of(&stage, async {
        sleep(TURN * CHANGES as u32).await;
        Ok(())
    })
    .await?;
    let changes = change(&stage, run, &wide, failing.by_ref().take(CHANGES));
    let busy = cpu_seconds_of(&stage, changes).await?;
    for ((cluster, quiet), busy) in ["exporter", "importer"].into_iter().zip(quiet).zip(busy) {
        run.record(
            &format!("{cluster}: CPU time without a change (% of a core)"),
            100.0 * quiet.share_of_a_core(),
            Target::None,
        );
        run.record(
            &format!("{cluster}: CPU time for a change of one pod, mean of {CHANGES} (s)"),
            (busy.cpu - busy.elapsed * quiet.share_of_a_core()) / CHANGES as f64,
            Target::AtMost(0.2),
        );
    }

    run.progress("timing the other services while its pods change");
    let (others, ()) = tokio::try_join!(
        stage.time_changes(OTHERS, TURN / 2),
        change(&stage, run, &wide, failing.take(OTHERS / 2))
    )?;
    run.record(
        &format!("others' added delay: worst of {OTHERS} (s)"),
        others.worst(),
        Target::AtMost(2.0),
    );
    run.record(
        "peak memory (MiB)",
        stage.peak_memory_mib()?,
        Target::AtMost(100.0),
    );
    Ok(())
}

/// Makes these pods unready, one in each turn.
async fn change(
    stage: &Stage,
    run: Run<'_>,
    wide: &Exported,
    pods: impl Iterator<Item = usize>,
) -> Result<()> {
    for pod in pods {
        let end = Instant::now() + TURN;
        await_unready(stage, run, &[wide.fail(pod).await?]).await?;
        sleep_until(end.into()).await;
    }
    Ok(())
}

/// What one controller used, in seconds.
struct Used {
    cpu: f64,
    elapsed: f64,
}

impl Used {
    fn share_of_a_core(&self) -> f64 {
        self.cpu / self.elapsed
    }
}

async fn cpu_seconds_of(
    stage: &Stage,
    work: impl Future<Output = Result<()>>,
) -> Result<Vec<Used>> {
    let (start, before) = (Instant::now(), stage.cpu_seconds()?);
    work.await?;
    let elapsed = start.elapsed().as_secs_f64();
    let used = |(after, before): (f64, f64)| Used {
        cpu: after - before,
        elapsed,
    };
    Ok(stage
        .cpu_seconds()?
        .into_iter()
        .zip(before)
        .map(used)
        .collect())
}
