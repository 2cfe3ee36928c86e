use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use clap::Parser;
use mcs_lab::tools;

/// Runs one of the lab's programs, such as kubectl, helm or shellcheck, and installs it if need be.
#[derive(Parser)]
struct Arguments {
    /// Print the program's path instead of running it
    #[arg(long)]
    path: bool,
    program: String,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let wanted = Arguments::parse();
    let program = tools::find(&wanted.program).await?;
    if wanted.path {
        println!("{}", program.display());
        return Ok(());
    }
    Err(Command::new(&program).args(wanted.arguments).exec())
        .with_context(|| format!("cannot run {}", program.display()))
}
