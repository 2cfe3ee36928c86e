//! What holds for any exports under any policies, after any history.

use fastrand::Rng;

use super::*;
use crate::model::fixtures::random::{self, for_seeds, pick};
use crate::model::policy::Weight;

const CLUSTERS: [&str; 4] = ["a", "b", "c", "d"];

fn any_list(random: &mut Rng, words: &[&str]) -> String {
    let words = (0..random.usize(..4)).map(|_| pick(random, words));
    words.collect::<Vec<_>>().join(",")
}

fn any_preference(random: &mut Rng) -> Option<Preference> {
    let list = any_list(random, &["SameCluster", "a", "b", "c", "gone"]);
    random.bool().then(|| list.parse().unwrap())
}

/// With several ports and both families, which not every cluster has.
fn any_export(random: &mut Rng, cluster: &str) -> Export {
    let mut spec = random::spec(random);
    let mut weight = || {
        pick(random, &["0", "1", "50", "100", "100", "100", "100"])
            .parse()
            .unwrap()
    };
    (spec.traffic.weight, spec.traffic.cluster_weight) = (weight(), weight());
    spec.traffic.prefer = any_preference(random);
    let hosts = pick(random, &[0, 2, 8, 30]);
    let mut export = Export::local(
        &identity(cluster).cluster,
        &random::export(random, spec, hosts),
    );
    export.local = cluster == "a";
    change_heartbeat(random, &mut export);
    export
}

fn change_heartbeat(random: &mut Rng, export: &mut Export) {
    let is_stale = !export.local && random.u8(..3) == 0;
    set_stale(export, is_stale, pick(random, &[0, 20_000, 900_000]));
    let pods = random
        .choice(Pods::ALL)
        .filter(|_| !export.local && random.bool());
    (export.members.iter_mut()).for_each(|member| member.pods = pods);
}

fn change_health(random: &mut Rng, exports: &mut [Export]) {
    let export = &mut exports[random.usize(..exports.len())];
    if random.bool() {
        change_heartbeat(random, export);
    }
    let ready_in_ten = pick(random, &[0, 3, 10]);
    for member in &mut export.members {
        member.target.endpoint.ready = random.u8(..10) < ready_in_ten;
    }
    Arc::make_mut(&mut export.spec).mostly_unready = random.u8(..4) == 0;
}

fn weight(route: &Route) -> Weight {
    let own = route.export.spec.traffic.weight;
    own.min(route.member.cluster_weight)
}

/// A weight withholds only in favour of a healthy cluster with a higher one, and then nothing is hinted.
fn check_weights_and_hints(pool: &[&Route], has_no_history: bool) {
    for cut in pool
        .iter()
        .filter(|one| one.withheld == Some(Reason::Weight))
    {
        let is_healthy = |higher: &Route| {
            let own = pool
                .iter()
                .filter(|one| one.export.cluster == higher.export.cluster);
            let counts = |one: &&&Route| one.member.has_been_ready && !one.endpoint().terminating;
            2 * own.clone().filter(|one| one.is_offered()).count() >= own.filter(counts).count()
        };
        let outweighs = |one: &&Route| {
            one.is_offered()
                && one.member.verdict().is_none()
                && (weight(one) > weight(cut)
                    || one.member.keeps_name
                    || one.export.spec.publish_not_ready)
                && (is_healthy(one) || !has_no_history)
        };
        assert!(pool.iter().any(outweighs), "a weight caps the capacity");
        assert!(pool.iter().all(|one| !one.is_hinted));
    }
}

/// `a` is preferred, or outweighs `b`. Its pods fail, are replaced and recover, and the importer restarts.
#[test]
fn traffic_returns_only_after_half_of_all_pods_have_been_ready_for_a_while() {
    for_seeds(200, |random| {
        let (policy, mut importer) = (
            pick(random, &["prefer=a", "weight=10"]),
            Importer::at("c", ""),
        );
        let (mut has_spilled, mut recovered) = (false, None);
        for _ in 0..20 {
            let [ready, failed, starting] = [(); 3].map(|()| pick(random, &[0, 0, 1, 4]));
            let has_recovered = ready > 0 && ready >= failed + starting;
            let flag = if ready > 0 && !has_recovered {
                " mostly-unready"
            } else {
                ""
            };
            if random.u8(..4) == 0 {
                let record = importer.steering.history.record();
                importer.steering.history = History::inherit(record.as_deref());
            }
            let exports = format!("a {ready}/{}{flag}; b 4/4 {policy}", ready + failed);
            let spills = importer.after(random.u64(..40), &exports).contains("b4");
            recovered = has_recovered.then(|| recovered.unwrap_or(importer.now));
            if ready == 0 || ready < failed {
                assert!(spills, "{exports}");
            } else if !has_spilled {
                assert!(!spills, "{exports}");
            } else if !spills {
                assert!(
                    recovered.is_some_and(|since| importer.now >= since + RETURN_AFTER),
                    "{exports}"
                );
            }
            has_spilled = spills;
        }
    });
}

