//! Identity from ClusterProperty objects.

use std::time::Duration;

use anyhow::{Result, ensure};
use mcs_lab::{CLUSTERSET, Kind, LONGEST_SWITCH, Lab, eventually};

use crate::support::*;

#[tokio::test]
async fn a_new_cluster_id_is_written_before_the_old_one_is_withdrawn() -> Result<()> {
    let lab = Lab::start(2).await?;
    lab.create_namespace(NAMESPACE).await?;
    lab.a().set_identity("east", CLUSTERSET).await?;
    let renamed = lab
        .controller(lab.a())
        .without_identity_flags()
        .start()
        .await?;
    let _peer = lab.controller(lab.b()).start().await?;
    let pods = lab.a().export_service(WEB, 2).await?;
    lab.await_ready(WEB, &pods).await?;
    await_beacons(&lab, &["b", "east"]).await?;

    let ips = lab.b().import(WEB).await?["spec"]["ips"].take();
    lab.a().set_identity("west", CLUSTERSET).await?;
    let is_served = async || {
        loop {
            let endpoints = lab.b().imported_endpoints(WEB).await?;
            ensure!(
                endpoints.iter().filter(|one| one.ready).count() >= 2,
                "{endpoints:?}"
            );
            if endpoints.iter().all(|one| one.cluster == "west") {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(LONGEST_SWITCH, is_served()).await??;
    assert_eq!(lab.b().import(WEB).await?["spec"]["ips"], ips);
    await_beacons(&lab, &["b", "west"]).await?;
    eventually("only instances of the new id", async || {
        let ids = cluster_ids(&lab.instances(WEB)?);
        ensure!(ids == ["west", "west"], "they are of {ids:?}");
        Ok(())
    })
    .await?;
    for cluster in lab.clusters() {
        cluster
            .await_import_where(WEB, |import| sources(import) == ["west"])
            .await?;
        cluster
            .await_endpoints_where(WEB, |endpoints| {
                endpoints.len() == 2
                    && endpoints
                        .iter()
                        .all(|found| found.cluster == "west" && found.ready)
            })
            .await?;
    }
    lab.a().await_condition(WEB, "Ready=True").await?;
    renamed.check_probes().await
}

#[tokio::test]
async fn a_cluster_id_that_is_not_one_dns_label_is_refused_until_it_is_corrected() -> Result<()> {
    let lab = Lab::start(1).await?;
    lab.a().set_identity("east.example.com", CLUSTERSET).await?;
    lab.a().export_service(WEB, 1).await?;
    let controller = lab.controller(lab.a()).without_identity_flags().spawn()?;
    let line = controller.await_log("one DNS label").await?;
    assert!(line.contains("cluster.clusterset.k8s.io"), "{line}");
    assert_eq!(controller.probe("/readyz").await?.status, 503);
    assert!(lab.cloud_map.calls().is_empty());

    // What KEP-2149 recommends.
    let uid = lab.a().uid().await?;
    lab.a().set_identity(&uid, CLUSTERSET).await?;
    assert_eq!(cluster_ids(&lab.await_instances(WEB, 1).await?), [uid]);
    Ok(())
}

#[tokio::test]
async fn a_flag_overrides_its_property_and_leaves_the_other_one_in_force() -> Result<()> {
    let lab = Lab::start(1).await?;
    lab.a().set_identity("east", "fleet").await?;
    let launch = lab.controller(lab.a()).without_identity_flags();
    let _controller = launch.flag("--cluster-id=west").start().await?;
    lab.a().export_service(WEB, 1).await?;
    lab.a().await_condition(WEB, "Ready=True").await?;
    lab.a()
        .await_endpoints_where(WEB, |endpoints| endpoints.len() == 1)
        .await?;
    let instances = lab.await_instances(WEB, 1).await?;
    let attributes = &instances[0].attributes;
    assert_eq!(attributes["CLUSTER_ID"], "west");
    assert_eq!(
        attributes
            .get("CLUSTERSET_ID")
            .or(attributes.get("MCS_CLUSTERSET_ID"))
            .unwrap(),
        "fleet"
    );
    Ok(())
}

#[tokio::test]
async fn a_deleted_property_withdraws_nothing_and_work_goes_on_when_it_is_back() -> Result<()> {
    let lab = Lab::start(1).await?;
    lab.a().set_identity("east", CLUSTERSET).await?;
    let controllers = [lab
        .controller(lab.a())
        .without_identity_flags()
        .start()
        .await?];
    let mut pods = lab.a().export_service(WEB, 1).await?;
    lab.await_ready(WEB, &pods).await?;
    await_rest(&lab, &controllers).await?;

    ensure_no_writes(&lab, async {
        lab.a()
            .delete(Kind::CLUSTER_PROPERTY, "", "cluster.clusterset.k8s.io")
            .await?;
        lab.a().ensure_ready(WEB, &pods, A_WHILE).await
    })
    .await??;

    lab.a().set_identity("east", CLUSTERSET).await?;
    pods.push(lab.a().add_pod(WEB).await?);
    assert_eq!(
        cluster_ids(&lab.await_instances(WEB, 2).await?),
        ["east", "east"]
    );
    Ok(())
}
