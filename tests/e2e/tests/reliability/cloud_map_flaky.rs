//! A Cloud Map that loses replies, fails what it accepted, shows the past, or is edited by others.

use std::time::Duration;

use anyhow::{Result, ensure};
use cloudmap_sim::{Effect, Fault, Switch};
use mcs_e2e::rest::{await_rest, page_writes};
use mcs_lab::{Lab, POLLED_REMOVAL, eventually, throughout};
use tokio::time::sleep;

use crate::support::{
    Exported, FEED_NAMESPACE, POLLED, Sentry, await_converged, await_converged_within,
    await_strike, ensure_no_calls, registered, seconds,
};

const WEB: &str = "shop/web";
/// The most that the controller expects a read to be behind.
const LONGEST_LAG: Duration = seconds(35);

#[tokio::test]
async fn lost_replies_and_failed_operations_leak_no_instance() -> Result<()> {
    mcs_lab::only_in_instances!("it aims faults at the exports' namespaces");
    let lab = Lab::start(2).await?;
    let once = |effect: &Effect, operation: &str, namespace: &str| {
        let fault = Fault::new(effect.clone()).operation(operation);
        lab.cloud_map.inject(fault.namespace(namespace).times(1))
    };
    let mut faults = Vec::new();
    let failure = Effect::FailOperation("INTERNAL_FAILURE".to_owned());
    for (effect, namespace) in [(&Effect::LoseResponse, "lost"), (&failure, "failed")] {
        for operation in [
            "CreateHttpNamespace",
            "RegisterInstance",
            "DeregisterInstance",
        ] {
            faults.push(once(effect, operation, namespace));
        }
        faults.push(once(effect, "RegisterInstance", FEED_NAMESPACE));
    }
    faults.push(once(&Effect::LoseResponse, "CreateService", "lost"));
    let _controllers = lab.start_controllers().await?;
    let mut exports = [
        Exported::create(&lab, lab.a(), "lost/web", 3).await?,
        Exported::create(&lab, lab.a(), "failed/web", 3).await?,
    ];
    let steady = exports.each_ref().map(Exported::steady);
    let sentry = Sentry::keeping(lab.clusters(), &steady).await?;
    await_converged_within(seconds(120), &lab, &exports).await?;

    // The endpoints move on before the controller can learn what became of its writes.
    for effect in [Effect::LoseResponse, failure] {
        let now_and_then = Fault::new(effect).writes().probability(0.3);
        faults.push(lab.cloud_map.inject(now_and_then));
    }
    for _ in 0..8 {
        for export in &mut exports {
            export.roll().await?;
        }
        sleep(seconds(1)).await;
    }
    for fault in faults {
        await_strike(&lab, fault).await?;
    }
    lab.cloud_map.clear_faults();
    await_converged_within(seconds(120), &lab, &exports).await?;
    sentry.finish().await
}

#[tokio::test]
async fn writes_that_meet_in_flight_or_land_late_leak_no_instance() -> Result<()> {
    mcs_lab::only_in_instances!("it aims faults at one service");
    let lab = Lab::start(2).await?;
    let _controllers = lab
        .start_controllers_with(&["--cloud-map-timeout=2s"])
        .await?;
    let mut web = Exported::create(&lab, lab.a(), WEB, 2).await?;
    await_converged(&lab, [&web]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&web.steady()]).await?;
    let strike = |effect: Effect, operation: &str| {
        let fault = Fault::new(effect).operation(operation).service("web");
        lab.cloud_map.inject(fault.times(1))
    };

    // An endpoint returns while its deregistration is still running.
    let stall = strike(Effect::StallOperation, "DeregisterInstance");
    let whole = web.clone();
    web.shrink().await?;
    await_strike(&lab, stall).await?;
    web = whole;
    web.write().await?;
    sleep(seconds(3)).await;
    lab.cloud_map.clear_fault(stall);
    await_converged(&lab, [&web]).await?;

    // An endpoint changes while its registration is still running.
    let stall = strike(Effect::StallOperation, "RegisterInstance");
    web.grow(1).await?;
    await_strike(&lab, stall).await?;
    web.endpoints[2].ready = false;
    web.write().await?;
    eventually("two writes to meet", async || {
        let calls = lab.cloud_map.calls().service("web");
        ensure!(!calls.result("DuplicateRequest").is_empty(), "none has");
        Ok(())
    })
    .await?;
    web.shrink().await?;
    lab.cloud_map.clear_fault(stall);
    await_converged(&lab, [&web]).await?;

    // A registration lands long after its sender gave up, and after the endpoint has gone.
    let late = strike(Effect::Delay(seconds(8)), "RegisterInstance");
    web.grow(1).await?;
    await_strike(&lab, late).await?;
    web.shrink().await?;
    sleep(seconds(9)).await;
    await_converged(&lab, [&web]).await?;
    sentry.finish().await
}