/// What `avoid` asks is done or reported, also where only the slices are known.
#[test]
fn avoid_holds_without_a_read_of_cloud_map() {
    for_seeds(200, |random| {
        let importer = Importer::at("a", &format!("avoid={}", any_list(random, &CLUSTERS[1..])));
        let mut exports = Vec::from_iter(CLUSTERS[1..].iter().map(|id| any_export(random, id)));
        for export in &mut exports {
            let spec = Arc::make_mut(&mut export.spec);
            (spec.publish_not_ready, spec.traffic) = (false, Default::default());
            for member in &mut export.members {
                (member.held, member.keeps_name) = (Some(None), false);
            }
        }
        let (shape, history) = (merge(&exports).unwrap().shape, History::default());
        let (routes, steering) = steer(
            &shape,
            &exports,
            &importer.viewpoint(),
            &history,
            importer.now,
        );
        for cluster in routes
            .iter()
            .filter(|one| one.is_offered())
            .map(|one| &one.export.cluster)
        {
            let is_reported = steering.overridden.iter().any(|(id, _)| id == cluster);
            assert!(
                is_reported || !importer.avoid.contains(cluster),
                "{cluster}"
            );
        }
    });
}

#[test]
fn no_combination_leaves_a_port_or_family_nothing_or_only_a_stale_cluster() {
    let reasons = parking_lot::Mutex::new(BTreeSet::new());
    for_seeds(400, |random| {
        let clusters = &CLUSTERS[random.usize(..2)..random.usize(2..=4)];
        let mut exports: Vec<_> = clusters.iter().map(|id| any_export(random, id)).collect();
        let mut importer = Importer::at("a", &format!("avoid={}", any_list(random, &CLUSTERS)));
        importer.prefer = any_preference(random);
        importer.min_share = pick(random, &[0.0, 0.1, 0.5, 1.0]);
        for _ in 0..5 {
            let (shape, history) = (merge(&exports).unwrap().shape, &importer.steering.history);
            let (routes, steering) = steer(
                &shape,
                &exports,
                &importer.viewpoint(),
                history,
                importer.now,
            );
            let has_no_history = history.is_empty();
            reasons
                .lock()
                .extend(routes.iter().filter_map(|route| route.withheld));
            for index in BTreeSet::from_iter(routes.iter().map(|route| route.pool)) {
                let pool = Vec::from_iter(routes.iter().filter(|route| route.pool == index));
                let key = (&pool[0].ports, pool[0].endpoint().family());
                let keeps_one = |of: fn(&Route) -> bool| {
                    let mut among = pool.iter().filter(|route| of(route));
                    among.clone().any(|route| route.is_offered())
                        || among.all(|route| !route.endpoint().ready)
                };
                check_weights_and_hints(&pool, has_no_history);
                assert!(keeps_one(|_| true), "nothing serves {key:?}");
                assert!(
                    keeps_one(|route| route.member.verdict().is_none()),
                    "only stale clusters serve {key:?}"
                );
            }
            // A withheld endpoint stays in its slice.
            let listed = |routes: &[Route]| -> BTreeSet<_> {
                let groups = routes::groups(&shape, routes, &ZoneMap::default()).into_iter();
                let listed = groups.flat_map(|group| {
                    group
                        .endpoints
                        .into_keys()
                        .map(move |address| (group.cluster.clone(), address))
                });
                listed.collect()
            };
            assert_eq!(listed(&routes), listed(&routes::routes(&shape, &exports)));
            importer.steering = steering;
            importer.now += Duration::from_secs(random.u64(..40));
            change_health(random, &mut exports);
        }
    });
    let reasons = reasons.into_inner();
    assert_eq!(reasons.len(), 8, "some rule never applied: {reasons:?}");
}
