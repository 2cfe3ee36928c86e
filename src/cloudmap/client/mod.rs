//! Single calls to Cloud Map: the SDK, the rate budget and errors.

pub mod budget;
pub mod connect;
pub mod error;
pub mod gateway;
pub mod operation;
pub mod sdk;
pub mod wire;
