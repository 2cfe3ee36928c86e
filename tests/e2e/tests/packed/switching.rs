//! Changing a running cluster's format.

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
    // Without the feed a removal can take 35 s, so cluster c is awaited only at the end.
    let mut change = async |stage: &str| {
        println!("{:.0?}: {stage}", began.elapsed());
        let changes = changing.iter_mut().map(|service| service.change(&all[..2]));
        try_join_all(changes).await
    };
    replace(&mut to_packed, launch(a, Format::Packed)).await?;
    replace(&mut to_instances, launch(b, Format::Instances)).await?;
    for (cluster, controller) in [("a", &to_packed), ("b", &to_instances)] {
        Footprint::await_both(&lab.cloud_map, cluster).await?;
        controller.kill();
        controller.respawn()?;
    }
    change("both formats are stored").await?;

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
    eventually("b's service of pages to go", async || {
        let names = service_names(&lab);
        ensure!(
            names.iter().filter(|name| *name == "_pages").count() == 1,
            "{names:?}"
        );
        Ok(())
    })
    .await?;
    for service in &steady {
        let exporter = if service.endpoints[0].address.starts_with("10.1.") {
            a
        } else {
            b
        };
        exporter
            .await_condition(&service.key, "Ready=True/Exported")
            .await?;
    }
    sentry.finish().await
}
