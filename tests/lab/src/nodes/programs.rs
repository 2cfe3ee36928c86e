//! The Go programs that `tests/conformance` pins, built before the lab cuts off the network.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{output_folder, script};
use crate::process;

#[derive(Clone, Copy, Debug)]
pub(super) enum GoProgram {
    CoreDns,
    Ginkgo,
    Suite,
}

impl GoProgram {
    fn name(self) -> &'static str {
        match self {
            Self::CoreDns => "coredns",
            Self::Ginkgo => "ginkgo",
            Self::Suite => "conformance.test",
        }
    }

    pub(super) fn path(self) -> PathBuf {
        output_folder().join("go").join(self.name())
    }

    pub(super) async fn build(self) -> Result<()> {
        let mut command = Command::new(script("build-go-program.sh"));
        command
            .arg(self.name())
            .arg(self.path())
            .envs(env::vars_os());
        let output = process::run(&command, Duration::from_secs(1800)).await?;
        output
            .success()
            .with_context(|| format!("cannot build {}", self.path().display()))
            .map(drop)
    }
}
