//! Cloud Map at its worst: every harsher reading at once, in real time.

use anyhow::{Result, ensure};
use cloudmap_sim::{Config, Profile, Rate};
use mcs_lab::{ClusterSpec, Lab, within};

use crate::support::{Exported, Sentry, await_converged_within, registered, seconds};

#[tokio::test]
async fn it_converges_and_drops_nothing_with_every_harsher_reading_on() -> Result<()> {
    // Any operation may take two minutes here, and several follow one another.
    let patience = seconds(600);
    let mut harsh = Config::profile(Profile::Harsh);
    // Without its burst, 4 writes a second bind even a clusterset this small.
    for operation in ["RegisterInstance", "DeregisterInstance"] {
        harsh.rates.set(operation, Rate::new(4.0, 2.0));
    }
    let lab = Lab::start_with(&vec![ClusterSpec::default(); 2], harsh).await?;
    let mut web_a = Exported::create(&lab, lab.a(), "shop/web", 4).await?;
    let mut web_b = Exported::create(&lab, lab.b(), "shop/web", 2).await?;
    let cart = Exported::create(&lab, lab.a(), "shop/cart", 2).await?;
    let steady = Sentry::keeping(lab.clusters(), &[web_a.steady(), web_b.steady()]).await?;
    let controllers = lab.start_controllers().await?;
    await_converged_within(patience, &lab, [&web_a, &web_b, &cart]).await?;

    web_a.roll().await?;
    web_b.grow(2).await?;
    lab.a().unexport(&cart.key).await?;
    let rolled = Sentry::keeping(lab.clusters(), [&web_a, &web_b]).await?;
    within(patience, "b to register an endpoint", async || {
        let held = registered(&lab).remove("shop/web").unwrap_or_default();
        ensure!(held.contains(&web_b.endpoints[2].address), "it has not");
        Ok(())
    })
    .await?;
    // The next start reads a past in which that write has not happened.
    controllers[1].kill();
    controllers[1].restart().await?;
    await_converged_within(patience, &lab, [&web_a, &web_b]).await?;
    within(patience, "the export and its imports to go", async || {
        lab.a().await_no_export(&cart.key).await?;
        lab.await_no_import(&cart.key).await
    })
    .await?;

    assert!(!lab.cloud_map.calls().throttled().is_empty());
    steady.finish().await?;
    rolled.finish().await
}
