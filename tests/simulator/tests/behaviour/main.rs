//! The simulator's behaviour: in process on a paused clock, but for `wire` and `binary`.

mod accounts;
mod binary;
mod control;
mod discovery;
mod driver;
mod faults;
mod formats;
mod limits;
mod listing;
mod outside;
#[path = "../sdk.rs"]
mod sdk;
mod wire;
