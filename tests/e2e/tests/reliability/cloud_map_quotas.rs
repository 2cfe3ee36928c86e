//! Cloud Map's quotas: of namespaces, of instances in one, and of instances in a service.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use mcs_lab::{Lab, POLLED_REMOVAL, eventually, throughout, within};

use crate::support::{
    Exported, FEED_NAMESPACE, POLLED, Sentry, await_converged, await_converged_within, complaints,
    ensure_mentions, registered, seconds, service_writes,
};

const WEB: &str = "shop/web";
const RECOVERY: Duration = seconds(90);

/// What the clusters read of each other.
#[derive(Clone, Copy, PartialEq)]
enum Readers {
    OfPages,
    OfInstances,
}

#[tokio::test]
async fn at_the_instance_quota_ready_endpoints_go_first_and_rollouts_go_on() -> Result<()> {
    mcs_lab::only_in_instances!("it fills a quota");
    fill_a_namespace(Readers::OfPages).await
}

#[tokio::test]
async fn a_peer_that_polls_imports_the_ready_endpoints_that_fit() -> Result<()> {
    mcs_lab::only_in_instances!("it fills a quota");
    fill_a_namespace(Readers::OfInstances).await
}

async fn fill_a_namespace(readers: Readers) -> Result<()> {
    const QUOTA: usize = 5;
    let lab = Lab::start(2).await?;
    lab.cloud_map
        .configure(|config| config.quotas.instances_per_namespace = QUOTA);
    let (flags, ready) = match readers {
        Readers::OfPages => (&[][..], "Ready=True"),
        Readers::OfInstances => (POLLED, "Ready=False/Failed"),
    };
    let _controllers = lab.start_controllers_with(flags).await?;
    let mut web = Exported::create(&lab, lab.a(), WEB, QUOTA).await?;
    await_converged(&lab, [&web]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&web.steady()]).await?;

    // No successor has room until its predecessor has gone.
    web.roll().await?;
    await_converged_within(POLLED_REMOVAL, &lab, [&web]).await?;

    web.grow(3).await?;
    let failed = lab
        .a()
        .await_condition(WEB, "Registered=False/Failed")
        .await?;
    lab.a().await_condition(WEB, ready).await?;
    ensure_mentions(&failed.message, &["instances per namespace", "quota"])?;
    ensure_mentions(
        &failed.message,
        &["Service Quotas", "--cloud-map-format=packed"],
    )?;
    await_exported_part(&lab, &web, QUOTA, readers).await?;

    for endpoint in &mut web.endpoints[1..3] {
        endpoint.ready = false;
    }
    web.write().await?;
    await_exported_part(&lab, &web, QUOTA, readers).await?;

    web.roll().await?;
    await_exported_part(&lab, &web, QUOTA, readers).await?;
    ensure_gentle_retries(&lab).await?;

    lab.cloud_map
        .configure(|config| config.quotas.instances_per_namespace = 2000);
    await_converged_within(RECOVERY, &lab, [&web]).await?;
    sentry.finish().await
}

#[tokio::test]
async fn a_service_with_1000_instances_exports_what_fits() -> Result<()> {
    mcs_lab::only_in_instances!("it fills a quota");
    const ROOM: usize = 4;
    let lab = Lab::start(2).await?;
    let admin = lab.cloud_map.admin();
    let task = |number: usize| format!("task-{number}");
    for number in 0..1000 - ROOM {
        admin.put_instance("shop", "web", &task(number), [("ECS_CLUSTER_NAME", "old")]);
    }
    let _controllers = lab.start_controllers().await?;
    let mut web = Exported::create(&lab, lab.a(), WEB, 2).await?;
    web.join().await?;
    await_converged(&lab, [&web]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&web.steady()]).await?;

    web.grow(5).await?;
    let failed = lab.a().await_condition(WEB, "Ready=False/Failed").await?;
    ensure_mentions(&failed.message, &["instances per service", "split"])?;
    await_exported_part(&lab, &web, ROOM, Readers::OfPages).await?;
    web.roll().await?;
    await_exported_part(&lab, &web, ROOM, Readers::OfPages).await?;

    for number in 0..10 {
        assert!(admin.remove_instance("shop", "web", &task(number)));
    }
    await_converged_within(RECOVERY, &lab, [&web]).await?;
    sentry.finish().await
}

