//! Turns Kubernetes objects into the model's compact forms.

mod automatic;
mod cluster;
mod exported;
mod external;
mod fields;
mod imported;

pub(crate) use cluster::{AwsSlice, NamespaceObject, PropertyValue};
pub(crate) use imported::is_foreign_slice;
