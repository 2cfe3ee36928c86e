use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::*;
use crate::cloudmap::client::limit::{DEEPEST_CUT, SERVICES_FOR_AN_OUTAGE};
use Operation::{DeregisterInstance, DiscoverInstances, ListServices, RegisterInstance};

const NO_CEILING: f64 = 1e6;
const MIRROR: (Operation, Priority) = (RegisterInstance, Priority::Change);

fn budget(ceiling: f64, rates: &[&str]) -> Budget {
    let rates: Vec<_> = rates.iter().map(|rate| rate.parse().unwrap()).collect();
    Budget::new(ceiling, &rates)
}

/// How many calls a caller that never pauses makes. The last token is due just before the end.
async fn calls(budget: &Budget, operation: Operation, priority: Priority, seconds: u64) -> usize {
    let mut count = 0;
    let calling = async {
        loop {
            budget.acquire(operation, priority).await.spend();
            count += 1;
        }
    };
    let _: Result<(), _> = timeout(Duration::from_millis(seconds * 1000 + 5), calling).await;
    count
}

/// The order in which callers are served, who each want some calls, one after another.
async fn order(budget: &Budget, callers: &[(char, Operation, Priority, usize)]) -> String {
    let served = Mutex::new(String::new());
    join_all(
        callers
            .iter()
            .map(async |&(name, operation, priority, count)| {
                for _ in 0..count {
                    budget.acquire(operation, priority).await.spend();
                    served.lock().push(name);
                }
            }),
    )
    .await;
    served.into_inner()
}

async fn throttle(budget: &Budget) {
    sleep(Duration::from_millis(1)).await;
    budget.report(MIRROR, Instant::now(), Feedback::Throttled);
}

fn succeed(budget: &Budget, service: usize) {
    let subject = service.to_string();
    budget.report(MIRROR, Instant::now(), Feedback::Answered { subject });
}

fn fail(budget: &Budget, service: usize) {
    let subject = service.to_string();
    budget.report(MIRROR, Instant::now(), Feedback::Failed { subject });
}

#[tokio::test(start_paused = true)]
async fn an_operation_gets_its_burst_and_then_its_rate_whatever_others_take() {
    let budget = budget(NO_CEILING, &["RegisterInstance=4/10"]);
    let (registrations, deregistrations) = tokio::join!(
        calls(&budget, RegisterInstance, Priority::Background, 10),
        calls(&budget, DeregisterInstance, Priority::Urgent, 10),
    );
    assert_eq!((registrations, deregistrations), (10 + 40, 100 + 500));
    // Idle time saves up no more than the burst.
    sleep(Duration::from_secs(3600)).await;
    assert_eq!(
        calls(&budget, RegisterInstance, Priority::First, 0).await,
        10
    );
}

