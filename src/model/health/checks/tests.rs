use std::sync::Arc;

use super::*;
use crate::model::fixtures::identity;
use crate::model::fixtures::random::for_seeds;
use crate::model::health::Listed;

/// The endpoint `10.<cluster>.<service>.<pod>`. The cluster 0 is the one that checks.
type Pod = [u8; 3];

struct Prober {
    directory: Directory,
    checks: Checks,
    now: Instant,
    /// Checks that will time out.
    waiting: Vec<Check>,
    dialled: Vec<Pod>,
    sizes: Vec<(u8, u8)>,
}

fn source(cluster: u8) -> Source {
    identity(&format!("c{cluster}")).source()
}

fn key(service: u8) -> ServiceKey {
    format!("shop/s{service}").parse().unwrap()
}

fn address([cluster, service, pod]: Pod) -> IpAddr {
    [10, cluster, service, pod].into()
}

fn all_accept(_: Pod) -> Answer {
    Answer::Accepted
}

fn unless(is_lost: impl Fn(Pod) -> bool, answer: Answer) -> impl Fn(Pod) -> Answer {
    move |pod| {
        if is_lost(pod) {
            answer
        } else {
            Answer::Accepted
        }
    }
}

impl Prober {
    /// Each cluster has so many services, and so many pods in each.
    fn new(sizes: &[(u8, u8)]) -> Self {
        let mut prober = Self {
            directory: Directory::default(),
            checks: Checks::new(source(0).cluster),
            now: Instant::now(),
            waiting: Vec::new(),
            dialled: Vec::new(),
            sizes: sizes.to_vec(),
        };
        prober.hear(Heartbeat::Live);
        prober
    }

    /// Sets the heartbeat of the cluster 1.
    fn hear(&mut self, heartbeat: Heartbeat) {
        for service in 0..self.sizes.iter().map(|size| size.0).max().unwrap() {
            let clusters = (0..).zip(&self.sizes).filter(|(_, size)| service < size.0);
            let listings = clusters.map(|(cluster, (_, pods))| {
                let heartbeat = if cluster == 1 {
                    heartbeat
                } else {
                    Heartbeat::Live
                };
                let source = source(cluster);
                let owner = Owner {
                    source: source.clone(),
                    ..Owner::named(&source.cluster, heartbeat)
                };
                let listed = (0..*pods).map(|pod| Listed {
                    address: address([cluster, service, pod]),
                    port: Some(80),
                    is_silent: heartbeat.has_stopped(),
                });
                (Arc::new(owner), listed.collect())
            });
            self.directory.list(&key(service), listings.collect());
        }
    }

    /// Gives the cluster 1 the service 9, which is known only from its slices.
    fn hold(&mut self, heartbeat: Heartbeat) -> Source {
        let owner = Arc::new(Owner::named(&source(1).cluster, heartbeat));
        let listed = Listed {
            address: address([1, 9, 0]),
            port: Some(80),
            is_silent: heartbeat.has_stopped(),
        };
        let held = owner.source.clone();
        self.directory.list(&key(9), vec![(owner, vec![listed])]);
        held
    }

    fn run(&mut self, seconds: u32, network: impl Fn(Pod) -> Answer) -> &mut Self {
        self.tick(seconds * 5, network)
    }

    fn tick(&mut self, ticks: u32, network: impl Fn(Pod) -> Answer) -> &mut Self {
        self.dialled.clear();
        for _ in 0..ticks {
            self.now += TICK;
            let now = self.now;
            for check in self
                .waiting
                .extract_if(.., |check| check.sent + CHECK_TIMEOUT <= now)
            {
                self.checks
                    .record(&self.directory, (check, Answer::None), now);
            }
            self.checks.conclude(&self.directory, &Clusters::default());
            let due = self.checks.due(&self.directory, now);
            assert!(due.len() <= CHECKS_PER_TICK);
            for check in due {
                let IpAddr::V4(target) = check.target.ip() else {
                    panic!()
                };
                let [_, pod @ ..] = target.octets();
                self.dialled.push(pod);
                match network(pod) {
                    Answer::None => self.waiting.push(check),
                    answer => _ = self.checks.record(&self.directory, (check, answer), now),
                }
            }
        }
        self
    }

    fn pods(&self, pod: Pod) -> Option<Pods> {
        self.checks
            .pods((&source(pod[0]), &key(pod[1]), address(pod)), true)
    }

    fn is_unreachable(&self) -> bool {
        self.checks.summary(&source(1)).unreachable
    }
}

