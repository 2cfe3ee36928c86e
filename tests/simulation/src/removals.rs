//! An importer follows an exporter's removals promptly, and nobody else's.

use std::collections::VecDeque;
use std::time::Duration;

use cloudmap_mcs::testing::ServiceKey;
use cloudmap_sim::{Config, Effect, Fault, Simulator};
use tokio::time::sleep;

use crate::peer::{Peer, key, numbered_exports, pair, until};
use crate::seeds;

const STEP: Duration = Duration::from_millis(200);
const STEPS_IN_5_S: usize = 25;

#[test]
fn a_service_that_keeps_losing_endpoints_loses_each_within_5_s() {
    seeds::paused(0, async {
        let (simulator, web) = (Simulator::new(Config::default()), key("shop", "web"));
        let (a, b) = pair(&simulator, numbered_exports(1, 300, |_| web.clone())).await;
        let (mut hosts, mut removed) = (a.exported(&web).unwrap(), VecDeque::new());
        for _ in 0..150 {
            removed.extend(hosts.pop_first());
            a.export(&web, Some(hosts.clone()));
            sleep(STEP).await;
            let shown = b.sees(&a, &web).unwrap();
            assert!(shown.is_superset(&hosts));
            if removed.len() == STEPS_IN_5_S {
                assert!(shown.first() > removed.pop_front().as_ref());
            }
        }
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
            assert!(until(5, STEP, || b.sees_all(&a) == exports).await.is_some());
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
