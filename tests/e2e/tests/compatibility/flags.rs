//! Flags with their defaults and variables, and how a command line ends.

use anyhow::{Context, Result};
use mcs_lab::{Lab, Launch, Output};
use serde_json::{Map, Value, json};

use crate::golden::{self, set};

/// A value for every flag that the controller and the subcommands share.
const COMMON: &str = "--cluster-id=a --clusterset-id=prod --kubeconfig=/nonexistent \
    --kube-api-qps=0.5 --kube-api-burst=40 --kube-api-timeout=500ms --kube-api-list-timeout=1m30s \
    --kube-api-page-size=100 --cloud-map-region=eu-west-1 --cloud-map-namespace=mesh.internal \
    --prefer-namespace=ns-abcdefgh12345678,444455556666 \
    --cloud-map-role-arn=arn:aws:iam::444455556666:role/mesh --cloud-map-external-id=secret \
    --cloud-map-endpoint=http://127.0.0.1:1 --cloud-map-discovery-endpoint=http://127.0.0.1:2 \
    --cloud-map-timeout=5s --cloud-map-qps=20 --cloud-map-rate=RegisterInstance=4/80 \
    --cloud-map-rate=ListServices=0.5/5 --namespace-quota=100 --instance-quota=4000";
const HOW_IT_RUNS: &str = "--mode=import --change-feed=off --namespace-selector=team=shop,!legacy \
    --exclude-namespaces=kube-system,test --leader-elect=false --leader-election-namespace=mcs";
const CONTROLLER: &str = "--import-metadata-allow=example.com/*,team --import-metadata-deny=secret \
    --zone-id=us-west-2a=usw2-az1 --poll-interval=1s --cluster-ttl=0 --failover-min-share=0.25 \
    --drained --confirm-move-from=old --create-namespaces=false --cloud-map-tag=team=platform \
    --empty-service-ttl=0 --takeover-grace-period=1h --metrics-bind-address=:9090 \
    --health-probe-bind-address=0 --log-level=debug --log-format=text";
/// The help hides these.
const AWS_CONTROLLER: &str = "-leader-elect -metrics-bind-address 127.0.0.1:8080 --zap-devel \
    --zap-log-level=debug --zap-encoder=console --zap-stacktrace-level=error --zap-time-encoding=epoch";

/// Runs the binary with no cluster, and an empty Cloud Map.
pub async fn run(lab: &Lab, line: &str) -> Result<Output> {
    Launch::without_cluster("operator", &lab.cloud_map_server().url())
        .without_identity_flags()
        .run(&line.split_whitespace().collect::<Vec<_>>())
        .await
}

/// By long name, from the text of `-h`.
fn flags_in(help: &str) -> Result<Value> {
    let mut entries: Vec<String> = Vec::new();
    for line in help.lines().filter(|line| line.starts_with(' ')) {
        match entries.last_mut() {
            Some(entry) if !line.trim_start().starts_with('-') => entry.push_str(line),
            _ => entries.push(line.trim_start().to_owned()),
        }
    }
    let mut flags = Map::new();
    for entry in entries.iter().filter(|entry| entry.starts_with('-')) {
        let note = |name: &str| {
            Some(
                entry
                    .split_once(&format!("[{name}: "))?
                    .1
                    .split_once(']')?
                    .0,
            )
        };
        let (short, rest) = entry.split_once("--").context("a flag has a long name")?;
        let name = rest.split([' ', '[', '=']).next().unwrap_or_default();
        let mut flag = json!({"default": note("default")});
        if let Some(short) = short.strip_suffix(", ") {
            flag["short"] = json!(short);
        }
        if let Some(variable) = note("env") {
            flag["variable"] = json!(variable.split('=').next());
        }
        if let Some(values) = note("possible values") {
            flag["values"] = set(values.split(", "));
        }
        flags.insert(format!("--{name}"), flag);
    }
    Ok(flags.into())
}

#[tokio::test]
async fn every_flag_keeps_its_name_its_default_and_its_variable() -> Result<()> {
    let lab = Lab::start(0).await?;
    let mut commands = Map::new();
    for command in ["", "status", "doctor", "prune", "crds"] {
        let help = run(&lab, &format!("{command} -h")).await?.success()?;
        let name = format!("cloudmap-mcs {command}");
        commands.insert(name.trim_end().to_owned(), flags_in(&help)?);
    }
    golden::check("flags", commands.into())
}

#[tokio::test]
async fn a_command_line_keeps_its_exit_code() -> Result<()> {
    let lab = Lab::start(0).await?;
    // `--help` comes last, so the values before it are parsed and nothing runs.
    let lines = [
        &format!("{COMMON} {HOW_IT_RUNS} {CONTROLLER} --help"),
        &format!("{AWS_CONTROLLER} --help"),
        &format!("status shop/web -o json --timeout=5s {COMMON} {HOW_IT_RUNS} --help"),
        &format!("doctor --takeover --output=text {COMMON} {HOW_IT_RUNS} --help"),
        &format!("prune --cluster=b --for-rollback --force --yes {COMMON} --help"),
        "--mode=export --mode=both --log-level=error --log-level=warn --log-level=info --help",
        "--cluster-ttl=soon --help",
        "--no-such-flag",
        "--version",
        "--kubeconfig=/nonexistent --metrics-bind-address=0 --health-probe-bind-address=0",
        "crds",
        "status --clusterset-id=prod",
        "status",
        "status web",
        "doctor",
        "prune --clusterset-id=prod",
        "prune --clusterset-id=prod --empty --yes",
        "prune --clusterset-id=prod --empty --force",
    ];
    let mut codes = Map::new();
    for line in lines {
        codes.insert(line.into(), json!(run(&lab, line).await?.status.code()));
    }
    golden::check("exit-codes", codes.into())
}