#[test]
fn pods_that_are_known_only_from_slices_share_the_route_with_their_clusters_others() {
    let mut prober = Prober::new(&[(1, 1), (1, 1)]);
    let held = prober.hold(Heartbeat::Unknown);
    prober
        .run(10, all_accept)
        .run(30, unless(|pod| pod[1] == 9, Answer::None));
    assert!(!prober.checks.summary(&held).unreachable);
    prober.run(30, unless(|pod| pod[..2] == [1, 0], Answer::None));
    assert!(!prober.is_unreachable());
    prober.run(15, unless(|pod| pod[0] == 1, Answer::None));
    assert!(prober.checks.summary(&held).unreachable && prober.is_unreachable());
}

#[test]
fn a_silent_cluster_is_not_down_while_a_pod_that_is_known_only_from_slices_accepts() {
    let mut prober = Prober::new(&[(1, 1), (1, 1)]);
    prober.hold(Heartbeat::Silent);
    prober.run(10, all_accept).hear(Heartbeat::Silent);
    prober.run(30, unless(|pod| pod[..2] == [1, 0], Answer::None));
    assert_eq!(prober.pods([1, 0, 0]), Some(Pods::Stopped));
    assert!(!prober.checks.summary(&source(1)).down);
    prober.run(15, unless(|pod| pod[0] == 1, Answer::None));
    assert!(prober.checks.summary(&source(1)).down);
}

#[test]
fn at_rest_each_cluster_gets_a_connection_every_two_seconds_spread_over_its_services() {
    let mut prober = Prober::new(&[(1, 1), (30, 5), (2, 2)]);
    prober.run(60, all_accept);
    let of_one = prober.dialled.iter().filter(|pod| pod[0] == 1);
    assert_eq!(BTreeSet::from_iter(of_one.map(|pod| pod[1])).len(), 30);
    assert_eq!(prober.dialled.len(), 3 * 30);
    assert!(
        Prober::new(&[(5, 5)])
            .run(10, all_accept)
            .dialled
            .is_empty()
    );
}

#[test]
fn a_cluster_of_any_size_is_unreachable_within_13_s_and_back_after_30_s_of_answers() {
    for_seeds(40, |random| {
        let size = (random.u8(1..=250), random.u8(1..=4));
        let mut prober = Prober::new(&[(1, 1), (size.0 >> random.u8(..8) | 1, size.1)]);
        let cut = unless(|pod| pod[0] == 1, Answer::None);
        prober.run(random.u32(3..40), all_accept);
        assert!(!prober.run(5, &cut).is_unreachable());
        assert!(prober.run(8, &cut).is_unreachable(), "{:?}", prober.sizes);
        assert!(prober.run(5, &cut).run(20, &cut).dialled.len() <= 21);
        assert!(
            prober
                .run(20, all_accept)
                .run(7, &cut)
                .run(29, all_accept)
                .is_unreachable()
        );
        assert!(!prober.run(4, all_accept).is_unreachable());
    });
}

#[test]
fn new_pods_are_tried_before_the_failures_of_old_ones_make_a_cluster_unreachable() {
    for ticks in 1..60 {
        let mut prober = Prober::new(&[(1, 1), (1, 2)]);
        let old_are_gone = unless(|pod| pod[0] == 1 && pod[2] < 2, Answer::None);
        prober.run(10, all_accept).tick(ticks, &old_are_gone);
        if prober.is_unreachable() {
            continue;
        }
        prober.sizes[1] = (1, 3);
        prober.hear(Heartbeat::Live);
        assert!(!prober.run(10, &old_are_gone).is_unreachable(), "{ticks}");
    }
}

#[test]
fn a_controller_that_is_cut_off_for_any_time_decides_nothing() {
    for_seeds(60, |random| {
        let mut prober = Prober::new(&[(1, 1), (random.u8(1..20), 2), (1, 2)]);
        prober.run(random.u32(40..44), all_accept);
        if random.bool() {
            prober.hear(Heartbeat::Silent);
        }
        for _ in 0..3 {
            prober
                .run(random.u32(1..30), |_| Answer::None)
                .run(random.u32(3..9), all_accept);
            assert!(!prober.is_unreachable());
            assert_eq!(prober.pods([1, 0, 0]), Some(Pods::Accepting));
        }
    });
}

#[test]
fn a_refusal_or_one_service_among_many_shows_that_the_route_works() {
    let mut prober = Prober::new(&[(1, 1), (200, 2)]);
    prober
        .run(10, all_accept)
        .run(60, unless(|pod| pod[0] == 1, Answer::Refused));
    assert!(!prober.is_unreachable());

    let mut prober = Prober::new(&[(1, 1), (200, 2)]);
    let behind_a_policy = unless(|pod| pod[0] == 1 && pod[1] != 150, Answer::None);
    prober.run(500, &behind_a_policy);
    for _ in 0..10 {
        assert!(prober.run(20, &behind_a_policy).dialled.len() <= 25);
        let summary = prober.checks.summary(&source(1));
        assert!(!summary.unreachable && !summary.never_reached);
    }
}

