//! Deleting the Cloud Map services that nobody needs any more.

use anyhow::{Result, ensure};
use cloudmap_sim::{Effect, Fault, Switch};
use mcs_lab::{Lab, eventually, within};

use crate::support::{
    Exported, Sentry, await_converged, await_converged_within, await_strike, ensure_no_calls,
    seconds,
};

const SHORT_TTL: &str = "--empty-service-ttl=3s";

#[tokio::test]
async fn only_empty_services_that_we_created_are_deleted() -> Result<()> {
    mcs_lab::only_in_instances!("pages make no service for an export");
    let lab = Lab::start(2).await?;
    let admin = lab.cloud_map.admin();
    admin.create_service("shop", "theirs");
    let _controllers = lab.start_controllers_with(&[SHORT_TTL]).await?;
    let mut leaving = Vec::new();
    for name in ["theirs", "shared", "with-ecs", "ours"] {
        leaving.push(Exported::create(&lab, lab.a(), &format!("shop/{name}"), 1).await?);
    }
    let staying = Exported::create(&lab, lab.b(), "shop/shared", 1).await?;
    await_converged(&lab, leaving.iter().chain([&staying])).await?;
    admin.put_instance("shop", "with-ecs", "task", [("ECS_CLUSTER_NAME", "old")]);
    let sentry = Sentry::keeping(lab.clusters(), [&staying]).await?;

    // Ours empties last, so by its deletion the others have had their turn.
    for export in &leaving {
        lab.a().unexport(&export.key).await?;
        lab.a().await_no_export(&export.key).await?;
    }
    within(seconds(90), "our service to be deleted", async || {
        ensure!(admin.service("shop", "ours").is_none(), "it exists");
        Ok(())
    })
    .await?;
    lab.await_no_import("shop/theirs").await?;

    // Both clusters may delete ours, and the later call then names no service.
    let deletions = lab.cloud_map.calls().matching(|call| {
        call.operation.starts_with("Delete")
            && call.service.as_deref() != Some("ours")
            && call.result != "ServiceNotFound"
    });
    ensure_no_calls(&deletions)?;
    sentry.finish().await
}

#[tokio::test]
async fn a_deletion_that_races_another_clusters_export_costs_it_nothing() -> Result<()> {
    mcs_lab::only_in_instances!("pages make no service for an export");
    let lab = Lab::start(2).await?;
    lab.cloud_map.configure(|config| {
        config
            .turn_on(Switch::DeleteBeatsRegister)
            .turn_on(Switch::RecreatedServiceGetsNewId);
    });
    let _a = lab.controller(lab.a()).flag(SHORT_TTL).start().await?;
    let _b = lab.controller(lab.b()).start().await?;
    let old = [
        Exported::create(&lab, lab.a(), "shop/wins", 1).await?,
        Exported::create(&lab, lab.a(), "shop/loses", 1).await?,
    ];
    await_converged(&lab, &old).await?;

    // Each deletion is on its way when `b` exports. One finds the instances there, and the other
    // finds their registration still running, and kills it.
    let stall = Fault::new(Effect::StallOperation).operation("RegisterInstance");
    let stall = lab.cloud_map.inject(stall.service("wins").caller("b"));
    let race = async |name: &str| {
        let slow = Fault::new(Effect::Delay(seconds(8))).operation("DeleteService");
        let slow = lab.cloud_map.inject(slow.service(name).times(1));
        let key = format!("shop/{name}");
        lab.a().unexport(&key).await?;
        await_strike(&lab, slow).await?;
        let export = Exported::create(&lab, lab.b(), &key, 2).await?;
        let result = eventually("the deletion to arrive", async || {
            let calls = lab.cloud_map.calls().operation("DeleteService");
            let result = calls.service(name).iter().next().cloned();
            result.ok_or_else(|| anyhow::anyhow!("it is on its way"))
        })
        .await?
        .result;
        anyhow::Ok((export, result))
    };
    let ((killed, won), (spared, lost)) = tokio::try_join!(race("wins"), race("loses"))?;
    assert_eq!((won.as_str(), lost.as_str()), ("OK", "ResourceInUse"));
    assert!(lab.cloud_map.fault_hits(stall) > 0);
    lab.cloud_map.clear_faults();

    let sentry = Sentry::keeping(lab.clusters(), [&killed, &spared]).await?;
    await_converged_within(seconds(120), &lab, [&killed, &spared]).await?;
    sentry.finish().await
}
