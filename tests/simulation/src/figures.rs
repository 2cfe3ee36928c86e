//! The benchmark's figures that are counts, or times on the simulator's clock.

use std::time::Duration;

use cloudmap_mcs::testing::ServiceKey;
use cloudmap_sim::{Calls, Config, Effect, Fault, Simulator};
use tokio::time::sleep;

use crate::peer::{Exports, Hosts, Peer, key, until};
use crate::seeds;

/// From a write to discovery showing it, in the simulator's default settings.
const CLOUD_MAPS_OWN_DELAY: Duration = Duration::from_millis(1500);

fn simulator(seed: u64) -> Simulator {
    Simulator::new(Config {
        seed,
        ..Config::default()
    })
}

fn exports(keys: impl Iterator<Item = ServiceKey>, endpoints: u32) -> Exports {
    keys.zip(0..)
        .map(|(key, n)| {
            (
                key,
                (1..=endpoints).map(|host| n * endpoints + host).collect(),
            )
        })
        .collect()
}

fn numbered(services: u32) -> impl Iterator<Item = ServiceKey> {
    (0..services).map(|n| key("shop", format!("s{n}")))
}

/// The seconds until every peer has exported its services, and knows of everybody's.
async fn in_sync(peers: &[Peer]) -> f64 {
    let agree = |exporter| {
        peers
            .iter()
            .all(|reader| reader.sees_all(exporter) == Peer::exports(exporter))
    };
    let done = || peers.iter().all(Peer::is_done) && peers.iter().all(agree);
    until(600, Duration::from_millis(500), done)
        .await
        .expect("the clusters never agreed")
        .as_secs_f64()
}

#[track_caller]
fn at_most(what: &str, figure: f64, target: f64) {
    println!("{what}: {figure:.2} (at most {target})");
    assert!(figure <= target, "{what} is {figure:.2}, above {target}");
}

fn percent_throttled(calls: &Calls) -> f64 {
    100.0 * calls.throttled().count() as f64 / calls.count() as f64
}

async fn check_rest(simulator: &Simulator, peers: &[Peer]) {
    sleep(Duration::from_secs(15)).await;
    let mark = simulator.mark();
    sleep(Duration::from_secs(60)).await;
    let calls = simulator.calls_since(mark);
    let busiest = peers
        .iter()
        .map(|peer| calls.by(&peer.name).per_second())
        .fold(0.0, f64::max);
    at_most("calls a second at rest", busiest, 2.0);
    assert!(calls.throttled().is_empty(), "{}", calls.throttled());
    for peer in peers {
        assert!(
            peer.metrics
                .render()
                .unwrap()
                .lines()
                .all(|line| !line.starts_with("cloudmap_mcs_polling") || line.ends_with(" 0"))
        );
    }
}

/// Replaces an endpoint in each service in turn. Returns the added delays in seconds, sorted.
async fn added_delays(
    exporter: &Peer,
    reader: &Peer,
    keys: impl Iterator<Item = ServiceKey>,
) -> Vec<f64> {
    let mut delays = Vec::new();
    for (key, host) in keys.zip(1 << 20..) {
        sleep(Duration::from_millis(fastrand::u64(..2000))).await;
        let mut hosts = exporter.exported(&key).unwrap();
        hosts.pop_first();
        hosts.insert(host);
        exporter.export(&key, Some(hosts.clone()));
        let arrived = || reader.sees(exporter, &key).as_ref() == Some(&hosts);
        let delay = until(60, Duration::from_millis(20), arrived)
            .await
            .expect("a change never arrived");
        delays.push(delay.saturating_sub(CLOUD_MAPS_OWN_DELAY).as_secs_f64());
    }
    delays.sort_by(f64::total_cmp);
    delays
}

#[test]
fn two_clusters_start_together_in_29_namespaces() {
    seeds::for_each(0..1, |seed| async move {
        let simulator = simulator(seed);
        let exports = exports((0..29).map(|n| key(format!("n{n}"), "web")), 2);
        let peers = ["east", "west"].map(|name| Peer::direct(name, &simulator, exports.clone()));
        at_most("cold start, in floors", in_sync(&peers).await / 50.0, 1.5);
        at_most(
            "percent throttled",
            percent_throttled(&simulator.calls()),
            5.0,
        );
        check_rest(&simulator, &peers).await;
        Ok(())
    });
}

