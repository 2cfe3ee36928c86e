use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use mcs_lab::nodes::conformance::{self, Options};

// One thread, because the lab dies with the thread that started it.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    Ok(if conformance::run(&Options::parse()).await? {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
