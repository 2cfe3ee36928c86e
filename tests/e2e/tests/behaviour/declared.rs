//! ServiceImports that users declare, as a Helm chart does.

use std::fs;
use std::path::Path;

use anyhow::Result;
use mcs_e2e::manual::{documented, shell};
use mcs_lab::api::{elements, text};
use mcs_lab::process::scratch_folder;
use mcs_lab::{Cluster, Kind};
use serde_json::{Value, json};

use crate::support::*;

fn declaration(port: u16) -> Value {
    let ports = json!([{"name": "http", "protocol": "TCP", "port": port}]);
    json!({
        "apiVersion": "multicluster.x-k8s.io/v1beta1",
        "kind": "ServiceImport",
        "metadata": {"name": "web"},
        "spec": {"type": "ClusterSetIP", "ports": ports},
    })
}

fn write_chart(folder: &Path, port: u16) -> Result<String> {
    fs::create_dir_all(folder.join("templates"))?;
    fs::write(
        folder.join("Chart.yaml"),
        "{apiVersion: v2, name: app, version: 1.0.0}",
    )?;
    fs::write(
        folder.join("templates/import.yaml"),
        declaration(port).to_string(),
    )?;
    Ok(folder.display().to_string())
}

async fn upgrade(cluster: &Cluster, chart: &str) -> Result<()> {
    let command = ["upgrade", "--install", "app", chart, "-n", NAMESPACE];
    cluster.helm(&command).await?.success().map(drop)
}

#[tokio::test]
async fn a_declared_import_is_filled_in_stays_helms_and_is_never_deleted() -> Result<()> {
    let (lab, controllers) = clusterset(2).await?;
    let (a, b, folder) = (lab.a(), lab.b(), scratch_folder("chart")?);
    upgrade(b, &write_chart(folder.path(), 81)?).await?;
    let declared = b.import(WEB).await?;
    let pod = export_one_pod(a, WEB, json!({"sessionAffinity": "ClientIP"})).await?;
    b.await_ready(WEB, [&pod]).await?;
    let differs = b
        .await_import_condition(WEB, "DeclarationDiffers=True/PortsDiffer")
        .await?;
    assert!(differs.message.contains("http:80/TCP"), "{differs:?}");
    let (mut filled, service) = (b.import(WEB).await?, b.derived_service(WEB).await?);
    let ips = filled["spec"]
        .as_object_mut()
        .and_then(|spec| spec.remove("ips"));
    assert_eq!(ips.as_ref(), Some(&service["spec"]["clusterIPs"]));
    assert_eq!(filled["spec"], declared["spec"]);
    assert_eq!(filled["metadata"]["labels"], declared["metadata"]["labels"]);
    assert_eq!(service["spec"]["sessionAffinity"], "ClientIP");
    for object in [&filled, &service] {
        let managers = elements(&object["metadata"]["managedFields"]).iter();
        let managers = sorted(managers.map(|entry| text(&entry["manager"])));
        assert!(
            managers
                .iter()
                .all(|one| ["cloudmap-mcs", "helm"].contains(&&**one)),
            "{managers:?}"
        );
    }

    upgrade(b, &write_chart(folder.path(), 80)?).await?;
    b.await_import_condition(WEB, "DeclarationDiffers=False")
        .await?;
    await_rest(&lab, &controllers).await?;
    let mark = b.audit_mark()?;
    controllers[1].restart().await?;
    await_rest(&lab, &controllers).await?;
    assert!(
        b.writes_since(mark)?.is_empty(),
        "{:?}",
        b.writes_since(mark)?
    );

    // That takes our annotation and the IP away.
    let file = folder
        .path()
        .join("templates/import.yaml")
        .display()
        .to_string();
    b.kubectl(&["replace", "-n", NAMESPACE, "-f", &file])
        .await?
        .success()?;
    b.await_import_where(WEB, |import| Some(&import["spec"]["ips"]) == ips.as_ref())
        .await?;

    a.unexport(WEB).await?;
    let left = b
        .await_import_where(WEB, |import| import["spec"]["ips"].is_null())
        .await?;
    assert_eq!(left["metadata"]["uid"], declared["metadata"]["uid"]);
    assert!(sources(&left).is_empty() && b.derived_services(WEB).await?.is_empty());
    a.export(WEB).await?;
    b.await_ready(WEB, [&pod]).await
}

#[tokio::test]
async fn an_import_of_ours_is_handed_to_a_chart_and_one_with_anothers_slices_is_left() -> Result<()>
{
    let (lab, controllers) = clusterset(1).await?;
    let (a, folder) = (lab.a(), scratch_folder("chart")?);
    let pods = a.export_service(WEB, 1).await?;
    a.await_ready(WEB, &pods).await?;
    let ours = a.import(WEB).await?;
    let chart = write_chart(folder.path(), 80)?;
    let script = documented("exporting.md", "Imports that you declare")?.replace("./app", &chart);
    shell(a.kubeconfig(), &script).await?.success()?;
    a.await_import_condition(WEB, "DeclarationDiffers=False")
        .await?;
    upgrade(a, &chart).await?;
    await_rest(&lab, &controllers).await?;
    let theirs = a.import(WEB).await?;
    assert_eq!(theirs["spec"]["ips"], ours["spec"]["ips"]);
    assert_eq!(theirs["metadata"]["labels"][MANAGED_BY], "Helm");

    // Other tools replace no label.
    a.export_service("shop/api", 1).await?;
    let uid = a.await_import("shop/api").await?["metadata"]["uid"].take();
    let mark = json!({"metadata": {"annotations": {"cloudmap-mcs.internal/declared": "true"}}});
    a.patch(Kind::IMPORT, NAMESPACE, "api", &mark).await?;
    a.unexport("shop/api").await?;
    a.await_import_where("shop/api", |import| import["spec"]["ips"].is_null())
        .await?;
    await_rest(&lab, &controllers).await?;
    let left = a.import("shop/api").await?["metadata"].take();
    assert_eq!(
        (&left["uid"], &left["labels"][MANAGED_BY]),
        (&uid, &Value::Null)
    );

    let metadata = json!({"name": "db-elsewhere", "labels": {MCS_SERVICE: "db"}});
    let slice = json!({"metadata": metadata, "addressType": "IPv4", "endpoints": []});
    a.create(Kind::SLICE, NAMESPACE, &slice).await?;
    let db = json!({"metadata": {"name": "db"}, "spec": {"type": "Headless", "ports": []}});
    let db = a.create(Kind::IMPORT, NAMESPACE, &db).await?;
    a.export_service("shop/db", 1).await?;
    let foreign = [("kind", "ServiceImport"), ("reason", "Foreign")];
    (controllers[0].await_metric("cloudmap_mcs_unhealthy_objects", &foreign, |count| {
        count == 1.0
    }))
    .await?;
    assert_eq!(a.import("shop/db").await?, db);
    Ok(())
}