#[test]
fn a_cluster_that_never_answered_is_only_reported() {
    let mut prober = Prober::new(&[(1, 1), (3, 3)]);
    prober.run(15, unless(|pod| pod[0] == 1, Answer::None));
    assert!(prober.checks.summary(&source(1)).never_reached);
    assert_eq!(prober.pods([1, 0, 0]), None);
    assert!(
        !prober
            .run(3, all_accept)
            .checks
            .summary(&source(1))
            .never_reached
    );
}

#[test]
fn without_a_heartbeat_each_endpoint_that_stops_accepting_stays_out_until_that_returns() {
    let mut prober = Prober::new(&[(1, 1), (3, 3)]);
    let closed = |pod: Pod| pod[..2] == [1, 2];
    prober
        .run(10, unless(closed, Answer::Refused))
        .hear(Heartbeat::Silent);
    prober.run(
        15,
        unless(|pod| closed(pod) || pod == [1, 0, 1], Answer::Refused),
    );
    prober.run(30, unless(closed, Answer::Refused));
    let found = [[1, 0, 0], [1, 0, 1], [1, 2, 0]].map(|pod| prober.pods(pod));
    assert_eq!(found, [Some(Pods::Accepting), Some(Pods::Stopped), None]);
    let without_a_port = (&source(1), &key(9), address([1, 9, 0]));
    assert_eq!(
        prober.checks.pods(without_a_port, false),
        Some(Pods::Accepting)
    );

    prober
        .run(15, unless(|pod| pod[0] == 1, Answer::Refused))
        .run(60, all_accept);
    assert_eq!(prober.pods([1, 2, 0]), Some(Pods::Stopped));
    assert_eq!(
        prober.checks.pods(without_a_port, false),
        Some(Pods::Stopped)
    );
    prober.hear(Heartbeat::Live);
    assert_eq!(
        prober.run(1, all_accept).pods([1, 0, 1]),
        Some(Pods::Accepting)
    );
}

#[test]
fn old_acceptance_speaks_for_nobody() {
    let mut prober = Prober::new(&[(0, 0), (1, 3)]);
    prober.run(10, all_accept).hear(Heartbeat::Stale);
    assert_eq!(prober.run(15, |_| Answer::None).pods([1, 0, 0]), None);
    assert!(
        prober
            .run(200, |_| Answer::None)
            .run(20, |_| Answer::None)
            .dialled
            .len()
            <= 11
    );
}

#[test]
fn a_stranger_who_accepts_at_an_old_address_revives_nobody() {
    for own in [(0, 0), (1, 1)] {
        let mut prober = Prober::new(&[own, (1, 3)]);
        prober.hear(Heartbeat::Silent);
        prober.run(20, unless(|pod| pod[0] == 1, Answer::None));
        assert_eq!(prober.run(60, all_accept).pods([1, 0, 0]), None);
    }
}

#[test]
fn a_silent_cluster_with_a_large_service_behind_a_policy_stays_accepting() {
    let mut prober = Prober::new(&[(1, 1), (4, 250)]);
    let network = unless(|pod| pod[0] == 1 && pod[1] > 0, Answer::None);
    prober.run(20, &network).hear(Heartbeat::Silent);
    assert_eq!(
        prober.run(200, &network).pods([1, 0, 0]),
        Some(Pods::Accepting)
    );
}

#[test]
fn a_new_leader_inherits_verdicts_and_no_answers() {
    let cut = unless(|pod| pod[0] == 1, Answer::None);
    let inheriting = |pods, heartbeat| {
        let mut prober = Prober::new(&[(1, 1), (1, 2)]);
        prober.hear(heartbeat);
        let evidence = prober.checks.evidence_mut(&source(1), prober.now);
        evidence.inherit(&key(0), address([1, 0, 0]), pods);
        assert_eq!(prober.run(1, &cut).pods([1, 0, 0]), Some(pods));
        prober
    };
    let mut prober = inheriting(Pods::Unreachable, Heartbeat::Live);
    assert!(prober.run(100, &cut).run(28, all_accept).is_unreachable());
    assert!(!prober.run(5, all_accept).is_unreachable());

    let mut prober = inheriting(Pods::Accepting, Heartbeat::Stale);
    assert_eq!(prober.run(15, &cut).pods([1, 0, 0]), None);
}
