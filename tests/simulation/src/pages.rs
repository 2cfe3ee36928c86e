//! The packed format's hazards and call counts, between an exporter `a` and an importer `b`.

use std::collections::BTreeMap;
use std::time::Duration;

use cloudmap_mcs::testing::{Attributes, Layout, PAGES_TIMEOUT, PackedPage, ServiceKey};
use cloudmap_sim::{Config, Effect, Fault, Simulator};
use tokio::time::sleep;

use crate::peer::{
    CLUSTERSET, Exports, FEED, Hosts, Peer, UNREADY, key, numbered_exports, scattered, until,
};
use crate::seeds;

const STEP: Duration = Duration::from_millis(250);

struct Pair {
    simulator: Simulator,
    a: Peer,
    b: Peer,
}

fn web() -> ServiceKey {
    key("shop", "web")
}

fn many(services: u32) -> Exports {
    let names = numbered_exports(services, 0, |n| {
        key(format!("ns-{}", n % 60), format!("service-{n}"))
    });
    names.into_keys().map(|name| (name, scattered(3))).collect()
}

impl Pair {
    async fn new(exports: Exports) -> Self {
        let simulator = Simulator::new(Config::default());
        let a = Peer::packed("a", &simulator, exports);
        let b = Peer::direct("b", &simulator, Exports::new());
        let pair = Self { simulator, a, b };
        pair.agree(30).await;
        pair
    }

    async fn of_web() -> Self {
        Self::new([(web(), [1].into())].into()).await
    }

    async fn agree(&self, limit: u64) {
        let ready = |(name, hosts): (ServiceKey, Hosts)| {
            (
                name,
                hosts
                    .into_iter()
                    .filter(|host| host & UNREADY == 0)
                    .collect(),
            )
        };
        let wanted: Exports = self.a.exports().into_iter().map(ready).collect();
        let agree = || self.a.is_done() && self.b.sees_all(&self.a) == wanted;
        let took = until(limit, STEP * 4, agree).await;
        assert!(took.is_some(), "no agreement within {limit} s");
    }

    fn service(&self) -> String {
        let identity = self.a.cloud_map.identity();
        let location = Layout::PerNamespace.pages(&identity.clusterset, &identity.source());
        location.service.to_string()
    }

    fn pages(&self) -> BTreeMap<String, Attributes> {
        self.simulator.admin().instances(FEED, &self.service())
    }

    fn put(&self, (id, page): (String, Attributes)) {
        self.simulator
            .admin()
            .put_instance(FEED, &self.service(), &id, page);
    }

    fn seen(&self) -> Option<Hosts> {
        self.b.sees(&self.a, &web())
    }

    /// Of pages, since the simulator started.
    fn writes(&self) -> usize {
        let (calls, service) = (self.simulator.calls(), self.service());
        let writes = calls
            .iter()
            .filter(|call| call.is_write() && call.instance.is_some());
        writes
            .filter(|call| call.service.as_ref() == Some(&service))
            .count()
    }

    fn restart_a(&mut self, exports: Exports) {
        self.a.kill();
        self.a = Peer::packed("a", &self.simulator, exports);
    }

    /// Fails if `b` sees anything else of `web` meanwhile.
    async fn stays(&self, hosts: &[u32], seconds: u64) {
        let changed = until(seconds, STEP, || {
            self.seen() != Some(hosts.iter().copied().collect())
        });
        assert_eq!(changed.await, None, "b sees {:?}", self.seen());
    }
}

#[test]
fn many_exports_take_few_instances_and_calls_and_a_restart_writes_nothing() {
    seeds::paused(0, async {
        let mut pair = Pair::new(many(seeds::size(600))).await;
        let admin = pair.simulator.admin();
        assert!(admin.instance_count() <= 20, "{}", admin.instance_count());
        assert_eq!(
            (admin.namespaces().len(), admin.all_services().len()),
            (1, 3),
            "the feed, and each cluster's pages"
        );
        assert!(
            pair.simulator.calls().count() <= 150,
            "{}",
            pair.simulator.calls().count()
        );

        sleep(Duration::from_secs(60)).await;
        let (calls, writes) = (pair.simulator.calls().count(), pair.writes());
        sleep(Duration::from_secs(100)).await;
        assert!(pair.simulator.calls().count() - calls <= 2 * 150);
        pair.restart_a(pair.a.exports());
        pair.agree(10).await;
        sleep(Duration::from_secs(60)).await;
        assert_eq!(pair.writes(), writes);

        pair.a
            .exports()
            .keys()
            .for_each(|name| pair.a.export(name, None));
        pair.agree(10).await;
        assert!(until(20, STEP, || pair.pages().len() == 1).await.is_some());
    });
}

