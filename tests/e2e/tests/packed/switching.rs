//! Changing a running cluster's format, and turning its change feed off and on.

use std::time::Instant;

use anyhow::{Result, ensure};
use cloudmap_sim::{Effect, Fault};
use futures::future::try_join_all;
use mcs_e2e::sentry::Sentry;
use mcs_lab::{Footprint, Format, LONGEST_SWITCH, eventually, within};

use crate::support::*;

#[tokio::test]
async fn a_switch_either_way_survives_kills_and_loses_no_endpoint_and_no_ip() -> Result<()> {
    let lab = shop(3).await?;
    let (a, b, all) = (lab.a(), lab.b(), lab.clusters());
    let launch = |cluster, format| lab.controller(cluster).flag(ONE_NAMESPACE).format(format);
    let mut to_packed = launch(a, Format::Instances).start().await?;
    let mut to_instances = launch(b, Format::Packed).start().await?;
    let polling = ["--mode=import", "--change-feed=off", "--poll-interval=1s"];
    let _importer = launch(lab.c(), Format::Instances)
        .flags(polling)
        .start()
        .await?;
    await_beacons(&lab, 2).await?;

    let steady = [
        Exported::new(a, "shop/web", 3).await?,
        Exported::new(b, "shop/web", 2).await?,
        Exported::new(a, "shop/of-a", 2).await?,
        Exported::new(b, "shop/of-b", 2).await?,
    ];
    let mut changing = [
        Exported::new(a, "shop/changes-in-a", 1).await?,
        Exported::new(b, "shop/changes-in-b", 1).await?,
    ];
    let both = steady[0].endpoints.iter().chain(&steady[1].endpoints);
    lab.await_ready("shop/web", both).await?;
    for service in steady[2..].iter().chain(&changing) {
        service.await_in(all).await?;
    }
    Footprint::await_only(&lab.cloud_map, "a", Format::Instances).await?;
    Footprint::await_only(&lab.cloud_map, "b", Format::Packed).await?;
    let sentry = Sentry::keeping(all, &steady).await?;

    let began = Instant::now();
    // Cluster c polls, so it is awaited only at the end.
    let mut change = async |stage: &str| {
        println!("{:.0?}: {stage}", began.elapsed());
        let changes = changing.iter_mut().map(|service| service.change(&all[..2]));
        try_join_all(changes).await
    };
    replace(&mut to_packed, launch(a, Format::Packed)).await?;
    replace(&mut to_instances, launch(b, Format::Instances)).await?;
    for (cluster, controller) in [("a", &to_packed), ("b", &to_instances)] {
        Footprint::await_only(&lab.cloud_map, cluster, Format::Instances).await?;
        controller.kill();
        controller.respawn()?;
    }
    change("both have a mirror").await?;

    // Cluster a is killed again when two of its instances have gone, and the others have not.
    let halfway = Fault::new(Effect::ServerError).operation("DeregisterInstance");
    let halfway = lab
        .cloud_map
        .inject(halfway.caller("a").service("web.shop").after(2));
    within(LONGEST_SWITCH, "the instances to be removed", async || {
        ensure!(lab.cloud_map.fault_hits(halfway) > 0, "they have not been");
        Ok(())
    })
    .await?;
    to_packed.kill();
    lab.cloud_map.clear_fault(halfway);
    to_packed.respawn()?;
    change("the instances are half removed").await?;

    Footprint::await_only(&lab.cloud_map, "a", Format::Packed).await?;
    Footprint::await_only(&lab.cloud_map, "b", Format::Instances).await?;
    change("both have switched").await?;
    for service in &changing {
        service.await_in(all).await?;
    }
    for service in &steady {
        service.await_condition("Ready=True/Exported", &[]).await?;
    }
    sentry.finish().await
}

#[tokio::test]
async fn turning_the_feed_off_and_on_again_survives_a_kill_and_loses_no_endpoint_and_no_ip()
-> Result<()> {
    const POLLING: &str = "cloudmap_mcs_polling";
    let lab = shop(3).await?;
    let (a, b, all) = (lab.a(), lab.b(), lab.clusters());
    let launch = |cluster, format| {
        lab.controller(cluster)
            .flag("--poll-interval=1s")
            .format(format)
    };
    let without_feed = |cluster| launch(cluster, Format::Instances).flag("--change-feed=off");
    // Cluster b has no mirror yet, which it needs before its pages can go.
    let mut switching = [
        launch(a, Format::Instances).start().await?,
        launch(b, Format::Packed).start().await?,
    ];
    let reader = launch(lab.c(), Format::Instances).start().await?;
    await_beacons(&lab, 3).await?;

    let steady = [
        Exported::new(a, "shop/of-a", 2).await?,
        Exported::new(b, "shop/of-b", 2).await?,
    ];
    let mut changing = [
        Exported::new(a, "shop/changes-in-a", 2).await?,
        Exported::new(b, "shop/changes-in-b", 2).await?,
    ];
    for service in steady.iter().chain(&changing) {
        service.await_in(all).await?;
    }
    Footprint::await_only(&lab.cloud_map, "b", Format::Packed).await?;
    let mut sentries = vec![Sentry::keeping(all, &steady).await?];
    for service in &changing {
        sentries.push(Sentry::keeping_addresses(all, &service.key, &service.endpoints[1..]).await?);
    }
    let mut change = async || {
        let changes = changing.iter_mut().map(|service| service.change(all));
        try_join_all(changes).await
    };

    for (cluster, controller) in [a, b].into_iter().zip(&mut switching) {
        replace(controller, without_feed(cluster)).await?;
    }
    // Its last beacon has been read, and its pages are still there.
    reader
        .await_metric(POLLING, &[("reason", "peer_without_pages")], |on| on == 1.0)
        .await?;
    for controller in &switching {
        controller.kill();
        controller.respawn()?;
    }
    change().await?;
    for cluster in ["a", "b"] {
        Footprint::await_no_pages(&lab.cloud_map, cluster).await?;
    }
    await_beacons(&lab, 1).await?;
    eventually("the services of their pages to go", async || {
        let names = service_names(&lab);
        ensure!(
            names.iter().filter(|name| *name == "_pages").count() == 1,
            "{names:?}"
        );
        Ok(())
    })
    .await?;
    reader
        .await_metric(POLLING, &[("reason", "peer_without_beacon")], |on| {
            on == 1.0
        })
        .await?;
    assert_eq!(
        reader
            .metrics()
            .await?
            .get("cloudmap_mcs_peer_stale", &[])
            .unwrap_or(0.0),
        0.0
    );
    change().await?;

    for (cluster, controller) in [a, b].into_iter().zip(&mut switching) {
        replace(controller, launch(cluster, Format::Instances)).await?;
    }
    change().await?;
    for controller in switching.iter().chain([&reader]) {
        controller
            .await_metric(POLLING, &[], |reasons| reasons == 0.0)
            .await?;
    }
    change().await?;
    for service in &steady {
        service.await_condition("Ready=True/Exported", &[]).await?;
    }
    try_join_all(sentries.into_iter().map(Sentry::finish))
        .await
        .map(drop)
}
