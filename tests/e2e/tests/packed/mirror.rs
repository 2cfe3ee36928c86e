//! What `Ready`, `Registered` and the metrics say when the mirror lacks something.

use anyhow::Result;
use cloudmap_sim::{Effect, Fault};
use mcs_e2e::records::aws_controller_record;
use mcs_e2e::rest::{A_WHILE, FEED_NAMESPACE, await_rest};
use mcs_e2e::sentry::Sentry;
use mcs_lab::{Controller, Footprint, Lab};
use serde_json::Value;

use crate::support::*;

/// Has room for the feed's two beacons and two pages.
const INSTANCE_QUOTA: usize = 6;
const INSTANCES_FULL: &[&str] = &["Instances per namespace", "quota"];
const NAMESPACES_FULL: &[&str] = &["namespaces", "quota"];

async fn await_not_registered(controller: &Controller, count: f64) -> Result<()> {
    let labels = [("kind", "ServiceExport"), ("reason", "NotRegistered")];
    controller
        .await_metric("cloudmap_mcs_unhealthy_objects", &labels, |found| {
            found == count
        })
        .await
        .map(drop)
}

/// Exports more than the mirror has room for, with a quota whose message has `words`.
async fn check_a_full_quota(lab: &Lab, words: &[&str]) -> Result<()> {
    let (a, all) = (lab.a(), lab.clusters());
    let controllers = start_mirroring(lab).await?;
    let mut web = Exported::new(a, "shop/web", INSTANCE_QUOTA + 3).await?;
    web.await_in(all).await?;
    let sentry = Sentry::keeping_addresses(all, &web.key, &web.endpoints[1..]).await?;
    web.await_condition("Registered=False/Failed", words)
        .await?;
    web.await_condition("Ready=True/Exported", &[]).await?;
    await_not_registered(&controllers[0], 1.0).await?;
    web.change(all).await?;
    a.ensure_condition(&web.key, "Ready=True", A_WHILE).await?;

    // Each of these says that somebody reads the mirror.
    for (annotation, value) in [("format", "instances"), ("attributes", "stage=prod")] {
        web.annotate(annotation, value).await?;
        web.await_condition("Ready=False/Failed", words).await?;
        web.change(all).await?;
        web.annotate(annotation, Value::Null).await?;
        web.await_condition("Ready=True/Exported", &[]).await?;
    }

    lab.cloud_map
        .configure(|config| config.quotas = cloudmap_sim::Quotas::default());
    // A new leader does not wait out the pause before the next attempt.
    controllers[0].restart().await?;
    web.await_condition("Registered=True/Registered", &[])
        .await?;
    assert_eq!(
        Footprint::of(&lab.cloud_map, "a").records,
        web.endpoints.len()
    );
    await_not_registered(&controllers[0], 0.0).await?;
    sentry.finish().await
}

#[tokio::test]
async fn a_full_instance_quota_holds_up_no_import_and_is_named() -> Result<()> {
    let lab = shop(2).await?;
    lab.cloud_map
        .configure(|config| config.quotas.instances_per_namespace = INSTANCE_QUOTA);
    check_a_full_quota(&lab, INSTANCES_FULL).await
}

#[tokio::test]
async fn nor_does_a_full_namespace_quota() -> Result<()> {
    let lab = shop(2).await?;
    lab.cloud_map.admin().create_namespace(FEED_NAMESPACE);
    lab.cloud_map
        .configure(|config| config.quotas.namespaces = 1);
    check_a_full_quota(&lab, NAMESPACES_FULL).await
}

#[tokio::test]
async fn beside_a_peer_without_a_beacon_an_export_is_ready_only_with_its_mirror() -> Result<()> {
    let lab = shop(2).await?;
    let (a, all) = (lab.a(), lab.clusters());
    lab.cloud_map
        .configure(|config| config.quotas.instances_per_namespace = INSTANCE_QUOTA);
    let record = aws_controller_record("old", "10.9.0.1", 1_700_000_000_000);
    lab.cloud_map
        .admin()
        .put_instance("shop", "theirs", "10.9.0.1", record);
    let _controllers = start_mirroring(&lab).await?;
    lab.await_ready("shop/theirs", ["10.9.0.1"]).await?;

    let mut web = Exported::new(a, "shop/web", INSTANCE_QUOTA + 3).await?;
    web.await_in(all).await?;
    for condition in ["Registered=False/Failed", "Ready=False/Failed"] {
        web.await_condition(condition, INSTANCES_FULL).await?;
    }

    web.scale(2, all).await?;
    for condition in ["Registered=True/Registered", "Ready=True/Exported"] {
        web.await_condition(condition, &[]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_packed_export_is_healthy_without_a_mirror_and_registered_once_it_asks() -> Result<()> {
    let lab = shop(1).await?;
    let controller = packed(&lab, lab.a()).start().await?;
    let web = Exported::new(lab.a(), "shop/web", 2).await?;
    web.await_condition("Ready=True/Exported", &[]).await?;
    web.await_condition("Registered=False/NotMirrored", &[])
        .await?;
    controller.await_synced().await?;
    await_not_registered(&controller, 0.0).await?;
    assert_eq!(Footprint::of(&lab.cloud_map, "a").records, 0);

    web.annotate("format", "instances").await?;
    web.await_condition("Registered=True/Registered", &[])
        .await?;
    assert_eq!(Footprint::of(&lab.cloud_map, "a").records, 2);
    Ok(())
}

#[tokio::test]
async fn the_metrics_of_exports_count_the_mirror_only_while_another_cluster_reads_it() -> Result<()>
{
    const PENDING: &str = "cloudmap_mcs_pending_writes";
    const MIRROR_PENDING: &str = "cloudmap_mcs_mirror_pending_writes";
    const CONFIRMED: &str = "cloudmap_mcs_export_confirmation_seconds_count";
    let lab = shop(1).await?;
    let controllers = start_mirroring(&lab).await?;
    let controller = &controllers[0];
    let mut web = Exported::new(lab.a(), "shop/web", 1).await?;
    lab.a().await_registered(&web.key).await?;
    await_rest(&lab, &controllers).await?;
    let before = controller.metric(CONFIRMED, &[]).await?;
    let refusal = Fault::new(Effect::ServerError).writes().service("web");

    let fault = lab.cloud_map.inject(refusal.clone());
    web.scale(3, lab.clusters()).await?;
    controller
        .await_metric(CONFIRMED, &[], |count| count == before + 1.0)
        .await?;
    controller
        .await_metric(MIRROR_PENDING, &[], |count| count >= 3.0)
        .await?;
    controller
        .await_metric(PENDING, &[], |count| count == 0.0)
        .await?;
    lab.cloud_map.clear_fault(fault);
    await_rest(&lab, &controllers).await?;
    assert_eq!(controller.metric(CONFIRMED, &[]).await?, before + 1.0);

    let fault = lab.cloud_map.inject(refusal);
    let record = aws_controller_record("old", "10.9.0.1", 1_700_000_000_000);
    lab.cloud_map
        .admin()
        .put_instance("shop", "web", "10.9.0.1", record);
    web.scale(3, &[]).await?;
    controller
        .await_metric(PENDING, &[], |count| count >= 3.0)
        .await?;
    let of_pages = controller.metric(CONFIRMED, &[]).await?;
    lab.cloud_map.clear_fault(fault);
    controller
        .await_metric(CONFIRMED, &[], |count| count >= of_pages + 3.0)
        .await?;
    controller
        .await_metric(PENDING, &[], |count| count == 0.0)
        .await
        .map(drop)
}
