//! Several replicas, of which one leads.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cloudmap_sim::Calls;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use mcs_lab::api::text;
use mcs_lab::{
    ApiProxy, AuditMark, CLUSTERSET, Controller, Kind, Lab, Launch, Requests, Signal, within,
};
use tokio::time::sleep;

use crate::support::{Exported, FEED_NAMESPACE, Sentry, await_converged, ensure_no_calls, seconds};

const WEB: &str = "shop/web";
const LEASE: &str = "aws-cloud-map-mcs-controller-for-k8s-lock";
const LEADER: &str = "cloudmap_mcs_leader";

#[tokio::test]
async fn a_warm_standby_takes_over_within_30_s_of_a_kill_and_5_s_of_sigterm() -> Result<()> {
    let lab = Lab::start(2).await?;
    let _b = lab.controller(lab.b()).start().await?;
    let first = replica(&lab, "first").start().await?;
    await_leading(&first, seconds(60)).await?;
    let start = lab.a().audit_mark()?;
    let second = replica(&lab, "second").start().await?;
    let mut web_a = Exported::create(&lab, lab.a(), WEB, 2).await?;
    let mut web_b = Exported::create(&lab, lab.b(), WEB, 2).await?;
    await_converged(&lab, [&web_a, &web_b]).await?;
    let sentry = Sentry::keeping(lab.clusters(), &[web_a.steady(), web_b.steady()]).await?;

    second.check_probes().await?;
    assert_eq!(second.metric(LEADER, &[]).await?, 0.0);
    ensure_no_calls(&lab.cloud_map.calls().by("second"))?;
    ensure_no_kubernetes_write(&lab, &second, start)?;

    let mark = lab.a().audit_mark()?;
    first.kill();
    web_a.roll().await?;
    web_b.roll().await?;
    await_leading(&second, seconds(30)).await?;
    await_converged(&lab, [&web_a, &web_b]).await?;
    let mut lists = lab.a().requests_since(mark)?;
    lists.retain(|request| request.user == second.user() && request.is_list());
    assert!(lists.is_empty(), "its caches were cold: {lists:#?}");

    first.restart().await?;
    assert_eq!(first.metric(LEADER, &[]).await?, 0.0);
    second.signal(Signal::Term)?;
    await_leading(&first, seconds(5)).await?;
    assert!(second.await_exit().await?.success());
    web_a.roll().await?;
    await_converged(&lab, [&web_a, &web_b]).await?;
    sentry.finish().await
}

#[tokio::test]
async fn a_leader_without_its_api_server_keeps_its_heartbeat_and_no_traffic_moves() -> Result<()> {
    const TTL: &str = "--cluster-ttl=20s";
    let lab = Lab::start(2).await?;
    let b = lab.controller(lab.b()).flag(TTL).start().await?;
    let first = replica(&lab, "first").flag(TTL).start().await?;
    let mut web_a = Exported::create(&lab, lab.a(), WEB, 18).await?;
    let web_b = Exported::create(&lab, lab.b(), WEB, 2).await?;
    await_converged(&lab, [&web_a, &web_b]).await?;
    let sentry = Sentry::keeping(&lab.clusters()[1..], [&web_a, &web_b]).await?;

    let mark = lab.cloud_map.mark();
    lab.a().stop_api_server()?;
    first.await_metric(LEADER, &[], |on| on == 0.0).await?;
    let both = web_a.endpoints.iter().chain(&web_b.endpoints);
    lab.b().ensure_ready(WEB, both, seconds(40)).await?;
    assert_eq!(
        b.metric("cloudmap_mcs_peer_blind", &[("peer", "a")])
            .await?,
        1.0
    );
    ensure_only_heartbeats(&lab.cloud_map.calls_since(mark).by("first").writes())?;
    let status = lab.controller(lab.b()).run(&["status"]).await?.stdout;
    assert!(status.contains("cannot see its API server"), "{status}");

    lab.a().start_api_server().await?;
    web_a.grow(1).await?;
    await_converged(&lab, [&web_a, &web_b]).await?;
    sentry.finish().await
}

