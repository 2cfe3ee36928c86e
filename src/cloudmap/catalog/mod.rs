//! Namespaces and service ids: listing and creating them.

pub mod creator;
pub mod namespaces;
pub mod provisioner;
pub mod services;
