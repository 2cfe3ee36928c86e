//! SIGKILL at the worst moments.

use anyhow::{Result, ensure};
use cloudmap_sim::{Effect, Fault};
use mcs_lab::{ApiProxy, Kind, Lab, Requests, eventually};
use tokio::time::Instant;

use crate::support::{
    Exported, FEED_NAMESPACE, Sentry, await_converged, await_converged_within, await_strike,
    seconds,
};

const WEB: &str = "shop/web";

#[tokio::test]
async fn an_exporter_killed_after_any_cloud_map_write_is_mended_by_the_next_start() -> Result<()> {
    mcs_lab::only_in_instances!("it counts the writes to a namespace");
    let lab = Lab::start(2).await?;
    let controllers = lab.start_controllers().await?;
    let mut web = Exported::create(&lab, lab.a(), WEB, 3).await?;
    await_converged(&lab, [&web]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&web.steady()]).await?;
    // Keeps the controller waiting for the answer to a write that has had its effect.
    let trap = |operation: &str, namespace: &str| {
        let fault = Fault::new(Effect::DelayResponse(seconds(60))).operation(operation);
        lab.cloud_map.inject(fault.caller("a").namespace(namespace))
    };
    let kill_at = async |fault| {
        await_strike(&lab, fault).await?;
        controllers[0].kill();
        lab.cloud_map.clear_fault(fault);
        anyhow::Ok(())
    };

    let mut fault = trap("CreateHttpNamespace", "bank");
    let mut bank = Exported::create(&lab, lab.a(), "bank/web", 3).await?;
    for next in ["CreateService", "RegisterInstance"] {
        kill_at(fault).await?;
        fault = trap(next, "bank");
        controllers[0].respawn()?;
    }
    kill_at(fault).await?;
    bank.roll().await?;
    controllers[0].restart().await?;
    await_converged(&lab, [&web, &bank]).await?;

    for (operation, namespace) in [
        ("RegisterInstance", "shop"),
        ("DeregisterInstance", "shop"),
        ("RegisterInstance", FEED_NAMESPACE),
    ] {
        let fault = trap(operation, namespace);
        web.roll().await?;
        kill_at(fault).await?;
        web.roll().await?;
        controllers[0].restart().await?;
    }
    await_converged(&lab, [&web, &bank]).await?;

    let fault = trap("DeregisterInstance", "bank");
    lab.a().unexport(&bank.key).await?;
    kill_at(fault).await?;
    controllers[0].restart().await?;
    await_converged(&lab, [&web]).await?;
    lab.a().await_no_export(&bank.key).await?;
    sentry.finish().await
}

#[tokio::test]
async fn an_importer_killed_before_any_kubernetes_write_is_mended_by_the_next_start() -> Result<()>
{
    let lab = Lab::start(2).await?;
    let proxy = ApiProxy::start(lab.b()).await?;
    let _exporter = lab.controller(lab.a()).start().await?;
    let importer = lab.controller(lab.b()).user(proxy.user()).start().await?;
    let mut exports = vec![Exported::create(&lab, lab.a(), WEB, 2).await?];
    await_converged(&lab, &exports).await?;
    let sentry = Sentry::keeping(lab.clusters(), &exports).await?;

    // A write of each kind is the first that a new import does not get.
    for (namespace, resource, part) in [
        ("one", "services", ""),
        ("two", "endpointslices", ""),
        ("three", "serviceimports", "/status"),
    ] {
        let writes = Requests::writes()
            .of(resource)
            .in_namespace(namespace)
            .containing(part);
        proxy.delay(writes.clone(), seconds(60));
        let mut export = Exported::create(&lab, lab.a(), &format!("{namespace}/web"), 2).await?;
        eventually(&format!("a write of {resource}"), async || {
            ensure!(!proxy.seen(writes.clone()).is_empty(), "none has come");
            Ok(())
        })
        .await?;
        importer.kill();
        proxy.heal();
        export.roll().await?;
        exports.push(export);
        importer.restart().await?;
    }

    await_converged(&lab, &exports).await?;
    for export in &exports {
        let derived = lab.b().derived_service(&export.key).await?;
        lab.b()
            .await_import_where(&export.key, |import| {
                import["spec"]["ips"] == derived["spec"]["clusterIPs"]
                    && import["status"]["clusters"][0]["cluster"] == "a"
            })
            .await?;
    }
    sentry.finish().await
}

#[tokio::test]
async fn exports_force_deleted_meanwhile_are_withdrawn_even_with_their_namespace() -> Result<()> {
    let lab = Lab::start(2).await?;
    let controllers = lab.start_controllers().await?;
    let web = Exported::create(&lab, lab.a(), WEB, 2).await?;
    let cart = Exported::create(&lab, lab.a(), "shop/cart", 2).await?;
    let bank = Exported::create(&lab, lab.a(), "bank/web", 2).await?;
    let vault_a = Exported::create(&lab, lab.a(), "bank/vault", 2).await?;
    let vault_b = Exported::create(&lab, lab.b(), "bank/vault", 2).await?;
    await_converged(&lab, [&web, &cart, &bank, &vault_a, &vault_b]).await?;
    let sentry = Sentry::keeping(&lab.clusters()[1..], [&web, &vault_b]).await?;
    // The next leader then announces nothing, so only a search finds what is left.
    controllers[0].restart().await?;
    controllers[0].await_synced().await?;

    controllers[0].kill();
    for (namespace, name) in [("shop", "cart"), ("bank", "web"), ("bank", "vault")] {
        lab.a().force_delete(Kind::EXPORT, namespace, name).await?;
    }
    lab.a().delete_namespace("bank").await?;
    let start = Instant::now();
    controllers[0].respawn()?;
    lab.await_instances(&cart.key, 0).await?;
    lab.await_instances(&bank.key, 0).await?;
    lab.await_instances(&vault_a.key, 2).await?;
    lab.b().await_none_ready(&cart.key).await?;
    lab.b().await_none_ready(&bank.key).await?;
    lab.b()
        .await_ready(&vault_b.key, &vault_b.endpoints)
        .await?;
    ensure!(start.elapsed() <= seconds(60), "{:?}", start.elapsed());

    lab.create_namespace("bank").await?;
    await_converged_within(seconds(60), &lab, [&web, &vault_b]).await?;
    lab.await_no_import(&cart.key).await?;
    lab.await_no_import(&bank.key).await?;
    sentry.finish().await
}
