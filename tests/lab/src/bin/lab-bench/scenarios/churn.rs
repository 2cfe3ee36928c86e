//! Steady change for a long time, to show that nothing builds up.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use mcs_lab::{Kind, split_key};
use tokio::time::{Instant, sleep_until};

use super::Pacing;
use super::six_hundred::NAMESPACE;
use crate::report::{Run, Target};
use crate::stage::{Exported, Samples, Stage};

const CHANGE_INTERVAL: Duration = Duration::from_millis(200);
/// How often a service comes and another goes, and memory is sampled.
const TURN: Duration = Duration::from_secs(5);
const PASSING_SERVICES: usize = 12;

/// Measurements, each with its time since the churn began.
type Series = Vec<(Duration, f64)>;

pub async fn run(stage: &Stage, run: Run<'_>, pacing: &Pacing) -> Result<()> {
    let length = Duration::from_secs(60) * pacing.churn_minutes;
    let start = Instant::now();
    let status = || {
        format!(
            "churning: {} s of {}",
            start.elapsed().as_secs(),
            length.as_secs()
        )
    };
    let churn = async {
        tokio::try_join!(
            change_endpoints(stage, start, length),
            pass_services(stage, start, length)
        )
    };
    let (delays, memory) = stage.supervise(run, status, churn).await?;

    for (name, unit, series) in [("memory", "MiB", memory), ("added delay", "s", delays)] {
        let median_of_quarter = |quarter: u32| {
            let period = length / 4 * quarter..length / 4 * (quarter + 1);
            let values = series
                .iter()
                .filter(|(at, _)| period.contains(at))
                .map(|(_, value)| *value);
            Samples::new(values.collect()).map(|values| values.median())
        };
        let (second, last) = (median_of_quarter(1)?, median_of_quarter(3)?);
        run.record(
            &format!("{name}: p50 in the second quarter ({unit})"),
            second,
            Target::None,
        );
        run.record(
            &format!("{name}: p50 in the last quarter ({unit})"),
            last,
            Target::None,
        );
        run.record(
            &format!("{name}: growth (%)"),
            100.0 * (last - second) / second.abs(),
            Target::AtMost(10.0),
        );
    }
    stage.await_imports(run).await.map(drop)
}

/// Changes the services in turn, at a fixed pace however long each change takes to arrive.
async fn change_endpoints(stage: &Stage, start: Instant, length: Duration) -> Result<Series> {
    let moments = (0u32..)
        .map(|turn| CHANGE_INTERVAL * turn)
        .take_while(|at| *at < length);
    stream::iter(moments.zip(stage.services.iter().cycle()))
        .then(async |(at, service)| {
            // Off the beat, so that the changes do not keep step with a controller's timers.
            sleep_until(start + at + CHANGE_INTERVAL.mul_f64(fastrand::f64())).await;
            (at, service)
        })
        .map(async |(at, service)| Ok((at, stage.added_delay(service).await?)))
        .buffer_unordered(usize::MAX)
        .try_collect()
        .await
}

/// Lets services come and go, and returns the larger controller's resident memory at each turn.
async fn pass_services(stage: &Stage, start: Instant, length: Duration) -> Result<Series> {
    let mut memory = Series::new();
    let mut passing = VecDeque::new();
    for at in (0u32..)
        .map(|turn| TURN * turn)
        .take_while(|at| *at < length)
    {
        sleep_until(start + at).await;
        let resident: Result<Vec<f64>> = stage
            .controllers
            .iter()
            .map(|controller| Ok(controller.usage()?.resident_mib))
            .collect();
        memory.push((at, resident?.into_iter().fold(0.0, f64::max)));
        passing.push_back(
            Exported::create(
                stage.lab.a(),
                format!("{NAMESPACE}/passing-{}", at.as_secs()),
                3,
            )
            .await?,
        );
        if passing.len() > PASSING_SERVICES
            && let Some(oldest) = passing.pop_front()
        {
            remove(&oldest).await?;
        }
    }
    for service in &passing {
        remove(service).await?;
    }
    Ok(memory)
}

async fn remove(service: &Exported) -> Result<()> {
    let (namespace, name) = split_key(&service.key)?;
    service.cluster.unexport(&service.key).await?;
    service.cluster.delete_service(&service.key).await?;
    service
        .cluster
        .delete(Kind::SLICE, namespace, &format!("{name}-0"))
        .await
}
