//! Injected faults, and that a seed fixes a run.

use std::time::Duration;

use cloudmap_sim::{CONNECTION_LOST, Config, Effect, Fault, OK, Plane, Profile, RESPONSE_LOST};
use serde_json::json;
use tokio::time::timeout;

use crate::driver::{Answer, Driver, code, wait_ms};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_refused_call_has_no_effect() {
    let east = Driver::fast();
    for (effect, code, status) in [
        (Effect::Throttle, "ThrottlingException", 400),
        (Effect::ServerError, "InternalFailure", 500),
        (Effect::Outage, "ServiceUnavailable", 503),
        (Effect::AccessDenied, "AccessDeniedException", 400),
        (Effect::Error("ResourceInUse".into()), "ResourceInUse", 400),
        (Effect::Disconnect, CONNECTION_LOST, 400),
    ] {
        east.sim.inject(Fault::new(effect).times(1));
        let error = east.add("a").await.unwrap_err();
        assert_eq!((error.code.as_str(), error.status), (code, status));
    }
    assert_eq!(east.stored(), json!({}));
    assert_eq!(code(east.add("a").await), OK);
}

#[tokio::test(start_paused = true)]
async fn a_fault_strikes_only_what_it_names() {
    let east = Driver::fast();
    let west = east.as_caller("west");
    let cart = east.aimed_at(&east.sim.admin().create_service("blog", "cart"));
    let fault = || Fault::new(Effect::ServerError);
    for (fault, struck) in [
        (fault(), [true, true, true, true]),
        (fault().caller("west"), [false, true, false, false]),
        (fault().caller("eas"), [false; 4]),
        (fault().namespace("blog"), [false, false, true, false]),
        (fault().service("web"), [true, true, false, true]),
        (fault().instance("b"), [false, true, false, false]),
        (fault().writes(), [true, true, true, false]),
        (fault().plane(Plane::Control), [true, true, true, false]),
        (fault().plane(Plane::Discovery), [false, false, false, true]),
        (
            fault()
                .operation("ListServices")
                .operation("DiscoverInstances"),
            [false, false, false, true],
        ),
        (fault().after(1).times(2), [false, true, true, false]),
    ] {
        let id = east.sim.inject(fault.clone());
        assert_eq!(east.code("GetCallerIdentity", json!({})).await, OK);
        let answers = [
            east.add("a").await,
            west.add("b").await,
            cart.add("c").await,
            east.discover(json!({})).await,
        ];
        east.sim.clear_fault(id);
        assert_eq!(answers.map(|answer| answer.is_err()), struck, "{fault:?}");
        assert_eq!(
            east.sim.fault_hits(id),
            struck.iter().filter(|hit| **hit).count()
        );
    }
}

#[test]
#[should_panic(expected = "ListService is not one of")]
fn a_fault_on_a_misspelt_operation_is_refused() {
    Fault::new(Effect::Throttle).operation("ListService");
}