#[test]
fn a_service_larger_than_any_of_cloud_map_spans_pages_and_one_change_writes_one() {
    seeds::paused(0, async {
        let mut hosts = scattered(5000);
        let pair = Pair::new([(web(), hosts.clone())].into()).await;
        let writes = pair.writes();
        assert!(pair.pages().len() > 2);
        let host = hosts.pop_last().unwrap();
        hosts.insert(host | UNREADY);
        pair.a.export(&web(), Some(hosts));
        pair.agree(5).await;
        assert_eq!(pair.writes(), writes + 1);
    });
}

#[test]
fn a_page_that_was_seen_and_then_lost_gives_way_to_the_older_one_that_a_new_leader_wants() {
    seeds::paused(0, async {
        let mut pair = Pair::of_web().await;
        let older = pair.pages().pop_first().unwrap();
        pair.a.export(&web(), Some([1, 2].into()));
        pair.agree(5).await;
        pair.put(older.clone());
        pair.restart_a([(web(), [1].into())].into());
        pair.agree(10).await;
        assert_eq!(pair.pages().pop_first(), Some(older));
    });
}

#[test]
fn a_late_write_that_replaces_a_newer_page_changes_nothing_and_is_written_over() {
    seeds::paused(0, async {
        let pair = Pair::of_web().await;
        let older = pair.pages().pop_first().unwrap();
        for hosts in [2, 1] {
            pair.a.export(&web(), Some([hosts].into()));
            pair.agree(5).await;
        }
        // It differs from the right one only in its version.
        pair.put(older.clone());
        pair.stays(&[1], 50).await;
        assert!(pair.pages()[&older.0]["MCS_STAMP"] > older.1["MCS_STAMP"]);
    });
}

#[test]
fn a_range_moves_away_from_an_operation_that_is_stuck() {
    seeds::paused(0, async {
        let pair = Pair::of_web().await;
        let stuck = pair.pages().pop_first().unwrap().0;
        let fault = pair
            .simulator
            .inject(Fault::new(Effect::StallOperation).instance(&stuck));
        pair.a.export(&web(), Some([2].into()));
        pair.agree(20).await;
        assert!(pair.pages().keys().any(|id| *id != stuck));
        pair.simulator.clear_fault(fault);
        assert!(
            until(600, STEP * 4, || pair.pages().len() == 1)
                .await
                .is_some()
        );
        assert_eq!(pair.seen(), Some([2].into()));
    });
}

#[test]
fn a_page_from_the_far_future_is_dropped_by_a_later_beacon_and_never_by_time() {
    seeds::paused(0, async {
        let pair = Pair::of_web().await;
        let no_beacon = pair.simulator.inject(
            Fault::new(Effect::AccessDenied)
                .writes()
                .service(CLUSTERSET)
                .caller("a"),
        );
        let id = pair.pages().pop_first().unwrap().0;
        sleep(Duration::from_secs(30)).await;
        let no_pages = pair.simulator.inject(
            Fault::new(Effect::AccessDenied)
                .writes()
                .service(&pair.service()),
        );
        pair.put((
            id,
            PackedPage::empty().encode(pair.a.cloud_map.identity(), u64::MAX),
        ));
        assert!(until(20, STEP, || pair.seen().is_none()).await.is_some());

        pair.simulator.clear_fault(no_pages);
        assert_eq!(until(900, STEP * 4, || pair.seen().is_some()).await, None);
        pair.simulator.clear_fault(no_beacon);
        pair.agree(60).await;
    });
}

#[test]
fn a_cluster_that_cannot_write_its_beacon_is_followed_by_its_pages() {
    seeds::paused(0, async {
        let pair = Pair::of_web().await;
        pair.simulator.inject(
            Fault::new(Effect::AccessDenied)
                .writes()
                .service(CLUSTERSET)
                .caller("a"),
        );
        sleep(Duration::from_secs(30)).await;
        pair.a.export(&web(), Some([2].into()));
        pair.agree(10).await;
    });
}

