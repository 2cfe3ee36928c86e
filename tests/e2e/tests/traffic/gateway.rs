//! Traefik in front of an import, with the manual's Ingress and HTTPRoute.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Result, ensure};
use kube::Client;
use mcs_e2e::manual::{documented, documented_as, shell};
use mcs_lab::nodes::{self, SERVER_PORT};
use mcs_lab::port::Port;
use mcs_lab::process::Process;
use mcs_lab::{Cluster, Kind, eventually, tools, web};
use serde_json::json;

const WEB: &str = "shop/web";

/// One pod that answers HTTP with its cluster's name.
async fn deploy(cluster: &Cluster, name: &str) -> Result<()> {
    let script = format!(
        r"while read -r line && test ${{#line}} -gt 1; do true; done; printf 'HTTP/1.0 200 OK\r\n\r\n{name}'"
    );
    let server = json!({
        "args": [format!("TCP-LISTEN:{SERVER_PORT},fork,reuseaddr"), "SYSTEM:eval $SCRIPT"],
        "env": [{"name": "SCRIPT", "value": script}],
    });
    cluster.create_service(WEB).await?;
    cluster.export(WEB).await?;
    cluster
        .deploy_servers(Kind::DEPLOYMENT, WEB, &json!({}), &server)
        .await
}

/// Waits until so many requests in a row are answered by each cluster, or `failed`.
async fn await_split(client: &Client, expected: &[(&str, usize)]) -> Result<()> {
    let expected = BTreeMap::from_iter(
        expected
            .iter()
            .map(|(who, count)| (who.to_string(), *count)),
    );
    eventually(&format!("the split {expected:?}"), async || {
        let mut found = BTreeMap::new();
        for _ in 0..expected.values().sum() {
            let reply = web::get(client, "/").await?;
            let who = if reply.status == 200 {
                reply.body
            } else {
                "failed".into()
            };
            *found.entry(who).or_default() += 1;
        }
        ensure!(found == expected, "it is {found:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_ingress_and_a_route_split_requests_and_fail_over_as_the_manual_says() -> Result<()> {
    let Some(lab) = nodes::enter_test().await? else {
        return Ok(());
    };
    // The gateway is in green.
    let (blue, green) = (lab.a(), lab.b());
    let start = |cluster, id| {
        let ids = [format!("--cluster-id={id}"), "--clusterset-id=lab".into()];
        lab.controller(cluster)
            .without_identity_flags()
            .flags(ids)
            .start()
    };
    let _controllers = tokio::try_join!(start(blue, "blue"), start(green, "green"))?;
    lab.create_namespace("shop").await?;
    let run = async |script: &str| shell(green.kubeconfig(), script).await?.success();
    let crds = nodes::gateway_api_crds();
    run(&format!("kubectl create -f '{}/'", crds.display())).await?;
    tokio::try_join!(deploy(blue, "blue"), deploy(green, "green"))?;

    let port = Port::reserve()?;
    let mut traefik = Command::new(tools::find("traefik").await?);
    traefik
        .env("KUBECONFIG", green.kubeconfig())
        .arg(format!("--entrypoints.web.address={}", port.address()))
        .args(["--global.checknewversion=false", "--log.level=info"])
        .args([
            "--providers.kubernetesingress",
            "--providers.kubernetesgateway",
        ]);
    let _traefik = Process::spawn(&traefik, &nodes::output_folder().join("traefik.log"))?;
    let client = web::client(&port.url())?;
    let classes = format!(
        "---
{{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {{name: traefik}},
           spec: {{controller: traefik.io/ingress-controller}}}}
---
{{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {{name: traefik}},
  spec: {{controllerName: traefik.io/gateway-controller}}}}
---
{{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {{name: gateway, namespace: shop}},
  spec: {{gatewayClassName: traefik, listeners: [{{name: web, protocol: HTTP, port: {port}}}]}}}}"
    );
    green.apply_yaml(&classes).await?;

    green.await_import_condition(WEB, "Serving=True").await?;
    let ingress = documented("traffic.md", "An Ingress")?;
    run(&ingress.replace("shop.example.com", "")).await?;
    await_split(&client, &[("blue", 10), ("green", 10)]).await?;
    run("kubectl -n shop delete ingress web").await?;

    run(&documented("traffic.md", "Gateway API weights")?).await?;
    let route = documented_as("yaml", "traffic.md", "Gateway API weights")?;
    green.apply_yaml(&route).await?;
    await_split(&client, &[("blue", 198), ("green", 2)]).await?;
    let scale_blue = async |replicas: usize| {
        let patch = json!({"spec": {"replicas": replicas}});
        blue.patch(Kind::DEPLOYMENT, "shop", "web", &patch).await
    };
    scale_blue(0).await?;
    await_split(&client, &[("failed", 99), ("green", 1)]).await?;

    // With the derived Service in place of blue's, it fails over and comes back.
    let derived = green
        .await_import_condition(WEB, "DerivedService=True")
        .await?;
    run("kubectl -n shop annotate serviceexport web cloudmap-mcs.internal/weight=0").await?;
    green
        .apply_yaml(&route.replace("web-blue", &derived.message))
        .await?;
    await_split(&client, &[("green", 100)]).await?;
    scale_blue(1).await?;
    await_split(&client, &[("blue", 198), ("green", 2)]).await?;
    scale_blue(0).await?;
    await_split(&client, &[("green", 100)]).await
}
