//! Pages in each layout, mode and account.

use anyhow::Result;
use cloudmap_sim::{DEFAULT_ACCOUNT, Permissions};
use mcs_e2e::rest::FEED_NAMESPACE;
use mcs_lab::{Footprint, Format, REGION};
use serde_json::json;

use crate::support::*;

const OTHER_ACCOUNT: &str = "222222222222";
const ROLE: &str = "arn:aws:iam::111111111111:role/mcs";

#[tokio::test]
async fn an_exporter_with_a_role_reaches_an_importer_that_may_only_read_and_has_no_feed()
-> Result<()> {
    let lab = shop(2).await?;
    let (a, b, importers) = (lab.a(), lab.b(), &lab.clusters()[1..]);
    lab.cloud_map.configure(|config| {
        config.caller("a").account = OTHER_ACCOUNT.into();
        config.role(ROLE);
        config.caller("b").permissions = Permissions::ReadOnly;
    });
    // The format says how a cluster exports, so an importer may have it without the feed.
    let polling = [
        ONE_NAMESPACE,
        "--mode=import",
        "--change-feed=off",
        "--poll-interval=1s",
    ];
    let _importer = packed(&lab, b).flags(polling).start().await?;
    let role = format!("--cloud-map-role-arn={ROLE}");
    let _exporter = packed(&lab, a)
        .flags([ONE_NAMESPACE, "--mode=export", &role])
        .start()
        .await?;

    let mut web = Exported::new(a, "shop/web", 2).await?;
    web.await_in(importers).await?;
    web.change(importers).await?;
    a.await_condition(&web.key, "Ready=True/Exported").await?;
    assert_eq!(service_names(&lab), ["_feed.lab", "_pages"]);
    assert_eq!(lab.cloud_map.admin().namespaces().len(), 1);

    a.unexport(&web.key).await?;
    a.await_no_export(&web.key).await?;
    b.await_no_import(&web.key).await?;
    let writes = lab.cloud_map.calls().by("b").writes();
    assert!(writes.is_empty(), "{writes}");
    Ok(())
}

#[tokio::test]
async fn sharing_the_feeds_namespace_joins_two_accounts_and_an_export_can_keep_instances()
-> Result<()> {
    let lab = shop(2).await?;
    let (a, b, all) = (lab.a(), lab.b(), lab.clusters());
    lab.cloud_map
        .configure(|config| config.caller("b").account = OTHER_ACCOUNT.into());
    let owner = lab.cloud_map.admin();
    owner.share(FEED_NAMESPACE, OTHER_ACCOUNT);
    let _controllers = [
        packed(&lab, a).start().await?,
        packed(&lab, b).start().await?,
    ];

    for (cluster, key) in [(a, "shop/of-a"), (b, "shop/of-b")] {
        let mut service = Exported::new(cluster, key, 2).await?;
        service.await_in(all).await?;
        service.change(all).await?;
        Footprint::await_only(&lab.cloud_map, cluster.name(), Format::Packed).await?;
    }
    assert_eq!(service_names(&lab), ["_pages", "_pages", "lab"]);
    assert_eq!(owner.namespaces().len(), 1);
    assert_eq!(
        lab.cloud_map.admin_of(OTHER_ACCOUNT, REGION).namespaces(),
        []
    );
    let creators = owner
        .all_services()
        .into_iter()
        .map(|service| service.created_by_account);
    assert!(
        creators
            .filter(|account| account != DEFAULT_ACCOUNT)
            .count()
            >= 1
    );

    // Its namespace is not shared, so b has it from the pages alone.
    let endpoints = a.new_endpoints(2);
    a.create_service_with_endpoints("shop/for-ecs", &endpoints)
        .await?;
    let annotated =
        json!({"metadata": {"annotations": {"cloudmap-mcs.internal/format": "instances"}}});
    a.export_with("shop/for-ecs", annotated).await?;
    a.await_condition("shop/for-ecs", "Ready=True/Exported")
        .await?;
    assert_eq!(owner.instances("shop", "for-ecs").len(), 2);
    assert_eq!(Footprint::of(&lab.cloud_map, "a").records, 2);
    lab.await_ready("shop/for-ecs", &endpoints).await
}
