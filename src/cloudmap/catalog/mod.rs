//! Namespaces and service ids: listing and creating them.

mod creator;
mod namespaces;
mod placements;
mod provisioner;
mod services;

pub use namespaces::Namespaces;
pub use provisioner::{Provisioner, ProvisionerSettings};
pub use services::{Pace, ServiceIdCache, ServiceRef};
