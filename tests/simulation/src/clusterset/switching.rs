//! Whole controllers, of which one restarts while another changes its format.

use std::time::Duration;

use cloudmap_mcs::api::marks;
use cloudmap_sim::{Config, Simulator};
use fastrand::Rng;
use k8s_openapi::jiff::SignedDuration;
use tokio::time::sleep;

use super::cluster::Cluster;
use super::routes;
use super::workload::{Pod, Workload};
use crate::api_server::Kind;
use crate::peer::{key, until};
use crate::seeds;

const STEP: Duration = Duration::from_secs(1);

fn imported(cluster: &Cluster) -> Vec<String> {
    let objects = cluster.api.objects();
    let slices = objects.iter().filter(|(name, object)| {
        name.kind == Kind::EndpointSlice
            && object["metadata"]["labels"][marks::MCS_SERVICE].is_string()
    });
    let routes = routes::imported(slices.map(|(_, slice)| &**slice));
    routes
        .into_keys()
        .map(|route| route.address.to_string())
        .collect()
}

#[test]
fn an_importer_that_missed_a_switch_back_follows_the_next_removal_at_once() {
    seeds::paused(0, async {
        let (simulator, web) = (Simulator::new(Config::default()), key("shop", "web"));
        let [mut east, mut west] = ["east", "west"].map(|name| {
            let flags = "--cloud-map-format=packed";
            let mut cluster = Cluster::new(name, flags, &simulator, Rng::with_seed(0));
            cluster.create_namespace("shop");
            cluster.start(0, SignedDuration::ZERO);
            cluster
        });
        east.export(&web);
        assert!(
            until(60, STEP, || imported(&west) == ["10.0.0.1"])
                .await
                .is_some()
        );

        west.stop(0, true);
        east.stop(0, true);
        east.switch_format();
        east.start(0, SignedDuration::ZERO);
        sleep(Duration::from_secs(120)).await;
        let replaced = Workload {
            has_service: true,
            exported: true,
            pods: [(2, Pod::Ready)].into(),
            ..Workload::default()
        };
        replaced.apply(&web, &mut east.api.objects());
        sleep(Duration::from_secs(10)).await;
        west.start(0, SignedDuration::ZERO);
        let followed = until(20, STEP, || imported(&west) == ["10.0.0.2"]).await;
        assert!(followed.is_some(), "it has {:?}", imported(&west));
    });
}
