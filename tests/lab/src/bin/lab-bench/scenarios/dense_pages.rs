//! A peer whose pages are as dense as the format allows, in a namespace that this cluster lacks. They
//! are written as docs/formats.md says, since no real cluster of the lab could hold their endpoints.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use cloudmap_sim::Attributes;
use mcs_lab::CLUSTERSET;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::sleep;

use crate::report::{Run, Target};
use crate::stage::{FEED_NAMESPACE, Stage};

const PEER: &str = "dense";
const UID: &str = "uid-of-dense";
const PAGES: usize = 150;
/// Together 20,000 endpoints a page. They fit because all services have the same addresses.
const SERVICES_IN_A_PAGE: usize = 80;
const ENDPOINTS_IN_A_SERVICE: usize = 250;
const GROUPS: usize = 32;
const LONGEST_PAYLOAD: usize = 4_100;
/// In one more page, and in a namespace that the cluster has.
const WANTED: (&str, &str) = ("shop/web", "10.9.0.1");

pub async fn run(run: Run<'_>) -> Result<()> {
    let mut stage = Stage::start(run, 1).await?;
    stage.lab.create_namespace("shop").await?;
    run.progress(&format!("writing {PAGES} pages"));
    let service = put_peer(&stage)?;
    let started = stage.start_controllers(&[]).await?;
    let imported =
        stage.observers[0].until(|imported| imported.is_ready(WANTED.1).then(Instant::now));
    let status = || "waiting for the one import".to_owned();
    let imported = stage.supervise(run, status, imported).await?;
    run.record(
        "until its one wanted service is imported (s)",
        (imported - started).as_secs_f64(),
        Target::None,
    );
    stage.await_synced(run).await?;
    sleep(Duration::from_secs(15)).await;

    let reads = stage.lab.cloud_map.calls().service(&service).succeeded();
    let reads = reads.operation("DiscoverInstances").count();
    run.count(
        "reads of its groups of pages",
        reads,
        Target::AtLeast(GROUPS as f64),
    );
    let metrics = stage.controllers[0].metrics().await?;
    let troubles = [
        "peer_pages_unreadable",
        "peer_pages_behind_seconds",
        "skipped_records_total",
    ];
    let is_zero = |name: &&str| {
        metrics
            .get(&format!("cloudmap_mcs_{name}"), &[])
            .unwrap_or(0.0)
            == 0.0
    };
    run.confirm("every page is accepted", troubles.iter().all(is_zero));
    run.record(
        "peak memory (MiB)",
        stage.peak_memory_mib()?,
        Target::AtMost(60.0),
    );
    Ok(())
}

/// Returns the name of the pages' service.
fn put_peer(stage: &Stage) -> Result<String> {
    let version = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64;
    let short = format!("{:012x}", hash([CLUSTERSET, PEER, UID]) >> 16);
    let (admin, service) = (stage.lab.cloud_map.admin(), format!("_pages.{short}"));
    let mut sums = [0_u32; GROUPS];
    for number in 0..=PAGES {
        let mut page = page(number, version)?;
        let sum = fingerprint("", &page);
        page.insert("MCS_SUM".to_owned(), format!("{sum:016x}"));
        let id = format!("mcs-{short}-page-{number}");
        let group = &mut sums[number % GROUPS];
        *group = group.wrapping_add(fingerprint(&id, &page) as u32);
        admin.put_instance(FEED_NAMESPACE, &service, &id, page);
    }
    let digests: Vec<u8> = sums
        .iter()
        .flat_map(|sum| (sum | 1).to_be_bytes())
        .collect();
    let index = format!(
        "1;{version};{version};{};true;{}",
        PAGES + 1,
        BASE64.encode(digests)
    );
    let beacon = written_by_the_peer([
        ("MCS_BEACON", "1".to_owned()),
        ("MCS_CLAIMED", version.to_string()),
        ("MCS_EPOCH", version.to_string()),
        ("MCS_HEARTBEAT", "1".to_owned()),
        ("MCS_INTERVAL", "15000".to_owned()),
        ("MCS_SEQUENCE", "0".to_owned()),
        ("MCS_FORGOTTEN", "0".to_owned()),
        ("MCS_READS", "pages".to_owned()),
        ("MCS_PAGES", index),
    ]);
    admin.put_instance(
        FEED_NAMESPACE,
        CLUSTERSET,
        &format!("mcs-{short}-beacon"),
        beacon,
    );
    Ok(service)
}

/// Without its `MCS_SUM`.
fn page(number: usize, version: u64) -> Result<Attributes> {
    let name = |page: usize, service: usize| match page {
        PAGES => WANTED.0.to_owned(),
        _ => format!("absent/s{page:03}-{service:02}"),
    };
    let services: Vec<Value> = if number == PAGES {
        vec![service(WANTED.0, &[WANTED.1.to_owned()], version)]
    } else {
        let address = |at: usize| format!("10.{}.{}.{}", at / 90, at / 9 % 10, at % 9 + 1);
        let addresses: Vec<String> = (0..ENDPOINTS_IN_A_SERVICE).map(address).collect();
        let services =
            (0..SERVICES_IN_A_PAGE).map(|at| service(&name(number, at), &addresses, version));
        services.collect()
    };
    let packed = miniz_oxide::deflate::compress_to_vec(&serde_json::to_vec(&services)?, 9);
    let payload = BASE64.encode(packed);
    ensure!(
        payload.len() <= LONGEST_PAYLOAD,
        "a payload has {} characters",
        payload.len()
    );

    let mut page = written_by_the_peer([
        ("MCS_PAGE", "1".to_owned()),
        ("MCS_STAMP", version.to_string()),
        ("MCS_GROUP", (number % GROUPS).to_string()),
    ]);
    page.extend((number > 0).then(|| ("MCS_FROM".to_owned(), name(number, 0))));
    page.extend((number < PAGES).then(|| ("MCS_TO".to_owned(), name(number + 1, 0))));
    for (at, piece) in payload.as_bytes().chunks(1_024).enumerate() {
        let key = if at == 0 {
            "MCS_DATA".to_owned()
        } else {
            format!("MCS_DATA_{at}")
        };
        page.insert(key, String::from_utf8(piece.to_vec())?);
    }
    Ok(page)
}

fn service(name: &str, addresses: &[String], version: u64) -> Value {
    json!({
        "name": name,
        "changed": version,
        "spec": {"type": "ClusterSetIP", "created": 1, "ports": [{"name": "http", "protocol": "TCP", "port": 80}]},
        "sets": [{
            "addresses": addresses,
            "ports": [["http", "TCP", 80, "8080", 8080]],
            "ready": true, "serving": true, "terminating": false,
        }],
    })
}

fn written_by_the_peer(more: impl IntoIterator<Item = (&'static str, String)>) -> Attributes {
    let writer = [
        ("CLUSTER_ID", PEER),
        ("MCS_CLUSTERSET_ID", CLUSTERSET),
        ("MCS_UID", UID),
    ];
    let all = writer
        .map(|(key, value)| (key, value.to_owned()))
        .into_iter()
        .chain(more);
    all.map(|(key, value)| (key.to_owned(), value)).collect()
}

fn fingerprint(id: &str, attributes: &Attributes) -> u64 {
    let parts = attributes
        .iter()
        .flat_map(|(key, value)| [key.as_str(), value]);
    hash([id].into_iter().chain(parts))
}

fn hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> u64 {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part);
        hash.update([0]);
    }
    let first = hash.finalize().into_iter().take(8);
    first.fold(0, |number, byte| number << 8 | u64::from(byte))
}
