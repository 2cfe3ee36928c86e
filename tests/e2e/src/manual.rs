//! Runs the commands that the manual gives, so that it cannot drift from what works.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use mcs_lab::Output;
use mcs_lab::process::{self, scratch_folder};
use mcs_lab::tools::{self, repository};

/// The first shell block under a heading of a page in `docs/`.
pub fn documented(page: &str, heading: &str) -> Result<String> {
    documented_as("sh", page, heading)
}

/// The first block in this language.
pub fn documented_as(language: &str, page: &str, heading: &str) -> Result<String> {
    let fence = format!("```{language}\n");
    let page = fs::read_to_string(repository().join("docs").join(page))
        .with_context(|| format!("cannot read docs/{page}"))?;
    let block = page
        .split_once(&format!("# {heading}\n"))
        .and_then(|(_, section)| section.split_once(&fence)?.1.split_once("```"));
    Ok(block
        .with_context(|| format!("there are no commands under {heading:?}"))?
        .0
        .to_owned())
}

/// Runs a script in the repository's root, with the lab's Helm and kubectl and none of the user's settings.
pub async fn shell(kubeconfig: &Path, script: &str) -> Result<Output> {
    let path = tools::path_with(&["helm", "kubectl"]).await?;
    let home = scratch_folder("home")?;
    let mut command = Command::new("bash");
    command
        .args(["-euc", script])
        .current_dir(repository())
        .env("PATH", path)
        .env("HOME", home.path())
        .env("KUBECONFIG", kubeconfig);
    process::run(&command, Duration::from_secs(300)).await
}
