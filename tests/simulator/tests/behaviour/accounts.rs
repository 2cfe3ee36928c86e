//! Accounts, regions, permissions, roles and shared namespaces.

use std::time::Duration;

use cloudmap_sim::{DEFAULT_ACCOUNT, OK, Permissions, Switch};
use serde_json::{Value, json};

use crate::driver::{Answer, Driver, code, column, text, wait_ms};

const CONSUMER: &str = "222222222222";
const DENIED: &str = "AccessDeniedException";
const ROLE: &str = "arn:aws:iam::222222222222:role/mcs";

fn permit(driver: &Driver, permissions: Permissions) {
    driver
        .sim
        .configure(|config| config.caller(&driver.caller.access_key).permissions = permissions);
}

/// The owner of `shop`, and a consumer that uses ARNs.
fn shared() -> (Driver, Driver) {
    let owner = Driver::fast();
    owner
        .sim
        .configure(|config| config.caller("west").account = CONSUMER.into());
    let admin = owner.sim.admin();
    admin.share("shop", CONSUMER);
    let namespace_id = admin.namespace("shop").unwrap().arn;
    let service_id = admin.service("shop", "web").unwrap().arn;
    let consumer = Driver {
        namespace_id,
        service_id,
        ..owner.as_caller("west")
    };
    (owner, consumer)
}

fn from_owner() -> Value {
    json!({ "OwnerAccount": DEFAULT_ACCOUNT })
}

#[tokio::test(start_paused = true)]
async fn another_account_or_region_sees_nothing() {
    let east = Driver::fast();
    east.sim
        .configure(|config| config.caller("west").account = CONSUMER.into());
    let by_arn = east.aimed_at(&east.sim.admin().service("shop", "web").unwrap().arn);
    let abroad = Driver {
        caller: east.caller.clone().in_region("eu-west-1"),
        ..by_arn.clone()
    };
    for stranger in [by_arn.as_caller("west"), abroad] {
        assert_eq!(
            stranger.ok("ListNamespaces", json!({})).await,
            json!({ "Namespaces": [] })
        );
        assert_eq!(
            code(stranger.discover(from_owner()).await),
            "NamespaceNotFound"
        );
        assert_eq!(code(stranger.add("a").await), "ServiceNotFound");
        assert_eq!(code(stranger.create_namespace("shop").await), OK);
    }
    assert_eq!(
        east.sim
            .admin_of(DEFAULT_ACCOUNT, "eu-west-1")
            .namespaces()
            .len(),
        1
    );
    assert_eq!(code(by_arn.add("a").await), OK);
}

#[tokio::test(start_paused = true)]
async fn permissions_decide_which_calls_are_served() {
    let east = Driver::fast();
    for (permissions, results) in [
        (Permissions::ReadOnly, [DENIED, OK, OK]),
        (Permissions::deny(["ListServices"]), [OK, DENIED, OK]),
        (
            Permissions::only(["servicediscovery:Discover*", "route53:ListServices"]),
            [DENIED, DENIED, OK],
        ),
        (
            Permissions::only(["DiscoverInstancesRevision"]),
            [DENIED, DENIED, DENIED],
        ),
    ] {
        permit(&east, permissions);
        let answers = [
            east.add("a").await,
            east.call("ListServices", json!({})).await,
            east.discover(json!({})).await,
        ];
        assert_eq!(answers.map(code), results);
    }
    assert!(
        east.add("a")
            .await
            .unwrap_err()
            .message
            .ends_with("servicediscovery:RegisterInstance")
    );
    assert_eq!(code(east.as_caller("west").add("a").await), OK);
}

