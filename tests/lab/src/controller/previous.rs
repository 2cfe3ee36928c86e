//! The previous release's binary, for the tests of upgrade and rollback.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::launch::binary_named_by;
use crate::nodes::script;
use crate::process;
use crate::skip::{skip_outside_ci, unless_clusters_allowed};

/// How the script ends when the repository lacks the release's commit.
const NO_HISTORY: i32 = 3;

/// `LAB_PREVIOUS_CONTROLLER`, else the previous release as built from the repository's history.
/// Without that history it returns `None`, and the calling test is noted as skipped.
pub async fn previous_controller_binary() -> Result<Option<PathBuf>> {
    if let Some(path) = binary_named_by("LAB_PREVIOUS_CONTROLLER")? {
        return Ok(Some(path));
    }
    unless_clusters_allowed()?;
    let mut command = Command::new(script("build-previous-release.sh"));
    command.envs(env::vars_os().filter(|(name, _)| !describes_this_test(name)));
    let output = process::run(&command, Duration::from_secs(3600)).await?;
    if output.status.code() == Some(NO_HISTORY) {
        return skip_outside_ci(output.stderr.trim()).map(|()| None);
    }
    let path = output
        .success()
        .context("cannot build the previous release")?;
    Ok(Some(path.trim().into()))
}

/// Cargo sets these for a test. Build scripts watch them, and would have dependencies built again.
fn describes_this_test(variable: &OsStr) -> bool {
    let name = variable.to_string_lossy();
    name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
}
