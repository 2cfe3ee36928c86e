//! What `--auto-export-selector` needs of Services, and Services' annotations.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::fields::{label, uid};
use crate::api::marks;
use crate::cluster::Projection;
use crate::model::export::automatic::{AnnotatedService, Candidate};
use crate::model::policy::Annotations;

impl Projection for Candidate {
    type Object = Service;

    fn project(service: &Service) -> Option<Self> {
        // Other implementations of the MCS API mark their derived Services with the first label too.
        let is_derived = label(service, marks::MCS_SERVICE).is_some()
            || label(service, marks::MANAGED_BY) == Some(marks::CONTROLLER);
        let is_alias = service.spec.as_ref()?.type_.as_deref() == Some("ExternalName");
        (!is_derived && !is_alias).then(|| Self {
            labels: service.labels().clone(),
        })
    }
}

impl Projection for AnnotatedService {
    type Object = Service;

    fn project(service: &Service) -> Option<Self> {
        let settings = Annotations::ours_among(service.annotations());
        (!settings.is_empty() && label(service, marks::MCS_SERVICE).is_none()).then(|| Self {
            uid: uid(service),
            labels: service.labels().clone(),
            settings,
        })
    }
}
