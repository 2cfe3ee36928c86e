//! A cluster that falls silent, and what must not be mistaken for one.

use anyhow::{Context, Result, ensure};
use cloudmap_sim::{Effect, Fault, Plane};
use k8s_openapi::jiff::Timestamp;
use mcs_lab::{CLUSTERSET, Controller, Endpoint, Lab, throughout, within};
use tokio::time::sleep;

use crate::support::{
    Exported, FEED_NAMESPACE, Peer, Sentry, await_converged, ensure_no_calls, seconds,
    service_writes,
};

const WEB: &str = "shop/web";
const STALE: &str = "cloudmap_mcs_peer_stale";
const DAY_MILLIS: u64 = 86_400_000;

#[tokio::test]
async fn traffic_leaves_a_silent_cluster_only_where_a_live_one_can_serve() -> Result<()> {
    let lab = Lab::start(2).await?;
    let (a, b) = (lab.a(), lab.b());
    let controllers = lab.start_controllers_with(&["--cluster-ttl=20s"]).await?;
    let web_a = Exported::create(&lab, a, WEB, 2).await?;
    let mut web_b = Exported::create(&lab, b, WEB, 2).await?;
    let alone = Exported::create(&lab, a, "shop/alone", 2).await?;
    let large_a = Exported::create(&lab, a, "shop/large", 200).await?;
    let large_b = Exported::create(&lab, b, "shop/large", 2).await?;
    await_converged(&lab, [&web_a, &web_b, &alone, &large_a, &large_b]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&alone, &large_a, &large_b]).await?;

    let mark = lab.cloud_map.mark();
    controllers[0].pause()?;
    let both = web_a.endpoints.iter().chain(&web_b.endpoints);
    b.ensure_ready(WEB, both, seconds(10)).await?;
    within(seconds(35), "traffic to leave a", async || {
        b.ensure_ready(WEB, &web_b.endpoints, seconds(0)).await
    })
    .await?;
    assert_eq!(b.imported_endpoints(WEB).await?.len(), 4);
    // Gauges follow within a second.
    controllers[1]
        .await_metric(STALE, &[("peer", "a")], |stale| stale == 1.0)
        .await?;

    // A new leader does not give the silent cluster another TTL of traffic.
    let barred = Sentry::barring(&lab.clusters()[1..], WEB, &web_a.endpoints).await?;
    controllers[1].restart().await?;
    controllers[1].await_synced().await?;
    b.ensure_ready(WEB, &web_b.endpoints, seconds(3)).await?;
    barred.finish().await?;
    ensure_no_calls(&service_writes(&lab, mark))?;

    let healthy = web_b.clone();
    web_b.endpoints = web_b.addresses().iter().map(Endpoint::unready).collect();
    web_b.write().await?;
    b.await_ready(WEB, &web_a.endpoints).await?;
    healthy.write().await?;
    b.await_ready(WEB, &healthy.endpoints).await?;

    controllers[0].resume()?;
    await_converged(&lab, [&web_a, &healthy, &alone, &large_a, &large_b]).await?;
    within(seconds(5), "a to count as live", async || {
        ensure_nobody_is_stale(&controllers).await
    })
    .await?;
    sentry.finish().await
}

#[tokio::test]
async fn an_outage_of_either_plane_makes_nobody_stale() -> Result<()> {
    let lab = Lab::start(2).await?;
    let controllers = lab.start_controllers_with(&["--cluster-ttl=20s"]).await?;
    let web_a = Exported::create(&lab, lab.a(), WEB, 2).await?;
    let web_b = Exported::create(&lab, lab.b(), WEB, 2).await?;
    await_converged(&lab, [&web_a, &web_b]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&web_a, &web_b]).await?;
    let all_stay_live = async |period: u64| {
        throughout(seconds(period), "no stale cluster", async || {
            ensure_nobody_is_stale(&controllers).await
        })
        .await
    };

    // First no beacon can be read. Then all can be read, and none can be written.
    for plane in [Plane::Discovery, Plane::Control] {
        lab.cloud_map.clear_faults();
        lab.cloud_map
            .inject(Fault::new(Effect::Outage).plane(plane));
        all_stay_live(25).await?;
    }
    // Clusters do not come back at the same moment, and each backs off in its own way.
    lab.cloud_map.clear_faults();
    lab.cloud_map
        .inject(Fault::new(Effect::Outage).writes().caller("a"));
    all_stay_live(5).await?;
    lab.cloud_map.clear_faults();
    all_stay_live(25).await?;
    sentry.finish().await
}

