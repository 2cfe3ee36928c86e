//! Cloud Map services that others keep, such as those of ECS, to the EndpointSlices of a Service.
//! Nothing here writes to Cloud Map.

mod poller;
mod reconciler;
mod slice;

pub(crate) use reconciler::ExternalEndpoints;
