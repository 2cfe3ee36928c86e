//! Decides the EndpointSlices of a Service whose endpoints come from a Cloud Map service that others
//! keep, such as one of ECS.

mod reads;
mod slices;
mod source;

pub(crate) use reads::{Reads, Server};
pub(crate) use slices::{ExternalSlice, SliceContent, slices};
pub(crate) use source::{ExternalService, Problem, TargetPort, parse_source};
