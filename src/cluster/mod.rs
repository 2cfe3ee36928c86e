//! Everything that reads Kubernetes, and the client that writes to it.

mod api_server;
mod caches;
mod connection;
mod elector;
mod failure;
mod freshness;
mod identity;
mod local;
pub mod projections;
mod server_clock;
mod store;
mod supervisor;
mod watch;

pub use api_server::{ApiServer, ClientLimits, custom_resource};
pub use caches::Caches;
pub use connection::Connection;
pub use elector::{Elector, Loss, shows_aws_controller};
pub use failure::Failure;
pub use identity::{IdentitySource, Unidentified};
pub use local::{ExportState, LocalState};
pub use store::{Change, Projection, Store, Subscriber};
