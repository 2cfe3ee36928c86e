//! Getting into the lab. A process cannot join it safely, so it starts a copy of itself there.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::programs::{GoProgram, fetch_gateway_api_crds};
use super::{NodeLab, output_folder, script};
use crate::process::last_lines;
use crate::skip::{skip, test_name, unless_clusters_allowed};
use crate::{Crds, tools};

const TEST_PATIENCE: Duration = Duration::from_secs(1200);
/// Nothing can be downloaded from inside, so these are fetched before and put on `PATH`.
const TOOLS: &[&str] = &[
    "etcd",
    "kubectl",
    "kube-apiserver",
    "kubelet",
    "helm",
    "traefik",
];

/// The lab's own folder, if this process runs inside it.
pub(crate) fn inside() -> Option<PathBuf> {
    env::var_os("LAB_NODES_DIR").map(PathBuf::from)
}

/// Moves the calling test into a new lab, with the project's CRDs and DNS. It is the test's first step:
///
/// ```text
/// let Some(lab) = nodes::enter_test().await? else { return Ok(()) };
/// ```
///
/// The test's copy inside gets the lab. The original gets `None` once the copy has passed, or when
/// the test is skipped because `LAB_NODES=1` is not set.
pub async fn enter_test() -> Result<Option<NodeLab>> {
    enter_test_with(Crds::Ours).await
}

/// Like [`enter_test`], with other CRDs. With none, call [`NodeLab::start_dns`] once they are installed.
pub async fn enter_test_with(crds: Crds) -> Result<Option<NodeLab>> {
    if let Some(folder) = inside() {
        return NodeLab::connect(&folder, &crds).await.map(Some);
    }
    unless_clusters_allowed()?;
    if env::var_os("LAB_NODES").is_none_or(|value| value != "1") {
        return skip("real pods need LAB_NODES=1, root and Go").map(|()| None);
    }
    let test = test_name()?;
    let _turn = take_turn().await?;

    let logs = output_folder().join("nodes").join(test.replace("::", "-"));
    let mut command = copy_of_this_program(&logs, &crds).await?;
    let log = logs.join("test.log");
    let output = File::create(&log)?;
    command
        .args(["--exact", &test, "--nocapture", "--color=never"])
        .stdout(output.try_clone()?)
        .stderr(output);
    let status = tokio::time::timeout(TEST_PATIENCE, command.status()).await;
    let output = last_lines(&log, 200);
    println!("{output}");
    let status = status
        .with_context(|| format!("the test did not end; the logs are in {}", logs.display()))??;
    ensure!(
        status.success(),
        "the test failed in the lab; the logs are in {}",
        logs.display()
    );
    ensure!(
        output.contains("ok. 1 passed"),
        "there is no test named {test}"
    );
    Ok(None)
}

/// Like [`enter_test`], for a program. Its copy is started with `arguments`, and logs to `logs`.
pub async fn enter_program(logs: &Path, arguments: &[&Path]) -> Result<Option<NodeLab>> {
    if let Some(folder) = inside() {
        return NodeLab::connect(&folder, &Crds::Ours).await.map(Some);
    }
    let _turn = take_turn().await?;
    let mut command = copy_of_this_program(logs, &Crds::Ours).await?;
    let log = logs.join("program.log");
    let output = File::create(&log)?;
    command
        .args(arguments)
        .stdout(output.try_clone()?)
        .stderr(output);
    ensure!(
        command.status().await?.success(),
        "{}",
        last_lines(&log, 20)
    );
    Ok(None)
}

/// One lab at a time, also among suites that run side by side. The turn ends when the file is dropped.
pub(super) async fn take_turn() -> Result<File> {
    fs::create_dir_all(output_folder())?;
    let lock = File::create(output_folder().join("nodes.lock"))?;
    Ok(tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??)
}

/// A command, still without arguments, that runs this program in a new lab. It empties `logs`.
pub(super) async fn copy_of_this_program(logs: &Path, crds: &Crds) -> Result<Command> {
    GoProgram::CoreDns.build().await?;
    fetch_gateway_api_crds().await?;
    let path = tools::path_with(TOOLS).await?;
    if logs.exists() {
        fs::remove_dir_all(logs)?;
    }
    fs::create_dir_all(logs)?;

    let mut command = Command::new(script("nodes.sh"));
    command
        .arg(logs)
        .arg(env::current_exe()?)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command.env("PATH", path).env_remove("LAB_CRDS");
    if *crds == Crds::Ours {
        command.env("LAB_CRDS", tools::repository().join("crds"));
    }
    for proxy in ["HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"] {
        command.env_remove(proxy);
    }
    Ok(command)
}
