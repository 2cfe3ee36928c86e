//! Cloud Map has too little room for pages, or for the mirror.

use std::time::Duration;

use cloudmap_sim::{Config, Effect, Fault, Quotas, Simulator};
use fastrand::Rng;
use tokio::time::sleep;

use super::driver::{mirrored, pair, start, throughout, web, within};
use crate::clusterset::cluster::{Cluster, FEED_OFF, INSTANCES, PACKED};
use crate::clusterset::routes::text;
use crate::clusterset::workload::{Pod, Workload};
use crate::past::OldReads;
use crate::peer::{key, scattered};
use crate::seeds;

const ONE_NAMESPACE: &str = "--cloud-map-namespace=mcs";

fn set_quota(simulator: &Simulator, instances: usize) {
    simulator.configure(|config| config.quotas.instances_per_namespace = instances);
}

fn names_the_quota(cluster: &Cluster) -> bool {
    let registered = cluster.condition(&web(), "Registered");
    registered["reason"] == "Failed" && text(&registered["message"]).contains("quota")
}

#[test]
fn at_the_quota_the_service_that_grew_is_cut_short_and_says_so_while_others_go_on() {
    seeds::paused(0, async {
        let (simulator, api) = (Simulator::new(Config::default()), key("shop", "api"));
        let flags = format!("{PACKED} {ONE_NAMESPACE}");
        let [east, west] = ["east", "west"].map(|name| start(name, &flags, &simulator));
        let hosts = scattered(950);
        let first: Vec<_> = hosts.iter().copied().step_by(100).collect();
        east.run(&api, first.clone());
        east.run(&web(), [1]);
        sleep(Duration::from_secs(90)).await;
        set_quota(&simulator, simulator.admin().instance_count());

        east.run(&api, hosts.clone());
        throughout(15, || {
            let serving = west.serving(&api);
            west.serves(&web(), [1]) && first.iter().all(|host| serving.contains(host))
        })
        .await;
        east.run(&web(), [2]);
        within(5, || west.serves(&web(), [2])).await;
        within(10, || east.is(&web(), "Ready")).await;
        let (ready, serving) = (east.condition(&api, "Ready"), west.serving(&api));
        let missing = hosts.len() - serving.len();
        assert!(
            (1..hosts.len() - first.len()).contains(&missing),
            "{missing}"
        );
        assert_eq!(ready["status"], "False");
        let message = text(&ready["message"]);
        assert!(
            message.contains(&missing.to_string()),
            "{missing}: {message}"
        );

        simulator.configure(|config| config.quotas = Quotas::default());
        within(90, || west.serving(&api) == hosts && east.is(&api, "Ready")).await;
    });
}

#[test]
fn a_page_keeps_its_range_until_the_new_page_of_its_split_is_stored() {
    seeds::paused(0, async {
        let (simulator, east, west) = pair(PACKED).await;
        let (old, _) = east.stored_pages(&simulator).pop_first().unwrap();
        for number in 1..20 {
            let id = old.replace("page-0", &format!("page-{number}"));
            simulator.inject(Fault::new(Effect::StallOperation).instance(&id));
        }
        let (api, hosts) = (key("shop", "api"), scattered(950));
        east.run(&api, hosts.clone());
        throughout(30, || {
            let page = &east.stored_pages(&simulator)[&old];
            !page.contains_key("MCS_FROM") && !page.contains_key("MCS_TO")
        })
        .await;
        let newcomer = start("north", "", &simulator);
        within(10, || newcomer.serves(&web(), [1])).await;

        simulator.clear_faults();
        within(30, || west.serving(&api) == hosts).await;
        assert!(east.stored_pages(&simulator).len() > 1);
    });
}

