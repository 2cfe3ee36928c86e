//! A simulator of AWS Cloud Map, meant to be harder on its clients than AWS is.
//!
//! [`Simulator::call`] drives it in process, on a paused clock if need be, and
//! [`Simulator::serve`] puts it behind the real wire protocol. Tests steer it with [`Config`],
//! [`Fault`] and [`Admin`], and check it with [`Calls`] and [`Admin`].
//!
//! Inside, `world` holds the state and its timeline, and `api` answers each call from it.

mod action;
mod admin;
mod api;
mod config;
mod error;
mod faults;
mod identity;
mod log;
mod rates;
mod server;
mod simulator;
mod sts_wire;
mod switches;
mod world;

pub use action::{OPERATIONS, Plane};
pub use admin::{
    Admin, Attributes, InstanceView, NamespaceKind, NamespaceView, OUTSIDE, ServiceSpec,
    ServiceView, Tags,
};
pub use config::{Config, DEFAULT_ACCOUNT, DEFAULT_REGION, Latency, Profile, Quotas};
pub use error::{ApiError, CONNECTION_LOST};
pub use faults::{Edit, Effect, Fault, FaultId};
pub use identity::{Caller, Identity, Permissions, Role};
pub use log::{Call, Calls, EMPTY_REPLY, Mark, OK, RESPONSE_LOST};
pub use rates::{Rate, Rates};
pub use server::Server;
pub use simulator::Simulator;
pub use switches::Switch;
