//! The ways to reach Cloud Map: an endpoint for each plane, a proxy, and a private CA.

use std::net::Ipv4Addr;

use anyhow::Result;
use cloudmap_sim::Plane;
use mcs_lab::port::Port;
use mcs_lab::tls_front::TlsFront;

use crate::support::*;

#[tokio::test]
async fn two_endpoints_a_proxy_and_a_ca_bundle_all_reach_cloud_map() -> Result<()> {
    let lab = shop(2).await?;
    let (a, b) = (lab.a(), lab.b());
    // Each refuses the other's calls, as VPC endpoints do.
    let anywhere = (Ipv4Addr::LOCALHOST, 0).into();
    let control = lab.cloud_map.serve_plane(anywhere, Plane::Control).await?;
    let discovery = lab
        .cloud_map
        .serve_plane(anywhere, Plane::Discovery)
        .await?;
    let split = lab.controller(a).flags([
        format!("--cloud-map-endpoint={}", control.url()),
        format!("--cloud-map-discovery-endpoint={}", discovery.url()),
    ]);
    // Nothing listens on this port, so only a proxy leads anywhere.
    let closed = Port::reserve()?;
    let _split = split.env("AWS_ENDPOINT_URL", closed.url()).start().await?;
    let mut web = export_endpoints(a, WEB, 1).await?;
    web.extend(export_endpoints(b, WEB, 1).await?);

    let simulator = lab.cloud_map_server();
    let hosts = ["localhost".to_owned()];
    let front = TlsFront::posing_as(&hosts, closed.number(), simulator.addr()).await?;
    let secure = front
        .route(lab.controller(b))
        .env("AWS_ENDPOINT_URL", format!("https://localhost:{closed}"));
    let distrusting = secure.clone().without_env("AWS_CA_BUNDLE").start().await?;
    await_failure(b, WEB, &["certificate"]).await?;
    distrusting.terminate().await?;
    assert!(lab.cloud_map.calls().by("b").is_empty());

    let _trusting = secure.start().await?;
    lab.await_ready(WEB, &web).await?;
    // The API server is in NO_PROXY.
    let mut tunnels = front.requested();
    tunnels.dedup();
    assert_eq!(tunnels, [format!("localhost:{closed}")]);
    for call in lab.cloud_map.calls().by("a").iter() {
        let plane = match call.operation.as_str() {
            "DiscoverInstances" => &discovery,
            _ => &control,
        };
        assert_eq!(call.host, plane.addr().to_string(), "{call:?}");
    }
    Ok(())
}
