//! `status`, of the clusterset and of one service.

use anyhow::{Result, ensure};
use cloudmap_sim::{Config, DEFAULT_ACCOUNT, Effect, Fault, Plane};
use mcs_lab::{CLUSTERSET, Kind, Lab, REGION, eventually};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn the_overview_tells_live_drained_and_silent_clusters_and_conflicts() -> Result<()> {
    let lab = Lab::start(2).await?;
    let (a, b, operator) = (lab.a(), lab.b(), operator(&lab));
    restrict_operator(&lab, "import-only")?;
    lab.create_namespace("shop").await?;
    let controllers = lab
        .start_controllers_with(&[&format!("--cluster-ttl={SHORT_TTL}")])
        .await?;
    let pods = a.export_service(WEB, 2).await?;
    b.create_service_with(WEB, json!({"sessionAffinity": "ClientIP"}))
        .await?;
    b.add_pod(WEB).await?;
    b.export(WEB).await?;
    lab.await_instances(WEB, 3).await?;
    pods[1].set_ready(false).await?;
    let drain = json!({"metadata": {"annotations": {"cloudmap-mcs.internal/drain": "true"}}});
    b.patch(Kind::NAMESPACE, "", "kube-system", &drain).await?;

    eventually("the clusterset as it is", async || {
        let status = report(&operator, "status").await?;
        for (id, drained) in [("a", false), ("b", true)] {
            let cluster = entry(&status["clusters"], "id", id)?;
            ensure!(
                cluster["state"] == "live" && cluster["drained"] == drained,
                "{cluster}"
            );
        }
        let web = entry(&status["services"], "name", WEB)?;
        ensure!(web["readyEndpoints"] == 2 && web["instances"] == 3, "{web}");
        ensure!(entry(&web["exporters"], "cluster", "a")?["notReady"] == json!([pods[1].ip]));
        ensure!(web["conflicts"][0]["reason"] == "SessionAffinityConflict");
        ensure!(status["polling"]["on"] == false);
        Ok(())
    })
    .await?;

    controllers[1].kill();
    lab.cloud_map
        .admin()
        .put_instance("shop", "web", "old", plain_record("c", "10.3.0.1"));
    let place = format!("account {DEFAULT_ACCOUNT}, region {REGION}, layout per-namespace");
    let words = [
        &place,
        "a live",
        "b SILENT, drained",
        "Polling: on. No beacon speaks for instances of c",
        "shop/web ClusterSetIP 3 4 a 1/2, b 1/1 silent drained, c 1/1 session affinity",
    ];
    eventually("b to fall silent", async || {
        expect(&operator, "status", 0, &words).await
    })
    .await
}

#[tokio::test]
async fn status_says_of_polling_what_the_controller_does_also_beside_a_silent_peer() -> Result<()> {
    let lab = Lab::start(2).await?;
    lab.create_namespace("shop").await?;
    let ttl = format!("--cluster-ttl={SHORT_TTL}");
    let flags = [&ttl, "--cloud-map-format=instances"];
    let controllers = lab.start_controllers_with(&flags).await?;
    let pods = lab.b().export_service(WEB, 1).await?;
    lab.a().await_ready(WEB, &pods).await?;
    lab.await_instances(WEB, 1).await?;
    let in_a = lab.controller(lab.a());
    let agree = async |expected: Option<&str>| {
        eventually(&format!("both to say {expected:?}"), async || {
            let polling = &report(&in_a, "status").await?["polling"];
            ensure!(polling["reason"] == json!(expected), "{polling}");
            ensure!(polling["on"] == expected.is_some(), "{polling}");
            for reason in ["peer_stale", "peer_without_beacon", "peer_without_pages"] {
                let labels = [("reason", reason)];
                let gauge = controllers[0]
                    .metric("cloudmap_mcs_polling", &labels)
                    .await?;
                ensure!((gauge == 1.0) == (expected == Some(reason)), "{reason}");
            }
            Ok(())
        })
        .await
    };

    // Nobody polls for a namespace that this cluster lacks.
    let admin = lab.cloud_map.admin();
    admin.put_instance("elsewhere", "web", "old", plain_record("c", "10.3.0.1"));
    agree(None).await?;
    controllers[1].kill();
    agree(Some("peer_stale")).await?;
    expect(&in_a, "doctor", 0, &["silent: b. Polling is on"]).await
}

