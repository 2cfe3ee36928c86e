//! Writes this cluster's instances, without looking into them.
//!
//! `publisher` takes each export to the formats that `formats` has chosen. It starts a `publication`
//! for each service whose instances differ from what is wanted, and one for the cluster's pages. A
//! publication makes the calls that `service_writes` or `page_writes` plans, and keeps them in an
//! `outbox` until discovery shows them.

mod cleanup;
mod context;
mod desired;
mod formats;
mod joined;
mod outbox;
mod page_writes;
mod pages;
mod publication;
mod publisher;
mod retry;
mod service_writes;

pub(crate) use cleanup::delete_empty_services;
pub(crate) use context::WriteContext;
pub(crate) use joined::record_joined_namespaces;
pub(crate) use publisher::Publisher;