#[tokio::test(start_paused = true)]
async fn tags_on_a_create_need_their_own_permission() {
    let east = Driver::fast();
    permit(&east, Permissions::deny(["TagResource"]));
    let input = json!({ "Name": "blog", "NamespaceId": east.namespace_id, "Tags": [{ "Key": "k", "Value": "v" }] });
    assert_eq!(
        east.code("CreateHttpNamespace", input.clone()).await,
        DENIED
    );
    assert_eq!(east.code("CreateService", input).await, DENIED);
    assert_eq!(code(east.create_service("blog").await), OK);
}

#[tokio::test(start_paused = true)]
async fn a_registration_without_route_53_permissions_can_be_accepted_and_then_fail() {
    let east = Driver::fast();
    permit(&east, Permissions::only(["servicediscovery:*"]));
    assert_eq!(east.status(&east.add("a").await.unwrap()).await, "SUCCESS");
    let east = east.with(Switch::InstancesNeedRoute53);
    assert_eq!(
        east.operation(&east.add("b").await.unwrap()).await.unwrap()["ErrorCode"],
        "ACCESS_DENIED"
    );
    permit(
        &east,
        Permissions::only(["servicediscovery:*", "route53:*", "ec2:DescribeInstances"]),
    );
    assert_eq!(east.status(&east.add("b").await.unwrap()).await, "SUCCESS");
}

#[tokio::test(start_paused = true)]
async fn expired_credentials_are_refused_everywhere() {
    let east = Driver::fast();
    east.sim
        .configure(|config| config.caller("east").expired = true);
    assert_eq!(
        code(east.discover(json!({})).await),
        "ExpiredTokenException"
    );
    assert_eq!(
        east.code("GetCallerIdentity", json!({})).await,
        "ExpiredToken"
    );
}

async fn assume(driver: &Driver, role: &str, external_id: Option<&str>) -> Answer {
    driver
        .call(
            "AssumeRole",
            json!({ "RoleArn": role, "RoleSessionName": "test", "ExternalId": external_id }),
        )
        .await
}

#[tokio::test(start_paused = true)]
async fn a_role_needs_its_external_id_and_its_sessions_expire() {
    let east = Driver::fast();
    east.sim.configure(|config| {
        config.role(ROLE).external_id = Some("sesame".into());
        config.role(ROLE).session_lifetime = Some(Duration::from_secs(30));
    });
    assert_eq!(code(assume(&east, ROLE, None).await), "AccessDenied");
    assert_eq!(
        code(assume(&east, ROLE, Some("wrong")).await),
        "AccessDenied"
    );
    assert_eq!(
        code(assume(&east, "arn:aws:iam::222222222222:role/other", None).await),
        "AccessDenied"
    );
    assert_eq!(code(assume(&east, "mcs", None).await), "ValidationError");

    let credentials = &assume(&east, ROLE, Some("sesame")).await.unwrap()["Credentials"];
    let session = east.as_caller(&text(&credentials["AccessKeyId"]));
    assert_eq!(
        session.ok("GetCallerIdentity", json!({})).await["Account"],
        CONSUMER
    );
    wait_ms(29_999).await;
    session.create_namespace("blog").await.unwrap();
    wait_ms(1).await;
    assert_eq!(
        code(session.create_namespace("wiki").await),
        "ExpiredTokenException"
    );

    let writes = east.sim.calls().by("east").writes();
    let senders: Vec<_> = writes
        .iter()
        .map(|call| (call.caller.as_str(), call.account.as_str()))
        .collect();
    assert_eq!(senders, [("east@mcs", CONSUMER); 2]);
    permit(&east, Permissions::deny(["sts:AssumeRole"]));
    assert_eq!(
        code(assume(&east, ROLE, Some("sesame")).await),
        "AccessDenied"
    );
}

