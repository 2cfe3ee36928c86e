//! Delays and call rates beside AWS controllers, and many namespaces in one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use cloudmap_mcs::testing::{Layout, ServiceKey};
use cloudmap_sim::{Config, Simulator};
use tokio::time::sleep;

use crate::line::Line;
use crate::peer::{CLUSTERSET, Exports, Hosts, Peer, address, key, until};
use crate::seeds;

const STEP: Duration = Duration::from_millis(100);

fn start(name: &str, simulator: &Simulator, layout: Layout, exports: Exports) -> Peer {
    let line = Arc::new(Line::new(simulator, name));
    Peer::start_in(layout, name, simulator, line, exports)
}

/// Registers an endpoint as the AWS controller of the cluster `old` would.
fn register(simulator: &Simulator, key: &ServiceKey, host: u32) {
    let address = address(host).to_string();
    let attributes = [
        ("AWS_INSTANCE_IPV4", address.as_str()),
        ("AWS_INSTANCE_PORT", "8080"),
        ("CLUSTERSET_ID", CLUSTERSET),
        ("CLUSTER_ID", "old"),
        ("ENDPOINT_PORT_NAME", "http"),
        ("ENDPOINT_PROTOCOL", "TCP"),
        ("READY", "true"),
        ("SERVICE_EXPORT_CREATION_TIMESTAMP", "0"),
        ("SERVICE_PORT", "80"),
        ("SERVICE_PORT_NAME", "http"),
        ("SERVICE_PROTOCOL", "TCP"),
        ("SERVICE_TARGET_PORT", "8080"),
        ("SERVICE_TYPE", "ClusterSetIP"),
    ];
    let admin = simulator.admin();
    admin.put_instance(key.namespace(), key.name(), &instance_id(host), attributes);
}

fn instance_id(host: u32) -> String {
    id_at(address(host))
}

fn id_at(address: IpAddr) -> String {
    format!("tcp-{}-8080", address.to_string().replace('.', "_"))
}

/// The instances of `old` that a peer knows. Asking for an unknown service would tell the peer of it.
fn known(peer: &Peer, key: &ServiceKey) -> BTreeSet<String> {
    let view = peer.cloud_map.keys().contains(key);
    let view = view.then(|| peer.cloud_map.view_or_request(key)).flatten();
    let shares = view.iter().flat_map(|view| &view.shares);
    let theirs = shares.filter(|share| share.source.cluster.as_str() == "old");
    let addresses = theirs
        .flat_map(|share| &share.targets)
        .map(|target| target.endpoint.address);
    addresses.map(id_at).collect()
}

/// Leaves `old` with one new endpoint in each service in turn. Returns the longest wait in seconds.
async fn slowest_arrival(
    simulator: &Simulator,
    peer: &Peer,
    keys: impl Iterator<Item = ServiceKey>,
) -> f64 {
    let mut slowest = Duration::ZERO;
    for (key, host) in keys.zip(1 << 20..) {
        sleep(Duration::from_millis(fastrand::u64(..6000))).await;
        register(simulator, &key, host);
        for id in known(peer, &key) {
            let admin = simulator.admin();
            admin.remove_instance(key.namespace(), key.name(), &id);
        }
        let arrived = || known(peer, &key) == BTreeSet::from([instance_id(host)]);
        slowest = slowest.max(until(120, STEP, arrived).await.expect("it never arrived"));
    }
    // An edit from outside shows at once, where a call's write takes this long.
    slowest.as_secs_f64() + 1.5
}

