//! The entry point: parses the command line and runs the command.

mod plugin;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;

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
    /// Show the clusters and their services, or say whether traffic can flow to one service
    Status(Box<StatusFlags>),
    /// Check this cluster's installation, and say how to mend what fails
    Doctor(Box<DoctorFlags>),
    /// Remove a retired cluster's records, or empty services and namespaces, from Cloud Map
    Prune(Box<PruneFlags>),
    /// Print the CRDs, for kubectl apply --server-side -f -
    Crds,
    /// Print a script that completes commands and flags in this shell
    #[command(alias = "completions")]
    Completion {
        /// The shell to print it for
        shell: Shell,
    },
}

pub fn main() -> ExitCode {
    let whole = Cli::command();
    let arguments = with_double_dashes(&whole, std::env::args_os());
    let arguments = plugin::subcommand_first(&whole, arguments);
    let outcome = if plugin::is_plugin(&arguments) {
        let definition = plugin::subcommands_of(&whole);
        let matches = definition.clone().get_matches_from(arguments);
        let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        block_on(run(command, definition))
    } else {
        let cli = Cli::parse_from(arguments);
        match cli.command {
            Some(command) => block_on(run(command, whole)),
            None => {
                drop(whole);
                if let Some(conflict) = cli.controller.conflict() {
                    clap::Error::raw(ErrorKind::ArgumentConflict, format!("{conflict}\n")).exit();
                }
                block_on(async {
                    controller::process::run(&cli.common, &cli.controller, &cli.logs).await?;
                    Ok(ExitCode::SUCCESS)
                })
            }
        }
    };
    outcome.unwrap_or_else(|error| {
        // If standard error is closed, the exit code is all that is left.
        writeln!(io::stderr(), "error: {}", describe(error.as_ref())).ok();
        ExitCode::FAILURE
    })
}

fn block_on(work: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    // The work is waiting on networks. One thread saves memory, and keeps decisions in order.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn run(command: Command, mut definition: clap::Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Status(flags) => match flags.service() {
            Ok(service) => diagnose::status(&flags, service.as_ref()).await,
            Err(usage) => clap::Error::raw(ErrorKind::InvalidValue, usage + "\n").exit(),
        },
        Command::Doctor(flags) => diagnose::doctor(&flags).await,
        Command::Prune(flags) => diagnose::prune(&flags).await,
        Command::Crds => {
            let files = definitions_yaml()?.into_iter();
            print(files.map(|(_, yaml)| yaml).collect::<String>().as_bytes())
        }
        Command::Completion { shell } => {
            let (program, mut script) = (definition.get_name().to_owned(), Vec::new());
            clap_complete::generate(shell, &mut definition, &program, &mut script);
            // In bash's script, clap_complete spells a dash of the name in two ways that must match.
            let [wrong, right] = ["__subcmd__", "__"].map(|dash| program.replace('-', dash));
            print(
                String::from_utf8(script)?
                    .replace(&wrong, &right)
                    .as_bytes(),
            )
        }
    }
}

fn print(text: &[u8]) -> anyhow::Result<ExitCode> {
    match io::stdout().write_all(text) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}
