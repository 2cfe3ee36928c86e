//! One write to the API server.

use std::net::IpAddr;
use std::sync::Arc;

use super::slices::SliceWrite;
use crate::api::{ServiceImportSpec, ServiceImportStatus};
use crate::model::IpFamily;
use crate::model::import::objects::{
    DerivedService, Existing, ImportMetadata, ImportObject, ImportedSlice, ServiceContent,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    /// Creates the import, or changes `old`.
    PutImport {
        old: Option<Arc<ImportObject>>,
        metadata: ImportMetadata,
        spec: ServiceImportSpec,
    },
    /// `ips` are the addresses that the import had, to be asked for again. `families` is empty for a headless one.
    CreateService {
        content: ServiceContent,
        families: Vec<IpFamily>,
        ips: Vec<IpAddr>,
    },
    /// `family` is absent for a headless one.
    CreatePerClusterService {
        name: Arc<str>,
        content: ServiceContent,
        family: Option<IpFamily>,
    },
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
    DeleteImport {
        uid: Arc<str>,
    },
    SetStatus {
        uid: Arc<str>,
        status: ServiceImportStatus,
    },
}

pub(super) fn delete_slice(slice: &ImportedSlice) -> Step {
    Step::DeleteSlice {
        name: slice.name.clone(),
        uid: slice.uid.clone(),
    }
}

pub(super) fn delete_service(service: &DerivedService) -> Option<Step> {
    (!service.deleting).then(|| Step::DeleteService {
        name: service.name.clone(),
        uid: service.uid.clone(),
    })
}

pub(crate) fn remove_endpoints(existing: &Existing) -> Vec<Step> {
    existing
        .all_slices()
        .map(|slice| delete_slice(slice))
        .collect()
}

/// The import goes last, so that a crash leaves nothing that the next start cannot find.
pub(crate) fn remove_all(existing: &Existing) -> Vec<Step> {
    let mut steps = remove_endpoints(existing);
    steps.extend(
        existing
            .all_services()
            .filter_map(|service| delete_service(service)),
    );
    let import = existing.import.iter().filter(|import| !import.deleting);
    steps.extend(import.map(|import| Step::DeleteImport {
        uid: import.uid.clone(),
    }));
    steps
}
