//! What belongs to others is left alone, and what they got wrong spoils nothing.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use cloudmap_sim::{Attributes, OUTSIDE};
use mcs_lab::{CLUSTERSET, Kind, Lab, eventually};
use serde_json::json;

use crate::support::{
    Exported, FEED_NAMESPACE, Peer, Sentry, await_converged, complaints, ensure_no_calls, seconds,
};

const WEB: &str = "shop/web";
const SKIPPED: &str = "cloudmap_mcs_skipped_records_total";
const PEER: Peer = Peer::named("peer");
/// A valid headless spec with an annotation of 70,000 bytes, deflated and in base 64.
const UNPACKS_TOO_FAR: &str = "\
    7cqxDcIwEADAXb5OQ+sJWONFvoiEHIRdgKLsHoagvKvviPl9VbS4V67PGiOWeLwrZ63Rbktk7/vMue19RDsif/MDAA\
    AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAPxdnOcF";

fn with(mut record: Attributes, key: &str, value: &str) -> Attributes {
    record.insert(key.to_owned(), value.to_owned());
    record
}

#[tokio::test]
async fn instances_and_imports_of_others_are_never_changed() -> Result<()> {
    mcs_lab::only_in_instances!("it shares a service with others");
    let lab = Lab::start(2).await?;
    let admin = lab.cloud_map.admin();
    let ecs = [
        ("AWS_INSTANCE_IPV4", "10.9.0.1"),
        ("AWS_INSTANCE_PORT", "8080"),
        ("ECS_CLUSTER_NAME", "a"),
    ];
    admin.put_instance("shop", "web", "ecs", ecs);
    // As cluster `a` itself would write it, if it were in another clusterset as well.
    let mut namesake = Peer::named("a").record("10.9.0.2");
    let spec = namesake["MCS_SPEC"].replace(&Peer::named("a").uid(), &lab.a().uid().await?);
    namesake = with(with(namesake, "MCS_SPEC", &spec), "CLUSTERSET_ID", "other");
    admin.put_instance("shop", "web", "namesake", namesake);
    let theirs = lab.instances(WEB)?;
    lab.create_namespace("shop").await?;
    let import = json!({
        "metadata": {"name": "cart", "labels": {"app.kubernetes.io/managed-by": "somebody-else"}},
        "spec": {"type": "ClusterSetIP", "ports": [{"port": 443}], "ips": ["10.9.1.1"]},
    });
    let import = lab.b().create(Kind::IMPORT, "shop", &import).await?;
    let barred = Sentry::barring(lab.clusters(), WEB, ["10.9.0.1", "10.9.0.2"]).await?;

    let controllers = lab.start_controllers().await?;
    let mut web = Exported::create(&lab, lab.a(), WEB, 2).await?;
    web.join().await?;
    await_converged(&lab, [&web]).await?;
    eventually("a warning that the service is shared", async || {
        let events = lab.a().events(WEB).await?;
        let warns = |event: &&serde_json::Value| {
            event["reason"] == "SharedCloudMapService" && event["type"] == "Warning"
        };
        ensure!(events.iter().filter(warns).count() == 1, "{events:?}");
        Ok(())
    })
    .await?;
    web.roll().await?;
    controllers[0].restart().await?;
    await_converged(&lab, [&web]).await?;
    let cart = Exported::create(&lab, lab.a(), "shop/cart", 2).await?;
    let foreign = [("kind", "ServiceImport"), ("reason", "Foreign")];
    controllers[1]
        .await_metric("cloudmap_mcs_unhealthy_objects", &foreign, |count| {
            count == 1.0
        })
        .await?;
    assert!(lab.b().derived_services(&cart.key).await?.is_empty());
    assert!(lab.b().imported_slices(&cart.key).await?.is_empty());

    for key in [&cart.key, &web.key] {
        lab.a().unexport(key).await?;
        lab.a().await_no_export(key).await?;
    }
    lab.await_no_import(WEB).await?;
    assert_eq!(lab.instances(WEB)?, theirs);
    assert!(theirs.iter().all(|one| one.written_by == OUTSIDE));
    let calls = lab.cloud_map.calls().writes();
    ensure_no_calls(
        &calls.matching(|call| matches!(call.instance.as_deref(), Some("ecs" | "namesake"))),
    )?;
    assert_eq!(lab.b().import(&cart.key).await?, import);
    barred.finish().await
}

