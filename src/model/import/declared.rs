//! ServiceImports that users have declared. Of their spec only `ips` is ours, so what we would have
//! written besides is kept in an annotation. To the rest of the model they look like any other.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::merge::Shape;
use super::metadata::OwnMetadata;
use crate::api::ServiceImportSpec;
use crate::model::conditions::{ConditionUpdate, DECLARATION_DIFFERS};

/// The annotation's JSON.
#[derive(Serialize, Deserialize)]
pub(crate) struct Filling {
    #[serde(flatten)]
    pub metadata: OwnMetadata,
    pub spec: ServiceImportSpec,
}

/// Whether the `declared` type and ports are those that the exports make.
pub(super) fn compare(declared: &Shape, exported: &Shape) -> ConditionUpdate {
    let ports = |shape: &Shape| {
        let all = shape.ports.iter();
        let all = all.map(|port| format!("{}:{}/{}", port.name, port.port, port.protocol.as_str()));
        Vec::from_iter(BTreeSet::from_iter(all)).join(", ")
    };
    let (reason, wanted) = if declared.service_type != exported.service_type {
        (
            "TypeDiffers",
            format!("the type {}", exported.service_type.as_str()),
        )
    } else if ports(declared) != ports(exported) {
        ("PortsDiffer", format!("the ports {}", ports(exported)))
    } else {
        let message = "The declared type and ports are those of the exports";
        return ConditionUpdate::new(DECLARATION_DIFFERS, false, "Agrees", message);
    };
    let message = format!(
        "The exports have {wanted}, which traffic follows, while DNS follows this declared ServiceImport. Make them agree"
    );
    ConditionUpdate::new(DECLARATION_DIFFERS, true, reason, &message)
}
