//! The entry point: parses the command line and runs the command.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::api::definitions_yaml;
use crate::config::arguments::with_double_dashes;
use crate::config::flags::{CommonFlags, ControllerFlags, LogFlags};
use crate::config::subcommands::{DoctorFlags, PruneFlags, StatusFlags};
use crate::telemetry::logs::describe;
use crate::{controller, diagnose};

/// Kubernetes Multi-Cluster Services on AWS Cloud Map. Without a command, runs the controller.
#[derive(Parser, Debug)]
#[command(
    name = "cloudmap-mcs",
    version,
    args_conflicts_with_subcommands = true,
    args_override_self = true
)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    pub common: CommonFlags,
    #[command(flatten)]
    pub controller: ControllerFlags,
    #[command(flatten)]
    logs: LogFlags,
}

#[derive(Subcommand, Debug)]
enum Command {
    /// Show the clusters and their services, or where Cloud Map and this cluster disagree on one service
    Status(Box<StatusFlags>),
    /// Check this cluster's installation, and say how to mend what fails
    Doctor(Box<DoctorFlags>),
    /// Remove a retired cluster's records, or empty services and namespaces, from Cloud Map
    Prune(Box<PruneFlags>),
    /// Print the CRDs, for kubectl apply --server-side -f -
    Crds,
}

pub fn main() -> ExitCode {
    let cli = Cli::parse_from(with_double_dashes(&Cli::command(), std::env::args_os()));
    run(cli).unwrap_or_else(|error| {
        // If standard error is closed, the exit code is all that is left.
        writeln!(io::stderr(), "error: {}", describe(error.as_ref())).ok();
        ExitCode::FAILURE
    })
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    // The work is waiting on networks. One thread saves memory, and keeps decisions in order.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = match &cli.command {
        Some(Command::Status(flags)) => runtime.block_on(diagnose::status(flags)),
        Some(Command::Doctor(flags)) => runtime.block_on(diagnose::doctor(flags)),
        Some(Command::Prune(flags)) => runtime.block_on(diagnose::prune(flags)),
        Some(Command::Crds) => print_crds(),
        None => runtime
            .block_on(controller::process::run(
                &cli.common,
                &cli.controller,
                &cli.logs,
            ))
            .map(|()| ExitCode::SUCCESS),
    };
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

fn print_crds() -> anyhow::Result<ExitCode> {
    let whole: String = definitions_yaml()?
        .into_iter()
        .map(|(_, yaml)| yaml)
        .collect();
    match io::stdout().write_all(whole.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}
