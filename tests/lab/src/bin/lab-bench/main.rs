//! Runs the benchmark scenarios, and prints each figure beside its target.

mod observer;
mod plot;
mod report;
mod scenarios;
mod stage;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use mcs_lab::{aws_controller_binary, controller_binary, tools};

use crate::report::{Column, Report};
use crate::scenarios::{Pacing, Scenario};

/// Benchmarks the controller that LAB_CONTROLLER names, on real control planes and the Cloud Map simulator.
///
/// Exits with 1 when a run fails, or misses a target. Targets hold in the column `default`, and for
/// the tight-* scenarios and rollout-under-eviction in `packed` too, which alone is held to their
/// counts and memory. If LAB_AWS_CONTROLLER names the AWS controller's binary, 29-namespaces and
/// 600-exports run against it too.
#[derive(Parser)]
struct Arguments {
    /// The scenarios to run [default: all that are not marked "by name only"]
    scenarios: Vec<Scenario>,
    /// Fill only these columns
    #[arg(long, value_delimiter = ',', value_name = "COLUMN")]
    only: Vec<Column>,
    /// Run the columns at the same time: quicker, but they compete for the CPU
    #[arg(long)]
    side_by_side: bool,
    /// Where to write the figures as JSON [default: target/bench.json]
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Where calls-at-rest draws its plot [default: docs/calls-at-rest.svg]
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    pacing: Pacing,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let chosen = if arguments.scenarios.is_empty() {
        Scenario::usual()
    } else {
        arguments.scenarios
    };
    let columns = columns(&arguments.only)?;
    let json = arguments
        .json
        .unwrap_or_else(|| tools::repository().join("target/bench.json"));
    let report = Report::new(&columns);
    if columns != [Column::Aws] {
        println!("Benchmarking {}", controller_binary()?.display());
    }

    for group in Scenario::grouped_by_set_up(&chosen) {
        let runs = columns
            .iter()
            .map(|column| scenarios::run(&group, *column, &arguments.pacing, &report));
        if arguments.side_by_side {
            futures::future::join_all(runs).await;
        } else {
            for run in runs {
                run.await;
            }
        }
        // After each group, so that an interrupted benchmark keeps what it has.
        report.write_json(&json)?;
    }

    report.print()?;
    println!("The figures are also in {}", json.display());
    if let Some(plot) = scenarios::calls_at_rest::plot(&report) {
        let path = arguments
            .plot
            .unwrap_or_else(|| tools::repository().join("docs/calls-at-rest.svg"));
        report::write_file(&path, &plot)?;
        println!("The plot is in {}", path.display());
    }
    Ok(if report.passed() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn columns(only: &[Column]) -> Result<Vec<Column>> {
    let has_aws = aws_controller_binary()?.is_some();
    ensure!(
        has_aws || !only.contains(&Column::Aws),
        "set LAB_AWS_CONTROLLER to the AWS controller's binary"
    );
    let wanted = |column: &Column| {
        if only.is_empty() {
            *column != Column::Aws || has_aws
        } else {
            only.contains(column)
        }
    };
    Ok(Column::value_variants()
        .iter()
        .copied()
        .filter(wanted)
        .collect())
}
