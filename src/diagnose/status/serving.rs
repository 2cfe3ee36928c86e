//! `status --serving`: the services that still send traffic to one cluster. A doubt counts as traffic.

use std::sync::Arc;

use serde::Serialize;

use crate::diagnose::context::Site;
use crate::diagnose::output::{Report, counted, error_lines, paragraph};
use crate::diagnose::read::Clusterset;
use crate::diagnose::summary::{self, ClusterSummary, State, has_controller, runs_aws_controller};
use crate::diagnose::traffic::{ANY_OTHER, by_importer};
use crate::model::health::{Heartbeat, Owner};
use crate::model::import::merge::Export;
use crate::model::{ClusterId, ServiceKey};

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
    pub(crate) fn judge(site: Site, cluster: &ClusterId, set: &Clusterset, min_share: f64) -> Self {
        let (known, mut errors) = (summary::clusters(set), set.unknowns());
        if errors.is_empty() {
            errors.extend(summary::no_such_cluster(cluster, &known));
            let unproven = known.iter().filter(|one| one.state == State::Unknown);
            errors.extend(unproven.map(|ClusterSummary { id, .. }| {
                format!("it is unknown whether cluster {id} is live. Raise --timeout")
            }));
            let behind = set.paged().filter(|(_, all)| !all.outdated().is_empty());
            errors.extend(behind.map(|(id, _)| {
                format!("the pages of cluster {id} are not yet those that its beacon announces. Try again")
            }));
        }
        let ignoring = known
            .iter()
            .find_map(|one| ignores_policies(one, &known, cluster));
        let served = set.services.iter().filter_map(|(key, read)| {
            let reason = why_served(key, summary::exports(read), cluster, min_share, &ignoring)?;
            let name = key.clone();
            Some(Served { name, reason })
        });
        Self {
            site,
            serving: cluster.clone(),
            services: served.collect(),
            errors,
        }
    }
}

/// Says so if `peer` may not do what a policy says. Clusters that only import leave no trace.
fn ignores_policies(
    peer: &ClusterSummary,
    all: &[ClusterSummary],
    asked: &ClusterId,
) -> Option<String> {
    let id = &peer.id;
    let is_silent = peer.state == State::Silent && !has_controller(id, all);
    let why = if runs_aws_controller(peer, all) {
        "runs the AWS controller"
    } else if id != asked && (is_silent || peer.blind && peer.state != State::Silent) {
        // The clients of the cluster that is asked about go with it.
        "is silent or cannot see its API server"
    } else {
        return None;
    };
    Some(format!(
        "cluster {id} {why}, so it may ignore the policy that keeps traffic away"
    ))
}

fn why_served(
    key: &ServiceKey,
    mut exports: Vec<Export>,
    cluster: &ClusterId,
    min_share: f64,
    ignoring: &Option<String>,
) -> Option<String> {
    let own = exports.iter_mut().find(|one| one.cluster == *cluster)?;
    own.members.iter().find(|one| one.target.endpoint.ready)?;
    // Silence is no policy: each importer has its own --cluster-ttl, and the cluster may come back.
    let live = Arc::new(Owner::named(cluster, Heartbeat::Live));
    (own.members.iter_mut()).for_each(|one| one.owner = live.clone());
    for (importer, shares) in by_importer(&exports, min_share) {
        if let Some(share) = shares.get(cluster).filter(|share| share.offered > 0) {
            let from = (importer.as_str() != ANY_OTHER).then(|| format!(" from {importer}"));
            let (percent, from) = (share.share_percent, from.unwrap_or_default());
            let why = (share.why.as_deref()).unwrap_or("is neither drained nor at weight 0");
            return Some(format!("{percent}% of the traffic{from}: {cluster} {why}"));
        }
    }
    if (exports.iter()).any(|export| export.spec.traffic.per_cluster_services) {
        let name = key.name();
        return Some(format!(
            "its per-cluster Service {name}-{cluster} follows no policy. Delete the export in {cluster}"
        ));
    }
    ignoring.clone()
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
        let mut lines = vec![answer];
        let row = |one: &Served| format!("{}\t{}", one.name, one.reason);
        lines.extend(paragraph(self.services.iter().map(row)));
        lines.extend(paragraph(self.site.lines()));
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
    use crate::model::Liveness;
    use crate::model::format::RawInstance;

    fn pods(cluster: &str, count: u8, changes: Value) -> Vec<RawInstance> {
        let pod = |host| {
            let address = format!("10.{}.0.{host}", cluster.as_bytes()[0]);
            with_spec(record(cluster, cluster, &address), &changes)
        };
        (1..=count).map(pod).collect()
    }

    type Feed = [(&'static str, &'static str, Liveness); 2];

    fn answer(cluster: &str, records: &[RawInstance], feed: &Feed) -> Serving {
        Serving::judge(site(), &cluster.parse().unwrap(), &read(feed, records), 0.1)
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
        [("a", "a", a), ("b", "b", b)]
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
    fn a_peer_that_runs_the_aws_controller_follows_no_drain() {
        let feed = current(Liveness::Live, Liveness::Live);
        let drained = || json!({"drained": true});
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
