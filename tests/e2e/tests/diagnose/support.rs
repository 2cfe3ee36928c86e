//! What several topics need.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cloudmap_sim::{Attributes, Permissions, ServiceSpec};
use mcs_e2e::records::{attributes, aws_controller_record};
use mcs_lab::api::{elements, text};
use mcs_lab::tools::repository;
use mcs_lab::{CLUSTERSET, Cluster, Kind, Lab, Launch, Output};
use serde_json::{Value, json};

pub const WEB: &str = "shop/web";
pub const FEED_NAMESPACE: &str = "cloudmap-mcs.internal";
/// Makes the heartbeat 2 s, so that a beacon is silent after 9 s.
pub const SHORT_TTL: &str = "8s";

/// Somebody with AWS credentials and the clusterset's id, and no cluster.
pub fn operator(lab: &Lab) -> Launch {
    Launch::without_cluster("operator", &lab.cloud_map_server().url())
        .without_identity_flags()
        .flag(format!("--clusterset-id={CLUSTERSET}"))
}

/// Gives the operator no more than a policy in `config/iam` allows.
pub fn restrict_operator(lab: &Lab, policy: &str) -> Result<()> {
    let path = repository().join(format!("config/iam/{policy}.json"));
    let policy: Value = serde_json::from_str(&std::fs::read_to_string(path)?)?;
    let statements = elements(&policy["Statement"]).iter();
    let actions = statements.flat_map(|statement| elements(&statement["Action"]));
    let permissions = Permissions::only(actions.map(text));
    lab.cloud_map
        .configure(|config| config.caller("operator").permissions = permissions);
    Ok(())
}

/// Runs a subcommand, given as words. A test that fails shows what it printed.
pub async fn run(launch: &Launch, line: &str) -> Result<Output> {
    let output = launch
        .clone()
        .run(&line.split(' ').collect::<Vec<_>>())
        .await?;
    println!(
        "$ cloudmap-mcs {line}\n{}{}[{}]\n",
        output.stderr, output.stdout, output.status
    );
    Ok(output)
}

/// The JSON answer, whatever the exit status.
pub async fn report(launch: &Launch, line: &str) -> Result<Value> {
    Ok(serde_json::from_str(
        &run(launch, &format!("{line} -o json")).await?.stdout,
    )?)
}

/// Fails unless the command exits with `code` and says all of `words`, however it spaces them.
pub async fn expect(launch: &Launch, line: &str, code: i32, words: &[&str]) -> Result<()> {
    let output = run(launch, line).await?;
    ensure!(
        output.status.code() == Some(code),
        "{line} ended with {}",
        output.status
    );
    let said = output
        .text()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    for word in words {
        ensure!(said.contains(word), "{line} does not say {word:?}");
    }
    Ok(())
}

/// The element of an array that has this value in this field.
pub fn entry<'a>(array: &'a Value, field: &str, value: &str) -> Result<&'a Value> {
    let found = elements(array).iter().find(|entry| entry[field] == value);
    found.with_context(|| format!("nothing has the {field} {value} in {array}"))
}

/// A ready pod at the port `http`, as the AWS controller writes it.
pub fn plain_record(cluster: &str, address: &str) -> Attributes {
    let mut record = aws_controller_record(cluster, address, 1000);
    record.insert("NODENAME".into(), "node".into());
    record
}

/// The same as cloudmap-mcs writes it, in a cluster with the UID `uid-of-<id>`.
pub fn record(cluster: &str, address: &str) -> Attributes {
    let ports = json!([{"name": "http", "protocol": "TCP", "port": 80}]);
    let spec =
        json!({"type": "ClusterSetIP", "created": 1000, "ports": ports, "ipFamilies": ["IPv4"]});
    let mut record = plain_record(cluster, address);
    record.insert("MCS_SPEC".into(), format!("1;uid-of-{cluster};1;{spec}"));
    record
}

/// A beacon that was last written long ago, and is silent after 5 s.
pub fn beacon(cluster: &str, heartbeat: u64) -> Attributes {
    attributes(&[
        ("MCS_BEACON", "1"),
        ("CLUSTER_ID", cluster),
        ("MCS_CLUSTERSET_ID", CLUSTERSET),
        ("MCS_UID", &format!("uid-of-{cluster}")),
        ("MCS_CLAIMED", "1000"),
        ("MCS_EPOCH", "1000"),
        ("MCS_HEARTBEAT", &heartbeat.to_string()),
        ("MCS_INTERVAL", "100"),
        ("MCS_SEQUENCE", "0"),
        ("MCS_FORGOTTEN", "0"),
        ("MCS_WRITTEN", "1700000000000"),
    ])
}

pub fn put_beacon(lab: &Lab, cluster: &str, heartbeat: u64) {
    lab.cloud_map.admin().put_instance(
        FEED_NAMESPACE,
        CLUSTERSET,
        cluster,
        beacon(cluster, heartbeat),
    );
}

/// Keeps a cluster's beacon moving, until dropped.
pub async fn beat(lab: &Lab, cluster: &str) {
    for heartbeat in 2.. {
        put_beacon(lab, cluster, heartbeat);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Makes a service that is described as one that cloudmap-mcs created.
pub fn create_our_service(lab: &Lab, namespace: &str, name: &str) {
    let admin = lab.cloud_map.admin();
    let id = admin.create_namespace(namespace);
    let description = format!("Managed by cloudmap-mcs in namespace {namespace} ({id})");
    admin.create_service_with(namespace, name, ServiceSpec::described(&description));
}

/// Installs the chart, and returns its controller, which runs as no pod here.
pub async fn install(lab: &Lab, cluster: &Cluster, values: &str) -> Result<Launch> {
    let identity = format!(
        "clusterId={},clustersetId={CLUSTERSET},aws.region={}",
        cluster.name(),
        mcs_lab::REGION
    );
    let set = format!("--set={identity},clusterTtl={SHORT_TTL},{values}");
    let command = [
        "install",
        "mcs",
        "charts/cloudmap-mcs",
        "-n",
        "mcs",
        "--create-namespace",
        &set,
    ];
    cluster.helm(&command).await?.success()?;
    let ready = json!({"status": {"replicas": 2, "readyReplicas": 2}});
    let deployment = cluster
        .patch(Kind::DEPLOYMENT, "mcs", "cloudmap-mcs/status", &ready)
        .await?;
    let launch = lab
        .controller(cluster)
        .without_identity_flags()
        .user(&cluster.service_account_user("mcs", "cloudmap-mcs").await?)
        // A pod would know its own namespace.
        .env("CLOUDMAP_MCS_LEADER_ELECTION_NAMESPACE", "mcs");
    let variables =
        elements(&deployment["spec"]["template"]["spec"]["containers"][0]["env"]).iter();
    let launch = variables.fold(launch, |launch, variable| {
        launch.env(&text(&variable["name"]), text(&variable["value"]))
    });
    // It runs on this machine, and the pods are made up.
    Ok(launch.env(mcs_lab::CHECKS, "false"))
}
