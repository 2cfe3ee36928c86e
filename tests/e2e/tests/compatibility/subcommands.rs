//! The JSON and the exit codes of `status`, `doctor` and `prune`, as a cluster is lost and removed.

use anyhow::{Context, Result, ensure};
use mcs_lab::api::{elements, text};
use mcs_lab::{Kind, Lab, Launch, eventually};
use serde_json::{Value, json};

use crate::golden::{self, for_each_field, keyed};
use crate::scenario::{self, NAMESPACE, Storage};
use crate::stored::cluster;

/// Sentences are for people, and may be reworded.
fn mask(value: &mut Value) {
    match value {
        Value::String(_) => *value = json!("<text>"),
        Value::Number(_) => *value = json!("<number>"),
        Value::Array(list) => list.iter_mut().for_each(mask),
        _ => {}
    }
}

fn elements_mut(list: &mut Value) -> impl Iterator<Item = &mut Value> {
    list.as_array_mut().into_iter().flatten()
}

/// In release 0.2.0 a cluster with default flags had none. They count among its instances.
fn leave_out_pages(cluster: &mut Value) {
    if let (Some(pages), Some(all)) = (cluster["pages"].as_u64(), cluster["instances"].as_u64()) {
        (cluster["pages"], cluster["instances"]) = (Value::Null, json!(all - pages));
    }
}

fn comparable(answer: &Value) -> Result<Value> {
    let mut masked = answer.clone();
    for_each_field(&mut masked, &|key, value| match key {
        "message"
        | "remedy"
        | "errors"
        | "notes"
        | "export"
        | "import"
        | "conditions"
        | "disagreements"
        | "heartbeatAgeSeconds"
        | "keptIp"
        | "retiredIps" => mask(value),
        "checks" => *value = keyed(value, "name"),
        "clusters" => elements_mut(value).for_each(leave_out_pages),
        "items" => {
            let is_mirror = |item: &&Value| !text(&item["name"]).contains("/_pages.");
            *value = elements(value).iter().filter(is_mirror).cloned().collect();
        }
        _ => {}
    });
    Ok(masked)
}

fn comparable_but_for_polling(answer: &Value) -> Result<Value> {
    let mut masked = comparable(answer)?;
    golden::remove(&mut masked["json"]["polling"], &["on", "reason"]);
    Ok(masked)
}

async fn answer(launch: &Launch, line: &str) -> Result<Value> {
    let line = format!("{line} -o json");
    let words: Vec<_> = line.split(' ').collect();
    let output = launch.clone().run(&words).await?;
    let json: Value = serde_json::from_str(&output.stdout).context(output.text())?;
    Ok(json!({"command": line, "exitCode": output.status.code(), "json": json}))
}

async fn check(name: &str, launch: &Launch, line: &str) -> Result<()> {
    let observe = async || answer(launch, line).await;
    golden::await_match(&format!("subcommands/{name}"), comparable, observe).await
}

/// For a command that answers otherwise the second time.
async fn check_once(name: &str, launch: &Launch, line: &str) -> Result<()> {
    let answer = comparable(&answer(launch, line).await?)?;
    golden::check(&format!("subcommands/{name}"), answer)
}

async fn await_stale_mark(lab: &Lab) -> Result<()> {
    eventually("the slices of b to be marked stale", async || {
        let of_b = "multicluster.kubernetes.io/source-cluster=b";
        let slices = lab.a().list(Kind::SLICE, NAMESPACE, of_b).await?;
        let is_stale = |slice: &Value| {
            slice["metadata"]["annotations"]["cloudmap-mcs.internal/stale"] == "true"
        };
        ensure!(
            !slices.is_empty() && slices.iter().all(is_stale),
            "{slices:#?}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn every_answer_keeps_its_fields_and_its_exit_code() -> Result<()> {
    let lab = Lab::start(2).await?;
    scenario::set_up(&lab).await?;
    let controllers = scenario::start(&lab, Storage::PerNamespace, &["--cluster-ttl=8s"]).await?;
    scenario::play(&lab, &controllers).await?;
    let (in_a, in_b) = (lab.controller(lab.a()), lab.controller(lab.b()));
    let lost =
        Launch::without_cluster("operator", &lab.cloud_map_server().url()).without_identity_flags();

    check("status", &in_a, "status").await?;
    check("status-of-a-service", &in_a, "status shop/web").await?;
    check("status-of-no-service", &in_a, "status shop/missing").await?;
    check("status-without-an-identity", &lost, "status").await?;
    check("doctor", &in_a, "doctor").await?;
    check("doctor-without-a-cluster", &lost, "doctor").await?;
    check("prune-of-a-live-cluster", &in_a, "prune --cluster=b").await?;

    controllers[1].kill();
    await_stale_mark(&lab).await?;
    eventually("b to fall silent", async || {
        let clusters = &answer(&in_a, "status").await?["json"]["clusters"];
        let states: Vec<_> = elements(clusters)
            .iter()
            .map(|one| text(&one["state"]))
            .collect();
        ensure!(states == ["live", "silent"], "{clusters}");
        Ok(())
    })
    .await?;
    let imports = async || cluster::read(lab.a()).await;
    golden::await_match("stored/stale-peer", cluster::comparable_imports, imports).await?;
    // Release 0.2.0 said that polling was off here, while its controller polled.
    let silent = "subcommands/status-with-a-silent-cluster";
    let observe = async || answer(&in_a, "status").await;
    golden::await_match(silent, comparable_but_for_polling, observe).await?;
    check(
        "prune-for-rollback",
        &in_a,
        "prune --cluster=b --for-rollback",
    )
    .await?;
    check_once("prune-of-a-lost-cluster", &in_a, "prune --cluster=b --yes").await?;
    check("prune-of-empty-services", &in_a, "prune --empty").await?;

    let left_behind = include_str!("scenario/aws-controller.yaml");
    lab.b().apply_yaml(left_behind).await?;
    scenario::put_aws_controller_record(&lab, "legacy", "c", "10.3.0.1");
    scenario::put_aws_controller_record(&lab, "cart", "b", "10.2.1.1");
    scenario::put_aws_controller_record(&lab, "withdrawn", "b", "10.2.2.1");
    check("status-with-the-aws-controller", &in_a, "status").await?;
    check("doctor-before-a-takeover", &in_b, "doctor --takeover").await
}
