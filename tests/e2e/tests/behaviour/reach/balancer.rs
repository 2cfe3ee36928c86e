//! `via: load-balancer` and `ports`. Host names are resolved in the tests with real pods.

use anyhow::{Result, ensure};
use mcs_lab::{Cluster, Kind, Lab, eventually};
use serde_json::{Value, json};

use super::{FORMATS, annotate, await_message};
use crate::support::*;

async fn export(cluster: &Cluster, key: &str, annotations: Value) -> Result<()> {
    let export = json!({"metadata": {"annotations": annotations}});
    cluster.export_with(key, export).await.map(drop)
}

async fn set_balancer(cluster: &Cluster, addresses: &[&str]) -> Result<()> {
    let ingress = Vec::from_iter(addresses.iter().map(|ip| json!({"ip": ip})));
    let status = json!({"status": {"loadBalancer": {"ingress": ingress}}});
    cluster
        .patch(Kind::SERVICE, NAMESPACE, "web/status", &status)
        .await
        .map(drop)
}

#[tokio::test]
async fn others_get_the_balancer_at_the_chosen_ports_and_a_typing_error_changes_nothing()
-> Result<()> {
    for format in FORMATS {
        exports_through_a_balancer(format).await?;
    }
    Ok(())
}

async fn exports_through_a_balancer(format: &str) -> Result<()> {
    const VIA: &str = "cloudmap-mcs.internal/via";
    let lab = Lab::start(2).await?;
    let (a, b) = (lab.a(), lab.b());
    lab.create_namespace(NAMESPACE).await?;
    let controller = lab.controller(a).flag(format).start().await?;
    let _importer = lab.controller(b).flag(format).start().await?;
    let two = json!([{"name": "http", "port": 80, "targetPort": 8080}, {"name": "metrics", "port": 9090}]);
    a.create_service_with(WEB, json!({"ports": two})).await?;
    a.create_service_with("shop/db", json!({"clusterIP": "None"}))
        .await?;
    let pod = a.add_pod(WEB).await?;

    // With nothing published, neither mistake lets a pod or a port out.
    export(a, "shop/db", json!({VIA: "load-balancer"})).await?;
    await_message(a, "shop/db", "Valid=False/InvalidAnnotation", "headless").await?;
    export(
        a,
        WEB,
        json!({VIA: "nlb", "cloudmap-mcs.internal/ports": "htp"}),
    )
    .await?;
    await_message(a, WEB, "Valid=False/InvalidAnnotation", "http, metrics").await?;
    annotate(a, Kind::EXPORT, WEB, "ports", "http").await?;
    await_message(
        a,
        WEB,
        "Valid=False/InvalidAnnotation",
        "write load-balancer",
    )
    .await?;
    assert!(b.import(WEB).await.is_err());

    annotate(a, Kind::EXPORT, WEB, "via", "load-balancer").await?;
    await_message(a, WEB, "Ready=False", "type LoadBalancer").await?;
    a.patch_service(WEB, json!({"type": "LoadBalancer"}))
        .await?;
    await_message(a, WEB, "Ready=False", "no load balancer yet").await?;
    b.await_import(WEB).await?;
    assert!(b.imported_endpoints(WEB).await?.is_empty());

    set_balancer(a, &["198.51.99.1"]).await?;
    await_message(a, WEB, "Valid=True/PublicAddresses", "open to the internet").await?;
    let addresses = ["10.9.0.1", "10.9.0.2"];
    set_balancer(a, &addresses).await?;
    b.await_ready(WEB, addresses).await?;
    a.await_ready(WEB, [&pod]).await?;
    a.await_condition(WEB, "Ready=True").await?;
    a.await_condition(WEB, "Valid=True/Valid").await?;
    let only_http = async || {
        assert_eq!(ports(&b.import(WEB).await?), ["http:80/TCP"]);
        for endpoint in b.imported_endpoints(WEB).await? {
            assert_eq!(endpoint.ports, ["http:80/TCP"]);
        }
        anyhow::Ok(())
    };
    only_http().await?;
    eventually("status to find no disagreement", async || {
        let status = lab.controller(a).run(&["status", WEB]).await?.success()?;
        ensure!(
            status.contains("through its load balancer") && !status.contains("but not"),
            "{status}"
        );
        Ok(())
    })
    .await?;
    pod.set_ready(false).await?;
    b.await_none_ready(WEB).await?;
    pod.set_ready(true).await?;
    b.await_ready(WEB, addresses).await?;

    // A new leader finds both last values in Cloud Map, and the addresses stay current.
    controller.terminate().await?;
    annotate(a, Kind::EXPORT, WEB, "via", "nlb").await?;
    annotate(a, Kind::EXPORT, WEB, "ports", "").await?;
    set_balancer(a, &["10.9.0.3"]).await?;
    controller.restart().await?;
    b.await_ready(WEB, ["10.9.0.3"]).await?;
    await_message(a, WEB, "Ready=False", "its last value holds").await?;
    only_http().await?;

    for key in ["via", "ports"] {
        annotate(a, Kind::EXPORT, WEB, key, Value::Null).await?;
    }
    b.await_ready(WEB, [&pod]).await?;
    b.await_import_where(WEB, |import| ports(import).len() == 2)
        .await?;
    Ok(())
}
