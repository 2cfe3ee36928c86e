//! Whole controllers in an account that is full of other people's services.

use std::time::Duration;

use cloudmap_sim::{Config, Effect, Fault, Simulator};
use fastrand::Rng;
use k8s_openapi::jiff::SignedDuration;
use tokio::time::sleep;

use super::driver::{asking, start};
use crate::clusterset::cluster::Cluster;
use crate::peer::{CLUSTERSET, key, until};
use crate::seeds;

const STEP: Duration = Duration::from_secs(1);
const TASK: [(&str, &str); 2] = [
    ("AWS_INSTANCE_IPV4", "10.9.0.1"),
    ("ECS_CLUSTER_NAME", "ecs"),
];

fn account(seed: u64, namespaces: usize, services_in_each: usize) -> Simulator {
    let simulator = Simulator::new(Config {
        seed,
        ..Config::default()
    });
    for namespace in 0..namespaces {
        for service in 0..services_in_each {
            let (namespace, service) = (format!("ecs-{namespace}"), format!("s{service}"));
            simulator
                .admin()
                .put_instance(&namespace, &service, "task", TASK);
        }
    }
    simulator
}

fn assert_ecs_was_never_read(simulator: &Simulator) {
    let reads = simulator.calls().operation("DiscoverInstances");
    let reads = reads.matching(|call| {
        call.namespace
            .as_ref()
            .is_some_and(|name| name.starts_with("ecs-"))
    });
    assert!(reads.is_empty(), "{reads}");
}

#[test]
fn two_thousand_services_of_others_cost_few_listings_and_no_discovery() {
    seeds::for_each(0..2, |seed| async move {
        let (simulator, web) = (account(seed, 20, seeds::size(100) as _), key("shop", "web"));
        // A namespace that is as old as the services must be searched for them.
        if seed % 2 == 1 {
            simulator.admin().create_namespace("shop");
        }
        let clusters = ["east", "west"].map(|name| start(name, "", &simulator));
        clusters[0].run(&web, [1]);
        for _ in 0..2 {
            let mark = simulator.mark();
            sleep(Duration::from_secs(120)).await;
            let calls = simulator.calls_since(mark);
            let listings = calls
                .matching(|call| call.operation.starts_with("List"))
                .count();
            println!(
                "{listings} listings, {} calls: {:?}",
                calls.count(),
                calls.per_operation()
            );
            assert!(listings <= 140 && calls.count() <= 600);
            assert!(clusters[1].has_import(&web));
        }
        assert_ecs_was_never_read(&simulator);
        Ok(())
    });
}

/// `shop/web` is in a service that the controller creates, and `shop/joined` in one of ECS.
#[test]
fn orphans_are_found_in_services_of_others_even_when_their_namespace_is_gone() {
    seeds::paused(0, async {
        let simulator = account(0, 3, 100);
        simulator
            .admin()
            .put_instance("shop", "joined", "task", TASK);
        let instances =
            || ["web", "joined"].map(|name| simulator.admin().instances("shop", name).len());
        let mut east = start("east", "", &simulator);
        for name in ["web", "joined"] {
            east.run_as(&key("shop", name), [1], asking());
        }
        assert!(until(60, STEP, || instances() == [1, 2]).await.is_some());
        // The record of what it joined must outlive a change of leader.
        for _ in 0..2 {
            sleep(Duration::from_secs(700)).await;
            east.stop(0, true);
            east.start(0, SignedDuration::ZERO);
        }

        east.stop(0, true);
        east.delete_namespace("shop");
        east.start(0, SignedDuration::ZERO);
        assert!(until(60, STEP, || instances() == [0, 1]).await.is_some());
        assert_ecs_was_never_read(&simulator);
    });
}

