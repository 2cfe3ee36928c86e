//! End-to-end tests of the real binary.

pub mod manual;
pub mod records;
pub mod rest;
pub mod sentry;
