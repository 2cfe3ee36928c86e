//! Operations, and the ways in which writes meet each other.

use std::time::Duration;

use cloudmap_sim::{Config, Effect, Fault, OK, OPERATIONS, Profile, Switch};
use serde_json::{Value, json};

use crate::driver::{Answer, Driver, code, text, wait_ms};

#[tokio::test(start_paused = true)]
async fn an_instance_operation_passes_through_its_states_in_one_second() {
    let east = Driver::standard();
    let accepted = east.add("a").await.unwrap();
    assert_eq!(east.status(&accepted).await, "SUBMITTED");
    wait_ms(999).await;
    assert_eq!(east.status(&accepted).await, "PENDING");
    assert_eq!(
        (east.stored(), east.sim.operations_in_flight()),
        (json!({}), 1)
    );
    wait_ms(1).await;
    assert_eq!(east.status(&accepted).await, "SUCCESS");
    assert_eq!(
        (east.stored(), east.sim.operations_in_flight()),
        (json!({ "a": {} }), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_namespace_takes_as_long_as_the_profile_and_the_speed_say() {
    for (profile, speed, milliseconds) in [
        (Profile::Default, 1.0, 3_000),
        (Profile::Slow, 1.0, 40_000),
        (Profile::Slow, 10.0, 4_000),
    ] {
        let east = Driver::new(Config {
            speed,
            ..Config::profile(profile)
        });
        let accepted = east.create_namespace("blog").await.unwrap();
        wait_ms(milliseconds - 1).await;
        assert_eq!(
            east.operation(&accepted).await.unwrap()["Targets"],
            json!({})
        );
        wait_ms(1).await;
        let id = east.sim.admin().namespace("blog").unwrap().id;
        assert_eq!(
            east.operation(&accepted).await.unwrap()["Targets"],
            json!({ "NAMESPACE": id })
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_operation_takes_two_minutes() {
    let east = Driver::standard().with(Switch::SlowOperations);
    let accepted = east.add("a").await.unwrap();
    wait_ms(119_999).await;
    assert_eq!(east.status(&accepted).await, "PENDING");
    wait_ms(1).await;
    assert_eq!(east.status(&accepted).await, "SUCCESS");
}

#[tokio::test(start_paused = true)]
async fn an_operation_can_be_unknown_early_and_late() {
    let east = Driver::standard()
        .with(Switch::EarlyOperationNotFound)
        .with(Switch::LateOperationNotFound);
    let accepted = east.add("a").await.unwrap();
    assert_eq!(east.status(&accepted).await, "OperationNotFound");
    wait_ms(1_000).await;
    assert_eq!(east.status(&accepted).await, "SUCCESS");
    wait_ms(2_000).await;
    assert_eq!(east.status(&accepted).await, "OperationNotFound");
}

#[tokio::test(start_paused = true)]
async fn an_operation_and_its_token_are_forgotten_after_their_retention() {
    let east = Driver::fast();
    east.sim
        .configure(|config| config.latency.operation_retention = Duration::from_secs(5));
    let first = register_with_token(&east, "a", "1").await.unwrap();
    wait_ms(5_000).await;
    assert_eq!(east.status(&first).await, "OperationNotFound");
    assert_ne!(register_with_token(&east, "a", "1").await.unwrap(), first);
}

#[tokio::test(start_paused = true)]
async fn creating_a_namespace_twice_names_the_running_operation_and_then_an_expired_one() {
    let east = Driver::standard();
    let accepted = east.create_namespace("blog").await.unwrap();
    let error = east
        .as_caller("west")
        .create_namespace("blog")
        .await
        .unwrap_err();
    assert_eq!(error.code, "DuplicateRequest");
    assert_eq!(
        error.members["DuplicateOperationId"],
        accepted["OperationId"]
    );

    wait_ms(3_000).await;
    let error = east.create_namespace("blog").await.unwrap_err();
    assert_eq!(error.code, "DuplicateRequest");
    let named = json!({ "OperationId": error.members["DuplicateOperationId"] });
    assert_eq!(east.status(&named).await, "OperationNotFound");
}

#[tokio::test(start_paused = true)]
async fn an_existing_namespace_can_give_already_exists_with_its_id() {
    let east = Driver::fast().without(Switch::ExistingNamespaceIsDuplicateRequest);
    let error = east.create_namespace("shop").await.unwrap_err();
    assert_eq!(error.code, "NamespaceAlreadyExists");
    assert_eq!(error.members["NamespaceId"], east.namespace_id);
}

#[tokio::test(start_paused = true)]
async fn a_taken_service_name_gives_its_holder_unless_the_call_is_a_replay() {
    let east = Driver::fast();
    let input =
        json!({ "NamespaceId": east.namespace_id, "Name": "cart", "CreatorRequestId": "t" });
    let created = east.ok("CreateService", input.clone()).await;
    assert_eq!(east.ok("CreateService", input).await, created);

    let body = east.create_service("cart").await.unwrap_err().body();
    assert_eq!(body["__type"], "ServiceAlreadyExists");
    assert_eq!(body["ServiceId"], created["Service"]["Id"]);
    assert_eq!(body["ServiceArn"], created["Service"]["Arn"]);
    assert_eq!(body["CreatorRequestId"], "t");
}

#[tokio::test(start_paused = true)]
async fn a_recreated_service_keeps_its_id_unless_switched() {
    for (east, same) in [
        (Driver::fast(), true),
        (
            Driver::fast().with(Switch::RecreatedServiceGetsNewId),
            false,
        ),
    ] {
        east.delete_service().await.unwrap();
        assert_eq!(code(east.add("a").await), "ServiceNotFound");
        let id = text(&east.create_service("web").await.unwrap()["Service"]["Id"]);
        assert_eq!(id == east.service_id, same);
        assert_eq!(east.add("a").await.is_ok(), same);
    }
}

#[tokio::test(start_paused = true)]
async fn an_upsert_replaces_the_whole_map() {
    let east = Driver::fast();
    east.register("a", json!({ "old": "1", "kept": "1" }))
        .await
        .unwrap();
    east.register("a", json!({ "kept": "" })).await.unwrap();
    assert_eq!(east.stored(), json!({ "a": { "kept": "" } }));
}

#[tokio::test(start_paused = true)]
async fn a_second_write_in_flight_is_refused_and_not_queued() {
    let east = Driver::standard();
    let accepted = east.register("a", json!({ "v": "1" })).await.unwrap();
    let error = east.register("a", json!({ "v": "2" })).await.unwrap_err();
    assert_eq!(
        error.members["DuplicateOperationId"],
        accepted["OperationId"]
    );
    assert_eq!(code(east.deregister("a").await), "DuplicateRequest");
    wait_ms(5_000).await;
    assert_eq!(east.stored(), json!({ "a": { "v": "1" } }));

    east.deregister("a").await.unwrap();
    assert_eq!(code(east.add("a").await), "DuplicateRequest");
    assert_eq!(code(east.add("b").await), OK);
}

async fn register_with_token(driver: &Driver, id: &str, value: &str) -> Answer {
    let input = json!({ "ServiceId": driver.service_id, "InstanceId": id, "Attributes": { "v": value }, "CreatorRequestId": "t" });
    driver.call("RegisterInstance", input).await
}

#[tokio::test(start_paused = true)]
async fn a_replayed_token_returns_the_old_operation_and_writes_nothing() {
    let east = Driver::standard();
    let first = register_with_token(&east, "a", "1").await.unwrap();
    assert_eq!(register_with_token(&east, "a", "1").await.unwrap(), first);
    wait_ms(1_000).await;
    east.sim.admin().remove_instance("shop", "web", "a");
    assert_eq!(register_with_token(&east, "a", "1").await.unwrap(), first);
    wait_ms(1_000).await;
    assert_eq!(east.stored(), json!({}));

    let input = json!({ "Name": "blog", "CreatorRequestId": "t" });
    assert_eq!(
        east.ok("CreateHttpNamespace", input.clone()).await,
        east.ok("CreateHttpNamespace", input).await
    );
}

#[tokio::test(start_paused = true)]
async fn replaying_the_token_of_a_failed_operation_does_not_try_again() {
    let east = Driver::fast();
    east.sim
        .inject(Fault::new(Effect::FailOperation("INTERNAL_FAILURE".into())).times(1));
    register_with_token(&east, "a", "1").await.unwrap();
    let replayed = register_with_token(&east, "a", "1").await.unwrap();
    assert_eq!(east.status(&replayed).await, "FAIL");
}

#[tokio::test(start_paused = true)]
async fn a_token_reused_with_other_content_drops_the_write_when_switched() {
    for (east, stored) in [
        (Driver::fast(), "2"),
        (Driver::fast().with(Switch::ReusedTokenDropsWrite), "1"),
    ] {
        register_with_token(&east, "a", "1").await.unwrap();
        register_with_token(&east, "a", "2").await.unwrap();
        assert_eq!(east.stored()["a"]["v"], stored);
    }
}

#[tokio::test(start_paused = true)]
async fn deregistering_an_unknown_id_fails_but_repeating_a_deregistration_succeeds() {
    let east = Driver::fast();
    assert_eq!(code(east.deregister("a").await), "InstanceNotFound");
    east.add("a").await.unwrap();
    let first = east.deregister("a").await.unwrap();
    let second = east.deregister("a").await.unwrap();
    assert_ne!(first, second);
    assert_eq!(east.status(&second).await, "SUCCESS");
    assert_eq!(east.revision().await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_new_instance_can_be_unknown_for_five_seconds() {
    let east = Driver::fast().with(Switch::InstanceNotFoundAfterRegister);
    east.add("a").await.unwrap();
    wait_ms(4_999).await;
    assert_eq!(code(east.get_instance("a").await), "InstanceNotFound");
    assert_eq!(code(east.deregister("a").await), "InstanceNotFound");
    wait_ms(1).await;
    assert_eq!(code(east.get_instance("a").await), OK);
    assert_eq!(code(east.deregister("a").await), OK);
}

#[tokio::test(start_paused = true)]
async fn getting_an_instance_of_a_missing_service_blames_the_instance() {
    assert_eq!(
        code(Driver::fast().aimed_at("srv-gone").get_instance("a").await),
        "InstanceNotFound"
    );
}

#[tokio::test(start_paused = true)]
async fn only_empty_services_and_namespaces_can_be_deleted() {
    let east = Driver::fast();
    let namespace = json!({ "Id": east.namespace_id });
    east.add("a").await.unwrap();
    assert_eq!(code(east.delete_service().await), "ResourceInUse");
    east.deregister("a").await.unwrap();
    assert_eq!(
        east.code("DeleteNamespace", namespace.clone()).await,
        "ResourceInUse"
    );
    east.delete_service().await.unwrap();
    east.ok("DeleteNamespace", namespace.clone()).await;
    assert_eq!(
        east.code("GetNamespace", namespace).await,
        "NamespaceNotFound"
    );
    assert_eq!(east.sim.admin().namespaces(), []);
}

#[tokio::test(start_paused = true)]
async fn a_service_created_during_a_namespace_deletion_fails_it() {
    let east = Driver::standard();
    east.delete_service().await.unwrap();
    let accepted = east
        .ok("DeleteNamespace", json!({ "Id": east.namespace_id }))
        .await;
    east.create_service("cart").await.unwrap();
    wait_ms(3_000).await;
    assert_eq!(
        east.operation(&accepted).await.unwrap()["ErrorCode"],
        "RESOURCE_IN_USE"
    );
    assert!(east.sim.admin().service("shop", "cart").is_some());
}

#[tokio::test(start_paused = true)]
async fn writes_can_meet_a_stray_resource_in_use() {
    let east = Driver::fast().with(Switch::StrayResourceInUse);
    assert_eq!(code(east.add("a").await), "ResourceInUse");
    assert_eq!(code(east.deregister("a").await), "ResourceInUse");
}

#[tokio::test(start_paused = true)]
async fn a_delete_can_beat_a_register_even_if_the_service_comes_back() {
    let east = Driver::standard();
    let doomed = east.register("a", json!({ "v": "old" })).await.unwrap();
    assert_eq!(code(east.delete_service().await), "ResourceInUse");

    let east = east.with(Switch::DeleteBeatsRegister);
    east.delete_service().await.unwrap();
    east.create_service("web").await.unwrap();
    wait_ms(500).await;
    east.register("a", json!({ "v": "new" })).await.unwrap();
    wait_ms(500).await;
    assert_eq!(
        east.operation(&doomed).await.unwrap()["ErrorCode"],
        "SERVICE_NOT_FOUND"
    );
    assert_eq!(east.stored(), json!({}));
    assert_eq!(code(east.add("a").await), "DuplicateRequest");
    wait_ms(500).await;
    assert_eq!(east.stored(), json!({ "a": { "v": "new" } }));
}

#[tokio::test(start_paused = true)]
async fn a_service_can_stay_in_use_after_its_last_deregistration() {
    let east = Driver::fast().with(Switch::InUseOutlastsDeregister);
    east.add("a").await.unwrap();
    east.deregister("a").await.unwrap();
    wait_ms(9_999).await;
    assert_eq!(code(east.delete_service().await), "ResourceInUse");
    wait_ms(1).await;
    assert_eq!(code(east.delete_service().await), OK);
}

#[tokio::test(start_paused = true)]
async fn errors_have_status_400_unless_switched_to_the_models() {
    for (east, statuses) in [
        (Driver::standard(), [400; 3]),
        (
            Driver::standard().with(Switch::ModelStatuses),
            [404, 409, 429],
        ),
    ] {
        east.add("a").await.unwrap();
        east.sim
            .inject(Fault::new(Effect::Throttle).operation("DiscoverInstances"));
        let answers = [
            east.get_instance("b").await,
            east.add("a").await,
            east.discover(json!({})).await,
        ];
        assert_eq!(answers.map(|answer| answer.unwrap_err().status), statuses);
    }
}

#[tokio::test(start_paused = true)]
async fn every_operation_is_served_and_refuses_input_of_the_wrong_type() {
    let east = Driver::fast();
    let wrong = json!({ "Name": 1, "Id": 1, "InstanceId": 1, "NamespaceName": 1, "OperationId": 1, "ResourceARN": 1, "Vpc": 1, "MaxResults": "1" });
    for operation in OPERATIONS {
        assert_eq!(
            east.code(operation, wrong.clone()).await,
            "SerializationException",
            "{operation}"
        );
        assert_eq!(
            east.code(operation, Value::Null).await,
            "SerializationException",
            "{operation}"
        );
    }
    assert_eq!(
        east.code("UpdateService", json!({})).await,
        "UnknownOperationException"
    );
}
