//! `prune`, with AWS credentials and the clusterset's id alone.

use std::time::Duration;

use anyhow::{Result, bail};
use cloudmap_sim::{Effect, Fault, Plane, Switch};
use mcs_lab::{CLUSTERSET, Lab};
use serde_json::json;

use crate::support::*;

/// Every instance, as `service/id`.
fn everything(lab: &Lab) -> Vec<String> {
    let all = lab.cloud_map.admin().all_instances().into_iter();
    let mut all: Vec<_> = all
        .map(|instance| format!("{}/{}", instance.service, instance.id))
        .collect();
    all.sort();
    all
}

#[tokio::test]
async fn a_retired_cluster_goes_only_with_yes_and_takes_nothing_else_along() -> Result<()> {
    let lab = Lab::start(0).await?;
    let (operator, admin) = (operator(&lab), lab.cloud_map.admin());
    restrict_operator(&lab, "prune")?;
    lab.cloud_map.configure(|config| {
        config.page_size = 2;
        config.latency.discovery_lag = Duration::from_secs(2);
        config
            .turn_on(Switch::StrayResourceInUse)
            .turn_on(Switch::ReadsGoBackwards);
    });
    for number in 0..30 {
        let service = format!("service-{}", number % 3);
        admin.put_instance(
            "pay",
            &service,
            &number.to_string(),
            record("old", &format!("10.1.0.{number}")),
        );
    }
    let mut elsewhere = record("old", "10.1.1.1");
    elsewhere.insert("CLUSTERSET_ID".into(), "staging".into());
    admin.put_instance("shop", "web", "staging", elsewhere);
    admin.put_instance("shop", "web", "damaged", record("old", "no address"));
    admin.put_instance("shop", "web", "ecs", [("AWS_INSTANCE_IPV4", "10.5.0.1")]);
    admin.put_instance("shop", "web", "peer", record("b", "10.2.0.1"));
    put_beacon(&lab, "old", 1);
    put_beacon(&lab, "b", 1);

    tokio::try_join!(
        expect(
            &operator,
            "prune --cluster old",
            0,
            &["Pass --yes to remove 31 instances, 1 beacon"]
        ),
        expect(
            &operator,
            "prune --cluster odl --yes",
            0,
            &["no cluster \"odl\"", "It has b, old"]
        ),
        expect(&operator, "prune --yes", 2, &["--cluster", "--empty"]),
        expect(
            &operator,
            "prune --empty --for-rollback",
            2,
            &["cannot be used with"]
        ),
    )?;
    assert!(lab.cloud_map.calls().writes().is_empty());

    expect(
        &operator,
        "prune --cluster old --yes",
        0,
        &["4 of 4 done", "Removed 31 instances, 1 beacon"],
    )
    .await?;
    assert_eq!(
        everything(&lab),
        ["lab/b", "web/ecs", "web/peer", "web/staging"]
    );
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_may_be_live_is_refused_unless_forced() -> Result<()> {
    let lab = Lab::start(0).await?;
    let (operator, admin) = (operator(&lab), lab.cloud_map.admin());
    admin.put_instance("shop", "web", "live", record("a", "10.1.0.1"));
    admin.put_instance("shop", "web", "unmigrated", plain_record("b", "10.2.0.1"));
    put_beacon(&lab, "a", 1);
    let commands = async {
        expect(
            &operator,
            "prune --cluster a --yes",
            1,
            &["is live", "--force"],
        )
        .await?;
        expect(
            &operator,
            "prune --cluster a --for-rollback --yes",
            1,
            &["is live"],
        )
        .await?;
        expect(
            &operator,
            "prune --cluster b --yes -o json",
            1,
            &["\"errors\"", "no beacon", "--force"],
        )
        .await?;
        assert!(lab.cloud_map.calls().writes().is_empty());
        expect(
            &operator,
            "prune --cluster b --force --yes",
            0,
            &["Removed 1 instance."],
        )
        .await?;
        expect(
            &operator,
            "prune --cluster a --force --yes",
            0,
            &["Removed 1 instance, 1 beacon."],
        )
        .await
    };
    tokio::select! {
        () = beat(&lab, "a") => bail!("the beacon stopped"),
        outcome = commands => outcome?,
    }
    assert!(admin.instances("shop", "web").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_run_that_fails_leaves_the_beacon_for_the_next() -> Result<()> {
    let lab = Lab::start(0).await?;
    let (operator, cloud_map) = (operator(&lab), &lab.cloud_map);
    cloud_map
        .admin()
        .put_instance("shop", "web", "1", record("old", "10.1.0.1"));
    cloud_map
        .admin()
        .put_instance("shop", "db", "1", record("old", "10.1.0.2"));
    put_beacon(&lab, "old", 1);
    let line = "prune --cluster old --force --yes";

    cloud_map.inject(
        Fault::new(Effect::Outage)
            .plane(Plane::Discovery)
            .service("db"),
    );
    expect(
        &operator,
        line,
        1,
        &["nothing was removed", "Cloud Map is unavailable"],
    )
    .await?;
    assert!(cloud_map.calls().writes().is_empty());
    cloud_map.clear_faults();

    cloud_map.inject(Fault::new(Effect::FailOperation("ACCESS_DENIED".into())).service("db"));
    expect(
        &operator,
        line,
        1,
        &["NOT REMOVED the beacon", "denied DeregisterInstance"],
    )
    .await?;
    assert_eq!(everything(&lab), ["db/1", "lab/old"]);
    cloud_map.clear_faults();

    cloud_map.inject(Fault::new(Effect::FailOperation("INTERNAL_FAILURE".into())).service("db"));
    let words = ["no progress for 10s", "INTERNAL_FAILURE"];
    expect(&operator, &format!("{line} --timeout=10s"), 1, &words).await?;
    cloud_map.clear_faults();

    cloud_map.inject(Fault::new(Effect::StallOperation).service("db"));
    expect(
        &operator,
        &format!("{line} --timeout=8s"),
        1,
        &["no progress for 8s"],
    )
    .await?;
    cloud_map.clear_faults();
    expect(&operator, line, 0, &["1 beacon."]).await?;
    assert!(everything(&lab).is_empty());
    Ok(())
}

#[tokio::test]
async fn for_a_rollback_only_what_the_aws_controller_cannot_see_goes() -> Result<()> {
    let lab = Lab::start(0).await?;
    let (operator, admin) = (operator(&lab), lab.cloud_map.admin());
    let mut hidden = record("a", "10.1.0.2");
    hidden.remove("CLUSTERSET_ID");
    hidden.insert("MCS_CLUSTERSET_ID".into(), CLUSTERSET.into());
    admin.put_instance("shop", "web", "ready", record("a", "10.1.0.1"));
    admin.put_instance("shop", "web", "hidden", hidden.clone());
    admin.put_instance("shop", "web", "retaken", hidden);
    put_beacon(&lab, "a", 1);
    // The AWS controller, back already, takes an id over between the plan and the removal.
    let retake = Effect::edit(|cloud_map| {
        cloud_map
            .admin()
            .put_instance("shop", "web", "retaken", plain_record("a", "10.1.0.2"))
    });
    lab.cloud_map.inject(
        Fault::new(retake)
            .operation("DiscoverInstances")
            .service("web")
            .after(1)
            .times(1),
    );

    let line = "prune --cluster a --for-rollback --yes";
    expect(&operator, line, 0, &["1 beacon."]).await?;
    assert_eq!(everything(&lab), ["web/ready", "web/retaken"]);
    expect(&operator, line, 0, &["nothing to remove"]).await
}

#[tokio::test]
async fn only_services_that_are_both_empty_and_ours_go() -> Result<()> {
    let lab = Lab::start(0).await?;
    let (operator, admin) = (operator(&lab), lab.cloud_map.admin());
    create_our_service(&lab, "shop", "empty");
    create_our_service(&lab, "shop", "used");
    create_our_service(&lab, "idle", "empty");
    admin.put_instance("shop", "used", "ecs", [("AWS_INSTANCE_IPV4", "10.5.0.1")]);
    admin.create_service("shop", "theirs");

    let preview = report(&operator, "prune --empty").await?;
    let item = |name| json!({"kind": "service", "name": name, "removed": false});
    assert_eq!(
        preview["items"],
        json!([item("idle/empty"), item("shop/empty")])
    );
    assert!(lab.cloud_map.calls().writes().is_empty());

    lab.cloud_map.inject(
        Fault::new(Effect::Error("ResourceInUse".into()))
            .operation("DeleteService")
            .times(2),
    );
    expect(
        &operator,
        "prune --empty --yes",
        0,
        &["Removed 2 services."],
    )
    .await?;
    let mut left: Vec<_> = admin
        .all_services()
        .into_iter()
        .map(|service| service.name)
        .collect();
    left.sort();
    assert_eq!(left, ["theirs", "used"]);
    assert_eq!(admin.namespaces().len(), 2, "neither namespace is ours");
    Ok(())
}
