//! Figures, their targets, and how they are shown.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::path::Path;
use std::time::Instant;
use std::{fmt, fs};

use anyhow::{Context, Result};
use clap::ValueEnum;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tabwriter::TabWriter;

use crate::scenarios::Scenario;

/// What is being measured. A scenario's targets apply to [some of them](Scenario::judged_in).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Column {
    /// With default flags
    #[value(alias = "feed")]
    Default,
    /// With --change-feed=off
    Polling,
    /// The AWS controller
    Aws,
    /// With --cloud-map-format=packed
    Packed,
    /// With default flags, and writes that show after 5 s
    Slow,
    /// Packed, with such writes
    PackedSlow,
}

impl Column {
    pub fn is_packed(self) -> bool {
        matches!(self, Self::Packed | Self::PackedSlow)
    }

    pub fn has_slow_writes(self) -> bool {
        matches!(self, Self::Slow | Self::PackedSlow)
    }
}

impl fmt::Display for Column {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.to_possible_value().unwrap_or_default().get_name())
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    /// The value is 1 for yes and 0 for no.
    Yes,
    /// Shown for what it tells.
    None,
}

impl Target {
    pub const ZERO: Self = Self::AtMost(0.0);

    fn is_met_by(self, value: f64) -> bool {
        match self {
            Self::AtMost(limit) => value <= limit,
            Self::AtLeast(limit) => value >= limit,
            Self::Yes => value == 1.0,
            Self::None => true,
        }
    }

    fn show(self, value: f64) -> String {
        match self {
            Self::Yes => if value == 1.0 { "yes" } else { "no" }.to_owned(),
            _ if value.fract() == 0.0 => format!("{value:.0}"),
            _ if value.abs() >= 10.0 => format!("{value:.1}"),
            _ => format!("{value:.2}"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(0.0) => write!(formatter, "0"),
            Self::AtMost(limit) => write!(formatter, "<= {limit}"),
            Self::AtLeast(limit) => write!(formatter, ">= {limit}"),
            Self::Yes => write!(formatter, "yes"),
            Self::None => Ok(()),
        }
    }
}

#[derive(Serialize)]
struct Figure {
    scenario: String,
    name: String,
    target: Target,
    judged_in: &'static [Column],
    values: BTreeMap<Column, f64>,
}

impl Figure {
    /// The columns that miss the target.
    fn missed_in(&self) -> Vec<Column> {
        let misses = |column: &Column| {
            let value = self.values.get(column);
            value.is_some_and(|value| !self.target.is_met_by(*value))
        };
        self.judged_in.iter().copied().filter(misses).collect()
    }

    fn is_missed(&self) -> bool {
        !self.missed_in().is_empty()
    }
}

#[derive(Serialize)]
struct Failure {
    scenario: String,
    column: Column,
    error: String,
}

pub struct Report {
    columns: Vec<Column>,
    started: Instant,
    figures: Mutex<Vec<Figure>>,
    failures: Mutex<Vec<Failure>>,
}

impl Report {
    pub fn new(columns: &[Column]) -> Self {
        Self {
            columns: columns.to_vec(),
            started: Instant::now(),
            figures: Mutex::default(),
            failures: Mutex::default(),
        }
    }

    pub fn run(&self, scenario: Scenario, column: Column) -> Run<'_> {
        Run {
            report: self,
            scenario,
            column,
            judged_in: scenario.judged_in(),
        }
    }

    pub fn value(&self, scenario: Scenario, name: &str, column: Column) -> Option<f64> {
        let figures = self.figures.lock();
        let figure = figures
            .iter()
            .find(|figure| figure.scenario == scenario.to_string() && figure.name == name)?;
        figure.values.get(&column).copied()
    }

    pub fn passed(&self) -> bool {
        self.failures.lock().is_empty() && !self.figures.lock().iter().any(Figure::is_missed)
    }

    pub fn print(&self) -> Result<()> {
        let mut table = TabWriter::new(stdout());
        let headings: String = self
            .columns
            .iter()
            .map(|column| format!("{column}\t"))
            .collect();
        writeln!(table, "\nscenario\tfigure\ttarget\t{headings}")?;
        let figures = self.figures.lock();
        let mut previous = "";
        for figure in figures.iter() {
            let scenario = if figure.scenario == previous {
                ""
            } else {
                &figure.scenario
            };
            write!(table, "{scenario}\t{}\t{}\t", figure.name, figure.target)?;
            for column in &self.columns {
                write!(
                    table,
                    "{}\t",
                    figure
                        .values
                        .get(column)
                        .map_or("-".to_owned(), |value| figure.target.show(*value))
                )?;
            }
            for column in figure.missed_in() {
                write!(table, "MISSED in {column} ")?;
            }
            writeln!(table)?;
            previous = &figure.scenario;
        }
        table.flush()?;

        let failures = self.failures.lock();
        for failure in failures.iter() {
            println!(
                "\nFAILED {} ({}): {}",
                failure.scenario, failure.column, failure.error
            );
        }
        let missed = figures.iter().filter(|figure| figure.is_missed()).count();
        println!(
            "\nTargets missed: {missed}. Runs failed: {}.",
            failures.len()
        );
        println!(
            "Cloud Map's rates and delays are the simulator's settings, not measurements of AWS."
        );
        Ok(())
    }

