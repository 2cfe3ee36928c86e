//! Quotas and rate limits.

use cloudmap_sim::{Attributes, Config, OK, Profile, Rate, Rates, Switch};
use serde_json::json;

use crate::driver::{Driver, code, wait_ms};

const OVER_QUOTA: &str = "ResourceLimitExceeded";

#[tokio::test(start_paused = true)]
async fn the_default_quotas_are_those_of_aws() {
    let east = Driver::fast();
    let admin = east.sim.admin();
    let instances = |count: usize| (0..count).map(|n| (n.to_string(), Attributes::new()));
    admin.seed("shop", "web", instances(999));
    assert_eq!(
        [code(east.add("a").await), code(east.add("b").await)],
        [OK, OVER_QUOTA]
    );
    admin.seed("shop", "cart", instances(999));
    let third = east.aimed_at(&admin.create_service("shop", "third"));
    assert_eq!(
        [code(third.add("a").await), code(third.add("b").await)],
        [OK, OVER_QUOTA]
    );
    for n in 2..=50 {
        east.create_namespace(&n.to_string()).await.unwrap();
    }
    assert_eq!(code(east.create_namespace("51").await), OVER_QUOTA);
}

#[tokio::test(start_paused = true)]
async fn quota_is_taken_at_the_call_and_freed_when_the_operation_ends() {
    let east = Driver::standard();
    east.sim.configure(|config| {
        config.quotas.instances_per_namespace = 1;
        config.quotas.namespaces = 2;
    });
    east.create_namespace("blog").await.unwrap();
    assert_eq!(code(east.create_namespace("wiki").await), OVER_QUOTA);
    east.add("a").await.unwrap();
    assert_eq!(code(east.add("b").await), OVER_QUOTA);
    wait_ms(1_000).await;
    assert_eq!(
        code(east.register("a", json!({ "v": "2" })).await),
        OK,
        "an upsert needs no quota"
    );
    wait_ms(1_000).await;
    east.deregister("a").await.unwrap();
    assert_eq!(code(east.add("b").await), OVER_QUOTA);
    wait_ms(1_000).await;
    assert_eq!(code(east.add("b").await), OK);
}

#[tokio::test(start_paused = true)]
async fn deleting_a_service_from_outside_frees_its_quota() {
    let east = Driver::standard();
    east.sim
        .configure(|config| config.quotas.instances_per_namespace = 2);
    east.sim
        .admin()
        .put_instance("shop", "web", "a", [("v", "1")]);
    east.add("b").await.unwrap();
    east.sim.admin().delete_service("shop", "web");
    let cart = east.aimed_at(&east.sim.admin().create_service("shop", "cart"));
    wait_ms(1_000).await;
    assert_eq!(
        [
            code(cart.add("a").await),
            code(cart.add("b").await),
            code(cart.add("c").await)
        ],
        [OK, OK, OVER_QUOTA]
    );
}

/// How many calls pass before one is throttled. Invalid ones spend a token too.
async fn burst(driver: &Driver, operation: &str) -> usize {
    let mut passed = 0;
    loop {
        match driver.code(operation, json!({})).await.as_str() {
            "ThrottlingException" if !operation.starts_with("Discover") => return passed,
            "RequestLimitExceeded" if operation.starts_with("Discover") => return passed,
            _ => passed += 1,
        }
        assert!(passed <= 10_000, "{operation} is not throttled");
    }
}

/// The burst, and what two seconds give back.
async fn measure(driver: &Driver, operation: &str) -> (usize, usize) {
    let first = burst(driver, operation).await;
    wait_ms(2_000).await;
    (first, burst(driver, operation).await)
}

#[tokio::test(start_paused = true)]
async fn each_operation_has_its_own_bucket_and_its_planes_error() {
    let east = Driver::standard();
    for (operation, expected) in [
        ("ListNamespaces", (5, 1)),
        ("ListServices", (10, 4)),
        ("CreateService", (50, 10)),
        ("RegisterInstance", (100, 100)),
        ("DeleteService", (80, 16)),
        ("GetNamespace", (40, 8)),
        ("DiscoverInstances", (2_000, 2_000)),
    ] {
        assert_eq!(measure(&east, operation).await, expected, "{operation}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_other_presets_allow_four_writes_a_second() {
    let app_mesh = Driver::new(Config {
        rates: Rates::app_mesh_controller(),
        ..Config::default()
    });
    assert_eq!(measure(&app_mesh, "RegisterInstance").await, (80, 8));
    assert_eq!(measure(&app_mesh, "ListNamespaces").await, (8, 2));
    let lowest = Driver::new(Config::profile(Profile::Harsh));
    assert_eq!(measure(&lowest, "DeregisterInstance").await, (80, 8));
    assert_eq!(measure(&lowest, "ListNamespaces").await, (5, 1));
    assert_eq!(measure(&lowest, "ListServices").await, (8, 2));
}

#[tokio::test(start_paused = true)]
async fn a_bucket_is_shared_within_an_account_and_region_only() {
    let east = Driver::standard();
    east.sim
        .configure(|config| config.caller("other").account = "222222222222".into());
    let abroad = Driver {
        caller: east.caller.clone().in_region("eu-west-1"),
        ..east.clone()
    };
    assert_eq!(burst(&east, "ListServices").await, 10);
    assert_eq!(burst(&east.as_caller("west"), "ListServices").await, 0);
    assert_eq!(burst(&east.as_caller("other"), "ListServices").await, 10);
    assert_eq!(burst(&abroad, "ListServices").await, 10);
}

#[tokio::test(start_paused = true)]
async fn rates_change_while_it_runs() {
    let east = Driver::fast();
    east.sim
        .configure(|config| _ = config.rates.set("ListServices", Rate::new(1.0, 3.0)));
    assert_eq!(measure(&east, "ListServices").await, (3, 2));
    east.sim
        .configure(|config| _ = config.rates.set("ListServices", Rate::UNLIMITED));
    assert_eq!(east.code("ListServices", json!({})).await, OK);
}

#[test]
fn the_harsh_profile_has_every_switch_on() {
    let harsh = Config::profile(Profile::Harsh);
    assert!(Switch::all().iter().all(|switch| harsh.is_on(*switch)));
}
