//! What tests see and do from outside: the call log and the true state.

use std::time::Duration;

use cloudmap_sim::{Call, DEFAULT_ACCOUNT, DEFAULT_REGION, Effect, Fault, OK, OUTSIDE, Switch};
use serde_json::json;

use crate::driver::{Driver, code, wait_ms};

#[tokio::test(start_paused = true)]
async fn a_call_is_logged_with_the_names_behind_its_ids() {
    let east = Driver::standard();
    wait_ms(250).await;
    east.add("a").await.unwrap();
    let expected = Call {
        at: Duration::from_millis(250),
        account: DEFAULT_ACCOUNT.into(),
        region: DEFAULT_REGION.into(),
        caller: "east".into(),
        host: String::new(),
        operation: "RegisterInstance".into(),
        namespace: Some("shop".into()),
        service: Some("web".into()),
        instance: Some("a".into()),
        result: OK.into(),
        billable: false,
    };
    assert_eq!(east.sim.calls().iter().collect::<Vec<_>>(), [&expected]);
}

#[tokio::test(start_paused = true)]
async fn calls_are_counted_since_a_mark() {
    let east = Driver::standard();
    east.add("a").await.unwrap();
    wait_ms(1_000).await;
    let mark = east.sim.mark();
    east.sim.inject(Fault::new(Effect::Throttle).times(1));
    east.discover(json!({})).await.unwrap_err();
    east.visible().await;
    east.revision().await;
    east.as_caller("west").add("b").await.unwrap();
    wait_ms(2_000).await;

    let calls = east.sim.calls_since(mark);
    assert_eq!(
        [
            calls.count(),
            calls.throttled().count(),
            calls.billable().count(),
            calls.writes().count()
        ],
        [4, 1, 2, 1]
    );
    assert!(calls.by("east").writes().is_empty());
    assert_eq!(calls.per_operation()["DiscoverInstances"], 2);
    assert_eq!(calls.per_second(), 2.0);
}

#[tokio::test(start_paused = true)]
async fn a_printed_call_stays_on_one_line_without_control_characters() {
    let east = Driver::fast();
    east.create_namespace("a\n\u{1b}[2J").await.unwrap_err();
    assert!(
        !east
            .sim
            .calls()
            .to_string()
            .trim_end()
            .contains(char::is_control)
    );
}

#[tokio::test(start_paused = true)]
async fn an_outside_edit_shows_at_once_over_a_write_that_still_lags() {
    let east = Driver::fast().with(Switch::LongDiscoveryLag);
    east.add("a").await.unwrap();
    east.add("b").await.unwrap();
    east.sim
        .admin()
        .put_instance("shop", "web", "a", [("AWS_INSTANCE_PORT", "not checked")]);
    assert_eq!(east.visible().await, ["a"]);
    let writers: Vec<_> = east
        .sim
        .admin()
        .all_instances()
        .into_iter()
        .map(|instance| instance.written_by)
        .collect();
    assert_eq!(writers, [OUTSIDE, "east"]);
    assert!(east.sim.admin().remove_instance("shop", "web", "a"));
    assert!(east.visible().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn deleting_a_namespace_from_outside_takes_everything_in_it() {
    let east = Driver::standard();
    let admin = east.sim.admin();
    admin.put_instance("shop", "web", "a", [("v", "1")]);
    let accepted = east.add("b").await.unwrap();
    assert!(admin.delete_namespace("shop") && !admin.delete_namespace("shop"));
    assert_eq!(code(east.discover(json!({})).await), "NamespaceNotFound");
    assert_eq!(
        east.ok("ListServices", json!({})).await,
        json!({ "Services": [] })
    );

    assert_ne!(admin.create_service("shop", "web"), east.service_id);
    wait_ms(1_000).await;
    assert_eq!(east.status(&accepted).await, "FAIL");
    assert_eq!(admin.instance_count(), 0);
}
