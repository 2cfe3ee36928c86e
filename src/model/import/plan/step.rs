//! One write to the API server.

use std::net::IpAddr;
use std::sync::Arc;

use crate::api::{ServiceImportSpec, ServiceImportStatus};
use crate::model::import::metadata::OwnMetadata;
use crate::model::import::objects::{
    DerivedService, Existing, ImportObject, ImportedSlice, ServiceContent, SliceContent,
};
use crate::model::{IpFamily, Version};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    /// Creates the import, or changes `old`.
    PutImport {
        old: Option<Arc<ImportObject>>,
        metadata: OwnMetadata,
        spec: ServiceImportSpec,
    },
    CreateService(NewService),
    UpdateService {
        old: Arc<DerivedService>,
        content: ServiceContent,
    },
    PutSlice(SliceWrite),
    DeleteSlice {
        name: Arc<str>,
        uid: Arc<str>,
    },
    DeleteService {
        name: Arc<str>,
        uid: Arc<str>,
    },
    /// One that a user has declared is only emptied.
    DeleteImport {
        uid: Arc<str>,
    },
    SetStatus {
        uid: Arc<str>,
        status: ServiceImportStatus,
    },
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub(crate) struct NewService {
    /// Only a per-cluster Service needs a certain name.
    pub name: Option<Arc<str>>,
    pub content: ServiceContent,
    /// Its first family. Absent for a headless one.
    pub family: Option<IpFamily>,
    /// The addresses that the import had. They are asked for again, and given up if they are taken.
    pub ips: Vec<IpAddr>,
}

/// Creates a slice, or changes `old`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SliceWrite {
    pub name: Arc<str>,
    pub old: Option<Arc<ImportedSlice>>,
    pub content: SliceContent,
    pub version: Version,
}

pub(super) fn delete_slice(slice: &Arc<ImportedSlice>) -> Step {
    Step::DeleteSlice {
        name: slice.name.clone(),
        uid: slice.uid.clone(),
    }
}

pub(super) fn update_service(old: &Arc<DerivedService>, content: ServiceContent) -> Option<Step> {
    let old = old.clone();
    (!old.intact || old.content != content).then_some(Step::UpdateService { old, content })
}

pub(super) fn delete_service(service: &Arc<DerivedService>) -> Option<Step> {
    (!service.deleting).then(|| Step::DeleteService {
        name: service.name.clone(),
        uid: service.uid.clone(),
    })
}

pub(crate) fn remove_endpoints(existing: &Existing) -> Vec<Step> {
    existing.all_slices().map(delete_slice).collect()
}

/// The import goes last, so that a crash leaves nothing that the next start cannot find.
pub(crate) fn remove_all(existing: &Existing) -> Vec<Step> {
    let mut steps = remove_endpoints(existing);
    steps.extend(existing.all_services().filter_map(delete_service));
    // A declared one that lost its mark while it owns a Service of ours would count as ours.
    let may_go = |import: &&Arc<ImportObject>| {
        import.declared.is_none() || existing.all_services().next().is_none()
    };
    let import = (existing.import.iter().filter(may_go)).filter(|import| !import.deleting);
    steps.extend(import.map(|import| Step::DeleteImport {
        uid: import.uid.clone(),
    }));
    steps
}

/// Leaves the import's spec as it is. `None` if that does not parse.
pub(crate) fn put_metadata(import: &Arc<ImportObject>, metadata: OwnMetadata) -> Option<Step> {
    Some(Step::PutImport {
        old: Some(import.clone()),
        metadata,
        spec: import.spec.clone()?,
    })
}
