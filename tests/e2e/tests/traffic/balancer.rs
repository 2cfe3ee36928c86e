//! Clusters whose pods have no route to each other, joined by a stand-in for a load balancer.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use mcs_lab::Kind;
use mcs_lab::nodes::{self, SERVER_PORT};
use serde_json::json;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};

use crate::{answers_of, await_answers};

const WEB: &str = "shop/web";
const TARGET: &str = "web.shop.svc.clusterset.local:80";
const HOST: &str = "web.nlb.test";
/// Free addresses on the lab's bridge.
const ADDRESSES: [&str; 2] = ["10.200.0.101", "10.200.0.102"];

/// The lab has network and mount namespaces of its own, so nothing outside it changes.
fn in_lab(script: &str) -> Result<()> {
    let output = Command::new("sh").args(["-ec", script]).output()?;
    ensure!(output.status.success(), "{script}: {output:?}");
    Ok(())
}

/// Passes connections on to the Service's node port, as an NLB with instance targets does.
async fn balance(listener: TcpListener, node_port: String) {
    while let Ok((mut client, _)) = listener.accept().await {
        if let Ok(mut node) = TcpStream::connect(&node_port).await {
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut node).await });
        }
    }
}

#[tokio::test]
async fn a_client_reaches_an_export_through_its_balancer_and_follows_the_name() -> Result<()> {
    let Some(lab) = nodes::enter_test().await? else {
        return Ok(());
    };
    let (a, b) = (lab.a(), lab.b());
    in_lab("ip -n a route del 10.2.0.0/24; ip -n b route del 10.1.0.0/24")?;
    let hosts = tempfile::NamedTempFile::new()?;
    let resolve_to =
        |address: &str| fs::write(&hosts, format!("127.0.0.1 localhost\n{address} {HOST}\n"));
    resolve_to(ADDRESSES[0])?;
    in_lab(&format!(
        "mount --no-mtab --bind {} /etc/hosts",
        hosts.path().display()
    ))?;

    let controllers = lab.start_controllers().await?;
    lab.create_namespace("shop").await?;
    let service = a
        .create_service_with(WEB, json!({"type": "LoadBalancer"}))
        .await?;
    let node_port = format!("10.200.0.11:{}", service["spec"]["ports"][0]["nodePort"]);
    let mut balancers = Vec::new();
    for address in ADDRESSES {
        in_lab(&format!("ip addr add {address}/24 dev lab"))?;
        let listener = TcpListener::bind((address, 80)).await?;
        balancers.push(tokio::spawn(balance(listener, node_port.clone())));
    }
    let status = json!({"status": {"loadBalancer": {"ingress": [{"hostname": HOST}]}}});
    a.patch(Kind::SERVICE, "shop", "web/status", &status)
        .await?;
    let via = json!({"metadata": {"annotations": {"cloudmap-mcs.internal/via": "load-balancer"}}});
    a.export_with(WEB, via).await?;
    a.deploy_servers(Kind::DEPLOYMENT, WEB, &json!({"replicas": 1}), &json!({}))
        .await?;
    let (pods, client) = (answers_of(a, WEB).await?, b.start_client("shop").await?);
    await_answers(&client, TARGET, &pods).await?;
    let pod = a.list(Kind::POD, "shop", "app=web").await?;
    let pod = mcs_lab::api::text(&pod[0]["status"]["podIP"]);
    a.await_ready(WEB, [pod.as_str()]).await?;
    assert!(
        client
            .ask(&format!("{pod}:{SERVER_PORT}"), 1)
            .await
            .is_err()
    );

    resolve_to(ADDRESSES[1])?;
    b.await_ready(WEB, [ADDRESSES[1]]).await?;
    balancers[0].abort();
    await_answers(&client, TARGET, &pods).await?;

    // A new leader that cannot resolve the name keeps the address that Cloud Map has.
    controllers[0].terminate().await?;
    fs::write(&hosts, "127.0.0.1 localhost\n")?;
    controllers[0].restart().await?;
    let failed = a.await_condition(WEB, "Ready=False").await?;
    assert!(failed.message.contains(HOST), "{failed:?}");
    b.ensure_ready(WEB, [ADDRESSES[1]], std::time::Duration::from_secs(5))
        .await?;
    client.ask(TARGET, 5).await?;
    Ok(())
}
