//! Records and instances for tests.

use std::sync::Arc;

pub(crate) use crate::model::format::instances::record::Record;
use crate::model::format::instances::record::encode;
use crate::model::format::instances::snapshot::share_of;
use crate::model::format::{Content, Instance, RawInstance, Snapshot};
use crate::model::spec::{Published, Spec};
use crate::model::{Identity, LocalExport, Share, Target};

/// Of the target's first port.
pub(crate) fn record(spec: &Spec, counter: u64, target: Option<Target>) -> Record {
    let target = target.and_then(|target| target.by_port().next());
    Record {
        spec: Some(Arc::new(Published {
            counter,
            spec: Arc::new(spec.clone()),
        })),
        service_type: spec.service_type,
        created_millis: spec.created,
        visible: target
            .as_ref()
            .is_some_and(|target| target.endpoint.ready && target.binding.is_some()),
        routable: spec.offer.attributes.as_ref().map(|_| false),
        target,
    }
}

pub(crate) fn instance(writer: &Identity, id: &str, record: Record, stamp: u64) -> Arc<Instance> {
    let attributes = encode(writer, &record, stamp);
    Arc::new(Instance::new(
        id,
        &attributes,
        Some(Content::Record(record)),
    ))
}

/// Each record is written with this stamp.
pub(crate) fn share(
    writer: &Identity,
    records: impl IntoIterator<Item = Record>,
    stamp: u64,
) -> Share {
    let one = |(id, record): (usize, Record)| instance(writer, &id.to_string(), record, stamp);
    share_of(
        &writer.source(),
        &Vec::from_iter(records.into_iter().enumerate().map(one)),
    )
}

/// What a reader makes of an export once all of it is stored.
pub(crate) fn through_cloud_map(writer: &Identity, export: &LocalExport) -> Snapshot {
    let targets = export.targets.iter().flat_map(Target::by_port);
    let targets = targets.map(|one| Some(one.into())).chain([None]);
    let raw = targets.enumerate().map(|(id, target)| RawInstance {
        id: id.to_string(),
        attributes: encode(writer, &record(&export.spec, 1, target), 1),
    });
    Snapshot::decode(&Vec::from_iter(raw), None, &writer.clusterset, None)
}

pub(crate) fn shares(read: &Snapshot) -> Vec<Share> {
    let sources = read.instances.iter();
    sources.map(|(source, all)| share_of(source, all)).collect()
}
