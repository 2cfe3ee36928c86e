//! Writes this cluster's instances, without looking into them.
//!
//! `publisher` starts a `publication` task for each service that differs from what is wanted. The
//! task makes the calls that `service_writes` plans, and ends when discovery shows them all.

mod cleanup;
mod context;
mod desired;
mod joined;
mod publication;
mod publisher;
mod retry;
mod service_writes;

pub(crate) use cleanup::delete_empty_services;
pub(crate) use context::WriteContext;
pub(crate) use joined::record_joined_namespaces;
pub(crate) use publisher::Publisher;
