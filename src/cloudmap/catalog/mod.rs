//! Namespaces and service ids: listing and creating them.

mod creator;
mod namespaces;
mod placements;
mod provisioner;
mod services;

pub(crate) use namespaces::Namespaces;
pub(crate) use provisioner::Provisioner;
pub(crate) use services::{Pace, ServiceIdCache, ServiceRef};