#[test]
fn in_one_namespace_the_mirror_leaves_room_for_pages_and_gives_up_more_when_one_is_refused() {
    seeds::paused(0, async {
        let (simulator, api) = (Simulator::new(Config::default()), key("shop", "api"));
        set_quota(&simulator, 40);
        let flags = format!("{ONE_NAMESPACE} --instance-quota=40");
        let [east, west] = ["east", "west"].map(|name| start(name, &flags, &simulator));
        sleep(Duration::from_secs(30)).await;
        east.run(&web(), 1..=60);
        throughout(90, || simulator.admin().instance_count() <= 38).await;
        assert!(simulator.admin().instance_count() >= 36);
        assert!(west.serves(&web(), 1..=60) && east.is(&web(), "Ready"));
        assert!(names_the_quota(&east));

        for task in simulator.admin().instance_count()..40 {
            let (id, task) = (format!("task-{task}"), [("ECS_CLUSTER_NAME", "ecs")]);
            simulator.admin().put_instance("mcs", "ecs", &id, task);
        }
        let hosts = scattered(950);
        east.run(&api, hosts.clone());
        within(60, || west.serving(&api) == hosts && east.is(&api, "Ready")).await;
        assert!(west.serves(&web(), 1..=60));
    });
}

#[test]
fn a_cluster_serves_alone_although_the_instances_of_a_dead_one_fill_the_service() {
    seeds::paused(0, async {
        let simulator = Simulator::new(Config::default());
        let [mut a, b] = ["a", "b"].map(|name| start(name, "", &simulator));
        let importer = start("c", "", &simulator);
        let two_ports = || Workload {
            has_admin_port: true,
            ..Workload::default()
        };
        a.run_as(&web(), 1..=470, two_ports());
        b.run_as(&web(), 1001..=1010, two_ports());
        within(90, || mirrored(&simulator, &web()) == 960).await;

        a.stop(0, true);
        b.run_as(&web(), 1001..=1470, two_ports());
        sleep(Duration::from_secs(5)).await;
        assert_eq!(importer.serving(&web()).len(), 940);
        sleep(Duration::from_secs(140)).await;
        assert!(importer.serves(&web(), 1001..=1470) && b.serves(&web(), 1001..=1470));
        assert_eq!(mirrored(&simulator, &web()), 1000);
        assert!(b.is(&web(), "Ready") && names_the_quota(&b));
    });
}

#[test]
fn the_mirror_gives_up_its_unready_instances_for_ready_ones() {
    seeds::paused(0, async {
        let (simulator, east, _west) = pair("").await;
        set_quota(&simulator, 10);
        east.run(&web(), 1..=10);
        within(30, || mirrored(&simulator, &web()) == 10).await;
        let unready = Workload {
            has_service: true,
            exported: true,
            pods: (1..=10).map(|host| (host, Pod::Unready)).collect(),
            ..Workload::default()
        };
        unready.apply(&web(), &mut east.api.objects());
        sleep(Duration::from_secs(60)).await;

        let cart = key("shop", "cart");
        east.run(&cart, [21, 22]);
        within(90, || mirrored(&simulator, &cart) == 2).await;
    });
}

#[test]
fn a_stuck_page_that_has_no_room_to_move_is_written_once_its_operation_ends() {
    seeds::paused(0, async {
        let (simulator, east, west) = pair(PACKED).await;
        sleep(Duration::from_secs(30)).await;
        set_quota(&simulator, simulator.admin().instance_count());
        let stalled = Fault::new(Effect::StallOperation).service(&east.pages_service());
        simulator.inject(stalled);
        for host in [2, 3] {
            east.run(&web(), [host]);
            sleep(Duration::from_secs(30)).await;
        }
        simulator.clear_faults();
        within(200, || west.serves(&web(), [3])).await;
    });
}

#[test]
fn at_the_quota_a_spec_that_has_grown_waits_and_costs_no_endpoint() {
    seeds::paused(0, async {
        let (simulator, east, west) = pair(PACKED).await;
        let (api, db) = (key("shop", "api"), key("shop", "db"));
        let bulky = || Workload {
            is_bulky: true,
            ..Workload::default()
        };
        east.run_as(&api, [11], bulky());
        east.run(&db, [21, 22, 23]);
        sleep(Duration::from_secs(30)).await;
        set_quota(&simulator, simulator.admin().instance_count());
        east.run_as(&web(), [1], bulky());
        throughout(30, || {
            west.serves(&web(), [1]) && west.serves(&api, [11]) && west.serves(&db, [21, 22, 23])
        })
        .await;
        assert!(!east.is(&web(), "Ready") && east.is(&db, "Ready"));
    });
}

