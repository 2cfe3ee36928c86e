//! The custom resources of the Multi-Cluster Services API, and the CRDs generated from them.

mod cluster_property;
mod condition;
mod definitions;
mod exported_selectors;
pub mod marks;
mod service_export;
mod service_import;

pub use cluster_property::{CLUSTER_ID_PROPERTY, CLUSTERSET_ID_PROPERTY, ClusterProperty};
pub use condition::{Condition, ConditionStatus};
pub use definitions::{INSTALL_COMMAND, definitions, definitions_yaml, selectors_definition_yaml};
pub use exported_selectors::{ExportedSelectors, ExportedSelectorsSpec};
pub use service_export::{ServiceExport, ServiceExportSpec, ServiceExportStatus};
pub use service_import::{
    ClientIpConfig, ClusterStatus, EndpointSliceObjects, ServiceImport, ServiceImportPort,
    ServiceImportSpec, ServiceImportStatus, ServiceType, SessionAffinityConfig,
};