#[test]
fn a_leader_that_missed_the_record_and_could_not_search_hands_the_search_on() {
    seeds::paused(0, async {
        let simulator = account(0, 0, 0);
        let (admin, feed) = (simulator.admin(), "cloudmap-mcs.internal");
        admin.put_instance("shop", "joined", "task", TASK);
        let instances = || admin.instances("shop", "joined").len();
        let mut east = start("east", "", &simulator);
        east.run_as(&key("shop", "joined"), [1], asking());
        assert!(until(60, STEP, || instances() == 2).await.is_some());
        sleep(Duration::from_secs(60)).await;

        east.stop(0, true);
        east.delete_namespace("shop");
        east.create_namespace("shop");
        // As an old read would show it.
        let (id, mut beacon) = admin.instances(feed, CLUSTERSET).pop_first().unwrap();
        assert!(beacon.remove("MCS_JOINED").is_some());
        admin.put_instance(feed, CLUSTERSET, &id, beacon);
        let outage = simulator.inject(Fault::new(Effect::ServerError).service("joined"));
        east.start(0, SignedDuration::ZERO);
        sleep(Duration::from_secs(30)).await;

        east.stop(0, true);
        simulator.clear_fault(outage);
        east.delete_namespace("shop");
        east.start(0, SignedDuration::ZERO);
        assert!(until(120, STEP, || instances() == 1).await.is_some());
    });
}

#[test]
fn they_are_found_after_a_leader_that_left_no_beacon_and_when_a_write_lands_late() {
    seeds::paused(0, async {
        let simulator = account(0, 0, 0);
        let admin = simulator.admin();
        admin.put_instance("shop", "joined", "task", TASK);
        let instances = || admin.instances("shop", "joined");
        let mut east = start("east", "--change-feed=off", &simulator);
        east.create_namespace("bank");
        east.run(&key("bank", "api"), [1]);
        east.run_as(&key("shop", "joined"), [1], asking());
        assert!(until(60, STEP, || instances().len() == 2).await.is_some());
        let (id, instance) = instances().pop_first().unwrap();

        east.stop(0, true);
        east.delete_namespace("shop");
        east.restart("--change-feed=on");
        assert!(until(60, STEP, || instances().len() == 1).await.is_some());

        sleep(Duration::from_secs(120)).await;
        admin.put_instance("shop", "joined", &id, instance);
        assert!(until(150, STEP, || instances().len() == 1).await.is_some());
    });
}

#[test]
fn a_service_of_others_is_joined_only_once_the_beacon_says_where() {
    seeds::paused(0, async {
        let simulator = account(0, 0, 0);
        let admin = simulator.admin();
        admin.put_instance("shop", "joined", "task", TASK);
        let instances = || admin.instances("shop", "joined").len();
        let no_beacon = Fault::new(Effect::ServerError).writes().service(CLUSTERSET);
        let no_beacon = simulator.inject(no_beacon);
        let east = start("east", "", &simulator);
        east.run_as(&key("shop", "joined"), [1], asking());
        assert!(until(30, STEP, || instances() == 2).await.is_none());

        simulator.clear_fault(no_beacon);
        assert!(until(30, STEP, || instances() == 2).await.is_some());
        assert!(
            east.beacon(&simulator)
                .unwrap()
                .1
                .contains_key("MCS_JOINED")
        );
    });
}

#[test]
fn without_the_feed_they_are_found_by_reading_the_services_of_others() {
    seeds::paused(0, async {
        let simulator = account(0, 0, 0);
        let admin = simulator.admin();
        admin.put_instance("shop", "joined", "task", TASK);
        let instances = || admin.instances("shop", "joined").len();
        let mut east = Cluster::new("east", "--change-feed=off", &simulator, Rng::with_seed(0));
        east.create_namespace("shop");
        east.run_as(&key("shop", "joined"), [1], asking());
        east.start(0, SignedDuration::ZERO);
        assert!(until(60, STEP, || instances() == 2).await.is_some());

        east.stop(0, true);
        east.delete_namespace("shop");
        east.start(0, SignedDuration::ZERO);
        assert!(until(60, STEP, || instances() == 1).await.is_some());
    });
}

#[test]
fn a_service_in_a_namespace_that_is_not_here_is_not_followed_until_that_appears() {
    seeds::paused(0, async {
        let (simulator, api) = (account(0, 0, 0), key("bank", "api"));
        let [east, west] = ["east", "west"].map(|name| start(name, "", &simulator));
        east.create_namespace("bank");
        east.run(&api, [1]);
        // West first looks for orphans of its own there.
        sleep(Duration::from_secs(1900)).await;
        let mark = simulator.mark();
        sleep(Duration::from_secs(120)).await;
        let reads = simulator
            .calls_since(mark)
            .by("west")
            .namespace("bank")
            .operation("DiscoverInstances");
        assert!(reads.is_empty(), "{reads}");

        west.create_namespace("bank");
        assert!(until(3, STEP, || west.has_import(&api)).await.is_some());
    });
}
