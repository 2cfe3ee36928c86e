//! The names, types and labels of the metrics that a leader serves.

use std::fs;

use anyhow::{Context, Result, ensure};
use mcs_lab::tools::repository;
use mcs_lab::{CLUSTERSET, Lab, Metrics, eventually};
use serde_json::{Value, json};

use crate::golden;
use crate::scenario::{self, Storage};

/// The labels whose values do not depend on timing or on the version.
const STEADY_LABELS: [&str; 10] = [
    "cache",
    "condition",
    "controller",
    "kind",
    "le",
    "queue",
    "quota",
    "ready",
    "reason",
    "status",
];

/// Release 0.2.0 had a series of these only in the packed format, so they have a fixture of their own.
const OF_PAGES: [&str; 3] = [
    "cloudmap_mcs_peer_needs_instances",
    "cloudmap_mcs_peer_pages_behind_seconds",
    "cloudmap_mcs_peer_pages_unreadable",
];

/// These have a series only with `--peer`.
const OF_LISTED_PEERS: [&str; 3] = [
    "cloudmap_mcs_refused_endpoints",
    "cloudmap_mcs_peer_missing",
    "cloudmap_mcs_peer_unlisted",
];

/// The lab allows no checks here. The simulation and the traffic tests read these.
const OF_CHECKS: [&str; 3] = [
    "cloudmap_mcs_peer_unreachable",
    "cloudmap_mcs_peer_never_reached",
    "cloudmap_mcs_reachability_checks_total",
];

fn families(metrics: &Metrics) -> Value {
    let declared = metrics.text.lines();
    let declared = declared.filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let family = |name: &str, kind: &str| {
        let (mut labels, buckets) = (json!({}), format!("{name}_bucket"));
        let samples = metrics.samples.iter();
        let samples = samples.filter(|sample| sample.name == name || sample.name == buckets);
        for (label, value) in samples.flat_map(|sample| &sample.labels) {
            if STEADY_LABELS.contains(&label.as_str()) {
                labels[label][value] = json!(true);
            } else {
                labels[label] = json!({});
            }
        }
        json!({"type": kind, "labels": labels})
    };
    declared
        .map(|(name, kind)| (name, family(name, kind)))
        .collect()
}

#[tokio::test]
async fn every_metric_keeps_its_name_its_type_and_its_labels() -> Result<()> {
    let lab = Lab::start(2).await?;
    scenario::set_up(&lab).await?;
    // A metric with labels shows only once it has a series, and this one needs a bad record.
    let bad = [("CLUSTERSET_ID", CLUSTERSET), ("CLUSTER_ID", "Not a label")];
    let admin = lab.cloud_map.admin();
    admin.put_instance("shop", "broken", "bad", bad);
    let controllers = scenario::start(&lab, Storage::PerNamespace, &[]).await?;
    scenario::play(&lab, &controllers).await?;
    let observe = async || Ok(families(&controllers[0].metrics().await?));

    if golden::capturing().is_some() {
        let served = observe().await?;
        let manual = fs::read_to_string(repository().join("docs/metrics.md"))?;
        let (_, table) = manual
            .split_once("<!--")
            .context("the manual has no generated part")?;
        let rows = table.lines().filter_map(|row| row.strip_prefix("| `"));
        for name in rows.filter_map(|row| row.split('`').next()) {
            let name = format!("cloudmap_mcs_{}", name.trim_start_matches("cloudmap_mcs_"));
            let is_covered = served[&name].is_object()
                || [OF_PAGES, OF_LISTED_PEERS, OF_CHECKS]
                    .concat()
                    .contains(&name.as_str());
            ensure!(is_covered, "give {name} a series here");
        }
    }
    golden::await_match("metrics", golden::unchanged, observe).await
}

async fn check_some(
    fixture: &str,
    names: [&str; 3],
    storage: Storage,
    flags: &[&str],
) -> Result<()> {
    let lab = Lab::start(2).await?;
    scenario::set_up(&lab).await?;
    scenario::put_aws_controller_record(&lab, "web", "old", "10.9.0.1");
    let controllers = scenario::start(&lab, storage, flags).await?;
    let observe = async || {
        let served = families(&controllers[0].metrics().await?);
        for name in names {
            ensure!(served[name].is_object(), "{name} has no series");
        }
        Ok(Value::from_iter(
            names.map(|name| (name, served[name].clone())),
        ))
    };
    eventually(fixture, &observe).await?;
    golden::await_match(fixture, golden::unchanged, observe).await
}

#[tokio::test]
async fn so_does_every_metric_of_pages() -> Result<()> {
    check_some("metrics-of-pages", OF_PAGES, Storage::Packed, &[]).await
}

#[tokio::test]
async fn so_does_every_metric_of_listed_peers() -> Result<()> {
    let flags = ["--peer=a b=192.168.0.0/16 gone"];
    check_some(
        "metrics-of-peers",
        OF_LISTED_PEERS,
        Storage::PerNamespace,
        &flags,
    )
    .await
}
