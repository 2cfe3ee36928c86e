//! What the controller assumes of Cloud Map, checked through the real SDK. Where it tolerates
//! several behaviours, a check accepts each.
//!
//! Every check runs against the simulator's default and harsh profiles. With `CONTRACT_REAL_AWS=1`
//! it runs against the account in the AWS environment instead.

mod cloud;
mod instances;
mod pages;
mod resources;
#[path = "../sdk.rs"]
mod sdk;
mod session;
