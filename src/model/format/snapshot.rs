//! One answer of `DiscoverInstances`, decoded and grouped by who wrote it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::attributes::{self, Flaw};
use super::instance::{Content, Instance, MAX_INSTANCES, RawInstance};
use super::instances::record::Decoder;
use crate::model::{ClustersetId, Identity, Share, Source, Target, Writer};

#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    pub revision: Option<i64>,
    /// Each source's instances, by id.
    pub instances: BTreeMap<Source, Vec<Arc<Instance>>>,
    /// Every instance of the service, other systems' too: all count against the quota.
    pub total: usize,
    pub skipped: Vec<(String, Flaw)>,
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
            total: raw.len(),
            ..Self::default()
        };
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
            let (source, record) = match (decoded.and_then(Result::ok), made_here) {
                (Some((source, record)), None) => (source, Some(record)),
                (Some((source, record)), Some((_, own))) => {
                    (own.clone(), (source == *own).then_some(record))
                }
                (None, Some((_, own))) => (own.clone(), None),
                (None, None) => continue,
            };
            let mut instance = Instance::new(id, attributes, record.map(Content::Record));
            if own
                .as_ref()
                .is_none_or(|(_, own)| own.cluster != source.cluster)
            {
                instance.foreign = Box::default();
            }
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

    /// The instances that no cluster of this clusterset wrote.
    pub(crate) fn foreign(&self) -> usize {
        let ours: usize = self.instances.values().map(Vec::len).sum();
        self.total.saturating_sub(ours)
    }

    pub(super) fn has_id(&self, id: &str) -> bool {
        let has =
            |sorted: &Vec<Arc<Instance>>| sorted.binary_search_by(|one| (*one.id).cmp(id)).is_ok();
        self.instances.values().any(has)
    }

    /// What this one read shows of each source.
    pub(crate) fn shares(&self) -> Vec<Share> {
        let sources = self.instances.iter();
        sources
            .map(|(source, instances)| share_of(source, instances))
            .collect()
    }
}

/// What one source's instances add up to.
pub(super) fn share_of<'a>(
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
        stamp: stamp.unwrap_or(0),
        max_stamp: stamp,
        has_shrunk: false,
        status: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{identity, spec};
    use crate::model::format::tests::fixtures::{instance, record};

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
