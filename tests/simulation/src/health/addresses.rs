//! An address that leads to somebody else is never served.

use cloudmap_mcs::api::marks;
use serde_json::json;

use super::{CHECKS, GREEN, Set, wait};
use crate::api_server::Kind;
use crate::clusterset::routes::items;
use crate::clusterset::workload::{Pod, Workload};
use crate::hazards::driver::{throughout, web, within};
use crate::peer::{address, key};
use crate::seeds;

#[test]
fn a_silent_clusters_address_that_a_live_one_exports_is_withheld_even_as_the_last() {
    seeds::paused(0, async {
        let (set, mut blue, mut green) = Set::with(2, CHECKS).await;
        let (billing, admin) = (key("shop", "billing"), key("shop", "admin"));
        let red = set.start("red", "");
        blue.run(&billing, [5]);
        within(10, || green.serves(&billing, [5])).await;
        set.kill(&mut blue);
        wait(30).await;
        red.run(&admin, [5]);
        within(5, || {
            green.serves(&admin, [5]) && green.serves(&billing, [])
        })
        .await;
        wait(2).await;
        assert_eq!(green.finding(&billing, "EndpointsRefused"), "Reused");
        let metric = r#"refused_endpoints{reason="reused",source_cluster="blue"}"#;
        assert_eq!(green.metric(metric), Some(1.0));

        red.end_export(&admin);
        within(20, || !green.has_import(&admin)).await;
        green.restart("");
        set.network.state().dialled.clear();
        throughout(200, || green.serves(&billing, [])).await;
        assert!(
            !set.network
                .state()
                .dialled
                .contains(&address(5).to_string())
        );
    });
}

#[test]
fn an_export_that_this_cluster_may_not_import_takes_an_address_too() {
    seeds::paused(0, async {
        let (set, mut blue, green) = Set::with(2, "").await;
        let (red, admin) = (set.start("red", ""), key("shop", "admin"));
        blue.stop(0, true);
        wait(30).await;
        red.run(&admin, [2]);
        red.annotate_export(&admin, marks::IMPORT_CLUSTERS, json!("nobody"));
        within(5, || green.serves(&web(), [1, 101, 102])).await;
        assert!(!green.has_import(&admin));
    });
}

#[test]
fn a_listed_peer_is_missed_by_an_importer_that_has_nothing_else_to_do() {
    seeds::paused(0, async {
        let alone = Set::new().start("green", "--peer=blue");
        within(60, || {
            alone.metric(r#"peer_missing{peer="blue"}"#) == Some(1.0)
        })
        .await;
    });
}

#[test]
fn two_live_clusters_with_one_address_are_reported_and_served() {
    seeds::paused(0, async {
        let (set, _blue, green) = Set::with(2, "").await;
        let (red, other) = (set.start("red", ""), key("shop", "other"));
        red.run(&other, [2]);
        within(30, || {
            green.finding(&web(), "AddressShared") == "SeveralClusters"
        })
        .await;
        assert!(green.serves(&other, [2]) && green.serves(&web(), [1, 2, 101, 102]));
        red.run(&other, [3]);
        within(10, || green.finding(&web(), "AddressShared").is_empty()).await;
    });
}

#[test]
fn only_listed_peers_are_imported_within_their_ranges_and_the_rest_is_reported() {
    seeds::paused(0, async {
        let (set, _blue, mut green) = Set::with(2, "").await;
        let red = set.start("red", "");
        red.run(&web(), [51]);
        within(30, || green.serving(&web()).contains(&51)).await;
        green.restart("--peer=blue=10.0.0.0/31 --peer=gone");
        within(10, || green.serves(&web(), [1].into_iter().chain(GREEN))).await;
        wait(10).await;
        assert_eq!(green.finding(&web(), "EndpointsRefused"), "OutOfRange");
        for (series, value) in [
            (r#"peer_unlisted{peer="red"}"#, 1.0),
            (r#"peer_missing{peer="gone"}"#, 1.0),
            (r#"peer_missing{peer="blue"}"#, 0.0),
        ] {
            assert_eq!(green.metric(series), Some(value), "{series}");
        }
    });
}

/// kube-proxy falls back on terminating endpoints that still serve.
#[test]
fn a_refused_address_does_not_serve_while_it_terminates_in_any_slice() {
    seeds::paused(0, async {
        let (_set, blue, mut green) = Set::with(1, "").await;
        green.restart("--peer=blue=10.9.0.0/16");
        green.annotate_export(&web(), marks::PER_CLUSTER_SERVICES, json!("true"));
        let terminating = Workload {
            has_service: true,
            exported: true,
            pods: [(1, Pod::Terminating)].into(),
            ..Workload::default()
        };
        terminating.apply(&web(), &mut blue.api.objects());
        wait(30).await;
        let objects = green.api.objects();
        let slices = objects.all(Kind::EndpointSlice);
        let mut copies = Vec::from_iter(slices.flat_map(|(_, slice)| items(&slice["endpoints"])));
        copies.retain(|one| one["addresses"][0] == address(1).to_string());
        assert_eq!(copies.len(), 2);
        for copy in copies {
            let conditions = json!({"ready": false, "serving": false, "terminating": true});
            assert_eq!(copy["conditions"], conditions);
        }
    });
}
