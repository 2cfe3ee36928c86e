//! A failed read is no read. These outages outlast the doubt that would hide an empty one.

use std::time::Duration;

use cloudmap_mcs::testing::REMOVAL_TIMEOUT;
use cloudmap_sim::{Config, Effect, Fault, Simulator};

use tokio::time::sleep;

use crate::peer::{Exports, Hosts, Peer, key, until};
use crate::seeds;

const STEP: Duration = Duration::from_secs(1);
const OUTAGE_SECONDS: u64 = 4 * REMOVAL_TIMEOUT.as_secs();

#[test]
fn reads_that_fail_for_minutes_neither_empty_a_view_nor_make_one() {
    for effect in seeds::cases([
        Effect::Throttle,
        Effect::ServerError,
        Effect::Outage,
        Effect::AccessDenied,
        Effect::Disconnect,
        Effect::Hang,
        Effect::EmptyReply,
    ]) {
        seeds::paused(0, async {
            let simulator = Simulator::new(Config::default());
            let (web, hosts) = (key("shop", "web"), Hosts::from([1, 2]));
            let east = Peer::direct("east", &simulator, [(web.clone(), hosts.clone())].into());
            let sees_all = |peer: &Peer| peer.sees(&east, &web).as_ref() == Some(&hosts);
            let west = Peer::direct("west", &simulator, Exports::new());
            assert!(until(90, STEP, || sees_all(&west)).await.is_some());

            for caller in ["west", "north"] {
                simulator.inject(Fault::new(effect.clone()).caller(caller));
            }
            let north = Peer::direct("north", &simulator, Exports::new());
            let misled = until(OUTAGE_SECONDS, STEP, || {
                !sees_all(&west) || north.cloud_map.view_or_request(&web).is_some()
            });
            assert_eq!(misled.await, None, "{effect:?}");

            simulator.clear_faults();
            let caught_up = until(120, STEP, || sees_all(&west) && sees_all(&north));
            assert!(caught_up.await.is_some(), "{effect:?}");
        });
    }
}

#[test]
fn a_listing_whose_token_repeats_fails_and_is_retried_with_backoff() {
    for (operation, pages) in [
        ("ListServices", 1),
        ("ListServices", 3),
        ("ListNamespaces", 1),
        ("ListNamespaces", 3),
    ] {
        seeds::paused(0, async {
            let simulator = Simulator::new(Config {
                page_size: 1,
                ..Config::default()
            });
            for n in 0..pages {
                let namespace = format!("n{n}");
                simulator.admin().create_namespace(&namespace);
                simulator.admin().create_service(&namespace, "web");
            }
            simulator.inject(Fault::new(Effect::EndlessListing).operation(operation));
            let east = Peer::direct("east", &simulator, Exports::new());
            sleep(Duration::from_secs(120)).await;
            assert!(!east.cloud_map.has_read_all());
            let failures = format!("{{operation=\"{operation}\",outcome=\"unavailable\"}}");
            assert!(east.metrics.render().unwrap().contains(&failures));
            if operation == "ListServices" {
                // Its rate alone would allow 250.
                let calls = simulator.calls().operation(operation).count();
                assert!(calls < 100, "{calls} calls");
            } else {
                let error = east.cloud_map.read_error(&key("n0", "web")).unwrap();
                assert!(
                    error.to_string().contains("repeats a paging token"),
                    "{error}"
                );
            }

            simulator.clear_faults();
            assert!(
                until(60, STEP, || east.cloud_map.has_read_all())
                    .await
                    .is_some()
            );
        });
    }
}