#[tokio::test]
async fn one_service_shows_where_cloud_map_and_the_cluster_disagree() -> Result<()> {
    let lab = Lab::start(1).await?;
    let a = lab.a();
    a.set_identity("east", CLUSTERSET).await?;
    let launch = lab.controller(a).without_identity_flags();
    let controller = launch.clone().start().await?;
    let pods = a.export_service(WEB, 2).await?;
    let agreed = [
        "This cluster: east",
        "Export here: 2 ready endpoints",
        "Traffic can flow from this cluster to shop/web: 2 endpoints in cluster east. Not checked: DNS",
    ];
    eventually("agreement", async || {
        expect(&launch, "status shop/web", 0, &agreed).await
    })
    .await?;

    controller.terminate().await?;
    pods[0].set_ready(false).await?;
    let new = a.add_pod(WEB).await?;
    lab.cloud_map
        .admin()
        .put_instance("shop", "web", "old", plain_record("c", "10.3.0.1"));
    let disagreed = [
        &format!("Ready here, but not in Cloud Map: {}", new.ip),
        &format!("Ready in Cloud Map, but not here: {}", pods[0].ip),
        "Ready in cluster c, but not in the import: 10.3.0.1",
    ];
    eventually("disagreement", async || {
        expect(&launch, "status shop/web", 0, &disagreed).await
    })
    .await?;
    expect(
        &launch,
        "status shop/wbe",
        0,
        &["No cluster exports shop/wbe"],
    )
    .await?;
    expect(&launch, "status web", 2, &["NAMESPACE/NAME"]).await
}

#[tokio::test]
async fn what_cannot_be_read_is_never_shown_as_empty() -> Result<()> {
    let lab = Lab::start(0).await?;
    let (operator, admin) = (operator(&lab), lab.cloud_map.admin());
    expect(
        &operator,
        "status",
        0,
        &["nothing of this clusterset", DEFAULT_ACCOUNT],
    )
    .await?;
    let nameless = mcs_lab::Launch::without_cluster("operator", &lab.cloud_map_server().url());
    expect(
        &nameless.without_identity_flags(),
        "status -o json",
        1,
        &["\"errors\"", "--clusterset-id"],
    )
    .await?;

    admin.put_instance("shop", "web", "1", record("a", "10.1.0.1"));
    admin.put_instance("shop", "db", "1", record("a", "10.1.0.2"));
    admin.put_instance("shop", "web", "\u{1b}[2J", record("a", "no address"));
    expect(
        &operator,
        "status shop/web",
        1,
        &["10.1.0.1", "this cluster's side is unknown"],
    )
    .await?;
    lab.cloud_map.inject(
        Fault::new(Effect::AccessDenied)
            .plane(Plane::Discovery)
            .service("db"),
    );
    expect(
        &operator,
        "status",
        1,
        &["shop/web", "services may be missing", "DiscoverInstances"],
    )
    .await
}

#[tokio::test]
async fn six_hundred_services_cost_one_read_each_and_no_throttling() -> Result<()> {
    let lab = Lab::start_with(&[], Config::default()).await?;
    for number in 0..600 {
        let (namespace, name) = (format!("team-{}", number % 30), format!("service-{number}"));
        create_our_service(&lab, &namespace, &name);
        let record = plain_record("a", &format!("10.1.{}.{}", number / 200, number % 200 + 1));
        lab.cloud_map
            .admin()
            .put_instance(&namespace, &name, "1", record);
    }
    let status = operator(&lab)
        .run(&["status", "-o", "json"])
        .await?
        .json()?;
    assert_eq!(status["clusters"][0]["services"], 600);
    let calls = lab.cloud_map.calls();
    assert!(calls.throttled().is_empty(), "{}", calls.throttled());
    // One listing of the namespaces, six pages of services, and the feed.
    assert_eq!(calls.count(), 600 + 8, "{:?}", calls.per_operation());
    Ok(())
}
