//! Derived objects that somebody edits or deletes, and objects that are not ours.

use anyhow::{Context, Result, ensure};
use mcs_lab::api::name_of;
use mcs_lab::{Cluster, Kind, eventually};
use serde_json::{Value, json};

use crate::support::*;

/// The import, its derived Service and its slice.
async fn objects(cluster: &Cluster) -> Result<[Value; 3]> {
    let slices = cluster.imported_slices(WEB).await?;
    let [slice] = <[Value; 1]>::try_from(slices)
        .ok()
        .context("there is not exactly one slice")?;
    Ok([
        cluster.import(WEB).await?,
        cluster.derived_service(WEB).await?,
        slice,
    ])
}

/// All that matters of those objects, and nothing that changes when one is made again.
async fn picture(cluster: &Cluster) -> Result<Value> {
    let [import, service, slice] = objects(cluster).await?;
    let common = |object: &Value| {
        let owned = object["metadata"]["ownerReferences"][0]["uid"] == import["metadata"]["uid"];
        json!([
            name_of(object),
            object["metadata"]["labels"],
            object["spec"],
            owned
        ])
    };
    let ready = mcs_lab::Condition::of(&import, "Ready").map(|ready| ready.status);
    let status = json!([
        sources(&import),
        ready,
        import["status"]["endpointSliceObjects"]
    ]);
    Ok(json!([
        common(&import),
        status,
        common(&service),
        common(&slice),
        slice["ports"],
        slice["endpoints"]
    ]))
}

