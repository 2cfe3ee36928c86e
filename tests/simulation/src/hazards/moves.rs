//! A cluster changes its clusterset or its layout.

use cloudmap_sim::{Config, Simulator};

use super::driver::{pair, start, throughout, web, within};
use crate::api_server::Kind;
use crate::clusterset::cluster::{Cluster, FEED_OFF};
use crate::clusterset::routes::text;
use crate::seeds;

fn origin(cluster: &Cluster) -> String {
    let import = cluster
        .api
        .objects()
        .get(&Kind::ServiceImport.named("shop", "web"));
    text(&import.unwrap()["metadata"]["annotations"][cloudmap_mcs::api::marks::ORIGIN])
}

#[test]
fn a_confirmed_move_withdraws_the_old_records_once_and_only_its_own() {
    for flags in ["", FEED_OFF] {
        for moved in ["--clusterset-id=next", "--cloud-map-namespace=mesh"] {
            seeds::paused(0, async {
                let (simulator, mut east, west) = pair(flags).await;
                west.run(&web(), [2]);
                within(60, || east.serves(&web(), [1, 2])).await;
                let of = |cluster: &str| {
                    let all = simulator.admin().all_instances().into_iter();
                    let own = all.filter(|one| one.written_by == cluster);
                    Vec::from_iter(own.map(|one| (one.namespace, one.service, one.id)))
                };
                throughout(30, || west.serves(&web(), [1, 2])).await;
                let (old, others) = (of("east"), of("west"));
                east.confirm_move_from(&origin(&east));
                east.restart(moved);
                within(120, || of("east").iter().all(|one| !old.contains(one))).await;
                within(90, || west.serves(&web(), [2])).await;
                assert!(!of("east").is_empty());
                assert_eq!(of("west"), others);

                east.restart("");
                throughout(120, || of("east").iter().all(|one| !old.contains(one))).await;
            });
        }
    }
}

#[test]
fn a_cluster_that_has_imported_nothing_from_others_joins_once_its_clusterset_is_corrected() {
    seeds::paused(0, async {
        let simulator = Simulator::new(Config::default());
        let mut east = start("east", "--clusterset-id=typo", &simulator);
        let west = start("west", "", &simulator);
        east.run(&web(), [1]);
        west.run(&web(), [2]);
        within(60, || east.serves(&web(), [1]) && west.serves(&web(), [2])).await;
        east.restart(&format!("--clusterset-id={}", crate::peer::CLUSTERSET));
        within(20, || {
            east.serves(&web(), [1, 2]) && west.serves(&web(), [1, 2])
        })
        .await;
    });
}

#[test]
fn a_move_that_is_confirmed_late_gives_the_old_records_no_traffic() {
    seeds::paused(0, async {
        let (_simulator, mut east, west) = pair("").await;
        west.run(&web(), [2]);
        within(60, || east.serves(&web(), [1, 2])).await;
        east.restart("--clusterset-id=next");
        within(200, || west.serves(&web(), [2])).await;
        east.confirm_move_from(&origin(&east));
        east.restart("");
        throughout(200, || west.serves(&web(), [2])).await;
    });
}
