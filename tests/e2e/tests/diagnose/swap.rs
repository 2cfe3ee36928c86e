//! Retiring a cluster: what `status`, `doctor` and `prune` say on the way.

use anyhow::{Result, ensure};
use cloudmap_sim::{Effect, Fault};
use mcs_lab::{Cluster, Kind, Lab, eventually};
use serde_json::{Value, json};

use crate::support::*;

const ALONE: &str = "shop/alone";

async fn export(cluster: &Cluster, key: &str, count: usize) -> Result<()> {
    cluster
        .create_service_with_endpoints(key, &cluster.new_endpoints(count))
        .await?;
    cluster.export(key).await.map(drop)
}

fn annotation(name: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {format!("cloudmap-mcs.internal/{name}"): value}}})
}

#[tokio::test]
async fn a_cluster_is_free_to_go_only_when_no_service_sends_it_traffic() -> Result<()> {
    let lab = Lab::start(2).await?;
    let (a, b, operator) = (lab.a(), lab.b(), operator(&lab));
    lab.create_namespace("shop").await?;
    let controllers = lab
        .start_controllers_with(&[&format!("--cluster-ttl={SHORT_TTL}")])
        .await?;
    let in_b = lab.controller(b);
    export(a, WEB, 20).await?;
    export(b, WEB, 2).await?;
    export(a, ALONE, 1).await?;
    let says = async |launch, line: &str, code, words: &[&str]| {
        eventually(line, async || expect(launch, line, code, words).await).await
    };

    a.patch(
        Kind::NAMESPACE,
        "",
        "kube-system",
        &annotation("drain", "true"),
    )
    .await?;
    says(
        &operator,
        "status",
        0,
        &["a 20/20 drained (OVERRIDDEN: gets 90.9%)"],
    )
    .await?;
    says(
        &in_b,
        "status shop/web",
        0,
        &["90.9% is drained, but the other clusters cannot", "9.1% -"],
    )
    .await?;
    let both = [
        "shop/alone 100% of the traffic",
        "shop/web 90.9% of the traffic: a is drained, but",
    ];
    says(&operator, "status --serving=a", 1, &both).await?;
    let labels = [("source_cluster", "a"), ("request", "drained")];
    controllers[1]
        .await_metric("cloudmap_mcs_overridden_imports", &labels, |count| {
            count == 2.0
        })
        .await?;

    // This importer's own settings free nothing.
    b.patch(
        Kind::NAMESPACE,
        "",
        "kube-system",
        &annotation("avoid", "a"),
    )
    .await?;
    says(
        &in_b,
        "status shop/web",
        0,
        &["0% is drained, is avoided", "2 endpoints in cluster b."],
    )
    .await?;
    expect(&in_b, "status --serving=a", 1, &both).await?;

    let preview = report(&operator, "prune --cluster=a --force").await?;
    ensure!(preview["lastExporterOf"] == json!([ALONE]), "{preview}");
    let preview = run(&operator, "prune --cluster=a --force")
        .await?
        .success()?;
    ensure!(
        preview.starts_with("WARNING")
            && preview
                .lines()
                .next()
                .is_some_and(|line| line.ends_with(ALONE))
    );

    a.patch(
        Kind::NAMESPACE,
        "",
        "kube-system",
        &annotation("weight", "0"),
    )
    .await?;
    export(b, ALONE, 1).await?;
    says(
        &operator,
        "status --serving=a",
        0,
        &["No service sends traffic to cluster a"],
    )
    .await?;
    expect(
        &operator,
        "status --serving=blue",
        1,
        &["no cluster \"blue\""],
    )
    .await?;
    let fault = Fault::new(Effect::AccessDenied)
        .caller("operator")
        .operation("ListServices");
    let fault = lab.cloud_map.inject(fault);
    expect(
        &operator,
        "status --serving=a",
        1,
        &["services may be missing"],
    )
    .await?;
    lab.cloud_map.clear_fault(fault);

    // A typo, a flag that is overridden, and a peer that follows no policy.
    b.patch(Kind::EXPORT, "shop", "web", &annotation("weight", "5O"))
        .await?;
    b.patch(Kind::EXPORT, "shop", "alone", &annotation("perfer", "b"))
        .await?;
    b.patch(
        Kind::NAMESPACE,
        "",
        "kube-system",
        &annotation("drain", "false"),
    )
    .await?;
    let here = &report(&in_b, "status shop/web").await?["here"];
    ensure!(
        here["export"] == "2 ready endpoints" && here["disagreements"] == json!([]),
        "{here}"
    );
    lab.cloud_map
        .admin()
        .put_instance("shop", "legacy", "old", plain_record("c", "10.3.0.1"));
    says(
        &operator,
        "status --serving=a",
        1,
        &["cluster c runs the AWS controller"],
    )
    .await?;
    let doctor = report(&in_b, "doctor --drained").await?;
    for (check, words) in [
        ("Annotations", "overrides --drained"),
        (
            "Annotations",
            "shop/web: The annotation cloudmap-mcs.internal/weight cannot be \"5O\"",
        ),
        (
            "Annotations",
            "nearest known one is cloudmap-mcs.internal/prefer",
        ),
        ("Traffic policies", "c runs the AWS controller"),
    ] {
        let found = entry(&doctor["checks"], "name", check)?;
        let message = found["message"].as_str().unwrap_or_default();
        ensure!(
            found["result"] == "warn" && message.contains(words),
            "{found}"
        );
    }
    Ok(())
}