async fn await_picture(cluster: &Cluster, expected: &Value, after: &str) -> Result<()> {
    eventually(&format!("a repair after {after}"), async || {
        let found = picture(cluster).await?;
        ensure!(found == *expected, "expected {expected}\nfound    {found}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn edits_to_the_import_its_service_and_its_slice_are_undone() -> Result<()> {
    let (lab, controllers) = clusterset(2).await?;
    lab.a().create_service(WEB).await?;
    let pod = lab.a().add_pod(WEB).await?;
    lab.a()
        .export_with(WEB, json!({"spec": {"exportedLabels": {"team": "red"}}}))
        .await?;
    lab.await_ready(WEB, [&pod]).await?;
    lab.b().await_import_condition(WEB, "Ready=True").await?;
    let (expected, [_, service, slice]) = (picture(lab.b()).await?, objects(lab.b()).await?);
    let (service, slice) = (name_of(&service), name_of(&slice));

    let label = |key: &str, value: Value| json!({"metadata": {"labels": {key: value}}});
    for (kind, name, edit) in [
        (
            Kind::IMPORT,
            "web",
            json!({"spec": {"ports": [{"port": 1}], "sessionAffinity": "ClientIP"}}),
        ),
        (
            Kind::IMPORT,
            "web",
            json!({"spec": {"type": "Headless", "ips": null}}),
        ),
        (Kind::IMPORT, "web", json!({"spec": {"ips": ["10.0.0.9"]}})),
        (Kind::IMPORT, "web", label("team", json!("blue"))),
        (Kind::IMPORT, "web", label(MANAGED_BY, Value::Null)),
        (
            Kind::IMPORT,
            "web/status",
            json!({"status": {"clusters": null, "conditions": null, "endpointSliceObjects": "Absent"}}),
        ),
        (
            Kind::SERVICE,
            service,
            json!({"spec": {"ports": [{"name": "other", "port": 1}]}}),
        ),
        (
            Kind::SERVICE,
            service,
            json!({"spec": {"sessionAffinity": "ClientIP", "internalTrafficPolicy": "Local"}}),
        ),
        (
            Kind::SERVICE,
            service,
            json!({"spec": {"type": "NodePort"}}),
        ),
        (
            Kind::SERVICE,
            service,
            json!({"metadata": {"ownerReferences": null}}),
        ),
        (Kind::SERVICE, service, label(MCS_SERVICE, Value::Null)),
        (Kind::SERVICE, service, label(MANAGED_BY, Value::Null)),
        (
            Kind::SLICE,
            slice,
            json!({"endpoints": [{"addresses": ["10.0.0.9"]}]}),
        ),
        (
            Kind::SLICE,
            slice,
            json!({"ports": [{"name": "http", "port": 1}]}),
        ),
        (Kind::SLICE, slice, label(SOURCE_CLUSTER, json!("other"))),
        (
            Kind::SLICE,
            slice,
            label("kubernetes.io/service-name", json!("web")),
        ),
        (Kind::SLICE, slice, label(MCS_SERVICE, Value::Null)),
        (
            Kind::SERVICE,
            service,
            json!({"spec": {"selector": {"app": "other"}}}),
        ),
    ] {
        lab.b().patch(kind, NAMESPACE, name, &edit).await?;
        await_picture(lab.b(), &expected, &format!("{edit} on the {}", kind.name)).await?;
    }

    lab.a()
        .patch(
            Kind::EXPORT,
            NAMESPACE,
            "web/status",
            &json!({"status": {"conditions": null}}),
        )
        .await?;
    lab.a().await_condition(WEB, "Ready=True/Exported").await?;
    await_rest(&lab, &controllers).await
}

#[tokio::test]
async fn a_deleted_slice_service_or_import_comes_back_and_the_service_with_its_address()
-> Result<()> {
    let (lab, controllers) = clusterset(2).await?;
    let pods = lab.a().export_service(WEB, 1).await?;
    lab.await_ready(WEB, &pods).await?;
    lab.b().await_import_condition(WEB, "Ready=True").await?;
    let (expected, [import, service, slice]) = (picture(lab.b()).await?, objects(lab.b()).await?);

    for (kind, object) in [(Kind::SLICE, &slice), (Kind::SERVICE, &service)] {
        lab.b().delete(kind, NAMESPACE, name_of(object)).await?;
        await_picture(lab.b(), &expected, &format!("deleting the {}", kind.name)).await?;
    }

    // The garbage collector may take the Service along, and its address with it.
    lab.b().delete(Kind::IMPORT, NAMESPACE, "web").await?;
    lab.b()
        .await_import_where(WEB, |new| {
            new["metadata"]["uid"] != import["metadata"]["uid"]
        })
        .await?;
    await_rest(&lab, &controllers).await?;
    let [import, service, slice] = objects(lab.b()).await?;
    assert_eq!(import["spec"]["ips"], service["spec"]["clusterIPs"]);
    for object in [service, slice] {
        assert_eq!(
            object["metadata"]["ownerReferences"][0]["uid"],
            import["metadata"]["uid"]
        );
    }
    lab.await_ready(WEB, &pods).await
}

#[tokio::test]
async fn another_controllers_import_and_a_users_service_of_our_name_are_left_alone() -> Result<()> {
    let (lab, controllers) = clusterset(2).await?;
    let theirs = json!({
        "metadata": {"name": "taken", "labels": {MANAGED_BY: "another-controller"}},
        "spec": {"type": "ClusterSetIP", "ports": [], "ips": ["10.9.1.1"]},
    });
    let theirs = lab.b().create(Kind::IMPORT, NAMESPACE, &theirs).await?;
    lab.a().export_service("shop/taken", 1).await?;
    let foreign = [("kind", "ServiceImport"), ("reason", "Foreign")];
    controllers[1]
        .await_metric("cloudmap_mcs_unhealthy_objects", &foreign, |count| {
            count == 1.0
        })
        .await?;

    // Derived names are the same in every cluster, so the first tells what the second will want.
    controllers[1].terminate().await?;
    let pods = lab.a().export_service(WEB, 1).await?;
    lab.a().await_ready(WEB, &pods).await?;
    let wanted = name_of(&lab.a().derived_service(WEB).await?).to_owned();
    let users = lab
        .b()
        .create_service(&format!("{NAMESPACE}/{wanted}"))
        .await?;
    controllers[1].restart().await?;
    lab.b().await_ready(WEB, &pods).await?;
    assert_ne!(name_of(&lab.b().derived_service(WEB).await?), wanted);

    for key in [WEB, "shop/taken"] {
        lab.a().unexport(key).await?;
    }
    lab.await_no_import(WEB).await?;
    await_rest(&lab, &controllers).await?;
    assert_eq!(lab.b().get(Kind::SERVICE, NAMESPACE, &wanted).await?, users);
    assert_eq!(lab.b().import("shop/taken").await?, theirs);
    Ok(())
}
