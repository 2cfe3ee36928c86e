//! Pages beside release 0.1.0, which cannot read them.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use mcs_e2e::rest::{A_WHILE, await_rest};
use mcs_e2e::sentry::Sentry;
use mcs_lab::{Footprint, Format, Kind, Launch, previous_controller_binary, skip};

use crate::support::*;

const NEEDS_INSTANCES: &str = "cloudmap_mcs_peer_needs_instances";
const WHY_SKIPPED: &str = "it needs LAB_PREVIOUS_CONTROLLER, the binary of release 0.1.0";

async fn first_release() -> Result<Option<PathBuf>> {
    let Some(binary) = previous_controller_binary()? else {
        return Ok(None);
    };
    let launch = Launch::without_cluster("a", "http://127.0.0.1:1").program(&binary);
    let help = launch.run(&["--help"]).await?.success()?;
    Ok((!help.contains("--cloud-map-format")).then_some(binary))
}

#[tokio::test]
async fn an_exporter_keeps_instances_for_it_and_says_so_until_it_is_upgraded() -> Result<()> {
    let Some(previous) = first_release().await? else {
        return skip(WHY_SKIPPED);
    };
    let lab = shop(2).await?;
    let (a, b, all) = (lab.a(), lab.b(), lab.clusters());
    // In this layout it lists the pages' service among the exports'.
    let exporter = packed(&lab, a).flag(ONE_NAMESPACE);
    let mut controllers = [
        exporter.clone().start().await?,
        lab.controller(b)
            .flag(ONE_NAMESPACE)
            .program(&previous)
            .start()
            .await?,
    ];
    let steady = [Exported::new(a, "shop/web", 2).await?];
    let mut changing = Exported::new(a, "shop/changes", 1).await?;
    steady[0].await_in(all).await?;
    let sentry = Sentry::keeping(all, &steady).await?;
    changing.change(all).await?;
    Footprint::await_both(&lab.cloud_map, "a").await?;

    controllers[0]
        .await_metric(NEEDS_INSTANCES, &[("peer", "b")], |on| on == 1.0)
        .await?;
    let line = controllers[0].await_log("instances too").await?;
    ensure!(line.contains(r#""b""#), "{line}");
    let doctor = exporter.run(&["doctor"]).await?.text();
    ensure!(doctor.contains("also writes instances, for b"), "{doctor}");
    await_rest(&lab, &controllers).await?;
    let metrics = controllers[1].metrics().await?;
    for name in ["cloudmap_mcs_skipped_records_total", "cloudmap_mcs_polling"] {
        assert_eq!(metrics.get(name, &[]).unwrap_or(0.0), 0.0, "{name}");
    }
    assert_eq!(b.list(Kind::IMPORT, "", "").await?.len(), 2);

    replace(&mut controllers[1], lab.controller(b).flag(ONE_NAMESPACE)).await?;
    Footprint::await_only(&lab.cloud_map, "a", Format::Packed).await?;
    changing.change(all).await?;
    assert_eq!(
        controllers[0]
            .metrics()
            .await?
            .get(NEEDS_INSTANCES, &[])
            .unwrap_or(0.0),
        0.0
    );
    sentry.finish().await
}

#[tokio::test]
async fn after_a_rollback_to_it_the_pages_that_stay_count_no_more() -> Result<()> {
    let Some(previous) = first_release().await? else {
        return skip(WHY_SKIPPED);
    };
    let lab = shop(2).await?;
    let (a, b, all) = (lab.a(), lab.b(), lab.clusters());
    let mut exporter = packed(&lab, a).start().await?;
    let importer = lab.controller(b).start().await?;
    let steady = [Exported::new(a, "shop/web", 2).await?];
    let mut changing = Exported::new(a, "shop/changes", 1).await?;
    steady[0].await_in(all).await?;
    changing.await_in(all).await?;
    Footprint::await_only(&lab.cloud_map, "a", Format::Packed).await?;

    let sentry = Sentry::keeping(all, &steady).await?;
    replace(&mut exporter, lab.controller(a).program(&previous)).await?;
    Footprint::await_both(&lab.cloud_map, "a").await?;
    let in_pages = changing.endpoints.clone();
    changing.change(all).await?;

    let barred = Sentry::barring(all, &changing.key, &in_pages).await?;
    importer.restart().await?;
    importer.await_synced().await?;
    changing.change(all).await?;
    let doctor = lab.controller(b).run(&["doctor"]).await?.text();
    ensure!(doctor.contains("left behind"), "{doctor}");
    barred.finish().await?;
    sentry.finish().await
}

#[tokio::test]
async fn its_prune_leaves_the_pages_and_todays_finds_them() -> Result<()> {
    let Some(previous) = first_release().await? else {
        return skip(WHY_SKIPPED);
    };
    let lab = shop(2).await?;
    let (a, b) = (lab.a(), lab.b());
    let exporter = packed(&lab, a).start().await?;
    let _importer = lab.controller(b).start().await?;
    let web = Exported::new(a, "shop/web", 2).await?;
    web.await_in(lab.clusters()).await?;
    Footprint::await_only(&lab.cloud_map, "a", Format::Packed).await?;
    exporter.terminate().await?;

    let prune = ["prune", "--cluster=a", "--force", "--yes"];
    lab.controller(b)
        .program(&previous)
        .run(&prune)
        .await?
        .success()?;
    await_beacons(&lab, 1).await?;
    assert_eq!(Footprint::of(&lab.cloud_map, "a").pages, 1);
    // A beacon that is missing is no withdrawal.
    b.ensure_ready(&web.key, &web.endpoints, 2 * A_WHILE)
        .await?;

    lab.controller(b).run(&prune).await?.success()?;
    b.await_no_import(&web.key).await?;
    assert_eq!(service_names(&lab), ["lab"]);
    Ok(())
}
