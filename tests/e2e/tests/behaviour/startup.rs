//! What the controller says when it cannot start, or not yet.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Result, ensure};
use mcs_lab::{
    ApiProxy, CLUSTERSET, ClusterSpec, Controller, Crds, Lab, Launch, Requests, eventually,
    throughout,
};
use serde_json::Value;

use crate::support::*;

/// Fails unless it exits with an error, and with a short message that has all these words.
async fn expect_refusal(launch: Launch, words: &[&str]) -> Result<()> {
    let controller = launch.quiet().spawn()?;
    let status = controller.await_exit().await?;
    let log = controller.log();
    ensure!(matches!(status.code(), Some(1 | 2)), "{status}:\n{log}");
    ensure!(
        words.iter().all(|word| log.contains(word)),
        "expected {words:?} in:\n{log}"
    );
    ensure!(log.lines().count() <= 8, "too long:\n{log}");
    Ok(())
}

/// Alive, but not ready.
async fn ensure_waiting(controller: &Controller) -> Result<()> {
    throughout(A_WHILE, "the controller to wait", async || {
        let (health, readiness) = (
            controller.probe("/healthz").await?,
            controller.probe("/readyz").await?,
        );
        let statuses = (health.status, readiness.status);
        ensure!(statuses == (200, 503), "the probes answer {statuses:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_bad_flag_gives_one_message_with_the_remedy() -> Result<()> {
    let lab = Lab::start(0).await?;
    let launch = Launch::without_cluster("a", &lab.cloud_map_server().url());
    let too_long = format!("--cluster-id={}", "a".repeat(64));
    for (flag, remedy) in [
        ("--no-such-flag", "--help"),
        ("--cluster-id=east.example.com", "one DNS label"),
        ("--cluster-id=East", "lower-case"),
        ("--cluster-id=", "one DNS label"),
        (too_long.as_str(), "63"),
        ("--clusterset-id=two words", "without spaces"),
        ("--mode=sideways", "both, export or import"),
        ("--change-feed=maybe", "on, off"),
        ("--cloud-map-format=pages", "instances, packed"),
        ("--poll-interval=6", "such as"),
        ("--kube-api-qps=0", "write a number"),
        ("--kube-api-page-size=0", "above zero"),
        ("--kube-api-list-timeout=0s", "above zero"),
        ("--cloud-map-rate=RegisterInstance", "RATE/BURST"),
        ("--cloud-map-rate=Frobnicate=1/1", "RegisterInstance"),
        ("--namespace-selector=team in a", "key in (a,b)"),
        ("--exclude-namespaces=Shop", "Kubernetes namespace"),
        ("--import-metadata-allow=*/team", "example.com/*"),
        ("--metrics-bind-address=8080", "HOST:PORT"),
        ("--log-level=loud", "info"),
    ] {
        let name = flag.split('=').next().unwrap_or(flag);
        expect_refusal(launch.clone().flag(flag), &[name, remedy]).await?;
    }
    expect_refusal(
        launch
            .clone()
            .flags(["--cloud-map-format=packed", "--change-feed=off"]),
        &["--change-feed=off", "--cloud-map-format=instances"],
    )
    .await?;
    expect_refusal(
        launch.env("CLOUDMAP_MCS_MODE", "sideways"),
        &["sideways", "both, export or import"],
    )
    .await?;
    assert!(lab.cloud_map.calls().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_missing_region_or_kubeconfig_or_a_taken_port_gives_one_message_with_the_remedy()
-> Result<()> {
    let lab = Lab::start(1).await?;
    let launch = lab.controller(lab.a());
    expect_refusal(launch.clone().without_env("AWS_REGION"), &["AWS_REGION"]).await?;

    let homeless = Launch::without_cluster("a", &lab.cloud_map_server().url());
    expect_refusal(homeless.clone(), &["KUBECONFIG"]).await?;
    let missing = "/nonexistent/kubeconfig";
    expect_refusal(homeless.clone().env("KUBECONFIG", missing), &["KUBECONFIG"]).await?;
    expect_refusal(homeless.flag(format!("--kubeconfig={missing}")), &[missing]).await?;

    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let flag = format!("--metrics-bind-address={}", taken.local_addr()?);
    expect_refusal(launch.flag(flag), &["--metrics-bind-address"]).await?;
    assert!(lab.cloud_map.calls().is_empty());
    Ok(())
}

#[tokio::test]
async fn it_waits_for_the_crds_and_then_for_its_identity_and_says_what_to_create() -> Result<()> {
    let spec = ClusterSpec::with_crds(Crds::None);
    let lab = Lab::start_with(&[spec], mcs_lab::quick_cloud_map()).await?;
    let controller = lab.controller(lab.a()).without_identity_flags().spawn()?;

    controller.await_log("cloudmap-mcs crds").await?;
    ensure_waiting(&controller).await?;
    let printed = lab.controller(lab.a()).run(&["crds"]).await?.success()?;
    lab.a().apply_yaml(&printed).await?;

    let line = controller.await_log("cluster.clusterset.k8s.io").await?;
    assert!(
        line.contains("ClusterProperty") && line.contains("--cluster-id"),
        "{line}"
    );
    ensure_waiting(&controller).await?;
    let lines = complaints(&controller);
    let message =
        |line: &String| serde_json::from_str::<Value>(line).map(|line| line["message"].to_string());
    let mut messages = sorted(lines.iter().map(message).collect::<Result<Vec<_>, _>>()?);
    messages.dedup();
    assert_eq!(messages.len(), lines.len(), "it repeats itself: {lines:#?}");
    assert!(lab.cloud_map.calls().is_empty());

    lab.a().set_identity("east", CLUSTERSET).await?;
    controller.await_ready().await?;
    let pods = lab.a().export_service(WEB, 1).await?;
    lab.await_ready(WEB, &pods).await?;
    assert_eq!(cluster_ids(&lab.await_instances(WEB, 1).await?), ["east"]);

    // The folder and the subcommand give the same definitions.
    lab.a()
        .kubectl(&["diff", "--server-side", "-f", "crds"])
        .await?
        .success()?;
    Ok(())
}

#[tokio::test]
async fn it_is_not_ready_before_its_lists_are_in_and_sigterm_ends_that_wait_too() -> Result<()> {
    let lab = Lab::start(1).await?;
    let proxy = ApiProxy::start(lab.a()).await?;
    let slices = Requests::lists().of("endpointslices");
    proxy.fail(slices.clone(), 503);
    let controller = lab.controller(lab.a()).user(proxy.user()).spawn()?;
    eventually("a list of EndpointSlices", async || {
        ensure!(!proxy.seen(slices.clone()).is_empty(), "there was none");
        Ok(())
    })
    .await?;
    ensure_waiting(&controller).await?;
    assert_eq!(controller.terminate().await?.code(), Some(0));
    Ok(())
}

#[tokio::test]
async fn flags_can_be_given_in_the_environment_and_logs_can_be_plain_text() -> Result<()> {
    let lab = Lab::start(1).await?;
    let launch = lab.controller(lab.a()).without_identity_flags();
    let controller = launch
        .env("CLOUDMAP_MCS_CLUSTER_ID", "east")
        .env("CLOUDMAP_MCS_CLUSTERSET_ID", CLUSTERSET)
        .env("CLOUDMAP_MCS_LOG_FORMAT", "text")
        .start()
        .await?;
    lab.a().export_service(WEB, 1).await?;
    assert_eq!(cluster_ids(&lab.await_instances(WEB, 1).await?), ["east"]);
    controller
        .await_log(&format!("reconcile{{controller=\"export\" service={WEB}}}"))
        .await?;
    let log = controller.log();
    assert!(
        log.contains(" INFO ") && !log.starts_with('{') && !log.contains('\u{1b}'),
        "{log}"
    );
    Ok(())
}

#[tokio::test]
async fn a_json_log_line_names_its_span_beside_its_own_fields() -> Result<()> {
    let (lab, controllers) = clusterset(1).await?;
    lab.a().export_service(WEB, 1).await?;
    let line = controllers[0].await_log("\"imported\"").await?;
    let entry: serde_json::Value = serde_json::from_str(&line)?;
    let span = serde_json::json!({"name": "reconcile", "controller": "import", "service": WEB});
    assert!(entry["span"] == span && entry["service"] == WEB, "{line}");
    Ok(())
}
