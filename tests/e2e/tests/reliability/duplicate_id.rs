//! Two clusters with one id.

use anyhow::{Result, ensure};
use cloudmap_sim::Call;
use mcs_e2e::rest::{mirror_writes, page_writes};
use mcs_lab::{CLUSTERSET, Condition, Format, Lab, eventually};

use crate::support::{Exported, Sentry, ensure_mentions, ensure_no_calls, registered, seconds};

const WEB: &str = "shop/web";
const NEVER_REPLACE: &str = "--replace-silent-cluster=false";

#[tokio::test]
async fn a_twin_that_may_not_replace_harms_nobody_whether_the_original_is_live_silent_or_back()
-> Result<()> {
    let lab = Lab::start(3).await?;
    let launch = |cluster| lab.controller(cluster).flag("--cluster-ttl=8s");
    let (original, importer) = tokio::try_join!(launch(lab.a()).start(), launch(lab.b()).start())?;
    let mut web = Exported::create(&lab, lab.a(), WEB, 2).await?;
    let cart = Exported::create(&lab, lab.a(), "shop/cart", 2).await?;
    // Gives `b` a beacon, by which it can tell that the feed works.
    Exported::create(&lab, lab.b(), "shop/mail", 1).await?;
    for export in [&web, &cart] {
        lab.b().await_ready(&export.key, &export.endpoints).await?;
    }
    let others = &lab.clusters()[..2];
    let sentry = Sentry::keeping(others, [&web.steady(), &cart]).await?;
    let twin_web = Exported::create(&lab, lab.c(), WEB, 2).await?;
    Exported::create(&lab, lab.c(), &cart.key, 2).await?;
    let barred = Sentry::barring(others, WEB, &twin_web.endpoints).await?;

    let twin = launch(lab.c())
        .flags(["--cluster-id=a", NEVER_REPLACE])
        .start()
        .await?;
    let refused = lab.c().await_condition(WEB, "Ready=False/Failed").await?;
    ensure_mentions(&refused.message, &[&lab.a().uid().await?, "prune"])?;
    twin.await_metric("cloudmap_mcs_duplicate_cluster_id", &[], |on| on == 1.0)
        .await?;
    lab.c().unexport(&cart.key).await?;
    lab.c().await_no_export(&cart.key).await?;

    original.kill();
    importer
        .await_metric("cloudmap_mcs_peer_stale", &[("peer", "a")], |on| on == 1.0)
        .await?;
    twin.restart().await?;
    lab.c()
        .ensure_condition(WEB, "Ready=False/Failed", seconds(12))
        .await?;

    web.roll().await?;
    original.restart().await?;
    lab.b().await_ready(WEB, &web.endpoints).await?;
    lab.a().await_registered(WEB).await?;
    lab.c().await_condition(WEB, "Ready=False/Failed").await?;
    eventually("only the original's instances", async || {
        let held = registered(&lab).remove(WEB).unwrap_or_default();
        ensure!(held == Vec::from_iter(web.addresses()), "{held:?}");
        Ok(())
    })
    .await?;
    ensure_no_calls(&lab.cloud_map.calls().by("c").writes())?;
    barred.finish().await?;
    sentry.finish().await
}

#[tokio::test]
async fn of_twins_that_start_together_one_gives_way_and_leaves_no_instance() -> Result<()> {
    let lab = Lab::start(2).await?;
    // Each writes its claim before it can read the other's.
    lab.cloud_map
        .configure(|config| config.latency.discovery_lag = seconds(3));
    let exports = [
        Exported::create(&lab, lab.a(), WEB, 2).await?,
        Exported::create(&lab, lab.b(), WEB, 2).await?,
    ];
    let controllers = lab.start_controllers_with(&["--cluster-id=twin"]).await?;

    eventually("one twin to give way", async || {
        let mut states = Vec::new();
        for (export, controller) in exports.iter().zip(&controllers) {
            let duplicate = controller
                .metric("cloudmap_mcs_duplicate_cluster_id", &[])
                .await?;
            let object = export.cluster.service_export(WEB).await?;
            if duplicate == 1.0 {
                Condition::expect(&object, "Ready=False/Failed")?;
            } else {
                Condition::expect(&object, "Ready=True")?;
                states.push(Vec::from_iter(export.addresses()));
            }
        }
        let held = Vec::from_iter(registered(&lab).into_values());
        ensure!(
            states.len() == 1 && held == states,
            "{states:?} claim the id, and Cloud Map has {held:?}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_rebuilt_cluster_serves_itself_replaces_the_silent_one_unless_told_not_to_and_steps_back()
-> Result<()> {
    let lab = Lab::start(2).await?;
    let launch = |cluster| {
        lab.controller(cluster)
            .flags(["--cluster-ttl=8s", "--cluster-id=a"])
    };
    let (old, new) = (lab.a(), lab.b());
    let original = launch(old).start().await?;
    let old_web = Exported::create(&lab, old, WEB, 2).await?;
    old.await_registered(WEB).await?;
    let feed = || {
        lab.cloud_map
            .admin()
            .instances("cloudmap-mcs.internal", CLUSTERSET)
    };
    eventually("a beacon", async || {
        ensure!(!feed().is_empty());
        Ok(())
    })
    .await?;
    original.kill();
    let mark = lab.cloud_map.mark();

    let new_web = Exported::create(&lab, new, WEB, 1).await?;
    let waiting = launch(new).flag(NEVER_REPLACE).start().await?;
    new.await_condition(WEB, "Ready=False/Failed").await?;
    new.await_ready(WEB, &new_web.endpoints).await?;
    waiting.kill();

    // No other beacon moves, so it must find the old one stale by its own.
    let rebuilt = launch(new).start().await?;
    new.await_registered(WEB).await?;
    assert_eq!(registered(&lab)[WEB].len(), 3);
    eventually("the beacon to record it", async || {
        ensure!(
            feed()
                .values()
                .any(|beacon| beacon.contains_key("MCS_REPLACES"))
        );
        Ok(())
    })
    .await?;
    rebuilt.restart().await?;
    new.ensure_condition(WEB, "Ready=True", seconds(4)).await?;

    original.restart().await?;
    new.await_condition(WEB, "Ready=False/Failed").await?;
    eventually("the new cluster's instances to go", async || {
        ensure!(registered(&lab)[WEB] == Vec::from_iter(old_web.addresses()));
        Ok(())
    })
    .await?;
    new.await_ready(WEB, old_web.endpoints.iter().chain(&new_web.endpoints))
        .await?;
    let calls = lab.cloud_map.calls_since(mark);
    if Format::under_test() == Format::Instances {
        // One registration and one deregistration: its own.
        assert_eq!(mirror_writes(&calls).service("web").count(), 2, "{calls}");
    }
    let earlier = lab.cloud_map.calls().by("a").operation("RegisterInstance");
    let of_old = |call: &Call| earlier.iter().any(|old| old.service == call.service);
    ensure_no_calls(&page_writes(&calls).by("b").matching(of_old))?;
    Ok(())
}
