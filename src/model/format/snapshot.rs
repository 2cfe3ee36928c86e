//! One answer of `DiscoverInstances`, decoded and grouped by who wrote it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::attributes;
use super::attributes::{Attributes, Decoder, Flaw};
use crate::model::{ClustersetId, Identity, Record, Source, Writer};

/// Cloud Map's fixed limit for one service.
pub const MAX_INSTANCES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RawInstance {
    pub id: String,
    pub attributes: Attributes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: Arc<str>,
    /// Rises with each write of its cluster; 0 if the writer sets none.
    pub stamp: u64,
    pub fingerprint: u64,
    /// Absent from an instance of this cluster that somebody has damaged.
    pub record: Option<Record>,
    /// Attributes that others added. Kept only for this cluster's id.
    pub foreign: Box<[(String, String)]>,
}

impl Instance {
    pub fn new(id: &str, attributes: &Attributes, record: Option<Record>) -> Self {
        Self {
            id: id.into(),
            stamp: attributes::stamp(attributes),
            fingerprint: attributes::fingerprint(id, attributes),
            record,
            foreign: attributes::foreign(attributes).into(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub revision: Option<i64>,
    /// Each source's instances, by id.
    pub shares: BTreeMap<Source, Vec<Arc<Instance>>>,
    /// Every instance of the service, other systems' too: all count against the quota.
    pub total: usize,
    pub skipped: Vec<(String, Flaw)>,
}

impl Snapshot {
    /// `own` lets this cluster recognise damaged instances of its own, so that it can mend them.
    pub fn decode(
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
            let mut instance = Instance::new(id, attributes, record);
            if own
                .as_ref()
                .is_none_or(|(_, own)| own.cluster != source.cluster)
            {
                instance.foreign = Box::default();
            }
            snapshot
                .shares
                .entry(source)
                .or_default()
                .push(Arc::new(instance));
        }
        for share in snapshot.shares.values_mut() {
            share.sort_by(|a, b| a.id.cmp(&b.id));
        }
        snapshot
    }
}

/// Sums up one cluster's instances of a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest {
    pub hash: u32,
    pub count: u32,
}

impl Digest {
    pub fn of<'a>(instances: impl IntoIterator<Item = &'a Arc<Instance>>) -> Self {
        instances
            .into_iter()
            .fold(Self { hash: 0, count: 0 }, |digest, instance| Self {
                hash: digest.hash.wrapping_add(instance.fingerprint as u32),
                count: digest.count + 1,
            })
    }
}

/// What a cluster says that a service holds, after all its writes up to `stamp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Announcement {
    pub digest: Digest,
    pub stamp: u64,
}
