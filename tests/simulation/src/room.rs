//! Endpoints that are not ready make room for another cluster's that are.

use std::time::Duration;

use cloudmap_sim::{Config, Simulator};
use tokio::time::sleep;

use crate::peer::{Hosts, UNREADY, key, numbered_exports, pair, until};
use crate::seeds;

#[test]
fn endpoints_that_are_not_ready_keep_no_ready_one_out_of_a_full_service_or_namespace() {
    for (stored, namespace_quota, name) in [(1000, 2000, "web"), (10, 10, "cart")] {
        // Cloud Map fixes the limit of a service, so a smaller story fills only a namespace.
        if stored > seeds::size(1000) {
            continue;
        }
        seeds::paused(0, async {
            let mut config = Config::default();
            config.quotas.instances_per_namespace = namespace_quota;
            let (simulator, web, other) = (
                Simulator::new(config),
                key("shop", "web"),
                key("shop", name),
            );
            let (a, b) = pair(&simulator, numbered_exports(1, stored, |_| web.clone())).await;
            a.export(
                &web,
                Some((1..=stored).map(|host| host | UNREADY).collect()),
            );
            sleep(Duration::from_secs(60)).await;
            let ready = Hosts::from([5001, 5002]);
            b.export(&other, Some(ready.clone()));
            let arrived = until(90, Duration::from_secs(2), || {
                a.sees(&b, &other).as_ref() == Some(&ready)
            });
            assert!(arrived.await.is_some(), "{name}");
        });
    }
}
