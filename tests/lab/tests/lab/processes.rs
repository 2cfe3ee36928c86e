use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use mcs_lab::port::Port;
use mcs_lab::process::{Process, run, scratch_folder};
use mcs_lab::{Launch, Metrics, PATIENCE, Signal, eventually, throughout, tools};

/// Makes a copy of this executable play the owner of a child, and names the file to report to.
const REPORT: &str = "LAB_TEST_OWNER_REPORT";

#[tokio::test]
async fn nothing_outlives_a_killed_owner() -> Result<()> {
    if let Some(report) = env::var_os(REPORT) {
        return own_a_child(Path::new(&report)).await;
    }
    let folder = scratch_folder("test")?;
    let report = folder.path().join("report");
    let mut command = Command::new(env::current_exe()?);
    command
        .args(["--exact", "processes::nothing_outlives_a_killed_owner"])
        .envs(env::vars_os())
        .env(REPORT, &report);
    let mut owner = Process::spawn(&command, &folder.path().join("log"))?;
    let (child, its_folder): (u32, PathBuf) = eventually("the owner's report", async || {
        Ok(serde_json::from_slice(&fs::read(&report)?)?)
    })
    .await?;
    assert!(is_alive(child) && its_folder.exists());

    owner.signal(Signal::Kill)?;

    eventually("the child and the folder to go", async || {
        ensure!(!is_alive(child) && !its_folder.parent().context("no parent")?.exists());
        Ok(())
    })
    .await
}

async fn own_a_child(report: &Path) -> Result<()> {
    let folder = scratch_folder("owned")?;
    let child = Process::spawn(Command::new("sleep").arg("600"), &folder.path().join("log"))?;
    fs::write(report, serde_json::to_vec(&(child.id(), folder.path()))?)?;
    tokio::time::sleep(Duration::from_secs(600)).await;
    Ok(())
}

fn is_alive(process: u32) -> bool {
    fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[tokio::test]
async fn a_paused_process_handles_a_signal_only_once_resumed() -> Result<()> {
    let folder = scratch_folder("test")?;
    let log = folder.path().join("log");
    // It forks nothing later: a shell that is stopped in vfork never shows as stopped.
    let script = "sleep 600 & trap 'exit 7' TERM; echo waiting; wait";
    let mut process = Process::spawn(Command::new("sh").args(["-c", script]), &log)?;
    eventually("the trap", async || {
        fs::read(&log)?
            .first()
            .copied()
            .context("nothing is logged")
    })
    .await?;
    assert!(process.usage()?.peak_resident_mib > 0.0);

    process.signal(Signal::Stop)?;
    eventually("the pause", async || {
        fs::read_to_string(format!("/proc/{}/stat", process.id()))?
            .find(") T ")
            .context("it runs")
    })
    .await?;
    process.signal(Signal::Term)?;
    throughout(Duration::from_millis(300), "no exit", async || {
        ensure!(process.exit_status().is_none());
        Ok(())
    })
    .await?;
    process.signal(Signal::Cont)?;

    assert_eq!(process.await_exit(PATIENCE).await?.code(), Some(7));
    assert!(process.signal(Signal::Term).is_err());
    Ok(())
}

#[tokio::test]
async fn a_command_that_overruns_fails_with_what_it_printed() {
    let outcome = run(
        Command::new("sh").args(["-c", "echo stuck >&2; sleep 600"]),
        Duration::from_secs(2),
    )
    .await;
    assert!(format!("{:#}", outcome.unwrap_err()).contains("stuck"));
}

#[tokio::test]
async fn a_launch_has_a_clean_environment_and_flags_that_a_test_can_replace() -> Result<()> {
    let launch = Launch::without_cluster("a", "http://127.0.0.1:1");
    let environment = launch
        .clone()
        .program(&tools::find("env").await?)
        .run(&[])
        .await?
        .success()?;
    for line in [
        "AWS_ACCESS_KEY_ID=a",
        "AWS_EC2_METADATA_DISABLED=true",
        "HOME=/nonexistent",
    ] {
        assert!(environment.lines().any(|own| own == line), "{environment}");
    }
    assert!(!environment.contains("CARGO"), "{environment}");

    let echo = launch
        .program(&tools::find("echo").await?)
        .flag("--cluster-id=other");
    assert_eq!(
        echo.run(&["status"]).await?.success()?,
        "status --cluster-id=other --clusterset-id=lab\n"
    );
    Ok(())
}

#[tokio::test]
async fn a_missing_tool_says_where_to_put_it() {
    let error = tools::find("no-such-program").await.unwrap_err();
    assert!(error.to_string().contains("LAB_TOOLS"), "{error}");
}

#[test]
fn reserved_ports_never_repeat() -> Result<()> {
    let ports: Vec<Port> = (0..400).map(|_| Port::reserve()).collect::<Result<_>>()?;
    let numbers: std::collections::BTreeSet<u16> = ports.iter().map(Port::number).collect();
    assert_eq!(numbers.len(), ports.len());
    Ok(())
}

#[test]
fn metrics_are_summed_over_the_labels_not_asked_for() -> Result<()> {
    let metrics = Metrics::parse(
        "# HELP calls Calls.\ncalls{op=\"a b\",why=\"\\\",}\"} 2\ncalls{op=\"c\"} 3\nup 1e0\n",
    )?;
    assert_eq!(metrics.get("calls", &[]), Some(5.0));
    assert_eq!(
        metrics.get("calls", &[("op", "a b"), ("why", "\",}")]),
        Some(2.0)
    );
    assert_eq!(metrics.get("calls", &[("op", "d")]), None);
    assert_eq!(metrics.get("up", &[]), Some(1.0));
    assert!(Metrics::parse("calls{op=\"a} 1").is_err());
    Ok(())
}
