//! What holds for any exports under any policies, after any history.

use fastrand::Rng;

use super::*;
use crate::model::fixtures::random::{self, for_seeds, pick};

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
        pick(random, &["0", "0", "1", "50", "100", "100"])
            .parse()
            .unwrap()
    };
    (spec.traffic.weight, spec.traffic.cluster_weight) = (weight(), weight());
    spec.traffic.prefer = any_preference(random);
    let hosts = pick(random, &[0, 2, 2, 30]);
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
            let (mut routes, steering) = steer(
                &shape,
                &exports,
                &importer.viewpoint(),
                history,
                importer.now,
            );
            reasons
                .lock()
                .extend(routes.iter().filter_map(|route| route.withheld));
            for (key, pool) in by_pool(&mut routes) {
                let keeps_one = |of: fn(&Route) -> bool| {
                    let mut among = pool.iter().filter(|route| of(route));
                    among.clone().any(|route| route.is_offered())
                        || among.all(|route| !route.endpoint().ready)
                };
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
    assert_eq!(
        reasons.lock().len(),
        8,
        "some rule never applied: {reasons:?}"
    );
}
