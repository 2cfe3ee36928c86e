//! Exports that have nothing to export.

use anyhow::Result;
use mcs_lab::api::name_of;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_missing_an_external_name_or_a_derived_service_is_not_valid_and_reaches_nobody()
-> Result<()> {
    let (lab, controllers) = clusterset(2).await?;
    let pods = lab.b().export_service(WEB, 1).await?;
    lab.await_ready(WEB, &pods).await?;
    let derived = format!(
        "{NAMESPACE}/{}",
        name_of(&lab.a().derived_service(WEB).await?)
    );
    let external = json!({"type": "ExternalName", "externalName": "example.com", "selector": null});
    lab.a()
        .create_service_with("shop/external", external)
        .await?;

    let cases = [
        ("shop/missing", "NoService", "Create it"),
        ("shop/external", "InvalidServiceType", "ExternalName"),
        (&derived, "InvalidServiceType", "stands in for an import"),
    ];
    for (key, reason, words) in cases {
        lab.a().export(key).await?;
        let valid = lab
            .a()
            .await_condition(key, &format!("Valid=False/{reason}"))
            .await?;
        assert!(valid.message.contains(words), "{}", valid.message);
        lab.a().await_condition(key, "Ready=False").await?;
    }
    await_rest(&lab, &controllers).await?;
    let created = lab.cloud_map.admin().services(NAMESPACE);
    assert!(
        created.iter().all(|service| service.name == "web"),
        "{created:#?}"
    );
    let mut stored = lab.all_instances()?;
    stored.retain(|record| record.namespace == NAMESPACE);
    assert!(
        stored.iter().map(|record| &record.service).eq(["web"]),
        "{stored:#?}"
    );
    for (key, ..) in cases {
        lab.await_no_import(key).await?;
        lab.a().unexport(key).await?;
        lab.a().await_no_export(key).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_export_follows_its_service_as_that_is_created_deleted_and_created_again() -> Result<()>
{
    let (lab, _controllers) = clusterset(2).await?;
    lab.a().export(WEB).await?;
    lab.a()
        .await_condition(WEB, "Valid=False/NoService")
        .await?;
    let pod = lab.a().add_pod(WEB).await?;
    lab.a().create_service(WEB).await?;
    lab.await_ready(WEB, [&pod]).await?;

    lab.a().delete_service(WEB).await?;
    lab.a()
        .await_condition(WEB, "Valid=False/NoService")
        .await?;
    lab.await_no_import(WEB).await?;
    lab.await_instances(WEB, 0).await?;

    lab.a().create_service(WEB).await?;
    lab.await_ready(WEB, [&pod]).await?;
    lab.a().await_condition(WEB, "Valid=True/Valid").await?;
    lab.a().await_condition(WEB, "Ready=True/Exported").await?;

    let external = json!({"type": "ExternalName", "externalName": "example.com"});
    lab.a().patch_service(WEB, external).await?;
    lab.a()
        .await_condition(WEB, "Valid=False/InvalidServiceType")
        .await?;
    lab.await_instances(WEB, 0).await?;
    lab.b().await_none_ready(WEB).await
}
