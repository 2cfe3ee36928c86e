//! What `prune --cluster` may remove.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::report::{Item, Kind, PruneReport, Record};
use crate::diagnose::output::{counted, joined, roughly};
use crate::diagnose::read::{Clusterset, Service};
use crate::model::format::beacon::Beacon;
use crate::model::format::{RawInstance, attributes, claimed_source};
use crate::model::peers::watch_time;
use crate::model::{ClusterId, ClustersetId, Identity, Liveness, Location, Share, Source, Writer};

/// What `prune --cluster` was asked to remove.
pub(super) struct Selection<'a> {
    pub cluster: &'a ClusterId,
    pub clusterset: &'a ClustersetId,
    pub for_rollback: bool,
    pub force: bool,
}

/// Nothing is removed after a partial read: the unread part might show that the cluster is live.
pub(super) fn require_complete(set: Clusterset) -> Result<Clusterset> {
    let errors = Vec::from_iter(set.errors.iter().map(ToString::to_string));
    ensure!(
        errors.is_empty(),
        "nothing was removed: {}",
        errors.join("; ")
    );
    Ok(set)
}

impl Selection<'_> {
    /// `None` if the instance is not the cluster's, or is to stay for the AWS controller.
    fn select(&self, raw: &RawInstance) -> Option<Record> {
        let beacon = Beacon::decode(&raw.attributes).ok();
        let stays = self.for_rollback && !attributes::is_hidden(&raw.attributes);
        let source = beacon.map(|one| one.source());
        let Source { cluster, writer } = source.or_else(|| claimed_source(&raw.attributes))?;
        let is_member = attributes::belongs_to(&raw.attributes, self.clusterset);
        let id = raw.id.clone();
        (cluster == *self.cluster && is_member && !stays).then_some(Record { id, writer })
    }

    pub(super) fn item(&self, kind: Kind, location: &Location, raw: &[RawInstance]) -> Item {
        let records = raw.iter().filter_map(|raw| self.select(raw));
        Item::new(kind, location, records.collect())
    }

    /// The AWS controller may have taken an instance's id since the plan.
    pub(super) fn is_planned(&self, item: &Item, raw: &RawInstance) -> bool {
        match item.kind {
            Kind::Pages => item.instances.iter().any(|one| one.id == raw.id),
            _ => (self.select(raw)).is_some_and(|one| item.instances.contains(&one)),
        }
    }

    /// The writer with a beacon whose id the instance has, else the one that the instance names.
    fn source_of(&self, record: &Record, set: &Clusterset) -> Source {
        let mut identities = set.peers.iter().map(|(_, peer)| Identity {
            cluster: self.cluster.clone(),
            clusterset: self.clusterset.clone(),
            uid: peer.beacon.uid.clone(),
        });
        let maker = identities.find(|one| record.id.starts_with(&one.id_prefix()));
        let (cluster, writer) = (self.cluster.clone(), record.writer.clone());
        maker.map_or(Source { cluster, writer }, |maker| maker.source())
    }

    /// The error says why that cannot be told.
    fn is_live(&self, source: &Source, count: usize, set: &Clusterset) -> Result<bool, String> {
        let cluster = self.cluster;
        let Some(peer) = set.peers.get(source) else {
            let why = match source.writer {
                Writer::AwsController => "the AWS controller keeps none",
                Writer::Uid(_) => "its change feed may be off",
                Writer::Unknown => "nothing tells who wrote them",
            };
            let instances = counted(count, "instance");
            return Err(format!(
                "cluster \"{cluster}\" has {instances} with no beacon to judge by ({why}), so it may be live. If you are sure that its controller has stopped, pass --force"
            ));
        };
        match peer.status().liveness {
            Liveness::Unproven => Err(format!(
                "the beacon of cluster \"{cluster}\" must be watched for {} to tell whether it is live. Raise --timeout, or pass --force",
                roughly(watch_time(&peer.beacon))
            )),
            liveness => Ok(liveness == Liveness::Live),
        }
    }

    /// Puts into the report what goes, of the pages and of the `items` that were found. Several
    /// clusters may have had the id, so each writer is judged by its own beacon.
    pub(super) fn plan(
        &self,
        mut items: Vec<Item>,
        set: &Clusterset,
        report: &mut PruneReport,
    ) -> Result<(), String> {
        let (cluster, mut services) = (self.cluster, Vec::new());
        for pages in &set.pages {
            // A beacon can name pages before their service exists.
            let exists = !pages.ids.is_empty() || set.listed.contains(&pages.location);
            if let Some(source) =
                (pages.source.as_ref()).filter(|one| one.cluster == *cluster && exists)
            {
                let writers = std::iter::repeat(source.writer.clone());
                let records = pages.ids.iter().cloned().zip(writers);
                let records = records.map(|(id, writer)| Record { id, writer });
                items.push(Item::new(Kind::Pages, &pages.location, records.collect()));
                services.push((source, Item::new(Kind::Service, &pages.location, vec![])));
            }
        }
        let mut writers: BTreeMap<_, usize> = BTreeMap::new();
        for record in items.iter().flat_map(|item| &item.instances) {
            *writers.entry(self.source_of(record, set)).or_default() += 1;
        }
        let mut live = BTreeSet::new();
        for (source, count) in writers.iter().filter(|_| !self.force) {
            live.extend(self.is_live(source, *count, set)?.then_some(source));
        }
        if !live.is_empty() && live.len() == writers.len() {
            return Err(format!(
                "cluster \"{cluster}\" is live: its beacon has just moved. Stop its controller first. --force goes on regardless, but a running controller writes its instances again"
            ));
        }

        items.retain_mut(|item| {
            (item.instances).retain(|record| !live.contains(&self.source_of(record, set)));
            !item.instances.is_empty()
        });
        services.retain(|(source, _)| !live.contains(source));
        items.extend(services.into_iter().map(|(_, item)| item));
        items.sort_by(|a, b| (a.kind, &a.location).cmp(&(b.kind, &b.location)));
        report.items = items;
        report.notes.extend(live.first().map(|_| {
            format!("A live cluster has the id \"{cluster}\" too. Its instances, its pages and its beacon stay.")
        }));
        let goes = |source: &Source| writers.contains_key(source) && !live.contains(source);
        let losing = set.services.iter().filter(|(_, one)| self.loses(one, goes));
        report.last_exporter_of = losing.map(|(key, _)| key.clone()).collect();
        report.warning = report.last_exporter_of.first().map(|_| {
            let count = counted(report.last_exporter_of.len(), "service");
            let names = joined(&report.last_exporter_of);
            format!("WARNING: without cluster {cluster}, {count} would have no endpoint to send traffic to: {names}")
        });
        Ok(())
    }

    /// Whether the service would be left with no ready endpoint, no endpoint or no export, and has one now.
    fn loses(&self, service: &Service, goes: impl Fn(&Source) -> bool) -> bool {
        let shares = || (service.view.shares.iter()).filter(|share| share.description.is_some());
        let best = |share: &Share| share.targets.iter().map(|one| one.endpoint.ready).max();
        let is_kept = |source| self.for_rollback && service.instances_of(source) > 0;
        let left = shares().filter(|share| !goes(&share.source) || is_kept(&share.source));
        left.map(best).max() < shares().map(best).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::fixtures::*;

    type Beacons<'a> = [(&'a str, &'a str, Liveness)];

    /// Of the cluster `a`.
    fn report(
        flags: &[&str],
        raw: &[RawInstance],
        beacons: &Beacons,
    ) -> Result<PruneReport, String> {
        let selection = Selection {
            cluster: &"a".parse().unwrap(),
            clusterset: &clusterset(),
            for_rollback: flags.contains(&"for-rollback"),
            force: flags.contains(&"force"),
        };
        let (set, location) = (read(beacons, raw), site().layout.locate(&web()));
        let items = vec![
            selection.item(Kind::Instances, &location, raw),
            selection.item(Kind::Beacon, &location, &set.feed.instances),
        ];
        let mut report = PruneReport::new(site(), true);
        selection.plan(items, &set, &mut report).map(|()| report)
    }

    /// How many instances and beacons go.
    fn plan(
        flags: &[&str],
        raw: &[RawInstance],
        beacons: &Beacons,
    ) -> Result<(usize, usize), String> {
        let report = report(flags, raw, beacons)?;
        let count = |kind| report.of(kind).map(|item| item.instances.len()).sum();
        Ok((count(Kind::Instances), count(Kind::Beacon)))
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
        let feed = [("a", "u", Liveness::Stale), ("b", "v", Liveness::Stale)];
        assert_eq!(plan(&[], &raw, &feed), Ok((2, 1)));
    }

    #[test]
    fn only_force_removes_what_is_not_known_to_be_silent() {
        let raw = [record("a", "u", "10.0.0.1")];
        for (feed, cause, beacons) in [
            (vec![("a", "u", Liveness::Live)], "is live", 1),
            (vec![("a", "u", Liveness::Unproven)], "watched for 35s", 1),
            (vec![], "no beacon", 0),
            (vec![("a", "old", Liveness::Stale)], "no beacon", 1),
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
        let feed = [("a", "old", Liveness::Stale), ("a", "new", Liveness::Live)];
        assert_eq!(plan(&[], &raw, &feed), Ok((1, 1)));
    }

    #[test]
    fn an_old_beacon_does_not_prove_that_the_aws_controller_has_stopped() {
        let raw = [
            record("a", "", "10.0.0.1"),
            record("a", "u", "10.0.0.2"),
            not_ready(record("a", "u", "10.0.0.3")),
        ];
        let feed = [("a", "u", Liveness::Stale)];
        assert!(
            plan(&[], &raw, &feed)
                .unwrap_err()
                .contains("AWS controller")
        );
        assert_eq!(plan(&["for-rollback"], &raw, &feed), Ok((1, 1)));
        assert_eq!(plan(&["for-rollback"], &raw[..2], &[]), Ok((0, 0)));
    }

    #[test]
    fn a_service_is_named_unless_another_cluster_has_as_much_of_it() {
        let (a, b) = (
            || record("a", "u", "10.1.0.1"),
            || record("b", "v", "10.2.0.1"),
        );
        let beacons = [
            ("a", "u", Liveness::Stale),
            ("a", "rebuilt", Liveness::Live),
        ];
        for (records, is_named) in [
            (vec![a()], true),
            (vec![not_ready(a())], true),
            (vec![a(), not_ready(b())], true),
            (vec![a(), b()], false),
            (vec![not_ready(a()), not_ready(b())], false),
            (vec![b()], false),
            (vec![a(), record("a", "rebuilt", "10.3.0.1")], false),
        ] {
            let named = report(&[], &records, &beacons).unwrap().last_exporter_of;
            assert_eq!(named == [web()], is_named, "{records:?}");
        }
    }
}