#[tokio::test]
async fn a_leader_that_cannot_renew_stops_writing_before_its_lease_runs_out() -> Result<()> {
    let lab = Lab::start(2).await?;
    let proxy = ApiProxy::start(lab.a()).await?;
    let _b = lab.controller(lab.b()).start().await?;
    let first = replica(&lab, "first").user(proxy.user()).start().await?;
    let mut web = Exported::create(&lab, lab.a(), WEB, 2).await?;
    await_converged(&lab, [&web]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&web.steady()]).await?;

    // Only renewals hang, and there is always something to write.
    proxy.delay(Requests::all().of("leases"), seconds(600));
    let cut_off = lab.cloud_map.mark();
    let expiry = loop {
        web.roll().await?;
        sleep(Duration::from_millis(400)).await;
        let expiry = lease_expiry(&lab).await?;
        if Timestamp::now() + SignedDuration::from_millis(500) >= expiry {
            break expiry;
        }
    };
    let (expired, audit) = (lab.cloud_map.mark(), lab.a().audit_mark()?);
    assert!(!lab.cloud_map.calls_since(cut_off).by("first").is_empty());
    let second = replica(&lab, "second").start().await?;
    web.roll().await?;
    await_converged(&lab, [&web]).await?;
    ensure_only_heartbeats(&lab.cloud_map.calls_since(expired).by("first"))
        .with_context(|| format!("the lease ran out at {expiry}"))?;
    ensure_no_kubernetes_write(&lab, &first, audit)?;
    assert_eq!(first.metric(LEADER, &[]).await?, 0.0);
    // Those end too, now that another replica leads.
    within(seconds(30), "the heartbeats to end", async || {
        let mark = lab.cloud_map.mark();
        sleep(seconds(5)).await;
        ensure_no_calls(&lab.cloud_map.calls_since(mark).by("first"))
    })
    .await?;

    // A frozen leader does not see its lease run out, and wakes up with work to do.
    proxy.heal();
    second.pause()?;
    web.roll().await?;
    await_leading(&first, seconds(60)).await?;
    await_converged(&lab, [&web]).await?;
    let (thawed, audit) = (lab.cloud_map.mark(), lab.a().audit_mark()?);
    second.resume()?;
    second.await_metric(LEADER, &[], |on| on == 0.0).await?;
    web.roll().await?;
    await_converged(&lab, [&web]).await?;
    ensure_no_calls(&lab.cloud_map.calls_since(thawed).by("second").writes())?;
    ensure_no_kubernetes_write(&lab, &second, audit)?;
    sentry.finish().await
}

/// A replica in cluster `a`, under a name of its own in Cloud Map's call log.
fn replica(lab: &Lab, name: &str) -> Launch {
    lab.controller(lab.a())
        .leader_elect()
        .env("AWS_ACCESS_KEY_ID", name)
}

/// Allows finding and reading the feed, and writing a beacon.
fn ensure_only_heartbeats(calls: &Calls) -> Result<()> {
    ensure_no_calls(&calls.matching(|call| {
        let in_feed = call.namespace.as_deref() == Some(FEED_NAMESPACE);
        match call.is_write() {
            true => {
                call.service.as_deref() != Some(CLUSTERSET) || call.operation != "RegisterInstance"
            }
            false => !in_feed && call.service.is_some(),
        }
    }))
}

async fn await_leading(replica: &Controller, patience: Duration) -> Result<()> {
    within(patience, "the replica to lead", async || {
        ensure!(replica.metric(LEADER, &[]).await? == 1.0, "it stands by");
        Ok(())
    })
    .await
}

async fn lease_expiry(lab: &Lab) -> Result<Timestamp> {
    let lease = lab.a().get(Kind::LEASE, "default", LEASE).await?;
    let renewed: Timestamp = text(&lease["spec"]["renewTime"]).parse()?;
    let duration = lease["spec"]["leaseDurationSeconds"].as_i64();
    Ok(renewed + SignedDuration::from_secs(duration.context("the Lease has no duration")?))
}

fn ensure_no_kubernetes_write(lab: &Lab, replica: &Controller, mark: AuditMark) -> Result<()> {
    let mut writes = lab.a().writes_since(mark)?;
    writes.retain(|write| write.user == replica.user());
    ensure!(writes.is_empty(), "it wrote {writes:#?}");
    Ok(())
}