#[tokio::test]
async fn only_a_still_beacon_makes_a_cluster_stale_whatever_its_clock_shows() -> Result<()> {
    let lab = Lab::start(1).await?;
    let admin = lab.cloud_map.admin();
    let now = u64::try_from(Timestamp::now().as_millisecond())?;
    let [behind, ahead, silent] = [
        ("behind", now - DAY_MILLIS),
        ("ahead", now + DAY_MILLIS),
        ("silent", now + DAY_MILLIS),
    ]
    .map(|(id, clock)| Peer { id, clock });
    let addresses = ["10.9.0.1", "10.9.0.2", "10.9.0.3"];
    for (peer, address) in [&behind, &ahead, &silent].into_iter().zip(addresses) {
        admin.put_instance("shop", "web", peer.id, peer.record(address));
        admin.put_instance(FEED_NAMESPACE, CLUSTERSET, peer.id, peer.beacon(0));
    }
    lab.create_namespace("shop").await?;
    let live = &addresses[..2];
    let sentry = Sentry::keeping_addresses(lab.clusters(), WEB, live).await?;
    let _controllers = lab.start_controllers_with(&["--cluster-ttl=8s"]).await?;

    let beat = async {
        for heartbeat in 1.. {
            for peer in [&behind, &ahead] {
                admin.put_instance(FEED_NAMESPACE, CLUSTERSET, peer.id, peer.beacon(heartbeat));
            }
            sleep(seconds(1)).await;
        }
    };
    let judge = async {
        // Slices appear one by one, so the first two alone would pass for the verdict.
        lab.a()
            .await_endpoints_where(WEB, |all| {
                all.len() == 3 && all.iter().filter(|endpoint| endpoint.ready).count() == 2
            })
            .await?;
        lab.a().ensure_ready(WEB, live, seconds(8)).await
    };
    tokio::select! {
        outcome = judge => outcome?,
        () = beat => unreachable!("the peers beat for ever"),
    }
    sentry.finish().await
}

#[tokio::test]
async fn a_leader_whose_clock_is_behind_the_last_ones_is_still_heard() -> Result<()> {
    let lab = Lab::start(2).await?;
    let controllers = lab.start_controllers_with(&["--cluster-ttl=12s"]).await?;
    let mut web_a = Exported::create(&lab, lab.a(), WEB, 3).await?;
    let web_b = Exported::create(&lab, lab.b(), WEB, 2).await?;
    await_converged(&lab, [&web_a, &web_b]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&web_a.steady(), &web_b]).await?;

    // Leaves Cloud Map as a leader would have whose clock was a day ahead.
    controllers[0].kill();
    sleep(seconds(1)).await;
    let admin = lab.cloud_map.admin();
    for mut instance in admin.all_instances() {
        if instance.written_by != "a" {
            continue;
        }
        let time = if instance.attributes.contains_key("MCS_BEACON") {
            "MCS_EPOCH"
        } else {
            "MCS_STAMP"
        };
        let value = instance.attributes.get_mut(time).context(time)?;
        *value = (value.parse::<u64>()? + DAY_MILLIS).to_string();
        let (namespace, service) = (&instance.namespace, &instance.service);
        admin.put_instance(namespace, service, &instance.id, instance.attributes);
    }
    sleep(seconds(2)).await;
    controllers[0].restart().await?;

    web_a.shrink().await?;
    web_a.roll().await?;
    let both: Vec<_> = web_a.endpoints.iter().chain(&web_b.endpoints).collect();
    lab.await_ready(WEB, &both).await?;
    lab.b().ensure_ready(WEB, &both, seconds(15)).await?;
    sentry.finish().await
}

async fn ensure_nobody_is_stale(controllers: &[Controller]) -> Result<()> {
    for controller in controllers {
        let stale = controller.metrics().await?.get(STALE, &[]);
        ensure!(stale.unwrap_or(0.0) == 0.0, "a peer counts as stale");
    }
    Ok(())
}
