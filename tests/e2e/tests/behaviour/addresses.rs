//! A remote address that leads to something in this cluster is never served.

use anyhow::Result;
use mcs_lab::api::text;
use mcs_lab::{Endpoint, Kind, Lab};

const WEB: &str = "shop/web";

#[tokio::test]
async fn the_address_of_a_local_pod_or_service_is_withheld_while_that_has_it() -> Result<()> {
    let lab = Lab::start(2).await?;
    let (a, b) = (lab.a(), lab.b());
    let controllers = lab.start_controllers().await?;
    lab.create_namespace("shop").await?;
    let api_server = b.get(Kind::SERVICE, "default", "kubernetes").await?;
    let api_server = Endpoint::ready(text(&api_server["spec"]["clusterIP"]));
    let remote = a.new_endpoints(2);
    a.create_service_with_endpoints(WEB, &[&remote[..], &[api_server]].concat())
        .await?;
    a.export(WEB).await?;
    b.await_import_condition(WEB, "EndpointsRefused=True/LocalService")
        .await?;
    b.await_ready(WEB, &remote).await?;

    // A slice that is kept by hand may list another cluster's pod.
    b.create_service_with_endpoints("shop/by-hand", &remote[1..])
        .await?;
    b.create_service("shop/local").await?;
    b.pod("shop/local").ip(&remote[0].address).create().await?;
    b.await_ready(WEB, &remote[1..]).await?;
    let labels = [("source_cluster", "a"), ("reason", "local_pod")];
    (controllers[1].await_metric("cloudmap_mcs_refused_endpoints", &labels, |count| {
        count == 1.0
    }))
    .await?;
    let status = lab.controller(b).run(&["status", WEB]).await?.text();
    assert!(
        status.contains("exports the address of a pod of this cluster"),
        "{status}"
    );

    b.delete_service("shop/local").await?;
    b.await_ready(WEB, &remote).await
}