#[tokio::test(start_paused = true)]
async fn the_ceiling_holds_for_all_operations_together() {
    let budget = budget(20.0, &[]);
    let counts = join_all(
        [RegisterInstance, DeregisterInstance, DiscoverInstances]
            .map(|operation| calls(&budget, operation, Priority::Change, 10)),
    )
    .await;
    assert_eq!(counts, [70; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_higher_priority_goes_first_at_an_operations_rate_and_at_the_ceiling() {
    for (budget, other) in [
        (
            budget(NO_CEILING, &["RegisterInstance=1/1"]),
            RegisterInstance,
        ),
        (budget(1.0, &[]), DiscoverInstances),
    ] {
        let callers = [
            ('b', other, Priority::Background, 2),
            ('f', RegisterInstance, Priority::First, 2),
            ('c', other, Priority::Change, 2),
            ('u', RegisterInstance, Priority::Urgent, 2),
        ];
        assert_eq!(order(&budget, &callers).await, "uuccffbb");
    }
}

#[tokio::test(start_paused = true)]
async fn pages_go_first_and_the_mirror_keeps_one_call_in_eight_for_its_most_urgent() {
    let budget = budget(NO_CEILING, &["RegisterInstance=1/1"]);
    let callers = [
        ('c', Priority::Change, 2),
        ('u', Priority::Urgent, 1),
        ('p', Priority::Pages, 16),
        ('f', Priority::Feed, 2),
    ]
    .map(|(name, priority, count)| (name, RegisterInstance, priority, count));
    assert_eq!(order(&budget, &callers).await, "ffpppppppupppppppcppc");
}

#[tokio::test(start_paused = true)]
async fn the_mirror_leaves_two_seconds_of_registrations_and_its_throttling_slows_no_page() {
    let budget = budget(NO_CEILING, &["RegisterInstance=4/80"]);
    let calls = |priority, seconds| calls(&budget, RegisterInstance, priority, seconds);
    let rates = || [Priority::Pages, Priority::Urgent].map(|of| budget.rate(RegisterInstance, of));
    (budget.acquire(RegisterInstance, Priority::Pages).await).spend();
    // Just after a page it gets a third.
    assert_eq!(calls(Priority::Urgent, 1).await, 1 + (80 - 9 + 4) / 3);
    sleep(Duration::from_secs(60)).await;
    assert_eq!(calls(Priority::Urgent, 10).await, 80 - 8 + 40);

    throttle(&budget).await;
    assert_eq!(rates(), [4.0, 2.0]);
    assert_eq!(calls(Priority::Feed, 0).await, 8);
    assert_eq!(calls(Priority::Urgent, 2).await, 0);

    sleep(Duration::from_secs(60)).await;
    budget.report(
        (RegisterInstance, Priority::Pages),
        Instant::now(),
        Feedback::Throttled,
    );
    assert_eq!(rates(), [2.0, 2.0]);
}

#[tokio::test(start_paused = true)]
async fn at_the_ceiling_polling_does_not_hold_up_pages() {
    let callers = [
        ('r', DiscoverInstances, Priority::First, 5),
        ('p', RegisterInstance, Priority::Pages, 9),
    ];
    assert_eq!(order(&budget(1.0, &[]), &callers).await, "ppppppppprrrrr");
}

#[tokio::test(start_paused = true)]
async fn services_take_turns_within_a_priority() {
    let budget = budget(NO_CEILING, &["RegisterInstance=1/1"]);
    let callers = [('a', 5), ('b', 1), ('c', 2)]
        .map(|(name, count)| (name, RegisterInstance, Priority::Change, count));
    assert_eq!(order(&budget, &callers).await, "abcacaaa");
}

#[tokio::test(start_paused = true)]
async fn background_listing_takes_a_quarter_of_the_rate() {
    let budget = budget(NO_CEILING, &["ListServices=2/10"]);
    assert_eq!(
        calls(&budget, ListServices, Priority::Background, 60).await,
        1 + 30
    );
    assert_eq!(
        calls(&budget, ListServices, Priority::First, 10).await,
        9 + 20
    );
}

#[tokio::test(start_paused = true)]
async fn a_permit_that_is_not_used_and_a_wait_that_is_given_up_cost_nothing() {
    let budget = budget(NO_CEILING, &["RegisterInstance=1/1"]);
    let acquire = || budget.acquire(RegisterInstance, Priority::Change);
    let began = Instant::now();
    drop(acquire().await);
    acquire().await.spend();
    assert_eq!(began.elapsed(), Duration::ZERO);
    assert!(
        timeout(Duration::from_millis(500), acquire())
            .await
            .is_err()
    );
    acquire().await.spend();
    assert_eq!(began.elapsed().as_secs(), 1);
}

#[tokio::test(start_paused = true)]
async fn throttling_halves_one_operations_rate_once_for_all_calls_under_way() {
    let budget = budget(NO_CEILING, &["RegisterInstance=40/100"]);
    let sent = Instant::now();
    for _ in 0..10 {
        budget.report(MIRROR, sent, Feedback::Throttled);
    }
    assert_eq!(budget.rate(RegisterInstance, Priority::Change), 20.0);
    assert_eq!(budget.rate(DeregisterInstance, Priority::Change), 50.0);
    // The burst is gone too.
    assert_eq!(
        calls(&budget, RegisterInstance, Priority::Urgent, 1).await,
        20
    );
    for _ in 0..20 {
        throttle(&budget).await;
    }
    assert_eq!(
        budget.rate(RegisterInstance, Priority::Change),
        40.0 / DEEPEST_CUT
    );
}

#[tokio::test(start_paused = true)]
async fn the_rate_is_won_back_in_small_steps_and_never_exceeded() {
    let budget = budget(NO_CEILING, &["RegisterInstance=40/100"]);
    throttle(&budget).await;
    let mut rates = vec![budget.rate(RegisterInstance, Priority::Change)];
    for _ in 0..20 {
        sleep(Duration::from_secs(1)).await;
        rates.push(budget.rate(RegisterInstance, Priority::Change));
    }
    for pair in rates.windows(2) {
        assert!((pair[0]..pair[0] * 1.11).contains(&pair[1]), "{rates:?}");
    }
    assert!(rates[7] < 40.0, "{rates:?}");
    assert_eq!((rates[8], rates[20]), (40.0, 40.0));
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_probed_once_a_second_and_left_at_a_quarter_of_the_rate() {
    let budget = budget(NO_CEILING, &["RegisterInstance=40/100"]);
    // One service that keeps failing is no outage.
    (0..100).for_each(|_| fail(&budget, 0));
    assert_eq!(budget.rate(RegisterInstance, Priority::Change), 40.0);

    (0..SERVICES_FOR_AN_OUTAGE).for_each(|service| fail(&budget, service));
    assert_eq!(
        calls(&budget, RegisterInstance, Priority::Urgent, 60).await,
        60
    );
    succeed(&budget, 0);
    assert_eq!(budget.rate(RegisterInstance, Priority::Change), 10.0);
    sleep(Duration::from_secs(15)).await;
    assert_eq!(budget.rate(RegisterInstance, Priority::Change), 40.0);
}

#[tokio::test(start_paused = true)]
async fn services_that_fail_while_another_succeeds_are_no_outage_until_they_have_recovered() {
    let budget = budget(NO_CEILING, &["RegisterInstance=40/100"]);
    let fail_all = || (0..100).for_each(|service| fail(&budget, service));
    fail_all();
    succeed(&budget, 100);
    for _ in 0..100 {
        sleep(Duration::from_secs(15)).await;
        fail_all();
        assert_eq!(budget.rate(RegisterInstance, Priority::Change), 40.0);
        succeed(&budget, 100);
    }
    (0..100).for_each(|service| succeed(&budget, service));
    fail_all();
    assert_eq!(budget.rate(RegisterInstance, Priority::Change), 1.0);
}

#[tokio::test(start_paused = true)]
async fn the_mirror_recovers_from_an_outage_in_which_the_first_page_was_written() {
    let budget = budget(NO_CEILING, &["RegisterInstance=40/100"]);
    (0..SERVICES_FOR_AN_OUTAGE).for_each(|service| fail(&budget, service));
    (budget.acquire(RegisterInstance, Priority::Pages).await).spend();
    succeed(&budget, 0);
    sleep(Duration::from_secs(15)).await;
    assert_eq!(budget.rate(RegisterInstance, Priority::Change), 40.0);
}
