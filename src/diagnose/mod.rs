//! `status`, `doctor` and `prune`. Each reads once, within a deadline, and has pure functions judge it.
//!
//! ```text
//! context (installed, kubernetes) ──► survey, pulse ──► status | doctor | prune ──► output
//! ```

mod context;
mod deadline;
mod doctor;
#[cfg(test)]
mod fixtures;
mod flags;
mod installed;
mod kubernetes;
mod output;
mod prune;
mod pulse;
mod status;
mod survey;

use std::process::ExitCode;

use clap::Subcommand;

#[derive(Subcommand, Debug)]
pub enum Diagnosis {
    /// Show the clusters and their services, or where Cloud Map and this cluster disagree on one service
    Status(flags::StatusFlags),
    /// Check this cluster's installation, and say how to mend what fails
    Doctor(flags::DoctorFlags),
    /// Remove a retired cluster's records, or empty services and namespaces, from Cloud Map
    Prune(flags::PruneFlags),
}

impl Diagnosis {
    pub async fn run(&self) -> anyhow::Result<ExitCode> {
        let (format, outcome) = match self {
            Self::Status(flags) => (flags.shared.output, status::run(flags).await),
            Self::Doctor(flags) => (flags.shared.output, doctor::run(flags).await),
            Self::Prune(flags) => (flags.shared.output, prune::run(flags).await),
        };
        outcome.inspect_err(|error| format.print_error(error))
    }
}
