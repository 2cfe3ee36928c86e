//! Turns Kubernetes objects into the model's compact forms.

mod automatic;
mod cluster;
mod exported;
mod external;
mod fields;
mod imported;

pub(crate) use cluster::{AwsSlice, NamespaceObject, PropertyValue};
