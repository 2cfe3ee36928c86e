//! `--auto-export-selector`, where time matters.

use cloudmap_mcs::api::marks;
use cloudmap_sim::{Config, Simulator};
use serde_json::json;

use super::driver::{start, throughout, within};
use crate::api_server::{Author, Kind};
use crate::seeds;

#[test]
fn an_automatic_export_keeps_its_annotations_for_five_minutes_without_its_service() {
    seeds::paused(0, async {
        let simulator = Simulator::new(Config::default());
        let east = start("east", "--auto-export-selector=mesh", &simulator);
        let [service, export] =
            [Kind::Service, Kind::ServiceExport].map(|kind| kind.named("shop", "web"));
        let create = || {
            let ports = json!([{"name": "http", "protocol": "TCP", "port": 80}]);
            let object = json!({"metadata": {"labels": {"mesh": "on"}}, "spec": {"ports": ports}});
            east.api
                .objects()
                .create(Author::Somebody, &service, object)
                .unwrap();
        };
        let delete = || {
            drop(
                east.api
                    .objects()
                    .delete(Author::Somebody, &service)
                    .unwrap(),
            )
        };
        let exists = || east.api.objects().get(&export).is_ok();
        let has_weight = || {
            let found = east.api.objects().get(&export);
            found.is_ok_and(|found| found["metadata"]["annotations"][marks::WEIGHT] == "0")
        };
        create();
        within(5, exists).await;
        let weight = json!({"metadata": {"annotations": {marks::WEIGHT: "0"}}});
        east.api
            .objects()
            .patch(Author::Somebody, &export, &weight)
            .unwrap();

        delete();
        throughout(200, has_weight).await;
        create();
        throughout(200, has_weight).await;
        delete();
        throughout(295, has_weight).await;
        within(15, || !exists()).await;
    });
}
