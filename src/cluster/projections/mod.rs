//! Turns Kubernetes objects into the model's compact forms.

mod cluster;
mod exported;
mod fields;
mod imported;

pub(crate) use cluster::{AwsSlice, NamespaceObject, PropertyValue};