#[test]
fn a_damaged_page_or_one_of_a_later_release_costs_only_its_own_range_and_is_reported() {
    for (attribute, reason) in [("MCS_TO", "page"), ("MCS_PAGE", "page_version")] {
        seeds::paused(0, async {
            let mut pair = Pair::new(many(400)).await;
            let exports = pair.a.exports();
            pair.a.kill();
            let (id, mut page) = pair.pages().pop_first().unwrap();
            page.insert(attribute.into(), "2".into());
            pair.put((id, page));
            let newcomer = Peer::direct("c", &pair.simulator, Exports::new());
            sleep(Duration::from_secs(40)).await;

            assert_eq!(pair.b.sees_all(&pair.a), exports);
            let partial = newcomer.sees_all(&pair.a);
            assert!((100..400).contains(&partial.len()), "{}", partial.len());
            assert!(partial.iter().all(|(name, hosts)| exports[name] == *hosts));
            for reader in [&pair.b, &newcomer] {
                assert_eq!(
                    reader.metric(r#"peer_pages_unreadable{peer="a"}"#),
                    Some(1.0)
                );
                assert!(reader.metric(r#"peer_pages_behind_seconds{peer="a"}"#) > Some(0.0));
                assert_eq!(
                    reader.metric(&format!("skipped_records_total{{reason=\"{reason}\"}}")),
                    Some(1.0)
                );
            }

            pair.restart_a(exports.clone());
            assert!(
                until(15, STEP * 4, || newcomer.sees_all(&pair.a) == exports)
                    .await
                    .is_some()
            );
        });
    }
}

#[test]
fn a_cluster_that_leaves_is_gone_at_once_and_leaves_nothing() {
    seeds::paused(0, async {
        let pair = Pair::of_web().await;
        pair.a.export(&web(), None);
        let gone = until(5, STEP, || pair.seen().is_none());
        assert!(
            tokio::join!(biased; pair.a.cloud_map.leave(|_| true), gone)
                .1
                .is_some()
        );
        let admin = pair.simulator.admin();
        assert_eq!(
            (
                admin.instance_count(),
                admin.service(FEED, &pair.service()).is_some()
            ),
            (2, false),
            "the other cluster has a beacon and a page"
        );
    });
}

#[test]
fn pages_whose_beacon_has_vanished_turn_stale_and_go_after_minutes() {
    for pages_vanish_too in [false, true] {
        seeds::paused(0, async {
            let (pair, beacon) = (Pair::of_web().await, |pair: &Pair| {
                pair.a.cloud_map.identity().beacon_id()
            });
            pair.a.kill();
            sleep(Duration::from_secs(3)).await;
            pair.simulator
                .admin()
                .remove_instance(FEED, CLUSTERSET, &beacon(&pair));
            if pages_vanish_too {
                pair.simulator.admin().delete_service(FEED, &pair.service());
            }
            let status = || {
                format!(
                    "{:?}",
                    pair.b.cloud_map.view_or_request(&web()).unwrap().shares[0].status
                )
            };
            pair.stays(&[1], 100).await;
            assert!(!status().contains("Stale"));
            pair.stays(&[1], PAGES_TIMEOUT.as_secs() - 110).await;
            assert!(status().contains("Stale"));
            assert!(until(15, STEP, || pair.seen().is_none()).await.is_some());
        });
    }
}

#[test]
fn a_switch_in_either_direction_takes_under_three_minutes_and_drops_nothing_if_it_is_killed_halfway()
 {
    for killed_after in [0, 1, 4, 20, 50] {
        seeds::paused(killed_after, async {
            let simulator = Simulator::new(Config::default());
            let exports: Exports = [(web(), [1, 2].into())].into();
            let (a, b) = crate::peer::pair(&simulator, exports.clone()).await;
            let mut pair = Pair { simulator, a, b };
            for packed in [true, false] {
                for seconds in [killed_after, 170 - killed_after] {
                    pair.a.kill();
                    let start = if packed { Peer::packed } else { Peer::direct };
                    pair.a = start("a", &pair.simulator, exports.clone());
                    pair.stays(&[1, 2], seconds).await;
                }
                let instances = pair.simulator.admin().instances("shop", "web");
                assert_eq!(
                    (pair.pages().len(), instances.len()),
                    if packed { (1, 0) } else { (1, 2) }
                );
            }
            pair.a.export(&web(), Some([3].into()));
            pair.agree(5).await;
        });
    }
}
