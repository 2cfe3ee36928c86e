//! Pages and the mirror share one budget, and neither may hold the other up.

use std::time::Duration;

use cloudmap_sim::{Config, Effect, Fault, Simulator};
use tokio::time::sleep;

use super::driver::{asking, mirrored, pair, start, web, within};
use crate::clusterset::workload::Workload;
use crate::peer::key;
use crate::seeds;

type Cause = fn(&Simulator);

const TIGHT: &str = "--cloud-map-rate=RegisterInstance=4/4,DeregisterInstance=4/4";

#[test]
fn no_trouble_of_the_mirror_delays_an_import() {
    let troubles: [(&str, Cause); 6] = [
        ("no room for instances", |simulator| {
            simulator.configure(|config| config.quotas.instances_per_namespace = 8);
        }),
        ("no room for the namespace", |simulator| {
            simulator.configure(|config| config.quotas.namespaces = 1);
        }),
        ("a slow namespace", |simulator| {
            let time = Duration::from_secs(600);
            simulator.configure(|config| config.latency.namespace_operation = time);
        }),
        ("throttled writes", |simulator| {
            let throttled = Fault::new(Effect::Throttle).operation("RegisterInstance");
            simulator.inject(throttled.namespace("shop"));
        }),
        ("writes that hang", |simulator| {
            simulator.inject(Fault::new(Effect::Hang).writes().namespace("shop"));
        }),
        ("no access", |simulator| {
            simulator.inject(Fault::new(Effect::AccessDenied).namespace("shop"));
        }),
    ];
    for (trouble, cause) in seeds::cases(troubles) {
        seeds::paused(0, async {
            println!("{trouble}");
            let simulator = Simulator::new(Config::default());
            let [east, west] = ["east", "west"].map(|name| start(name, "", &simulator));
            sleep(Duration::from_secs(30)).await;
            cause(&simulator);
            for round in 0..4 {
                let hosts = 100 * round + 1..100 * round + 100;
                east.run(&web(), hosts.clone());
                within(5, || west.serves(&web(), hosts.clone())).await;
                sleep(Duration::from_secs(30)).await;
                assert!(east.is(&web(), "Ready") && !east.is(&web(), "Registered"));
            }
        });
    }
}

#[test]
fn a_backlog_of_the_mirror_delays_no_import_and_is_counted_apart() {
    seeds::paused(0, async {
        let (simulator, east, west) = pair(TIGHT).await;
        sleep(Duration::from_secs(60)).await;
        let confirmations = || {
            ["count", "sum"].map(|part| {
                let series = format!("export_confirmation_seconds_{part}");
                east.metric(&series).unwrap()
            })
        };
        let before = confirmations();
        let large = key("shop", "large");
        east.run(&large, 101..=300);
        within(5, || west.serves(&large, 101..=300)).await;
        east.run(&web(), [2]);
        within(5, || west.serves(&web(), [2])).await;

        sleep(Duration::from_secs(5)).await;
        assert_eq!(east.metric("pending_writes"), Some(0.0));
        assert!(east.metric("mirror_pending_writes") > Some(100.0));
        within(90, || east.is(&large, "Registered")).await;
        assert_eq!(mirrored(&simulator, &large), 200);
        within(5, || east.metric("mirror_pending_writes") == Some(0.0)).await;
        let ([count, sum], [old_count, old_sum]) = (confirmations(), before);
        assert!(count > old_count && sum - old_sum < 10.0, "{count}, {sum}");
    });
}

#[test]
fn the_mirror_keeps_a_share_while_pages_are_busy_and_its_withdrawals_go_first() {
    seeds::paused(0, async {
        let (simulator, east, _west) = pair(&format!("{TIGHT} --cloud-map-format=packed")).await;
        east.run_as(&web(), 1..=5, asking());
        // Each has a page of its own, which changes every second.
        let stir = async {
            for host in 1000.. {
                for service in 0..16 {
                    let bulky = Workload {
                        is_bulky: true,
                        ..Workload::default()
                    };
                    east.run_as(&key("shop", format!("s{service}")), [host], bulky);
                }
                sleep(Duration::from_secs(1)).await;
            }
        };
        let check = async {
            sleep(Duration::from_secs(25)).await;
            assert_eq!(mirrored(&simulator, &web()), 5);
            let mark = simulator.mark();
            east.run_as(&web(), 101..=200, asking());
            sleep(Duration::from_secs(20)).await;
            let stored = simulator.admin().instances("shop", "web");
            let is_old = |host| {
                let address = format!("10.0.0.{host}");
                stored
                    .values()
                    .any(|one| one["AWS_INSTANCE_IPV4"] == address)
            };
            assert!(!(1..=5).any(is_old));
            let calls = simulator.calls_since(mark).operation("RegisterInstance");
            let [mirror, pages] =
                ["web", &east.pages_service()].map(|name| calls.service(name).count());
            assert!(mirror >= 8 && pages > mirror, "{mirror} and {pages}");
        };
        tokio::select! { biased; () = check => {}, () = stir => {} }
    });
}
