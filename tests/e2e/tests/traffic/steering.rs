//! Traffic policy, as clients behind kube-proxy and DNS see it.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use mcs_e2e::manual::{documented, shell};
use mcs_lab::api::elements;
use mcs_lab::nodes::{self, ClientPod, SteadyRequests};
use mcs_lab::{Cluster, Kind, Launch, eventually};
use serde_json::{Value, json};

use crate::{answers_of, await_answers};

const WEB: &str = "shop/web";
const TARGET: &str = "web.shop.svc.clusterset.local:80";
const PODS: usize = 2;
/// Four standard deviations of a share that is measured by this many requests are at most 10 points.
const SAMPLE: usize = 400;
const TOLERANCE: f64 = 11.0;

async fn set_weight(cluster: &Cluster, weight: &str) -> Result<()> {
    let script = documented("traffic.md", "A blue/green cluster upgrade")?;
    let command = script
        .lines()
        .find(|line| line.contains("weight=25"))
        .context("no step sets a weight")?;
    let command = command
        .replace("--context green ", "")
        .replace("=25", &format!("={weight}"));
    shell(cluster.kubeconfig(), &command)
        .await?
        .success()
        .map(drop)
}

/// Waits until `status` gives cluster b this percentage, and the client reaches just as many pods.
async fn await_share(launch: &Launch, client: &ClientPod, pods: [usize; 2]) -> Result<f64> {
    let expected = 100.0 * pods[1] as f64 / (pods[0] + pods[1]) as f64;
    eventually(&format!("{pods:?} pods to serve"), async || {
        let status = launch
            .clone()
            .run(&["status", WEB, "-o", "json"])
            .await?
            .success()?;
        let status: Value = serde_json::from_str(&status)?;
        let exporters = elements(&status["service"]["exporters"]);
        let printed = exporters
            .get(1)
            .and_then(|b| b["sharePercent"].as_f64())
            .context("b has no share")?;
        ensure!(
            (printed - expected).abs() <= 0.5,
            "status gives b {printed}%"
        );
        let reached = BTreeSet::from_iter(client.ask(TARGET, 50).await?);
        let of = |cluster| {
            reached
                .iter()
                .filter(|pod| pod.starts_with(cluster))
                .count()
        };
        ensure!([of("a/"), of("b/")] == pods, "it leads to {reached:?}");
        Ok(printed)
    })
    .await
}

#[tokio::test]
async fn traffic_stays_local_through_a_scale_to_zero_and_moves_by_weight_without_a_failure()
-> Result<()> {
    let Some(lab) = nodes::enter_test().await? else {
        return Ok(());
    };
    let (a, b) = (lab.a(), lab.b());
    let _controllers = lab.start_controllers().await?;
    lab.create_namespace("shop").await?;
    // A pod must outlive the moment in which kube-proxy learns of the others.
    let container = json!({"lifecycle": {"preStop": {"sleep": {"seconds": 8}}}});
    let deploy = async |cluster: &Cluster| {
        cluster.create_service(WEB).await?;
        cluster
            .deploy_servers(
                Kind::DEPLOYMENT,
                WEB,
                &json!({"replicas": PODS}),
                &container,
            )
            .await?;
        cluster.export(WEB).await
    };
    let (.., client) = tokio::try_join!(deploy(a), deploy(b), a.start_client("shop"))?;
    let (local, remote) = (answers_of(a, WEB).await?, answers_of(b, WEB).await?);
    await_answers(&client, TARGET, &(&local | &remote)).await?;

    let local_first = documented("traffic.md", "Local first")?;
    shell(a.kubeconfig(), &local_first).await?.success()?;
    await_answers(&client, TARGET, &local).await?;
    let requests = SteadyRequests::start(a, "shop", TARGET).await?;
    let tally = requests.await_more(60).await?;
    assert_eq!(BTreeSet::from_iter(tally.answers.into_keys()), local);

    let scale = async |replicas: usize| {
        let patch = json!({"spec": {"replicas": replicas}});
        a.patch(Kind::DEPLOYMENT, "shop", "web", &patch).await?;
        a.await_rollout(Kind::DEPLOYMENT, WEB).await
    };
    scale(0).await?;
    await_answers(&client, TARGET, &remote).await?;
    scale(PODS).await?;
    await_answers(&client, TARGET, &answers_of(a, WEB).await?).await?;
    requests.tally().await?.ensure_none_failed()?;

    // The swap, from a to b.
    set_weight(b, "0").await?;
    let no_preference =
        json!({"metadata": {"annotations": {"cloudmap-mcs.internal/prefer": null}}});
    a.patch(Kind::EXPORT, "shop", "web", &no_preference).await?;
    let launch = lab.controller(a);
    for (cluster, weight, pods) in [
        (b, "0", [2, 0]),
        (b, "50", [2, 1]),
        (b, "100", [2, 2]),
        (a, "50", [1, 2]),
        (a, "0", [0, 2]),
    ] {
        set_weight(cluster, weight).await?;
        let printed = await_share(&launch, &client, pods).await?;
        let sample = if pods.contains(&0) {
            SAMPLE / 8
        } else {
            SAMPLE
        };
        let answers = client.ask(TARGET, sample).await?;
        let from_b = answers.iter().filter(|pod| pod.starts_with("b/")).count();
        let measured = 100.0 * from_b as f64 / sample as f64;
        println!(
            "{} at weight {weight}: status gives b {printed}%, and it got {measured}%",
            cluster.name()
        );
        let tolerance = if pods.contains(&0) { 0.0 } else { TOLERANCE };
        ensure!(
            (measured - printed).abs() <= tolerance,
            "b got {measured}%, not {printed}%"
        );
        let serving = async || launch.clone().run(&["status", "--serving=a"]).await;
        if pods[0] == 0 {
            // Cluster a knows its own weight at once. The all-clear is for every importer, so it waits for Cloud Map.
            eventually("the all-clear", async || serving().await?.success()).await?;
        } else {
            let serving = serving().await?;
            ensure!(!serving.status.success(), "{}", serving.text());
        }
    }
    scale(0).await?;
    let tally = requests.stop().await?;
    println!("{} requests, {} failed", tally.sent(), tally.failures.len());
    tally.ensure_none_failed()
}
