//! One fault of an API server at a time, with the deadlines that the controller must meet.

use std::time::Duration;

use cloudmap_mcs::testing::ServiceKey;
use cloudmap_sim::{Config, Simulator};
use fastrand::Rng;
use k8s_openapi::jiff::SignedDuration;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::cluster::Cluster;
use super::routes::{self, text};
use super::workload::Pod;
use crate::api_server::{Author, Kind, Trouble};
use crate::peer::key;
use crate::seeds;

fn web() -> ServiceKey {
    key("shop", "web")
}

async fn wait(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

/// Two clusters with running controllers, and no export yet.
fn start(flags: &str) -> [Cluster; 2] {
    let simulator = Simulator::new(Config::default());
    ["a", "b"].map(|name| {
        let mut cluster = Cluster::new(name, flags, &simulator, Rng::with_seed(0));
        cluster.create_namespace("shop");
        cluster.start(0, SignedDuration::ZERO);
        cluster
    })
}

fn export(cluster: &mut Cluster, pods: u32) {
    let workload = cluster.workloads.entry(web()).or_default();
    (workload.has_service, workload.exported) = (true, true);
    workload.pods = (1..=pods).map(|host| (host, Pod::Ready)).collect();
    workload.apply(&web(), &mut cluster.api.objects());
}

fn ready_endpoints(cluster: &Cluster) -> usize {
    let objects = cluster.api.objects();
    let slices = objects.all(Kind::EndpointSlice);
    let imported = slices.filter(|(name, slice)| routes::imported_for(name, slice).is_some());
    let routes = routes::imported(imported.map(|(_, slice)| &**slice));
    routes.values().filter(|ready| **ready).count()
}

fn ready_condition(cluster: &Cluster, kind: Kind) -> Value {
    let object = cluster
        .api
        .objects()
        .get(&kind.named("shop", "web"))
        .unwrap();
    let mut conditions = routes::items(&object["status"]["conditions"]);
    conditions
        .find(|found| found["type"] == "Ready")
        .unwrap()
        .clone()
}

fn relists(cluster: &Cluster, reason: &str) -> u64 {
    cluster
        .metrics
        .kubernetes_relists_total
        .with_label_values(&[reason])
        .get()
}

fn is_stale(cluster: &Cluster) -> bool {
    let gauge = &cluster.metrics.kubernetes_cache_stale;
    gauge.with_label_values(&["EndpointSlice"]).get() == 1
}

#[test]
fn at_rest_nothing_is_listed_and_no_cache_is_stale() {
    seeds::paused(0, async {
        let [mut a, _b] = start("--leader-elect");
        export(&mut a, 1);
        wait(60).await;
        let before = a.api.counts();
        for _ in 0..300 {
            wait(1).await;
            assert!(!is_stale(&a));
        }
        assert_eq!(a.api.counts(), before);
    });
}

#[test]
fn a_change_behind_dead_connections_arrives_within_a_minute() {
    // Watches are renewed every 30 s, so these are the best and the worst moment.
    for quiet in [89, 92] {
        seeds::paused(0, async {
            let [mut a, b] = start("");
            export(&mut a, 1);
            wait(quiet).await;
            a.api.silence_connections();
            export(&mut a, 2);
            wait(60).await;
            assert_eq!((ready_endpoints(&a), ready_endpoints(&b)), (2, 2));
            assert!(relists(&a, "silent") > 0 && !is_stale(&a));
        });
    }
}

#[test]
fn a_watch_that_ends_late_is_given_up_only_if_it_delivers_nothing() {
    for is_busy in [true, false] {
        seeds::paused(0, async {
            let [mut a, _b] = start("");
            let late = Trouble::EndingLate(Duration::from_secs(25));
            a.api.set_trouble(Some(late));
            for round in 0..12 {
                wait(5).await;
                if is_busy {
                    touch_every_kind(&mut a, round);
                }
            }
            assert_eq!(relists(&a, "silent") == 0, is_busy);
        });
    }
}

/// Causes an event in each watch.
fn touch_every_kind(cluster: &mut Cluster, round: u32) {
    export(cluster, 1);
    let objects = &mut *cluster.api.objects();
    let names: Vec<_> = objects.iter().map(|(name, _)| name.clone()).collect();
    let patch = json!({"metadata": {"annotations": {"round": round.to_string()}}});
    for name in names {
        objects.patch(Author::Somebody, &name, &patch).unwrap();
    }
}

#[test]
fn a_leader_replaces_dead_connections_in_time_to_keep_its_lease() {
    seeds::paused(0, async {
        let [mut a, b] = start("--leader-elect");
        export(&mut a, 1);
        wait(60).await;
        a.api.silence_connections();
        export(&mut a, 2);
        for _ in 0..150 {
            sleep(Duration::from_millis(100)).await;
            assert_eq!(a.metrics.leader.get(), 1);
        }
        assert_eq!(ready_endpoints(&b), 2);
    });
}

#[test]
fn a_restored_etcd_is_followed_even_if_no_request_fails() {
    for (downtime, reason) in [(5, "unreachable"), (0, "restored")] {
        seeds::paused(0, async {
            let [mut a, b] = start("");
            export(&mut a, 1);
            // The restore must fall within a watch, and not on the instant at which it ends anyway.
            wait(70).await;
            a.back_up();
            for pods in 2..8 {
                export(&mut a, pods);
                wait(5).await;
            }
            a.restore(Duration::from_secs(downtime));
            wait(downtime + 15).await;
            assert_eq!(ready_endpoints(&b), 1);
            export(&mut a, 2);
            wait(5).await;
            assert_eq!((ready_endpoints(&a), ready_endpoints(&b)), (2, 2));
            assert!(relists(&a, reason) > 0, "{reason}");
        });
    }
}

#[test]
fn a_long_outage_shows_within_a_minute_and_moves_no_traffic() {
    for flags in ["--cluster-ttl=45s", "--cluster-ttl=45s --leader-elect"] {
        seeds::paused(0, async {
            let [mut a, mut b] = start(flags);
            export(&mut a, 18);
            export(&mut b, 2);
            wait(97).await;
            let is_blind = || b.metrics.peer_blind.with_label_values(&["a"]).get() == 1;
            a.api.set_trouble(Some(Trouble::Down));
            for second in 1..=200 {
                wait(1).await;
                assert_eq!(ready_endpoints(&b), 20, "after {second} s with {flags}");
                assert!(second < 61 || is_stale(&a));
                assert!(second < 80 || is_blind());
            }
            a.api.set_trouble(None);
            export(&mut a, 17);
            wait(40).await;
            assert_eq!(ready_endpoints(&b), 19);
            assert!(!is_stale(&a) && !is_blind());
        });
    }
}

#[test]
fn a_default_from_a_webhook_is_left_alone() {
    seeds::paused(0, async {
        let [mut a, b] = start("");
        b.api.set_trouble(Some(Trouble::Defaulting));
        export(&mut a, 1);
        wait(60).await;
        assert_eq!(ready_condition(&b, Kind::ServiceImport)["status"], "True");
        let before = b.api.counts().writes;
        export(&mut a, 2);
        wait(120).await;
        assert_eq!(b.api.counts().writes - before, 1);
    });
}

#[test]
fn a_write_that_does_not_last_backs_off_and_shows_while_endpoints_follow() {
    for (kind, named) in [
        (Kind::Service, "spec.internalTrafficPolicy"),
        (Kind::ServiceImport, "spec.internalTrafficPolicy"),
        (Kind::EndpointSlice, "the EndpointSlice"),
    ] {
        seeds::paused(0, async {
            let [mut a, b] = start("");
            b.api.set_trouble(Some(Trouble::Overriding(kind)));
            export(&mut a, 1);
            wait(150).await;
            let ready = ready_condition(&b, Kind::ServiceImport);
            assert!(
                ready["status"] == "False" && text(&ready["message"]).contains(named),
                "{ready}"
            );
            let before = b.api.counts().writes;
            wait(300).await;
            assert_eq!(b.api.counts().writes - before, 1, "{kind:?}");

            export(&mut a, 2);
            wait(5).await;
            assert_eq!(ready_endpoints(&b), 2);
            b.api.set_trouble(None);
            wait(305).await;
            assert_eq!(ready_condition(&b, Kind::ServiceImport)["status"], "True");
        });
    }
}

#[test]
fn a_finalizer_that_does_not_last_shows_in_the_export() {
    seeds::paused(0, async {
        let [mut a, _b] = start("");
        a.api
            .set_trouble(Some(Trouble::Overriding(Kind::ServiceExport)));
        export(&mut a, 1);
        wait(30).await;
        let ready = ready_condition(&a, Kind::ServiceExport);
        assert!(
            text(&ready["message"]).contains("mutating webhook"),
            "{ready}"
        );
        a.api.set_trouble(None);
        wait(60).await;
        assert_eq!(ready_condition(&a, Kind::ServiceExport)["status"], "True");
    });
}

#[test]
fn a_beacons_epoch_follows_the_api_servers_clock_and_not_the_nodes() {
    seeds::paused(0, async {
        let simulator = Simulator::new(Config::default());
        let _clusters = [("a", -1), ("b", 1)].map(|(name, hours)| {
            let mut cluster = Cluster::new(name, "", &simulator, Rng::with_seed(0));
            cluster.start(0, SignedDuration::from_hours(hours));
            cluster
        });
        wait(30).await;
        let beacons = simulator
            .admin()
            .instances(crate::peer::FEED, crate::peer::CLUSTERSET)
            .into_values();
        let epochs = beacons.map(|beacon| beacon["MCS_EPOCH"].parse().unwrap());
        let epochs: Vec<u64> = epochs.collect();
        assert!(epochs[0].abs_diff(epochs[1]) < 30_000, "{epochs:?}");
    });
}
