//! What `prune` may remove.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::cloudmap::wire::Namespace;
use crate::diagnose::feed::Feed;
use crate::diagnose::output::{counted, roughly};
use crate::model::format::beacon::Beacon;
use crate::model::format::{RawInstance, attributes, claimed_source};
use crate::model::peers::watch_time;
use crate::model::{
    ClusterId, ClustersetId, Identity, Liveness, Location, NAMESPACE_DESCRIPTION, ServiceKey,
    Source, Writer,
};

/// An instance under the cluster's id, whether or not it can be imported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClusterInstance {
    pub id: String,
    pub writer: Writer,
    /// The AWS controller cannot see it.
    pub hidden: bool,
}

/// What `prune --cluster` was asked to remove.
pub(crate) struct Selection<'a> {
    pub cluster: &'a ClusterId,
    pub clusterset: &'a ClustersetId,
    pub for_rollback: bool,
    pub force: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Plan {
    pub instances: BTreeMap<ServiceKey, Vec<ClusterInstance>>,
    pub beacons: Vec<ClusterInstance>,
    /// The writers whose pages go.
    pub pages: BTreeSet<Writer>,
    /// The writers of whom nothing stays.
    pub writers: BTreeSet<Writer>,
    pub notes: Vec<String>,
}

impl Selection<'_> {
    /// `None` if the instance is not the cluster's.
    pub(crate) fn select(&self, raw: &RawInstance) -> Option<ClusterInstance> {
        let beacon = Beacon::decode(&raw.attributes)
            .ok()
            .map(|beacon| beacon.source());
        let source = beacon.or_else(|| claimed_source(&raw.attributes))?;
        let ours = source.cluster == *self.cluster
            && attributes::belongs_to(&raw.attributes, self.clusterset);
        ours.then(|| ClusterInstance {
            id: raw.id.clone(),
            writer: source.writer,
            hidden: attributes::is_hidden(&raw.attributes),
        })
    }

    /// The writer with a beacon whose id the instance has, else the one that the instance names.
    fn writer_of(&self, instance: &ClusterInstance, feed: &Feed) -> Writer {
        let beacons = feed.beacons.values().map(|peer| &peer.beacon);
        let mut beacons = beacons.filter(|beacon| beacon.cluster == *self.cluster);
        let writer = beacons.find(|beacon| {
            let identity = Identity {
                cluster: self.cluster.clone(),
                clusterset: self.clusterset.clone(),
                uid: beacon.uid.clone(),
            };
            instance.id.starts_with(&identity.id_prefix())
        });
        writer.map_or(instance.writer.clone(), |beacon| {
            Writer::Uid(beacon.uid.clone())
        })
    }

    /// Several clusters may have had the id, so each writer is judged by its own beacon.
    /// `pages` has the number of each writer's.
    pub(crate) fn plan(
        &self,
        mut instances: BTreeMap<ServiceKey, Vec<ClusterInstance>>,
        mut pages: BTreeMap<Writer, usize>,
        feed: &Feed,
    ) -> Result<Plan, String> {
        let cluster = self.cluster;
        let mut beacons: Vec<_> = feed
            .instances
            .iter()
            .filter_map(|raw| self.select(raw))
            .collect();
        for of_service in instances.values_mut() {
            of_service.retain(|instance| instance.hidden || !self.for_rollback);
        }
        let mut writers = pages.clone();
        writers.retain(|_, count| *count > 0);
        for instance in instances.values().flatten().chain(&beacons) {
            *writers.entry(self.writer_of(instance, feed)).or_default() += 1;
        }

        let mut live = BTreeSet::new();
        for (writer, count) in writers.iter().filter(|_| !self.force) {
            let source = Source {
                cluster: cluster.clone(),
                writer: writer.clone(),
            };
            match feed
                .beacons
                .get(&source)
                .map(|peer| (peer.liveness, &peer.beacon))
            {
                Some((Liveness::Stale, _)) => {}
                Some((Liveness::Live, _)) => live.extend([writer.clone()]),
                Some((Liveness::Unproven, beacon)) => {
                    return Err(format!(
                        "the beacon of cluster \"{cluster}\" must be watched for {} to tell whether it is live. Raise --timeout, or pass --force",
                        roughly(watch_time(beacon))
                    ));
                }
                None => {
                    let why = match writer {
                        Writer::AwsController => "the AWS controller keeps none",
                        Writer::Uid(_) => "its change feed may be off",
                        Writer::Unknown => "nothing tells who wrote them",
                    };
                    return Err(format!(
                        "cluster \"{cluster}\" has {} with no beacon to judge by ({why}), so it may be live. If you are sure that its controller has stopped, pass --force",
                        counted(*count, "instance")
                    ));
                }
            }
        }
        // A release that knows no pages leaves them behind for good, also while it runs.
        let ignores_pages = |writer: &Writer| {
            let mut beacons = feed.beacons.iter();
            beacons.any(|(source, peer)| {
                source.cluster == *cluster && source.writer == *writer && !peer.beacon.reads_pages
            })
        };
        pages.retain(|writer, _| !live.contains(writer) || ignores_pages(writer));
        if !live.is_empty() && live.len() == writers.len() && pages.is_empty() {
            return Err(format!(
                "cluster \"{cluster}\" is live: its beacon has just moved. Stop its controller first. --force goes on regardless, but a running controller writes its instances again"
            ));
        }

        let is_removed =
            |instance: &ClusterInstance| !live.contains(&self.writer_of(instance, feed));
        beacons.retain(is_removed);
        instances.retain(|_, of_service| {
            of_service.retain(is_removed);
            !of_service.is_empty()
        });
        let kept = (!live.is_empty()).then(|| {
            let too = if live.len() < writers.len() {
                " too"
            } else {
                ""
            };
            format!(
                "A live cluster has the id \"{cluster}\"{too}. Its instances and its beacon stay."
            )
        });
        // After a rollback the AWS controller exports in their place.
        writers.retain(|writer, _| !live.contains(writer) && !self.for_rollback);
        Ok(Plan {
            writers: writers.into_keys().collect(),
            instances,
            beacons,
            pages: pages.into_keys().collect(),
            notes: kept.into_iter().collect(),
        })
    }
}

