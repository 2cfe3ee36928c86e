//! Namespaces that come late, go, or are out of scope.

use std::time::Duration;

use anyhow::Result;
use mcs_lab::{Cluster, Kind, Lab, Pod, within};
use serde_json::{Value, json};

use crate::support::*;

/// The promise is ten seconds; it usually takes less than one.
async fn await_prompt_import(cluster: &Cluster, pods: &[Pod]) -> Result<()> {
    within(Duration::from_secs(10), "the import", async || {
        cluster.import(WEB).await
    })
    .await?;
    cluster.await_ready(WEB, pods).await
}

#[tokio::test]
async fn an_import_appears_when_its_namespace_is_created_later_or_again() -> Result<()> {
    let lab = Lab::start(2).await?;
    // So rarely that no background listing can be what finds the service.
    let controllers = lab.start_controllers_with(&["--poll-interval=1h"]).await?;
    let pods = lab.a().export_service(WEB, 1).await?;
    lab.a().await_condition(WEB, "Ready=True").await?;
    await_rest(&lab, &controllers).await?;
    assert_eq!(lab.b().find(Kind::NAMESPACE, "", NAMESPACE).await?, None);
    let requests = lab.b().requests()?;
    assert!(
        !requests.iter().any(|request| request.is_write()),
        "{requests:#?}"
    );

    lab.b().create_namespace(NAMESPACE).await?;
    await_prompt_import(lab.b(), &pods).await?;
    lab.b().delete_namespace(NAMESPACE).await?;
    let pods = [pods[0].clone(), lab.a().add_pod(WEB).await?];
    lab.await_instances(WEB, 2).await?;
    lab.b().create_namespace(NAMESPACE).await?;
    await_prompt_import(lab.b(), &pods).await?;
    assert_eq!(complaints(&controllers[1]), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_terminating_namespace_is_emptied_left_alone_and_not_held_up() -> Result<()> {
    let (lab, controllers) = clusterset(2).await?;
    let endpoints = lab.a().new_endpoints(1);
    lab.a()
        .create_service_with_endpoints(WEB, &endpoints)
        .await?;
    lab.a().export(WEB).await?;
    let theirs = lab.b().export_service(WEB, 2).await?;
    lab.await_ready(WEB, [&endpoints[0].address, &theirs[0].ip, &theirs[1].ip])
        .await?;
    // Somebody else's finalizer keeps the namespace terminating.
    let anchor = json!({"metadata": {"name": "anchor", "finalizers": ["example.com/anchor"]}});
    lab.a().create(Kind::CONFIG_MAP, NAMESPACE, &anchor).await?;

    lab.a().delete(Kind::NAMESPACE, "", NAMESPACE).await?;
    lab.a().await_no_export(WEB).await?;
    lab.a().await_no_import(WEB).await?;
    lab.b().await_ready(WEB, &theirs).await?;
    lab.b().await_registered(WEB).await?;
    assert_eq!(cluster_ids(&lab.instances(WEB)?), ["b", "b"]);

    let mark = lab.a().audit_mark()?;
    theirs[0].set_ready(false).await?;
    lab.b().export_service("shop/later", 1).await?;
    lab.b().await_condition("shop/later", "Ready=True").await?;
    await_rest(&lab, &controllers).await?;
    ensure_only_renewed_watches(&lab.a().requests_since(mark)?)?;
    assert_eq!(complaints(&controllers[0]), [""; 0]);

    lab.a()
        .force_delete(Kind::CONFIG_MAP, NAMESPACE, "anchor")
        .await?;
    lab.a().await_gone(Kind::NAMESPACE, "", NAMESPACE).await
}

async fn label(cluster: &Cluster, namespace: &str, mesh: Value) -> Result<Value> {
    cluster
        .patch(
            Kind::NAMESPACE,
            "",
            namespace,
            &json!({"metadata": {"labels": {"mesh": mesh}}}),
        )
        .await
}

#[tokio::test]
async fn a_selector_and_an_exclude_list_limit_both_directions_and_follow_the_labels() -> Result<()>
{
    const EXCLUDED: &str = "vault";
    let lab = Lab::start(2).await?;
    let mut pods = Vec::new();
    for namespace in [NAMESPACE, EXCLUDED] {
        lab.create_namespace(namespace).await?;
        let ours = lab
            .a()
            .export_service(&format!("{namespace}/ours"), 1)
            .await?;
        pods.push((
            ours,
            lab.b()
                .export_service(&format!("{namespace}/theirs"), 1)
                .await?,
        ));
    }
    label(lab.a(), EXCLUDED, json!("on")).await?;
    let scope = [
        "--namespace-selector=mesh=on".to_owned(),
        format!("--exclude-namespaces={EXCLUDED}"),
    ];
    let controllers = [
        lab.controller(lab.a()).flags(scope).start().await?,
        lab.controller(lab.b()).start().await?,
    ];
    let await_out_of_scope = async |namespace: &str| {
        let (ours, theirs) = (format!("{namespace}/ours"), format!("{namespace}/theirs"));
        let valid = lab
            .a()
            .await_condition(&ours, "Valid=False/NamespaceExcluded")
            .await?;
        assert!(
            valid.message.contains("--namespace-selector"),
            "{}",
            valid.message
        );
        lab.await_instances(&ours, 0).await?;
        lab.await_no_import(&ours).await?;
        lab.a().await_no_import(&theirs).await
    };
    lab.b().await_condition("shop/theirs", "Ready=True").await?;
    await_rest(&lab, &controllers).await?;
    await_out_of_scope(NAMESPACE).await?;

    label(lab.a(), NAMESPACE, json!("on")).await?;
    lab.await_ready("shop/ours", &pods[0].0).await?;
    lab.await_ready("shop/theirs", &pods[0].1).await?;
    lab.a().await_condition("shop/ours", "Valid=True").await?;

    label(lab.a(), NAMESPACE, Value::Null).await?;
    await_out_of_scope(NAMESPACE).await?;
    await_out_of_scope(EXCLUDED).await?;
    let writes = lab.cloud_map.calls().by("a").namespace(EXCLUDED).writes();
    assert!(writes.is_empty(), "{writes}");
    Ok(())
}
