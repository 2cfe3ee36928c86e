//! Everything that reads Kubernetes, and the client that writes to it.

mod api_server;
mod caches;
mod connection;
mod elector;
mod failure;
mod freshness;
mod identity;
mod local;
pub(crate) mod projections;
mod server_clock;
mod store;
mod supervisor;
mod watch;

pub(crate) use api_server::{ApiServer, ClientLimits, custom_resource};
pub(crate) use caches::Caches;
pub use connection::Connection;
pub(crate) use elector::{Elector, active_holder, is_ours, shows_aws_controller};
pub(crate) use failure::Failure;
pub(crate) use identity::{IdentitySource, Unidentified};
pub(crate) use local::{ExportState, LocalState};
pub(crate) use store::{Change, Projection, Store, Subscriber};
