//! `--mode=export` and `--mode=import`.

use std::collections::BTreeSet;

use anyhow::Result;
use cloudmap_sim::Permissions;
use mcs_lab::{AuditedRequest, Cluster, Lab};
use serde_json::{Value, json};

use crate::support::*;

fn resources(cluster: &Cluster, keep: impl Fn(&AuditedRequest) -> bool) -> Result<Vec<String>> {
    let requests = cluster.requests()?.into_iter().filter(keep);
    let named = requests
        .map(|request| request.resource)
        .filter(|resource| !resource.is_empty());
    Ok(named.collect::<BTreeSet<_>>().into_iter().collect())
}

#[tokio::test]
async fn each_side_touches_only_its_own_resources_and_import_needs_only_read_access() -> Result<()>
{
    let lab = Lab::start(2).await?;
    lab.create_namespace(NAMESPACE).await?;
    lab.cloud_map
        .configure(|config| config.caller("b").permissions = Permissions::ReadOnly);
    // The importer comes first, to an account that has no feed yet.
    let importer = lab
        .controller(lab.b())
        .flag("--mode=import")
        .start()
        .await?;
    importer.await_synced().await?;
    let exporter = lab
        .controller(lab.a())
        .flag("--mode=export")
        .start()
        .await?;
    lab.b().export_service("shop/ignored", 1).await?;

    let pods = lab.a().export_service(WEB, 2).await?;
    lab.b().await_ready(WEB, &pods).await?;
    pods[0].set_ready(false).await?;
    lab.b().await_ready(WEB, &pods[1..]).await?;
    importer
        .await_metric("cloudmap_mcs_polling", &[], |reasons| reasons == 0.0)
        .await?;
    lab.a().await_condition(WEB, "Ready=True").await?;
    lab.a().await_no_import(WEB).await?;
    lab.a().unexport(WEB).await?;
    lab.b().await_no_import(WEB).await?;

    assert_eq!(
        resources(lab.a(), |_| true)?,
        ["endpointslices", "namespaces", "serviceexports", "services"]
    );
    assert_eq!(
        resources(lab.a(), AuditedRequest::is_write)?,
        ["serviceexports"]
    );
    assert_eq!(
        resources(lab.b(), |_| true)?,
        ["endpointslices", "namespaces", "serviceimports", "services"]
    );
    // An importer has no use for the cluster's own Services and slices.
    for request in lab.b().requests()? {
        if request.is_watch() && matches!(request.resource.as_str(), "services" | "endpointslices")
        {
            assert!(request.parameter("labelSelector").is_some(), "{request:?}");
        }
    }
    assert_eq!(
        lab.b().service_export("shop/ignored").await?["status"],
        Value::Null
    );
    let calls = lab.cloud_map.calls().by("b");
    assert!(calls.writes().is_empty(), "{}", calls.writes());
    assert_eq!(
        [complaints(&exporter), complaints(&importer)].concat(),
        [""; 0]
    );
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_only_exports_still_sees_conflicts_come_and_go() -> Result<()> {
    let lab = Lab::start(2).await?;
    lab.create_namespace(NAMESPACE).await?;
    let _controllers = lab.start_controllers_with(&["--mode=export"]).await?;
    lab.a().export_service(WEB, 1).await?;
    lab.a().await_condition(WEB, "Conflict=False").await?;
    export_one_pod(lab.b(), WEB, json!({"clusterIP": "None"})).await?;
    for cluster in lab.clusters() {
        cluster
            .await_condition(WEB, "Conflict=True/TypeConflict")
            .await?;
    }
    lab.b().unexport(WEB).await?;
    lab.a()
        .await_condition(WEB, "Conflict=False")
        .await
        .map(drop)
}