#[test]
fn first_pages_that_lack_room_cost_the_mirror_that_others_read_no_endpoint() {
    // With room for the beacon alone, and for one page of the several that are needed.
    for room in seeds::cases([1, 2]) {
        seeds::paused(0, async {
            let simulator = Simulator::new(Config::default());
            let mut east = start("east", &format!("{ONE_NAMESPACE} {FEED_OFF}"), &simulator);
            let west = start("west", ONE_NAMESPACE, &simulator);
            let services = ["api", "db", "web"].map(|name| key("shop", name));
            for service in &services {
                let bulky = Workload {
                    is_bulky: true,
                    ..Workload::default()
                };
                east.run_as(service, [1, 2], bulky);
            }
            let serves_all = || services.iter().all(|one| west.serves(one, [1, 2]));
            within(90, serves_all).await;

            set_quota(&simulator, simulator.admin().instance_count() + room);
            east.restart(INSTANCES);
            throughout(180, serves_all).await;
            set_quota(&simulator, 2000);
            within(60, || west.imports_by_pages(&web()) && serves_all()).await;
        });
    }
}

#[test]
fn an_old_read_of_a_beacon_that_is_gone_costs_the_mirror_that_others_read_no_endpoint() {
    seeds::paused(0, async {
        let simulator = Simulator::new(Config::default());
        let [mut east, west] = ["east", "west"].map(|name| start(name, ONE_NAMESPACE, &simulator));
        east.run(&web(), 1..=3);
        sleep(Duration::from_secs(60)).await;
        // The old reads show the beacon, and no page.
        (simulator.admin()).delete_service("mcs", &east.pages_service());
        east.past.record(&simulator);
        east.restart(FEED_OFF);
        sleep(Duration::from_secs(180)).await;

        set_quota(&simulator, simulator.admin().instance_count());
        let reads = OldReads {
            caller: None,
            probability: 1.0,
            frozen: Some(0),
            pages_only: false,
        };
        east.past.set(Some((reads, Rng::with_seed(0))));
        east.restart(INSTANCES);
        throughout(90, || west.serves(&web(), 1..=3)).await;
    });
}

#[test]
fn a_service_that_had_no_instance_left_to_give_up_is_mirrored_again() {
    seeds::paused(0, async {
        let (simulator, api) = (Simulator::new(Config::default()), key("shop", "api"));
        let east = start("east", ONE_NAMESPACE, &simulator);
        let instances = || simulator.admin().instances("mcs", "web.shop").len();
        east.run(&web(), [1]);
        sleep(Duration::from_secs(90)).await;

        // The instance is still there when a page is refused, and already on its way out.
        let stalled = simulator.inject(Fault::new(Effect::StallOperation).service("web.shop"));
        set_quota(&simulator, simulator.admin().instance_count());
        east.end_export(&web());
        sleep(Duration::from_secs(3)).await;
        east.run(&api, scattered(950));
        sleep(Duration::from_secs(2)).await;
        set_quota(&simulator, 2000);
        simulator.clear_fault(stalled);
        within(30, || instances() == 0).await;

        sleep(Duration::from_secs(30)).await;
        east.run(&web(), [2]);
        within(240, || instances() == 1).await;
    });
}

#[test]
fn a_small_service_is_not_cut_short_where_a_large_spec_must_wait_anyway() {
    seeds::paused(0, async {
        let (simulator, east, west) = pair(PACKED).await;
        let bulky = || Workload {
            is_bulky: true,
            ..Workload::default()
        };
        east.run_as(&key("shop", "api"), [11], bulky());
        sleep(Duration::from_secs(30)).await;
        set_quota(&simulator, simulator.admin().instance_count());

        let small = key("shop", "db");
        east.run(&small, [21, 22]);
        east.run_as(&key("shop", "zip"), [], bulky());
        within(15, || west.serves(&small, [21, 22])).await;
    });
}
