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
pub mod wire;

pub use budget::Permit;
pub use connect::{Aws, AwsSettings};
pub use error::{Error, ErrorKind};
pub use gateway::{Gateway, Limits};
pub use health::REPORT_FAILURE_AFTER;
pub use operation::{Operation, RateOverride};
