//! A wrong clusterset id, region or account, whose reads succeed and are empty.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use mcs_lab::{Condition, Lab, Launch, PATIENCE, throughout, within};

use crate::support::{Exported, Sentry, await_converged, ensure_mentions, registered, seconds};

#[tokio::test]
async fn a_wrong_clusterset_region_or_account_removes_nothing_until_confirmed() -> Result<()> {
    let lab = Lab::start(3).await?;
    let controllers = lab.start_controllers().await?;
    let mut exports = Vec::new();
    for cluster in lab.clusters() {
        let key = format!("shop/from-{}", cluster.name());
        exports.push(Exported::create(&lab, cluster, &key, 2).await?);
    }
    await_converged(&lab, &exports).await?;
    let sentry = Sentry::keeping(lab.clusters(), &exports).await?;
    let before = registered(&lab);

    drop(controllers);
    lab.cloud_map
        .configure(|config| config.caller("stranger").account = "222222222222".to_owned());
    let mistakes = [
        lab.controller(lab.a()).flag("--clusterset-id=lba"),
        lab.controller(lab.b()).env("AWS_REGION", "us-east-2"),
        lab.controller(lab.c()).env("AWS_ACCESS_KEY_ID", "stranger"),
    ];
    let mut controllers = try_join_all(mistakes.iter().cloned().map(Launch::start)).await?;
    let mut confirmations = Vec::new();
    for (index, cluster) in lab.clusters().iter().enumerate() {
        let remote = &exports[(index + 1) % 3].key;
        let frozen = cluster
            .await_import_condition(remote, "Frozen=True")
            .await?;
        confirmations.push(confirmation_in(&frozen)?);
        let own = cluster
            .await_condition(&exports[index].key, "Ready=False")
            .await?;
        ensure_mentions(&own.message, &["--confirm-move-from"])?;
        controllers[index].await_log("--confirm-move-from").await?;
        let labels = [("kind", "ServiceImport"), ("reason", "Frozen")];
        controllers[index]
            .await_metric("cloudmap_mcs_unhealthy_objects", &labels, |count| {
                count == 3.0
            })
            .await?;
    }
    // Longer than an import would stand anyway while no read shows its cluster.
    throughout(seconds(45), "the same instances", async || {
        ensure!(registered(&lab) == before, "{:?}", registered(&lab));
        Ok(())
    })
    .await?;
    sentry.finish().await?;

    // The mistake is corrected in `a`, and declared a move in the others.
    let corrected = Sentry::keeping(&lab.clusters()[..1], &exports).await?;
    controllers.clear();
    controllers.push(lab.controller(lab.a()).start().await?);
    for (launch, flag) in mistakes.into_iter().zip(confirmations).skip(1) {
        controllers.push(launch.flag(flag).start().await?);
    }
    for export in &exports {
        lab.a()
            .await_import_where(&export.key, |import| {
                Condition::expect(import, "Frozen=True").is_err()
            })
            .await?;
        export
            .cluster
            .await_condition(&export.key, "Ready=True")
            .await?;
    }
    // Endpoints from pages outlast the last trace of their cluster by four minutes.
    let patience = PATIENCE + seconds(240);
    for moved in [lab.b(), lab.c()] {
        let is_gone = async || moved.check_no_import(&exports[0].key).await;
        within(patience, "the import from a to go", is_gone).await?;
    }
    corrected.finish().await
}

/// The flag that the condition's message gives, as a shell would pass it on.
fn confirmation_in(frozen: &Condition) -> Result<String> {
    let origin = frozen
        .message
        .split_once("--confirm-move-from=\"")
        .and_then(|(_, rest)| rest.split_once('"'))
        .with_context(|| format!("no flag in: {}", frozen.message))?;
    Ok(format!("--confirm-move-from={}", origin.0))
}