#[tokio::test]
async fn without_room_for_a_namespace_it_polls_says_so_and_recovers() -> Result<()> {
    mcs_lab::only_in_instances!("pages are in the feed's namespace");
    const POLLING: &str = "cloudmap_mcs_polling";
    let lab = Lab::start(2).await?;
    lab.cloud_map.admin().create_namespace("shop");
    lab.cloud_map
        .configure(|config| config.quotas.namespaces = 1);
    let controllers = lab.start_controllers_with(&["--poll-interval=2s"]).await?;
    let mut web = Exported::create(&lab, lab.a(), WEB, 2).await?;
    let homeless = Exported::create(&lab, lab.a(), "bank/web", 2).await?;
    await_converged(&lab, [&web]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&web.steady()]).await?;

    let failed = lab
        .a()
        .await_condition(&homeless.key, "Ready=False/Failed")
        .await?;
    ensure_mentions(
        &failed.message,
        &["namespaces", "quota", "--cloud-map-namespace"],
    )?;
    for controller in &controllers {
        controller
            .await_metric(POLLING, &[("reason", "feed_unavailable")], |on| on == 1.0)
            .await?;
    }
    eventually("the log to explain the polling", async || {
        ensure_mentions(&complaints(&controllers[0]).join("\n"), &["poll", "quota"])
    })
    .await?;
    web.roll().await?;
    await_converged_within(POLLED_REMOVAL, &lab, [&web]).await?;
    ensure_gentle_retries(&lab).await?;

    lab.cloud_map
        .configure(|config| config.quotas.namespaces = 50);
    await_converged_within(RECOVERY, &lab, [&web, &homeless]).await?;
    for controller in &controllers {
        controller
            .await_metric(POLLING, &[], |on| on == 0.0)
            .await?;
    }
    assert!(lab.cloud_map.admin().namespace(FEED_NAMESPACE).is_some());
    sentry.finish().await
}

/// Waits until `count` ready endpoints of the export, and nothing else, are instances. `b` has
/// those if it polls, and else all.
async fn await_exported_part(
    lab: &Lab,
    export: &Exported,
    count: usize,
    readers: Readers,
) -> Result<()> {
    let ready = export.endpoints.iter().filter(|endpoint| endpoint.ready);
    let ready: BTreeSet<&String> = ready.map(|endpoint| &endpoint.address).collect();
    within(
        POLLED_REMOVAL,
        &format!("{count} ready endpoints to fit"),
        async || {
            let held = registered(lab).remove(&export.key).unwrap_or_default();
            ensure!(
                held.len() == count && held.iter().all(|address| ready.contains(address)),
                "Cloud Map has {held:?}, and {ready:?} are ready"
            );
            let imported = ready
                .iter()
                .filter(|address| readers == Readers::OfPages || held.contains(address));
            lab.b()
                .ensure_ready(&export.key, imported, seconds(0))
                .await
        },
    )
    .await?;
    // The exporter's own clients lose nothing to the quota.
    lab.a().await_ready(&export.key, ready).await
}

async fn ensure_gentle_retries(lab: &Lab) -> Result<()> {
    let mark = lab.cloud_map.mark();
    throughout(seconds(12), "few retries", async || {
        let writes = service_writes(lab, mark);
        let refused = lab.cloud_map.calls_since(mark).failed().writes();
        ensure!(
            writes.count() <= 6 && refused.count() <= 12,
            "writes:\n{writes}refused:\n{refused}"
        );
        Ok(())
    })
    .await
}
