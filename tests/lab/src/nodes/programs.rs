//! What comes from Go modules, before the lab cuts off the network: the programs that
//! `tests/conformance` pins, and the Gateway API's CRDs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};

use super::{output_folder, script};
use crate::api::text;
use crate::process;

const GATEWAY_API: &str = "sigs.k8s.io/gateway-api@v1.5.1";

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

/// The folder with the CRDs of the standard channel.
pub fn gateway_api_crds() -> PathBuf {
    output_folder().join("gateway-api")
}

pub(super) async fn fetch_gateway_api_crds() -> Result<()> {
    let mut command = Command::new("go");
    command
        .args(["mod", "download", "-json", GATEWAY_API])
        .current_dir(output_folder())
        .envs(env::vars_os());
    let output = process::run(&command, Duration::from_secs(600)).await?;
    let module = serde_json::from_str::<serde_json::Value>(&output.success()?)?;
    let _ = fs::remove_file(gateway_api_crds());
    let crds = Path::new(&text(&module["Dir"])).join("config/crd/standard");
    Ok(std::os::unix::fs::symlink(crds, gateway_api_crds())?)
}
