//! The Go programs that `tests/conformance` pins, built before the lab cuts off the network.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::output_folder;
use crate::process;
use crate::tools::{find_installed, repository};

#[derive(Clone, Copy, Debug)]
pub(super) enum GoProgram {
    CoreDns,
    Ginkgo,
    Suite,
}

impl GoProgram {
    pub(super) fn path(self) -> PathBuf {
        output_folder().join("go").join(match self {
            Self::CoreDns => "coredns",
            Self::Ginkgo => "ginkgo",
            Self::Suite => "conformance.test",
        })
    }

    /// Takes minutes the first time; after that Go's cache answers.
    pub(super) async fn build(self) -> Result<()> {
        let (verb, package): (&[&str], &str) = match self {
            Self::CoreDns => (&["build"], "./coredns"),
            Self::Ginkgo => (&["build"], "github.com/onsi/ginkgo/v2/ginkgo"),
            Self::Suite => (&["test", "-c", "-vet=off"], "."),
        };
        let go = find_installed("go")
            .context("the lab with real pods needs Go 1.24 or later on PATH")?;
        let mut command = Command::new(go);
        command
            .args(verb)
            .args(["-buildvcs=false", "-ldflags=-s -w", "-o"])
            .arg(self.path())
            .arg(package);
        command
            .current_dir(repository().join("tests/conformance"))
            .envs(env::vars_os())
            .env("CGO_ENABLED", "0");
        let output = process::run(&command, Duration::from_secs(1800)).await?;
        output
            .success()
            .with_context(|| format!("cannot build {}", self.path().display()))
            .map(drop)
    }
}
