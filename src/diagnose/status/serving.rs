//! `status --serving`: the services that still send traffic to one cluster. A doubt counts as traffic.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::report::error_lines;
use crate::diagnose::context::Site;
use crate::diagnose::feed::Feed;
use crate::diagnose::output::{Report, counted, some_of};
use crate::diagnose::summary::{self, Services, addresses};
use crate::diagnose::traffic::{Ignores, ImporterView, ignoring_peers, views};
use crate::model::import::merge::Export;
use crate::model::policy::{Traffic, Weight};
use crate::model::{ClusterId, Liveness, ServiceKey};

#[derive(Debug, Serialize)]
pub(crate) struct Served {
    pub name: ServiceKey,
    pub reason: String,
}

#[derive(Serialize)]
pub(crate) struct Serving {
    #[serde(flatten)]
    pub site: Site,
    /// The cluster that was asked about.
    pub serving: ClusterId,
    pub services: Vec<Served>,
    pub errors: Vec<String>,
}

impl Serving {
    /// Adds what `services` and `feed` show.
    pub(crate) fn judge(&mut self, services: &Services, feed: Option<&Feed>, min_share: f64) {
        let (cluster, known) = (&self.serving, summary::clusters(services, feed));
        if self.errors.is_empty() && !known.iter().any(|one| one.id == *cluster) {
            let others = some_of(known.iter().map(|one| &one.id));
            let others = if others.is_empty() {
                "none at all"
            } else {
                &others
            };
            self.errors.push(format!(
                "the clusterset has no cluster \"{cluster}\" in this account, region and layout. It has {others}"
            ));
        }
        let beacons = feed.iter().flat_map(|feed| feed.beacons.values());
        let unproven = beacons.filter(|peer| peer.liveness == Liveness::Unproven);
        self.errors.extend(unproven.map(|peer| {
            format!(
                "it is unknown whether cluster {} is live. Raise --timeout",
                peer.beacon.cluster
            )
        }));
        let mut peers = ignoring_peers(services, feed);
        // The clients of a cluster that has been shut down have gone with it.
        peers.retain(|peer, ignores| peer != cluster || *ignores != Ignores::OutOfTouch);
        for (key, stored) in services {
            let exports = summary::exports(&stored.shares, feed);
            let reason = why_served(key, exports, cluster, &peers, min_share);
            let name = key.clone();
            self.services
                .extend(reason.map(|reason| Served { name, reason }));
        }
    }
}

fn why_served(
    key: &ServiceKey,
    mut exports: Vec<Export>,
    cluster: &ClusterId,
    peers: &BTreeMap<ClusterId, Ignores>,
    min_share: f64,
) -> Option<String> {
    let own = exports
        .iter_mut()
        .find(|export| export.cluster == *cluster)?;
    addresses(own, true).first()?;
    // Silence is no policy: each importer has its own --cluster-ttl, and the cluster may come back.
    own.members
        .iter_mut()
        .for_each(|member| member.stale = false);
    if let Some(view) = first_to_use(cluster, &exports, min_share) {
        let share = view.share_of(cluster);
        let from = match view.is_any_other() {
            true => String::new(),
            false => format!(" from {}", view.importer),
        };
        let why = share
            .why
            .as_deref()
            .unwrap_or("is neither drained nor at weight 0");
        return Some(format!(
            "{}% of the traffic{from}: {cluster} {why}",
            share.share_percent
        ));
    }
    if exports
        .iter()
        .any(|export| export.spec.traffic.per_cluster_services)
    {
        return Some(format!(
            "its per-cluster Service {}-{cluster} follows no policy. Delete the export in {cluster}",
            key.name()
        ));
    }
    for export in &mut exports {
        Arc::make_mut(&mut export.spec).traffic = Traffic::default();
        export
            .members
            .iter_mut()
            .for_each(|member| member.cluster_weight = Weight::FULL);
    }
    let drain_suffices = first_to_use(cluster, &exports, min_share).is_none();
    let mut peers = peers.iter();
    let (peer, ignores) =
        peers.find(|(_, ignores)| !(drain_suffices && ignores.follows_drains()))?;
    Some(format!(
        "cluster {peer} {}, so it may ignore the policy that keeps traffic away",
        ignores.predicate()
    ))
}

fn first_to_use(cluster: &ClusterId, exports: &[Export], min_share: f64) -> Option<ImporterView> {
    views(exports, min_share).find(|view| view.share_of(cluster).offered > 0)
}

impl Report for Serving {
    fn lines(&self) -> Vec<String> {
        let (cluster, count) = (&self.serving, self.services.len());
        let answer = match count {
            0 if self.errors.is_empty() => {
                format!("No service sends traffic to cluster {cluster}.")
            }
            0 => format!("It cannot be told whether cluster {cluster} still gets traffic."),
            _ => format!(
                "Cluster {cluster} still gets traffic for {}.",
                counted(count, "service")
            ),
        };
        let mut lines = vec![answer, String::new()];
        let rows = self.services.iter();
        lines.extend(rows.map(|one| format!("{}\t{}", one.name, one.reason)));
        lines.extend(self.services.first().map(|_| String::new()));
        lines.extend(self.site.lines());
        lines.extend(error_lines(&self.errors));
        lines
    }