#[tokio::test]
async fn stale_reads_drop_no_endpoint_even_across_restarts() -> Result<()> {
    restart_among_stale_reads(&[]).await
}

#[tokio::test]
async fn stale_reads_of_polled_instances_drop_none_either() -> Result<()> {
    mcs_lab::only_in_instances!("it exports without the feed");
    restart_among_stale_reads(POLLED).await
}

async fn restart_among_stale_reads(flags: &[&str]) -> Result<()> {
    let lab = Lab::start(2).await?;
    let controllers = lab.start_controllers_with(flags).await?;
    let mut web_a = Exported::create(&lab, lab.a(), WEB, 2).await?;
    let mut web_b = Exported::create(&lab, lab.b(), WEB, 2).await?;
    await_converged(&lab, [&web_a, &web_b]).await?;
    lab.cloud_map.configure(|config| {
        config.latency.discovery_lag = seconds(8);
        config
            .turn_on(Switch::ReadsGoBackwards)
            .turn_on(Switch::RevisionAheadOfList);
    });

    let mut sentries = Vec::new();
    web_b.roll().await?;
    for controller in &controllers {
        web_a.grow(2).await?;
        web_b.grow(1).await?;
        sentries.push(Sentry::keeping(lab.clusters(), [&web_a, &web_b]).await?);
        // An import now holds what only the luckier reads show.
        let newest = &web_a.endpoints[web_a.endpoints.len() - 1].address;
        lab.b()
            .await_endpoints_where(WEB, |all| all.iter().any(|one| one.address == *newest))
            .await?;
        controller.kill();
        controller.restart().await?;
    }
    await_converged_within(seconds(120), &lab, [&web_a, &web_b]).await?;

    let settled = registered(&lab);
    throughout(seconds(9), "the same instances", async || {
        ensure!(registered(&lab) == settled, "{:?}", registered(&lab));
        Ok(())
    })
    .await?;
    for sentry in sentries {
        sentry.finish().await?;
    }
    Ok(())
}

#[tokio::test]
async fn what_is_deleted_behind_our_back_is_rebuilt_and_never_missed() -> Result<()> {
    mcs_lab::only_in_instances!("it deletes instances and their services");
    let lab = Lab::start(2).await?;
    lab.cloud_map.configure(|config| {
        config
            .turn_on(Switch::RecreatedServiceGetsNewId)
            .turn_on(Switch::RevisionRestarts);
    });
    let _controllers = lab.start_controllers().await?;
    let mut exports = Vec::new();
    for key in ["shop/web", "shop/cart", "shop/mail", "bank/web"] {
        exports.push(Exported::create(&lab, lab.a(), key, 2).await?);
    }
    exports.push(Exported::create(&lab, lab.b(), WEB, 2).await?);
    await_converged(&lab, &exports).await?;
    let sentry = Sentry::keeping(lab.clusters(), &exports).await?;

    let admin = lab.cloud_map.admin();
    assert!(admin.delete_service("shop", "web"));
    admin.create_service("shop", "web");
    assert!(admin.delete_service("shop", "cart"));
    assert!(admin.remove_instance("shop", "mail", &lab.instances("shop/mail")?[0].id));
    assert!(admin.delete_namespace("bank"));
    admin.create_namespace("bank");
    await_converged_within(seconds(120), &lab, &exports).await?;

    assert!(admin.delete_namespace(FEED_NAMESPACE));
    assert!(admin.delete_namespace("shop"));
    for export in &mut exports {
        export.grow(1).await?;
    }
    await_converged_within(seconds(120), &lab, &exports).await?;
    lab.await_instances(&format!("{FEED_NAMESPACE}/lab"), 2)
        .await?;
    sentry.finish().await
}

