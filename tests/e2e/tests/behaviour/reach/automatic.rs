//! `--auto-export-selector`.

use anyhow::Result;
use mcs_lab::api::name_of;
use mcs_lab::{Cluster, Kind, Lab};
use serde_json::{Value, json};

use super::{annotate, await_event};
use crate::support::*;

async fn label(cluster: &Cluster, kind: Kind, name: &str, labels: Value) -> Result<()> {
    let patch = json!({"metadata": {"labels": labels}});
    cluster.patch(kind, NAMESPACE, name, &patch).await.map(drop)
}

#[tokio::test]
async fn exports_follow_labels_and_those_of_users_stay() -> Result<()> {
    let lab = Lab::start(1).await?;
    let a = lab.a();
    // The derived Services match too.
    let flags = [
        "--auto-export-selector=mesh in (on, yes)",
        "--derived-service-label=mesh=on",
    ];
    let controller = lab.controller(a).flags(flags).start().await?;
    a.export_service("shop/own", 1).await?;
    for name in ["web", "claimed", "gone", "plain"] {
        a.create_service(&format!("shop/{name}")).await?;
    }
    let (pod, chosen) = (a.add_pod(WEB).await?, ["claimed", "gone", "own", "web"]);
    for name in chosen {
        label(a, Kind::SERVICE, name, json!({"mesh": "on"})).await?;
    }
    a.await_ready(WEB, [&pod]).await?;
    for name in chosen {
        a.await_import(&format!("shop/{name}")).await?;
    }

    // A deleted one comes back. What a user adds outlasts a restart and a change of labels.
    let first = a.service_export(WEB).await?;
    a.unexport(WEB).await?;
    let is_new = |export: &Value| export["metadata"]["uid"] != first["metadata"]["uid"];
    a.await_object(Kind::EXPORT, NAMESPACE, "web", is_new)
        .await?;
    annotate(a, Kind::EXPORT, WEB, "drain", "false").await?;
    let annotated = a.service_export(WEB).await?["metadata"].take();
    label(a, Kind::SERVICE, "web", json!({"mesh": "yes"})).await?;
    label(
        a,
        Kind::EXPORT,
        "claimed",
        json!({"cloudmap-mcs.internal/auto-export": null}),
    )
    .await?;
    controller.terminate().await?;
    for name in ["claimed", "gone", "own"] {
        label(a, Kind::SERVICE, name, json!({"mesh": null})).await?;
    }
    controller.restart().await?;
    a.await_no_export("shop/gone").await?;
    let now = a.service_export(WEB).await?["metadata"].take();
    assert_eq!(
        (&now["uid"], &now["annotations"]),
        (&annotated["uid"], &annotated["annotations"])
    );

    label(a, Kind::SERVICE, "web", json!({"mesh": "off"})).await?;
    a.await_no_export(WEB).await?;
    let left = a.list(Kind::EXPORT, "", "").await?;
    assert_eq!(sorted(left.iter().map(name_of)), ["claimed", "own"]);
    Ok(())
}

#[tokio::test]
async fn a_labelled_services_annotations_apply_from_the_start_and_others_are_reported() -> Result<()>
{
    let lab = Lab::start(2).await?;
    let (a, b) = (lab.a(), lab.b());
    lab.create_namespace(NAMESPACE).await?;
    let launch = lab.controller(a).flag("--auto-export-selector=mesh=on");
    let controllers = [
        launch.clone().start().await?,
        lab.controller(b).start().await?,
    ];
    a.create_service(WEB).await?;
    let pod = a.add_pod(WEB).await?;
    annotate(a, Kind::SERVICE, WEB, "import-clusters", "a").await?;
    await_event(a, WEB, "It belongs on the ServiceExport").await?;
    label(a, Kind::SERVICE, "web", json!({"mesh": "on"})).await?;
    a.await_ready(WEB, [&pod]).await?;
    a.await_condition(WEB, "Ready=True").await?;
    b.ensure_no_import(WEB, A_WHILE).await?;
    assert!(b.requests()?.iter().all(|one| !one.is_write()));
    let misplaced = [("kind", "Service"), ("reason", "MisplacedAnnotation")];
    (controllers[0].await_metric("cloudmap_mcs_unhealthy_objects", &misplaced, |count| {
        count == 0.0
    }))
    .await?;

    annotate(a, Kind::EXPORT, WEB, "import-clusters", "b").await?;
    b.await_ready(WEB, [&pod]).await?;

    annotate(a, Kind::SERVICE, WEB, "endpoints-from", "ecs/orders").await?;
    await_event(a, WEB, "externalNamespaces").await?;
    let doctor = launch.run(&["doctor"]).await?.stdout;
    assert!(doctor.contains("externalNamespaces"), "{doctor}");
    Ok(())
}
