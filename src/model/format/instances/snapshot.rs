//! One answer of `DiscoverInstances`, decoded and grouped by who wrote it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::record::Decoder;
use crate::model::format::attributes::{self, Flaw, RawInstance};
use crate::model::format::instance::{Content, Instance, MAX_INSTANCES};
use crate::model::{ClustersetId, Identity, Share, Source, Target, Version, Writer};

#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    pub revision: Option<i64>,
    /// Each source's instances, by id.
    pub instances: BTreeMap<Source, Vec<Arc<Instance>>>,
    pub counts: Counts,
    pub skipped: Vec<(String, Flaw)>,
    /// Of all that were decoded, including those that were dropped since.
    ids: BTreeSet<Arc<str>>,
}

/// Whose a service's instances are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    /// All count against the quotas.
    pub total: usize,
    pub of_clusterset: usize,
    /// Those that name no clusterset, such as ECS's.
    pub of_other_systems: usize,
}

impl Counts {
    /// Whether an export may join the service unasked. `None` if its instances do not tell.
    pub(crate) fn joinable(self) -> Option<bool> {
        (self.of_clusterset + self.of_other_systems > 0).then_some(self.of_clusterset > 0)
    }

    /// The instances that no cluster of this clusterset wrote.
    pub(crate) fn foreign(self) -> usize {
        self.total - self.of_clusterset
    }
}

impl Snapshot {
    /// `own` lets this cluster recognise damaged instances of its own, so that it can mend them.
    pub(crate) fn decode(
        raw: &[RawInstance],
        revision: Option<i64>,
        clusterset: &ClustersetId,
        own: Option<&Identity>,
    ) -> Self {
        let mut snapshot = Self {
            revision,
            ..Self::default()
        };
        snapshot.counts.total = raw.len();
        let mut decoder = Decoder::default();
        let own = own.map(|identity| (identity.id_prefix(), identity.source()));
        for RawInstance { id, attributes } in raw.iter().take(MAX_INSTANCES) {
            let decoded =
                attributes::belongs_to(attributes, clusterset).then(|| decoder.decode(attributes));
            match &decoded {
                Some(Err(flaw)) => snapshot.skipped.push((id.clone(), *flaw)),
                Some(Ok((source, record)))
                    if record.spec.is_none() && source.writer != Writer::AwsController =>
                {
                    snapshot.skipped.push((id.clone(), Flaw::Spec));
                }
                _ => {}
            }
            let made_here = own.as_ref().filter(|(prefix, _)| id.starts_with(prefix));
            if decoded.is_some() || made_here.is_some() {
                snapshot.counts.of_clusterset += 1;
            } else if !attributes::names_a_clusterset(attributes) {
                snapshot.counts.of_other_systems += 1;
            }
            let (source, record) = match (decoded.and_then(Result::ok), made_here) {
                (Some((source, record)), None) => (source, Some(record)),
                (Some((source, record)), Some((_, own))) => {
                    (own.clone(), (source == *own).then_some(record))
                }
                (None, Some((_, own))) => (own.clone(), None),
                (None, None) => continue,
            };
            let mut instance = Instance::new(id, attributes, record.map(Content::Record));
            let own_id = own.as_ref().map(|(_, own)| &own.cluster);
            if own_id != Some(&source.cluster) {
                instance.foreign = Box::default();
            }
            snapshot.ids.insert(instance.id.clone());
            snapshot
                .instances
                .entry(source)
                .or_default()
                .push(Arc::new(instance));
        }
        for share in snapshot.instances.values_mut() {
            share.sort_by(|a, b| a.id.cmp(&b.id));
        }
        snapshot
    }

    /// Drops the instances of the peers whose pages count.
    pub(crate) fn drop_mirrors(
        &mut self,
        own: Option<&Source>,
        is_polled: impl Fn(&Source) -> bool,
    ) {
        (self.instances).retain(|source, _| Some(source) == own || is_polled(source));
    }

    pub(super) fn has_id(&self, id: &str) -> bool {
        self.ids.contains(id)
    }
}

/// What one source's instances add up to.
pub(in crate::model::format) fn share_of<'a>(
    source: &Source,
    instances: impl IntoIterator<Item = &'a Arc<Instance>>,
) -> Share {
    let instances: Vec<_> = instances.into_iter().collect();
    let records = || instances.iter().filter_map(|instance| instance.record());
    let targets = Target::group(records().filter_map(|record| record.target.clone()));
    // The last write has the current spec. An earlier leader's that lands late can have a higher counter.
    let newest = instances.iter().filter_map(|instance| {
        let record = instance.record()?;
        Some((record.spec.is_some(), instance.stamp, record.description()))
    });
    let stamp = instances.iter().map(|instance| instance.stamp).max();
    Share {
        source: source.clone(),
        description: newest.max().map(|(.., description)| description),
        targets,
        instances: instances.len(),
        version: Version {
            stamp: stamp.unwrap_or(0),
            pages: None,
        },
        status: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{identity, spec};
    use crate::model::format::instances::record::encode;
    use crate::model::format::tests::fixtures::{instance, record};

    #[test]
    fn only_this_clusters_instances_and_those_of_polled_peers_are_kept_but_all_are_counted() {
        let writers = ["own", "paged", "polled"].map(identity);
        let raw = writers.each_ref().map(|writer| RawInstance {
            id: writer.cluster.to_string(),
            attributes: encode(writer, &record(&spec(1, &[("http", 80)]), 1, None), 10),
        });
        let mut snapshot = Snapshot::decode(&raw, None, &writers[0].clusterset, None);
        let [own, _, polled] = writers.map(|writer| writer.source());
        snapshot.drop_mirrors(Some(&own), |source| *source == polled);
        assert_eq!(
            Vec::from_iter(snapshot.instances.into_keys()),
            [own, polled]
        );
        assert_eq!(snapshot.counts.of_clusterset, 3);
    }

    #[test]
    fn the_spec_of_the_last_write_counts_whatever_lands_after_it() {
        let (writer, current) = (identity("a"), spec(1, &[("http", 80), ("admin", 90)]));
        let last = instance(&writer, "1", record(&current, 7, None), 50);
        let late = instance(&writer, "2", record(&spec(1, &[("http", 80)]), 8, None), 20);
        assert_eq!(
            share_of(&writer.source(), [&last, &late]).spec(),
            Some(&current)
        );
    }
}