    fn succeeded(&self) -> bool {
        self.services.is_empty() && self.errors.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::diagnose::fixtures::*;
    use crate::model::format::RawInstance;

    fn pods(cluster: &str, count: u8, changes: Value) -> Vec<RawInstance> {
        let pod = |host| {
            let address = format!("10.{}.0.{host}", cluster.as_bytes()[0]);
            with_spec(record(cluster, cluster, &address), &changes)
        };
        (1..=count).map(pod).collect()
    }

    fn answer(cluster: &str, records: &[RawInstance], feed: &Feed) -> Serving {
        let mut answer = Serving {
            site: Site::default(),
            serving: cluster.parse().unwrap(),
            services: Vec::new(),
            errors: Vec::new(),
        };
        answer.judge(&services(records), Some(feed), 0.1);
        answer
    }

    /// Why the cluster `a` still gets traffic, beside two pods in `b`. Empty if it gets none.
    fn reason(of_a: Value, of_b: Value, feed: &Feed) -> String {
        let answer = answer(
            "a",
            &[pods("a", 4, of_a), pods("b", 2, of_b)].concat(),
            feed,
        );
        assert_eq!(answer.succeeded(), answer.services.is_empty());
        answer.services.iter().map(|one| &*one.reason).collect()
    }

    fn current(a: Liveness, b: Liveness) -> Feed {
        let mut feed = feed(&[("a", "a", a), ("b", "b", b)]);
        feed.beacons
            .values_mut()
            .for_each(|peer| peer.beacon.reads_pages = true);
        feed
    }

    fn traffic(policy: Value) -> Value {
        json!({"traffic": policy})
    }

    #[test]
    fn any_importer_that_the_exports_send_there_counts() {
        let feed = current(Liveness::Live, Liveness::Live);
        let (none, zero) = (|| json!({}), || traffic(json!({"weight": 0})));
        for (of_a, of_b, expected) in [
            (
                none(),
                none(),
                "66.7% of the traffic: a is neither drained nor at weight 0",
            ),
            (
                traffic(json!({"weight": 1})),
                none(),
                "33.3% of the traffic: a has weight 1",
            ),
            (zero(), none(), ""),
            (json!({"drained": true}), none(), ""),
            (none(), traffic(json!({"prefer": "b"})), ""),
            (
                none(),
                traffic(json!({"prefer": "SameCluster,b"})),
                "100% of the traffic from a: a is preferred",
            ),
            (
                zero(),
                zero(),
                "66.7% of the traffic: a has weight 0, but the other",
            ),
            (
                zero(),
                traffic(json!({"importClusters": "a"})),
                "100% of the traffic: a has weight 0, but",
            ),
            (
                zero(),
                traffic(json!({"perClusterServices": true})),
                "its per-cluster Service web-a",
            ),
            (
                json!({"drained": true, "nodeLocal": true}),
                none(),
                "66.7% of the traffic from a: a is drained, but internal",
            ),
        ] {
            let found = reason(of_a, of_b, &feed);
            assert!(
                found.starts_with(expected) && found.is_empty() == expected.is_empty(),
                "{found}"
            );
        }
    }

    #[test]
    fn silence_frees_no_cluster_and_a_silent_replacement_is_none() {
        let silent_a = current(Liveness::Stale, Liveness::Live);
        assert!(reason(json!({}), json!({}), &silent_a).contains("neither"));
        assert_eq!(reason(json!({"drained": true}), json!({}), &silent_a), "");
        let silent_b = current(Liveness::Live, Liveness::Stale);
        assert!(reason(traffic(json!({"weight": 0})), json!({}), &silent_b).starts_with("100%"));
    }

    #[test]
    fn a_peer_counts_only_if_it_ignores_the_policy_that_is_relied_on() {
        let mut feed = current(Liveness::Live, Liveness::Live);
        feed.beacons
            .get_mut(&source("b", "b"))
            .unwrap()
            .beacon
            .reads_pages = false;
        let drained = || json!({"drained": true});
        assert_eq!(reason(drained(), json!({}), &feed), "");
        let by_weight = reason(traffic(json!({"weight": 0})), json!({}), &feed);
        assert!(
            by_weight.starts_with("cluster b runs release 0.1.0"),
            "{by_weight}"
        );
        let records = [pods("a", 1, drained()), vec![record("c", "", "10.3.0.1")]].concat();
        assert!(
            answer("a", &records, &feed).services[0]
                .reason
                .contains("c runs the AWS controller")
        );
    }

    #[test]
    fn an_unknown_id_or_liveness_is_no_all_clear() {
        let records = pods("b", 1, json!({}));
        let live = current(Liveness::Live, Liveness::Live);
        assert!(answer("a", &records, &live).succeeded());
        assert!(answer("z", &records, &live).errors[0].ends_with("It has a, b"));
        assert!(!answer("a", &records, &current(Liveness::Live, Liveness::Unproven)).succeeded());
    }
}
