//! Runs the official conformance suite against two controllers in the lab, and judges its report.

use std::env;
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde::Deserialize;
use tokio::process::Command;

use super::entry::{copy_of_this_program, inside, take_turn};
use super::programs::GoProgram;
use super::{NodeLab, output_folder};
use crate::wait::{PATIENCE, within};
use crate::{Controller, Crds, controller_binary};

/// Runs the official Multi-Cluster Services conformance suite on two clusters with real pods.
///
/// Needs root and Go. Exits 0 only if every spec passed, so never with --focus.
#[derive(Debug, clap::Parser)]
#[command(name = "lab-conformance")]
pub struct Options {
    /// How long the simulator takes to create a namespace; AWS takes about 40s [default: the simulator's]
    #[arg(long, value_parser = humantime::parse_duration)]
    namespace_creation: Option<Duration>,

    /// Run only the specs whose text matches this regular expression
    #[arg(long)]
    focus: Option<String>,

    /// How many specs run at once
    #[arg(long, default_value = "4")]
    procs: NonZeroUsize,

    /// Shuffles the specs. The default starts the slowest ones first
    #[arg(long, default_value = "10")]
    seed: u32,

    /// The folder under target/lab for the reports and logs
    #[arg(long, default_value = "conformance", value_parser = folder_name)]
    name: String,

    /// More flags for both controllers
    #[arg(last = true)]
    controller_flags: Vec<String>,
}

fn folder_name(name: &str) -> Result<String> {
    let plain = name
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
    ensure!(
        plain && name.starts_with("conformance"),
        "use letters, digits and dashes, starting with \"conformance\""
    );
    Ok(name.to_owned())
}

impl Options {
    fn folder(&self) -> PathBuf {
        output_folder().join(&self.name)
    }
}

/// Whether every spec passed.
pub async fn run(options: &Options) -> Result<bool> {
    if let Some(folder) = inside() {
        return run_suite(&NodeLab::connect(&folder, &Crds::Ours).await?, options).await;
    }
    controller_binary()?;
    let _turn = take_turn().await?;
    println!("building CoreDNS and the suite");
    GoProgram::Suite.build().await?;
    GoProgram::Ginkgo.build().await?;
    let mut command = copy_of_this_program(&options.folder(), &Crds::Ours).await?;
    println!("starting two clusters");
    Ok(command
        .args(env::args_os().skip(1))
        .status()
        .await?
        .success())
}

/// New controllers first create the change feed's namespace, which no spec should have to wait for.
async fn await_installation(lab: &NodeLab) {
    let patience = lab.cloud_map.config().latency.namespace_operation + PATIENCE;
    let announced = within(patience, "a beacon", async || {
        ensure!(lab.cloud_map.admin().instance_count() > 0, "there is none");
        Ok(())
    });
    // With some flags there never is one.
    if let Err(reason) = announced.await {
        println!("going on: {reason:#}");
    }
}

async fn run_suite(lab: &NodeLab, options: &Options) -> Result<bool> {
    if let Some(duration) = options.namespace_creation {
        lab.cloud_map
            .configure(|config| config.latency.namespace_operation = duration);
    }
    println!(
        "the simulator creates a namespace in {:?}",
        lab.cloud_map.config().latency.namespace_operation
    );
    let launch = |cluster| {
        lab.controller(cluster)
            .flags(&options.controller_flags)
            .quiet()
            .start()
    };
    let controllers = try_join_all(lab.clusters().iter().map(launch)).await?;
    await_installation(lab).await;

    let folder = options.folder();
    // Ginkgo runs a suite in its binary's folder, and the suite writes its reports there.
    let suite = folder.join("conformance.test");
    fs::hard_link(GoProgram::Suite.path(), &suite)?;
    let mut ginkgo = Command::new(GoProgram::Ginkgo.path());
    ginkgo
        .current_dir(&folder)
        .args(["--no-color", "--timeout=25m", "--silence-skips"]);
    ginkgo
        .arg(format!("--procs={}", options.procs))
        .arg(format!("--seed={}", options.seed));
    ginkgo.args(options.focus.iter().map(|focus| format!("--focus={focus}")));
    ginkgo
        .arg(&suite)
        .args(["--", "-contexts=a,b", "-project=cloudmap-mcs"]);
    let status = ginkgo
        .arg(concat!("-version=", env!("CARGO_PKG_VERSION")))
        .status()
        .await?;
    fs::remove_file(suite)?;
    for (cluster, controller) in lab.clusters().iter().zip(&controllers) {
        fs::write(
            folder.join(format!("{}-cloudmap-mcs.log", cluster.name())),
            controller.log(),
        )?;
    }
    controllers.iter().try_for_each(Controller::check_running)?;

    let report = Report::read(&folder.join("report.yaml"))?;
    println!(
        "\n{}\nreport.yaml, report.html and the logs are in {}",
        report.describe(),
        folder.display()
    );
    println!("{}", report.closing_line());
    Ok(status.success() && report.all_passed())
}

/// The suite's `report.yaml`.
#[derive(Debug, Deserialize)]
struct Report {
    groups: Vec<Group>,
}

#[derive(Debug, Deserialize)]
struct Group {
    name: String,
    tests: Vec<Spec>,
}

#[derive(Debug, Deserialize)]
struct Spec {
    desc: String,
    passed: bool,
    skipped: bool,
}

impl Report {
    fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path)
            .with_context(|| format!("the suite wrote no {}", path.display()))?;
        Ok(serde_saphyr::from_str(&text)?)
    }

    fn specs(&self) -> impl Iterator<Item = &Spec> {
        self.groups.iter().flat_map(|group| &group.tests)
    }

    /// A skipped spec has not passed.
    fn all_passed(&self) -> bool {
        self.specs().next().is_some() && self.specs().all(|spec| spec.passed)
    }

    fn describe(&self) -> String {
        let mut lines = Vec::new();
        for Group { name, tests } in &self.groups {
            lines.push(format!(
                "{name}: {} of {}",
                tests.iter().filter(|spec| spec.passed).count(),
                tests.len()
            ));
            let failed = tests.iter().filter(|spec| !spec.passed && !spec.skipped);
            lines.extend(failed.map(|spec| format!("  failed: {}", spec.desc)));
        }
        lines.join("\n")
    }

    fn closing_line(&self) -> String {
        let passed = self.specs().filter(|spec| spec.passed).count();
        let skipped = self.specs().filter(|spec| spec.skipped).count();
        format!(
            "conformance: {passed} passed, {} failed, {skipped} skipped",
            self.specs().count() - passed - skipped
        )
    }
}
