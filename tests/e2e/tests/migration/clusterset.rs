//! One clusterset with both controllers. The simulation tests hold the delays and call rates.

use std::time::Duration;

use anyhow::{Result, ensure};
use mcs_lab::{Endpoint, eventually};
use serde_json::json;

use crate::fixtures::{self, visible};
use crate::support::*;

const POLLING: &str = "cloudmap_mcs_polling";

#[tokio::test]
async fn the_aws_controller_sees_every_ready_endpoint_and_nothing_that_it_would_mishandle()
-> Result<()> {
    let lab = shop(1).await?;
    let cluster = lab.a();
    let _controller = lab.controller(cluster).start().await?;

    let mut web = export_endpoints(cluster, WEB, 3).await?;
    export_endpoints(cluster, "shop/empty", 0).await?;
    let mut pods = Vec::new();
    for (key, spec) in [
        ("shop/dual", json!({"ipFamilyPolicy": "RequireDualStack"})),
        ("shop/six", json!({"ipFamilies": ["IPv6"]})),
        ("shop/portless", json!({"clusterIP": "None", "ports": null})),
        ("shop/unnamed", json!({"ports": [{"port": 80}]})),
        (
            "shop/shared",
            json!({"ports": [{"name": "a", "port": 80, "targetPort": 8080}, {"name": "b", "port": 81, "targetPort": 8080}]}),
        ),
    ] {
        cluster.create_service_with(key, spec).await?;
        pods.push(cluster.add_pod(key).await?);
        cluster.export(key).await?;
    }
    // One port name that leads to two numbers, as during a rollout that moves a named port.
    let moving = export_endpoints(cluster, "shop/moving", 2).await?;
    let other_port = json!({"ports": [{"name": "http", "port": 9090, "protocol": "TCP"}]});
    cluster
        .write_slice_with("shop/moving", 1, &cluster.new_endpoints(1), other_port)
        .await?;

    for (key, instances, routes) in [
        (WEB, 3, http_routes(&web)),
        ("shop/empty", 1, vec![]),
        ("shop/dual", 2, vec![format!("{} http:8080", pods[0].ip)]),
        ("shop/six", 1, vec![format!("{} http:8080", pods[1].ipv6)]),
        ("shop/portless", 1, vec![]),
        ("shop/unnamed", 1, vec![format!("{} :80", pods[3].ip)]),
        ("shop/shared", 2, vec![format!("{} a:8080", pods[4].ip)]),
        ("shop/moving", 3, http_routes(&moving)),
        (FEED, 1, vec![]),
    ] {
        lab.await_instances(key, instances).await?;
        await_visible(&lab, key, &routes).await?;
    }

    // It never updates readiness, so an endpoint that is not ready must leave its sight.
    web[0] = Endpoint::unready(&web[0].address);
    web[1] = Endpoint::terminating(&web[1].address);
    cluster.write_slice(WEB, 0, &web).await?;
    await_visible(&lab, WEB, &http_routes(&web[2..])).await?;
    assert_eq!(lab.instances(WEB)?.len(), 3);
    web[0].ready = true;
    cluster.write_slice(WEB, 0, &web).await?;
    await_visible(&lab, WEB, &http_routes(&[web[0].clone(), web[2].clone()])).await?;

    cluster.write_slice("shop/moving", 0, &[]).await?;
    lab.await_instances("shop/moving", 1).await?;
    eventually("the remaining port to show", async || {
        let routes = visible(&lab, "shop/moving")?;
        ensure!(matches!(&routes[..], [one] if one.ends_with("http:9090")));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn its_exports_are_polled_and_never_stale_until_it_is_migrated() -> Result<()> {
    const TTL: Duration = Duration::from_secs(8);
    let lab = shop(2).await?;
    let (a, b) = (lab.a(), lab.b());
    let flags = ["--poll-interval=1s", "--cluster-ttl=8s"];
    let ours = lab.controller(a).flags(flags).start().await?;
    let mut local = export_endpoints(a, WEB, 1).await?;
    a.patch_service(WEB, json!({"sessionAffinity": "ClientIP"}))
        .await?;

    // Cluster b goes back to the AWS controller, and leaves its beacon behind.
    let left = lab.controller(b).flags(flags).start().await?;
    let mut remote = export_endpoints(b, WEB, 2).await?;
    a.await_ready(WEB, local.iter().chain(&remote)).await?;
    left.terminate().await?;
    fixtures::publish(&lab, WEB, "b", &remote)?;
    fixtures::hold_lease(b, 1).await?;
    ours.await_metric(POLLING, &[("reason", "peer_without_beacon")], |on| {
        on == 1.0
    })
    .await?;
    a.ensure_ready(WEB, local.iter().chain(&remote), TTL + A_WHILE)
        .await?;
    assert_eq!(lab.instances(FEED)?.len(), 2);
    let status = lab.controller(a).run(&["status"]).await?.text();
    assert!(
        status.contains("No beacon speaks for instances of b"),
        "{status}"
    );

    // Its records say nothing of affinity, which is no conflict.
    a.await_condition(WEB, "Conflict=False").await?;
    assert_eq!(a.import(WEB).await?["spec"]["sessionAffinity"], "ClientIP");

    remote[0].ready = false;
    remote.extend(b.new_endpoints(1));
    b.write_slice(WEB, 0, &remote).await?;
    fixtures::publish(&lab, WEB, "b", &remote)?;
    a.await_ready(WEB, local.iter().chain(&remote[1..])).await?;
    let headless = b.new_endpoints(1);
    fixtures::publish_as(&lab, "shop/db", "b", &headless, "Headless")?;
    a.await_ready("shop/db", &headless).await?;
    assert_eq!(a.import("shop/db").await?["spec"]["type"], "Headless");

    // Nothing in b exports shop/db, so its new controller withdraws that.
    left.respawn()?;
    ours.await_metric(POLLING, &[], |on| on == 0.0).await?;
    ours.await_log("polling is off").await?;
    a.await_no_import("shop/db").await?;
    local.extend(remote.drain(1..));
    lab.await_ready(WEB, &local).await
}
