//! Discovery, its lag and its revision.

use std::collections::BTreeSet;
use std::time::Duration;

use cloudmap_sim::{Attributes, NamespaceKind, OK, ServiceSpec, Switch};
use serde_json::json;

use crate::driver::{Driver, code, column, wait_ms};

const NONE: [&str; 0] = [];

#[tokio::test(start_paused = true)]
async fn a_write_shows_one_and_a_half_seconds_after_the_call() {
    let east = Driver::standard();
    east.add("a").await.unwrap();
    wait_ms(1_499).await;
    assert_eq!((east.visible().await.len(), east.revision().await), (0, 0));
    assert_eq!(code(east.get_instance("a").await), OK);
    wait_ms(1).await;
    assert_eq!((east.visible().await.len(), east.revision().await), (1, 1));

    east.deregister("a").await.unwrap();
    wait_ms(1_499).await;
    assert_eq!(east.visible().await, ["a"]);
    wait_ms(1).await;
    assert_eq!((east.visible().await.len(), east.revision().await), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn a_long_lag_replays_every_version_thirty_seconds_late() {
    let east = Driver::fast().with(Switch::LongDiscoveryLag);
    for version in ["1", "2", "3"] {
        east.register("a", json!({ "v": version })).await.unwrap();
        wait_ms(5_000).await;
    }
    wait_ms(14_999).await;
    assert_eq!(east.visible().await, NONE);
    wait_ms(1).await;
    for version in ["1", "2", "3"] {
        assert_eq!(
            east.discover(json!({})).await.unwrap()["Instances"][0]["Attributes"]["v"],
            version
        );
        wait_ms(5_000).await;
    }
}

#[tokio::test(start_paused = true)]
async fn raising_the_lag_hides_nothing_old_and_lowering_it_acts_at_once() {
    let east = Driver::fast();
    east.add("old").await.unwrap();
    let east = east.with(Switch::LongDiscoveryLag);
    east.add("new").await.unwrap();
    assert_eq!(east.visible().await, ["old"]);
    assert_eq!(
        east.without(Switch::LongDiscoveryLag).visible().await,
        ["new", "old"]
    );
}

#[tokio::test(start_paused = true)]
async fn reads_can_go_backwards_until_the_lag_has_passed() {
    let east = Driver::fast()
        .with(Switch::LongDiscoveryLag)
        .with(Switch::ReadsGoBackwards);
    east.add("a").await.unwrap();
    wait_ms(15_000).await;
    let mut reads = Vec::new();
    for _ in 0..30 {
        let output = east.discover(json!({})).await.unwrap();
        reads.push((
            column(&output["Instances"], "InstanceId").len(),
            output["InstancesRevision"].as_u64().unwrap(),
        ));
    }
    assert!(
        reads.windows(2).any(|pair| pair == [(1, 1), (0, 0)]),
        "{reads:?}"
    );
    wait_ms(15_000).await;
    for _ in 0..30 {
        assert_eq!(east.visible().await, ["a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_revision_can_move_before_the_list() {
    let east = Driver::standard().with(Switch::RevisionAheadOfList);
    east.add("a").await.unwrap();
    wait_ms(1_000).await;
    assert_eq!(
        east.discover(json!({})).await.unwrap(),
        json!({ "Instances": [], "InstancesRevision": 1 })
    );
}

#[tokio::test(start_paused = true)]
async fn an_upsert_moves_the_revision_only_with_its_switch_off() {
    for (east, revision) in [
        (Driver::fast(), 1),
        (Driver::fast().without(Switch::UpsertKeepsRevision), 2),
    ] {
        east.add("a").await.unwrap();
        east.register("a", json!({ "v": "2" })).await.unwrap();
        assert_eq!(east.revision().await, revision);
    }
}

#[tokio::test(start_paused = true)]
async fn the_revision_of_a_recreated_service_can_land_on_an_old_value() {
    for (east, revision) in [
        (Driver::fast(), 3),
        (Driver::fast().with(Switch::RevisionRestarts), 1),
    ] {
        east.add("a").await.unwrap();
        east.deregister("a").await.unwrap();
        east.delete_service().await.unwrap();
        east.create_service("web").await.unwrap();
        east.add("b").await.unwrap();
        assert_eq!(east.revision().await, revision);
    }
}

#[tokio::test(start_paused = true)]
async fn the_instances_of_a_deleted_service_linger_for_the_lag() {
    let east = Driver::fast();
    east.add("a").await.unwrap();
    east.sim
        .configure(|config| config.latency.discovery_lag = Duration::from_secs(5));
    east.deregister("a").await.unwrap();
    east.delete_service().await.unwrap();
    assert_eq!(east.visible().await, ["a"]);
    wait_ms(5_000).await;
    assert_eq!((east.visible().await.len(), east.revision().await), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn an_unknown_service_is_empty_or_an_error_and_an_unknown_namespace_an_error() {
    let east = Driver::fast();
    let unknown = json!({ "NamespaceName": "shop", "ServiceName": "cart" });
    assert_eq!(
        east.discover(unknown.clone()).await.unwrap(),
        json!({ "Instances": [], "InstancesRevision": 0 })
    );
    assert_eq!(
        east.ok("DiscoverInstancesRevision", unknown.clone()).await,
        json!({ "InstancesRevision": 0 })
    );
    assert_eq!(
        code(east.discover(json!({ "NamespaceName": "blog" })).await),
        "NamespaceNotFound"
    );

    let east = east.with(Switch::UnknownServiceIsError);
    assert_eq!(
        code(east.discover(unknown.clone()).await),
        "ServiceNotFound"
    );
    assert_eq!(
        east.code("DiscoverInstancesRevision", unknown).await,
        "ServiceNotFound"
    );
    assert_eq!(east.visible().await, NONE);
}

#[tokio::test(start_paused = true)]
async fn a_namespace_is_discovered_by_its_http_name_alone() {
    let east = Driver::fast().with(Switch::HttpNameDiffers);
    east.create_namespace("blog").await.unwrap();
    let blog = east.sim.admin().namespace("blog").unwrap();
    for (name, result) in [
        (blog.name, "NamespaceNotFound"),
        (blog.id, "NamespaceNotFound"),
        (blog.http_name, OK),
    ] {
        assert_eq!(
            code(east.discover(json!({ "NamespaceName": name })).await),
            result
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_reused_name_gets_another_http_name() {
    let admin = Driver::fast().sim.admin();
    let second = admin.add_namespace("shop", NamespaceKind::PrivateDns);
    assert!(
        admin
            .namespace(&second)
            .unwrap()
            .http_name
            .starts_with("shop-")
    );
}

#[tokio::test(start_paused = true)]
async fn results_are_shuffled_and_silently_cut() {
    let east = Driver::fast();
    east.sim.admin().seed(
        "shop",
        "web",
        (0..150).map(|n| (n.to_string(), Attributes::new())),
    );
    let (first, second) = (east.visible().await, east.visible().await);
    assert_eq!(first.iter().collect::<BTreeSet<_>>().len(), 100);
    assert_ne!(first, second);
    assert_eq!(
        east.discovered(json!({ "MaxResults": 1_000 })).await.len(),
        150
    );
    assert_eq!(
        code(east.discover(json!({ "MaxResults": 1_001 })).await),
        "InvalidInput"
    );
}

#[tokio::test(start_paused = true)]
async fn query_parameters_must_all_match_and_optional_ones_give_way() {
    let east = Driver::fast();
    east.register("a", json!({ "set": "1", "zone": "x" }))
        .await
        .unwrap();
    east.register("b", json!({ "set": "1", "zone": "" }))
        .await
        .unwrap();
    east.register("c", json!({ "set": "2" })).await.unwrap();
    for (required, optional, found) in [
        (json!({ "set": "1" }), json!({}), &["a", "b"][..]),
        (json!({ "zone": "" }), json!({}), &["b"]),
        (json!({ "set": "2", "zone": "x" }), json!({}), &[]),
        (json!({ "set": "1" }), json!({ "zone": "x" }), &["a"]),
        (json!({ "set": "1" }), json!({ "zone": "y" }), &["a", "b"]),
    ] {
        assert_eq!(
            east.discovered(json!({ "QueryParameters": required, "OptionalParameters": optional }))
                .await,
            found
        );
    }
}

#[tokio::test(start_paused = true)]
async fn health_filters_only_a_service_with_a_health_check() {
    let east = Driver::fast();
    let unhealthy = [("AWS_INIT_HEALTH_STATUS", "UNHEALTHY")];
    east.sim.admin().put_instance("shop", "web", "a", unhealthy);
    let output = east
        .discover(json!({ "HealthStatus": "HEALTHY" }))
        .await
        .unwrap();
    assert_eq!(column(&output["Instances"], "HealthStatus"), ["UNKNOWN"]);

    let checked = ServiceSpec {
        custom_health_check: true,
        ..ServiceSpec::default()
    };
    east.sim
        .admin()
        .create_service_with("shop", "cart", checked);
    east.sim
        .admin()
        .put_instance("shop", "cart", "a", unhealthy);
    assert_eq!(
        east.discovered(json!({ "ServiceName": "cart" })).await,
        NONE
    );
    for status in ["ALL", "UNHEALTHY", "HEALTHY_OR_ELSE_ALL"] {
        assert_eq!(
            east.discovered(json!({ "ServiceName": "cart", "HealthStatus": status }))
                .await,
            ["a"]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn reported_health_outranks_the_initial_one_and_moves_no_revision() {
    const UPDATE: &str = "UpdateInstanceCustomHealthStatus";
    let east = Driver::fast();
    let admin = east.sim.admin();
    admin.put_ecs_task("shop", "cart", "task", "10.0.0.1", None);
    let cart = admin.service("shop", "cart").unwrap().id;
    let report = |service: &str, id: &str| json!({ "ServiceId": service, "InstanceId": id, "Status": "HEALTHY" });
    let read = async || {
        let all = json!({ "ServiceName": "cart", "HealthStatus": "ALL" });
        east.discover(all).await.unwrap()
    };
    let mut expected = read().await;
    assert_eq!(
        column(&expected["Instances"], "HealthStatus"),
        ["UNHEALTHY"]
    );

    east.ok(UPDATE, report(&cart, "task")).await;
    expected["Instances"][0]["HealthStatus"] = json!("HEALTHY");
    assert_eq!(read().await, expected);
    assert_eq!(
        east.code(UPDATE, report(&cart, "other")).await,
        "InstanceNotFound"
    );
    let unchecked = report(&east.service_id, "task");
    assert_eq!(east.code(UPDATE, unchecked).await, "CustomHealthNotFound");
}