    pub fn write_json(&self, path: &Path) -> Result<()> {
        let passed = self.passed();
        let document = json!({
            "passed": passed,
            "cores": std::thread::available_parallelism().map_or(0, usize::from),
            "seconds": self.started.elapsed().as_secs(),
            "figures": *self.figures.lock(),
            "failures": *self.failures.lock(),
        });
        write_file(path, &format!("{document:#}\n"))
    }
}

pub fn write_file(path: &Path, text: &str) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// One scenario in one column.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    report: &'a Report,
    pub scenario: Scenario,
    pub column: Column,
    judged_in: &'static [Column],
}

impl Run<'_> {
    /// For counts and memory, which a mirror adds to: where the scenario has a packed column, only
    /// that is held to their targets.
    pub fn cost(self) -> Self {
        if self.judged_in.contains(&Column::Packed) {
            Self {
                judged_in: &[Column::Packed],
                ..self
            }
        } else {
            self
        }
    }

    pub fn progress(&self, text: &str) {
        let seconds = self.report.started.elapsed().as_secs();
        println!(
            "[{:3}:{:02}] {} ({}): {text}",
            seconds / 60,
            seconds % 60,
            self.scenario,
            self.column
        );
    }

    pub fn record(&self, name: &str, value: f64, target: Target) {
        let judged_in = self.judged_in;
        let verdict = match (judged_in.contains(&self.column), target) {
            (false, _) | (_, Target::None) => String::new(),
            _ if target.is_met_by(value) => format!(" (target {target})"),
            _ => format!(" (target {target}) MISSED"),
        };
        self.progress(&format!("  {name} = {}{verdict}", target.show(value)));

        let scenario = self.scenario.to_string();
        let mut figures = self.report.figures.lock();
        if let Some(figure) = figures
            .iter_mut()
            .find(|figure| figure.scenario == scenario && figure.name == name)
        {
            figure.values.insert(self.column, value);
            return;
        }
        let place = figures
            .iter()
            .rposition(|figure| figure.scenario == scenario)
            .map_or(figures.len(), |last| last + 1);
        figures.insert(
            place,
            Figure {
                scenario,
                name: name.to_owned(),
                target,
                judged_in,
                values: [(self.column, value)].into(),
            },
        );
    }

    pub fn count(&self, name: &str, count: usize, target: Target) {
        self.record(name, count as f64, target);
    }

    pub fn confirm(&self, name: &str, holds: bool) {
        self.record(name, f64::from(u8::from(holds)), Target::Yes);
    }

    /// Notes a run's failure, and says whether it succeeded.
    pub fn conclude(&self, outcome: Result<()>) -> bool {
        let Err(error) = outcome else { return true };
        let error = format!("{error:#}");
        self.progress(&format!("FAILED: {error}"));
        self.report.failures.lock().push(Failure {
            scenario: self.scenario.to_string(),
            column: self.column,
            error,
        });
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(scenario: Scenario, column: Column, value: f64) -> bool {
        let report = Report::new(&[column]);
        report
            .run(scenario, column)
            .record("figure", value, Target::AtMost(2.0));
        report.passed()
    }

    #[test]
    fn only_some_columns_of_a_scenario_are_held_to_a_target() {
        assert!(passes(Scenario::Burst, Column::Default, 2.0));
        assert!(!passes(Scenario::Burst, Column::Default, 2.1));
        assert!(!passes(Scenario::Burst, Column::Default, f64::NAN));
        assert!(passes(Scenario::Burst, Column::Polling, 100.0));
        assert!(!passes(Scenario::TightSixHundred, Column::Packed, 2.1));
        assert!(!passes(Scenario::TightSixHundred, Column::Default, 2.1));
        assert!(passes(Scenario::TightSixHundred, Column::Slow, 2.1));
    }

    #[test]
    fn a_cost_is_judged_in_the_packed_column_where_there_is_one() {
        for (scenario, column, passes) in [
            (Scenario::TightSixHundred, Column::Default, true),
            (Scenario::TightSixHundred, Column::Packed, false),
            (Scenario::WideService, Column::Default, false),
        ] {
            let report = Report::new(&[column]);
            let run = report.run(scenario, column);
            run.cost().record("figure", 1.0, Target::ZERO);
            assert_eq!(report.passed(), passes, "{scenario} in {column}");
        }
    }

    #[test]
    fn a_failed_run_fails_the_benchmark_in_any_column() {
        let report = Report::new(&[Column::Polling]);
        report
            .run(Scenario::Burst, Column::Polling)
            .conclude(Err(anyhow::anyhow!("stuck")));
        assert!(!report.passed());
    }
}
