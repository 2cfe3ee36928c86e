//! Pages and the mirror share one budget, and neither may hold the other up.

use std::time::Duration;

use cloudmap_sim::{Config, Effect, Fault, Rate, Simulator};
use tokio::time::{Instant, sleep};

use super::driver::{asking, mirrored, pair, start, web, within};
use crate::clusterset::workload::Workload;
use crate::peer::key;
use crate::seeds;

type Cause = fn(&Simulator);

const SCARCE: Rate = Rate::new(4.0, 80.0);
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

#[test]
fn a_mirror_that_is_throttled_for_minutes_adds_next_to_nothing_to_a_change() {
    seeds::paused(0, async {
        let (simulator, east, west) = pair("").await;
        let mut delays = [Duration::ZERO; 2];
        for (delay, first_host) in delays.iter_mut().zip([1000, 2000]) {
            for host in first_host..first_host + 30 {
                let began = Instant::now();
                east.run(&web(), [host]);
                within(5, || west.serves(&web(), [host])).await;
                *delay += began.elapsed() / 30;
                // So that the changes fall evenly between two reads of the feed.
                sleep(Duration::from_millis(
                    1000 + u64::from(host % 30) * 1000 / 30,
                ))
                .await;
            }
            simulator.configure(|config| _ = config.rates.set("RegisterInstance", SCARCE));
            east.run(&key("shop", "large"), 101..=900);
            sleep(Duration::from_secs(20)).await;
        }
        assert!(east.metric("mirror_pending_writes") > Some(100.0));
        let [at_rest, throttled] = delays;
        println!("{at_rest:.2?} at rest, {throttled:.2?} while throttled");
        assert!(
            throttled < at_rest + Duration::from_millis(200),
            "{delays:?}"
        );
    });
}

#[test]
fn a_new_export_is_called_pending_only_if_its_page_is_slow() {
    seeds::paused(0, async {
        let (simulator, east, _west) = pair("").await;
        let [quick, slow] = ["quick", "slow"].map(|name| key("shop", name));
        let has_status = |key| !east.condition(key, "Ready").is_null();
        east.run(&quick, [2]);
        within(5, || has_status(&quick)).await;
        assert!(east.is(&quick, "Ready"));

        simulator.inject(Fault::new(Effect::Throttle).operation("RegisterInstance"));
        east.run(&slow, [3]);
        within(11, || has_status(&slow)).await;
        assert_eq!(east.condition(&slow, "Ready")["reason"], "Pending");
    });
}