#[tokio::test]
async fn bad_records_are_skipped_one_by_one_and_never_spoil_the_service() -> Result<()> {
    mcs_lab::only_in_instances!("it shares a service with others");
    let lab = Lab::start(1).await?;
    let admin = lab.cloud_map.admin();
    let controllers = lab.start_controllers_with(&["--poll-interval=1s"]).await?;
    let web = Exported::create(&lab, lab.a(), WEB, 2).await?;
    await_converged(&lab, [&web]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&web]).await?;

    let mut bad: Vec<(&str, Attributes)> = Vec::new();
    for address in [
        "10.9.0.256",
        "example.com",
        "127.0.0.1",
        "169.254.7.7",
        "0.0.0.0",
        "224.0.0.9",
        "::1",
        "fe80::7",
        "::",
        "::ffff:127.0.0.1",
    ] {
        bad.push(("address", PEER.plain_record(address)));
    }
    let long = "x".repeat(5000);
    for (number, (reason, key, value)) in [
        ("port", "AWS_INSTANCE_PORT", "0"),
        ("port", "AWS_INSTANCE_PORT", "65536"),
        ("port", "SERVICE_PORT", "eighty"),
        ("port", "SERVICE_PROTOCOL", "ICMP"),
        ("cluster_id", "CLUSTER_ID", "Not A Label"),
        ("cluster_id", "CLUSTER_ID", ""),
        ("label", "HOSTNAME", "two.labels"),
        ("label", "SERVICE_PORT_NAME", "\u{1b}[31mhttp"),
        ("label", "MCS_ZONE", "a zone"),
        ("readiness", "READY", "perhaps"),
        ("timestamp", "SERVICE_EXPORT_CREATION_TIMESTAMP", "today"),
        ("size", "NOTE", long.as_str()),
    ]
    .into_iter()
    .enumerate()
    {
        let record = PEER.plain_record(&format!("10.9.1.{}", number + 1));
        bad.push((reason, with(record, key, value)));
    }
    let mut crowded = PEER.plain_record("10.9.2.1");
    crowded.extend((0..30).map(|number| (format!("NOTE_{number}"), String::new())));
    bad.push(("size", crowded));
    let records = bad.iter().enumerate();
    let records = records.map(|(number, (_, record))| (format!("bad-{number}"), record.clone()));
    let good = ("good".to_owned(), PEER.plain_record("10.9.0.1"));
    admin.seed("shop", "web", records.chain([good]));
    admin.put_instance(FEED_NAMESPACE, CLUSTERSET, "noise", {
        with(PEER.beacon(1), "MCS_HEARTBEAT", "noise")
    });

    let mut expected = web.addresses();
    expected.insert("10.9.0.1".to_owned());
    lab.a().await_ready(WEB, &expected).await?;
    // The service is read several times more, and each record still counts once.
    lab.a().ensure_ready(WEB, &expected, seconds(5)).await?;
    assert_eq!(lab.a().imported_endpoints(WEB).await?.len(), 3);
    let metrics = controllers[0].metrics().await?;
    for reason in BTreeSet::from_iter(bad.iter().map(|(reason, _)| *reason)) {
        let count = bad.iter().filter(|(other, _)| *other == reason).count();
        let counted = metrics.get(SKIPPED, &[("reason", reason)]);
        assert_eq!(counted, Some(count as f64), "skipped for {reason}");
    }
    assert_eq!(metrics.get(SKIPPED, &[("reason", "beacon")]), Some(1.0));
    let logged = complaints(&controllers[0]);
    assert!((1..=bad.len() + 3).contains(&logged.len()), "{logged:#?}");
    assert!(!controllers[0].log().contains('\u{1b}'));
    lab.a().await_condition(WEB, "Ready=True").await?;
    sentry.finish().await
}

#[tokio::test]
async fn a_record_whose_spec_cannot_be_read_counts_by_its_plain_attributes() -> Result<()> {
    mcs_lab::only_in_instances!("it shares a service with others");
    let lab = Lab::start(1).await?;
    let admin = lab.cloud_map.admin();
    let uid = PEER.uid();
    let specs = [
        format!("2;{uid};whatever a later release writes"),
        format!("1;{uid};2;{{\"type\":"),
        format!("1;{uid};2;{UNPACKS_TOO_FAR}"),
        format!(r#"1;{uid};2;{{"type":"Headless","created":1,"labels":{{"a b":"c"}}}}"#),
        "garbage".to_owned(),
    ];
    let addresses: Vec<String> = (1..=specs.len())
        .map(|number| format!("10.9.0.{number}"))
        .collect();
    for address in &addresses {
        admin.put_instance("shop", "web", address, PEER.record(address));
    }
    admin.put_instance(FEED_NAMESPACE, CLUSTERSET, PEER.id, PEER.beacon(1));
    lab.create_namespace("shop").await?;
    let controllers = lab.start_controllers_with(&["--poll-interval=1s"]).await?;
    lab.a().await_ready(WEB, &addresses).await?;
    let before = lab.a().await_import(WEB).await?;
    let sentry = Sentry::keeping_addresses(lab.clusters(), WEB, &addresses).await?;

    // The peer is upgraded: its beacon first, and then its records one by one.
    let beacon = with(PEER.beacon(2), "MCS_BEACON", "2");
    admin.put_instance(FEED_NAMESPACE, CLUSTERSET, PEER.id, beacon);
    let later = Peer {
        clock: PEER.clock + 1,
        ..PEER
    };
    for (done, (address, spec)) in addresses.iter().zip(&specs).enumerate() {
        let record = with(later.record(address), "MCS_SPEC", spec);
        admin.put_instance("shop", "web", address, record);
        eventually("the record to be read", async || {
            let unread = controllers[0]
                .metric(SKIPPED, &[("reason", "spec")])
                .await?;
            ensure!(unread > done as f64, "{unread} specs were skipped");
            Ok(())
        })
        .await?;
    }
    let newcomer = with(later.record("10.9.0.99"), "MCS_SPEC", &specs[0]);
    admin.put_instance("shop", "web", "newcomer", newcomer);
    let all = addresses.iter().map(String::as_str).chain(["10.9.0.99"]);
    lab.a().await_ready(WEB, all).await?;
    assert_eq!(lab.a().import(WEB).await?["spec"], before["spec"]);
    sentry.finish().await
}
