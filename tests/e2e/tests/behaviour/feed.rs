//! The change feed, and polling where it cannot serve.

use anyhow::{Result, ensure};
use cloudmap_sim::{Effect, Fault};
use mcs_lab::{CLUSTERSET, Controller, Lab, eventually};

use crate::support::*;

const POLLING: &str = "cloudmap_mcs_polling";
const QUICK_POLLS: &str = "--poll-interval=1s";

/// Waits until the metric and the log both give this reason for polling.
async fn await_polling(controller: &Controller, reason: &str) -> Result<()> {
    controller
        .await_metric(POLLING, &[("reason", reason)], |on| on == 1.0)
        .await?;
    controller.await_log(reason).await.map(drop)
}

async fn await_feed_in_use(controller: &Controller) -> Result<()> {
    controller
        .await_metric(POLLING, &[], |reasons| reasons == 0.0)
        .await
        .map(drop)
}

/// A new service of cluster `a`, and then a change to it, reach every cluster.
async fn check_changes_arrive(lab: &Lab, key: &str) -> Result<()> {
    let pods = lab.a().export_service(key, 2).await?;
    lab.await_ready(key, &pods).await?;
    pods[0].set_ready(false).await?;
    lab.await_ready(key, &pods[1..]).await
}

#[tokio::test]
async fn without_permission_for_the_feed_it_polls_says_why_and_returns_to_the_feed_by_itself()
-> Result<()> {
    only_in_instances!("without the feed's namespace there are no pages");
    let lab = Lab::start(2).await?;
    lab.create_namespace(NAMESPACE).await?;
    let denial = lab
        .cloud_map
        .inject(Fault::new(Effect::AccessDenied).namespace(FEED_NAMESPACE));
    let controllers = lab.start_controllers_with(&[QUICK_POLLS]).await?;
    for controller in &controllers {
        await_polling(controller, "feed_unavailable").await?;
        controller.await_log("AccessDenied").await?;
    }
    check_changes_arrive(&lab, WEB).await?;
    lab.a().await_condition(WEB, "Ready=True").await?;

    lab.cloud_map.clear_fault(denial);
    await_beacons(&lab, &["a", "b"]).await?;
    for controller in &controllers {
        await_feed_in_use(controller).await?;
    }
    check_changes_arrive(&lab, "shop/later").await
}

#[tokio::test]
async fn with_no_namespace_to_spare_for_the_feed_it_polls_and_says_why() -> Result<()> {
    only_in_instances!("without the feed's namespace there are no pages");
    let lab = Lab::start(2).await?;
    lab.create_namespace(NAMESPACE).await?;
    lab.cloud_map.admin().create_namespace(NAMESPACE);
    lab.cloud_map
        .configure(|config| config.quotas.namespaces = 1);
    let controllers = lab.start_controllers_with(&[QUICK_POLLS]).await?;
    for controller in &controllers {
        await_polling(controller, "feed_unavailable").await?;
        controller.await_log("quota").await?;
    }
    check_changes_arrive(&lab, WEB).await
}

#[tokio::test]
async fn change_feed_off_takes_the_beacon_away_and_both_sides_poll() -> Result<()> {
    only_in_instances!("it exports without the feed");
    let lab = Lab::start(2).await?;
    lab.create_namespace(NAMESPACE).await?;
    let controllers = lab.start_controllers_with(&[QUICK_POLLS]).await?;
    let pods = lab.a().export_service(WEB, 2).await?;
    lab.await_ready(WEB, &pods).await?;
    await_beacons(&lab, &["a", "b"]).await?;
    await_feed_in_use(&controllers[1]).await?;

    controllers[0].terminate().await?;
    let polling = lab
        .controller(lab.a())
        .flags([QUICK_POLLS, "--change-feed=off"])
        .start()
        .await?;
    await_beacons(&lab, &["b"]).await?;
    await_polling(&polling, "feed_off").await?;
    await_polling(&controllers[1], "peer_without_beacon").await?;

    let mark = lab.cloud_map.mark();
    pods[0].set_ready(false).await?;
    lab.await_ready(WEB, &pods[1..]).await?;
    check_changes_arrive(&lab, "shop/later").await?;
    let theirs = lab.b().export_service("shop/theirs", 1).await?;
    lab.await_ready("shop/theirs", &theirs).await?;
    let feed_writes = lab
        .cloud_map
        .calls_since(mark)
        .by("a")
        .namespace(FEED_NAMESPACE)
        .writes();
    assert!(feed_writes.is_empty(), "{feed_writes}");
    Ok(())
}

#[tokio::test]
async fn a_cluster_whose_beacon_is_garbage_is_polled() -> Result<()> {
    only_in_instances!("it blocks every write to the feed's namespace");
    let lab = Lab::start(2).await?;
    lab.create_namespace(NAMESPACE).await?;
    let controllers = lab.start_controllers_with(&[QUICK_POLLS]).await?;
    let pods = lab.a().export_service(WEB, 2).await?;
    lab.await_ready(WEB, &pods).await?;
    lab.a().await_registered(WEB).await?;

    let mute = lab.cloud_map.inject(
        Fault::new(Effect::ServerError)
            .writes()
            .namespace(FEED_NAMESPACE)
            .caller("a"),
    );
    let admin = lab.cloud_map.admin();
    eventually("the last beacon to land", async || {
        ensure!(lab.cloud_map.operations_in_flight() == 0, "it has not");
        Ok(())
    })
    .await?;
    for (id, mut beacon) in admin.instances(FEED_NAMESPACE, CLUSTERSET) {
        if beacon["CLUSTER_ID"] == "a" {
            beacon.insert("MCS_HEARTBEAT".to_owned(), "garbage".to_owned());
            admin.put_instance(FEED_NAMESPACE, CLUSTERSET, &id, beacon);
        }
    }
    await_polling(&controllers[1], "peer_without_beacon").await?;
    pods[0].set_ready(false).await?;
    lab.await_ready(WEB, &pods[1..]).await?;

    lab.cloud_map.clear_fault(mute);
    await_feed_in_use(&controllers[1]).await
}

#[tokio::test]
async fn an_instance_and_a_page_that_were_removed_behind_our_back_are_mended() -> Result<()> {
    let (lab, controllers) = clusterset(2).await?;
    let pods = lab.a().export_service(WEB, 2).await?;
    lab.await_ready(WEB, &pods).await?;
    lab.a().await_registered(WEB).await?;
    await_rest(&lab, &controllers).await?;

    let (mark, admin) = (lab.b().audit_mark()?, lab.cloud_map.admin());
    if Format::under_test() == Format::Instances {
        assert!(admin.remove_instance(NAMESPACE, "web", &lab.instances(WEB)?[0].id));
        lab.await_instances(WEB, 2).await?;
    }
    let page = await_page(&lab, "a").await?;
    assert!(admin.remove_instance(&page.namespace, &page.service, &page.id));
    await_page(&lab, "a").await?;
    lab.b().ensure_ready(WEB, &pods, A_WHILE).await?;
    let writes = lab.b().writes_since(mark)?;
    assert!(
        writes.is_empty(),
        "the importer acted on a loss that the exporter did not make: {writes:#?}"
    );
    Ok(())
}