#[test]
fn six_hundred_exports_start_rest_change_restart_and_leave() {
    seeds::for_each(0..1, |seed| async move {
        let (simulator, services) = (simulator(seed), seeds::size(600));
        let peers = [
            Peer::direct("east", &simulator, exports(numbered(services), 3)),
            Peer::direct("west", &simulator, Exports::new()),
        ];
        at_most("cold start, in floors", in_sync(&peers).await / 110.0, 1.25);
        at_most(
            "percent throttled",
            percent_throttled(&simulator.calls()),
            5.0,
        );
        check_rest(&simulator, &peers).await;

        let delays = added_delays(&peers[0], &peers[1], numbered(30)).await;
        at_most("added delay, p50", delays[15], 1.0);
        at_most("added delay, worst", delays[29], 2.5);
        in_sync(&peers).await;

        let kept = peers.map(|peer| (peer.name.clone(), peer.exports()));
        let mark = simulator.mark();
        let slow = simulator.inject(Fault::new(Effect::DelayResponse(Duration::from_secs(2))));
        let peers = kept.map(|(name, exports)| Peer::direct(&name, &simulator, exports));
        at_most("restart while calls take 2 s", in_sync(&peers).await, 60.0);
        simulator.clear_fault(slow);
        sleep(Duration::from_secs(45)).await;
        let writes = simulator.calls_since(mark).writes();
        assert_eq!(
            writes.count(),
            writes.namespace("cloudmap-mcs.internal").count(),
            "{writes}"
        );
        let last = numbered(services).skip(services as usize - 30);
        let delays = added_delays(&peers[0], &peers[1], last).await;
        at_most("added delay after the restart, p50", delays[15], 1.0);

        let mark = simulator.mark();
        numbered(services).for_each(|key| peers[0].export(&key, None));
        in_sync(&peers).await;
        let calls = simulator.calls_since(mark);
        let polls = calls.operation("GetOperation").count() as f64 / calls.writes().count() as f64;
        at_most("operations polled per write", polls, 0.1);
        assert!(
            simulator
                .admin()
                .services("shop")
                .iter()
                .all(|service| service.instances.is_empty())
        );
        Ok(())
    });
}

#[test]
fn ten_clusters_rest_within_one_accounts_limits() {
    seeds::for_each(0..1, |seed| async move {
        let simulator = simulator(seed);
        let start = |n| {
            let keys = (0..6).map(|service| key(format!("n{n}"), format!("s{service}")));
            Peer::direct(&format!("c{n}"), &simulator, exports(keys, 1))
        };
        let peers: Vec<_> = (0..seeds::size(10).max(3)).map(start).collect();
        in_sync(&peers).await;
        check_rest(&simulator, &peers).await;
        Ok(())
    });
}

#[test]
fn ten_clusters_that_all_list_after_a_change_of_leader_share_the_accounts_rate() {
    seeds::for_each(0..2, |seed| async move {
        let simulator = Simulator::new(Config {
            seed,
            // As many pages as 600 services take.
            page_size: 5,
            ..Config::default()
        });
        let start = |n| {
            let keys = (0..3).map(|service| key("shop", format!("c{n}-s{service}")));
            Peer::direct(&format!("c{n}"), &simulator, exports(keys, 1))
        };
        let mut peers: Vec<_> = (0..seeds::size(10).max(3)).map(start).collect();
        in_sync(&peers).await;
        sleep(Duration::from_secs(180)).await;

        peers[0] = start(0);
        check_rest(&simulator, &peers).await;
        Ok(())
    });
}

#[test]
fn a_large_rollout_does_not_hold_up_other_services() {
    seeds::for_each(0..1, |seed| async move {
        let (simulator, large) = (simulator(seed), key("shop", "large"));
        let mut exports = exports(numbered(4), 3);
        let size = seeds::size(500);
        exports.insert(large.clone(), (1000..1000 + size).collect());
        let peers = [
            Peer::direct("east", &simulator, exports),
            Peer::direct("west", &simulator, Exports::new()),
        ];
        in_sync(&peers).await;
        sleep(Duration::from_secs(5)).await;

        let mark = simulator.mark();
        peers[0].export(&large, Some((2000..2000 + size).collect::<Hosts>()));
        let delays = added_delays(&peers[0], &peers[1], numbered(4)).await;
        at_most("the others' added delay", delays[3], 2.5);
        in_sync(&peers).await;
        let writes = simulator
            .calls_since(mark)
            .service("large")
            .writes()
            .count();
        at_most(
            "writes per change",
            writes as f64 / f64::from(2 * size),
            1.0,
        );
        Ok(())
    });
}