#[tokio::test(start_paused = true)]
async fn a_consumer_needs_arns_and_the_owner_account() {
    let (owner, consumer) = shared();
    assert_eq!(
        column(
            &consumer.ok("ListNamespaces", json!({})).await["Namespaces"],
            "ResourceOwner"
        ),
        [DEFAULT_ACCOUNT]
    );
    for (namespace, count) in [(&consumer.namespace_id, 1), (&owner.namespace_id, 0)] {
        let input = json!({ "Filters": [{ "Name": "NAMESPACE_ID", "Values": [namespace] }] });
        assert_eq!(
            column(
                &consumer.ok("ListServices", input).await["Services"],
                "Name"
            )
            .len(),
            count
        );
    }
    let by_id = owner.as_caller("west");
    assert_eq!(code(by_id.add("a").await), "ServiceNotFound");
    assert_eq!(
        code(by_id.create_service("cart").await),
        "NamespaceNotFound"
    );

    let mut accepted = consumer.add("a").await.unwrap();
    assert_eq!(consumer.status(&accepted).await, "OperationNotFound");
    accepted["OwnerAccount"] = json!(DEFAULT_ACCOUNT);
    assert_eq!(consumer.status(&accepted).await, "SUCCESS");
    assert_eq!(
        code(consumer.discover(json!({})).await),
        "NamespaceNotFound"
    );
    assert_eq!(consumer.discovered(from_owner()).await, ["a"]);
    assert_eq!(
        owner.ok("ListOperations", json!({})).await,
        json!({ "Operations": [] })
    );
}

#[tokio::test(start_paused = true)]
async fn a_consumer_spends_the_owners_quota_and_cannot_delete_the_namespace() {
    let (owner, consumer) = shared();
    owner
        .sim
        .configure(|config| config.quotas.instances_per_namespace = 1);
    consumer.add("a").await.unwrap();
    assert_eq!(code(owner.add("b").await), "ResourceLimitExceeded");
    assert_eq!(
        consumer
            .code("DeleteNamespace", json!({ "Id": consumer.namespace_id }))
            .await,
        DENIED
    );
    assert_eq!(
        consumer
            .code(
                "ListTagsForResource",
                json!({ "ResourceARN": consumer.namespace_id })
            )
            .await,
        "InvalidInput"
    );
}

#[tokio::test(start_paused = true)]
async fn switches_deny_a_consumer_tags_and_other_accounts_services() {
    let (owner, consumer) = shared();
    let consumer = consumer
        .with(Switch::CrossAccountWritesDenied)
        .with(Switch::CrossAccountTagsDenied);
    assert_eq!(code(consumer.add("a").await), DENIED);
    assert_eq!(code(consumer.delete_service().await), DENIED);
    let tagged = json!({ "NamespaceId": consumer.namespace_id, "Name": "cart", "Tags": [{ "Key": "k", "Value": "v" }] });
    assert_eq!(consumer.code("CreateService", tagged).await, DENIED);

    let cart = text(&consumer.create_service("cart").await.unwrap()["Service"]["Arn"]);
    assert_eq!(code(consumer.aimed_at(&cart).add("a").await), OK);
    assert_eq!(code(owner.aimed_at(&cart).deregister("a").await), OK);
}

#[tokio::test(start_paused = true)]
async fn unsharing_cuts_a_consumer_off_from_its_own_services() {
    let (owner, consumer) = shared();
    let cart = consumer.aimed_at(&text(
        &consumer.create_service("cart").await.unwrap()["Service"]["Arn"],
    ));
    cart.add("a").await.unwrap();
    owner.sim.admin().unshare("shop", CONSUMER);
    assert_eq!(code(cart.deregister("a").await), "ServiceNotFound");
    assert_eq!(
        code(consumer.discover(from_owner()).await),
        "NamespaceNotFound"
    );
    assert_eq!(
        consumer.ok("ListServices", json!({})).await,
        json!({ "Services": [] })
    );
    assert_eq!(
        consumer.ok("ListNamespaces", json!({})).await,
        json!({ "Namespaces": [] })
    );
    let left = owner.sim.admin().service("shop", "cart").unwrap();
    assert_eq!(
        (left.created_by_account.as_str(), left.instances.len()),
        (CONSUMER, 1)
    );
}
