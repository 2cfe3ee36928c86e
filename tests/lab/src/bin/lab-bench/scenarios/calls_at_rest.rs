//! Calls at rest against the number of services.

use anyhow::Result;
use cloudmap_sim::Quotas;

use super::Scenario;
use crate::plot::{self, Line};
use crate::report::{Column, Report, Run, Target};
use crate::stage::{Stage, keys};

const SIZES: [usize; 5] = [10, 150, 300, 600, 1200];

fn figure(size: usize) -> String {
    format!("calls a second at {size} services, busiest cluster")
}

pub async fn run(run: Run<'_>) -> Result<()> {
    let mut stage = Stage::start(run, 2).await?;
    stage
        .lab
        .cloud_map
        .configure(|config| config.quotas = Quotas::lifted());
    let flags = stage.lift_create_rates();
    stage.start_controllers(&flags).await?;
    for size in SIZES {
        run.progress(&format!("growing to {size} services"));
        stage
            .export(
                0,
                keys("shop", "service", size).split_off(stage.services.len()),
                1,
            )
            .await?;
        stage.await_imports(run).await?;
        let calls = stage.calls_at_rest(run).await?;
        run.record(
            &figure(size),
            stage.highest_rate(&calls),
            Target::AtMost(2.0),
        );
    }
    Ok(())
}

/// The plot as SVG, if both columns have all their figures.
pub fn plot(report: &Report) -> Option<String> {
    let line = |column: Column, name: &'static str, colour: &'static str| {
        let point = |size: usize| {
            Some((
                size as f64,
                report.value(Scenario::CallsAtRest, &figure(size), column)?,
            ))
        };
        Some(Line {
            name,
            colour,
            points: SIZES.into_iter().map(point).collect::<Option<_>>()?,
        })
    };
    let lines = [
        line(Column::Polling, "polling", "#c2410c")?,
        line(Column::Default, "change feed", "#1d4ed8")?,
    ];
    Some(plot::draw(
        "Cloud Map calls a second at rest, per cluster",
        "exported services",
        &lines,
    ))
}
