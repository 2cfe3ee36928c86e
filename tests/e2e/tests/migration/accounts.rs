//! One clusterset over several regions and accounts.

use std::time::Duration;

use anyhow::{Result, ensure};
use cloudmap_sim::{DEFAULT_ACCOUNT, Switch};
use mcs_lab::{REGION, eventually};
use serde_json::json;

use crate::support::*;

const OTHER_ACCOUNT: &str = "222222222222";
const ROLE: &str = "arn:aws:iam::111111111111:role/mcs";

#[tokio::test]
async fn a_role_and_a_region_join_a_cluster_from_elsewhere_and_zone_ids_keep_hints_right()
-> Result<()> {
    let lab = shop(2).await?;
    let (a, b) = (lab.a(), lab.b());
    lab.cloud_map.configure(|config| {
        config.caller("b").account = OTHER_ACCOUNT.into();
        config.role(ROLE).external_id = Some("agreed".into());
        config.role(ROLE).session_lifetime = Some(Duration::from_secs(20));
    });
    let zones = "--zone-id=us-east-1a=use1-az1,us-east-1b=use1-az2";
    let _home = lab.controller(a).flag(zones).start().await?;
    let launch = lab.controller(b).env("AWS_REGION", "eu-west-1").flags([
        format!("--cloud-map-region={REGION}"),
        format!("--cloud-map-role-arn={ROLE}"),
    ]);
    let remote = export_endpoints(b, "shop/api", 1).await?;

    let refused = launch.clone().flag("--cloud-map-external-id=mistyped");
    let refused = refused.start().await?;
    await_failure(
        b,
        "shop/api",
        &["AssumeRole", "trust policy", "external id"],
    )
    .await?;
    drop(refused);

    let launch = launch.flag("--cloud-map-external-id=agreed");
    let zones = "--zone-id=us-east-1a=use1-az2,us-east-1b=use1-az1";
    let visitor = launch.clone().flag(zones).start().await?;
    lab.await_ready("shop/api", &remote).await?;

    a.create_service_with(WEB, json!({"trafficDistribution": "PreferClose"}))
        .await?;
    a.pod(WEB).zone("us-east-1a").create().await?;
    a.export(WEB).await?;
    for (cluster, zone) in [(a, "us-east-1a"), (b, "us-east-1b")] {
        cluster
            .await_endpoints_where(WEB, |found| {
                matches!(found, [one] if one.zone.as_deref() == Some(zone) && one.zone_hints == [zone])
            })
            .await?;
    }

    let sessions = || lab.cloud_map.calls().operation("AssumeRole").succeeded();
    eventually("a second session", async || {
        ensure!(sessions().count() >= 2);
        Ok(())
    })
    .await?;
    let changed = b.new_endpoints(1);
    b.write_slice("shop/api", 0, &changed).await?;
    lab.await_ready("shop/api", &changed).await?;
    // STS is asked in the pod's own region, and Cloud Map only as the role.
    assert!(sessions().iter().all(|call| call.region == "eu-west-1"));
    let calls = lab.cloud_map.calls();
    let calls = calls.matching(|call| call.is_by("b") && call.operation != "AssumeRole");
    for call in calls.iter() {
        let place = (&*call.caller, &*call.account, &*call.region);
        assert_eq!(place, ("b@mcs", DEFAULT_ACCOUNT, REGION));
        assert!(!call.result.contains("Expired"), "{call:?}");
    }

    let status = launch.clone().run(&["status"]).await?.text();
    let doctor = launch.run(&["doctor"]).await?.text();
    for said in [visitor.log(), status, doctor] {
        for word in [DEFAULT_ACCOUNT, REGION, "per-namespace"] {
            assert!(said.contains(word), "{word} is not in: {said}");
        }
        assert!(!said.contains("agreed"), "{said}");
    }
    Ok(())
}

#[tokio::test]
async fn a_shared_namespace_joins_two_accounts_and_a_flag_chooses_between_namesakes() -> Result<()>
{
    let lab = shop(2).await?;
    let (a, b) = (lab.a(), lab.b());
    lab.cloud_map.configure(|config| {
        config.caller("b").account = OTHER_ACCOUNT.into();
        config.turn_on(Switch::CrossAccountTagsDenied);
    });
    let owner = lab.cloud_map.admin();
    let consumer = lab.cloud_map.admin_of(OTHER_ACCOUNT, REGION);
    let shared = owner.share(NAMESPACE, OTHER_ACCOUNT);
    owner.share("cloudmap-mcs.internal", OTHER_ACCOUNT);
    let namesake = consumer.create_namespace(NAMESPACE);

    let _home = lab.controller(a).start().await?;
    let mut web = export_endpoints(a, WEB, 1).await?;
    web.extend(export_endpoints(b, WEB, 1).await?);
    let api = export_endpoints(b, "shop/api", 1).await?;
    let launch = lab.controller(b).flag("--cloud-map-tag=team=shop");
    let undecided = launch.clone().start().await?;
    await_mirror_failure(b, WEB, &[&shared, &namesake, "--prefer-namespace"]).await?;
    undecided.terminate().await?;
    assert!(consumer.all_services().is_empty());

    let decided = launch.flag(format!("--prefer-namespace={DEFAULT_ACCOUNT}"));
    let decided = decided.start().await?;
    lab.await_ready(WEB, &web).await?;
    lab.await_ready("shop/api", &api).await?;
    b.await_registered("shop/api").await?;
    let created = owner.service(NAMESPACE, "api").unwrap();
    assert_eq!(created.created_by_account, OTHER_ACCOUNT);
    decided.await_log("refuses tags").await?;
    lab.await_instances(FEED, 2).await?;
    assert!(consumer.all_services().is_empty());
    assert_eq!(consumer.namespaces().len(), 1);

    b.unexport(WEB).await?;
    lab.await_ready(WEB, &web[..1]).await?;
    b.await_no_export(WEB).await?;

    // The owner may keep others out of its services.
    lab.cloud_map.configure(|config| {
        config.turn_on(Switch::CrossAccountWritesDenied);
    });
    let own = export_endpoints(a, "shop/own", 1).await?;
    lab.await_ready("shop/own", &own).await?;
    a.await_registered("shop/own").await?;
    export_endpoints(b, "shop/own", 1).await?;
    await_mirror_failure(b, "shop/own", &["AccessDenied"]).await
}