/// The namespaces of ours that hold nothing but `to_delete`.
pub(crate) fn emptied(
    namespaces: &[Arc<Namespace>],
    listed: &BTreeSet<Location>,
    to_delete: &BTreeSet<Location>,
) -> Vec<Arc<Namespace>> {
    let occupied: BTreeSet<_> = listed
        .difference(to_delete)
        .map(|location| &location.namespace)
        .collect();
    let is_removed = |namespace: &&Arc<Namespace>| {
        namespace.description.as_deref() == Some(NAMESPACE_DESCRIPTION)
            && !occupied.contains(&namespace.name)
    };
    namespaces.iter().filter(is_removed).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::fixtures::*;

    /// How many instances and beacons of the cluster `a` go.
    fn plan(flags: &[&str], raw: &[RawInstance], feed: &Feed) -> Result<(usize, usize), String> {
        let selection = Selection {
            cluster: &"a".parse().unwrap(),
            clusterset: &clusterset(),
            for_rollback: flags.contains(&"for-rollback"),
            force: flags.contains(&"force"),
        };
        let selected = raw.iter().filter_map(|raw| selection.select(raw)).collect();
        let plan = selection.plan([(web(), selected)].into(), BTreeMap::new(), feed)?;
        Ok((
            plan.instances.values().flatten().count(),
            plan.beacons.len(),
        ))
    }

    #[test]
    fn a_silent_cluster_loses_even_its_damaged_instances_and_nobody_else_any() {
        let raw = [
            record("a", "u", "10.0.0.1"),
            with(
                record("a", "u", "10.0.0.2"),
                &[("MCS_SPEC", "?"), ("READY", "?")],
            ),
            record("b", "v", "10.0.0.3"),
            with(record("a", "w", "10.0.0.4"), &[("CLUSTERSET_ID", "test")]),
        ];
        let feed = feed(&[("a", "u", Liveness::Stale), ("b", "v", Liveness::Stale)]);
        assert_eq!(plan(&[], &raw, &feed), Ok((2, 1)));
    }

    #[test]
    fn a_live_cluster_loses_pages_only_if_its_release_knows_none() {
        let selection = Selection {
            cluster: &"a".parse().unwrap(),
            clusterset: &clusterset(),
            for_rollback: false,
            force: false,
        };
        let selected = selection.select(&record("a", "u", "10.0.0.1"));
        let mut feed = feed(&[("a", "u", Liveness::Live)]);
        let plan = |feed: &Feed| {
            let instances = [(web(), Vec::from_iter(selected.clone()))];
            selection.plan(
                instances.into(),
                [(source("a", "u").writer, 3)].into(),
                feed,
            )
        };
        let old = plan(&feed).unwrap();
        assert_eq!(
            (old.pages.len(), old.instances.len(), old.beacons.len()),
            (1, 0, 0)
        );
        for peer in feed.beacons.values_mut() {
            peer.beacon.reads_pages = true;
        }
        assert!(plan(&feed).unwrap_err().contains("is live"));
    }

    #[test]
    fn only_force_removes_what_is_not_known_to_be_silent() {
        let raw = [record("a", "u", "10.0.0.1")];
        for (feed, cause, beacons) in [
            (feed(&[("a", "u", Liveness::Live)]), "is live", 1),
            (
                feed(&[("a", "u", Liveness::Unproven)]),
                "watched for 35s",
                1,
            ),
            (feed(&[]), "no beacon", 0),
            (feed(&[("a", "old", Liveness::Stale)]), "no beacon", 1),
        ] {
            let refusal = plan(&[], &raw, &feed).unwrap_err();
            assert!(
                refusal.contains(cause) && refusal.contains("--force"),
                "{refusal}"
            );
            assert_eq!(plan(&["force"], &raw, &feed), Ok((1, beacons)));
        }
    }

    #[test]
    fn a_rebuilt_cluster_keeps_its_own_and_loses_its_predecessor() {
        let raw = [
            record("a", "old", "10.0.0.1"),
            record("a", "new", "10.0.0.2"),
            record("a", "new", "10.0.0.3"),
        ];
        let feed = feed(&[("a", "old", Liveness::Stale), ("a", "new", Liveness::Live)]);
        assert_eq!(plan(&[], &raw, &feed), Ok((1, 1)));
    }

    #[test]
    fn an_old_beacon_does_not_prove_that_the_aws_controller_has_stopped() {
        let raw = [
            record("a", "", "10.0.0.1"),
            record("a", "u", "10.0.0.2"),
            not_ready(record("a", "u", "10.0.0.3")),
        ];
        let feed = feed(&[("a", "u", Liveness::Stale)]);
        assert!(
            plan(&[], &raw, &feed)
                .unwrap_err()
                .contains("AWS controller")
        );
        assert_eq!(plan(&["for-rollback"], &raw, &feed), Ok((1, 1)));
        assert_eq!(
            plan(&["for-rollback"], &raw[..2], &Feed::default()),
            Ok((0, 0))
        );
    }

    #[test]
    fn a_namespace_goes_only_if_it_is_ours_and_all_its_services_go() {
        let namespace = |name: &str, description: &str| {
            Arc::new(Namespace {
                name: name.into(),
                description: Some(description.into()),
                ..Namespace::default()
            })
        };
        let at = |namespace: &str, service: &str| Location {
            namespace: namespace.into(),
            service: service.into(),
        };
        let all = [
            namespace("bare", NAMESPACE_DESCRIPTION),
            namespace("drained", NAMESPACE_DESCRIPTION),
            namespace("used", NAMESPACE_DESCRIPTION),
            namespace("theirs", "Terraform"),
        ];
        let to_delete = [at("drained", "x"), at("used", "x")];
        let listed = to_delete.iter().cloned().chain([at("used", "y")]).collect();
        assert_eq!(emptied(&all, &listed, &to_delete.into()), all[..2]);
    }
}