#[tokio::test(start_paused = true)]
async fn a_probability_strikes_that_share_of_calls() {
    let east = Driver::fast();
    east.sim
        .inject(Fault::new(Effect::Throttle).probability(0.25));
    for _ in 0..1_000 {
        east.discover(json!({})).await.ok();
    }
    assert!((200..300).contains(&east.sim.calls().throttled().count()));
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_response_is_lost_is_applied() {
    let east = Driver::fast();
    east.sim.inject(Fault::new(Effect::LoseResponse));
    assert!(east.add("a").await.unwrap_err().is_connection_lost());
    assert_eq!(east.stored(), json!({ "a": {} }));
    assert_eq!(east.sim.calls().result(RESPONSE_LOST).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_empty_reply_has_no_effect_and_one_that_lacks_a_member_has() {
    let east = Driver::fast();
    east.sim.inject(Fault::new(Effect::EmptyReply).times(1));
    assert_eq!(east.add("a").await, Ok(json!(null)));
    for member in ["OperationId", "InstanceId"] {
        east.sim
            .inject(Fault::new(Effect::OmitMember(member.into())));
    }
    assert_eq!(east.add("b").await, Ok(json!({})));
    assert_eq!(east.stored(), json!({ "b": {} }));
    let found = &east.discover(json!({})).await.unwrap()["Instances"][0];
    assert_eq!(
        (found.get("InstanceId"), &found["Attributes"]),
        (None, &json!({}))
    );
}

#[tokio::test(start_paused = true)]
async fn an_endless_listing_starts_again_after_its_last_page() {
    let east = Driver::fast();
    east.sim.inject(Fault::new(Effect::EndlessListing));
    let first = east.ok("ListServices", json!({})).await;
    let token = first["NextToken"].as_str().unwrap();
    assert_eq!(
        east.ok("ListServices", json!({ "NextToken": token })).await,
        first
    );
}

#[tokio::test(start_paused = true)]
async fn a_delayed_write_lands_after_its_sender_gave_up_and_wrote_again() {
    let east = Driver::fast();
    east.sim
        .inject(Fault::new(Effect::Delay(5 * SECOND)).times(1));
    assert!(
        timeout(SECOND, east.register("a", json!({ "v": "old" })))
            .await
            .is_err()
    );
    east.register("a", json!({ "v": "new" })).await.unwrap();
    wait_ms(60_000).await;
    assert_eq!(east.stored()["a"]["v"], "old");
    assert_eq!(
        east.sim
            .calls()
            .iter()
            .map(|call| call.at)
            .collect::<Vec<_>>(),
        [SECOND, 5 * SECOND]
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_answer_is_as_old_as_it_is_late() {
    let east = Driver::fast();
    east.sim
        .configure(|config| config.latency.call = 2 * SECOND);
    east.sim
        .inject(Fault::new(Effect::DelayResponse(3 * SECOND)));
    let edit = async {
        wait_ms(1_000).await;
        east.sim
            .admin()
            .put_instance("shop", "web", "a", [("v", "1")]);
    };
    let (seen, ()) = tokio::join!(east.visible(), edit);
    assert_eq!((seen.len(), east.sim.elapsed()), (0, 5 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_hang_lasts_until_it_is_cleared() {
    let east = Driver::fast();
    east.sim.inject(Fault::new(Effect::Hang));
    let mut call = Box::pin(east.add("a"));
    assert!(timeout(3_600 * SECOND, &mut call).await.is_err());
    east.sim.clear_faults();
    assert_eq!(code(call.await), CONNECTION_LOST);
    assert_eq!(east.stored(), json!({}));
}

#[tokio::test(start_paused = true)]
async fn an_accepted_operation_can_fail_and_gives_back_its_quota() {
    let east = Driver::standard();
    east.sim
        .configure(|config| config.quotas.instances_per_service = 1);
    east.sim
        .inject(Fault::new(Effect::FailOperation("THROTTLED_REQUEST".into())).times(2));
    east.create_service("cart").await.unwrap();
    let accepted = [
        east.add("a").await.unwrap(),
        east.create_namespace("blog").await.unwrap(),
    ];
    assert_eq!(
        east.operation(&accepted[0]).await.unwrap().get("ErrorCode"),
        None
    );
    wait_ms(3_000).await;
    for accepted in &accepted {
        let operation = east.operation(accepted).await.unwrap();
        assert_eq!(
            [&operation["Status"], &operation["ErrorCode"]],
            ["FAIL", "THROTTLED_REQUEST"]
        );
    }
    assert_eq!(east.stored(), json!({}));
    assert_eq!(
        [
            code(east.add("b").await),
            code(east.create_namespace("blog").await)
        ],
        [OK, OK]
    );
}

#[tokio::test(start_paused = true)]
async fn a_stalled_operation_blocks_its_instance_until_the_fault_is_cleared() {
    let east = Driver::standard();
    east.sim.inject(Fault::new(Effect::StallOperation).times(1));
    let accepted = east.add("a").await.unwrap();
    wait_ms(86_400_000).await;
    assert_eq!(east.status(&accepted).await, "PENDING");
    assert_eq!(code(east.add("a").await), "DuplicateRequest");
    east.sim.clear_faults();
    assert_eq!(east.status(&accepted).await, "SUCCESS");
}

#[tokio::test(start_paused = true)]
async fn an_outside_edit_can_come_just_before_a_call() {
    let east = Driver::fast();
    let delete = Effect::edit(|sim| _ = sim.admin().delete_service("shop", "web"));
    east.sim
        .inject(Fault::new(delete).operation("RegisterInstance").after(1));
    assert_eq!(
        [code(east.add("a").await), code(east.add("b").await)],
        [OK, "ServiceNotFound"]
    );
}

/// Random calls and outside deletions under the harsh profile, with a look at the end state.
async fn random_run(seed: u64) -> Vec<Answer> {
    let east = Driver::new(Config {
        seed,
        ..Config::profile(Profile::Harsh)
    });
    let admin = east.sim.admin();
    let fault = east
        .sim
        .inject(Fault::new(Effect::LoseResponse).probability(0.1));
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut answers = Vec::new();
    for _ in 0..300 {
        let target = east.aimed_at(&admin.create_service("shop", "web"));
        let name = admin.namespace("shop").unwrap().http_name;
        let id = rng.u8(..5).to_string();
        match rng.u8(..40) {
            0 => _ = admin.delete_namespace("shop"),
            1 => _ = admin.delete_service("shop", "web"),
            2..5 => answers.push(target.delete_service().await),
            5..7 => admin.put_instance("shop", "web", &id, [("v", "outside")]),
            7..20 => answers.push(
                target
                    .register(&id, json!({ "v": rng.u8(..).to_string() }))
                    .await,
            ),
            20..30 => answers.push(target.deregister(&id).await),
            _ => answers.push(target.discover(json!({ "NamespaceName": name })).await),
        }
        wait_ms(rng.u64(..3_000)).await;
    }
    east.sim.clear_fault(fault);
    admin.create_service("shop", "web");
    wait_ms(200_000).await;
    let name = admin.namespace("shop").unwrap().http_name;
    let stored: Vec<_> = admin.instances("shop", "web").into_keys().collect();
    assert_eq!(
        east.discovered(json!({ "NamespaceName": name })).await,
        stored,
        "seed {seed}"
    );
    assert_eq!(
        east.ok("ListServices", json!({})).await["Services"]
            .as_array()
            .unwrap()
            .len(),
        1,
        "seed {seed}"
    );
    answers
}

#[tokio::test(start_paused = true)]
async fn a_seed_fixes_every_answer_and_reads_end_at_the_truth() {
    for seed in 0..10 {
        assert_eq!(
            random_run(seed).await,
            random_run(seed).await,
            "seed {seed}"
        );
    }
    assert_ne!(random_run(1).await, random_run(2).await);
}
