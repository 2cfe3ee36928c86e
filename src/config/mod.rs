//! The flags that the controller and the subcommands share, and the clients built from them.

pub(crate) mod arguments;
pub(crate) mod connect;
pub(crate) mod flags;
mod integrations;
pub(crate) mod service_name;
pub(crate) mod subcommands;
pub(crate) mod values;
