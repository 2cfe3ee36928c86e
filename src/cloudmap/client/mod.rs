//! Single calls to Cloud Map: the SDK, the rate budget and errors.

mod budget;
mod connect;
mod credentials;
mod error;
mod gateway;
mod health;
mod limit;
mod operation;
mod sdk;
pub(crate) mod wire;

pub(crate) use budget::Permit;
pub(crate) use connect::{Aws, AwsSettings};
pub use error::{Error, ErrorKind};
pub(crate) use gateway::Gateway;
pub use gateway::Limits;
pub(crate) use health::REPORT_FAILURE_AFTER;
pub use operation::Operation;
pub(crate) use operation::RateOverride;