#[tokio::test]
async fn a_mirror_that_is_deleted_in_bulk_is_rebuilt_long_before_the_sweep_has_been_round()
-> Result<()> {
    mcs_lab::only_in_instances!("it deletes instances");
    // The sweep needs 200 s for these.
    const SERVICES: usize = 80;
    let lab = Lab::start(1).await?;
    let controllers = lab.start_controllers().await?;
    let exports = Exported::create_many(&lab, lab.a(), "shop/web", SERVICES).await?;
    await_converged_within(seconds(120), &lab, &exports).await?;
    await_rest(&lab, &controllers).await?;
    let sentry = Sentry::keeping(lab.clusters(), &exports).await?;

    let (mark, admin) = (lab.cloud_map.mark(), lab.cloud_map.admin());
    for instance in admin.all_instances() {
        if instance.namespace == "shop" {
            assert!(admin.remove_instance("shop", &instance.service, &instance.id));
        }
    }
    await_converged_within(seconds(100), &lab, &exports).await?;
    assert!(
        controllers[0]
            .metric("cloudmap_mcs_resyncs_total", &[])
            .await?
            > 0.0
    );
    ensure_no_calls(&page_writes(&lab.cloud_map.calls_since(mark)))?;
    sentry.finish().await
}

#[tokio::test]
async fn a_slow_rebuild_of_a_polled_service_drops_nothing_even_after_a_restart() -> Result<()> {
    mcs_lab::only_in_instances!("it deletes an export's service");
    let lab = Lab::start(2).await?;
    let controllers = lab
        .start_controllers_with(&[POLLED, &["--cloud-map-rate=RegisterInstance=2/1"]].concat())
        .await?;
    let mut web = Exported::create(&lab, lab.a(), WEB, 8).await?;
    await_converged_within(POLLED_REMOVAL, &lab, [&web]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&web]).await?;

    // Until then, an instance is kept for being new.
    sleep(LONGEST_LAG).await;
    delete_in_view_of_b(&lab).await?;
    web.grow(1).await?;
    await_converged_within(POLLED_REMOVAL, &lab, [&web]).await?;

    controllers[0].kill();
    delete_in_view_of_b(&lab).await?;
    web.grow(1).await?;
    controllers[0].restart().await?;
    await_converged_within(POLLED_REMOVAL, &lab, [&web]).await?;
    sentry.finish().await
}

/// Deletes `WEB`'s service, and keeps it deleted until `b` has read it. One that is back between two
/// polls, with a higher revision, looks the same as one whose instances were deregistered.
async fn delete_in_view_of_b(lab: &Lab) -> Result<()> {
    let refusal = Fault::new(Effect::ServerError).operation("CreateService");
    let refusal = lab.cloud_map.inject(refusal);
    assert!(lab.cloud_map.admin().delete_service("shop", "web"));
    let mark = lab.cloud_map.mark();
    eventually("b to read the deleted service", async || {
        let calls = lab.cloud_map.calls_since(mark).by("b").service("web");
        let reads = calls.operation("DiscoverInstances");
        ensure!(!reads.is_empty(), "it has not");
        Ok(())
    })
    .await?;
    lab.cloud_map.clear_fault(refusal);
    Ok(())
}
