//! The flags that the controller and the subcommands share, and the clients built from them.

pub mod arguments;
pub mod connect;
pub mod flags;
pub mod subcommands;
pub mod values;