#[test]
fn six_hundred_services_of_an_aws_controller_are_polled_no_faster_than_it_polls() {
    seeds::for_each(0..1, |seed| async move {
        let simulator = Simulator::new(Config {
            seed,
            ..Config::default()
        });
        let theirs = |n: u32| key(format!("n{}", n % 3), format!("theirs-{n}"));
        let ours = |n: u32| key("n0", format!("ours-{n}"));
        let services = seeds::size(595);
        (0..services).for_each(|n| register(&simulator, &theirs(n), n + 1));
        let exports = (0..5).map(|n| (ours(n), Hosts::from([1000 + n]))).collect();
        let peer = start("new", &simulator, Layout::PerNamespace, exports);
        // Past the time in which a new service is watched for its first instances.
        sleep(Duration::from_secs(60)).await;

        let mark = simulator.mark();
        let change = slowest_arrival(&simulator, &peer, (0..8).map(theirs)).await;
        let join = slowest_arrival(&simulator, &peer, (0..3).map(ours)).await;
        let calls = simulator.calls_since(mark);
        let rate = |operation| calls.operation(operation).per_second();
        let (reads, lists) = (rate("DiscoverInstances"), rate("ListServices"));
        println!("change {change:.1} s, join {join:.1} s, {reads:.1} reads/s, {lists:.2} lists/s");
        assert!(change <= 10.0 && join <= 45.0);
        // Its timers: each service every 6 s, and each namespace's 7 pages every 10 s.
        let rounds = (calls.span().as_secs_f64() / 6.0).ceil() as usize;
        let mut read = BTreeMap::<_, usize>::new();
        for call in calls.operation("DiscoverInstances").iter() {
            *read.entry(call.service.clone()).or_default() += 1;
        }
        for unchanged in (8..services).map(theirs) {
            let times = read[&Some(unchanged.name().to_owned())];
            assert!(
                times <= rounds,
                "{unchanged}: {times} reads in {rounds} rounds"
            );
        }
        assert!(lists <= 3.0 * 7.0 / 10.0 / 4.0);
        assert!(rate("ListNamespaces") <= 1.0 / 10.0 / 4.0);
        assert!(calls.throttled().is_empty(), "{}", calls.throttled());
        Ok(())
    });
}

#[test]
fn an_aws_controllers_new_services_arrive_and_polling_ends_with_its_last_instance() {
    seeds::for_each(0..2, |seed| async move {
        let simulator = Simulator::new(Config {
            seed,
            ..Config::default()
        });
        (0..4).for_each(|n| register(&simulator, &key(format!("n{n}"), "web"), n + 1));
        let peer = start("new", &simulator, Layout::PerNamespace, Exports::new());
        sleep(Duration::from_secs(30)).await;

        // The last two are in namespaces that are new as well.
        let new = (0..12).map(|n| key(format!("n{}", n / 2), format!("new-{n}")));
        let slowest = slowest_arrival(&simulator, &peer, new).await;
        println!("a new service arrives within {slowest:.1} s");
        assert!(slowest <= 20.0);

        let admin = simulator.admin();
        for found in admin
            .all_instances()
            .iter()
            .filter(|one| one.id.starts_with("tcp-"))
        {
            admin.remove_instance(&found.namespace, &found.service, &found.id);
        }
        sleep(Duration::from_secs(60)).await;
        let mark = simulator.mark();
        sleep(Duration::from_secs(60)).await;
        let rate = simulator.calls_since(mark).per_second();
        assert!(rate <= 2.0, "{rate} calls a second");
        Ok(())
    });
}

#[test]
fn two_hundred_namespaces_fit_into_one_within_the_default_quotas() {
    seeds::for_each(0..1, |seed| async move {
        let mut config = Config {
            seed,
            ..Config::default()
        };
        config.latency.namespace_operation = Duration::from_secs(40);
        let simulator = Simulator::new(config);
        let web = |n: u32| {
            (
                key(format!("n{n}"), "web"),
                Hosts::from([2 * n + 1, 2 * n + 2]),
            )
        };
        let exports: Exports = (0..seeds::size(200)).map(web).collect();
        let peers = ["east", "west"].map(|name| {
            let layout = Layout::Single("mesh".into());
            start(name, &simulator, layout, exports.clone())
        });
        let agree = |reader: &Peer| peers.iter().all(|other| reader.sees_all(other) == exports);
        let done = || peers.iter().all(|peer| peer.is_done() && agree(peer));
        let took = until(300, 10 * STEP, done)
            .await
            .expect("they never agreed");
        let calls = simulator.calls();
        let throttled = calls.throttled().count();
        println!(
            "in sync after {took:.0?}, {throttled} of {} calls throttled",
            calls.count()
        );
        assert_eq!(simulator.admin().namespaces().len(), 1);
        assert!(calls.result("ResourceLimitExceeded").is_empty());
        Ok(())
    });
}
