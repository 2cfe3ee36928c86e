//! The Services `<name>-<cluster id>`.

use anyhow::Result;
use mcs_lab::{ImportedEndpoint, Lab};

use super::*;
use crate::support::{MCS_SERVICE, NAMESPACE, WEB, ports, sorted};

const SKIPPED: &str = "PerClusterServiceSkipped";

/// Waits until the Service has these ready endpoints, in slices that DNS does not take for an import's.
async fn await_backends(cluster: &Cluster, name: &str, expected: &[Endpoint]) -> Result<()> {
    eventually(&format!("the endpoints of {name}"), async || {
        let selector = format!("kubernetes.io/service-name={name},!{MCS_SERVICE}");
        let slices = cluster.list(Kind::SLICE, NAMESPACE, &selector).await?;
        let ready = slices
            .iter()
            .flat_map(ImportedEndpoint::all_in)
            .filter(|one| one.ready);
        let found = sorted(ready.map(|one| one.address));
        ensure!(
            found == sorted(expected.iter().map(|one| one.address.clone())),
            "they are {found:?}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn each_exporter_gets_a_service_unless_its_name_is_taken_or_too_long() -> Result<()> {
    let lab = Lab::start(2).await?;
    let (a, b) = (lab.a(), lab.b());
    lab.create_namespace(NAMESPACE).await?;
    let blue = lab.controller(a).start().await?;
    let green = lab.controller(b).start().await?;
    let in_a = export(a, WEB, 2, &[("weight", "0")]).await?;
    let in_b = export(b, WEB, 1, &[]).await?;
    let users = b.create_service("shop/web-a").await?;
    let long = format!("shop/{}", "x".repeat(62));
    export(a, &long, 1, &[("per-cluster-services", "TRUE")]).await?;

    follow(a, "Gateway API weights").await?;
    await_backends(a, "web-a", &in_a).await?;
    await_backends(a, "web-b", &in_b).await?;
    await_backends(b, "web-b", &in_b).await?;
    await_traffic(a, WEB, "a 0/2, b 1/1").await?;
    let service = a.get(Kind::SERVICE, NAMESPACE, "web-b").await?;
    assert_eq!(ports(&service), ["http:80/TCP"]);
    assert_ne!(
        service["spec"]["clusterIP"],
        a.import(WEB).await?["spec"]["ips"][0]
    );

    b.await_import_condition(WEB, &format!("{SKIPPED}=True/NameTaken"))
        .await?;
    b.await_import_condition(&long, &format!("{SKIPPED}=True/NameTooLong"))
        .await?;
    b.await_import_condition(WEB, "Ready=True").await?;
    await_event(b, WEB, SKIPPED, "web-a").await?;
    green
        .await_metric(
            "cloudmap_mcs_unhealthy_objects",
            &[("reason", SKIPPED)],
            |count| count == 2.0,
        )
        .await?;
    assert_eq!(b.get(Kind::SERVICE, NAMESPACE, "web-a").await?, users);
    await_backends(b, "web-a", &[]).await?;
    b.delete_service("shop/web-a").await?;
    await_backends(b, "web-a", &in_a).await?;

    // A user's export shows whose the name is, while its Service is not there.
    b.export("shop/web-a").await?;
    b.await_gone(Kind::SERVICE, NAMESPACE, "web-a").await?;
    b.await_import_condition(WEB, &format!("{SKIPPED}=True/NameTaken"))
        .await?;
    b.unexport("shop/web-a").await?;
    await_backends(b, "web-a", &in_a).await?;

    // So does an import that a user declares.
    let declared =
        json!({"metadata": {"name": "web-a"}, "spec": {"type": "ClusterSetIP", "ports": []}});
    b.create(Kind::IMPORT, NAMESPACE, &declared).await?;
    b.await_gone(Kind::SERVICE, NAMESPACE, "web-a").await?;
    b.delete(Kind::IMPORT, NAMESPACE, "web-a").await?;
    await_backends(b, "web-a", &in_a).await?;

    // A new leader that only imports finds them, keeps them current, and removes an exporter's that has left.
    b.unexport(WEB).await?;
    a.await_gone(Kind::SERVICE, NAMESPACE, "web-b").await?;
    b.await_no_export(WEB).await?;
    green.terminate().await?;
    let _green = lab.controller(b).flag("--mode=import").start().await?;
    a.write_slice(WEB, 0, &in_a[..1]).await?;
    await_backends(b, "web-a", &in_a[..1]).await?;
    assert!(blue.log_lines_with("does not last").is_empty());

    annotate(a, WEB, "per-cluster-services", None).await?;
    for cluster in lab.clusters() {
        for name in ["web-a", "web-b"] {
            cluster.await_gone(Kind::SERVICE, NAMESPACE, name).await?;
            await_backends(cluster, name, &[]).await?;
        }
        await_traffic(cluster, WEB, "a 1/1").await?;
    }
    Ok(())
}
