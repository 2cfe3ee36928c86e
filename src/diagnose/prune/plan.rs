//! What `prune` may remove.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::cloudmap::client::wire::Namespace;
use crate::diagnose::output::{counted, roughly};
use crate::diagnose::pulse::{Feed, Pulse, patience};
use crate::model::format::attributes;
use crate::model::format::beacon::Beacon;
use crate::model::format::snapshot::RawInstance;
use crate::model::{
    ClusterId, ClustersetId, Identity, Location, NAMESPACE_DESCRIPTION, ServiceKey, Source, Writer,
};

/// An instance under the cluster's id, whether or not it can be imported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Held {
    pub id: String,
    pub writer: Writer,
    /// The AWS controller cannot see it.
    pub hidden: bool,
}

pub struct Order<'a> {
    pub cluster: &'a ClusterId,
    pub clusterset: &'a ClustersetId,
    pub for_rollback: bool,
    pub force: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub instances: BTreeMap<ServiceKey, Vec<Held>>,
    pub beacons: Vec<Held>,
    pub notes: Vec<String>,
}

impl Order<'_> {
    /// `None` if the instance is not the cluster's.
    pub fn held(&self, raw: &RawInstance) -> Option<Held> {
        let beacon = Beacon::decode(&raw.attributes)
            .ok()
            .map(|beacon| beacon.source());
        let source = beacon.or_else(|| attributes::claimed_source(&raw.attributes))?;
        let ours = source.cluster == *self.cluster
            && attributes::belongs_to(&raw.attributes, self.clusterset);
        ours.then(|| Held {
            id: raw.id.clone(),
            writer: source.writer,
            hidden: attributes::is_hidden(&raw.attributes),
        })
    }

    /// The writer with a beacon whose id the instance has, else the one that the instance names.
    fn writer_of(&self, held: &Held, feed: &Feed) -> Writer {
        let speakers = feed.beacons.values().map(|heard| &heard.beacon);
        let mut speakers = speakers.filter(|beacon| beacon.cluster == *self.cluster);
        let maker = speakers.find(|beacon| {
            let identity = Identity {
                cluster: self.cluster.clone(),
                clusterset: self.clusterset.clone(),
                uid: beacon.uid.clone(),
            };
            held.id.starts_with(&identity.id_prefix())
        });
        maker.map_or(held.writer.clone(), |beacon| {
            Writer::Uid(beacon.uid.clone())
        })
    }

    /// Several clusters may have had the id, so each writer is judged by its own beacon.
    pub fn plan(
        &self,
        mut instances: BTreeMap<ServiceKey, Vec<Held>>,
        feed: &Feed,
    ) -> Result<Plan, String> {
        let cluster = self.cluster;
        let mut beacons: Vec<_> = feed
            .instances
            .iter()
            .filter_map(|raw| self.held(raw))
            .collect();
        for held in instances.values_mut() {
            held.retain(|held| held.hidden || !self.for_rollback);
        }
        let mut writers: BTreeMap<Writer, usize> = BTreeMap::new();
        for held in instances.values().flatten().chain(&beacons) {
            *writers.entry(self.writer_of(held, feed)).or_default() += 1;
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
                .map(|heard| (heard.pulse, &heard.beacon))
            {
                Some((Pulse::Silent, _)) => {}
                Some((Pulse::Live, _)) => live.extend([writer.clone()]),
                Some((Pulse::Unknown, beacon)) => {
                    return Err(format!(
                        "the beacon of cluster \"{cluster}\" must be watched for {} to tell whether it is live. Raise --timeout, or pass --force",
                        roughly(patience(beacon))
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
        if !live.is_empty() && live.len() == writers.len() {
            return Err(format!(
                "cluster \"{cluster}\" is live: its beacon has just moved. Stop its controller first. --force goes on regardless, but a running controller writes its instances again"
            ));
        }

        let goes = |held: &Held| !live.contains(&self.writer_of(held, feed));
        beacons.retain(goes);
        instances.retain(|_, held| {
            held.retain(goes);
            !held.is_empty()
        });
        let spared = (!live.is_empty()).then(|| {
            format!(
                "A live cluster has the id \"{cluster}\" too. Its instances and its beacon stay."
            )
        });
        Ok(Plan {
            instances,
            beacons,
            notes: spared.into_iter().collect(),
        })
    }
}

/// The namespaces of ours that hold nothing but `going`.
pub fn emptied(
    namespaces: &[Arc<Namespace>],
    listed: &BTreeSet<Location>,
    going: &BTreeSet<Location>,
) -> Vec<Arc<Namespace>> {
    let occupied: BTreeSet<_> = listed
        .difference(going)
        .map(|location| &location.namespace)
        .collect();
    let goes = |namespace: &&Arc<Namespace>| {
        namespace.description.as_deref() == Some(NAMESPACE_DESCRIPTION)
            && !occupied.contains(&namespace.name)
    };
    namespaces.iter().filter(goes).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::fixtures::*;

    /// How many instances and beacons of the cluster `a` go.
    fn plan(flags: &[&str], raw: &[RawInstance], feed: &Feed) -> Result<(usize, usize), String> {
        let order = Order {
            cluster: &"a".parse().unwrap(),
            clusterset: &clusterset(),
            for_rollback: flags.contains(&"for-rollback"),
            force: flags.contains(&"force"),
        };
        let held = raw.iter().filter_map(|raw| order.held(raw)).collect();
        let plan = order.plan([(web(), held)].into(), feed)?;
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
        let feed = feed(&[("a", "u", Pulse::Silent), ("b", "v", Pulse::Silent)]);
        assert_eq!(plan(&[], &raw, &feed), Ok((2, 1)));
    }

    #[test]
    fn only_force_removes_what_is_not_known_to_be_silent() {
        let raw = [record("a", "u", "10.0.0.1")];
        for (feed, cause, beacons) in [
            (feed(&[("a", "u", Pulse::Live)]), "is live", 1),
            (feed(&[("a", "u", Pulse::Unknown)]), "watched for 35s", 1),
            (feed(&[]), "no beacon", 0),
            (feed(&[("a", "old", Pulse::Silent)]), "no beacon", 1),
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
        let feed = feed(&[("a", "old", Pulse::Silent), ("a", "new", Pulse::Live)]);
        assert_eq!(plan(&[], &raw, &feed), Ok((1, 1)));
    }

    #[test]
    fn a_beacon_left_behind_does_not_speak_for_the_aws_controller() {
        let raw = [
            record("a", "", "10.0.0.1"),
            record("a", "u", "10.0.0.2"),
            not_ready(record("a", "u", "10.0.0.3")),
        ];
        let feed = feed(&[("a", "u", Pulse::Silent)]);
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
        let going = [at("drained", "x"), at("used", "x")];
        let listed = going.iter().cloned().chain([at("used", "y")]).collect();
        assert_eq!(emptied(&all, &listed, &going.into()), all[..2]);
    }
}
