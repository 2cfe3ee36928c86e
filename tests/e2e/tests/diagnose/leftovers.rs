//! What a change of the mode or of the place leaves behind.

use anyhow::{Context, Result};
use mcs_e2e::manual::shell;
use mcs_lab::{CLUSTERSET, Lab, REGION};

use crate::support::*;

/// The command in a message.
fn command(message: &str) -> Result<&str> {
    message.split('`').nth(1).context("it has no command")
}

#[tokio::test]
async fn imports_that_the_mode_export_leaves_are_named_with_the_way_to_remove_them() -> Result<()> {
    let lab = Lab::start(1).await?;
    let (a, both) = (lab.a(), lab.controller(lab.a()).start().await?);
    a.await_ready(WEB, &a.export_service(WEB, 1).await?).await?;
    both.terminate().await?;
    let launch = lab.controller(a).flag("--mode=export");
    let controller = launch.clone().start().await?;
    let warning = controller.await_log("no longer followed").await?;
    let checks = report(&launch, "doctor").await?["checks"].take();
    assert_eq!(entry(&checks, "name", "Imports")?["result"], "warn");

    shell(a.kubeconfig(), command(&warning)?).await?.success()?;
    a.await_no_import(WEB).await?;
    let checks = report(&launch, "doctor").await?["checks"].take();
    assert_eq!(entry(&checks, "name", "Imports")?["result"], "ok");
    Ok(())
}

#[tokio::test]
async fn records_in_an_earlier_place_are_counted_until_they_are_withdrawn() -> Result<()> {
    let lab = Lab::start(1).await?;
    let (a, before) = (lab.a(), lab.controller(lab.a()).start().await?);
    a.export_service(WEB, 2).await?;
    a.await_condition(WEB, "Registered=True").await?;
    a.await_condition(WEB, "Ready=True").await?;
    before.terminate().await?;
    let moved = |region: &str| {
        let origin = format!("--confirm-move-from={CLUSTERSET} {region} - per-namespace");
        lab.controller(a)
            .flags(["--cloud-map-namespace=mesh", &origin])
    };
    let check = async |region: &str| {
        let checks = report(&moved(region), "doctor").await?["checks"].take();
        anyhow::Ok(entry(&checks, "name", "Moves")?.clone())
    };
    // Two instances, a page and the beacon.
    let found = check(REGION).await?.to_string();
    assert!(found.contains("4 billed instances"), "{found}");

    let controller = moved(REGION).start().await?;
    mcs_lab::within(mcs_lab::LONGEST_SWITCH, "the withdrawal", async || {
        let lines = controller.log_lines_with("earlier records are withdrawn");
        lines.first().map(drop).context("it is not logged")
    })
    .await?;
    assert_eq!(check(REGION).await?["result"], "ok");
    controller.terminate().await?;

    let prune = format!(
        "cloudmap-mcs prune --cluster=a --clusterset-id={CLUSTERSET} --cloud-map-region=eu-north-1 --yes"
    );
    let controller = moved("eu-north-1").start().await?;
    assert_eq!(command(&controller.await_log("prune").await?)?, prune);
    assert_eq!(command(&check("eu-north-1").await?.to_string())?, prune);
    Ok(())
}
