//! An importer follows an exporter's removals promptly, and nobody else's.

use std::collections::BTreeMap;
use std::time::Duration;

use cloudmap_mcs::testing::ServiceKey;
use cloudmap_sim::{Config, Effect, Fault, Simulator};
use tokio::time::{Instant, sleep};

use crate::peer::{Hosts, Peer, address, key, numbered_exports, pair, until};
use crate::seeds;

const STEP: Duration = Duration::from_millis(200);
/// From an operation's success until discovery shows it, in the simulator's default settings.
const DISCOVERY_LAG: Duration = Duration::from_millis(500);
const PROMISED: Duration = Duration::from_secs(5);

/// Times how long an importer goes on showing endpoints that Cloud Map no longer has.
#[derive(Default)]
struct Stopwatch {
    gone_since: BTreeMap<u32, Instant>,
    longest: Duration,
}

impl Stopwatch {
    fn look(&mut self, simulator: &Simulator, key: &ServiceKey, shown: &Hosts, wanted: &Hosts) {
        let stored = simulator.admin().instances(key.namespace(), key.name());
        for host in shown - wanted {
            let address = address(host).to_string();
            if stored
                .values()
                .all(|instance| instance["AWS_INSTANCE_IPV4"] != address)
            {
                let since = *self.gone_since.entry(host).or_insert_with(Instant::now);
                self.longest = self
                    .longest
                    .max(since.elapsed().saturating_sub(DISCOVERY_LAG));
            }
        }
    }

    fn check(&self) {
        println!(
            "the importer was at most {:?} behind Cloud Map",
            self.longest
        );
        assert!(
            !self.gone_since.is_empty() && self.longest <= PROMISED,
            "{:?}",
            self.longest
        );
    }
}

#[test]
fn a_service_that_keeps_losing_endpoints_loses_each_within_5_s() {
    seeds::paused(0, async {
        let (simulator, web) = (Simulator::new(Config::default()), key("shop", "web"));
        let (a, b) = pair(
            &simulator,
            numbered_exports(1, seeds::size(300), |_| web.clone()),
        )
        .await;
        let (mut hosts, mut stopwatch) = (a.exported(&web).unwrap(), Stopwatch::default());
        for _ in 0..seeds::size(150) {
            hosts.pop_first();
            a.export(&web, Some(hosts.clone()));
            sleep(STEP).await;
            let shown = b.sees(&a, &web).unwrap();
            assert!(shown.is_superset(&hosts));
            stopwatch.look(&simulator, &web, &shown, &hosts);
        }
        stopwatch.check();
    });
}

#[test]
fn a_change_in_each_of_hundreds_of_services_arrives_within_5_s() {
    for (services, digits) in [(500, 3), (300, 59)] {
        seeds::paused(0, async {
            let simulator = Simulator::new(Config::default());
            let name = |n| key("n".repeat(digits + 1), format!("s{n:0digits$}"));
            let mut exports = numbered_exports(seeds::size(services), 2, name);
            let (a, b) = pair(&simulator, exports.clone()).await;
            for ((key, hosts), new) in exports.iter_mut().zip(1 << 20..) {
                hosts.pop_first();
                hosts.insert(new);
                a.export(key, Some(hosts.clone()));
            }
            let mut stopwatch = Stopwatch::default();
            let arrived = until(60, STEP, || {
                let shown = b.sees_all(&a);
                for (key, wanted) in exports
                    .iter()
                    .filter(|(key, wanted)| shown[key] != **wanted)
                {
                    stopwatch.look(&simulator, key, &shown[key], wanted);
                }
                shown == exports
            });
            assert!(arrived.await.is_some());
            stopwatch.check();
        });
    }
}

fn delete_instances(simulator: &Simulator, key: &ServiceKey) {
    let admin = simulator.admin();
    for id in admin.instances(key.namespace(), key.name()).into_keys() {
        admin.remove_instance(key.namespace(), key.name(), &id);
    }
}

#[test]
fn instances_that_somebody_deletes_at_600_services_are_kept_and_mended() {
    seeds::paused(0, async {
        let simulator = Simulator::new(Config::default());
        let exports = numbered_exports(seeds::size(600), 1, |n| key("shop", format!("s{n}")));
        let (a, b) = pair(&simulator, exports.clone()).await;
        let dropped = |b: &Peer| b.sees_all(&a) != exports;
        // The mending is held up for longer than any timer.
        let denied = simulator.inject(
            Fault::new(Effect::AccessDenied)
                .operation("RegisterInstance")
                .service("s7"),
        );
        exports
            .keys()
            .for_each(|key| delete_instances(&simulator, key));
        assert_eq!(until(60, 25 * STEP, || dropped(&b)).await, None);
        let stored = || {
            let has_one =
                |key: &&ServiceKey| !simulator.admin().instances("shop", key.name()).is_empty();
            exports.keys().filter(has_one).count()
        };
        assert_eq!(stored(), exports.len() - 1);
        assert_eq!(until(240, 25 * STEP, || dropped(&b)).await, None);
        simulator.clear_fault(denied);
        assert!(
            until(60, 25 * STEP, || stored() == exports.len())
                .await
                .is_some()
        );
    });
}

#[test]
fn an_endpoint_that_ends_after_somebody_deleted_it_still_goes() {
    seeds::paused(0, async {
        let (simulator, web) = (Simulator::new(Config::default()), key("shop", "web"));
        let (a, b) = pair(&simulator, numbered_exports(1, 1, |_| web.clone())).await;
        simulator.inject(Fault::new(Effect::AccessDenied).writes().service("web"));
        delete_instances(&simulator, &web);
        sleep(Duration::from_secs(300)).await;
        assert_eq!(b.sees(&a, &web), Some([1].into()));
        a.export(&web, None);
        assert!(
            until(10, STEP, || b.sees(&a, &web).is_none())
                .await
                .is_some()
        );
    });
}
